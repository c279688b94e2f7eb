// The annotation page: moving between frames, confirming them, undoing, and solving.

import { arrows, bindControls, once } from "../controls.js";
import { $, api, el, fill, latest, pointOf, set, svg, toast } from "../dom.js";
import { outbox } from "../outbox.js";
import { Sheet } from "./sheet.js";
import { datasetState, frameState } from "./states.js";
import { Timeline } from "./timeline.js";

const [IDLE_POLL_MS, SOLVING_POLL_MS] = [1000, 300];

const project = await api("/api/project");
let overview = await api("/api/overview");
let wanted = 0; // the frame that is open, or about to be
let [isBusy, wasSolving, isInterrupted] = [false, false, false];
let reading = Promise.resolve();
let drawn = null; // the changes that the sheet shows

const sheet = new Sheet(project);
const timeline = new Timeline($("#timeline"), project, go);

/** Read the wanted frame. One reading follows another, so that an older answer never comes last. */
function read() {
  const done = reading.then(async () => {
    const [frame, before] = [wanted, sheet.frame];
    const stored = await api(`/api/frames/${frame}`).catch((error) => {
      wanted = sheet.frame ?? wanted;
      throw error;
    });
    const isNew = frame !== before || stored.crop_key !== sheet.stored.crop_key;
    sheet.isLeft = overview.is_left;
    sheet.show(frame, stored);
    if (isNew) showWhole(!sheet.hand);
    if (frame !== before) keepPlace(frame);
  });
  reading = done.catch(() => {});
  return done.finally(draw);
}

function keepPlace(frame) {
  history.replaceState(null, "", `#${frame}`);
  bookmark(frame);
}

const bookmark = latest((frame) => api("/api/bookmark", { frame }).catch(() => {})); // no work is lost with it

async function refresh() {
  overview = await api("/api/overview");
  await read();
}

/** The keys and the picture wait for work that changes which frame they would act on. */
async function whileBusy(work) {
  const was = isBusy;
  $("#stage").classList.toggle("busy", (isBusy = true));
  try {
    await work();
  } finally {
    $("#stage").classList.toggle("busy", (isBusy = was));
  }
}

function open(frame) {
  wanted = frame;
  return read();
}

const readLatest = latest(read);
function go(frame) {
  if (frame === null || frame === undefined || isBusy) return;
  wanted = Math.max(0, Math.min(project.frames - 1, frame));
  timeline.show(overview, wanted);
  readLatest();
}

function draw() {
  const [confirmed, withHand] = [new Set(overview.confirmed), new Set(overview.with_hand)];
  const left = project.references.filter((each) => !confirmed.has(each) && withHand.has(each));
  const drafts = overview.drafts.length ? `, ${overview.drafts.length} in draft` : "";
  fill(
    $("#totals"),
    `${confirmed.size} of ${project.frames.toLocaleString("en")} frames confirmed${drafts}, ${left.length} references left`,
  );
  fill($("#side"), overview.is_left ? "Left hand" : "Right hand");
  timeline.show(overview, wanted);
  drawStates();
}

function drawStates() {
  const say = (node, [tone, text]) => fill(set(node, { title: text }), el(`span.${tone}`, {}, text));
  say($("#solving"), datasetState(overview, isInterrupted));
  if (sheet.frame === null) return;
  const [tone, text, note] = frameState(sheet, overview);
  fill($("#frame"), `Frame ${sheet.frame}`);
  say($("#state"), [tone, text]);
  say($("#note"), ["muted", note ?? ""]);
  $("#confirm").disabled = !sheet.hand;
  $("#undo").disabled = !outbox.canUndo;
}

function onchange() {
  const { stage, headline, error } = outbox.status?.solving ?? {};
  if (wasSolving && headline) toast(`Wrote ${overview.out}`);
  isInterrupted = !(stage || headline || error) && (isInterrupted || wasSolving);
  wasSolving = Boolean(stage);
  outbox.pollMs = stage ? SOLVING_POLL_MS : IDLE_POLL_MS;
  [$("#solve").hidden, $("#stop").hidden] = [wasSolving, !wasSolving];
  if (drawn !== (drawn = JSON.stringify(outbox.pending.map(({ body }) => body)))) sheet.draw();
  drawStates();
}

/** Whether all changes are saved and their result is on show. If not, the page already says why. */
const isSettled = async () => !outbox.pending.length || (await outbox.settled());

async function confirm(despiteProblems) {
  if (!(await isSettled())) return toast("The frame is not confirmed: its last change is not saved.", true);
  if (!sheet.hand) return;
  if (sheet.hand.contradictions.length && !despiteProblems) {
    sheet.editor.select(sheet.hand.contradictions[0].joint);
    return toast("Mend the red joints first, or confirm anyway with Shift+Enter.");
  }
  sheet.confirm();
  if (!(await isSettled())) return;
  if (overview.next !== null) return open(overview.next);
  toast(overview.solved ? "Press S to solve again." : "All references are confirmed. Press S to solve.");
}

/** Go to the frame that an undo or redo is about, so that nothing changes unseen. */
async function retrace(change) {
  if (change?.about !== undefined && change.about !== sheet.frame) await open(change.about);
}

function showWhole(isShown) {
  $("#whole").hidden = !isShown;
  if (!isShown) return;
  const [x, y, width, height] = sheet.extent ?? [];
  const picture = {
    href: `/api/frames/${sheet.frame}/whole.jpg`,
    x: -0.5,
    y: -0.5,
    width: project.width,
    height: project.height,
  };
  const onerror = () => toast("The depth file of this frame is no longer where it was.", true);
  set($("#scene"), { viewBox: `-0.5 -0.5 ${project.width} ${project.height}` });
  fill(
    $("#scene"),
    svg("image", { ...picture, onerror }),
    sheet.extent && svg("rect", { x, y, width, height }),
  );
}

