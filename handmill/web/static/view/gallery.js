// Pages of tiles that fill the space exactly, and a cursor that runs through them.

import { $, api, complain, el, fill, latest, set } from "../dom.js";
import { Tile, handAt, load } from "./hands.js";
import { count, counted, label, rounded } from "./words.js";

const SIDES_PX = [72, 92, 116, 150, 200, 280];

export class Gallery {
  tiles = [];
  #node = $("#gallery");
  #side = 2;
  #query = null;
  #visit = 0;
  #cursor = 0;
  #space = null;
  #page = { start: 0, size: 0, count: 0, ids: [] };

  /** The handlers are onselect(id or null) and onsearch(summary). */
  constructor(handlers) {
    this.handlers = handlers;
    new ResizeObserver(() => this.#query && this.#space !== this.#measure() && this.refresh()).observe(
      this.#node,
    );
    let wheeledAt = 0;
    this.#node.addEventListener("wheel", (event) => {
      // A touchpad goes on sending events after a swipe, so a page needs a pause or a firm push.
      if (event.ctrlKey || Math.abs(event.deltaY) < 20 || event.timeStamp - wheeledAt < 350) return;
      wheeledAt = event.timeStamp;
      this.turn(Math.sign(event.deltaY));
    });
  }

  search(query) {
    [this.#query, this.#visit, this.#cursor] = [query, Math.random(), 0];
    return this.refresh();
  }

  move(step) {
    const cursor = Math.max(0, Math.min(this.#page.count - 1, this.#cursor + step));
    if (cursor === this.#cursor || this.#page.visit !== this.#visit) return;
    this.#cursor = cursor;
    const { start, size } = this.#page;
    if (cursor >= start && cursor < start + size) return this.#select();
    this.handlers.onselect(null);
    this.refresh();
  }

  turn(pages) {
    const { size, count } = this.#page;
    const start = (Math.floor(this.#cursor / size) + pages) * size;
    if (start >= 0 && start < count) this.move(start - this.#cursor);
  }

  /** Select a hand if it is on this page. */
  reveal(id) {
    const at = this.#page.ids.indexOf(id);
    if (at >= 0) this.#pick(this.#page.start + at);
  }

  zoom(step) {
    this.#side = Math.max(0, Math.min(SIDES_PX.length - 1, this.#side + step));
    this.refresh();
  }

  refresh = latest(async () => {
    this.#space = this.#measure();
    const fitting = (length, most) => Math.max(1, Math.min(most, Math.round(length / SIDES_PX[this.#side])));
    const [columns, rows] = [fitting(this.#node.clientWidth, 24), fitting(this.#node.clientHeight, 16)];
    const [size, query, visit] = [columns * rows, this.#query, this.#visit];
    const ask = (start) => api("/api/page", { query, visit, start, size });
    const start = this.#cursor - (this.#cursor % size);
    const answer = await ask(start);
    if (visit !== this.#page.visit) this.handlers.onsearch(answer);
    this.#page = { ...answer, start, size, visit };
    this.columns = columns;
    set(this.#node, { style: { "--columns": columns, "--rows": rows } });
    const shown = this.#show(query);
    this.#select();
    const page = this.#page;
    const readAhead = async () =>
      page === this.#page && start + size < page.count && Promise.all(load((await ask(start + size)).ids));
    // If that fails, so will turning the page, which then says why.
    shown.then(() => setTimeout(() => readAhead().catch(() => {}), 200), complain);
  });

  #measure() {
    return `${this.#node.clientWidth} ${this.#node.clientHeight}`;
  }

  #show({ sort }) {
    const { ids, causes, start, size, count: all } = this.#page;
    this.tiles = ids.map((_, at) => new Tile({ role: "option", onclick: () => this.#pick(start + at) }));
    fill(this.#node, ids.length ? this.tiles.map((tile) => tile.node) : el("p", {}, "No hands match."));
    fill($("#count"), counted(all, "hand"));
    fill($("#position"), `${count(all && start / size + 1)} / ${count(Math.ceil(all / size))}`);
    const cause = (at) => causes[at] && causes[at] !== "rejected_in_review" && label(causes[at]);
    const note = (hand, at) => (["source", "random"].includes(sort) ? cause(at) : rounded(hand[sort]));
    const tiles = this.tiles;
    const paint = (hand, at) => tiles[at].node.isConnected && tiles[at].show(hand, note(hand, at));
    ids.forEach((id, at) => handAt(id) && paint(handAt(id), at));
    return Promise.all(
      load(ids).map((hand, at) => tiles[at].hand ?? hand.then((loaded) => paint(loaded, at))),
    );
  }

  #pick(cursor) {
    this.#cursor = cursor;
    this.#select();
  }

  #select() {
    const at = this.#cursor - this.#page.start;
    this.tiles.forEach((tile, place) => set(tile.node, { "aria-selected": `${place === at}` }));
    this.handlers.onselect(this.#page.ids[at] ?? null);
  }
}
