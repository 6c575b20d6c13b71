// Streamlit drops events that arrive during a rerun, so messages are numbered and sent again
// until Python acknowledges them.

const RESEND_MS = 1000;
const PAUSE_MS = 250;

export class Outbox {
  constructor() {
    this.identity = null;
    this.kept = null;
    this.number = 0;
    this.messages = [];
    this.attempt = 0;
    this.drawn = null;
    this.setState = null;
  }

  get waiting() {
    return this.messages.length > 0;
  }

  /** Go on with another session of the server. `first` goes ahead of what the last one never answered. */
  join(identity, acknowledged, first) {
    Object.assign(this, { identity, number: acknowledged, kept: null });
    this.messages = [...first, ...this.messages].map((message) => ({ ...message, number: ++this.number }));
    if (this.waiting) this.flush();
  }

  get isRestoring() {
    return this.messages[0]?.command === "restore";
  }

  send(message) {
    // Every message carries the selection, so an earlier one that only selects has nothing to add.
    if (this.messages.at(-1)?.command === "select") this.messages.pop();
    this.messages.push({ ...message, number: ++this.number });
    this.flush();
  }

  /** `isAhead`: the charts and the sidebar do not show the latest edit yet. */
  acknowledge(number, isAhead) {
    this.number = Math.max(this.number, number);
    this.messages = this.messages.filter((message) => message.number > number);
    if (this.waiting) return;
    this.stop();
    if (isAhead) this.timer = setTimeout(() => this.flush(), PAUSE_MS);
  }

  flush(delay = RESEND_MS) {
    const { identity, messages, drawn, kept, waiting } = this;
    this.setState("outbox", { identity, messages: [...messages], drawn, kept, follow: !waiting, attempt: ++this.attempt });
    this.stop();
    // Each attempt interrupts the run before it, so a slow run must be given longer each time.
    if (this.waiting) this.timer = setTimeout(() => this.resend(delay * 2), delay);
  }

  /** A restarted server ignores the canvas until a widget outside it asks for the whole page. */
  resend(delay) {
    this.flush(delay);
    // In the same tick, Streamlit would send both as one request for the canvas alone.
    setTimeout(() => this.waiting && document.querySelector(".st-key-wake button")?.click(), 200);
  }

  stop() {
    clearTimeout(this.timer);
  }
}
