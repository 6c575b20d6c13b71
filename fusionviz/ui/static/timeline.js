// Kernels and memory over one time axis. The wheel zooms, dragging pans, and a click reveals the kernel.

import { colourOf, html } from "./dom.js";

const KERNELS_HEIGHT = 26;
const PRICES_HEIGHT = 12;
const AXIS_HEIGHT = 17;
const GAP = 4;
const DRAG_PIXELS = 4;
const SECONDS = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]];
const BYTES = [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]];

export class Timeline {
  constructor(page) {
    Object.assign(this, { page, data: null, selected: [], from: 0, to: 1 });
    const label = "Kernels and memory over time. Plus and minus zoom, and the arrows pan.";
    this.canvas = html("canvas", { tabindex: 0, role: "img", "aria-label": label });
    this.titles = html("div", { class: "fv-track-titles" });
    this.key = html("div", { class: "fv-key" });
    this.tip = html("div", { class: "fv-tip", hidden: true });
    this.reset = html("button", { class: "fv-reset", hidden: true, onclick: () => this.setRange(0, 1) }, "Show all");
    this.element = html("div", { class: "fv-timeline" }, this.key, this.titles, html("div", { class: "fv-tracks" }, this.canvas, this.tip, this.reset));
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.canvas.addEventListener("pointerdown", (event) => this.press(event));
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () => (this.tip.hidden = true));
    this.canvas.addEventListener("keydown", (event) => this.pressKey(event));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  update(parts, changed) {
    if (parts.project?.id !== this.project) Object.assign(this, { project: parts.project?.id, from: 0, to: 1 });
    if (changed.timeline) this.setData(changed.timeline);
    // Until the new data has followed an edit, the selected kernels' numbers would point at the old ones.
    if (!changed.timeline && !changed.selectedKernels) return;
    this.selected = parts.selectedKernels ?? [];
    if (!changed.timeline && changed.latency) return;
    const start = this.starts?.[this.selected[0]];
    const width = this.to - this.from;
    if (start !== undefined && (this.starts[this.selected[0] + 1] < this.from || start > this.to)) this.setRange(start - width / 2, start + width / 2);
    else this.setRange(this.from, this.to);
  }

  setData(data) {
    this.data = data;
    // In a profile, a kernel's place has the idle time before it.
    this.idle = data.profile?.idle ?? data.latencies.map(() => 0);
    const lengths = data.latencies.map((each, index) => each + this.idle[index]);
    this.total = lengths.reduce((sum, each) => sum + each, 0) || 1;
    let time = 0;
    /** Each kernel's start as a share of the total, and then the end of the last. */
    this.starts = [0, ...lengths.map((each) => (time += each) / this.total)];
    this.element.classList.toggle("profiled", Boolean(data.profile));
    const title = ({ title, peak, peakText }) => {
      const send = JSON.stringify({ command: "show-kernel", options: { index: peak, inspector: "memory" } });
      return html("div", { "data-send": send, tabindex: 0, title: "List the tensors of this peak" }, title, html("small", {}, `peak ${peakText}`));
    };
    this.titles.replaceChildren(data.profile ? html("div", {}, "Kernels", html("small", {}, data.profile.title), html("small", {}, "predicted")) : html("div", {}, "Kernels"), ...data.tracks.map(title));
    const swatch = (colour, text) => html("span", {}, html("i", { class: "fv-swatch", style: `background:${colour}` }), text);
    this.key.replaceChildren(
      html("span", { class: "fv-grow" }, "Scroll to zoom, and click to inspect."),
      html("span", {}, "Bound by"),
      ...Object.entries(data.colours).flatMap(([bound, colour]) => (bound === "free" ? [] : swatch(colour, bound))),
      ...(data.profile ? [swatch("var(--rule)", "idle")] : []),
      html("span", {}, "Memory"),
      swatch("var(--retained)", "retained"),
      html("span", {}, html("i", { class: "capacity" }), "capacity"),
    );
  }

  setRange(from, to) {
    const width = Math.min(1, Math.max(to - from, 1e-7));
    this.from = Math.max(0, Math.min(from, 1 - width));
    this.to = this.from + width;
    this.reset.hidden = width === 1;
    this.draw();
  }

  zoom(factor, about = 0.5) {
    const [width, centre] = [(this.to - this.from) / factor, this.from + about * (this.to - this.from)];
    this.setRange(centre - about * width, centre + (1 - about) * width);
  }

