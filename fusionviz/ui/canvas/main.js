// The canvas: totals, toolbar, graph and panel. Selection lives here; every edit is made in Python.

import { html } from "./dom.js";
import { namesOf } from "./drawing.js";
import { keepWork, keptWork } from "./keeping.js";
import { actionFor, helpDialog, ZOOM_STEP } from "./keys.js";
import { Outbox } from "./outbox.js";
import { panelContent } from "./panel.js";
import { Panes } from "./panes.js";
import { Toolbar } from "./toolbar.js";

const LEGEND = { fused: "fused away", recompute: "recomputed", retain: "retained", spill: "through slow memory" };
const NOTHING = { ops: [] };

class Canvas {
  constructor(parent) {
    Object.assign(this, { selection: NOTHING, selectionSerial: 0, marked: [], editable: true, shown: {}, cursor: null });
    this.outbox = new Outbox();
    this.panes = new Panes({
      onClick: (event) => this.click(event),
      onDoubleClick: (drawing, event) => this.doubleClick(drawing, event),
      onBox: (names) => this.select({ ops: [...new Set([...this.selectedOps, ...names])] }),
    });
    this.build(parent);
    this.listening = new AbortController();
    const { signal } = this.listening;
    // Capturing, because Streamlit takes R and C for itself.
    addEventListener("keydown", (event) => this.isMounted() && this.key(event), { capture: true, signal });
    // Tables below the canvas are plain HTML, whose buttons have no other way to reach Python.
    addEventListener("click", (event) => this.isMounted() && this.relay(event), { signal });
  }

  isMounted() {
    if (!this.root.isConnected) this.listening.abort();
    return this.root.isConnected;
  }

  relay(event) {
    const message = event.target.closest?.("[data-send]")?.dataset.send;
    if (!message) return;
    const { command, options, selection } = JSON.parse(message);
    this.selection = selection ?? this.selection;
    this.send(command, options);
  }

