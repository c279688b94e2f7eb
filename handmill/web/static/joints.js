// A picture with 21 joints that the user drags. Positions are in the picture's pixels, with (0, 0) the
// centre of the top-left one.

import { fill, pointOf, set, svg } from "./dom.js";
import { jointColour } from "./paint.js";
import { JOINT_NAMES, PARENTS } from "./skeleton.js";

const REACH = 0.06; // how near a press must be to grab a joint, as a share of the picture's side

export class JointEditor {
  joints = [];
  selected = null;
  #options = {};
  #drag = null;

  /**
   * Fills `parent`, which sets its size. The handlers are onselect(joint), onmove(joint, point) during a
   * drag, ondrop(joint, point) after a drag or a nudge, and onclick(point, event) away from every joint.
   */
  constructor(parent, handlers = {}) {
    this.handlers = handlers;
    this.picture = svg("image");
    this.marks = svg("g");
    const events = {
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onlostpointercapture: () => this.#release(),
    };
    this.node = svg("svg.joint-editor", events, this.picture, this.marks);
    parent.append(this.node);
  }

  /**
   * Sets any of: image (a URL), width and height; box ([x, y, side], the part to show); joints (21 x [x, y]);
   * classes (for each joint "", "hidden", "pinned" or "wrong"); labels (a short text beside each joint);
   * ghost (21 x [x, y], drawn faintly).
   */
  show({ joints, ...options }) {
    if (joints) {
      const held = this.#drag && this.joints[this.selected];
      this.joints = joints.map((point, joint) => (held && joint === this.selected ? held : [...point]));
    }
    const { image, width, height, box } = Object.assign(this.#options, options);
    set(this.picture, { x: -0.5, y: -0.5, width, height });
    if (this.picture.getAttribute("href") !== image) set(this.picture, { href: image });
    set(this.node, { viewBox: (box ? [...box, box[2]] : [-0.5, -0.5, width, height]).join(" ") });
    this.#draw();
  }

  select(joint) {
    if (this.#drag && this.#drag.joint !== joint) return;
    this.selected = joint;
    this.#draw();
    this.handlers.onselect?.(joint);
  }

  /** Let go of the selected joint, even in the middle of a drag. */
  reset() {
    [this.#drag, this.selected] = [null, null];
  }

  /** Select the next joint, or with -1 the one before. */
  step(by) {
    this.select(((this.selected ?? -Math.max(by, 0)) + by + 21) % 21);
  }

  nudge(dx, dy) {
    if (this.selected === null) return;
    const [x, y] = this.joints[this.selected];
    this.joints[this.selected] = [x + dx, y + dy];
    this.#draw();
    this.handlers.ondrop?.(this.selected, this.joints[this.selected]);
  }

  get #side() {
    return this.#options.box?.[2] ?? Math.max(this.#options.width, this.#options.height);
  }

  #press(event) {
    if (event.button) return;
    const [x, y] = pointOf(event, this.node);
    // The selected joint wins a near tie, so that one under another can be chosen by key and then dragged.
    const gaps = this.joints.map(
      ([u, v], joint) => Math.hypot(u - x, v - y) / this.#side - 0.012 * (joint === this.selected),
    );
    const joint = gaps.indexOf(Math.min(...gaps));
    if (!(gaps[joint] < REACH)) return this.handlers.onclick?.([x, y], event);
    this.#drag = { joint, grip: [this.joints[joint][0] - x, this.joints[joint][1] - y], hasMoved: false };
    this.node.setPointerCapture(event.pointerId);
    this.select(joint);
  }

  #move(event) {
    if (!this.#drag) return;
    const point = pointOf(event, this.node).map((value, axis) => value + this.#drag.grip[axis]);
    if (point.every((value, axis) => Math.abs(value - this.joints[this.selected][axis]) < 1e-3)) return;
    this.#drag.hasMoved = true;
    this.joints[this.selected] = point;
    this.#draw();
    this.handlers.onmove?.(this.selected, point);
  }

  #release() {
    const hasMoved = this.#drag?.hasMoved;
    this.#drag = null;
    if (hasMoved) this.handlers.ondrop?.(this.selected, this.joints[this.selected]);
  }

  #draw() {
    const { classes = [], labels = [], ghost } = this.#options;
    const radius = this.#side / 110;
    const bones = (name, points) =>
      points.slice(1).map(([x2, y2], index) => {
        const [x1, y1] = points[PARENTS[index + 1]];
        return svg(name, { x1, y1, x2, y2, stroke: jointColour(index + 1) });
      });
    const dots = this.joints.map(([cx, cy], joint) => {
      const state = `${classes[joint] ?? ""} ${joint === this.selected ? "selected" : ""}`;
      const attributes = { cx, cy, r: radius, fill: jointColour(joint), class: state, "data-joint": joint };
      return [
        svg("circle", attributes, svg("title", {}, JOINT_NAMES[joint])),
        labels[joint]
          ? svg("text", { x: cx + 1.6 * radius, y: cy - radius, "font-size": 3 * radius }, labels[joint])
          : null,
      ];
    });
    fill(this.marks, ghost && bones("line.ghost", ghost), bones("line", this.joints), dots);
  }
}
