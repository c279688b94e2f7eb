// One frame's marks: the picture with its draggable joints, the list of joints, and the hand in 3D.
// Marks are in the frame's pixels, and the editor works in the crop's.

import { $, api, el, fill, latest } from "../dom.js";
import { JointEditor } from "../joints.js";
import { jointColour } from "../paint.js";
import { JOINT_NAMES, PARENTS } from "../skeleton.js";
import { Turntable } from "../turntable.js";

const BLANK = { pixel: null, visible: null, order: null };
const NEXT_ORDER = { null: "nearer", nearer: "farther", farther: null };
const ORDER_LABELS = { nearer: "near", farther: "far" };
const MOST_PROBLEMS = 3;

export class Sheet {
  frame = null;
  hand = null; // the server's latest answer, with the latest marks
  isLeft = false;
  #crop = null;
  #half = 0; // of the side of the part that is shown
  #unsaved = 0;
  #queue = Promise.resolve();
  #turntables = [new Turntable($("#front")), new Turntable($("#beside"))];
  editor = new JointEditor($("#editor"), {
    onselect: () => this.#draw(),
    onmove: (joint, point) => this.#try(this.frame, this.#with(joint, { pixel: this.#toFrame(point) })),
    ondrop: (joint, point) => this.#change(joint, { pixel: this.#toFrame(point) }),
    onclick: (point) =>
      this.editor.selected !== null && this.#change(this.editor.selected, { pixel: this.#toFrame(point) }),
  });

