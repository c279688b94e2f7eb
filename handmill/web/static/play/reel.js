// One sequence's frames, fetched a stretch at a time and kept only near the one on show.

import { api, floatsOf, pictureOf } from "../dom.js";

const A_REQUEST = 45;
const AHEAD = 2;

export class Reel {
  #chosen;
  #stretches = new Map();

  /** `chosen` is {source, shot, person}. */
  constructor(chosen, timeline) {
    this.#chosen = chosen;
    Object.assign(this, timeline, { length: timeline.timestamp.length });
  }

  async frame(row) {
    const own = Math.floor(row / A_REQUEST);
    for (const number of this.#stretches.keys())
      if (number < own - 1 || number > own + AHEAD) this.#stretches.delete(number);
    const frames = await this.#stretch(own);
    this.#readAhead(own).catch(() => {}); // the failure shows when its frames are wanted
    return frames[row % A_REQUEST];
  }

  /** The row that is on screen at this time. */
  rowAt(seconds) {
    let [low, high] = [0, this.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.timestamp[middle] <= seconds) low = middle;
      else high = middle;
    }
    return low;
  }

  async #readAhead(own) {
    for (let number = own + 1; number <= own + AHEAD && number * A_REQUEST < this.length; number++)
      await this.#stretch(number);
  }

  #stretch(number) {
    if (!this.#stretches.has(number)) {
      const wanted = { ...this.#chosen, start: number * A_REQUEST, size: A_REQUEST };
      const frames = api("/api/motion/frames", wanted).then((each) => Promise.all(each.map(decoded)));
      frames.catch(() => this.#stretches.delete(number));
      this.#stretches.set(number, frames);
    }
    return this.#stretches.get(number);
  }
}

async function decoded({ image, vertices, ...rest }) {
  const both = vertices && floatsOf(vertices);
  const meshes = both && [both.subarray(0, both.length / 2), both.subarray(both.length / 2)];
  return { ...rest, meshes, picture: await pictureOf(image) };
}
