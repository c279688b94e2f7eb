// The dataset browser: the query, which the address keeps, and the actions behind keys and buttons.

import { bindControls } from "../controls.js";
import { $, api, el, fill, latest, set, toast } from "../dom.js";
import { Corrector } from "./corrector.js";
import { showFilters } from "./filters.js";
import { Gallery } from "./gallery.js";
import { forget, handAt, overlay } from "./hands.js";
import { Inspector } from "./inspector.js";
import { keysOf } from "./keys.js";
import { Scores } from "./scores.js";
import { Verdicts } from "./verdicts.js";
import { counted, label } from "./words.js";

const UNFILTERED = {
  source: null,
  title: "",
  side: null,
  split: null,
  review: null,
  outcome: "kept",
  ranges: {},
};
const DEFAULTS = { ...UNFILTERED, thresholds: {}, sort: "source", descending: false };
const POLL_MS = 1000;

const dataset = await api("/api/dataset");
overlay.faces = dataset.faces;
let query = DEFAULTS;

const scores = new Scores(dataset, change);
const inspector = new Inspector((hand) => {
  scores.locate(hand);
  const place =
    hand?.source.sequences && new URLSearchParams({ source: hand.source.id, time: hand.timestamp });
  $("#sequences").hash = place || "";
});
const gallery = new Gallery({ onselect: (id) => inspector.select(id), onsearch: showSummary });
const recount = latest(async () => {
  const asked = query;
  const [summary, status] = await Promise.all([api("/api/search", asked), api("/api/status")]);
  if (asked === query) showSummary(summary);
  showStatus(status);
});
const verdicts = new Verdicts(showVerdicts, recount);
const corrector = new Corrector(async (ids, id) => {
  forget(ids);
  await Promise.all([gallery.refresh(), recount()]);
  await inspector.select(id);
  inspector.fetchTrack();
});

function differences(defaults) {
  return Object.keys(defaults).filter(
    (name) => JSON.stringify(query[name]) !== JSON.stringify(defaults[name]),
  );
}

function change(changes) {
  query = { ...query, ...changes };
  const text = (name) => (typeof query[name] === "string" ? query[name] : JSON.stringify(query[name]));
  history.replaceState(
    null,
    "",
    `#${new URLSearchParams(differences(DEFAULTS).map((name) => [name, text(name)]))}`,
  );
  $("#clear").hidden = !differences(UNFILTERED).length;
  $("#sort").value = query.sort;
  $("#title").value = query.title;
  set($("#reverse"), { "aria-pressed": `${query.descending}` });
  return gallery.search(query);
}

function followAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([name]) => name in DEFAULTS);
  const parsed = given.map(([name, text]) => [
    name,
    ["ranges", "thresholds", "descending"].includes(name) ? JSON.parse(text) : text,
  ]);
  return change({ ...DEFAULTS, ...Object.fromEntries(parsed) });
}

function showSummary(summary) {
  showFilters(query, summary, change);
  scores.show(query, summary);
  scores.locate(inspector.hand);
}

function showStatus({ is_settled, problem, edition }) {
  const text = is_settled ? "Shards are up to date" : `Saved. ${problem ?? "Updating the shards…"}`;
  const reload = el("button", { onclick: () => location.reload() }, "The dataset has changed: reload");
  fill(set($("#status"), { title: text }), edition === dataset.edition ? text : reload);
}

function showVerdicts(given) {
  const hands = [
    ...Object.keys(given).map(handAt),
    ...gallery.tiles.map((tile) => tile.hand),
    ...inspector.track,
    inspector.hand,
  ];
  for (const hand of hands) if (hand && hand.sample_id in given) hand.verdict = given[hand.sample_id];
  for (const tile of gallery.tiles) tile.mark();
  inspector.describe();
}

/** Judge the hand on show, and go on to the next: in the gallery, or in the track if that is where we are. */
function judge(verdict) {
  const { hand } = inspector;
  if (!hand) return;
  verdicts.give([hand], verdict);
  if (!verdict) return;
  if ($("#gallery [aria-selected=true]")?.dataset.id === hand.sample_id) gallery.move(1);
  else inspector.step(1);
}

