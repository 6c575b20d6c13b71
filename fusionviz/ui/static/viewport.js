// Pan, zoom and box selection. Panning is the browser's own scrolling, so wheels and scroll bars work.

import { html } from "./dom.js";
import { Minimap } from "./minimap.js";

export const ZOOM_STEP = 1.3;
const DRAG_PIXELS = 4;
const READABLE_SCALE = 0.7;
const FEW_BOXES = 16;
const READABLE_SCALE_OF_FEW = 0.45;
const LARGEST_FIT = 1.25;
const LAPTOP_PIXELS = 1440;
const LARGEST_SCALE = 3;
const SMALLEST_LARGE_SCALE = 0.08;
const MARGIN = 14;

export class Viewport {
  /** `onClick` gets the event of a press that did not move; `onBox` a rectangle in graph coordinates. */
  constructor(drawing, { onClick, onBox, onMove }) {
    Object.assign(this, { drawing, onClick, onBox, onMove, scale: 1, untouched: true, leader: null });
    this.paper = html("div", { class: "fv-paper" }, drawing.element);
    this.element = html("div", { class: "fv-scroller", tabindex: 0, role: "application", "aria-label": "The graph. Press ? for its keys." }, this.paper);
    this.minimap = new Minimap(this);
    this.element.addEventListener("pointerdown", (event) => this.press(event));
    this.element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.element.addEventListener("scroll", () => this.scrolled());
    this.observer = new ResizeObserver(() => this.resized());
    this.observer.observe(this.element);
  }

  close() {
    this.observer.disconnect();
  }

  scrolled() {
    // A scroll that `place` or `follow` caused is already known, and passing it on would echo for ever.
    if (this.position === this.placed || this.element.clientWidth !== this.width) return;
    this.untouched = false;
    this.focus = this.centre;
    this.placed = this.position;
    this.moved();
    this.onMove();
  }

  moved() {
    const { x, y } = this.centre;
    const [across, down] = [this.element.clientWidth / 2 / this.scale, this.element.clientHeight / 2 / this.scale];
    this.seen = { left: x - across, right: x + across, top: y - down, bottom: y + down };
    this.drawing.show(this.seen);
    this.minimap.follow(this.seen);
  }

  /** Where a box is in the window, so that a new layout can put it in the same place. */
  anchor(name) {
    if (!this.element.clientWidth) return null;
    const [{ x, y }, { ops }] = [this.centre, this.drawing.geometry];
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const named = this.drawing.box(name);
    const box = named && this.shows(named) ? named : ops.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    return { name: box.name, scale: this.scale, across: x - box.x, down: y - box.y };
  }

  restore({ name, scale, across, down }) {
    const box = this.drawing.box(name);
    if (!box || this.showsWhole) return;
    this.untouched = false;
    this.place(Math.min(1, Math.max(scale, READABLE_SCALE)), { x: box.x + across, y: box.y + down });
  }

  shows(box) {
    const [{ x, y }, { clientWidth, clientHeight }] = [this.centre, this.element];
    return (
      (Math.abs(box.x - x) + box.width / 2) * this.scale < clientWidth / 2 &&
      (Math.abs(box.y - y) + box.height / 2) * this.scale < clientHeight / 2
    );
  }

  get position() {
    return `${this.element.scrollLeft} ${this.element.scrollTop}`;
  }

  follow(other) {
    if (other === this) return;
    this.untouched = other.untouched;
    this.arrange(other.scale, other.focus);
  }

  resized() {
    if (!this.element.clientWidth) return;
    if (this.leader) {
      this.follow(this.leader);
    } else if (!this.untouched) {
      this.place(this.scale, this.focus);
    } else {
      this.showStart();
    }
  }

  /** Whether the graph can be read when it is fitted. For an overview of a few boxes, seeing all matters more than size. */
  get showsWhole() {
    return this.fittingScale() >= (this.drawing.geometry.ops.length <= FEW_BOXES ? READABLE_SCALE_OF_FEW : READABLE_SCALE);
  }

  /** The whole graph, if it can be read at that size. Fitted, a deep model is a thread, so that starts at its top. */
  showStart() {
    this.untouched = true;
    if (this.showsWhole) return this.fit();
    const { ops, width } = this.drawing.geometry;
    const { clientWidth, clientHeight } = this.element;
    const widest = Math.max(...ops.slice(0, 20).map((op) => op.width));
    const scale = Math.min(0.95, Math.max(0.8, (clientWidth - 2 * MARGIN) / width), (clientWidth - 2 * MARGIN) / widest);
    const top = ops.filter((op) => op.y * scale < clientHeight).map((op) => op.x);
    const [left, right] = [Math.min(...top), Math.max(...top)];
    const x = (right - left + widest) * scale < clientWidth ? (left + right) / 2 : ops[0].x;
    this.place(scale, { x, y: (clientHeight / 2 - MARGIN) / scale });
  }

  /** Show all of an area if it can be read at that size, and else its top. */
  showArea(area) {
    if (this.showsWhole) return this.showStart();
    const { clientWidth, clientHeight } = this.element;
    const scale = Math.min(1, Math.max(0.9, this.fittingScale(area)), Math.max(0.5, (clientWidth - 2 * MARGIN) / area.width));
    this.untouched = false;
    this.place(scale, { x: area.x, y: Math.min(area.y, area.y - area.height / 2 + (clientHeight / 2 - MARGIN) / scale) });
  }

