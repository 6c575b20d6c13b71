// Streamlit drops events that arrive during a rerun, so messages are numbered and sent again
// until Python acknowledges them.

const RESEND_MS = 1000;

export class Outbox {
  constructor(acknowledged) {
    this.number = acknowledged;
    this.messages = [];
    this.attempt = 0;
    this.drawn = null;
    this.setState = null;
  }

  get waiting() {
    return this.messages.length > 0;
  }

  send(message) {
    // Every message carries the selection, so an earlier one that only selects has nothing to add.
    if (this.messages.at(-1)?.command === "select") this.messages.pop();
    this.messages.push({ ...message, number: ++this.number });
    this.flush();
  }

  acknowledge(number) {
    this.number = Math.max(this.number, number);
    this.messages = this.messages.filter((message) => message.number > number);
    if (!this.waiting) this.stop();
  }

  flush(delay = RESEND_MS) {
    this.setState("outbox", { messages: [...this.messages], drawn: this.drawn, attempt: ++this.attempt });
    this.stop();
    // Each attempt interrupts the run before it, so a slow run must be given longer each time.
    if (this.waiting) this.timer = setTimeout(() => this.flush(delay * 2), delay);
  }

  stop() {
    clearTimeout(this.timer);
  }
}
