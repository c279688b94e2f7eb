// The right column: one hand, large and in 3D, and its track in time.

import { $, api, complain, el, fill, latest, set } from "../dom.js";
import { Turntable } from "../turntable.js";
import { handAt, in3d, load, paintHand } from "./hands.js";
import { causeOf, isUnsaved, verdictOf } from "./verdicts.js";
import { clock, count, label } from "./words.js";

const READ_AHEAD = 24;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

export class Inspector {
  /** The hand on show, which keys act on. It is null while the wanted one is on its way. */
  hand = null;
  track = [];
  turntable = new Turntable($("#turntable"));
  #wanted = null;
  #playing = null;
  #asked = 0;
  #answered = 0;

  constructor(onshow) {
    this.onshow = onshow;
    const timeline = $("#timeline");
    const scrub = (event) => {
      if (!event.buttons || !this.track.length) return;
      timeline.setPointerCapture(event.pointerId);
      this.#goTo(Math.floor((event.offsetX / timeline.clientWidth) * this.track.length));
    };
    set(timeline, { onpointerdown: scrub, onpointermove: scrub });
    new ResizeObserver(() => this.paint()).observe($("#picture"));
  }

  async select(id) {
    this.stop();
    await this.#show(id);
    if (id && this.#place < 0) this.fetchTrack();
  }

  fetchTrack = latest(() => this.#readTrack());

  /** Show the same hand and track as they are now. */
  async renew() {
    const id = this.#wanted;
    if (!id) return;
    const [hand] = await Promise.all([load([id])[0], this.#readTrack()]);
    if (id === this.#wanted && hand !== this.hand) this.#present(hand);
  }

  async #readTrack() {
    const asked = ++this.#asked;
    const track = this.#wanted && (await api("/api/track", { id: this.#wanted }));
    if (track && asked > this.#answered) [this.track, this.#answered] = [track, asked];
    this.#paintTimeline();
  }

  /** The track of the hand on show, or nothing while that is on its way. */
  get frames() {
    return this.hand && this.#place >= 0 ? this.track : [];
  }

  step(frames) {
    if (this.frames.length) this.#goTo(this.#place + frames);
  }

  /** Play the track at the video's speed, round and round, or stop. */
  async play() {
    if (this.#playing) return this.stop();
    const run = (this.#playing = {});
    fill($("#play"), "Pause");
    if (this.#place < 0) await this.fetchTrack();
    while (this.#playing === run && this.frames.length > 1) {
      const next = (this.#place + 1) % this.track.length;
      const wait_s = next ? this.track[next].timestamp - this.hand.timestamp : 0.5;
      const block = next - (next % READ_AHEAD);
      const ahead = load(this.track.slice(block, block + 2 * READ_AHEAD).map((frame) => frame.sample_id));
      const due = new Promise((resolve) =>
        setTimeout(resolve, 1000 * Math.min(wait_s, 1) - (run.took_ms ?? 0)),
      );
      await Promise.all([ahead[next - block], due]);
      const started = performance.now();
      if (this.#playing === run) await this.#show(this.track[next].sample_id);
      run.took_ms = performance.now() - started;
    }
    if (this.#playing === run) this.stop();
  }

  stop() {
    this.#playing = null;
    fill($("#play"), "Play");
  }

  paint() {
    const { hand } = this;
    if (!hand) return;
    paintHand($("#picture"), hand, 0.8);
    this.turntable.show(in3d(hand));
    this.describe();
  }

  describe() {
    const { hand } = this;
    if (!hand) return;
    const { title, uri, uploader, licence, split } = hand.source;
    const line = (...parts) => el("div.muted.clip", {}, parts.filter(Boolean).join(" · "));
    set($("#inspector"), { "data-id": hand.sample_id });
    for (const verdict of ["accept", "reject"])
      set($(`#${verdict}`), { "aria-pressed": `${verdictOf(hand) === verdict}` });
    $("#correct").disabled = !hand.can_correct;
    fill($("#clock"), clock(hand.timestamp));
    fill(
      $("#facts"),
      el("strong.clip", { title: `${title}\n${uri}` }, title || hand.source.id),
      el(
        "div.clip",
        {},
        outcome(hand),
        hand.origin !== "detected" && el("span.warn", {}, ` · ${hand.origin}`),
        hand.edit.detached && el("span.muted", {}, " · ignores its neighbours"),
        isUnsaved(hand) && el("span.bad", {}, " · not saved"),
      ),
      line(hand.is_left ? "Left" : "Right", `frame ${count(hand.frame_index)}`, split, uploader, licence),
      set(line(hand.sample_id), { title: hand.sample_id, style: { "user-select": "all" } }),
    );
    this.#paintTimeline();
  }

  get #place() {
    return this.track.findIndex((frame) => frame.sample_id === this.#wanted);
  }

  #goTo(place) {
    this.stop();
    this.#show(this.track[Math.max(0, Math.min(this.track.length - 1, place))].sample_id);
  }

  async #show(id) {
    [this.#wanted, this.hand] = [id, null];
    const hand = id && (handAt(id) ?? (await load([id])[0].catch(complain)) ?? null);
    if (id === this.#wanted) this.#present(hand);
  }

  #present(hand) {
    this.hand = hand;
    $("#inspector").classList.toggle("empty", !hand);
    this.paint();
    this.onshow(hand);
  }

  #paintTimeline() {
    const canvas = $("#timeline");
    const [width, height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    const [frames, colours] = [
      this.frames,
      Object.fromEntries(["good", "bad", "warn"].map((name) => [name, colour(name)])),
    ];
    const span = width / frames.length;
    const gap = span > 3 ? 1 : -0.5;
    frames.forEach((frame, at) => {
      const [verdict, { reason, revised }] = [verdictOf(frame), frame];
      const state = verdict === "reject" ? "bad" : revised ? "warn" : verdict && "good";
      context.fillStyle = colours[state] ?? (reason ? "#4a4f5a" : "#5588c2");
      context.fillRect(at * span, 0.3 * height, span - gap, 0.4 * height);
    });
    context.fillStyle = "#fff";
    context.fillRect((this.#place + 0.5) * span - 1, 0, 2 * devicePixelRatio, height);
  }
}

function outcome(hand) {
  const [verdict, why] = [verdictOf(hand), hand.reason && label(hand.reason).toLowerCase()];
  if (verdict === "reject") return el("span.bad", {}, "Rejected");
  if (causeOf(hand)) return el("span.bad", {}, `Dropped: ${why}`);
  return verdict ? el("span.good", {}, why ? `Accepted despite: ${why}` : "Accepted") : "Kept";
}
