// The connection to the server. Messages are numbered, and each is kept until the server says that its effect is on the disk.
// After a lost connection they are sent again. The server passes over those that it has already stored.

const RETRY_MS = 700;

export class Socket {
  /** `query()` gives the parameters that tell the server what this tab shows. */
  constructor(address, query, onUpdate, onStatus) {
    Object.assign(this, { address, query, onUpdate, onStatus });
    Object.assign(this, { number: 0, acknowledged: 0, complete: -1, waiters: [], secret: null, isLost: false, isOutdated: false });
    // `start` is what the tab showed, and what was chosen in it, before the first of the `unstored` messages.
    Object.assign(this, { unstored: [], start: { query: location.search }, viewCommands: [] });
    this.tab = crypto.getRandomValues(new Uint32Array(3)).join("-");
    queueMicrotask(() => this.connect());
  }

  /** Whether the server has applied every message. */
  get isAnswered() {
    return this.secret !== null && this.acknowledged === this.number;
  }

  /** Whether the charts have followed too, and the work is saved or has failed to be. */
  get isComplete() {
    return this.isAnswered && this.complete === this.number;
  }

  /** Whether this tab has asked for a change that is not on the disk yet. */
  get hasUnstoredEdits() {
    return this.unstored.some(({ command }) => !this.viewCommands.includes(command));
  }

  answered() {
    return new Promise((resolve) => (this.isAnswered ? resolve() : this.waiters.push(resolve)));
  }

  send(message) {
    this.unstored.push({ ...message, tab: this.tab, number: ++this.number });
    if (this.secret !== null) this.socket.send(JSON.stringify(this.unstored.at(-1)));
  }

  connect() {
    this.socket = new WebSocket(new URL(`fusionviz/socket${this.start.query}`, this.address).href.replace(/^http/, "ws"));
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = () => {
      Object.assign(this, { secret: null, isLost: true });
      this.onStatus();
      setTimeout(() => this.connect(), RETRY_MS);
    };
  }

  receive(parts) {
    if (parts.secret) return this.greet(parts);
    this.acknowledged = parts.acknowledged ?? this.acknowledged;
    this.complete = parts.complete ?? this.complete;
    this.stored = parts.stored ?? this.stored;
    const isStored = this.stored?.number === this.acknowledged && this.acknowledged >= this.resumedAt && !(parts.unsaved ?? this.isUnsaved);
    this.isUnsaved = parts.unsaved ?? this.isUnsaved;
    if (isStored) this.unstored = this.unstored.filter(({ number }) => number > this.stored.number);
    if (this.isOutdated) return void (this.hasUnstoredEdits || location.reload());
    this.onUpdate(parts);
    if (isStored) this.start = { query: this.query(), choices: this.stored.choices };
    if (this.isAnswered) for (const resolve of this.waiters.splice(0)) resolve();
  }

  greet({ secret, scripts, viewCommands }) {
    // After an upgrade of the server these scripts are the old ones, so the page reloads once its edits are stored.
    const isOutdated = !import.meta.url.includes(scripts);
    Object.assign(this, { secret, viewCommands, isOutdated, acknowledged: 0, complete: -1, stored: null, isLost: false, resumedAt: 0 });
    const { choices } = this.start;
    if (choices) {
      // It takes the number of the last stored message, so that the server counts on from there.
      this.resumedAt = (this.unstored[0]?.number ?? ++this.number + 1) - 1;
      this.socket.send(JSON.stringify({ command: "resume", options: { choices }, number: this.resumedAt }));
    }
    for (const message of this.unstored) this.socket.send(JSON.stringify(message));
  }
}
