// The screen on which a person moves a hand's joints. The server refits as they drag; Save makes it last.

import { arrows, once } from "../controls.js";
import { $, api, fill, keys, latest, set, toast } from "../dom.js";
import { JointEditor } from "../joints.js";
import { outbox } from "../outbox.js";
import { JOINT_NAMES } from "../skeleton.js";
import { Turntable } from "../turntable.js";
import { Tile, decoded, in3d, load, paintHand } from "./hands.js";
import { verdictOf } from "./verdicts.js";
import { counted } from "./words.js";

const WITH_MESH = { mesh: true, keypoints: false };
const UNEDITED = { pins: {}, flipped: false, keeps_side: false, detached: false }; // pins are in frame pixels, by joint
const HINT = "Drag the joints that are wrong. Tab picks one, arrows nudge it, Backspace releases it.";

export class Corrector {
  #hand = null; // as it is stored
  #shown = null; // as the latest preview has it
  #saving = null;
  #edit = UNEDITED;
  #opened = UNEDITED;
  #history = [];
  #isWarm = false;
  #turntable = new Turntable($("#refitted-3d"));
  #editor = new JointEditor($("#editor"), {
    onselect: (joint) => fill($("#joint-name"), joint === null ? HINT : `${JOINT_NAMES[joint]}. ${HINT}`),
    onmove: (joint, point) => this.#refit(this.#pinned(joint, point)),
    ondrop: (joint, point) => this.#apply(this.#pinned(joint, point)),
  });

  constructor() {
    const nudge = (dx, dy) => this.#editor.nudge(dx, dy);
    const actions = {
      Escape: () => this.#close(),
      Enter: once(() => this.#save()),
      Tab: () => this.#editor.step(1),
      "shift+Tab": () => this.#editor.step(-1),
      Backspace: () => this.#release(this.#editor.selected),
      Delete: () => this.#release(this.#editor.selected),
      f: () => this.#flip(),
      z: () => this.#undo(),
      "ctrl+z": () => this.#undo(),
      ...arrows("", 1, nudge),
      ...arrows("shift+", 5, nudge),
    };
    keys(actions, () => this.isOpen);
    set($("#cancel"), { onclick: actions.Escape });
    set($("#save"), { onclick: actions.Enter });
    set($("#unpin"), { onclick: once(() => this.#startOver()) });
    set($("#flip"), { onclick: actions.f });
    addEventListener(
      "beforeunload",
      (event) => this.isOpen && this.#history.length && event.preventDefault(),
    );
  }

  get isOpen() {
    return this.#hand !== null;
  }

  open(hand) {
    if (!hand.can_correct || !hand.picture)
      return toast("Correcting needs a colour picture and the hand model.");
    // A copy, so that what another tab does meanwhile never counts as seen. This page's own changes do.
    const [id, own] = [hand.sample_id, { ...hand, verdict: verdictOf(hand) }];
    const waiting = outbox.pending.filter(({ seen }) => id in seen);
    waiting.at(-1)?.done?.then((isSaved) => isSaved && (own.revision = waiting.at(-1).seen[id]));
    this.#edit = waiting.findLast(({ body }) => body.edit)?.body.edit ?? hand.edit;
    [this.#hand, this.#shown, this.#history, this.#opened, this.#saving] = [own, own, [], this.#edit, null];
    this.#editor.reset();
    $("#corrector").hidden = false;
    const { width, height } = hand.picture;
    this.#editor.show({
      image: hand.image,
      width,
      height,
      box: [0.06 * width, 0.06 * height, 0.88 * width],
      joints: [],
    });
    this.#editor.select(null);
    this.#show(hand);
    fill($("#neighbours"));
    fill($("#spread-title"), "Loading the track");
    // The solver loads when it first has work, which should not be in the middle of a drag.
    if (!this.#isWarm)
      api("/api/preview", { id: hand.sample_id, edit: { flipped: true } }).then(
        () => (this.#isWarm = true),
        () => {},
      );
    this.#refit(this.#edit);
  }

  #close() {
    this.#hand = null;
    $("#corrector").hidden = true;
  }

  #pinned(joint, point) {
    return {
      ...this.#edit,
      pins: { ...this.#edit.pins, [joint]: transformed(inverse(this.#hand.to_crop), point) },
    };
  }

  #apply(edit) {
    this.#history.push(this.#edit);
    this.#refit((this.#edit = edit));
  }

  /** The side is stated, so that it holds against a neighbour's. Changing it back says nothing again. */
  #flip() {
    const [edit, stored] = [this.#edit, this.#hand];
    const hasSide = edit.flipped || edit.keeps_side;
    const flipped = hasSide ? !edit.flipped : this.#shown.is_left === stored.detected_left;
    const isBack = hasSide && !edit.detached && flipped === (stored.is_left !== stored.detected_left);
    const side = isBack ? this.#opened : { flipped, keeps_side: !flipped };
    this.#apply({ ...edit, flipped: side.flipped, keeps_side: side.keeps_side });
  }

  /** First the hand's own edit goes, and then what has spread to it. Once more lets that in again. */
  #startOver() {
    const isFollowing = !corrects(this.#edit) && !this.#edit.detached;
    this.#apply({ ...UNEDITED, detached: isFollowing });
  }

  #release(joint) {
    const { [joint]: released, ...pins } = this.#edit.pins;
    if (released) this.#apply({ ...this.#edit, pins });
  }

  #undo() {
    if (this.#history.length) this.#refit((this.#edit = this.#history.pop()));
  }

  #refit = latest(async (edit) => {
    const own = this.#hand;
    if (!own) return;
    const answer = await ask({ id: own.sample_id, edit });
    const hands = await Promise.all(answer.map(decoded));
    if (own !== this.#hand) return;
    this.#show(hands.find((hand) => hand.sample_id === own.sample_id));
    this.#showNeighbours(hands);
  });

  /** The screen stays until the edit is saved. If that is refused, the edit is kept, over what is stored now. */
  async #save() {
    const [hand, edit] = [this.#hand, this.#edit];
    const id = hand.sample_id;
    if (this.#saving === edit) return;
    if (!this.#history.length || (isSame(edit, this.#opened) && !corrects(edit))) return this.#close();
    const { done } = outbox.give({
      label: `the correction of ${id}`,
      path: "/api/correction",
      body: { id, edit, ...(corrects(edit) && { verdicts: { [id]: "accept" } }) },
      inverse: { id, edit: this.#opened, verdicts: { [id]: verdictOf(hand) } },
      seen: { [id]: hand.revision },
      about: id,
    });
    const opened = this.#opened;
    [this.#saving, this.#opened] = [edit, edit];
    const [isSaved, now] = [await done, await load([id])[0]];
    if (isSaved) toast(resultOf(now));
    if (this.#hand?.sample_id !== id) return;
    if (isSaved && edit === this.#edit) return this.#close();
    [this.#hand, this.#saving] = [{ ...now }, null];
    if (isSaved) return;
    this.#opened = now.edit;
    this.#apply(merged(opened, this.#edit, now.edit));
  }

  #show(hand) {
    const { pins } = this.#edit;
    const middle = [hand.picture.width / 2, hand.picture.height / 2];
    const joints = hand.joints.map((fitted, joint) =>
      joint in pins ? transformed(hand.to_crop, pins[joint]) : (fitted ?? hand.keypoints[joint] ?? middle),
    );
    const classes = joints.map((_, joint) => (joint in pins ? "pinned" : ""));
    this.#editor.show({ joints, classes, ghost: this.#hand.valid && this.#hand.joints });
    const isDetached = this.#edit.detached && !corrects(this.#edit);
    fill($("#unpin"), isDetached ? "Follow the neighbours" : "Start over");
    $("#unpin").disabled = !(isDetached || corrects(this.#edit) || hand.revised === "propagated");
    this.#shown = hand;
    fill($("#side"), hand.is_left ? "Make it a right hand" : "Make it a left hand");
    paintHand($("#refitted"), hand, 0.75, WITH_MESH);
    this.#turntable.show(in3d(hand));
  }

  #showNeighbours(hands) {
    const offset = (hand) => {
      const offset_s = hand.timestamp - this.#hand.timestamp;
      return offset_s !== 0 && `${offset_s > 0 ? "+" : ""}${+offset_s.toFixed(2)} s`;
    };
    const isOwn = (hand) => hand.sample_id === this.#hand.sample_id;
    const tiles = hands.map((hand) => new Tile({ "aria-selected": `${isOwn(hand)}` }, offset));
    fill(
      $("#neighbours"),
      tiles.map((tile) => tile.node),
    );
    hands.forEach((hand, at) => tiles[at].show(hand, WITH_MESH));
    $("#neighbours [aria-selected=true]").scrollIntoView({ inline: "center" });
    fill($("#spread-title"), spreadOf(hands.filter((hand) => !isOwn(hand))));
  }
}

function ask(correction) {
  $("#corrector").ariaBusy = "true";
  return api("/api/preview", correction).finally(() => ($("#corrector").ariaBusy = "false"));
}

const corrects = ({ pins, flipped, keeps_side }) => Object.keys(pins).length > 0 || flipped || keeps_side;
const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** What `mine` has changed since `base`, over `theirs`. */
function merged(base, mine, theirs) {
  const over = (base, mine, theirs) =>
    Object.keys({ ...mine, ...theirs })
      .map((key) => [key, isSame(mine[key], base[key]) ? theirs[key] : mine[key]])
      .filter(([, value]) => value !== undefined);
  const pins = Object.fromEntries(over(base.pins, mine.pins, theirs.pins));
  return { ...Object.fromEntries(over(base, mine, theirs)), pins };
}

function spreadOf(neighbours) {
  const moved = neighbours.filter((hand) => hand.is_changed).length;
  const staying = neighbours.filter(
    (hand) => hand.verdict === "accept" && hand.revised !== "corrected",
  ).length;
  const changes = moved ? `${counted(moved, "neighbour")} changed too` : "No neighbour changed";
  return staying ? `${changes}; ${counted(staying, "accepted hand")} cannot change` : changes;
}

function resultOf({ revised, edit }) {
  if (revised === "corrected") return "Saved. Z undoes it.";
  if (revised) return "Saved: the hand follows its neighbours' corrections.";
  return `Saved: the hand has its uncorrected fit${edit.detached ? ", whatever its neighbours do" : ""}.`;
}

const transformed = (affine, [x, y]) => affine.map(([a, b, c]) => a * x + b * y + c);

function inverse([[a, b, c], [d, e, f]]) {
  return [
    [e, -b, b * f - c * e],
    [-d, a, c * d - a * f],
  ].map((row) => row.map((value) => value / (a * e - b * d)));
}
