// The whole graph as a strip, with the part that the window shows. Dragging in it pans.

import { html } from "./dom.js";

const WIDTH = 44;

export class Minimap {
  constructor(viewport) {
    this.viewport = viewport;
    this.canvas = html("canvas");
    this.frame = html("i");
    this.element = html("div", { class: "fv-minimap", title: "Minimap: click or drag to move", hidden: true }, this.canvas, this.frame);
    this.element.addEventListener("pointerdown", (event) => {
      this.element.setPointerCapture(event.pointerId);
      this.go(event);
    });
    this.element.addEventListener("pointermove", (event) => this.element.hasPointerCapture(event.pointerId) && this.go(event));
  }

  go({ clientX, clientY }) {
    const [box, { width, height }] = [this.element.getBoundingClientRect(), this.viewport.drawing.geometry];
    const share = (offset, size) => Math.min(1, Math.max(0, offset / size));
    this.viewport.untouched = false;
    this.viewport.place(this.viewport.scale, { x: share(clientX - box.left, box.width) * width, y: share(clientY - box.top, box.height) * height });
  }

  follow({ left, top, right, bottom }) {
    const { width, height } = this.viewport.drawing.geometry;
    const wasHidden = this.element.hidden;
    this.element.hidden = right - left >= width && bottom - top >= height;
    const inset = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    this.frame.style.inset = inset.map((share) => `${Math.min(99, Math.max(0, share * 100))}%`).join(" ");
    if (wasHidden) this.paint();
  }

  paint() {
    const { geometry, marks } = this.viewport.drawing;
    if (this.element.hidden || !marks) return;
    Object.assign(this.canvas, { width: WIDTH, height: 400 });
    const pen = this.canvas.getContext("2d");
    const [across, down] = [WIDTH / geometry.width, this.canvas.height / geometry.height];
    const draw = (index, colour) => {
      const { x, y, width, height } = geometry.ops[index];
      pen.fillStyle = colour;
      pen.fillRect((x - width / 2) * across, (y - height / 2) * down, Math.max(1, width * across), Math.max(1, height * down));
    };
    marks.colours.forEach((colour, index) => draw(index, colour));
    for (const index of marks.over) draw(index, "#e5484d");
  }
}
