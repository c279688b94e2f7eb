// What the player draws: a frame with its hands, the same hands in 3D, and both hands' lanes in time.

import { $, fill, set } from "../dom.js";
import { LEFT, RIGHT, paintMesh, paintSkeleton } from "../paint.js";
import { Turntable } from "../turntable.js";

const [ABSENT, SEEN, FILLED] = [0, 1, 2];
const WORDS = ["absent", "seen", "filled in"];
const AMBER = [237, 189, 98];
const PICTURE_PX = 960;

export class Stage {
  turntable = new Turntable($("#turntable"));
  showsMesh = true;
  #lanes = document.createElement("canvas");
  #laned = null;

  /** `faces` are the dataset's. */
  constructor(faces) {
    this.faces = faces;
  }

  show(reel, row, frame) {
    const states = reel.state[row];
    const hands = [0, 1]
      .filter((side) => states[side] !== ABSENT)
      .map((side) => ({
        isLeft: side === 0,
        colour: states[side] === FILLED ? AMBER : undefined,
        faces: this.faces,
        depth: frame.joints[side][9][2],
        ...(frame.meshes && this.showsMesh
          ? { vertices: frame.meshes[side] }
          : { joints: frame.joints[side] }),
      }));
    this.#paintFrame(reel, frame.picture, hands);
    this.turntable.showAll(hands, reel.extent);
    this.#paintTimeline(reel, row);
    ["Left", "Right"].forEach((name, side) => {
      const doubt = states[side] === ABSENT ? "" : ` ±${Math.round(frame.uncertainty_mm[side])} mm`;
      const tone = { [ABSENT]: "muted", [FILLED]: "warn" }[states[side]];
      fill(set($(`#${name.toLowerCase()}`), { class: tone }), `${name}: ${WORDS[states[side]]}${doubt}`);
    });
    fill($("#clock"), `${reel.timestamp[row].toFixed(2)} s · frame ${reel.frame_index[row]}`);
    fill($("#text"), reel.episodes.find(({ start, stop }) => start <= row && row < stop)?.text);
    set($("#stage"), { "data-frame": reel.frame_index[row] });
  }

  #paintFrame({ K, width, height }, picture, hands) {
    const scale = PICTURE_PX / Math.max(width, height);
    const canvas = Object.assign($("#picture"), { width: width * scale, height: height * scale });
    const context = canvas.getContext("2d");
    if (picture) context.drawImage(picture, 0, 0, canvas.width, canvas.height);
    const pixel = (value, axis, z) => ((K[axis][axis] * value) / z + K[axis][2] + 0.5) * scale;
    for (const { vertices, joints, depth, ...look } of hands.toSorted((a, b) => b.depth - a.depth)) {
      const projected = (value, at, all) =>
        at % 3 === 2 ? (value * K[0][0] * scale) / depth : pixel(value, at % 3, all[at - (at % 3) + 2]);
      if (vertices) paintMesh(context, vertices.map(projected), this.faces, { ...look, opacity: 0.75 });
      else
        paintSkeleton(
          context,
          joints.map((joint) => joint.map(projected)),
          2,
        );
    }
  }

  #paintTimeline(reel, row) {
    const canvas = $("#timeline");
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
    if (!width) return;
    if (this.#laned !== reel || this.#lanes.width !== Math.floor(width))
      this.#paintLanes(reel, width, height);
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    context.drawImage(this.#lanes, 0, 0);
    context.fillStyle = "#fff";
    context.fillRect(((row + 0.5) / reel.length) * width - 1, 0, 2, height);
  }

  /** Gaps are painted last and a pixel wide at least, so that none is lost in a long sequence. */
  #paintLanes(reel, width, height) {
    const context = Object.assign(this.#lanes, { width, height }).getContext("2d");
    const x = (row) => Math.floor((row / reel.length) * width);
    const bar = (lane, start, stop, colour, inset = 0) => {
      context.fillStyle = colour;
      context.fillRect(
        x(start),
        (lane * height) / 3 + 2,
        Math.max(1, x(stop) - x(start) - inset),
        height / 3 - 4,
      );
    };
    [LEFT, RIGHT].forEach((colour, side) => {
      bar(side, 0, reel.length, `rgb(${colour})`);
      reel.state.forEach((states, row) => {
        if (states[side] !== SEEN)
          bar(side, row, row + 1, states[side] === FILLED ? `rgb(${AMBER})` : "#101216");
      });
    });
    for (const { start, stop, text } of reel.episodes) bar(2, start, stop, text ? "#6b7488" : "#3a4250", 2);
    this.#laned = reel;
  }
}
