// The screen on which a person moves a hand's joints. The server refits as they drag; Save makes it last.

import { arrows } from "../controls.js";
import { $, api, fill, keys, latest, set, toast } from "../dom.js";
import { JointEditor } from "../joints.js";
import { JOINT_NAMES } from "../skeleton.js";
import { Turntable } from "../turntable.js";
import { Tile, decoded, in3d, paintHand } from "./hands.js";
import { counted } from "./words.js";

const WITH_MESH = { mesh: true, keypoints: false };
const UNEDITED = { pins: {}, flipped: false }; // pins are in frame pixels, by joint
const HINT = "Drag the joints that are wrong. Tab picks one, arrows nudge it, Backspace releases it.";

export class Corrector {
  #hand = null;
  #edit = UNEDITED;
  #history = [];
  #isWarm = false;
  #turntable = new Turntable($("#refitted-3d"));
  #editor = new JointEditor($("#editor"), {
    onselect: (joint) => fill($("#joint-name"), joint === null ? HINT : `${JOINT_NAMES[joint]}. ${HINT}`),
    onmove: (joint, point) => this.#refit(this.#pinned(joint, point)),
    ondrop: (joint, point) => this.#apply(this.#pinned(joint, point)),
  });

  /** `onsave` gets the ids of the hands that may have changed. */
  constructor(onsave) {
    this.onsave = onsave;
    const nudge = (dx, dy) => this.#editor.nudge(dx, dy);
    const actions = {
      Escape: () => this.#close(),
      Enter: () => this.#save(),
      Tab: () => this.#editor.step(1),
      "shift+Tab": () => this.#editor.step(-1),
      Backspace: () => this.#release(this.#editor.selected),
      Delete: () => this.#release(this.#editor.selected),
      f: () => this.#apply({ ...this.#edit, flipped: !this.#edit.flipped }),
      z: () => this.#undo(),
      "ctrl+z": () => this.#undo(),
      ...arrows("", 1, nudge),
      ...arrows("shift+", 5, nudge),
    };
    keys(actions, () => this.isOpen);
    set($("#cancel"), { onclick: actions.Escape });
    set($("#save"), { onclick: actions.Enter });
    set($("#unpin"), { onclick: () => this.#apply(UNEDITED) });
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
    [this.#hand, this.#history, this.#edit] = [hand, [], hand.edit];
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
      api("/api/correction", { id: hand.sample_id, edit: { flipped: true } }).then(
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

  async #save() {
    const { sample_id: id } = this.#hand;
    if (!this.#history.length) return this.#close();
    const hands = await ask({ id, edit: this.#edit, save: true });
    this.#close();
    toast(
      hands.find((hand) => hand.sample_id === id).origin === "corrected"
        ? `Saved. ${spreadOf(hands)}.`
        : "The correction is taken back.",
    );
    this.onsave(
      hands.map((hand) => hand.sample_id),
      id,
    );
  }

  #show(hand) {
    const { pins } = this.#edit;
    const middle = [hand.picture.width / 2, hand.picture.height / 2];
    const joints = hand.joints.map((fitted, joint) =>
      joint in pins ? transformed(hand.to_crop, pins[joint]) : (fitted ?? hand.keypoints[joint] ?? middle),
    );
    const classes = joints.map((_, joint) => (joint in pins ? "pinned" : ""));
    this.#editor.show({ joints, classes, ghost: this.#hand.valid && this.#hand.joints });
    fill($("#side"), hand.is_left ? "Make it a right hand" : "Make it a left hand");
    paintHand($("#refitted"), hand, 0.75, WITH_MESH);
    this.#turntable.show(in3d(hand));
  }

  #showNeighbours(hands) {
    const tiles = hands.map(
      (hand) => new Tile({ "aria-selected": `${hand.sample_id === this.#hand.sample_id}` }),
    );
    fill(
      $("#neighbours"),
      tiles.map((tile) => tile.node),
    );
    hands.forEach((hand, at) => {
      const offset_s = hand.timestamp - this.#hand.timestamp;
      tiles[at].show(
        hand,
        offset_s ? `${offset_s > 0 ? "+" : ""}${+offset_s.toFixed(2)} s` : null,
        WITH_MESH,
      );
    });
    $("#neighbours [aria-selected=true]").scrollIntoView({ inline: "center" });
    fill($("#spread-title"), spreadOf(hands));
  }
}

function ask(correction) {
  $("#corrector").ariaBusy = "true";
  return api("/api/correction", correction).finally(() => ($("#corrector").ariaBusy = "false"));
}

function spreadOf(hands) {
  const moved = hands.filter((hand) => hand.origin === "propagated").length;
  return moved ? `${counted(moved, "neighbour")} changed too` : "No neighbour changed";
}

const transformed = (affine, [x, y]) => affine.map(([a, b, c]) => a * x + b * y + c);

function inverse([[a, b, c], [d, e, f]]) {
  return [
    [e, -b, b * f - c * e],
    [-d, a, c * d - a * f],
  ].map((row) => row.map((value) => value / (a * e - b * d)));
}