function judgeAll(hands, verdict, where) {
  const open = hands.filter((hand) => hand && !hand.verdict);
  verdicts.give(open, verdict);
  toast(`${label(verdict)}ed ${counted(open.length, "hand")} ${where}. Z undoes it.`);
}

function toggleOverlay(name) {
  if (name) overlay[name] = !overlay[name];
  for (const each of ["mesh", "keypoints"])
    set($(`[data-overlay=${each}]`), { "aria-pressed": `${overlay[each]}` });
  for (const tile of gallery.tiles) if (tile.hand) tile.show(tile.hand);
  inspector.paint();
}

const actions = {
  accept: () => judge("accept"),
  reject: () => judge("reject"),
  clearVerdict: () => judge(null),
  acceptTrack: () => judgeAll(inspector.frames, "accept", "of this track"),
  rejectTrack: () => judgeAll(inspector.frames, "reject", "of this track"),
  acceptPage: () => {
    const hands = gallery.tiles.map((tile) => tile.hand);
    judgeAll(hands, "accept", "on that page");
    gallery.turn(1);
  },
  undo: () => {
    const ids = verdicts.undo();
    toast(ids.length ? `Took back ${counted(ids.length, "verdict")}.` : "Nothing to undo.");
    if (ids.length === 1) gallery.reveal(ids[0]);
  },
  correct: () => {
    inspector.stop();
    if (inspector.hand) corrector.open(inspector.hand);
  },
  left: () => gallery.move(-1),
  right: () => gallery.move(1),
  up: () => gallery.move(-gallery.columns),
  down: () => gallery.move(gallery.columns),
  first: () => gallery.move(-Infinity),
  last: () => gallery.move(Infinity),
  previousPage: () => gallery.turn(-1),
  nextPage: () => gallery.turn(1),
  smaller: () => gallery.zoom(-1),
  larger: () => gallery.zoom(1),
  play: () => inspector.play(),
  previousFrame: () => inspector.step(-1),
  nextFrame: () => inspector.step(1),
  turnLeft: () => inspector.turntable.turn(0.3, 0),
  turnRight: () => inspector.turntable.turn(-0.3, 0),
  turnBack: () => inspector.turntable.reset(),
  mesh: () => toggleOverlay("mesh"),
  keypoints: () => toggleOverlay("keypoints"),
  ownSource: () => change({ source: query.source ? null : (inspector.hand?.source.id ?? null) }),
  findSource: () => $("#title").focus(),
  reverse: () => change({ descending: !query.descending }),
  clearFilters: () => change(UNFILTERED),
  help: () => $("#help").showModal(),
};

function bindFields() {
  const option = (value) =>
    el("option", { value }, value === "random" ? "Shuffled" : `By ${label(value).toLowerCase()}`);
  const orders = ["source", "random", ...dataset.scores.map(({ score }) => score)];
  set(fill($("#sort"), orders.map(option)), { onchange: ({ target }) => change({ sort: target.value }) });
  set($("#title"), { oninput: ({ target }) => change({ title: target.value, source: null }) });
  addEventListener("hashchange", followAddress);
}

async function poll() {
  await api("/api/status").then(showStatus, (error) => fill($("#status"), el("span.bad", {}, error.message)));
  setTimeout(poll, POLL_MS);
}

const name = dataset.uri.split("/").at(-1);
document.title = `${name} · handmill`;
fill(set($("#name"), { title: dataset.uri }), name);
fill($("#totals"), `${counted(dataset.found, "hand")} in ${counted(dataset.frames, "frame")}`);
$("#sequences").hidden = !dataset.sequences;
if (dataset.notice) toast(dataset.notice, true);
bindControls(keysOf(actions), actions, () => !corrector.isOpen);
bindFields();
toggleOverlay();
followAddress();
poll();