  build(parent) {
    const button = (label, title, onclick) => html("button", { title, onclick }, label);
    const zoom = [
      button("−", "Zoom out (−)", () => this.panes.viewport?.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in (+)", () => this.panes.viewport?.zoom(ZOOM_STEP)),
      button("Fit", "Show the whole graph (F)", () => this.panes.viewport?.fit()),
    ];
    this.toolbar = new Toolbar(this);
    this.help = helpDialog();
    this.totals = html("div", { class: "fv-totals" });
    this.title = html("span", { class: "fv-grow" });
    this.legend = html("span", { class: "fv-key-row" });
    this.note = html("div", { class: "fv-ideal" });
    this.notice = html("div", { class: "fv-notice-slot", role: "status" });
    this.chartMarks = html("style");
    this.panel = html("aside", { class: "fv-panel" });
    const stage = html(
      "section",
      { class: "fv-stage" },
      this.toolbar.element,
      html("div", { class: "fv-window" }, this.panes.element, this.notice, html("div", { class: "fv-choices fv-zoom" }, zoom)),
      html("div", { class: "fv-legend" }, this.title, this.legend),
    );
    const side = html("div", { class: "fv-side" }, this.panel, this.note);
    this.root = html("div", { class: "fv" }, this.totals, html("div", { class: "fv-work" }, stage, side), this.help, this.chartMarks);
    parent.append(this.root);
  }

  update(view) {
    if (view.identity !== this.outbox.identity) this.join(view);
    this.outbox.acknowledge(view.acknowledged, view.isAhead);
    if (view.parcel && !this.outbox.isRestoring) this.keep(view);
    if (view.drawing !== this.outbox.drawn) {
      // Python believes that the geometry is here, but this canvas is newer than that; say so.
      if (!view.geometry) return this.outbox.flush();
      this.panes.setGeometry(view.geometry, view.subject === this.subject ? this.cursor : undefined);
      this.outbox.drawn = view.drawing;
    }
    this.panes.show(view.panes);
    if (view.marked.length && String(view.marked) !== String(this.marked) && !view.editable) this.panes.reveal(view.marked[0]);
    Object.assign(this, { subject: view.subject, marked: view.marked, editable: view.editable, styleNote: view.styleNote });
    if (view.selectionSerial !== this.selectionSerial && !this.outbox.waiting) {
      Object.assign(this, { selectionSerial: view.selectionSerial, selection: view.selection, cursor: view.selection.ops[0] });
      if (!view.notice) this.panes.reveal(this.cursor);
    }
    this.showSelection();
    this.replace("totals", view.totals, () => view.totals.map(total));
    this.replace("panel", [view.panel, view.verdicts, view.notice], () => panelContent(view.panel, view.verdicts, this));
    this.replace("notice", view.notice, () => (view.notice ? [this.noticeContent(view.notice)] : []));
    this.replace("chartMarks", view.spans, () => Object.entries(view.spans).map(chartMark));
    this.replace("legend", view.panes[0].marks.legend, () => legendContent(view.panes[0].marks.legend));
    this.replace("title", view.title, () => [view.title]);
    const warning = this.hasNoRoom && html("strong", { class: "bad" }, " This browser cannot keep the work: download the project.");
    this.replace("note", [view.rulesNote, this.hasNoRoom], () => [view.rulesNote, warning || ""]);
    this.toolbar.update(view, this.outbox.waiting);
    this.root.dataset.latency = view.latency;
    this.root.setAttribute("aria-busy", this.outbox.waiting || view.isAhead);
  }

  /** The server has a new session for this tab: after a reload, a dropped connection or a restart. */
  join({ identity, acknowledged }) {
    const kept = keptWork();
    const restore = kept && kept.identity !== identity ? [{ command: "restore", options: kept, selection: NOTHING }] : [];
    this.selectionSerial = null;
    this.outbox.join(identity, acknowledged, restore);
  }

  keep({ identity, parcel }) {
    // Without its graph, the work is of no use.
    if (parcel.graph || !this.lacksGraph) this.hasNoRoom = !keepWork({ ...parcel, identity });
    if (parcel.graph) this.lacksGraph = this.hasNoRoom;
    this.outbox.kept = parcel.mark;
  }

  /** Rebuild a part only if its data changed: a rebuild would wipe what the user is typing. */
  replace(part, data, content) {
    const [text, element] = [JSON.stringify(data), this[part]];
    if (this.shown[part] === text) return;
    const buttons = () => [...element.querySelectorAll("button, input[type=checkbox]")];
    const focused = buttons().findIndex((each) => each.matches(":focus-visible"));
    element.replaceChildren(...content());
    buttons()[focused]?.focus();
    this.shown[part] = text;
  }

  noticeContent({ text, tone, offer }) {
    const accept = () => {
      this.selection = offer.selection;
      this.send(offer.command, offer.options);
    };
    return html(
      "div",
      { class: `fv-notice ${tone}` },
      html("span", {}, text),
      offer && html("button", { class: "fv-primary", onclick: accept }, offer.label),
      html("button", { class: "fv-close", "aria-label": "Dismiss", onclick: () => this.send("select") }, "×"),
    );
  }

  send(command, options) {
    this.outbox.send({ command, options, selection: this.selection });
    this.root.setAttribute("aria-busy", true);
    // The answer may be a moment away, and a quick Undo or Redo must not be lost to a disabled button.
    if (command !== "select") this.toolbar.undo.disabled = this.toolbar.redo.disabled = false;
  }

  get selectedOps() {
    return this.selection.tensor == null ? this.selection.ops : [];
  }

  select(selection) {
    this.selection = selection;
    this.showSelection();
    this.send("select");
  }

  /** Select ops that may be folded away or out of sight. */
  show(selection) {
    this.selection = selection;
    this.send("show");
  }

  /** Point ops out without selecting them; with none, go back to what Python marked. */
  point(ops) {
    this.panes.highlight(this.selection, ops ?? this.marked);
    if (ops) this.panes.reveal(ops[0]);
  }

  showSelection() {
    this.panes.highlight(this.selection, this.marked, this.usesKeys ? this.cursor : null);
    this.toolbar.enable(this.editable, this.selection.ops.length > 0);
  }

  focusGraph() {
    this.help.close();
    this.panes.viewport?.element.focus({ preventScroll: true });
  }

  toggle(box) {
    const [names, selected] = [new Set(namesOf([box])), this.selectedOps];
    const others = selected.filter((name) => !names.has(name));
    this.select({ ops: others.length < selected.length ? others : [...others, ...names] });
  }

  click(event) {
    const { box: name, tensor, reader } = event.target.closest("[data-box], [data-reader]")?.dataset ?? {};
    const [box, adding] = [this.panes.drawing.box(name), event.shiftKey || event.ctrlKey || event.metaKey];
    Object.assign(this, { cursor: name ?? reader, usesKeys: false });
    if (box && adding) this.toggle(box);
    else if (box?.ops) this.send("open", { key: box.fold });
    else if (box) this.select({ ops: [name] });
    else if (!adding) this.select(reader === undefined ? NOTHING : { ops: [reader], tensor });
  }

  doubleClick(drawing, event) {
    const kernel = event.target.closest("[data-op]")?.dataset.kernel;
    if (kernel !== undefined && !event.shiftKey) this.select(drawing.kernelSelection(Number(kernel)));
  }

  move(step, { shiftKey, altKey }) {
    const { index, geometry } = this.panes.drawing;
    const box = geometry.ops[Math.min(geometry.ops.length - 1, Math.max(0, (index.get(this.cursor) ?? -1) + step))];
    Object.assign(this, { cursor: box.name, usesKeys: true });
    this.panes.reveal(box.name);
    if (altKey) this.showSelection();
    else this.select({ ops: [...new Set([...(shiftKey ? this.selectedOps : []), ...namesOf([box])])] });
  }

  press(isEnter) {
    const { drawing } = this.panes;
    const box = drawing.box(this.cursor);
    if (!box) return;
    if (!isEnter) this.toggle(box);
    else if (box.ops) this.send("open", { key: box.fold });
    else this.select(drawing.kernelSelection(drawing.marks.kernels[drawing.index.get(box.name)]));
  }

  nextEdge() {
    const edges = this.panes.drawing?.geometry.edges.filter(({ reader }) => reader === this.selection.ops[0]) ?? [];
    const next = edges[edges.findIndex(({ tensor }) => tensor === this.selection.tensor) + 1];
    this.select(next ? { ops: [next.reader], tensor: next.tensor } : { ops: this.selection.ops });
  }

  key(event) {
    const action = actionFor(event, this);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key === "Escape") this.focusGraph();
    action();
  }
}

function legendContent(colours) {
  if (colours.length) return colours.map(([colour, text]) => html("span", {}, html("i", { style: `border-top:10px solid ${colour}` }), text));
  return Object.entries(LEGEND).map(([name, text]) => html("span", {}, html("i", { class: name }), text));
}

function chartMark([chart, [from, to]]) {
  return `.st-key-overview-${chart}::after { --from: ${from}; --to: ${to}; }`;
}

function total({ key, label, title = label, value, change, tone, alarm }) {
  return html(
    "div",
    { class: "fv-total", "data-total": key },
    html("span", { class: "fv-label", title }, label),
    html("strong", { class: alarm && "bad" }, value),
    alarm ? html("span", { class: "bad" }, "does not fit") : html("span", { class: tone, title: "What the last edit changed" }, change),
  );
}

// Streamlit calls this again, on the same element, whenever the data changes.
export function render({ data, parentElement, setStateValue }) {
  const canvas = (parentElement.fusionvizCanvas ??= new Canvas(parentElement));
  canvas.outbox.setState = setStateValue;
  canvas.update(JSON.parse(new TextDecoder().decode(data)));
}
