// @ts-check
// Answers the page's messages in an exported HTML file, in place of the server. Python has drawn every view in advance; see ui/offline.

/** @typedef {{ ops: string[], kernel?: number, tensor?: string }} Selection */
/** @typedef {{ command: string, options?: Record<string, any>, selection: Selection }} Message */
/** @typedef {{ index: number, ops: string[], pages: Record<string, string> }} Kernel */
/** @typedef {{ geometry: number, focus: string, breadcrumb: string }} Place A folding of the graph. */

/** @type {Map<string, Promise<any>>} */
const blocks = new Map();

/**
 * The JSON in one of the file's data blocks. Each is unpacked when it is first needed.
 * @param {string} name
 */
export function unpack(name) {
  if (!blocks.has(name)) {
    const bytes = Uint8Array.from(atob(document.getElementById(`fusionviz-${name}`)?.textContent ?? ""), (each) => each.charCodeAt(0));
    blocks.set(name, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return blocks.get(name);
}

/** To the page, it looks like a `Socket`. */
export class Recording {
  outbox = { hasEdits: false };
  isLost = false;
  #waiting = 0;
  #queue = Promise.resolve();
  /** @type {Record<string, any>} The parts that the page has. */
  #sent = {};

  /**
   * @param {any} common What all the schedules share.
   * @param {(changed: Record<string, any>) => void} onUpdate
   * @param {() => void} onStatus
   */
  constructor(common, onUpdate, onStatus) {
    this.common = common;
    this.onUpdate = onUpdate;
    this.onStatus = onStatus;
    /** @type {Map<string, number>} */
    this.modules = new Map(common.modules);
    /** @type {Set<string>[]} The ops that each geometry draws one by one. */
    this.drawn = common.geometries.map((/** @type {any} */ { ops = [] }) => new Set(ops.flatMap((/** @type {any} */ box) => (box.ops ? [] : box.name))));
    this.project = { id: "file", name: common.title };
    this.choices = { inspector: "kernel", dock: "timeline", shows_text: innerWidth > 1200 };
    this.name = "";
    /** @type {any} */
    this.schedule = null;
    /** @type {Place} */
    this.place = common.places[0];
    /** @type {Selection & { serial: number }} */
    this.selection = { ops: [], serial: 0 };
    this.focus = { key: "", serial: 0 };
    this.notice = "";
    this.send({ command: "switch-schedule", options: { name: common.first }, selection: { ops: [] } });
  }

  get isAnswered() {
    return this.#waiting === 0;
  }

  get isComplete() {
    return this.isAnswered;
  }

  answered() {
    return this.#queue;
  }

  /** @param {Message} message */
  send({ command, options = {}, selection }) {
    this.#waiting++;
    const run = async () => {
      // The selection in a message is older than one that an earlier message is still about to make.
      if (command === "select") this.selection = { ...selection, serial: this.selection.serial };
      this.notice = "";
      await this.commands[command]?.(options);
    };
    this.#queue = this.#queue.then(run).finally(() => this.#answer()).catch(reportError);
  }

  /** @type {Record<string, (options: any) => unknown>} The server's commands of the same names, as far as a reader needs them. */
  commands = {
    choose: (choices) => Object.assign(this.choices, choices),
    "switch-schedule": ({ name }) => this.switchTo(name),
    "next-slide": ({ step }) => {
      const { slides } = this.common;
      const name = slides.includes(this.name) ? slides[slides.indexOf(this.name) + step] : slides[0];
      return name === undefined || this.switchTo(name);
    },
    "show-kernel": ({ index, inspector }) => {
      this.choices.inspector = inspector ?? this.choices.inspector;
      this.showKernel(index);
    },
    "next-kernel": ({ step }) => {
      const { kernels } = this.schedule;
      this.showKernel(kernels.at(this.kernel ? (kernels.indexOf(this.kernel) + step) % kernels.length : 0).index);
    },
    "open-group": ({ key }) => this.open(key),
    "go-up": ({ key }) => this.open(key),
    "close-group": ({ key = this.place.focus }) => this.open(key.split("/").slice(0, -1).join("/")),
    "show-module": ({ path }) => {
      if (this.modules.has(path.join("/"))) return this.open(path.join("/"));
      this.select({ ops: [new Map(this.common.mainOps).get(path.join("/"))] });
    },
  };

  /** @returns {Kernel | undefined} The selected kernel, or that of the first selected op. */
  get kernel() {
    const { ops, kernel } = this.selection;
    /** @type {Kernel[]} */
    const holders = this.schedule.kernels.filter((/** @type {Kernel} */ each) => each.ops.includes(ops[0]));
    return holders.find(({ index }) => index === kernel) ?? holders[0];
  }

  /** @param {string} name */
  load(name) {
    return unpack(`schedule-${this.common.schedules.indexOf(name)}`);
  }

  /**
   * A slide shows the kernel that it changes. The first slide opens the module in which the second will change one.
   * @param {string} name
   */
  async switchTo(name) {
    const [{ slides }, schedule] = [this.common, await this.load(name)];
    Object.assign(this, { name, schedule });
    if (schedule.change !== null) return this.showKernel(schedule.change);
    if (!slides.includes(name)) return this.select({ ops: this.selection.ops.slice(0, 1) });
    this.select({ ops: [] });
    const next = name === slides[0] && slides.length > 1 ? await this.load(slides[1]) : null;
    const changed = next?.kernels.find((/** @type {Kernel} */ { index }) => index === next.change);
    if (changed) this.goTo(this.placeOf(changed.ops));
  }

  /** @param {number} index */
  showKernel(index) {
    const kernel = this.standIn(index);
    this.place = this.placeOf(kernel.ops);
    this.select({ ops: kernel.ops, kernel: kernel.index });
  }

  /**
   * The kernel itself if the inspector's tab was recorded for it, and otherwise the one that it repeats.
   * @param {number} index
   * @returns {Kernel}
   */
  standIn(index) {
    /** @type {Kernel[]} */
    const [own, original] = [index, this.schedule.originals[index]].map((wanted) => this.schedule.kernels.find((/** @type {Kernel} */ each) => each.index === wanted));
    if (own?.pages[this.choices.inspector]) return own;
    this.notice = `K${index + 1} has the same kinds of ops, tile and price as K${original.index + 1}, which is shown for it.`;
    return original;
  }

  /**
   * The place that draws the most of these ops, and the fewest others. It is the present one, if that will do.
   * @param {string[]} ops
   * @returns {Place}
   */
  placeOf(ops) {
    const count = (/** @type {Place} */ { geometry }) => ops.filter((name) => this.drawn[geometry].has(name)).length;
    const size = (/** @type {Place} */ place) => (place === this.place ? 0 : this.drawn[place.geometry].size);
    return [...this.common.places].sort((first, second) => count(second) - count(first) || size(first) - size(second))[0];
  }

  /** @param {string} key */
  open(key) {
    /** @type {Place} */
    const place = this.common.places.find((/** @type {Place} */ { focus }) => focus === key) ?? this.common.places[this.modules.get(key) ?? 0];
    if (place.focus !== key) this.notice = `${key} repeats ${place.focus}, which is shown for it.`;
    this.select({ ops: [] });
    this.goTo(place);
  }

  /** @param {Place} place */
  goTo(place) {
    if (place !== this.place || !place.focus) this.focus = { key: place.focus, serial: this.focus.serial + 1 };
    this.place = place;
  }

  /** @param {Selection} selection */
  select(selection) {
    this.selection = { ...selection, serial: this.selection.serial + 1 };
  }

  /** Like the server, it sends only the parts that have changed. */
  #answer() {
    this.#waiting--;
    const [parts, sent] = [this.#parts(), this.#sent];
    const isSame = (/** @type {any} */ now, /** @type {any} */ then) => now === then || (Array.isArray(now) && now[0] === then?.[0] && now.length === then?.length);
    this.#sent = parts;
    this.onUpdate(Object.fromEntries(Object.entries(parts).filter(([name, part]) => !isSame(part, sent[name]))));
    this.onStatus();
  }

  #parts() {
    const { common, schedule, place, kernel, choices } = this;
    const panel = kernel ? this.standIn(kernel.index).pages[choices.inspector] : schedule.overview;
    const notice = Object.assign(document.createElement("div"), { className: "fv-notice", textContent: this.notice });
    const regions = {
      ...schedule.regions,
      breadcrumb: place.breadcrumb,
      panel,
      dock: { ...schedule.docks, device: common.device }[choices.dock] ?? "",
      "dock-tabs": common.dockTabs[choices.dock],
      "editor-head": common.editorHeads[String(choices.shows_text)],
      notice: this.notice && notice.outerHTML,
    };
    return {
      ...Object.fromEntries(Object.entries(regions).map(([name, markup]) => [`region:${name}`, markup])),
      view: "explore",
      subject: "file",
      project: this.project,
      latency: schedule.latency,
      text: choices.shows_text ? common.text : null,
      selection: this.selection,
      selectedKernels: kernel ? [kernel.index] : [],
      geometry: common.geometries[place.geometry],
      panes: [schedule.marks[place.geometry]],
      marked: [],
      focus: this.focus,
      dock: choices.dock,
      timeline: schedule.timeline,
    };
  }
}
