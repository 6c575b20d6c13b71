// Every key, in the one table from which the toolbar and the help are made too.

import { html } from "./dom.js";

export const ZOOM_STEP = 1.3;
// A drop-down list keeps the focus after a choice, but once it is closed the keys are ours again.
const TYPING =
  "textarea, [contenteditable], [role=listbox], [role=menu], [role=dialog], dialog, " +
  "input:not([type=checkbox], [type=radio], [type=range], [type=file], [role=combobox][aria-expanded=false])";
// Arrows, Enter and Space mean something to any other control that has the focus.
const ON_THE_GRAPH = "body, .fv-scroller, [data-testid=stMain]";

export const EDITS = [
  ["group", "Group", "g", "Merge the selected ops' kernels into one"],
  ["ungroup", "Ungroup", "u", "Give each op of the selected kernels its own"],
  ["split", "Split", "s", "Take the selected ops out of their kernel"],
  ["earlier", "Earlier", "[", "Run the kernel one place earlier"],
  ["later", "Later", "]", "Run the kernel one place later"],
  ["copy", "Recompute", "c", "Copy the first selected op into its reader's kernel"],
  ["retain", "Retain", "r", "Keep the result in fast memory, or release it"],
  ["lock", "Lock", "l", "Keep the kernel as it is when improving, or unlock it"],
  ["extract", "Open selection", "o", "Open the selected ops as a graph of their own"],
];

/** Each is its keys, what they do, and how. */
const OTHERS = [
  [["n"], "Suggest the next move", (page) => page.editable && page.send("list", { what: "advice" })],
  [["i"], "Improve the schedule", (page) => page.editable && page.send("improve")],
  [["a"], "Apply edits to every repeat, or stop that", (page) => page.send("repeating")],
  [["/"], "Find ops by name, kind or shape", (page) => page.toolbar.find.select()],
  [["k"], "List the costliest kernels", (page) => page.send("list", { what: "costliest" })],
  [[",", "."], "Select the previous or next kernel", (page, at) => page.send("next-kernel", { step: at ? 1 : -1 })],
  [["e"], "Select the next edge into the op", (page) => page.nextEdge()],
  [["p"], "Go to the panel; Tab moves on from there", (page) => page.panel.querySelector("button, input, summary")?.focus()],
  [["x"], "Fold the scope or kernel around the selection", (page) => page.send("close")],
  [["f"], "Fit the graph in the window", (page) => page.panes.viewport?.fit()],
  [["-", "+", "="], "Zoom", (page, at) => page.panes.viewport?.zoom(at ? ZOOM_STEP : 1 / ZOOM_STEP)],
  [["escape"], "Clear the selection; from a field, go back to the graph", (page) => page.select({ ops: [] })],
  [["?"], "This list", (page) => page.help.showModal()],
];
const MOVES = [
  ["↑ ↓", "Select the previous or next box. With Shift, add it; with Alt, only move"],
  ["Page Up, Page Down, Home, End", "The same, by ten or to either end"],
  ["← →", "Pan"],
  ["Space", "Add the box that you moved to, or drop it"],
  ["Enter", "Select its whole kernel, or open it if it is folded"],
  ["Ctrl+Z", "Undo; with Shift, redo"],
];
const STEPS = { arrowup: -1, arrowdown: 1, pageup: -10, pagedown: 10, home: -Infinity, end: Infinity };
const PAN_PIXELS = { arrowleft: -80, arrowright: 80 };

/** What the key does, as a function; nothing if it is not ours. */
export function actionFor(event, page) {
  const [key, target] = [event.key?.toLowerCase(), event.target];
  // Left to the browser, the focus stays in the closed list for a frame, and a quick next key is lost.
  if (key === "escape" && (page.help.open || target.closest?.(".fv input, .fv select"))) return () => page.focusGraph();
  if (target.closest?.(TYPING)) return null;
  // AltGr, which some keyboards need for brackets, arrives as Ctrl + Alt.
  if ((event.ctrlKey && !event.altKey) || event.metaKey) {
    if (key === "z") return () => page.send(event.shiftKey ? "redo" : "undo");
    return key === "y" ? () => page.send("redo") : null;
  }
  if (target.matches?.(ON_THE_GRAPH) && page.panes.drawing) {
    if (Object.hasOwn(STEPS, key)) return () => page.move(STEPS[key], event);
    if (Object.hasOwn(PAN_PIXELS, key) && !event.altKey) return () => page.panes.viewport.element.scrollBy(PAN_PIXELS[key], 0);
    if (key === " " || key === "enter") return () => page.press(key === "enter");
  }
  if (event.altKey && /^[a-z]$/.test(key)) return null;
  const edit = EDITS.find((each) => each[2] === key);
  if (edit) return () => page.editable && page.send(edit[0]);
  const other = OTHERS.find(([keys]) => keys.includes(key));
  return other && (() => other[2](page, other[0].indexOf(key)));
}

export function helpDialog() {
  const named = (key) => (key === "escape" ? "Esc" : key.toUpperCase());
  const rows = [
    ...MOVES,
    ...EDITS.map(([, , key, meaning]) => [named(key), meaning]),
    ...OTHERS.map(([keys, meaning]) => [keys.map(named).join("  "), meaning]),
  ];
  const close = html("form", { method: "dialog" }, html("button", { class: "fv-close", "aria-label": "Close" }, "×"));
  const list = rows.map(([keys, meaning]) => html("div", {}, html("dt", {}, keys), html("dd", {}, meaning)));
  return html("dialog", { class: "fv-keys", "aria-label": "Keys" }, html("strong", {}, "Keys"), close, html("dl", {}, list));
}
