// The canvas: totals, toolbar, graph and panel. Selection lives here; every edit is made in Python.

import { html } from "./dom.js";
import { Outbox } from "./outbox.js";
import { panelContent } from "./panel.js";
import { Panes } from "./panes.js";

const EDITS = [
  ["group", "Group", "g", "Merge the selected ops' kernels into one"],
  ["ungroup", "Ungroup", "u", "Give each op of the selected kernels its own"],
  ["split", "Split", "s", "Take the selected ops out of their kernel"],
  ["earlier", "Earlier", "[", "Run the kernel one place earlier"],
  ["later", "Later", "]", "Run the kernel one place later"],
  ["copy", "Recompute", "c", "Copy the first selected op into its reader's kernel"],
  ["retain", "Retain", "r", "Keep the result in fast memory, or release it"],
  ["lock", "Lock", "l", "Keep the kernel as it is when improving, or unlock it"],
];
const HELPERS = [
  ["suggest", "Suggest", "n", "Suggest the next move: the three single edits that save most"],
  ["improve", "Improve", "i", "Improve my schedule: search from it, and keep the locked kernels"],
];
const LEGEND = { fused: "fused away", recompute: "recomputed", retain: "retained", spill: "through slow memory" };
// From here on, it pays to say at once that the geometry has arrived, and not only with the next edit.
const LARGE_GRAPH_OPS = 500;
const ZOOM_STEP = 1.3;
// A drop-down list keeps the focus after a choice, but once it is closed the keys are ours again.
const TYPING =
  "textarea, [contenteditable], [role=listbox], [role=menu], [role=dialog], " +
  "input:not([type=checkbox], [type=radio], [type=range], [type=file], [role=combobox][aria-expanded=false])";
const NOTHING = { ops: [] };

class Canvas {
  constructor(parent, acknowledged) {
    Object.assign(this, { selection: NOTHING, selectionSerial: 0, marked: [], editable: true, shown: {} });
    this.outbox = new Outbox(acknowledged);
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
    // The comparison below the canvas is plain HTML, whose buttons have no other way to reach Python.
    addEventListener("click", (event) => this.isMounted() && this.continueFrom(event), { signal });
  }

  isMounted() {
    if (!this.root.isConnected) this.listening.abort();
    return this.root.isConnected;
  }

  continueFrom(event) {
    const source = event.target.closest?.("[data-continue-from]")?.dataset.continueFrom;
    if (source !== undefined) this.send("continue", { source });
  }

