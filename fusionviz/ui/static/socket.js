// The connection to the server. Messages are numbered, so the page knows which of them the server has answered.

import { Outbox } from "./outbox.js";

const RETRY_MS = 700;

export class Socket {
  /** `query()` gives the parameters that tell the server what this tab shows. */
  constructor(address, query, onUpdate, onStatus) {
    Object.assign(this, { address, query, onUpdate, onStatus });
    Object.assign(this, { outbox: new Outbox(location.search), acknowledged: 0, complete: -1, waiters: [], secret: null, isLost: false });
    queueMicrotask(() => this.connect());
  }

  /** Whether the server has applied every message. */
  get isAnswered() {
    return this.secret !== null && this.acknowledged === this.outbox.number;
  }

  /** Whether the charts have followed too, and the work is saved or has failed to be. */
  get isComplete() {
    return this.isAnswered && this.complete === this.outbox.number;
  }

  answered() {
    return new Promise((resolve) => (this.isAnswered ? resolve() : this.waiters.push(resolve)));
  }

  send(content) {
    const message = this.outbox.add(content);
    if (this.secret !== null) this.socket.send(JSON.stringify(message));
  }

  connect() {
    this.socket = new WebSocket(new URL(`fusionviz/socket${this.outbox.query}`, this.address).href.replace(/^http/, "ws"));
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = () => {
      Object.assign(this, { secret: null, isLost: true });
      this.onStatus();
      this.reconnect();
    };
  }

  /** Firefox delays a socket by up to a minute after failed ones, so a plain request finds out when the server is back. */
  reconnect() {
    const probe = () => fetch(import.meta.url, { method: "HEAD", cache: "no-store" });
    setTimeout(() => probe().then(this.connect.bind(this), this.reconnect.bind(this)), RETRY_MS);
  }

  receive(parts) {
    if (parts.secret) return this.greet(parts);
    this.acknowledged = parts.acknowledged ?? this.acknowledged;
    this.complete = parts.complete ?? this.complete;
    if (!this.isOutdated) this.onUpdate(parts);
    if (parts.stored) this.outbox.confirm(parts.stored, this.query());
    if (this.isOutdated && !this.outbox.hasEdits) location.reload();
    this.onStatus();
    if (this.isAnswered) for (const resolve of this.waiters.splice(0)) resolve();
  }

  greet({ secret, scripts, viewCommands }) {
    // After an upgrade of the server these scripts are the old ones, so the page reloads once its edits are stored.
    Object.assign(this, { secret, acknowledged: 0, complete: -1, isLost: false, isOutdated: !import.meta.url.includes(scripts) });
    this.outbox.viewCommands = viewCommands;
    for (const message of this.outbox.resume()) this.socket.send(JSON.stringify(message));
  }
}
