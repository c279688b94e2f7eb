// The sequence player: the list, the clock, and the actions behind keys and buttons.

import { bindControls } from "../controls.js";
import { $, api, el, fill, latest, set, toast } from "../dom.js";
import { Reel } from "./reel.js";
import { Stage } from "./stage.js";

const FOCAL_ORIGINS = { user: "given", motion: "from the camera's motion", guess: "a guess" };
const CAMERAS = { fixed: "Fixed camera", moving: "Moving camera", unknown: "Camera unknown" };
const LONGEST_WAIT_S = 0.2; // the clock stops while frames are fetched

const dataset = await api("/api/dataset");
const stage = new Stage(dataset.faces);
let [chosen, sequences, reel, row, playing] = [{}, [], null, 0, null];

const show = latest(async () => {
  const [shown, at] = [reel, row];
  const frame = await shown?.frame(at).catch((error) => {
    setPlaying(null);
    throw error;
  });
  if (frame && shown === reel) stage.show(shown, at, frame);
});

function seek(to) {
  if (reel) row = Math.min(reel.length - 1, Math.max(0, to));
  return show();
}

function setPlaying(run) {
  playing = run;
  fill($("#play"), run ? "Pause" : "Play");
}

/** Frames are dropped if drawing cannot keep up, so that the speed stays real. */
async function play() {
  if (playing || !reel) return setPlaying(null);
  const run = {};
  setPlaying(run);
  if (row === reel.length - 1) await seek(0);
  let [seconds, then] = [reel.timestamp[row], performance.now()];
  while (playing === run && row < reel.length - 1) {
    await new Promise(requestAnimationFrame);
    if (playing !== run) return;
    const now = performance.now();
    if (reel.rowAt(seconds) !== row) seconds = reel.timestamp[row]; // the user has moved
    seconds += Math.min((now - then) / 1000, LONGEST_WAIT_S) * $("#speed").value;
    then = now;
    if (reel.rowAt(seconds) !== row) await seek(reel.rowAt(seconds));
  }
  if (playing === run) setPlaying(null);
}

const open = latest(async (source, shot, person, seconds = 0) => {
  setPlaying(null);
  if (source !== chosen.source) sequences = await api("/api/motion/sequences", { source });
  const own =
    sequences.find((each) => each.shot === shot && each.person === person) ??
    sequences.find(({ times_s }) => seconds <= times_s[1]) ??
    sequences[0];
  chosen = { source, shot: own.shot, person: own.person };
  reel = new Reel(chosen, await api("/api/motion/timeline", chosen));
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  const focal = `focal length ${Math.round(reel.K[0][0])} px (${FOCAL_ORIGINS[reel.focal_origin] ?? "stored"})`;
  const crops = reel.has_footage ? "" : " · the video is not here, so its crops are shown";
  fill($("#facts"), `${CAMERAS[reel.camera]} · ${focal}${crops}`);
  await Promise.all([list(), seek(reel.rowAt(seconds))]);
});

const list = latest(async () => {
  const { sources, more } = await api("/api/motion/sources", { title: $("#title").value });
  const line = (name, isChosen, onclick, text, note) =>
    el(
      name,
      { "aria-pressed": `${isChosen}`, onclick },
      el("span.grow.clip", {}, text),
      el("span.muted", {}, note),
    );
  const ofSequence = ({ shot, person, times_s }) =>
    line(
      "button.sequence",
      shot === chosen.shot && person === chosen.person,
      () => open(chosen.source, shot, person),
      `Shot ${shot}, person ${person}`,
      `${times_s.map((time) => time.toFixed(1)).join("–")} s`,
    );
  const ofSource = ({ id, title, sequences: count }) => [
    line("button", false, () => open(id), title, `${count}`),
    id === chosen.source && sequences.map(ofSequence),
  ];
  const note = more ? `${more} more: search for them.` : !sources.length && "No sequences.";
  fill($("#sources"), sources.map(ofSource), note && el("p.muted", {}, note));
  if (!chosen.source && !location.hash && sources.length) open(sources[0].id);
});

function step(rows) {
  setPlaying(null);
  seek(row + rows);
}

/** Go to the next frame, in one direction, at which a hand stops being seen. */
function toGap(direction) {
  const starts = (at) =>
    reel.state[at].some((state, side) => state !== 1 && (reel.state[at - 1]?.[side] ?? 1) === 1);
  for (let at = row + direction; reel?.state[at]; at += direction) if (starts(at)) return step(at - row);
  toast("No further gap.");
}

function toSequence(direction) {
  const at = sequences.findIndex(({ shot, person }) => shot === chosen.shot && person === chosen.person);
  const next = sequences[at + direction];
  if (next) open(chosen.source, next.shot, next.person);
}

const actions = {
  play,
  mesh: () => {
    set($("#mesh"), { "aria-pressed": `${(stage.showsMesh = !stage.showsMesh)}` });
    show();
  },
  help: () => $("#help").showModal(),
};
const turn = (yaw) => () => stage.turntable.turn(yaw, 0);
const keys = {
  "Play or pause": { " ": play },
  "Step by a frame": { ArrowLeft: () => step(-1), ArrowRight: () => step(1) },
  "First or last frame": { Home: () => step(-Infinity), End: () => step(Infinity) },
  "Next or previous gap": { g: () => toGap(1), "shift+g": () => toGap(-1) },
  "Previous or next sequence": { ArrowUp: () => toSequence(-1), ArrowDown: () => toSequence(1) },
  "Meshes or skeletons": { m: actions.mesh },
  "Turn the hands, or reset them": { 0: () => stage.turntable.reset(), "[": turn(0.3), "]": turn(-0.3) },
  "This list": { "?": actions.help },
};

function scrub(event) {
  if (event.type === "pointerdown") event.target.setPointerCapture(event.pointerId);
  if (event.buttons && reel) seek(Math.floor((event.offsetX / event.target.clientWidth) * reel.length));
}

bindControls({ Keys: keys }, actions);
set($("#timeline"), { onpointerdown: scrub, onpointermove: scrub });
set($("#title"), { oninput: () => list() });
addEventListener("resize", () => show());
if (dataset.notice) toast(dataset.notice, true);
const address = new URLSearchParams(location.hash.slice(1));
const numbers = ["shot", "person", "time"].map((name) =>
  address.has(name) ? Number(address.get(name)) : undefined,
);
if (address.has("source")) open(address.get("source"), ...numbers);
list();