  pan(share) {
    const shift = share * (this.to - this.from);
    this.setRange(this.from + shift, this.to + shift);
  }

  wheel(event) {
    event.preventDefault();
    const { clientWidth } = this.canvas;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / clientWidth);
    else this.zoom(Math.exp(-Math.max(-100, Math.min(100, event.deltaY)) / 250), event.offsetX / clientWidth);
  }

  pressKey(event) {
    const action = { "+": () => this.zoom(1.5), "=": () => this.zoom(1.5), "-": () => this.zoom(1 / 1.5), ArrowLeft: () => this.pan(-0.2), ArrowRight: () => this.pan(0.2) }[event.key];
    if (action) (event.preventDefault(), action());
  }

  press(start) {
    if (start.button !== 0 || !this.data) return;
    const [{ from, to }, gesture] = [this, new AbortController()];
    let hasDragged = false;
    const move = ({ clientX }) => {
      hasDragged ||= Math.abs(clientX - start.clientX) > DRAG_PIXELS;
      const shift = ((start.clientX - clientX) / this.canvas.clientWidth) * (to - from);
      if (hasDragged) this.setRange(from + shift, to + shift);
    };
    const end = ({ type }) => {
      gesture.abort();
      if (hasDragged || type === "pointercancel") return;
      const { index, track } = this.under(start);
      this.page.send("show-kernel", { index, inspector: track ? "memory" : "kernel" });
    };
    for (const [type, handler] of [["pointermove", move], ["pointerup", end], ["pointercancel", end]]) addEventListener(type, handler, { signal: gesture.signal });
  }

  /** The track under the pointer, and the kernel. Of several in one pixel, it is the one that is drawn tallest. */
  under({ offsetX, offsetY }) {
    const { tracks, latencies } = this.data;
    const track = offsetY > this.kernelsHeight ? tracks[Math.min(tracks.length - 1, Math.floor((offsetY - this.kernelsHeight) / this.trackHeight))] : null;
    const [first, last] = [offsetX - 0.5, offsetX + 0.5].map((x) => this.kernelAt(this.from + (x / this.canvas.clientWidth) * (this.to - this.from)));
    const heights = track?.used ?? latencies;
    let index = first;
    for (let each = first; each <= last; each++) if (heights[each] > heights[index]) index = each;
    return { index, track };
  }

  kernelAt(share) {
    return Math.min(this.data.latencies.length - 1, Math.max(0, this.starts.findLastIndex((start) => start <= share)));
  }

  hover(event) {
    if (!this.data) return;
    const [{ index, track }, { titles, bounds }] = [this.under(event), this.data];
    const capacity = track?.capacity ? ` of ${scaled(track.capacity, BYTES)}` : "";
    const detail = track ? `${track.title}: ${scaled(track.used[index], BYTES)}${capacity}` : `${this.kernelTimes(index)}, ${["free", "does not fit"].includes(bounds[index]) ? "" : "bound by "}${bounds[index]}`;
    this.tip.replaceChildren(html("strong", {}, `K${index + 1} ${titles[index]}`), detail);
    this.tip.hidden = false;
    this.tip.style.left = `${Math.max(0, Math.min(event.offsetX + 14, this.canvas.clientWidth - this.tip.offsetWidth))}px`;
  }

  kernelTimes(index) {
    const [{ latencies, profile }, idle] = [this.data, this.idle[index]];
    const price = profile && profile.prices[index] !== latencies[index] ? ` measured, ${this.timeText(profile.prices[index])} predicted` : "";
    return `${this.timeText(latencies[index])}${price}${idle ? `, after ${this.timeText(idle)} idle` : ""}`;
  }

  timeText(cycles, digits = 4) {
    const { clock } = this.data;
    return clock ? scaled(cycles / clock, SECONDS, digits) : `${Math.round(cycles).toLocaleString("en")} cycles`;
  }

  get kernelsHeight() {
    return KERNELS_HEIGHT + (this.data.profile ? PRICES_HEIGHT : 0);
  }

  get trackHeight() {
    return (this.canvas.clientHeight - this.kernelsHeight - AXIS_HEIGHT) / this.data.tracks.length;
  }

  draw() {
    const { canvas, data } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!data || !width) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `11px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle" });
    const colours = Object.fromEntries(["ink", "faint", "rule", "raised", "used", "retained", "bad", "accent"].map((name) => [name, colourOf(this.element, `--${name}`)]));
    const x = (share) => ((share - this.from) / (this.to - this.from)) * width;
    const slices = [];
    for (let index = this.kernelAt(this.from); index < data.latencies.length && this.starts[index] <= this.to; index++) {
      const start = this.starts[index] + this.idle[index] / this.total;
      const [left, busy, right, priced] = [this.starts[index], start, this.starts[index + 1], start + (data.profile?.prices[index] ?? 0) / this.total].map((share) => Math.max(-2, Math.min(width + 2, x(share))));
      if (data.latencies[index]) slices.push({ index, left, busy, right, priced });
    }
    this.drawKernels(pen, slices, colours);
    data.tracks.forEach((track, row) => this.drawTrack(pen, slices, track, this.kernelsHeight + (row + 1) * this.trackHeight, colours));
    this.drawAxis(pen, x, colours);
    const selected = new Set(this.selected);
    Object.assign(pen, { strokeStyle: colours.ink, lineWidth: 1.5 });
    for (const { index, busy: left, right } of slices) if (selected.has(index)) pen.strokeRect(left, 1, Math.max(right - left, 1), height - AXIS_HEIGHT - 1);
  }

  drawKernels(pen, slices, { rule, faint }) {
    const { colours, bounds, titles, profile } = this.data;
    pen.fillStyle = rule;
    if (profile) pen.fillRect(0, 0, this.canvas.clientWidth, KERNELS_HEIGHT);
    for (const { index, busy: left, right, priced } of slices) {
      const width = right - left;
      pen.fillStyle = faint;
      // A price may be longer than its kernel's place, so neighbours take turns on two lines.
      if (profile) pen.fillRect(left, KERNELS_HEIGHT + 2 + (index % 2) * 5, Math.max(priced - left, 0.3), 4);
      pen.fillStyle = colours[bounds[index]];
      pen.fillRect(left, 0, width > 3 ? width - 1 : Math.max(width, 0.3), KERNELS_HEIGHT);
      const label = width > 24 && [`K${index + 1} ${titles[index]}`, `K${index + 1}`].find((text) => pen.measureText(text).width < width - 8);
      pen.fillStyle = "#0d1117";
      if (label) pen.fillText(label, left + 5, KERNELS_HEIGHT / 2);
    }
  }

  drawTrack(pen, slices, { used, retained, capacity, peak }, bottom, colours) {
    const [height, width] = [this.trackHeight - GAP, this.canvas.clientWidth];
    const scale = (height - 1) / (Math.max(used[peak], capacity ?? 0) || 1);
    pen.fillStyle = colours.raised;
    pen.fillRect(0, bottom - height, width, height);
    for (const [amounts, colour] of [[used, colours.used], [retained, colours.retained]]) {
      for (const { index, left, right } of amounts ? slices : []) {
        pen.fillStyle = capacity && amounts[index] > capacity ? colours.bad : colour;
        // Whole pixels, so that a peak shows however brief it is.
        if (amounts[index]) pen.fillRect(Math.floor(left), bottom, Math.max(1, Math.ceil(right) - Math.floor(left)), -Math.max(1, amounts[index] * scale));
      }
    }
    if (!capacity) return;
    pen.fillStyle = colours.bad;
    for (let left = 0; left < width; left += 8) pen.fillRect(left, Math.round(bottom - capacity * scale) - 1, 4, 1);
  }

  drawAxis(pen, x, colours) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const unit = this.data.clock ?? 1;
    const [first, last] = [this.from, this.to].map((share) => (share * this.total) / unit);
    const least = ((last - first) * 120) / width;
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    const digits = Math.max(3, Math.ceil(Math.log10(last / step)) + 1);
    pen.fillStyle = colours.faint;
    for (let tick = Math.ceil(first / step); tick * step <= last; tick++) {
      const [left, text] = [x((tick * step * unit) / this.total), tick ? this.timeText(tick * step * unit, digits) : "0"];
      pen.fillRect(left, height - AXIS_HEIGHT, 1, 6);
      if (left + 4 + pen.measureText(text).width < width) pen.fillText(text, left + 4, height - 7);
    }
  }
}

function scaled(value, units, digits = 3) {
  const [size, name] = units.find(([each]) => value >= each) ?? units.at(-1);
  return `${Number((value / size).toPrecision(Math.min(digits, 12)))} ${name}`;
}
