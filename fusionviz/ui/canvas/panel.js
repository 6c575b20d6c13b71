// The panel beside the graph. Python has worded every figure; this only lays them out.

import { html } from "./dom.js";

const HELP = [
  ["Click", "select an op, or an edge to price spill, retain and recompute"],
  ["Shift-click", "add an op; with two, each fuser says why it fused them or not"],
  ["Shift-drag", "add a box of ops"],
  ["Double-click", "select an op's whole kernel"],
  ["G, U, S", "group, ungroup, split off"],
  ["R, C", "retain or release; copy a producer into its reader"],
  ["Drag, wheel", "pan; Ctrl + wheel zooms, F fits"],
  ["?", "list all the keys"],
];

/** `page` gives `send(command, options)`, `show(selection)`, `point(ops)`, `focusGraph()` and a `styleNote`. */
export function panelContent(panel, verdicts, page) {
  if (!panel) return helpPanel();
  const build = { kernel: kernelPanel, kernels: groupPanel, edge: edgePanel, list: listPanel, advice: advicePanel }[panel.type];
  const parts = build(panel, page).filter(Boolean);
  // Under a whole kernel's details the answers would be out of sight, so there they fold away at the top.
  const folded = panel.type === "kernel";
  if (verdicts) parts.splice(folded ? 1 : parts.length, 0, verdictList(verdicts, !folded, page.styleNote));
  return parts;
}

