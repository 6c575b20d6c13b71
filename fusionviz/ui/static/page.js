// The page. Python renders every region as HTML; this file puts the regions in place and joins the parts that the browser draws.

import { Controls } from "./controls.js";
import { html } from "./dom.js";
import { Editor } from "./editor.js";
import { Files } from "./files.js";
import { Graph } from "./graph.js";
import { helpDialog, listenForKeys } from "./keys.js";
import { morph } from "./morph.js";
import { Places } from "./places.js";
import { drawPlots } from "./plots.js";
import { Timeline } from "./timeline.js";

const TYPING_PAUSE_MS = 120;
const THEME = "fusionviz.theme";

export class Page {
  /**
   * `connect` makes what answers the page's messages: a socket to the server at `address`, or an exported file's recording.
   * @param {{ connect: (page: Page) => any, address?: URL, isReadOnly?: boolean, hasSlides?: boolean }} options
   */
  constructor({ connect, address, isReadOnly = false, hasSlides = false }) {
    Object.assign(this, { address, isReadOnly, hasSlides, parts: {}, regions: {} });
    this.socket = connect(this);
    this.graph = new Graph(this);
    this.timeline = new Timeline(this);
    this.files = isReadOnly ? null : new Files(this);
    this.editor = new Editor((code) => this.send("type-text", { code }), (ops) => this.graph.point(ops), () => this.socket.isAnswered || this.socket.isLost);
    this.editor.field.readOnly = isReadOnly;
    this.help = helpDialog(this);
    this.root = this.build();
    this.controls = new Controls(this);
    this.setTheme(readSetting(THEME));
    listenForKeys(this);
    document.body.append(this.root);
    this.places = isReadOnly ? null : new Places((parameters) => this.send("go-to", parameters));
    addEventListener("beforeunload", (event) => (this.socket.outbox.hasEdits || this.parts.unsaved || this.editor.isWaiting) && event.preventDefault());
  }

  build() {
    const region = (tag, name, attributes = {}) => (this.regions[name] = html(tag, { class: `fv-${name}`, ...attributes }));
    this.find = this.findField();
    this.offline = html("div", { class: "fv-banner", role: "alert", hidden: true }, "The server does not answer. Your edits wait here until it does.");
    const bar = html("div", { class: "fv-bar-row" }, region("nav", "breadcrumb", { "aria-label": "Open modules" }), this.find, region("div", "tools"));
    const picture = html("div", { class: "fv-window" }, this.graph.element, region("div", "actions", { role: "toolbar", "aria-label": "Selection" }));
    const editor = html("section", { class: "fv-editor" }, region("div", "editor-head"), this.editor.element, region("div", "editor-foot"));
    return html(
      "div",
      { class: "fv", "aria-busy": "true" },
      region("header", "header"),
      html("div", { class: "fv-banners" }, this.offline, region("div", "banner"), region("section", "slides")),
      region("div", "totals"),
      region("section", "ranking"),
      html("section", { class: "fv-stage" }, bar, html("div", { class: "fv-beside" }, editor, picture), region("div", "legend")),
      region("aside", "panel"),
      html("section", { class: "fv-below" }, region("div", "dock-tabs"), this.timeline.element, region("div", "dock")),
      region("main", "sheet"),
      html("div", { class: "fv-messages", role: "status" }, this.files?.element, (this.regions.notice = html("div"))),
      region("dialog", "dialog", { oncancel: () => this.send("dialog") }),
      this.help,
    );
  }

  findField() {
    let timer;
    const oninput = ({ target }) => {
      clearTimeout(timer);
      timer = setTimeout(() => this.send("find", { query: target.value }), TYPING_PAUSE_MS);
    };
    const onkeydown = ({ key, shiftKey, target }) => {
      if (key !== "Enter") return;
      clearTimeout(timer);
      this.send("find", { query: target.value, step: shiftKey ? -1 : 1 });
    };
    return html("input", { type: "search", hidden: this.isReadOnly, placeholder: "Find ops  /", title: "By name, kind or shape", "aria-label": "Find ops", oninput, onkeydown });
  }

  /** The address's parameters: at first those of the link that was followed, and later the open project's. */
  get query() {
    const { project, view, module } = this.parts;
    if (!view) return location.search;
    return `?${new URLSearchParams({ ...(project && { project: project.id }), ...(view !== "explore" && { view }), ...(module && { module }) })}`;
  }

  send(command, options, field) {
    this.socket.send({ command, options, field, selection: this.graph.selection });
    this.showStatus();
  }

  /** `changed` holds the parts that differ from the last ones. */
  update(changed) {
    const { project: before } = this.parts;
    const parts = Object.assign(this.parts, changed);
    this.root.dataset.view = parts.view;
    this.root.dataset.dock = parts.dock ?? "none";
    for (const [name, element] of Object.entries(this.regions)) {
      if (`region:${name}` in changed) morph(element, changed[`region:${name}`]);
    }
    if (before?.id !== parts.project?.id) this.find.value = "";
    this.editor.update(parts.text);
    this.graph.update(parts, changed);
    this.timeline.update(parts, changed);
    this.controls.refresh();
    drawPlots(this);
    this.places?.follow(`${parts.project?.id} ${parts.view}`, this.query, this.socket.isAnswered);
    document.title = parts.project ? `${parts.project.name} · fusionviz` : "fusionviz";
    if (parts.latency === null) delete this.root.dataset.latency;
    else this.root.dataset.latency = parts.latency;
  }

  showStatus() {
    const { outbox, isLost } = this.socket;
    const label = this.root.querySelector(".fv-saved");
    if (label) {
      const known = label.dataset.status;
      label.textContent = outbox.hasEdits && isLost ? "not saved" : outbox.hasEdits && known === "saved" ? "saving" : known;
      label.classList.toggle("bad", label.textContent === "not saved");
    }
    this.offline.hidden = !this.socket.isLost;
    this.root.setAttribute("aria-busy", !this.socket.isComplete || Boolean(this.files?.isBusy));
    this.root.dataset.working = Boolean(this.parts.working);
  }

  /** Without a theme, the page follows the system's. */
  setTheme(theme) {
    this.root.style.colorScheme = theme ?? "light dark";
  }

  switchTheme() {
    const { colorScheme } = this.root.style;
    const isDark = colorScheme === "dark" || (colorScheme !== "light" && matchMedia("(prefers-color-scheme: dark)").matches);
    this.setTheme(isDark ? "light" : "dark");
    writeSetting(THEME, this.root.style.colorScheme);
    this.timeline.draw();
    drawPlots(this);
  }
}

function readSetting(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return null; // The browser has storage switched off.
  }
}

function writeSetting(name, value) {
  try {
    localStorage.setItem(name, value);
  } catch {
    // Without storage, as in a sandboxed frame, the setting lasts until the page is closed.
  }
}
