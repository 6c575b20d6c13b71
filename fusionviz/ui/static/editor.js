// @ts-check
// The text of a typed graph. A text area lies over a hidden copy of its lines, which numbers them and lights them.

/** @typedef {{ code: string, lines: Record<string, number[]>, wrongLine: number | null }} TypedText */

const PAUSE_MS = 40;

export class Editor {
  /**
   * @param {(code: string) => void} send
   * @param {(ops: string[] | undefined) => void} point Marks these ops in the graph.
   * @param {() => boolean} isAnswered Whether no answer is awaited. While the server is lost, texts wait in the outbox.
   */
  constructor(send, point, isAnswered) {
    this.isAnswered = isAnswered;
    this.send = send;
    this.point = point;
    /** @type {TypedText | null} */
    this.text = null;
    this.timer = 0;
    this.rows = Object.assign(document.createElement("div"), { ariaHidden: "true" });
    this.field = Object.assign(document.createElement("textarea"), { ariaLabel: "PyTorch text", spellcheck: false, autocapitalize: "off" });
    this.element = Object.assign(document.createElement("div"), { className: "fv-text", hidden: true });
    this.element.append(this.rows, this.field);
    this.field.addEventListener("input", () => this.typed());
    this.field.addEventListener("keydown", (event) => this.indent(event));
    this.field.addEventListener("blur", () => this.flush());
    this.field.addEventListener("keyup", () => this.pointAt(this.field.value.slice(0, this.field.selectionStart).split("\n").length));
    this.field.addEventListener("pointermove", ({ clientY }) => {
      this.pointAt(1 + [...this.rows.children].findIndex((row) => clientY < row.getBoundingClientRect().bottom));
    });
  }

  /** Whether something has been typed and not yet sent. */
  get isWaiting() {
    return this.timer !== 0;
  }

  typed() {
    this.drawRows();
    this.sendSoon();
  }

  /**
   * A new line starts as far in as the last one, further after a colon, and less far after a return.
   * @param {KeyboardEvent} event
   */
  indent(event) {
    if (event.key !== "Enter" || event.isComposing || this.field.readOnly) return;
    const line = this.field.value.slice(0, this.field.selectionStart).split("\n").at(-1) ?? "";
    let spaces = line.match(/^[ \t]*/)?.[0] ?? "";
    if (/^[^#]*:\s*(#.*)?$/.test(line)) spaces += "    ";
    else if (/^\s*return\b/.test(line) && line.split(/[([]/).length === line.split(/[)\]]/).length) spaces = spaces.replace(/( {1,4}|\t)$/, "");
    // Setting the field's value would empty the browser's own undo history, and this command does not.
    if (spaces && document.execCommand("insertText", false, `\n${spaces}`)) event.preventDefault();
  }

  /** A text waits for the answer to the last one, so that a slow graph builds up no queue. */
  sendSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => (this.isAnswered() ? this.flush() : this.sendSoon()), PAUSE_MS);
  }

  flush() {
    if (!this.isWaiting) return;
    clearTimeout(this.timer);
    this.timer = 0;
    this.send(this.field.value);
  }

  /**
   * The server's text is taken only once it has seen all that was typed.
   * @param {TypedText | null} text
   */
  update(text) {
    this.element.hidden = !text;
    if (!text || !this.isAnswered() || this.isWaiting || (text === this.text && this.field.value === text.code)) return;
    this.text = text;
    if (this.field.value !== text.code) this.field.value = text.code;
    this.field.ariaInvalid = String(text.wrongLine !== null);
    this.drawRows();
  }

  drawRows() {
    const rows = this.field.value.split("\n").map((textContent, index) => {
      return Object.assign(document.createElement("div"), { textContent, className: index + 1 === this.text?.wrongLine ? "wrong" : "" });
    });
    this.rows.replaceChildren(...rows);
  }

  /** @param {number} line Counted from 1. */
  pointAt(line) {
    const ops = Object.entries(this.text?.lines ?? {}).flatMap(([name, lines]) => (lines.includes(line) ? [name] : []));
    this.point(ops.length ? ops : undefined);
    this.lightRows(ops.length ? [line] : []);
  }

  /** @param {Set<string>} ops */
  light(ops) {
    this.lightRows(Object.entries(this.text?.lines ?? {}).flatMap(([name, lines]) => (ops.has(name) ? lines : [])));
  }

  /** @param {number[]} lines */
  lightRows(lines) {
    [...this.rows.children].forEach((row, index) => row.classList.toggle("lit", lines.includes(index + 1)));
  }
}
