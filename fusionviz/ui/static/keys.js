// Every key, in the one table from which the help is made too.

import { html } from "./dom.js";
import { ZOOM_STEP } from "./viewport.js";

const TYPING = "textarea, select, dialog, input:not([type=range])";
// Arrows, Enter and Space mean something else to any other control that has the focus.
const ON_THE_GRAPH = "body, .fv-scroller";

const edit = (command) => (page) => page.parts.isEditing && page.send(command);

/** Each entry has its keys, what they do, and how. An exported file has only `VIEW_KEYS`. */
const EDIT_KEYS = [
  [["g"], "Group: fuse the selected ops' kernels into one", edit("group")],
  [["u"], "Ungroup: give each op of the selected kernels its own", edit("ungroup")],
  [["s"], "Split the selected ops off their kernel", edit("split")],
  [["r"], "Retain the result in fast memory, or release it", edit("retain")],
  [["c"], "Recompute the first selected op in its readers' kernels", edit("copy")],
  [["[", "]"], "Run the kernel one place earlier, or later", (page, at) => edit(at ? "later" : "earlier")(page)],
  [["l"], "Lock the kernel against Improve, or unlock it", edit("lock")],
  [["a"], "Apply edits to every repeat, or stop that", edit("toggle-repeats")],
  [["n"], "Go to the best next step", (page) => goToPanel(page, true)],
  [["i"], "Improve the schedule", edit("improve")],
  [["/"], "Find ops by name, kind or shape", (page) => page.find.select()],
];
const VIEW_KEYS = [
  [["k"], "List the kernels", (page) => page.send("choose", { dock: page.parts.dock === "table" ? "timeline" : "table" })],
  [[",", "."], "Select the previous or next kernel", (page, at) => page.send("next-kernel", { step: at ? 1 : -1 })],
  [["e"], "Select the next edge into the op", (page) => page.graph.nextEdge()],
  [["p"], "Go to the panel; Tab moves on from there", (page) => goToPanel(page, false)],
  [["x"], "Fold the module or kernel around the selection", (page) => page.send("close-group")],
  [["f"], "Fit the graph in the window", (page) => page.graph.viewport?.fit()],
  [["-", "+", "="], "Zoom", (page, at) => page.graph.viewport?.zoom(at ? ZOOM_STEP : 1 / ZOOM_STEP)],
  [["escape"], "Clear the selection; in a field, cancel what was typed", (page) => (page.graph.select({ ops: [] }), page.graph.focus())],
  [["?"], "This list", (page) => page.help.showModal()],
];
const MOUSE = [
  ["Click", "Select an op or an edge, or open a module"],
  ["Shift-click", "Add an op or a module to the selection"],
  ["Shift-drag", "Add the ops in a box"],
  ["Double-click", "Select an op's whole kernel"],
  ["Drag, wheel", "Pan; with Ctrl, the wheel zooms"],
  ["↑ ↓", "Select the previous or next box. With Shift, add it; with Alt, only move"],
  ["Page Up, Page Down, Home, End", "The same, by ten or to either end"],
  ["← →", "Pan"],
  ["Space", "Add the box that you moved to, or drop it"],
  ["Enter", "Select its whole kernel, or open it if it is folded"],
  ["Ctrl+Z", "Undo; with Shift, redo"],
];
const READER_MOUSE = [
  ["← →", "Go to the previous or next slide. Without slides, pan"],
  ["Click", "Inspect an op's kernel, or open a module"],
  ["Drag, wheel", "Pan; with Ctrl, the wheel zooms"],
  ["↑ ↓", "Select the previous or next box"],
  ["Enter", "Open the selected module"],
];
// A presenter's remote control sends Page Up and Page Down.
const SLIDE_STEPS = { arrowleft: -1, arrowright: 1, pageup: -1, pagedown: 1 };
const STEPS = { arrowup: -1, arrowdown: 1, pageup: -10, pagedown: 10, home: -Infinity, end: Infinity };
const PAN_PIXELS = { arrowleft: -80, arrowright: 80 };

