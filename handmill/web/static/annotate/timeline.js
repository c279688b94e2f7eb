// The sequence as a strip: what is annotated, what is left, and how uncertain the solved frames are.

import { set } from "../dom.js";

const FULL_HEIGHT_MM = 12; // or more, so that nine frames in ten fit

export class Timeline {
  #shown = null;

  constructor(canvas, project, onpick) {
    Object.assign(this, { canvas, project });
    const pick = ({ offsetX, buttons }) =>
      buttons && onpick(Math.floor((offsetX / canvas.clientWidth) * project.frames));
    set(canvas, { onpointerdown: pick, onpointermove: pick });
    new ResizeObserver(() => this.#shown && this.show(...this.#shown)).observe(canvas);
  }

  show(overview, current) {
    this.#shown = [overview, current];
    const { canvas, project } = this;
    const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
    const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
    const [context, style, step] = [
      canvas.getContext("2d"),
      getComputedStyle(canvas),
      width / project.frames,
    ];
    const bars = (frames, colour, bottom, tall) => {
      context.fillStyle = style.getPropertyValue(colour);
      const wide = step > 5 ? step - 1 : Math.max(Math.ceil(step), devicePixelRatio);
      frames.forEach((frame, row) =>
        context.fillRect(Math.floor(frame * step), bottom * height, wide, -tall(row) * height),
      );
    };
    bars(overview.with_hand, "--raised", 1, () => 1);
    const { frames = [], uncertainty_mm = [], left_out = [] } = overview.solved ?? {};
    const usual_mm = uncertainty_mm.toSorted((a, b) => a - b)[Math.floor(0.9 * frames.length)] ?? 0;
    const full_mm = Math.max(FULL_HEIGHT_MM, usual_mm);
    bars(frames, "--bad", 0.68, (row) => 0.68 * Math.min(1, uncertainty_mm[row] / full_mm));
    bars(left_out, "--muted", 0.68, () => 0.68);
    bars(project.references, "--accent", 1, () => 0.28);
    bars(overview.drafts, "--warn", 1, () => 0.28);
    bars(overview.confirmed, "--good", 1, () => 0.28);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1.5 * devicePixelRatio });
    context.strokeRect(current * step, 1, Math.max(step - 1, 1), height - 2);
  }
}
