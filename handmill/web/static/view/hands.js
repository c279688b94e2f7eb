// Hands fetched from the server and kept for a while, and their pictures.

import { api, el, fill, floatsOf, pictureOf, set } from "../dom.js";
import { paintMesh, paintSkeleton } from "../paint.js";
import { isUnsaved, verdictOf } from "./verdicts.js";

const A_REQUEST = 12;
const MOST_KEPT = 1500;
const CROP_PX = 256;

/** What is drawn over a crop. `faces` are the dataset's. */
export const overlay = { mesh: true, keypoints: false, faces: [] };

const requested = new Map();
const ready = new Map();

/** A hand if it has arrived. */
export const handAt = (id) => ready.get(id);

/** A promise for each hand. */
export function load(ids) {
  const missing = ids.filter((id) => !requested.has(id));
  for (let start = 0; start < missing.length; start += A_REQUEST) {
    const some = missing.slice(start, start + A_REQUEST);
    const answer = api("/api/hands", { ids: some });
    answer.catch(() => forget(some));
    some.forEach((id, at) => requested.set(id, answer.then((hands) => decoded(hands[at])).then(keep)));
  }
  const promises = ids.map((id) => requested.get(id));
  Promise.allSettled(promises); // a caller may read ahead, and await only some
  ids.forEach((id, at) => requested.delete(id) && requested.set(id, promises[at])); // the map is in order of use
  forget([...requested.keys()].slice(0, -MOST_KEPT));
  return promises;
}

/** Bring the verdicts of the kept hands up to date. Forget those that have other meshes now, or `all`. */
export async function renew(all) {
  const ids = [...requested.keys()];
  await Promise.allSettled(requested.values());
  const states = all ? [] : await api("/api/states", { ids });
  const same = states.filter((state) => ready.get(state.sample_id)?.fit === state.fit);
  const staying = new Set(same.map((state) => Object.assign(ready.get(state.sample_id), state).sample_id));
  forget(ids.filter((id) => !staying.has(id)));
}

function forget(ids) {
  for (const id of ids) {
    requested.delete(id);
    ready.delete(id);
  }
}

function keep(hand) {
  if (requested.has(hand.sample_id)) ready.set(hand.sample_id, hand);
  return hand;
}

export async function decoded(hand) {
  const points = (list) => list.map((point) => (point.includes(null) ? null : point));
  return {
    ...hand,
    picture: hand.image && (await pictureOf(hand.image)),
    vertices: hand.vertices && floatsOf(hand.vertices),
    keypoints: points(hand.keypoints),
    joints: points(hand.joints),
  };
}

/** The hand for a Turntable. A label's x and y are pixels and its z is to scale, so rays restore its shape. */
export function in3d({ vertices, camera, joints_3d, valid, is_left }) {
  if (!vertices) return valid ? { joints: joints_3d } : null;
  const unprojected = vertices.map((value, at) => {
    const axis = at % 3;
    return axis === 2 ? value : ((value - camera[axis][2]) / camera[axis][axis]) * vertices[at - axis + 2];
  });
  return { vertices: unprojected, faces: overlay.faces, isLeft: is_left };
}

/** Fill the canvas with the middle of the crop; `share` of it spans the canvas's shorter side. */
export function paintHand(canvas, hand, share, { mesh, keypoints } = overlay) {
  const density = Math.max(2, devicePixelRatio);
  const [width, height] = [canvas.clientWidth * density, canvas.clientHeight * density];
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  const [across, down] = hand.picture ? [hand.picture.width, hand.picture.height] : [CROP_PX, CROP_PX];
  const scale = Math.min(width / across, height / down) / share;
  const corner = [(width - scale * across) / 2, (height - scale * down) / 2, 0];
  const place = (value, axis) => (value + 0.5) * scale + corner[axis];
  context.imageSmoothingQuality = "high";
  if (hand.picture) context.drawImage(hand.picture, corner[0], corner[1], scale * across, scale * down);
  const skeleton = (points) =>
    paintSkeleton(
      context,
      points.map((point) => point?.map(place)),
      0.5 + Math.min(width, height) / 170,
    );
  if (mesh && hand.vertices) {
    const vertices = hand.vertices.map((value, at) => place(value, at % 3));
    paintMesh(context, vertices, overlay.faces, { isLeft: hand.is_left, opacity: keypoints ? 0.55 : 0.75 });
  }
  if (keypoints) skeleton(hand.keypoints);
  else if (mesh && !hand.vertices) skeleton(hand.valid ? hand.joints : hand.keypoints);
}

/** A small picture of a hand with its verdict, its origin and a note. */
export class Tile {
  #note;
  #marked = null;

  /** `note(hand)` gives a text for the hand as it is now. */
  constructor(attributes, note) {
    this.#note = note;
    this.canvas = el("canvas");
    this.badges = el("div");
    this.node = el("div.tile", attributes, this.canvas, this.badges);
  }

  show(hand, overlays = overlay) {
    this.hand = hand;
    paintHand(this.canvas, hand, 0.66, overlays);
    this.mark();
  }

  mark() {
    if (!this.hand) return;
    const { revised, sample_id } = this.hand;
    const [verdict, unsaved] = [verdictOf(this.hand), isUnsaved(this.hand)];
    const note = this.#note(this.hand);
    const state = { "data-verdict": verdict, "data-origin": this.hand.origin, "data-unsaved": unsaved };
    if (this.#marked === (this.#marked = JSON.stringify([state, note]))) return;
    set(this.node, { "data-id": sample_id, ...state });
    fill(
      this.badges,
      verdict && el("span.mark", {}, verdict === "accept" ? "✓" : "✕"),
      revised && el("span.origin", {}, revised),
      unsaved ? el("span.note.waiting", {}, "not saved") : note && el("span.note.clip", {}, note),
    );
  }
}