const keysOf = (page) => (page.isReadOnly ? VIEW_KEYS : [...EDIT_KEYS, ...VIEW_KEYS]);

export function listenForKeys(page) {
  const onKey = (event) => {
    // While Shift is down, the actions beside the selection let clicks through to the ops under them.
    page.root.classList.toggle("fv-adding", event.shiftKey);
    const action = event.type === "keydown" && actionFor(event, page);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
  // Capturing, because Streamlit takes R and C for itself.
  for (const type of ["keydown", "keyup"]) addEventListener(type, onKey, true);
  addEventListener("blur", () => page.root.classList.remove("fv-adding"));
}

/** What the key does, as a function; nothing if it is not ours. */
function actionFor(event, page) {
  const [key, target, { graph }] = [event.key?.toLowerCase(), event.target, page];
  const showsGraph = ["explore", "compare"].includes(page.parts.view);
  // Left to the browser, the focus stays in the closed dialog for a frame, and a quick next key is lost.
  if (key === "escape" && page.help.open) return () => (page.help.close(), graph.focus());
  if (page.root.querySelector(":popover-open, dialog[open]")) return null;
  if (key === "escape" && target.matches?.("input, select")) return () => (page.controls.cancel(target), showsGraph ? graph.focus() : target.blur());
  if (key === "escape" && target === page.editor.field) return () => graph.focus();
  const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
  if (page.hasSlides && isPlain && Object.hasOwn(SLIDE_STEPS, key)) return () => page.send("next-slide", { step: SLIDE_STEPS[key] });
  if (target.closest?.(TYPING)) return null;
  // AltGr, which some keyboards need for brackets, arrives as Ctrl + Alt.
  if ((event.ctrlKey && !event.altKey) || event.metaKey) {
    if (page.isReadOnly || page.parts.view === "start" || !["z", "y"].includes(key)) return null;
    return () => page.send(key === "y" || event.shiftKey ? "redo" : "undo");
  }
  if (!showsGraph || (event.altKey && /^[a-z]$/.test(key)) || (target === page.timeline.canvas && "-+=".includes(key))) return null;
  if (target.matches?.(ON_THE_GRAPH) && graph.drawing) {
    if (Object.hasOwn(STEPS, key)) return () => graph.move(STEPS[key], event);
    if (Object.hasOwn(PAN_PIXELS, key) && !event.altKey) return () => graph.viewport.element.scrollBy(PAN_PIXELS[key], 0);
    if (key === " " || key === "enter") return () => graph.press(key === "enter");
  }
  const entry = keysOf(page).find(([keys]) => keys.includes(key));
  return entry && (() => entry[2](page, entry[0].indexOf(key)));
}

async function goToPanel(page, toNextStep) {
  if (toNextStep) page.graph.select({ ops: [] });
  await page.socket.answered();
  page.regions.panel.querySelector(toNextStep ? "[data-section=steps] button:enabled" : ":is(button:enabled, [tabindex]):not(header *)")?.focus();
}

export function helpDialog(page) {
  const named = (key) => (key === "escape" ? "Esc" : key.toUpperCase());
  const rows = [...(page.isReadOnly ? READER_MOUSE : MOUSE), ...keysOf(page).map(([keys, meaning]) => [keys.map(named).join("  "), meaning])];
  const close = html("form", { method: "dialog" }, html("button", { class: "fv-plain", "aria-label": "Close" }, "×"));
  const list = rows.map(([keys, meaning]) => html("div", {}, html("dt", {}, keys), html("dd", {}, meaning)));
  return html("dialog", { class: "fv-help", "aria-label": "Keys and mouse" }, html("header", {}, html("h2", { class: "fv-grow" }, "Keys and mouse"), close), html("dl", {}, list));
}
