// Pages of tiles that fill the space exactly, and a cursor that runs through them.

import { $, api, complain, el, fill, latest, set } from "../dom.js";
import { Tile, handAt, load } from "./hands.js";
import { causeOf } from "./verdicts.js";
import { count, counted, label, rounded } from "./words.js";

const SIDES_PX = [72, 92, 116, 150, 200, 280];

export class Gallery {
  tiles = [];
  #node = $("#gallery");
  #side = 2;
  #query = null;
  #visit = 0;
  #cursor = 0;
  #wanted = null; // a hand to go to, whose place is not known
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

  /** Start at the first hand, or at an earlier `place`. */
  search(query, { visit = Math.random(), id = null, side = this.#side } = {}) {
    [this.#query, this.#visit, this.#cursor, this.#wanted, this.#side] = [query, visit, 0, id, side];
    return this.refresh();
  }

  get place() {
    return { visit: this.#visit, id: this.#page.ids[this.#cursor - this.#page.start], side: this.#side };
  }

  /** Whether the tiles are those of the cursor's page. While another is on its way, they are not. */
  get isCurrent() {
    return this.#page.visit === this.#visit && !this.#wanted && (this.place.id || !this.#page.count);
  }

  move(step) {
    const cursor = Math.max(0, Math.min(this.#page.count - 1, this.#cursor + step));
    if (cursor === this.#cursor || this.#page.visit !== this.#visit || this.#wanted) return;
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

  /** Select a hand or, if the filters leave it out, the one after it. */
  async reveal(id) {
    const at = this.#page.ids.indexOf(id);
    if (at >= 0 && this.isCurrent) return this.#pick(this.#page.start + at);
    this.#wanted = id;
    this.handlers.onselect(null);
    await this.refresh();
  }

  /** Show the same hands as they are now or, in another edition of the dataset, those around the cursor. */
  async renew(edition) {
    if (!this.isCurrent || edition !== this.#page.edition) return this.refresh();
    const [tiles, hands] = [this.tiles, await Promise.all(load(this.#page.ids))];
    tiles.forEach((tile, at) => (tile.hand === hands[at] ? tile.mark() : tile.show(hands[at])));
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
    const ask = (place) => api("/api/page", { query, visit, size, ...place });
    const [cursor, wanted] = [this.#cursor, this.#wanted];
    const answer = await ask(wanted || visit !== this.#page.visit ? { anchor: wanted } : this.#anchored());
    if (visit !== this.#visit || wanted !== this.#wanted) return;
    if (visit !== this.#page.visit) this.handlers.onsearch(answer);
    this.#page = { ...answer, size, visit };
    const moved = wanted ? 0 : this.#cursor - cursor;
    [this.#cursor, this.#wanted] = [Math.max(0, Math.min(answer.count - 1, answer.cursor + moved)), null];
    if (!this.isCurrent) this.refresh();
    this.columns = columns;
    set(this.#node, { style: { "--columns": columns, "--rows": rows } });
    const shown = this.#show(query);
    this.#select();
    const page = this.#page;
    const readAhead = async () =>
      page === this.#page &&
      page.start + size < page.count &&
      Promise.all(load((await ask({ anchor: page.ids.at(-1), step: 1 })).ids));
    // If that fails, so will turning the page, which then says why.
    shown.then(() => setTimeout(() => readAhead().catch(() => {}), 200), complain);
  });

  /** The cursor as steps from the nearest hand of the page, which hold even if the server has started anew. */
  #anchored() {
    const { ids, start } = this.#page;
    const at = Math.max(0, Math.min(ids.length - 1, this.#cursor - start));
    return { anchor: ids[at], step: this.#cursor - start - at };
  }

  #measure() {
    return `${this.#node.clientWidth} ${this.#node.clientHeight}`;
  }

  #show({ sort, thresholds }) {
    const { ids, causes, start, size, count: all } = this.#page;
    const cause = (hand, at) => (Object.keys(thresholds).length ? causes[at] : causeOf(hand));
    const note = (at) => (hand) => {
      if (!["source", "random"].includes(sort)) return rounded(hand[sort]);
      return cause(hand, at) && cause(hand, at) !== "rejected_in_review" && label(cause(hand, at));
    };
    this.tiles = ids.map(
      (_, at) => new Tile({ role: "option", onclick: () => this.#pick(start + at) }, note(at)),
    );
    fill(this.#node, ids.length ? this.tiles.map((tile) => tile.node) : el("p", {}, "No hands match."));
    fill($("#count"), counted(all, "hand"));
    fill($("#position"), `${count(all && start / size + 1)} / ${count(Math.ceil(all / size))}`);
    const tiles = this.tiles;
    const paint = (hand, at) => tiles[at].node.isConnected && tiles[at].show(hand);
    ids.forEach((id, at) => handAt(id) && paint(handAt(id), at));
    return Promise.all(
      load(ids).map((hand, at) => tiles[at].hand ?? hand.then((loaded) => paint(loaded, at))),
    );
  }

  #pick(cursor) {
    [this.#cursor, this.#wanted] = [cursor, null];
    this.#select();
  }

  #select() {
    const at = this.#cursor - this.#page.start;
    this.tiles.forEach((tile, place) => set(tile.node, { "aria-selected": `${place === at}` }));
    this.handlers.onselect(this.#page.ids[at] ?? null);
  }
}