function verdictList(verdicts, open, note) {
  const sentence = (text) => ` ${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
  const rows = verdicts.map(({ fuser, fused, reason }) =>
    html("p", { "data-fuser": fuser }, html("strong", { class: fused && "good" }, `${fuser}: ${fused ? "fused" : "apart"}.`), sentence(reason)),
  );
  const summary = `${verdicts.filter(({ fused }) => fused).length} of ${verdicts.length} fusers fuse these two. Why?`;
  return html("details", { class: "fv-verdicts", open }, html("summary", {}, summary), rows, html("p", { class: "fv-faint" }, note));
}

function listPanel({ title, figure, lines, buttons = [], rows = [] }, page) {
  const row = ({ label, detail, figure, cycles, tone, ops }) =>
    html(
      ops ? "button" : "div",
      { class: "fv-member", "data-gap": cycles, onclick: () => ops && page.show({ ops }) },
      html("span", { class: "fv-grow" }, label, html("small", { class: "fv-faint" }, detail)),
      html("span", { class: `fv-figure ${tone ?? ""}` }, figure),
    );
  return [
    header(null, title, figure),
    ...lines.map((line) => html("p", {}, line)),
    ...buttons.map(({ label, command, options }) => html("button", { class: "fv-primary", onclick: () => page.send(command, options) }, label)),
    html("div", {}, rows.map(row)),
  ];
}

function advicePanel({ moves, note, latency }, page) {
  const move = ({ label, ops, detail, saving, change, tone, fit }, place) =>
    html(
      "button",
      {
        class: "fv-way",
        "data-saving": saving,
        onclick: () => page.send("follow-advice", { place, latency }),
        onmouseenter: () => page.point(ops),
        onfocus: () => page.point(ops),
        onmouseleave: () => page.point(),
      },
      html("strong", {}, label),
      html("span", { class: "fv-faint" }, fit),
      html("span", { class: `fv-figure ${tone}` }, change),
      html("span", { class: "fv-faint fv-wide" }, detail),
    );
  return [header(null, "Next move", ""), ...moves.map(move), html("p", { class: "fv-faint" }, note)];
}

function helpPanel() {
  const rows = HELP.flatMap(([keys, meaning]) => [html("dt", {}, keys), html("dd", {}, meaning)]);
  return [html("header", {}, html("strong", {}, "Click an op to see its kernel")), html("dl", { class: "fv-help" }, rows)];
}

function chip({ kernel, colour }) {
  return html("span", { class: "fv-chip", style: `background:${colour}` }, `K${kernel + 1}`);
}

function header(lead, title, figure) {
  return html("header", {}, lead, html("strong", { title }, title), html("span", { class: "fv-figure" }, figure));
}

function kernelPanel(panel, page) {
  return [
    header(chip(panel), panel.title, panel.latency),
    panel.locked && html("p", { class: "fv-faint" }, "Locked: its ops stay together, and Improve leaves it as it is."),
    panel.problem && html("p", { class: "fv-problem" }, panel.problem),
    html("p", { class: "fv-verdict" }, panel.verdict),
    panel.tiling && tileChoices(panel.tiling, page),
    panel.tiling && tileForm(panel.tiling, page),
    panel.tiling?.orders && choiceRow("Order", "order", panel.tiling.orders, page),
    ...panel.meters.map(memoryBar),
    tensorTable(panel.tensors, page),
  ];
}

function tileChoices({ choices }, page) {
  return choiceRow("Tile", "tile", choices, page);
}

/** Each choice has its value under the name of the command that sets it. */
function choiceRow(title, command, choices, page) {
  const buttons = choices.map(({ label, on, [command]: value }) =>
    html("button", { "aria-pressed": String(on), [`data-${command}`]: label, onclick: () => page.send(command, { [command]: value }) }, label),
  );
  return html("div", { class: "fv-row" }, html("span", { class: "fv-label" }, title), html("div", { class: "fv-choices" }, buttons));
}

function tileForm({ extents, tile, depth, summary }, page) {
  const field = (name, value, title, placeholder) =>
    html("input", { type: "number", min: 1, step: 1, name, value, title, placeholder, "aria-label": title });
  const sides = tile.map((size, axis) => field(`axis${axis}`, size, `Tile extent on axis ${axis} of ${extents[axis]}`, extents[axis]));
  const depthField = field("depth", depth, "Depth: the slice of a contraction taken at each step", "whole");
  const apply = (event) => {
    event.preventDefault();
    const sizes = sides.map((side, axis) => side.valueAsNumber || extents[axis]);
    page.send("tile", { tile: sizes, depth: depthField.valueAsNumber || null });
    page.focusGraph(); // So that the keys edit the graph again.
  };
  return html(
    "form",
    { class: "fv-tile", onsubmit: apply },
    html("div", { class: "fv-row" }, sides.flatMap((side, axis) => [axis > 0 && "×", side])),
    html("div", { class: "fv-row" }, html("span", { class: "fv-grow fv-faint" }, summary), "depth", depthField, html("button", {}, "Set")),
  );
}

function memoryBar({ label, text, parts, resident, buffers, capacity }) {
  const share = (name, fraction) => html("i", { class: name, style: `width:${fraction * 100}%` });
  return html(
    "div",
    { class: "fv-memory", title: parts },
    html("div", { class: "fv-row" }, html("span", { class: "fv-label fv-grow" }, label), text),
    html("div", { class: "fv-meter" }, share("resident", resident), share("buffers", buffers), html("b", { style: `left:${capacity * 100}%` })),
  );
}

function tensorTable(tensors, page) {
  const keep = ({ name, kept, canKeep }) =>
    canKeep &&
    html("input", {
      type: "checkbox",
      checked: kept,
      "aria-label": `Retain ${name}`,
      title: "Keep it in fast memory after this kernel",
      onchange: (event) => page.send("keep", { name, on: event.target.checked }),
    });
  const rows = tensors.map((tensor) =>
    html(
      "tr",
      { class: tensor.result && "result" },
      html("td", { title: tensor.tooltip }, tensor.caption),
      html("td", {}, tensor.facts),
      html("td", {}, tensor.space),
      html("td", {}, keep(tensor)),
    ),
  );
  const titles = ["Tensor", "Traffic", "Space", "Retain"].map((title) => html("th", {}, title));
  return html("table", {}, html("thead", {}, html("tr", {}, titles)), html("tbody", {}, rows));
}

function groupPanel(panel, page) {
  const rows = panel.kernels.map(({ kernel, colour, ops, title, latency }) =>
    html(
      "button",
      { class: "fv-member", onclick: () => page.show({ ops, kernel }) },
      chip({ kernel, colour }),
      html("span", { class: "fv-grow" }, title),
      latency,
    ),
  );
  return [
    header(null, panel.title, panel.latency),
    html("p", { class: panel.preview.tone, "data-preview": panel.preview.change }, panel.preview.text),
    html("button", { class: "fv-primary", onclick: () => page.send("group") }, "Fuse into one kernel"),
    tileChoices(panel.tiling, page),
    html("div", {}, rows),
  ];
}

function edgePanel(panel, page) {
  const options = panel.options.map((option) =>
    html(
      "button",
      {
        class: "fv-way",
        title: option.meaning,
        "data-way": option.way,
        "data-price": option.cycles,
        "aria-pressed": String(option.on),
        disabled: Boolean(option.refused),
        onclick: () => page.send("route", { way: option.way }),
      },
      html("strong", {}, option.label),
      html("span", { class: `fv-figure ${option.problem ? "bad" : option.tone}` }, option.problem || (option.on ? "" : option.change)),
      html("span", { class: "fv-figure" }, option.latency),
      option.refused && html("span", { class: "fv-faint fv-wide" }, option.meaning),
    ),
  );
  return [header(null, panel.title, ""), html("p", {}, panel.facts), ...options, html("p", { class: "fv-faint" }, "Each price is the whole schedule's latency.")];
}
