// The graph as SVG: built once from Graphviz's geometry, then only recoloured.

import { svg } from "./dom.js";

const PASSAGES = ["spill", "retain"];

export class Drawing {
  constructor(geometry) {
    this.geometry = geometry;
    this.index = new Map(geometry.ops.map((op, index) => [op.name, index]));
    this.ops = geometry.ops.map(opNode);
    this.edges = geometry.edges.map(edgeNode);
    this.kernels = [];
    this.kernelsOf = [];
    this.highlighted = [];
    this.element = svg(
      "svg",
      { viewBox: `0 0 ${geometry.width} ${geometry.height}`, role: "img", "aria-label": "Computation graph" },
      svg("defs", {}, PASSAGES.map(arrowHead)),
      svg("g", {}, this.edges),
      svg("g", {}, geometry.sources.map(sourceNode)),
      svg("g", {}, this.ops.map((op) => op.node)),
    );
  }

  recolour({ kernels, retained, passages, faded = [], notes = {} }) {
    this.kernels = kernels;
    this.kernelsOf = this.ops.map(() => []);
    kernels.forEach((kernel, index) => kernel.ops.forEach((op) => this.kernelsOf[op].push(index)));
    const [kept, dim] = [new Set(retained), new Set(faded)];
    this.ops.forEach(({ node, label, note }, op) => {
      const [home, ...copies] = this.kernelsOf[op];
      const over = this.kernelsOf[op].some((index) => kernels[index].over);
      const remarks = [
        notes[op],
        over && "does not fit",
        kernels[home].locked && "locked",
        kept.has(op) && "retained",
        copies.length > 0 && `also in ${copies.map((index) => kernels[index].label).join(", ")}`,
        this.geometry.ops[op].output && "output",
      ];
      setAttribute(node, "data-kernel", String(home));
      setAttribute(node, "color", kernels[home].colour);
      node.classList.toggle("over", over);
      node.classList.toggle("kept", kept.has(op));
      node.classList.toggle("faded", dim.has(op));
      setText(label, kernels[home].label);
      setText(note, remarks.filter(Boolean).join(" · "));
    });
    this.edges.forEach((edge, index) => {
      const [home] = this.kernelsOf[this.index.get(this.geometry.edges[index].reader)];
      setAttribute(edge, "data-passage", passages[index]);
      setAttribute(edge, "color", kernels[home].colour);
    });
  }

  highlight(selection, marked) {
    for (const [element, name] of this.highlighted) element.classList.remove(name);
    const nodes = (names) => names.map((name) => this.ops[this.index.get(name)]?.node).filter(Boolean);
    const isChosen = ({ tensor, reader }) => tensor === selection.tensor && reader === selection.ops[0];
    const chosen = selection.tensor == null ? nodes(selection.ops) : this.edges.filter((_, i) => isChosen(this.geometry.edges[i]));
    this.highlighted = [...chosen.map((each) => [each, "selected"]), ...nodes(marked).map((each) => [each, "marked"])];
    for (const [element, name] of this.highlighted) element.classList.add(name);
  }

  kernelSelection(kernel) {
    return { ops: this.kernels[kernel].ops.map((op) => this.geometry.ops[op].name), kernel };
  }

  box(name) {
    return this.geometry.ops[this.index.get(name)];
  }

  opsTouching({ left, top, right, bottom }) {
    const touches = ({ x, y, width, height }) =>
      x + width / 2 >= left && x - width / 2 <= right && y + height / 2 >= top && y - height / 2 <= bottom;
    return this.geometry.ops.filter(touches).map((op) => op.name);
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
    { class: "fv-op", "data-op": op.name, transform: corner(op) },
    svg("title", {}, op.tooltip),
    svg("rect", { class: "fv-ground", width, height, rx: 6 }),
    svg("rect", { class: "fv-body", width, height, rx: 6 }),
    svg("rect", { class: "fv-badge", x: 3, y: 3, width: 34, height: height - 6, rx: 4 }),
    label,
    svg("text", { x: 44, y: middle }, svg("tspan", { class: "fv-kind" }, op.kind), svg("tspan", { class: "fv-faint", dx: 5 }, op.caption)),
    svg("text", { class: "fv-shape", x: width - 8, y: middle }, op.shape),
    note,
  );
  return { node, label, note };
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
