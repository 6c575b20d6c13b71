// Makes the server's HTML act. An element says what it does in a data attribute; see ui/elements.py.

import { namesOf } from "./drawing.js";
import { ZOOM_STEP } from "./viewport.js";

const PLAYER_STEP_MS = 500;
const FIELDS = "input, select, form";

/** What `data-do` can name: things that the browser does by itself. */
const DEEDS = {
  fit: (page) => page.graph.viewport?.fit(),
  "zoom-in": (page) => page.graph.viewport?.zoom(ZOOM_STEP),
  "zoom-out": (page) => page.graph.viewport?.zoom(1 / ZOOM_STEP),
  deselect: (page) => page.graph.select({ ops: [] }),
  help: (page) => page.help.showModal(),
  theme: (page) => page.switchTheme(),
  play: (page) => page.controls.setPlaying(!page.controls.player),
};

export class Controls {
  constructor(page) {
    Object.assign(this, { page, player: null, lastTypedIn: null });
    const on = (type, handler) => page.root.addEventListener(type, (event) => handler.call(this, event.target, event), true);
    on("click", this.click);
    on("input", (field) => ((field.isBeingEdited = true), (this.lastTypedIn = field)));
    on("change", this.change);
    on("submit", (form, event) => form.dataset.send && (event.preventDefault(), this.submit(form)));
    on("focusout", this.leave);
    on("keydown", (target, { key }) => key === "Enter" && target.matches(":is(div, tr)[data-send]") && target.click());
    on("beforetoggle", (menu, { newState }) => menu.popover && newState === "open" && placeMenu(menu));
    for (const type of ["pointerover", "focusin"]) on(type, this.point);
  }

  dispatch(element, more) {
    const { command, options, selection } = JSON.parse(element.dataset.send);
    if (selection) this.page.graph.selection = selection;
    this.page.send(command, { ...options, ...more }, element.dataset.field);
  }

  click(target, event) {
    // What was typed must count before the click does, even if the browser has not said that the field was left.
    const field = this.lastTypedIn;
    if (field?.isBeingEdited && field.isConnected && field !== target) this.leave(field, { relatedTarget: target });
    const control = target.closest("[data-send], [data-do], [data-download], [data-upload], [data-copy], [data-copy-link]");
    if (!control || control.matches(FIELDS)) return;
    const { send, download, copy, copyLink, do: deed } = control.dataset;
    control.closest(":popover-open")?.hidePopover();
    if (send) this.dispatch(control);
    else if (deed) DEEDS[deed](this.page);
    else if (download) this.page.files.download(download);
    else if (copy || copyLink) copyText(control, copy ?? new URL(copyLink, this.page.address).href);
    else this.page.files.choose();
    // After a click with the mouse, the arrows and Enter are the graph's again.
    if (event.detail && send && !control.closest("dialog")) this.page.graph.focus();
  }

  change(field) {
    field.isBeingEdited = false;
    if (field.dataset.send) this.dispatch(field, { value: field.type === "range" ? field.valueAsNumber : field.value });
    else if (field.form) field.form.hasChanges = true;
  }

  submit(form) {
    form.hasChanges = false;
    for (const field of form.elements) field.isBeingEdited = false;
    this.dispatch(form, { value: Object.fromEntries(new FormData(form)) });
    if ("submitOnLeave" in form.dataset && form.contains(document.activeElement)) this.page.graph.focus();
  }

  /** Put back what the field, and the rest of its form, held before anything was typed. */
  cancel(field) {
    const { form } = field;
    if (field.type === "search") return;
    for (const each of form?.elements ?? [field]) {
      if (each.matches("input:not([type=range])")) Object.assign(each, { value: each.defaultValue, isBeingEdited: false });
    }
    if (form) form.hasChanges = false;
    if (field.getAttribute("aria-invalid")) this.page.send("dismiss");
  }

  leave(field, { relatedTarget }) {
    if (field.isBeingEdited && field.value !== field.defaultValue) this.change(field);
    field.isBeingEdited = false;
    const { form } = field;
    if (form?.hasChanges && "submitOnLeave" in form.dataset && !form.contains(relatedTarget)) this.submit(form);
  }

  /** A suggestion or a line of code under the pointer marks its ops in the graph. An op lights its lines. */
  point(target) {
    const { graph, root } = this.page;
    const named = target.closest("[data-points-at]")?.dataset.pointsAt.split("\n");
    const box = graph.drawing?.box(target.closest("[data-box]")?.dataset.box);
    const ops = new Set(box ? namesOf([box]) : named);
    graph.point(named);
    this.page.editor.light(ops);
    for (const line of root.querySelectorAll(".fv-code-line")) line.classList.toggle("lit", ops.has(line.dataset.pointsAt));
    if (box) root.querySelector(".fv-code-line.lit")?.scrollIntoView({ block: "nearest", inline: "start" });
  }

  /** Call after the regions have changed. */
  refresh() {
    const { root, regions, address } = this.page;
    for (const field of root.querySelectorAll("[data-link]")) field.value = new URL(field.dataset.link, address).href;
    const { dialog } = regions;
    if (dialog.firstChild && !dialog.open && this.page.socket.isAnswered) {
      dialog.showModal();
      dialog.querySelector("input:focus")?.select();
    } else if (!dialog.firstChild && dialog.open) dialog.close();
  }

  setPlaying(isPlaying) {
    clearInterval(this.player);
    this.player = isPlaying ? setInterval(() => this.playStep(), PLAYER_STEP_MS) : null;
    const label = this.page.root.querySelector("[data-do=play] span");
    if (label) label.textContent = isPlaying ? "Pause" : "Play";
    if (isPlaying && this.nextStep?.disabled) this.page.send("choose", { tile_step: 0 });
  }

  get nextStep() {
    return this.page.root.querySelector("[data-next-step]");
  }

  playStep() {
    if (!this.page.socket.isAnswered) return;
    if (!this.nextStep || this.nextStep.disabled) this.setPlaying(false);
    else this.dispatch(this.nextStep);
  }
}

/** Under its button, towards the middle of the window. */
function placeMenu(menu) {
  const { left, right, bottom } = menu.previousElementSibling.getBoundingClientRect();
  const isNarrow = innerWidth < 700;
  const [start, end] = isNarrow ? ["8px", "8px"] : left < innerWidth / 2 ? [`${left}px`, "auto"] : ["auto", `${innerWidth - right}px`];
  Object.assign(menu.style, { inset: `${bottom + 4}px ${end} auto ${start}`, maxHeight: `${innerHeight - bottom - 12}px` });
}

async function copyText(button, text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Browsers offer the clipboard only on localhost and over HTTPS, and in a frame only if it allows that. Elsewhere the text is selected for Ctrl+C.
    return button.parentElement.querySelector("input")?.select();
  }
  button.classList.add("fv-copied");
  setTimeout(() => button.classList.remove("fv-copied"), 1500);
}