  build(parent) {
    const button = (label, title, onclick) => html("button", { title, onclick }, label);
    const commandButton = ([command, label, key, title]) => button(label, `${title} (${key.toUpperCase()})`, () => this.send(command));
    this.editButtons = EDITS.map(commandButton);
    this.helperButtons = HELPERS.map(commandButton);
    this.undo = button("Undo", "Undo (Ctrl+Z)", () => this.send("undo"));
    this.redo = button("Redo", "Redo (Ctrl+Shift+Z)", () => this.send("redo"));
    const view = [
      button("−", "Zoom out (−)", () => this.panes.viewport?.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in (+)", () => this.panes.viewport?.zoom(ZOOM_STEP)),
      button("Fit", "Show the whole graph (F)", () => this.panes.viewport?.fit()),
    ];
    const groups = [this.editButtons, this.helperButtons, [this.undo, this.redo]].map((each) => html("div", { class: "fv-choices" }, each));
    const legend = Object.entries(LEGEND).map(([name, text]) => html("span", {}, html("i", { class: name }), text));
    this.totals = html("div", { class: "fv-totals" });
    this.title = html("span", { class: "fv-grow" });
    this.note = html("span", { class: "fv-ideal" });
    this.notice = html("div", { class: "fv-notice-slot", role: "status" });
    this.chartMarks = html("style");
    this.panel = html("aside", { class: "fv-panel" });
    const stage = html(
      "section",
      { class: "fv-stage" },
      html("div", { class: "fv-toolbar", role: "toolbar" }, groups),
      html("div", { class: "fv-window" }, this.panes.element, this.notice, html("div", { class: "fv-choices fv-zoom" }, view)),
      html("div", { class: "fv-legend" }, this.title, legend),
    );
    this.root = html("div", { class: "fv" }, this.totals, html("div", { class: "fv-work" }, stage, this.panel), this.note, this.chartMarks);
    parent.append(this.root);
  }

  update(view) {
    this.outbox.acknowledge(view.acknowledged, view.isAhead);
    if (view.drawing !== this.outbox.drawn) {
      // Python believes that the geometry is here, but this canvas is newer than that; say so.
      if (!view.geometry) return this.outbox.flush();
      this.panes.setGeometry(view.geometry);
      this.outbox.drawn = view.drawing;
      if (view.geometry.ops?.length > LARGE_GRAPH_OPS) this.outbox.flush();
    }
    this.panes.show(view.panes);
    if (view.marked.length && String(view.marked) !== String(this.marked) && !view.editable) this.panes.reveal(view.marked[0]);
    Object.assign(this, { kernels: view.panes[0].marks.kernels, marked: view.marked, editable: view.editable, styleNote: view.styleNote });
    if (view.selectionSerial !== this.selectionSerial) {
      this.selectionSerial = view.selectionSerial;
      this.selection = view.selection;
      if (!view.notice) this.panes.reveal(view.selection.ops[0]);
    }
    this.showSelection();
    this.replace("totals", view.totals, () => view.totals.map(total));
    const panelData = [view.panel, view.verdicts, this.kernels[view.panel?.kernel], view.notice];
    this.replace("panel", panelData, () => panelContent(view.panel, view.verdicts, this));
    this.replace("notice", view.notice, () => (view.notice ? [this.noticeContent(view.notice)] : []));
    this.replace("chartMarks", view.spans, () => Object.entries(view.spans).map(chartMark));
    this.title.textContent = view.title;
    this.note.textContent = view.rulesNote;
    this.undo.disabled = !view.canUndo && !this.outbox.waiting;
    this.redo.disabled = !view.canRedo && !this.outbox.waiting;
    this.root.dataset.latency = view.latency;
    this.root.setAttribute("aria-busy", this.outbox.waiting || view.isAhead);
  }

  /** Rebuild a part only if its data changed: a rebuild would wipe what the user is typing. */
  replace(part, data, content) {
    const text = JSON.stringify(data);
    if (this.shown[part] !== text) this[part].replaceChildren(...content());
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
    if (command !== "select") this.undo.disabled = this.redo.disabled = false;
  }

  get selectedOps() {
    return this.selection.tensor == null ? this.selection.ops : [];
  }

  select(selection) {
    this.selection = selection;
    this.showSelection();
    this.send("select");
  }

  selectKernel(index) {
    this.select(this.panes.drawing.kernelSelection(index));
  }

  find(ops) {
    this.select({ ops });
    this.panes.reveal(ops[0]);
  }

  /** Point ops out without selecting them; with none, go back to what Python marked. */
  point(ops) {
    this.panes.highlight(this.selection, ops ?? this.marked);
    if (ops) this.panes.reveal(ops[0]);
  }

  showSelection() {
    this.panes.highlight(this.selection, this.marked);
    for (const button of this.editButtons) button.disabled = !this.editable || this.selection.ops.length === 0;
    for (const button of this.helperButtons) button.disabled = !this.editable;
  }

  click(event) {
    const { op, tensor, reader } = event.target.closest("[data-op], [data-reader]")?.dataset ?? {};
    const adding = event.shiftKey || event.ctrlKey || event.metaKey;
    if (op !== undefined) {
      const others = this.selectedOps.filter((name) => name !== op);
      this.select({ ops: !adding ? [op] : others.length < this.selectedOps.length ? others : [...others, op] });
    } else if (!adding) {
      this.select(reader === undefined ? NOTHING : { ops: [reader], tensor });
    }
  }

  doubleClick(drawing, event) {
    const kernel = event.target.closest("[data-op]")?.dataset.kernel;
    if (kernel !== undefined && !event.shiftKey) this.select(drawing.kernelSelection(Number(kernel)));
  }

  key(event) {
    const action = event.target.closest?.(TYPING) ? null : this.actionFor(event);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  actionFor(event) {
    const key = event.key.toLowerCase();
    // AltGr, which some keyboards need for brackets, arrives as Ctrl + Alt.
    if ((event.ctrlKey && !event.altKey) || event.metaKey) {
      if (key === "z") return () => this.send(event.shiftKey ? "redo" : "undo");
      return key === "y" ? () => this.send("redo") : null;
    }
    if (event.altKey && /^[a-z]$/.test(key)) return null;
    const edit = [...EDITS, ...HELPERS].find((each) => each[2] === key);
    if (edit) return () => this.editable && this.send(edit[0]);
    const zoomIn = () => this.panes.viewport?.zoom(ZOOM_STEP);
    return {
      escape: () => this.select(NOTHING),
      f: () => this.panes.viewport?.fit(),
      "+": zoomIn,
      "=": zoomIn,
      "-": () => this.panes.viewport?.zoom(1 / ZOOM_STEP),
    }[key];
  }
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
export default function ({ data, parentElement, setStateValue }) {
  const view = JSON.parse(new TextDecoder().decode(data));
  const canvas = (parentElement.fusionvizCanvas ??= new Canvas(parentElement, view.acknowledged));
  canvas.outbox.setState = setStateValue;
  canvas.update(view);
}
