// The graph's picture and the selection. Selecting happens here, at once; every edit is made in Python.

import { namesOf } from "./drawing.js";
import { Panes } from "./panes.js";

const NOTHING = { ops: [] };
const ACTIONS_GAP = 14;

export class Graph {
  constructor(page) {
    Object.assign(this, { page, selection: NOTHING, marked: [], pointed: null, cursor: null, usesKeys: false, seen: {} });
    this.panes = new Panes({
      onClick: (event) => this.click(event),
      onDoubleClick: (drawing, event) => this.doubleClick(drawing, event),
      onBox: (names) => this.select({ ops: [...new Set([...this.selectedOps, ...names])] }),
      onMove: () => this.placeActions(),
    });
    this.element = this.panes.element;
  }

  get viewport() {
    return this.panes.viewport;
  }

  get drawing() {
    return this.panes.drawing;
  }

  get selectedOps() {
    return this.selection.tensor == null ? this.selection.ops : [];
  }

  update(parts, changed) {
    const { seen } = this;
    // While messages are on their way, the server's selection is older than ours.
    const follows = parts.selection.serial !== seen.selection && this.page.socket.isAnswered;
    if (follows) {
      const { serial, ...selection } = parts.selection;
      Object.assign(this, { selection, cursor: selection.ops[0] ?? this.cursor });
      seen.selection = serial;
    }
    if (!parts.geometry || !["explore", "compare"].includes(parts.view)) return;
    const isNewSubject = parts.subject !== seen.subject;
    if (changed.geometry) this.panes.setGeometry(parts.geometry, isNewSubject ? undefined : this.cursor);
    if (changed.geometry || changed.panes) this.panes.show(parts.panes);
    if (!isNewSubject && parts.focus.serial !== seen.focus) this.panes.showFrame(parts.focus.key);
    if (follows && this.selection.ops.length) this.panes.reveal(this.selection.ops);
    if (changed.marked?.length && !parts.isEditing) this.panes.reveal(parts.marked.slice(0, 1));
    Object.assign(seen, { subject: parts.subject, focus: parts.focus.serial });
    this.marked = parts.marked;
    if (["geometry", "panes", "marked", "selection", "view"].some((name) => name in changed) || follows) this.highlight();
    this.placeActions();
  }

  select(selection) {
    this.selection = selection;
    this.page.find.value = "";
    this.highlight();
    this.page.send("select");
  }

  /** Mark ops without selecting them. With none, go back to those that the server marked. */
  point(ops) {
    if (String(ops) === String(this.pointed)) return;
    this.pointed = ops;
    this.highlight();
  }

  highlight() {
    this.panes.highlight(this.selection, this.pointed ?? this.marked, this.usesKeys ? this.cursor : null);
  }

  /** Puts the actions beside the selection, at the nearest place where they cover no box. */
  placeActions() {
    const { actions } = this.page.regions;
    const { drawing, viewport } = this.panes;
    if (!actions?.firstChild || !drawing) return;
    const boxes = drawing.boxesOf(this.selection.ops).filter((box) => viewport.touches(box));
    actions.style.visibility = boxes.length ? "visible" : "hidden";
    if (!boxes.length) return;
    const [{ offsetWidth: width, offsetHeight: height }, { clientWidth, clientHeight }] = [actions, viewport.element];
    const own = boxes.map((box) => viewport.onScreen(box));
    const curves = [...drawing.element.querySelectorAll(".fv-edge.selected")].map((edge) => edge.getBBox());
    const edges = curves.map(({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2, width, height }));
    const middle = (Math.min(...own.map(({ top }) => top)) + Math.max(...own.map(({ bottom }) => bottom))) / 2;
    const top = Math.max(4, Math.min(middle - height / 2, clientHeight - height - 4));
    const obstacles = [...drawing.shapes, ...edges].map((box) => viewport.onScreen(box)).filter((box) => box.bottom > top - 6 && box.top < top + height + 6);
    const last = clientWidth - width - (viewport.minimap.element.hidden ? 4 : 64);
    const isFree = (left) => left >= 4 && left <= last && obstacles.every((box) => box.right <= left || box.left >= left + width);
    const centre = (own[0].left + own[0].right - width) / 2;
    const places = obstacles.flatMap((box) => [box.right + ACTIONS_GAP, box.left - ACTIONS_GAP - width]).filter(isFree);
    const left = places.reduce((best, each) => (Math.abs(each - centre) < Math.abs(best - centre) - 1 ? each : best), places[0] ?? last);
    actions.style.translate = `${Math.round(left)}px ${Math.round(top)}px`;
  }

  focus() {
    this.viewport?.element.focus({ preventScroll: true });
  }

  toggle(box) {
    const [names, selected] = [new Set(namesOf([box])), this.selectedOps];
    const others = selected.filter((name) => !names.has(name));
    this.select({ ops: others.length < selected.length ? others : [...others, ...names] });
  }

  click(event) {
    const found = (name) => event.target.closest(`[data-${name}]`)?.dataset[name];
    const [box, isAdding] = [this.drawing.box(found("box")), event.shiftKey || event.ctrlKey || event.metaKey];
    const reader = found("reader");
    Object.assign(this, { cursor: box?.name ?? reader ?? this.cursor, usesKeys: false });
    if (box && isAdding) this.toggle(box);
    else if (box?.ops) this.page.send("open-group", { key: found("row") ?? box.fold });
    else if (box) this.select({ ops: [box.name] });
    else if (found("frame")) this.page.send("close-group", { key: found("frame") });
    else if (found("hull")) this.select(this.drawing.kernelSelection(Number(found("hull"))));
    else if (!isAdding) this.select(reader === undefined ? NOTHING : { ops: [reader], tensor: found("tensor") });
  }

  doubleClick(drawing, event) {
    const kernel = event.target.closest("[data-op]")?.dataset.kernel;
    if (kernel !== undefined && !event.shiftKey) this.select(drawing.kernelSelection(Number(kernel)));
  }

  /** Go `step` boxes on. With Shift the box joins the selection, and with Alt the selection stays as it is. */
  move(step, { shiftKey, altKey }) {
    const { index, geometry } = this.drawing;
    const box = geometry.ops[Math.min(geometry.ops.length - 1, Math.max(0, (index.get(this.cursor) ?? -1) + step))];
    Object.assign(this, { cursor: box.name, usesKeys: true });
    this.panes.reveal([box.name]);
    if (altKey) this.highlight();
    else this.select({ ops: [...new Set([...(shiftKey ? this.selectedOps : []), ...namesOf([box])])] });
  }

  press(isEnter) {
    const { drawing } = this;
    const box = drawing.box(this.cursor);
    if (!box) return;
    if (!isEnter) this.toggle(box);
    else if (!box.ops) this.select(drawing.kernelSelection(drawing.marks.kernels[drawing.index.get(box.name)]));
    else {
      this.select(NOTHING);
      this.page.send("open-group", { key: box.fold });
    }
  }

  nextEdge() {
    const edges = this.drawing?.geometry.edges.filter(({ reader }) => reader === this.selection.ops[0]) ?? [];
    const next = edges[edges.findIndex(({ tensor }) => tensor === this.selection.tensor) + 1];
    this.select(next ? { ops: [next.reader], tensor: next.tensor } : { ops: this.selection.ops });
  }
}
