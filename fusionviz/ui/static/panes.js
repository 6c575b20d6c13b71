// One picture of the graph, or two side by side that pan and zoom together.

import { html } from "./dom.js";
import { Drawing } from "./drawing.js";
import { Viewport } from "./viewport.js";

export class Panes {
  /** `onClick(event)`, `onDoubleClick(drawing, event)`, `onBox(names)` and `onMove()` serve every pane. */
  constructor(handlers) {
    Object.assign(this, { handlers, panes: [], geometry: null });
    this.element = html("div", { class: "fv-panes" });
  }

  get drawing() {
    return this.panes[0]?.drawing;
  }

  get viewport() {
    return this.panes[0]?.viewport;
  }

  /** With `anchorName`, which may be null, the view stays where it was. */
  setGeometry(geometry, anchorName) {
    this.anchor = anchorName === undefined ? null : this.viewport?.anchor(anchorName);
    this.hadFocus = this.element.contains(document.activeElement);
    this.geometry = geometry;
    while (this.panes.length) this.remove();
    this.element.replaceChildren(geometry.error ? html("p", {}, geometry.error) : "");
  }

  show(contents) {
    if (this.geometry.error) return;
    while (this.panes.length > contents.length) this.remove();
    while (this.panes.length < contents.length) this.add();
    this.panes.forEach(({ drawing, viewport }, index) => {
      drawing.setMarks(contents[index]);
      viewport.minimap.paint();
    });
    if (this.anchor) this.viewport.restore(this.anchor);
    if (this.hadFocus) this.viewport.element.focus({ preventScroll: true });
    this.anchor = this.hadFocus = null;
  }

  highlight(selection, marked, cursor) {
    for (const { drawing } of this.panes) drawing.highlight(selection, marked, cursor);
  }

  reveal(names) {
    const boxes = this.drawing?.boxesOf(names) ?? [];
    if (boxes.length) this.viewport.reveal(boxes);
  }

  /** Bring an open module into view; without one, the whole graph. */
  showFrame(key) {
    const frame = this.geometry.frames?.find((each) => each.key === key);
    if (frame) this.viewport.showArea(frame);
    else if (!key) this.viewport?.showStart();
  }

  add() {
    const drawing = new Drawing(this.geometry);
    const { onClick, onDoubleClick, onBox, onMove } = this.handlers;
    const viewport = new Viewport(drawing, {
      onClick,
      onBox: (box) => onBox(drawing.opsTouching(box)),
      onMove: () => {
        this.panes.forEach((pane) => pane.viewport.follow(viewport));
        onMove();
      },
    });
    viewport.element.addEventListener("dblclick", (event) => onDoubleClick(drawing, event));
    const element = html("div", { class: "fv-pane" }, viewport.element, viewport.minimap.element);
    this.element.append(element);
    if (this.viewport) viewport.leader = this.viewport;
    this.panes.push({ drawing, viewport, element });
    this.panes.forEach((pane) => pane.viewport.resized());
  }

  remove() {
    const { viewport, element } = this.panes.pop();
    viewport.close();
    element.remove();
  }
}
