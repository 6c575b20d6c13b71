// The SVG of one op, folded module, frame, input or edge. What an edit changes is left empty here, for `Drawing` to paint.

import { svg } from "./dom.js";

const ROW_HEIGHT = 20;
const ROW_BAR_START = 158;
const ROW_FIGURE_WIDTH = 92;

function corner({ x, y, width, height }) {
  return `translate(${x - width / 2} ${y - height / 2})`;
}

function text(name, x, y, ...content) {
  return svg("text", { class: name, x, y }, ...content);
}

/** Two lines: the kind with the kernel and its price, then the name with the shape. */
export function opShape(op) {
  const { width, height } = op;
  const [label, figure] = [svg("tspan", { class: "fv-kernel" }), svg("tspan", { class: "fv-price", dx: 6 })];
  const note = text("fv-note", width - 4, height + 14);
  const node = svg(
    "g",
    { class: "fv-op", "data-op": op.name, "data-box": op.name, transform: corner(op) },
    svg("title", {}, op.tooltip),
    svg("rect", { class: "fv-body", width, height, rx: 6 }),
    text("fv-kind", 8, 15, op.kind),
    text("fv-right", width - 8, 15, label, figure),
    text("fv-small", 8, 29, op.caption),
    text("fv-small fv-right", width - 8, 29, op.shape),
    note,
  );
  return Object.assign(node, { label, figure, note });
}

/** A folded module or kernel. A module lists the modules inside it, each with its share. */
export function cardShape(card) {
  const { width, height } = card;
  const [label, figure] = [svg("tspan", { dx: 10 }), text("fv-price fv-right", width - 12, 20)];
  const note = text("fv-note", width - 4, height + 14);
  const rows = card.rows.map((row, index) => cardRow(row, 44 + index * ROW_HEIGHT, width));
  const node = svg(
    "g",
    { class: "fv-op fv-folded", "data-fold": card.fold, "data-box": card.name, transform: corner(card) },
    svg("title", {}, card.tooltip),
    card.repeats > 1 && [8, 4].map((offset) => svg("rect", { class: "fv-body", x: offset, y: offset / 2, width, height, rx: 8 })),
    svg("rect", { class: "fv-body", width, height, rx: 8 }),
    svg("path", { class: "fv-chevron", d: "M12 11l5 4.5l-5 4.5" }),
    text("fv-kind", 24, 20, card.kind),
    figure,
    text("fv-small", 24, 36, card.caption, label),
    text("fv-small fv-right", width - 12, 36, card.shape),
    rows,
    note,
  );
  return Object.assign(node, { label, figure, note, rows });
}

function cardRow({ key, title }, top, width) {
  const room = width - ROW_BAR_START - ROW_FIGURE_WIDTH;
  const [bar, figure] = [svg("rect", { class: "fv-row-bar", x: ROW_BAR_START, y: 6, height: 8, rx: 2 }), text("fv-right", width - 12, 14)];
  const row = svg(
    "g",
    { class: "fv-card-row", "data-row": key, transform: `translate(0 ${top})` },
    svg("rect", { x: 6, width: width - 12, height: ROW_HEIGHT, rx: 4 }),
    text("", 24, 14, title),
    bar,
    figure,
  );
  row.show = (share, words) => {
    bar.setAttribute("width", share * room);
    figure.textContent = words;
  };
  return row;
}

/** An open module. A click on its title folds it again. */
export function frameShape(frame) {
  const { width, height } = frame;
  const title = svg(
    "g",
    { class: "fv-frame-title", "data-frame": frame.key },
    svg("title", {}, `${frame.key}\nClick to fold it (X).`),
    svg("rect", { width: Math.min(width, 40 + 8 * frame.title.length), height: 22, rx: 8 }),
    svg("path", { class: "fv-chevron", d: "M9 9l4.5 5l4.5 -5" }),
    text("fv-kind", 24, 16, frame.title),
  );
  return svg("g", { class: "fv-module", transform: corner(frame) }, svg("rect", { width, height, rx: 10 }), title);
}

export function sourceShape(source) {
  const { width, height } = source;
  return svg(
    "g",
    { class: `fv-source ${source.role}`, transform: corner(source) },
    svg("title", {}, source.tooltip),
    svg("rect", { width, height, rx: height / 2 }),
    text("", width / 2, height / 2 + 4, source.caption),
  );
}

export function curveOf({ points: [start, ...controls] }) {
  return `M${start}C${controls.join(" ")}`;
}

export function edgeShape(edge) {
  const { tensor, reader } = edge;
  return svg(
    "g",
    { class: "fv-edge", "data-tensor": tensor, "data-reader": reader },
    svg("title", {}, `${tensor} → ${reader}\nClick to inspect it.`),
    svg("path", { class: "fv-reach", d: curveOf(edge) }),
    svg("path", { class: "fv-stroke", d: curveOf(edge) }),
  );
}

export function arrowHeads() {
  const size = { markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", refX: 0.5, refY: 3.5, orient: "auto" };
  return ["plain", "retain"].map((name) => svg("marker", { id: `fv-arrow-${name}`, ...size }, svg("path", { d: "M0 0L7 3.5L0 7z" })));
}
