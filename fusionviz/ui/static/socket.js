// The connection to the server. Messages are numbered, so the page knows which of them the server has answered.

const RETRY_MS = 700;

export class Socket {
  /** `query()` gives the parameters that tell the server what this tab shows. */
  constructor(address, query, onUpdate, onStatus) {
    Object.assign(this, { address, query, onUpdate, onStatus });
    Object.assign(this, { number: 0, acknowledged: 0, complete: -1, unsent: [], waiters: [], secret: null, isLost: false });
    queueMicrotask(() => this.connect());
  }

  /** Whether the server has applied every message. */
  get isAnswered() {
    return this.secret !== null && this.acknowledged === this.number;
  }

  /** Whether the charts have followed too, and the work is saved. */
  get isComplete() {
    return this.isAnswered && this.complete === this.number;
  }

  answered() {
    return new Promise((resolve) => (this.isAnswered ? resolve() : this.waiters.push(resolve)));
  }

  send(message) {
    if (this.secret === null) this.unsent.push(message);
    else this.socket.send(JSON.stringify({ ...message, number: ++this.number }));
  }

  connect() {
    this.socket = new WebSocket(new URL(`fusionviz/socket${this.query()}`, this.address).href.replace(/^http/, "ws"));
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
    this.onUpdate(parts);
    if (this.isAnswered) for (const resolve of this.waiters.splice(0)) resolve();
  }

  greet({ secret, scripts }) {
    // After an upgrade of the server, these scripts are the old ones.
    if (!import.meta.url.includes(scripts)) return location.reload();
    Object.assign(this, { secret, number: 0, acknowledged: 0, complete: -1, isLost: false });
    for (const message of this.unsent.splice(0)) this.send(message);
  }
}
