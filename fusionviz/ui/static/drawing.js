// The graph as SVG. It is built from Graphviz's geometry, and an edit only repaints it.
// Of a large graph, only the shapes near the window exist.

import { svg } from "./dom.js";
import { Hulls } from "./hulls.js";
import { arrowHeads, cardShape, edgeShape, frameShape, opShape, sourceShape } from "./shapes.js";

const MOST_BUILT = 800;
const MARGIN = 300;

export class Drawing {
  constructor(geometry) {
    Object.assign(this, { geometry, marks: null, selection: null, chosen: {}, index: new Map() });
    geometry.ops.forEach((box, index) => namesOf([box]).forEach((name) => this.index.set(name, index)));
    const reach = ({ y, height }) => [y - height, y + height];
    const curveReach = ({ points }) => [Math.min(...points.map(([, y]) => y)), Math.max(...points.map(([, y]) => y))];
    this.frames = new Layer(geometry.frames, reach, frameShape, () => {});
    this.edges = new Layer(geometry.edges, curveReach, edgeShape, (edge, index) => this.paintEdge(edge, index));
    this.sources = new Layer(geometry.sources, reach, sourceShape, () => {});
    this.ops = new Layer(geometry.ops, reach, (box) => (box.ops ? cardShape : opShape)(box), (node, index) => this.paintBox(node, index));
    this.layers = [this.frames, this.edges, this.sources, this.ops];
    this.hulls = new Hulls(this);
    this.element = svg(
      "svg",
      { viewBox: `0 0 ${geometry.width} ${geometry.height}`, role: "img", "aria-label": "Computation graph" },
      svg("defs", {}, arrowHeads()),
      [this.frames, this.hulls, this.edges, this.sources, this.ops].map((layer) => layer.element),
    );
    if (!this.isLarge) this.layers.forEach((layer) => layer.show(-Infinity, Infinity));
  }

  get isLarge() {
    return this.geometry.ops.length > MOST_BUILT;
  }

  /** The boxes that exist at present. */
  get shapes() {
    return [this.ops, this.sources].flatMap((layer) => [...layer.built.keys()].map((index) => layer.shapes[index]));
  }

  show({ top, bottom }) {
    if (!this.isLarge) return;
    const haveChanged = this.layers.map((layer) => layer.show(top - MARGIN, bottom + MARGIN));
    if (haveChanged.includes(true) && this.selection) this.hulls.paint();
  }

  setMarks(marks) {
    this.marks = marks;
    this.flags = Object.fromEntries(["over", "kept", "faded"].map((flag) => [flag, new Set(marks[flag])]));
    this.members = new Map();
    marks.kernels.forEach((kernel, index) => {
      if (kernel === null || this.geometry.ops[index].ops) return;
      if (!this.members.has(kernel)) this.members.set(kernel, []);
      this.members.get(kernel).push(index);
    });
  }

  /** This paints the marks too, so call it after `setMarks`. */
  highlight(selection, marked, cursor) {
    const boxes = (names) => new Set(names.map((name) => this.index.get(name)));
    this.chosen = { selected: boxes(selection.tensor == null ? selection.ops : []), marked: boxes(marked), cursor: boxes([cursor]) };
    this.selection = selection;
    this.layers.forEach((layer) => layer.repaint());
    this.hulls.paint();
  }

  paintBox(node, index) {
    if (!this.selection) return;
    const { kernels, colours, figures, notes, counts, rows } = this.marks;
    const [kernel, isCard] = [kernels[index], Boolean(this.geometry.ops[index].ops)];
    const members = isCard ? [index] : this.members.get(kernel);
    if (kernel === null) node.removeAttribute("data-kernel");
    else setAttribute(node, "data-kernel", String(kernel));
    setAttribute(node, "color", colours[index]);
    for (const [name, boxes] of Object.entries({ ...this.flags, ...this.chosen })) node.classList.toggle(name, boxes.has(index));
    node.classList.toggle("fused", members.length > 1);
    // A kernel is one shape, so only its first box bears its name and its price.
    const isFirst = members[0] === index;
    setText(node.label, counts[index] ?? (isFirst ? `K${kernel + 1}` : ""));
    setText(node.figure, isFirst ? figures[index] : "");
    setText(node.note, notes[index] ?? "");
    node.rows?.forEach((row, at) => row.show(...(rows[index]?.[at] ?? [0, ""])));
  }

  paintEdge(edge, index) {
    if (!this.selection) return;
    const { tensor, reader } = this.geometry.edges[index];
    setAttribute(edge, "data-passage", this.marks.passages[index]);
    edge.classList.toggle("selected", tensor === this.selection.tensor && reader === this.selection.ops[0]);
  }

  kernelSelection(kernel) {
    const { kernels, copies } = this.marks;
    return { ops: namesOf(this.geometry.ops.filter((_, at) => kernels[at] === kernel || copies[at]?.includes(kernel))), kernel };
  }

  box(name) {
    return this.geometry.ops[this.index.get(name)];
  }

  boxesOf(names) {
    return [...new Set(names.map((name) => this.box(name)))].filter(Boolean);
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

/** Shapes of one kind. Each is built when it comes into view, and dropped when it leaves. */
class Layer {
  constructor(shapes, reach, build, paint) {
    Object.assign(this, { shapes, reaches: shapes.map(reach), build, paint, built: new Map(), element: svg("g") });
  }

  /** Returns whether any shape was built. */
  show(top, bottom) {
    let hasBuilt = false;
    this.reaches.forEach(([from, to], index) => {
      const [isWanted, node] = [to >= top && from <= bottom, this.built.get(index)];
      if (isWanted && !node) {
        this.built.set(index, this.element.appendChild(this.build(this.shapes[index])));
        this.paint(this.built.get(index), index);
        hasBuilt = true;
      } else if (node && !isWanted) {
        this.built.delete(index);
        node.remove();
      }
    });
    return hasBuilt;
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
