// One frame's marks: the picture with its draggable joints, the list of joints, and the hand in 3D.
// Marks are in the frame's pixels, and the editor works in the crop's.

import { $, api, el, fill, latest, set, toast } from "../dom.js";
import { JointEditor } from "../joints.js";
import { outbox } from "../outbox.js";
import { jointColour } from "../paint.js";
import { JOINT_NAMES, PARENTS } from "../skeleton.js";
import { Turntable } from "../turntable.js";

const BLANK = { pixel: null, visible: null, order: null };
const NEXT_ORDER = { null: "nearer", nearer: "farther", farther: null };
const ORDER_LABELS = { nearer: "near", farther: "far" };
const MOST_PROBLEMS = 3;

export class Sheet {
  frame = null;
  stored = null; // the server's answer for this frame
  isLeft = false;
  #isInColour;
  #tried = null; // the hand during a drag, and until that is saved
  #half = 0; // of the side of the part that is shown
  #turntables = [new Turntable($("#front")), new Turntable($("#beside"))];
  editor = new JointEditor($("#editor"), {
    onselect: () => this.draw(),
    onmove: (joint, point) => this.#try(this.stored, this.#with(joint, { pixel: this.#toFrame(point) })),
    ondrop: (joint, point) => this.#change(joint, { pixel: this.#toFrame(point) }),
    onclick: (point) =>
      this.editor.selected !== null && this.#change(this.editor.selected, { pixel: this.#toFrame(point) }),
  });

  constructor(project) {
    [this.project, this.#isInColour] = [project, project.has_colour];
    const onerror = () => this.#isInColour && toast("The colour frames are no longer where they were.", true);
    set(this.editor.picture, { onerror });
    this.#turntables[1].turn(-Math.PI / 2, 0);
  }

  /** The hand on show, with the marks as they will be when all is saved. */
  get hand() {
    const hand = this.#tried ?? this.stored?.hand;
    return hand ? { ...hand, marks: this.#latest.marks } : null;
  }

  /** Show a frame as the server has just given it. */
  show(frame, stored) {
    const isSame = frame === this.frame && stored.crop_key === this.stored.crop_key;
    [this.frame, this.stored, this.#tried] = [frame, stored, null];
    if (!isSame) this.editor.reset();
    if (stored.hand && !isSame) {
      const side = this.project.crop_px;
      this.editor.show({ image: this.#image, width: side, height: side, joints: this.#points() });
      this.#zoomTo(Math.max(0.39 * side, this.#reach() + 8));
    }
    this.draw();
  }

  /** Switch between the depth and the colour frame. Returns whether that is on show now. */
  toggleColour() {
    this.#isInColour = !this.#isInColour;
    this.editor.show({ image: this.#image });
    return this.#isInColour;
  }

  get #image() {
    return `/api/frames/${this.frame}/${this.#isInColour ? "colour" : "crop"}.jpg?at=${this.stored.crop_key}`;
  }

  get #crop() {
    return this.stored?.crop_from_frame;
  }

  get #path() {
    return `/api/frames/${this.frame}/marks`;
  }

  /** The request that gives the marks on show. Those that are stored need no second check. */
  get #latest() {
    const change = outbox.pending.findLast(({ path }) => path === this.#path);
    return change?.body ?? { marks: this.stored.hand.marks, insist: true };
  }

  /** The crop, as [x, y, width, height] in the frame. */
  get extent() {
    if (!this.#crop) return null;
    const side = this.project.crop_px;
    return [...this.#toFrame([0, 0]), side / this.#crop[0][0], side / this.#crop[1][1]];
  }

  /** Accept the frame as it is shown: joints that were not dragged are marked where they lie. */
  confirm() {
    const { marks, pixels, seems_visible } = this.hand;
    // A guess that the joint is hidden is kept, since it makes the joint's place count for less.
    const joints = marks.joints.map(({ pixel, visible, order }, joint) => {
      return {
        pixel: pixel ?? pixels[joint],
        visible: visible ?? (seems_visible[joint] ? null : false),
        order,
      };
    });
    return this.#give("the confirmation", { marks: { joints, confirmed: true }, insist: true });
  }

  #give(what, body) {
    const item = `frame ${this.frame}`;
    const seen = { [item]: this.stored.revisions[item] };
    return outbox.give({
      label: `${what} of ${item}`,
      path: this.#path,
      body,
      inverse: this.#latest,
      seen,
      about: this.frame,
    });
  }

  async #save(marks) {
    const { frame } = this;
    const isSaved = await this.#give("the marks", { marks }).done;
    if (isSaved && marks.confirmed && frame === this.frame && !this.hand?.marks.confirmed)
      toast(
        "These marks cannot all hold, so the frame is no longer confirmed. Mend them, or undo with Z.",
        true,
      );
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
    this.#save({ joints: JOINT_NAMES.map(() => BLANK), confirmed: false });
  }

  zoom() {
    const whole = this.project.crop_px / 2;
    this.#zoomTo(this.#half < whole ? whole : this.#reach() + 4);
  }

  #change(joint, changes) {
    this.#save(this.#with(joint, changes));
  }

  #with(joint, changes) {
    const { marks } = this.hand;
    return { ...marks, joints: marks.joints.with(joint, { ...marks.joints[joint], ...changes }) };
  }

  #try = latest(async (stored, marks) => {
    if (outbox.unsaved.length || stored !== this.stored) return;
    const hand = await api(`/api/frames/${this.frame}/try`, marks).catch(() => null); // the drop will tell
    if (stored !== this.stored) return;
    this.#tried = hand;
    this.draw();
  });

  #toFrame(point) {
    const inCrop = point.map((value) => Math.max(0, Math.min(this.project.crop_px - 1, value)));
    return inCrop.map((value, axis) => (value - this.#crop[axis][2]) / this.#crop[axis][axis]);
  }

  #points() {
    const toCrop = (pixel) =>
      pixel.map((value, axis) => value * this.#crop[axis][axis] + this.#crop[axis][2]);
    const { pixels, marks } = this.hand;
    return pixels.map((pixel, joint) => toCrop(marks.joints[joint].pixel ?? pixel));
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

  draw() {
    const { hand, editor, isLeft } = this;
    if (hand && !this.#tried && this.#reach() > this.#half) this.#zoomTo(this.project.crop_px / 2);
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
