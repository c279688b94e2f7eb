// The annotation page: moving between frames, confirming them, undoing, and solving.

import { arrows, bindControls, once } from "../controls.js";
import { $, api, el, fill, latest, pointOf, set, svg, toast } from "../dom.js";
import { Sheet } from "./sheet.js";
import { Timeline } from "./timeline.js";

const POLL_MS = 300;

const project = await api("/api/project");
const past = [];
const future = [];
let status = await api("/api/status");
let wanted = 0; // the frame that is open, or about to be
let isBusy = false;

const sheet = new Sheet(project, {
  onchange(frame, marks) {
    past.push({ frame, marks });
    future.length = 0;
  },
  onsaved: refresh,
});
const timeline = new Timeline($("#timeline"), project, go);

async function refresh() {
  status = await sheet.request("/api/status");
  draw();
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

async function open(frame) {
  sheet.isLeft = status.is_left;
  await sheet.open((wanted = frame));
  history.replaceState(null, "", `#${frame}`);
  showWhole(!sheet.hand);
  draw();
}

const openLatest = latest(open);
function go(frame) {
  if (frame === null || frame === undefined || isBusy) return;
  wanted = Math.max(0, Math.min(project.frames - 1, frame));
  timeline.show(status, wanted);
  openLatest(wanted);
}

function draw() {
  const { frame, hand } = sheet;
  const [confirmed, withHand] = [new Set(status.confirmed), new Set(status.with_hand)];
  const left = project.references.filter((each) => !confirmed.has(each) && withHand.has(each));
  const uncertainty = status.solved?.uncertainty_mm[status.solved.frames.indexOf(frame)];
  fill(
    $("#totals"),
    `${status.confirmed.length} of ${project.frames.toLocaleString("en")} frames confirmed, ${left.length} references left`,
  );
  fill($("#side"), status.is_left ? "Left hand" : "Right hand");
  fill($("#frame"), `Frame ${frame}`);
  fill(
    $("#state"),
    hand?.marks.confirmed
      ? el("span.good", {}, "Confirmed")
      : status.drafts.includes(frame)
        ? el("span.warn", {}, "Draft, saved")
        : el(
            "span.muted",
            {},
            !hand ? "No hand" : uncertainty ? `Solved, uncertainty ${uncertainty} mm` : "A guess",
          ),
  );
  $("#confirm").disabled = !hand;
  $("#undo").disabled = !past.length;
  timeline.show(status, frame);
}

async function confirm(despiteProblems) {
  await sheet.settled();
  if (sheet.hand.contradictions.length && !despiteProblems) {
    sheet.editor.select(sheet.hand.contradictions[0].joint);
    return toast("Mend the red joints first, or confirm anyway with Shift+Enter.");
  }
  await sheet.confirm();
  await refresh();
  if (status.next !== null) return open(status.next);
  toast(status.solved ? "Press S to solve again." : "All references are confirmed. Press S to solve.");
}

async function retrace(from, to) {
  if (!from.length) return;
  const { frame, marks } = from.pop();
  if (frame !== sheet.frame) await open(frame);
  if (!sheet.hand) return;
  to.push({ frame, marks: sheet.hand.marks });
  await sheet.save(marks);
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
  const changed = await sheet.request(`/api/frames/${sheet.frame}/hand`, { pixel });
  await refresh();
  await open(sheet.frame);
  if (pixel) toast(`Moved the crop of ${changed} ${changed === 1 ? "frame" : "frames"}.`);
}

async function flip() {
  await sheet.request("/api/side", { is_left: !status.is_left });
  await refresh();
  await open(sheet.frame);
}

async function watchSolving(isNew) {
  const { stage, share, headline, error } = await api("/api/solving");
  $("#solve").disabled = Boolean(stage);
  const result = error
    ? el("span.bad", {}, error)
    : headline && el("span.good", { title: `The dataset is ${project.out}` }, headline);
  fill($("#solving"), stage ? `${stage}… ${Math.round(100 * share)}%` : result);
  if (stage) return setTimeout(watchSolving, POLL_MS, true);
  if (!isNew) return;
  await refresh();
  if (headline) toast(`Wrote ${project.out}`);
}

/** The base of a finger or, if one of its joints is selected, the next one. */
function stepFinger(finger) {
  const [base, { selected }] = [1 + 4 * finger, sheet.editor];
  sheet.editor.select(selected >= base && selected < base + 3 ? selected + 1 : base);
}

function stepMarked(step) {
  const stops = [...project.references, ...status.confirmed, ...status.drafts].filter(
    (frame) => step * (frame - wanted) > 0,
  );
  go(stops.sort((a, b) => step * (a - b))[0]);
}

const idle = (work) => () => isBusy || wanted !== sheet.frame || whileBusy(work);
const onHand = (work) => () => !isBusy && wanted === sheet.frame && sheet.hand && work();
const actions = {
  confirm: onHand(idle(() => confirm(false))),
  undo: idle(() => retrace(past, future)),
  redo: idle(() => retrace(future, past)),
  back: () => go(wanted - 1),
  forward: () => go(wanted + 1),
  locate: onHand(() => showWhole($("#whole").hidden)),
  noHand: idle(() => $("#whole").hidden || relocate(null)),
  flip: idle(flip),
  solve: () => sheet.request("/api/solve", {}).then(() => watchSolving(true)),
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
    "Confirm, and go on": { Enter: once(actions.confirm) },
    "Confirm despite contradictions": { "shift+Enter": once(onHand(idle(() => confirm(true)))) },
    Undo: { z: actions.undo, "ctrl+z": actions.undo },
    Redo: { y: actions.redo, "ctrl+shift+z": actions.redo },
    "Remove all marks": { r: onHand(() => sheet.clear()) },
    "Hide or show the joints": { h: () => $("#editor").classList.toggle("bare") },
    "Zoom out or in": { w: onHand(() => sheet.zoom()) },
    "Find the hand in the whole frame": { l: actions.locate },
    "There, say that it has no hand": { x: actions.noHand },
  },
  Sequence: {
    "Previous or next frame": { ",": actions.back, ".": actions.forward },
    "Previous or next reference": { "[": () => stepMarked(-1), "]": () => stepMarked(1) },
    "The frame to annotate next": { n: () => go(status.next) },
    "Right or left hand": { f: actions.flip },
    "Solve all frames and write the dataset": { s: actions.solve },
    "This list": { "?": actions.help },
  },
};

document.title = `${project.title} · handmill`;
fill($("#name"), project.title);
fill($("#state"), el("span.muted", {}, "Making a first guess…"));
bindControls(KEYS, actions);
set($("#scene"), { onclick: (event) => idle(() => relocate(pointOf(event, $("#scene"))))() });
const linked = Number.parseInt(location.hash.slice(1));
await whileBusy(() =>
  open(linked >= 0 && linked < project.frames ? linked : (status.drafts[0] ?? status.next ?? 0)),
);
await watchSolving(false);
