// The graph as SVG: built from Graphviz's geometry, then only recoloured. Of a large one, only what is near the window exists.

import { svg } from "./dom.js";

const PASSAGES = ["spill", "retain"];
const MOST_BUILT = 800;

export class Drawing {
  constructor(geometry) {
    Object.assign(this, { geometry, marks: null, chosen: {}, cursor: null, index: new Map() });
    geometry.ops.forEach((box, index) => (box.ops ?? [box.name]).forEach((name) => this.index.set(name, index)));
    const reach = ({ y, height }) => [y - height, y + height];
    const curveReach = ({ points }) => [Math.min(...points.map(([, y]) => y)), Math.max(...points.map(([, y]) => y))];
    this.edges = new Layer(geometry.edges, curveReach, edgeNode, (edge, index) => this.paintEdge(edge, index));
    this.sources = new Layer(geometry.sources, reach, sourceNode, () => {});
    this.ops = new Layer(geometry.ops, reach, opNode, (node, index) => this.paintOp(node, index));
    this.layers = [this.edges, this.sources, this.ops];
    this.element = svg(
      "svg",
      { viewBox: `0 0 ${geometry.width} ${geometry.height}`, role: "img", "aria-label": "Computation graph" },
      svg("defs", {}, PASSAGES.map(arrowHead)),
      this.layers.map((layer) => layer.element),
    );
    if (!this.isLarge) this.layers.forEach((layer) => layer.show(-Infinity, Infinity));
  }

  get isLarge() {
    return this.geometry.ops.length > MOST_BUILT;
  }

  show({ top, bottom }) {
    if (this.isLarge) this.layers.forEach((layer) => layer.show(top - 300, bottom + 300));
  }

  recolour(marks) {
    this.marks = marks;
    this.flags = Object.fromEntries(["over", "kept", "faded"].map((flag) => [flag, new Set(marks[flag])]));
  }

  /** Paints the marks too, so call it after `recolour`. */
  highlight(selection, marked, cursor) {
    const boxes = (names) => new Set(names.map((name) => this.index.get(name)));
    this.chosen = { selected: boxes(selection.tensor == null ? selection.ops : []), marked: boxes(marked), cursor: boxes([cursor]) };
    this.selection = selection;
    this.layers.forEach((layer) => layer.repaint());
  }

  paintOp(node, index) {
    if (!this.selection) return;
    const kernel = this.marks.kernels[index];
    if (kernel === null) node.removeAttribute("data-kernel");
    else setAttribute(node, "data-kernel", String(kernel));
    setAttribute(node, "color", this.marks.colours[index]);
    for (const [name, boxes] of Object.entries({ ...this.flags, ...this.chosen })) node.classList.toggle(name, boxes.has(index));
    setText(node.label, kernel === null ? "+" : `K${kernel + 1}`);
    setText(node.note, this.marks.notes[index] ?? "");
  }

  paintEdge(edge, index) {
    if (!this.selection) return;
    const { tensor, reader } = this.geometry.edges[index];
    setAttribute(edge, "data-passage", this.marks.passages[index]);
    setAttribute(edge, "color", this.marks.colours[this.index.get(reader)] ?? "#8a93a0");
    edge.classList.toggle("selected", tensor === this.selection.tensor && reader === this.selection.ops[0]);
  }

  kernelSelection(kernel) {
    const { kernels, copies } = this.marks;
    return { ops: namesOf(this.geometry.ops.filter((_, at) => kernels[at] === kernel || copies[at]?.includes(kernel))), kernel };
  }

  box(name) {
    return this.geometry.ops[this.index.get(name)];
  }

  opsTouching({ left, top, right, bottom }) {
    const touches = ({ x, y, width, height }) =>
      x + width / 2 >= left && x - width / 2 <= right && y + height / 2 >= top && y - height / 2 <= bottom;
    return namesOf(this.geometry.ops.filter(touches));
  }
}

export function namesOf(boxes) {
  return boxes.flatMap((box) => box.ops ?? [box.name]);
}

/** One kind of shape, each built when it comes into view and dropped when it leaves. */
class Layer {
  constructor(shapes, reach, build, paint) {
    Object.assign(this, { shapes, reaches: shapes.map(reach), build, paint, built: new Map(), element: svg("g") });
  }

  show(top, bottom) {
    this.reaches.forEach(([from, to], index) => {
      const [isWanted, node] = [to >= top && from <= bottom, this.built.get(index)];
      if (isWanted && !node) {
        this.built.set(index, this.element.appendChild(this.build(this.shapes[index])));
        this.paint(this.built.get(index), index);
      } else if (node && !isWanted) {
        this.built.delete(index);
        node.remove();
      }
    });
  }

  repaint() {
    this.built.forEach(this.paint);
  }
}

// Writing a value that is already there still makes the browser draw the element again.
function setAttribute(element, name, value) {
  if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function corner({ x, y, width, height }) {
  return `translate(${x - width / 2} ${y - height / 2})`;
}

function opNode(op) {
  const { width, height } = op;
  const middle = height / 2 + 4;
  const label = svg("text", { class: "fv-kernel", x: 20, y: middle });
  const note = svg("text", { class: "fv-note", x: width - 4, y: height + 11 });
  const node = svg(
    "g",
    { class: "fv-op", "data-op": op.ops ? null : op.name, "data-fold": op.fold, "data-box": op.name, transform: corner(op) },
    svg("title", {}, op.tooltip),
    op.repeats > 1 && svg("rect", { class: "fv-stack", x: 4, y: -4, width, height, rx: 6 }),
    svg("rect", { class: "fv-ground", width, height, rx: 6 }),
    svg("rect", { class: "fv-body", width, height, rx: 6 }),
    svg("rect", { class: "fv-badge", x: 3, y: 3, width: 34, height: height - 6, rx: 4 }),
    label,
    svg("text", { x: 44, y: middle }, svg("tspan", { class: "fv-kind" }, op.kind), svg("tspan", { class: "fv-faint", dx: 5 }, op.caption)),
    svg("text", { class: "fv-shape", x: width - 8, y: middle }, op.shape),
    note,
  );
  return Object.assign(node, { label, note });
}

function sourceNode(source) {
  const { width, height } = source;
  return svg(
    "g",
    { class: `fv-source ${source.role}`, transform: corner(source) },
    svg("title", {}, source.tooltip),
    svg("rect", { width, height, rx: height / 2 }),
    svg("text", { x: width / 2, y: height / 2 + 4 }, source.caption),
  );
}

function edgeNode({ tensor, reader, points: [start, ...controls] }) {
  const curve = `M${start}C${controls.join(" ")}`;
  const [x, y] = controls.at(-1);
  return svg(
    "g",
    { class: "fv-edge", "data-tensor": tensor, "data-reader": reader },
    svg("title", {}, `${tensor} → ${reader}\nClick to spill, retain or recompute it.`),
    svg("path", { class: "fv-reach", d: curve }),
    svg("path", { class: "fv-line", d: curve }),
    // Graphviz stops short to leave room for an arrow head; a fused edge has none and must close the gap.
    svg("circle", { class: "fv-joint", cx: x, cy: y + 2, r: 5 }),
  );
}

function arrowHead(passage) {
  const size = { markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", refX: 0.5, refY: 3.5, orient: "auto" };
  return svg("marker", { id: `fv-arrow-${passage}`, ...size }, svg("path", { d: "M0 0L7 3.5L0 7z" }));
}
