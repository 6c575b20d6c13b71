// @ts-check
// Keeps the browser's history in step with the page, so that Back returns to the last view or project.

export class Places {
  /** @type {string | null} */
  #last = null;
  #isTravelling = false;

  /** @param {(parameters: Record<string, string | undefined>) => void} goTo Asks the server to show an address. */
  constructor(goTo) {
    addEventListener("popstate", () => {
      const { project, view, module } = Object.fromEntries(new URLSearchParams(location.search));
      this.#isTravelling = true;
      goTo({ project, view, module });
    });
  }

  /**
   * Call this whenever the server has answered.
   * @param {string} place Names the view and the project. A new place gets a new entry in the history.
   * @param {string} query The address's parameters.
   * @param {boolean} isAnswered Whether the server has applied every message.
   */
  follow(place, query, isAnswered) {
    if (this.#isTravelling && !isAnswered) return;
    const isNew = this.#last !== null && place !== this.#last && !this.#isTravelling;
    if (location.search !== query) history[isNew ? "pushState" : "replaceState"](history.state, "", query);
    this.#last = place;
    this.#isTravelling = false;
  }
}
