// The two rows of controls over the graph: edits, then ways of looking.

import { html } from "./dom.js";
import { EDITS } from "./keys.js";

const TYPING_PAUSE_MS = 120;

export class Toolbar {
  constructor(page) {
    const button = (label, title, command, options) => {
      // After a click with the mouse, the arrows and Enter are the graph's again.
      const onclick = (event) => (page.send(command, options), event.detail && page.focusGraph());
      return html("button", { title, onclick }, label);
    };
    const group = (...controls) => html("div", { class: "fv-choices" }, ...controls);
    this.edits = EDITS.map(([command, label, key, title]) => button(label, `${title} (${key.toUpperCase()})`, command));
    this.helpers = [
      button("Suggest", "Suggest the next move: the three single edits that save most (N)", "list", { what: "advice" }),
      button("Improve", "Improve my schedule: search from it, and keep the locked kernels (I)", "improve"),
    ];
    this.undo = button("Undo", "Undo (Ctrl+Z)", "undo");
    this.redo = button("Redo", "Redo (Ctrl+Shift+Z)", "redo");
    this.repeating = button("Every repeat", "Apply each edit to every repeat of its layer too (A)", "repeating");
    this.find = findField(page);
    this.lists = Object.fromEntries(
      ["fold", "colour"].map((command) => {
        const onchange = (event) => page.send(command, { by: event.target.value });
        return [command, html("select", { "aria-label": command === "fold" ? "Fold" : "Colour by", onchange })];
      }),
    );
    const costliest = button("Costliest", "List the costliest kernels (K)", "list", { what: "costliest" });
    const keys = html("button", { title: "List the keys (?)", "aria-label": "Keys", onclick: () => page.help.showModal() }, "?");
    this.element = html(
      "div",
      { class: "fv-toolbar", role: "toolbar" },
      html("div", {}, group(this.edits.slice(0, -1)), group(this.helpers), group(this.undo, this.redo)),
      html("div", {}, this.find, this.lists.fold, this.lists.colour, group(costliest, this.edits.at(-1), this.repeating), keys),
    );
  }

  update({ choices, repeating, canUndo, canRedo }, waiting) {
    this.undo.disabled = !canUndo && !waiting;
    this.redo.disabled = !canRedo && !waiting;
    this.repeating.setAttribute("aria-pressed", repeating);
    for (const [name, [value, values]] of Object.entries(choices)) {
      const [list, verb] = [this.lists[name], name === "fold" ? "Fold" : "Colour by"];
      if (!list.length) list.append(...values.map((each) => html("option", { value: each }, `${verb} ${each}`)));
      if (!waiting) list.value = value;
    }
  }

  enable(editable, hasSelection) {
    for (const button of this.edits) button.disabled = !editable || !hasSelection;
    for (const button of this.helpers) button.disabled = !editable;
  }
}

function findField(page) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => page.send("find", { query: target.value }), TYPING_PAUSE_MS);
  };
  const onkeydown = ({ key, shiftKey, target }) => {
    if (key !== "Enter") return;
    clearTimeout(timer);
    page.send("find-next", { query: target.value, step: shiftKey ? -1 : 1 });
  };
  return html("input", { type: "search", placeholder: "Find ops", title: "By name, kind or shape (/)", "aria-label": "Find ops", oninput, onkeydown });
}
