// Every change on its way to the server, and the history to undo. web/revisions.py is the other half.
//
// A change is {label, path, body, inverse, seen, about}: the body that makes it and the one that undoes it,
// the revisions of its items as the user saw them, and what to show when it is undone. Changes are sent in
// order. One that gets no answer is kept and tried again, even after a reload; one that is refused is listed.

import { api, el, fill, identity, set } from "./dom.js";

const REFUSALS = [400, 409, 413];

class Outbox {
  status = null; // the server's latest
  problem = null; // why the server cannot be reached, or cannot save
  pollMs = 1000;
  #waiting = [];
  #saved = []; // but not yet read back
  #refused = [];
  #past = [];
  #future = [];
  #revision = null; // of what the page shows
  #listeners = [];
  #wake = () => {};
  #notice = el("div.unsaved", { role: "alert", hidden: true });
  #handlers = { onchange() {} };

  /** `refresh(status)` reads again all that the page shows. `onchange()` follows any change of this state. */
  async start(handlers) {
    this.#handlers = handlers;
    this.#waiting.unshift(...JSON.parse(sessionStorage.getItem(`unsaved ${identity}`) ?? "[]"));
    document.body.append(this.#notice);
    addEventListener("beforeunload", (event) => this.#waiting.length && event.preventDefault());
    addEventListener("visibilitychange", () => this.#wake());
    for (;;) {
      await this.#exchange();
      if (this.problem || !(this.#waiting.length || this.#listeners.length))
        await new Promise((resolve) => setTimeout((this.#wake = resolve), this.pollMs));
    }
  }

  /** The changes that what was read from the server may lack, oldest first. A page shows them over that. */
  get pending() {
    return [...this.#saved, ...this.#waiting];
  }

  get unsaved() {
    return this.#waiting;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  /** Returns the change, whose `done` resolves to whether it was saved, once the page shows the result. */
  give(change) {
    // The user saw the items with the waiting changes over them, so this one stands or falls with those.
    const beneath = Object.assign({}, ...this.#waiting.map(({ seen }) => seen));
    const seen = Object.entries(change.seen).map(([item, revision]) => [item, beneath[item] ?? revision]);
    this.#future = [];
    return this.#queue({ ...change, seen: Object.fromEntries(seen) }, this.#past);
  }

  undo() {
    return this.#reverse(this.#past, this.#future);
  }

  redo() {
    return this.#reverse(this.#future, this.#past);
  }

  /** Exchanges with the server now. Resolves to whether all changes so far are saved and shown. */
  async settled() {
    const changes = this.pending;
    await new Promise((resolve) => (this.#listeners.push(resolve), this.#wake()));
    return !this.problem && changes.every((change) => change.isSaved);
  }

  #reverse(from, to) {
    if (!from.length) return null;
    const change = from.pop();
    const { body, inverse, isUndo } = change;
    const reversed = { ...change, body: inverse, inverse: body, isUndo: !isUndo, origin: [from, change] };
    return this.#queue(reversed, to);
  }

  #queue(given, history) {
    const change = { ...given, seen: { ...given.seen }, isRetry: false, isSaved: false };
    change.done = new Promise((resolve) => (change.resolve = resolve));
    for (const earlier of this.#saved) rebase(change, earlier);
    this.#waiting.push(change);
    history.push(change);
    this.#show();
    this.#wake();
    return change;
  }

  /** Writes and reads take turns, so that nothing that is read is older than a write that was answered. */
  async #exchange() {
    const listeners = this.#listeners.splice(0);
    let problem = null;
    const note = (error) => (problem ??= error.message);
    while (this.#waiting.length && !problem) await this.#send(this.#waiting[0]).catch(note);
    await this.#read().catch((error) => (note(error), (this.#revision = null)));
    this.problem = problem;
    this.#show();
    for (const resolve of listeners) resolve();
  }

  async #send(change) {
    const { path, body, seen, isRetry } = change;
    try {
      change.isRetry = change.isInFlight = true;
      const revisions = await api(path, { ...body, seen, is_retry: isRetry });
      Object.assign(change, { isSaved: true, rested: seen, seen: { ...seen, ...revisions } });
      this.#waiting.shift();
      for (const later of this.#waiting) rebase(later, change);
      this.#saved.push(change);
    } catch (error) {
      if (!REFUSALS.includes(error.status)) throw error;
      this.#waiting.shift();
      this.#refused.push({ change, reason: error.message });
      this.#drop(change, error.status !== 409);
    } finally {
      change.isInFlight = false;
    }
    this.#revision = null;
    this.#show();
  }

  async #read() {
    this.status = await api("/api/status");
    if (this.status.revision !== this.#revision) await this.#handlers.refresh(this.status);
    this.#revision = this.status.revision;
    for (const change of this.#saved.splice(0)) change.resolve?.(true);
    for (const { change } of this.#refused) change.resolve?.(false);
  }

  /** An undo that did not happen goes back into the history, if it may work another time. */
  #drop(change, mayWorkLater) {
    for (const history of [this.#past, this.#future])
      if (history.includes(change)) history.splice(history.indexOf(change), 1);
    const [from, undone] = change.origin ?? [];
    if (mayWorkLater && undone?.isSaved) from.push(undone);
  }

  /** A change that is just being sent cannot be called back. */
  #discard() {
    for (const change of this.#waiting.splice(this.#waiting[0]?.isInFlight ? 1 : 0).reverse()) {
      this.#drop(change, true);
      change.resolve?.(false);
    }
    this.#show();
  }

  #show() {
    const kept = this.#waiting.map(({ label, path, body, seen, about, isUndo }) => {
      return { label, path, body, seen, about, isUndo, isRetry: true };
    });
    sessionStorage.setItem(`unsaved ${identity}`, JSON.stringify(kept));
    const line = (changes, reason, action, onclick) => {
      const others = changes.length > 1 ? `, and ${changes.length - 1} more` : "";
      const text = `Not saved: ${described(changes[0])}${others}. ${sentence(reason)}`;
      return el("div.row", {}, el("span.grow", {}, text), el("button", { onclick }, action));
    };
    const [refused, isHeld] = [this.#refused, this.problem && this.#waiting.length > 0];
    const dismiss = () => (refused.splice(0).forEach(({ change }) => change.resolve?.(false)), this.#show());
    const lines = [
      refused.length > 0 &&
        line(
          refused.map(({ change }) => change),
          refused[0].reason,
          "Dismiss",
          dismiss,
        ),
      isHeld &&
        line(this.#waiting, `${sentence(this.problem)} This page keeps trying.`, "Discard", () =>
          this.#discard(),
        ),
    ].filter(Boolean);
    if (lines.map((each) => each.textContent).join("") !== this.#notice.textContent)
      fill(set(this.#notice, { hidden: !lines.length }), lines);
    this.#handlers.onchange();
  }
}

/** A change that rests on what an earlier one of this page has replaced now rests on its result. */
function rebase(change, earlier) {
  for (const item in change.seen)
    if (change.seen[item] === earlier.rested[item]) change.seen[item] = earlier.seen[item];
}

export const described = ({ label, isUndo }) => (isUndo ? `undoing ${label}` : label);
const sentence = (text) =>
  text
    .replace(/^(frame|the|a|no|there)\b/, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/[^.?]$/, "$&.");

export const outbox = new Outbox();
