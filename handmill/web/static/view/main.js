// The dataset browser: the query, and the actions behind keys and buttons.

import { bindControls, once } from "../controls.js";
import { $, api, el, fill, set, toast } from "../dom.js";
import { outbox } from "../outbox.js";
import { DEFAULTS, UNFILTERED, changed, differences } from "./address.js";
import { keepPlace, keptPlace, readAddress, writeAddress } from "./address.js";
import { Corrector } from "./corrector.js";
import { showFilters } from "./filters.js";
import { Gallery } from "./gallery.js";
import { overlay, renew } from "./hands.js";
import { Inspector } from "./inspector.js";
import { keysOf } from "./keys.js";
import { Scores, withoutPreview } from "./scores.js";
import { giveVerdict, verdictOf } from "./verdicts.js";
import { counted, label } from "./words.js";

let [dataset, scores, query] = [null, null, DEFAULTS];

const inspector = new Inspector((hand) => {
  scores.locate(hand);
  const place =
    hand?.source.sequences && new URLSearchParams({ source: hand.source.id, time: hand.timestamp });
  $("#sequences").hash = place || "";
  if (hand) keepPlace({ ...gallery.place, shown: hand.sample_id });
});
const gallery = new Gallery({ onselect: (id) => inspector.select(id), onsearch: showSummary });
const corrector = new Corrector();

async function readDataset() {
  dataset = await api("/api/dataset");
  overlay.faces = dataset.faces;
  scores = new Scores(dataset, change, applyThresholds);
  fill($("#totals"), `${counted(dataset.found, "hand")} in ${counted(dataset.frames, "frame")}`);
  $("#sequences").hidden = !dataset.sequences;
}

/** Something was saved: by this page, another one, or a run. */
async function refresh({ edition }) {
  const isNew = edition !== dataset.edition;
  await renew(isNew);
  if (isNew) await readDataset();
  await gallery.renew(edition);
  const asked = query;
  const [summary] = await Promise.all([api("/api/search", asked), inspector.renew()]);
  if (asked === query) showSummary(summary);
}

function change(changes, place) {
  writeAddress((query = changed(query, changes)));
  $("#clear").hidden = !differences(query, UNFILTERED).length;
  $("#sort").value = query.sort;
  $("#title").value = query.title;
  set($("#reverse"), { "aria-pressed": `${query.descending}` });
  return gallery.search(query, place);
}

function showSummary(summary) {
  showFilters(query, summary, change);
  scores.show(query, summary);
  scores.locate(inspector.hand);
}

function showSaving() {
  const { problem, pending, status } = outbox;
  const shards = status?.is_settled
    ? "Shards are up to date"
    : `Saved. ${status?.problem ?? "Updating the shards…"}`;
  const text = problem ?? (pending.length || !status ? "Saving…" : shards);
  fill(set($("#status"), { title: text }), el(problem ? "span.bad" : "span", {}, text));
  for (const tile of gallery.tiles) tile.mark();
  inspector.describe();
}

/** Judge the hand on show, and go on to the next: in the gallery, or in the track if that is where we are. */
function judge(verdict) {
  const { hand } = inspector;
  if (!hand) return;
  giveVerdict([hand], verdict, hand.sample_id);
  if (!verdict) return;
  if (gallery.place.id === hand.sample_id) gallery.move(1);
  else inspector.step(1);
}

async function judgeAll(hands, verdict, where) {
  const open = hands.filter((hand) => !verdictOf(hand));
  if (!open.length) return true;
  const { done } = giveVerdict(open, verdict, inspector.hand?.sample_id ?? open[0].sample_id);
  if (await done) toast(`${label(verdict)}ed ${counted(open.length, "hand")} ${where}. Z undoes it.`);
  return done;
}

/** A page is accepted only when all of it has been on show. If that is refused, the gallery goes back to it. */
async function acceptPage() {
  const [hands, { id, visit }] = [gallery.tiles.map((tile) => tile.hand), gallery.place];
  if (!gallery.isCurrent || !hands.every(Boolean)) return;
  const judging = judgeAll(hands, "accept", "on that page");
  gallery.turn(1);
  if (!(await judging) && visit === gallery.place.visit) gallery.reveal(id);
}

async function applyThresholds() {
  const { thresholds } = query;
  const before = dataset.scores.filter(({ setting }) => setting in thresholds);
  const { done } = outbox.give({
    label: "the new thresholds",
    path: "/api/thresholds",
    body: { thresholds },
    inverse: { thresholds: Object.fromEntries(before.map(({ setting, chosen }) => [setting, chosen])) },
    seen: dataset.revisions,
  });
  if (!(await done)) return;
  toast("The dataset is filtered with the new thresholds. Z undoes it.");
  if (thresholds === query.thresholds) change(withoutPreview(query), { id: gallery.place.id });
}

async function show(id) {
  await gallery.reveal(id);
  if (gallery.place.id !== id) await inspector.select(id);
}

/** Go to the hand that an undo or redo is about, so that nothing changes unseen. */
async function retrace(change, word) {
  if (!change) return toast(`Nothing to ${word.toLowerCase()}.`);
  if (change.about) show(change.about);
  if (await change.done) toast(`${word}ne: ${change.label}.`);
}

function toggleOverlay(name) {
  if (name) overlay[name] = !overlay[name];
  for (const each of ["mesh", "keypoints"])
    set($(`[data-overlay=${each}]`), { "aria-pressed": `${overlay[each]}` });
  for (const tile of gallery.tiles) if (tile.hand) tile.show(tile.hand);
  inspector.paint();
}

const actions = {
  accept: once(() => judge("accept")),
  reject: once(() => judge("reject")),
  clearVerdict: once(() => judge(null)),
  acceptTrack: once(() => judgeAll(inspector.frames, "accept", "of this track")),
  rejectTrack: once(() => judgeAll(inspector.frames, "reject", "of this track")),
  acceptPage: once(acceptPage),
  undo: once(() => retrace(outbox.undo(), "Undo")),
  redo: once(() => retrace(outbox.redo(), "Redo")),
  correct: once(() => {
    inspector.stop();
    if (inspector.hand) corrector.open(inspector.hand);
  }),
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
  addEventListener("hashchange", () => change(readAddress()));
}

await readDataset();
const name = dataset.uri.split("/").at(-1);
document.title = `${name} · handmill`;
fill(set($("#name"), { title: dataset.uri }), name);
if (dataset.notice) toast(dataset.notice, true);
bindControls(keysOf(actions), actions, () => !corrector.isOpen);
bindFields();
toggleOverlay();
const place = keptPlace();
await change(readAddress(), place);
if (place.shown !== place.id && place.id === gallery.place.id) inspector.select(place.shown);
outbox.start({ refresh, onchange: showSaving });
