// @ts-check
// The messages of one tab whose effects are not on the disk yet. After a lost connection they are sent again,
// and the server passes over those that it has stored already.

/** @typedef {{ command: string, options?: object, tab?: string, number: number }} Message */
/** @typedef {{ number: number, choices: object }} Stored All messages up to `number` are on the disk. */

export class Outbox {
  /** The number of the last message. */
  number = 0;
  /** @type {string[]} The commands that change only what the tab shows. */
  viewCommands = [];
  /** @type {Message[]} */
  #messages = [];
  /** @type {object | null} What was chosen in the tab before the first of the messages. */
  #choices = null;
  #resumedAt = 0;
  #tab = crypto.getRandomValues(new Uint32Array(3)).join("-");

  /** @param {string} query The address of what the tab showed before the first of the messages. */
  constructor(query) {
    this.query = query;
  }

  /** Whether closing the tab now could lose an edit. */
  get hasEdits() {
    return this.#messages.some(({ command }) => !this.viewCommands.includes(command));
  }

  /**
   * @param {Omit<Message, "number">} content
   * @returns {Message}
   */
  add(content) {
    const message = { ...content, tab: this.#tab, number: ++this.number };
    this.#messages.push(message);
    return message;
  }

  /**
   * Forget the messages that are stored.
   * @param {Stored} stored
   * @param {string} query The address of what the tab shows after them.
   */
  confirm({ number, choices }, query) {
    if (number < this.#resumedAt) return; // A new connection has not got that far yet.
    this.#messages = this.#messages.filter((message) => message.number > number);
    this.#choices = choices;
    this.query = query;
  }

  /** @returns {Message[]} All that a new connection must send. */
  resume() {
    if (this.#choices === null) return this.#messages;
    // The choices take the number before the first message's, so that the server counts on from there.
    this.#resumedAt = this.#messages.length ? this.#messages[0].number - 1 : ++this.number;
    return [{ command: "resume", options: { choices: this.#choices }, number: this.#resumedAt }, ...this.#messages];
  }
}