  fittingScale({ width, height } = this.drawing.geometry) {
    const { clientWidth, clientHeight } = this.element;
    return Math.min(LARGEST_FIT * Math.max(1, innerWidth / LAPTOP_PIXELS), (clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height);
  }

  /** Zoomed out further, all of a large graph would have to be built. The minimap shows the whole. */
  get smallestScale() {
    return this.drawing.isLarge ? SMALLEST_LARGE_SCALE : this.fittingScale() / 2;
  }

  fit() {
    const { width, height } = this.drawing.geometry;
    const scale = Math.max(this.fittingScale(), this.smallestScale);
    this.place(scale, { x: width / 2, y: scale > this.fittingScale() ? this.centre.y : height / 2 + 2 });
  }

  /** Zoom about a point on the screen, or about the middle. */
  zoom(factor, screen = this.middle) {
    this.untouched = false;
    const scale = Math.min(LARGEST_SCALE, Math.max(this.smallestScale, this.scale * factor));
    const anchor = this.toGraph(screen);
    const { clientX, clientY } = this.middle;
    this.place(scale, { x: anchor.x + (clientX - screen.clientX) / scale, y: anchor.y + (clientY - screen.clientY) / scale });
  }

  /** Bring boxes into view at a size that can be read: all of them if they fit, and else the first. */
  reveal(boxes) {
    if (boxes.every((box) => this.shows(box)) && this.scale >= READABLE_SCALE) return;
    const ends = (axis, size) => [Math.min(...boxes.map((box) => box[axis] - box[size] / 2)), Math.max(...boxes.map((box) => box[axis] + box[size] / 2))];
    const [[left, right], [top, bottom]] = [ends("x", "width"), ends("y", "height")];
    const fitting = this.fittingScale({ width: right - left, height: bottom - top });
    const scale = Math.max(READABLE_SCALE, Math.min(Math.max(this.scale, 0.85), fitting));
    this.untouched = false;
    this.place(scale, { x: (left + right) / 2, y: (top + bottom) / 2 });
    if (this.shows(boxes[0])) return;
    // The first box goes to the top of the window, so that as many of the others as possible follow below it.
    const { x, y, height } = boxes[0];
    const fitsAcross = (right - left) * scale < this.element.clientWidth;
    this.place(scale, { x: fitsAcross ? (left + right) / 2 : x, y: y - height / 2 + (this.element.clientHeight / 2 - MARGIN) / scale });
  }

  /** A box's edges in pixels from the window's corner. */
  onScreen({ x, y, width, height }) {
    const [left, top] = [(x - width / 2 - this.seen.left) * this.scale, (y - height / 2 - this.seen.top) * this.scale];
    return { left, top, right: left + width * this.scale, bottom: top + height * this.scale };
  }

  touches({ x, y, width, height }) {
    const { left, top, right, bottom } = this.seen ?? {};
    return x + width / 2 > left && x - width / 2 < right && y + height / 2 > top && y - height / 2 < bottom;
  }

  /** Show the graph at `scale` with the point `centre` in the middle. */
  place(scale, centre) {
    this.arrange(scale, centre);
    this.onMove();
  }

  arrange(scale, centre) {
    const { width, height } = this.drawing.geometry;
    const { clientWidth, clientHeight } = this.element;
    Object.assign(this, { scale, focus: centre, width: clientWidth });
    // The padding lets any part of the graph be dragged to any part of the window.
    const [padX, padY] = [clientWidth * 0.8, clientHeight * 0.8];
    this.paper.style.padding = `${padY}px ${padX}px`;
    Object.assign(this.drawing.element.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    this.element.scrollTo(padX + centre.x * scale - clientWidth / 2, padY + centre.y * scale - clientHeight / 2);
    this.placed = this.position;
    this.moved();
  }

  get middle() {
    const { left, top } = this.element.getBoundingClientRect();
    return { clientX: left + this.element.clientWidth / 2, clientY: top + this.element.clientHeight / 2 };
  }

  get centre() {
    return this.toGraph(this.middle);
  }

  toGraph({ clientX, clientY }) {
    const { left, top } = this.drawing.element.getBoundingClientRect();
    return { x: (clientX - left) / this.scale, y: (clientY - top) / this.scale };
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // A pinch arrives as Ctrl + wheel.
    event.preventDefault();
    this.zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 120), event);
  }

  press(start) {
    if (start.button !== 0 || start.target === this.element) return;
    const { scrollLeft, scrollTop } = this.element;
    const origin = this.toGraph(start);
    const band = html("div", { class: "fv-band" });
    const gesture = new AbortController();
    let dragged = false;

    const move = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      dragged ||= Math.hypot(dx, dy) > DRAG_PIXELS;
      if (!dragged) return;
      if (!start.shiftKey) return this.element.scrollTo(scrollLeft - dx, scrollTop - dy);
      const [left, top] = [Math.min(start.clientX, event.clientX), Math.min(start.clientY, event.clientY)];
      band.style.cssText = `left:${left}px;top:${top}px;width:${Math.abs(dx)}px;height:${Math.abs(dy)}px`;
      this.element.append(band);
    };
    const end = (event) => {
      gesture.abort();
      band.remove();
      if (event.type === "pointercancel") return;
      if (!dragged) return this.onClick(start);
      if (!start.shiftKey) return;
      const { x, y } = this.toGraph(event);
      const [left, right, top, bottom] = [Math.min(x, origin.x), Math.max(x, origin.x), Math.min(y, origin.y), Math.max(y, origin.y)];
      this.onBox({ left, top, right, bottom });
    };
    addEventListener("pointermove", move, { signal: gesture.signal });
    addEventListener("pointerup", end, { signal: gesture.signal });
    addEventListener("pointercancel", end, { signal: gesture.signal });
  }
}
