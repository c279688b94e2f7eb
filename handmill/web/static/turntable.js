// Hands in 3D that the user turns by dragging and zooms with the wheel. A double click resets the view.

import { el } from "./dom.js";
import { paintMesh, paintSkeleton } from "./paint.js";

const RADIANS_A_PX = 0.012;

export class Turntable {
  #hands = [];
  #extent = null;
  #view = { yaw: 0, pitch: 0, zoom: 1 };

  /** Fills `parent`, which sets its size. */
  constructor(parent) {
    this.canvas = el("canvas.turntable", {
      "aria-label": "The hand in 3D. Drag to turn it.",
      onpointerdown: (event) => this.canvas.setPointerCapture(event.pointerId),
      onpointermove: (event) => {
        if (event.buttons) this.turn(-event.movementX * RADIANS_A_PX, event.movementY * RADIANS_A_PX);
      },
      onwheel: (event) => {
        event.preventDefault();
        this.#view.zoom = Math.min(4, Math.max(0.5, this.#view.zoom * Math.exp(-event.deltaY / 600)));
        this.#draw();
      },
      ondblclick: () => this.reset(),
    });
    parent.append(this.canvas);
    new ResizeObserver(() => this.#draw()).observe(this.canvas);
  }

  /**
   * `hand` is null or {vertices, faces, joints, isLeft, selected}, with a mesh, 21 joints or both.
   * Points are in camera space, in any unit, as nested lists or flat. The view stays as it was turned.
   */
  show(hand) {
    const points = hand?.vertices ?? hand?.joints;
    this.showAll(points ? [hand] : [], points);
  }

  /** Several hands, each perhaps with a `colour`, in a view that holds the points of `extent`. */
  showAll(hands, extent) {
    const flat = (values) => (Array.isArray(values) ? values.flat() : values);
    this.#extent = flat(extent);
    this.#hands = hands.map((hand) => ({
      ...hand,
      vertices: flat(hand.vertices),
      faces: flat(hand.faces),
      joints: flat(hand.joints),
    }));
    this.#draw();
  }

  turn(yaw, pitch) {
    this.#view.yaw += yaw;
    this.#view.pitch += pitch;
    this.#draw();
  }

  reset() {
    this.#view = { yaw: 0, pitch: 0, zoom: 1 };
    this.#draw();
  }

  #draw() {
    const { canvas } = this;
    const density = Math.max(2, devicePixelRatio); // the browser's downscaling smooths the edges
    canvas.width = canvas.clientWidth * density;
    canvas.height = canvas.clientHeight * density;
    if (!this.#hands.length) return;
    const context = canvas.getContext("2d");
    const place = this.#placer(this.#extent);
    const depth = ({ vertices, joints }) =>
      place(vertices ?? joints).reduce((sum, z, at) => sum + (at % 3 === 2) * z, 0);
    for (const { vertices, faces, joints, selected, ...look } of this.#hands.toSorted(
      (a, b) => depth(b) - depth(a),
    )) {
      if (vertices) paintMesh(context, place(vertices), faces, { ...look, opacity: joints ? 0.6 : 1 });
      if (!joints) continue;
      const placed = place(joints);
      const points = Array.from({ length: 21 }, (_, joint) => placed.subarray(3 * joint, 3 * joint + 2));
      paintSkeleton(context, points, 2.5 * density, selected);
    }
  }

  /** The map to canvas pixels that centres `points`, and fits them in however they are turned. */
  #placer(points) {
    const { width, height } = this.canvas;
    const centre = [0, 1, 2].map((axis) => {
      const values = points.filter((_, index) => index % 3 === axis);
      return (Math.min(...values) + Math.max(...values)) / 2;
    });
    const offset = (values, at) => centre.map((middle, axis) => values[at + axis] - middle);
    let radius = 0;
    for (let at = 0; at < points.length; at += 3)
      radius = Math.max(radius, Math.hypot(...offset(points, at)));
    const { yaw, pitch, zoom } = this.#view;
    const scale = (zoom * 0.47 * Math.min(width, height)) / radius;
    // Start along the camera's line of sight to the hand, so that it looks as it does in the picture.
    const sight = [
      -Math.atan2(centre[0], centre[2]),
      Math.atan2(centre[1], Math.hypot(centre[0], centre[2])),
    ];
    return (values) => {
      const placed = new Float32Array(values.length);
      for (let at = 0; at < values.length; at += 3) {
        const [x, y, z] = turned(turned(offset(values, at), ...sight), yaw, pitch);
        placed.set([width / 2 + scale * x, height / 2 + scale * y, scale * z], at);
      }
      return placed;
    };
  }
}

function turned([x, y, z], yaw, pitch) {
  const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
  return [
    x * Math.cos(yaw) + z * Math.sin(yaw),
    y * Math.cos(pitch) - depth * Math.sin(pitch),
    y * Math.sin(pitch) + depth * Math.cos(pitch),
  ];
}
