// Draws each kernel of several ops as one shape. A bounding box would cover ops that are not in the kernel,
// so the shape is the union of the ops' boxes and of the bands that join them.

import { svg } from "./dom.js";
import { curveOf } from "./shapes.js";

const PADDING = 3;
const LONGEST_BAND = 44;
const NARROWEST_BAND = 24;

export class Hulls {
  constructor(drawing) {
    Object.assign(this, { drawing, element: svg("g"), built: new Map() });
    this.edgesInto = Map.groupBy(drawing.geometry.edges, ({ reader }) => drawing.index.get(reader));
  }

  paint() {
    const { ops, marks, members, flags, chosen } = this.drawing;
    const [before, built] = [this.built, new Map()];
    for (const [kernel, all] of members) {
      const boxes = all.length > 1 ? all.filter((index) => ops.built.has(index)) : [];
      if (!boxes.length) continue;
      const key = boxes.join();
      const hull = before.get(key) ?? this.element.appendChild(this.build(boxes));
      before.delete(key);
      built.set(key, hull);
      const states = { over: flags.over, faded: flags.faded, selected: chosen.selected };
      for (const [name, set] of Object.entries(states)) hull.classList.toggle(name, boxes.every((index) => set.has(index)));
      if (hull.dataset.hull !== String(kernel)) hull.dataset.hull = kernel;
      if (hull.getAttribute("color") !== marks.colours[boxes[0]]) hull.setAttribute("color", marks.colours[boxes[0]]);
    }
    dismiss([...before.values()], this.element);
    this.built = built;
  }

  /** The outlines of all pieces go under the fills of all pieces, which leaves only the outline of their union. */
  build(indices) {
    const { geometry, index } = this.drawing;
    const [areas, lines] = [indices.map((at) => padded(geometry.ops[at])), []];
    const part = new Map(indices.map((at) => [at, at]));
    const root = (at) => (part.get(at) === at ? at : root(part.get(at)));
    const join = (first, second, curve) => {
      const [upper, lower] = [geometry.ops[first], geometry.ops[second]];
      const area = band(upper, lower);
      if (area) areas.push(area);
      else lines.push(curve ?? `M${upper.x} ${upper.y}L${lower.x} ${lower.y}`);
      part.set(root(second), root(first));
    };
    for (const at of indices) {
      for (const edge of this.edgesInto.get(at) ?? []) {
        const tail = index.get(edge.tensor);
        if (part.has(tail) && startsAt(edge, geometry.ops[tail])) join(tail, at, curveOf(edge));
      }
    }
    // Ops that share a kernel but no edge are joined to the nearest earlier op of the kernel.
    indices.forEach((at, place) => {
      if (root(at) === root(indices[0])) return;
      const distance = (other) => Math.hypot(geometry.ops[other].x - geometry.ops[at].x, geometry.ops[other].y - geometry.ops[at].y);
      join(indices.slice(0, place).reduce((best, each) => (distance(each) < distance(best) ? each : best)), at);
    });
    const pass = (name) => svg("g", { class: name }, svg("path", { d: areas.join("") }), svg("path", { class: "fv-bridge", d: lines.join("") }));
    return svg("g", { class: "fv-hull" }, pass("fv-outline"), pass("fv-fill"));
  }
}

/** Removes shapes. Where the styles let the picture move, as in an exported file, they fade first. */
function dismiss(hulls, parent) {
  const fades = hulls.length > 0 && getComputedStyle(parent).getPropertyValue("--morph");
  for (const hull of hulls) {
    if (!fades) hull.remove();
    else {
      delete hull.dataset.hull;
      hull.classList.add("leaving");
      hull.onanimationend = hull.onanimationcancel = ({ animationName }) => animationName === "fv-part" && hull.remove();
    }
  }
}

function rectangle(left, top, right, bottom) {
  return `M${left} ${top}H${right}V${bottom}H${left}z`;
}

function padded({ x, y, width, height }) {
  const [across, down] = [width / 2 + PADDING - 6, height / 2 + PADDING - 6]; // The stroke adds the rest, and rounds the corners.
  return rectangle(x - across, y - down, x + across, y + down);
}

/** The area between two boxes that stand directly above one another; null for any others. */
function band(upper, lower) {
  const left = Math.max(upper.x - upper.width / 2, lower.x - lower.width / 2) - PADDING + 6;
  const right = Math.min(upper.x + upper.width / 2, lower.x + lower.width / 2) + PADDING - 6;
  const gap = lower.y - upper.y - (upper.height + lower.height) / 2;
  return gap >= 0 && gap < LONGEST_BAND && right - left > NARROWEST_BAND ? rectangle(left, upper.y, right, lower.y) : null;
}

/** False for an edge that is drawn from a stub. */
function startsAt({ points: [[x, y]] }, box) {
  return Math.abs(x - box.x) <= box.width / 2 + 4 && Math.abs(y - box.y) <= box.height / 2 + 4;
}