  /** `onchange(frame, marks)` hears what the marks were before each change, and `onsaved` when it is stored. */
  constructor(project, { onchange, onsaved }) {
    Object.assign(this, { project, onchange, onsaved });
    this.#turntables[1].turn(-Math.PI / 2, 0);
    addEventListener("beforeunload", (event) => this.#unsaved && event.preventDefault());
  }

  /** Requests go one at a time and in order, so that no change overtakes another. */
  request(path, body) {
    const answer = this.#queue.then(() => api(path, body));
    this.#queue = answer.catch(() => {});
    return answer;
  }

  async open(frame) {
    const found = await this.request(`/api/frames/${frame}`);
    [this.frame, this.hand, this.#crop] = [frame, found?.hand ?? null, found?.crop_from_frame];
    this.editor.selected = null;
    if (!found) return this.#draw();
    const side = this.project.crop_px;
    const image = `/api/frames/${frame}/crop.jpg?at=${this.#crop[0][2]},${this.#crop[1][2]}`;
    this.editor.show({ image, width: side, height: side, joints: this.#points() });
    this.#zoomTo(Math.max(0.39 * side, this.#reach() + 8));
    this.#draw();
  }

  /** The crop, as [x, y, width, height] in the frame. */
  get extent() {
    if (!this.#crop) return null;
    const side = this.project.crop_px;
    return [...this.#toFrame([0, 0]), side / this.#crop[0][0], side / this.#crop[1][1]];
  }

  async save(marks) {
    const { frame } = this;
    this.hand = { ...this.hand, marks };
    if (this.#reach() > this.#half) this.#zoomTo(this.project.crop_px / 2);
    this.#draw();
    this.#unsaved++;
    try {
      const hand = await this.request(`/api/frames/${frame}/marks`, marks);
      if (frame === this.frame && this.hand?.marks === marks) this.#show(hand);
    } catch (error) {
      throw new Error(`That change is not saved. ${error.message}`);
    } finally {
      this.#unsaved--;
    }
    await this.onsaved();
  }

  /** Resolves when all changes are stored and their solution is shown. */
  async settled() {
    await this.#queue;
    await new Promise((resolve) => setTimeout(resolve));
  }

  async confirm() {
    this.onchange(this.frame, this.hand.marks);
    this.#show(await this.request(`/api/frames/${this.frame}/confirm`, {}));
  }

  toggleVisible(joint = this.editor.selected) {
    if (joint === null) return;
    const [{ visible }, seems] = [this.hand.marks.joints[joint], this.hand.seems_visible[joint]];
    this.#change(joint, { visible: !(visible ?? seems) });
  }

  cycleOrder(joint = this.editor.selected) {
    if (joint) this.#change(joint, { order: NEXT_ORDER[this.hand.marks.joints[joint].order] });
  }

  release() {
    if (this.editor.selected !== null) this.#change(this.editor.selected, BLANK);
  }

  clear() {
    this.onchange(this.frame, this.hand.marks);
    this.save({ joints: JOINT_NAMES.map(() => BLANK), confirmed: false });
  }

  zoom() {
    const whole = this.project.crop_px / 2;
    this.#zoomTo(this.#half < whole ? whole : this.#reach() + 4);
  }

  #change(joint, changes) {
    this.onchange(this.frame, this.hand.marks);
    this.save(this.#with(joint, changes));
  }

  #with(joint, changes) {
    const { marks } = this.hand;
    return { ...marks, joints: marks.joints.with(joint, { ...marks.joints[joint], ...changes }) };
  }

  #try = latest(async (frame, marks) => {
    const stored = this.hand.marks;
    if (this.#unsaved || frame !== this.frame) return;
    const hand = await this.request(`/api/frames/${frame}/try`, marks);
    if (this.hand?.marks === stored) this.#show({ ...hand, marks: stored });
  });

  #show(hand) {
    this.hand = hand;
    this.#draw();
  }

  #toFrame(point) {
    const inCrop = point.map((value) => Math.max(0, Math.min(this.project.crop_px - 1, value)));
    return inCrop.map((value, axis) => (value - this.#crop[axis][2]) / this.#crop[axis][axis]);
  }

  #points() {
    const toCrop = (pixel) =>
      pixel.map((value, axis) => value * this.#crop[axis][axis] + this.#crop[axis][2]);
    return this.hand.pixels.map((pixel, joint) => toCrop(this.hand.marks.joints[joint].pixel ?? pixel));
  }

  /** How far from the crop's middle the joints go. */
  #reach() {
    return Math.max(
      ...this.#points()
        .flat()
        .map((value) => Math.abs(value - this.project.crop_px / 2)),
    );
  }

  #zoomTo(half) {
    const middle = this.project.crop_px / 2;
    this.#half = Math.min(middle, half);
    this.editor.show({ box: [middle - this.#half, middle - this.#half, 2 * this.#half] });
  }

  #draw() {
    const { hand, editor, isLeft } = this;
    const mesh = hand && { ...hand, faces: this.project.faces, isLeft, selected: editor.selected };
    for (const turntable of this.#turntables) turntable.show(mesh);
    const problems = hand?.contradictions ?? [];
    fill(
      $("#problems"),
      problems.slice(0, MOST_PROBLEMS).map(({ message }) => el("li", {}, message)),
    );
    if (!hand) return fill($("#joints"));
    const states = hand.marks.joints.map((mark, joint) => ({
      ...mark,
      isVisible: mark.visible ?? hand.seems_visible[joint],
      isWrong: problems.some((problem) => problem.joint === joint),
    }));
    editor.show({
      joints: this.#points(),
      classes: states.map(
        ({ pixel, isVisible, isWrong }) =>
          `${pixel ? "pinned" : ""} ${isVisible ? "" : "hidden"} ${isWrong ? "wrong" : ""}`,
      ),
      labels: states.map(({ order }) => ORDER_LABELS[order]),
    });
    fill(
      $("#joints"),
      states.map((state, joint) => this.#row(state, joint)),
    );
  }

  #row({ pixel, visible, order, isVisible, isWrong }, joint) {
    const toggle = (title, isSet, onclick, text) =>
      el("button", { title, onclick, tabindex: -1, "aria-pressed": String(isSet) }, text);
    const attributes = {
      "aria-current": String(joint === this.editor.selected),
      style: { "--colour": jointColour(joint) },
      onclick: () => this.editor.select(joint),
    };
    return el(
      pixel ? "div.joint.pinned" : "div.joint",
      attributes,
      el("i"),
      el(isWrong ? "span.clip.bad" : "span.clip", {}, JOINT_NAMES[joint]),
      toggle(
        "Visible or hidden (V). Grey is a guess.",
        visible !== null,
        () => this.toggleVisible(joint),
        isVisible ? "visible" : "hidden",
      ),
      joint > 0 &&
        toggle(
          `Nearer or farther than the ${JOINT_NAMES[PARENTS[joint]]} (D)`,
          order !== null,
          () => this.cycleOrder(joint),
          order ?? "any depth",
        ),
    );
  }
}