async function relocate(pixel) {
  const { frame, stored } = sheet;
  outbox.give({
    label: `the crop of frame ${frame}`,
    path: `/api/frames/${frame}/hand`,
    body: { pixel },
    inverse: { earlier: stored.crop_key },
    seen: stored.revisions,
    about: frame,
  });
  if (await isSettled())
    toast(`${pixel ? "Moved this frame's crop" : "This frame has no hand"}. Z undoes it.`);
}

async function flip() {
  const is_left =
    outbox.pending.findLast(({ path }) => path === "/api/side")?.body.is_left ?? overview.is_left;
  const bodies = { body: { is_left: !is_left }, inverse: { is_left } };
  outbox.give({ label: "the change of side", path: "/api/side", ...bodies, seen: overview.revisions });
  await isSettled();
}

async function solve() {
  if (!(await isSettled())) return toast("Not solving: the last change is not saved.", true);
  await api("/api/solve", {});
  await outbox.settled();
}

/** The base of a finger or, if one of its joints is selected, the next one. */
function stepFinger(finger) {
  const [base, { selected }] = [1 + 4 * finger, sheet.editor];
  sheet.editor.select(selected >= base && selected < base + 3 ? selected + 1 : base);
}

function stepMarked(step) {
  const stops = [...project.references, ...overview.confirmed, ...overview.drafts].filter(
    (frame) => step * (frame - wanted) > 0,
  );
  go(stops.sort((a, b) => step * (a - b))[0]);
}

const idle = (work) => () => isBusy || wanted !== sheet.frame || whileBusy(work);
const onHand = (work) => () => !isBusy && wanted === sheet.frame && sheet.hand && work();
const actions = {
  confirm: once(onHand(idle(() => confirm(false)))),
  undo: idle(() => retrace(outbox.undo())),
  redo: idle(() => retrace(outbox.redo())),
  back: () => go(wanted - 1),
  forward: () => go(wanted + 1),
  locate: onHand(() => showWhole($("#whole").hidden)),
  colour: onHand(
    () => project.has_colour && set($("#colour"), { "aria-pressed": `${sheet.toggleColour()}` }),
  ),
  noHand: idle(() => $("#whole").hidden || relocate(null)),
  flip: once(idle(flip)),
  solve: once(solve),
  stop: once(() => api("/api/stop", {}).then(() => outbox.settled())),
  help: () => $("#help").showModal(),
};
const nudge = (dx, dy) => onHand(() => sheet.editor.nudge(dx, dy))();

const KEYS = {
  Joints: {
    "Select the next or previous joint": {
      Tab: onHand(() => sheet.editor.step(1)),
      "shift+Tab": onHand(() => sheet.editor.step(-1)),
    },
    "Select the wrist": { 0: onHand(() => sheet.editor.select(0)) },
    "Step along a finger, thumb to little": Object.fromEntries(
      [0, 1, 2, 3, 4].map((finger) => [finger + 1, onHand(() => stepFinger(finger))]),
    ),
    "Nudge it; a click on free space puts it there": arrows("", 0.5, nudge),
    "Move it further": arrows("shift+", 3, nudge),
    "Visible or hidden": { v: onHand(() => sheet.toggleVisible()) },
    "Nearer than its parent, farther, or any depth": { d: onHand(() => sheet.cycleOrder()) },
    "Leave it to the solver": {
      Backspace: onHand(() => sheet.release()),
      Delete: onHand(() => sheet.release()),
    },
    Deselect: { Escape: onHand(() => (showWhole(false), sheet.editor.select(null))) },
  },
  Frame: {
    "Confirm, and go on": { Enter: actions.confirm },
    "Confirm despite contradictions": { "shift+Enter": once(onHand(idle(() => confirm(true)))) },
    Undo: { z: actions.undo, "ctrl+z": actions.undo },
    Redo: { y: actions.redo, "ctrl+shift+z": actions.redo },
    "Remove all marks": { r: onHand(() => sheet.clear()) },
    "Hide or show the joints": { h: () => $("#editor").classList.toggle("bare") },
    ...(project.has_colour && { "Colour or depth": { c: actions.colour } }),
    "Zoom out or in": { w: onHand(() => sheet.zoom()) },
    "Find the hand in the whole frame": { l: actions.locate },
    "There, say that it has no hand": { x: actions.noHand },
  },
  Sequence: {
    "Previous or next frame": { ",": actions.back, ".": actions.forward },
    "Previous or next reference": { "[": () => stepMarked(-1), "]": () => stepMarked(1) },
    "The frame to annotate next": { n: () => go(overview.next) },
    "Right or left hand": { f: actions.flip },
    "Solve all frames and write the dataset": { s: actions.solve },
    "This list": { "?": actions.help },
  },
};

document.title = `${project.title} · handmill`;
fill($("#name"), project.title);
fill($("#state"), el("span.muted", {}, "Making a first guess…"));
$("#colour").hidden = !project.has_colour;
bindControls(KEYS, actions);
set($("#scene"), { onclick: once((event) => idle(() => relocate(pointOf(event, $("#scene"))))()) });
const places = [Number.parseInt(location.hash.slice(1)), project.bookmark ?? NaN, overview.next ?? 0];
wanted = places.find((frame) => frame >= 0 && frame < project.frames);
outbox.start({ refresh, onchange });
await whileBusy(() => outbox.settled());
