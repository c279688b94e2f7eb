// Verdicts show at once and are saved in the order given. One that cannot be saved is taken back.

import { api, toast } from "../dom.js";

export class Verdicts {
  #queue = Promise.resolve();
  #history = [];
  #unsaved = 0;

  /** show(verdicts by id) puts them on the page. onsaved() follows when none is left to save. */
  constructor(show, onsaved) {
    Object.assign(this, { show, onsaved });
    addEventListener("beforeunload", (event) => this.#unsaved && event.preventDefault());
  }

  /** `hands` need a sample_id and their present verdict. Null clears it. */
  give(hands, verdict) {
    if (!hands.length) return;
    const before = Object.fromEntries(hands.map((hand) => [hand.sample_id, hand.verdict]));
    this.#history.push(before);
    this.#save(Object.fromEntries(hands.map((hand) => [hand.sample_id, verdict])), before);
  }

  /** Returns the ids whose last verdict it took back. */
  undo() {
    const verdicts = this.#history.pop();
    if (verdicts) this.#save(verdicts, {});
    return Object.keys(verdicts ?? {});
  }

  #save(verdicts, before) {
    this.show(verdicts);
    this.#unsaved++;
    const saving = this.#queue.then(() => api("/api/verdicts", { verdicts }));
    this.#queue = saving.catch(() => this.show(before)).then(() => --this.#unsaved);
    saving.then(
      () => this.#queue.then(() => this.#unsaved || this.onsaved()),
      (error) => toast(`Not saved: ${error.message}`, true),
    );
  }
}
