// A histogram for each score. Dragging across it filters by that score; its handle previews a threshold.

import { once } from "../controls.js";
import { $, el, fill, set, svg, toast } from "../dom.js";
import { count, label, rounded, span } from "./words.js";

/** The changes to a query that end its preview. */
export const withoutPreview = ({ outcome }) => ({
  thresholds: {},
  ...(["lost", "gained"].includes(outcome) && { outcome: "kept" }),
});

export class Scores {
  /** `change` gets the parts of the query that the user alters, and `apply` a wish to apply the preview. */
  constructor(dataset, change, apply) {
    Object.assign(this, { change, apply });
    this.histograms = dataset.scores.map((score) => new Histogram(score, dataset.is_filtered, change));
    this.hint = "Drag across a histogram to filter by it.";
    if (dataset.is_filtered) this.hint += " Drag a handle to preview a threshold.";
    fill(
      $("#scores"),
      this.histograms.map((histogram) => histogram.node),
    );
  }

  show(query, summary) {
    for (const histogram of this.histograms) histogram.show(query, summary.histograms[histogram.score.score]);
    const options = Object.entries(query.thresholds)
      .map(([name, value]) => `--${name.replaceAll("_", "-")} ${value}`)
      .join(" ");
    const ranges = Object.entries(query.ranges).map(([name, range]) => `${label(name)}: ${span(...range)}.`);
    const hint = ranges.length ? `${ranges.join(" ")} Click a histogram to clear its range.` : this.hint;
    if (!options) return fill($("#preview"), el("span.muted.clip", {}, hint));
    const group = (outcome) => {
      const onclick = () => this.change({ outcome: query.outcome === outcome ? "kept" : outcome });
      return el(
        "button",
        { onclick, "data-outcome": outcome, "aria-pressed": `${query.outcome === outcome}` },
        `${count(summary[outcome])} ${outcome}`,
      );
    };
    const copy = () =>
      navigator.clipboard.writeText(options).then(() => toast("Add these options to your collect command."));
    const reset = () => this.change(withoutPreview(query));
    const title = "Filter the whole dataset with these thresholds, and use them in later runs";
    fill(
      $("#preview"),
      el("strong.warn", {}, "Preview"),
      group("lost"),
      group("gained"),
      el("code.muted.grow.clip", { title: options }, options),
      el("button", { onclick: copy, title: "Copy these options" }, "Copy"),
      el("button", { onclick: reset }, "Reset"),
      el("button.primary", { onclick: once(this.apply), title }, "Apply"),
    );
  }

  /** Mark where a hand lies on each score. */
  locate(hand) {
    for (const histogram of this.histograms) histogram.locate(hand?.[histogram.score.score] ?? null);
  }
}

class Histogram {
  #query = null;
  #from = null;

  constructor(score, hasThreshold, change) {
    Object.assign(this, { score, change });
    const step = +(10 ** Math.floor(Math.log10(score.high - score.low) - 1.5)).toPrecision(1);
    const input = { step, hidden: !hasThreshold, "aria-label": score.setting, title: score.help };
    const preview = ({ target }) => this.#preview(target.value === "" ? null : Math.max(0, +target.value));
    this.slider = el("input", { ...input, type: "range", min: score.low, max: score.high, oninput: preview });
    this.field = el("input", {
      ...input,
      type: "number",
      step: "any",
      placeholder: "off",
      onchange: preview,
    });
    this.value = el("b");
    this.bars = svg("g");
    this.brush = svg("rect.brush", { height: 1 });
    this.limit = svg("line.limit", { y2: 1 });
    this.marker = svg("line.value", { y1: 0.65, y2: 1 });
    const plot = svg(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
      svg("title", {}, span(score.low, score.high)),
      this.bars,
      this.brush,
      this.limit,
      this.marker,
    );
    this.#brushOn(plot);
    const sort = () =>
      change({
        sort: score.score,
        descending: this.#query.sort === score.score ? !this.#query.descending : !this.#isFloor,
      });
    const title = el(
      "button.clip",
      { onclick: sort, title: `${label(score.score)}: sort by it, worst first` },
      label(score.score),
    );
    const sign = el("span.muted", { hidden: !hasThreshold }, this.#isFloor ? "≥" : "≤");
    this.node = el(
      "div.score",
      { "data-score": score.score },
      el("div.row", {}, title, this.value, sign, this.field),
      plot,
      this.slider,
    );
  }

  show(query, { kept, dropped }) {
    this.#query = query;
    const { setting, score, low, high } = this.score;
    const threshold = query.thresholds[setting] ?? this.score.threshold;
    const tallest = Math.max(1, ...kept.map((number, bin) => number + dropped[bin]));
    // Heights are square roots, so that the tails, which are what gets filtered, can be seen.
    const bar = (name, bin, number) => {
      const height = Math.sqrt(number / tallest);
      return (
        number > 0 &&
        svg(name, { x: (bin + 0.08) / kept.length, width: 0.84 / kept.length, y: 1 - height, height })
      );
    };
    fill(
      this.bars,
      kept.map((number, bin) => [
        bar("rect.dropped", bin, number + dropped[bin]),
        bar("rect.kept", bin, number),
      ]),
    );
    this.#placeLine(this.limit, threshold);
    const [from, to] = query.ranges[score] ?? [low, low];
    this.#showBrush(this.#share(from ?? low), this.#share(to ?? high));
    if (!this.slider.matches(":focus")) this.slider.value = threshold ?? (this.#isFloor ? low : high);
    if (!this.field.matches(":focus")) this.field.value = threshold ?? "";
    this.node.classList.toggle("changed", setting in query.thresholds);
  }

  locate(value) {
    fill(this.value, value !== null && rounded(value));
    this.value.classList.toggle("bad", value !== null && !this.#passes(value));
    this.#placeLine(this.marker, value);
  }

  get #isFloor() {
    return this.score.setting.startsWith("min_");
  }

  #passes(value) {
    const threshold = this.#query?.thresholds[this.score.setting] ?? this.score.threshold ?? value;
    return this.#isFloor ? value >= threshold : value <= threshold;
  }

  #share(value) {
    return Math.max(0, Math.min(1, (value - this.score.low) / (this.score.high - this.score.low)));
  }

  #placeLine(line, value) {
    set(line, { x1: this.#share(value), x2: this.#share(value), visibility: value === null && "hidden" });
  }

  #showBrush(from, to) {
    set(this.brush, { x: Math.min(from, to), width: Math.abs(to - from) });
  }

  #preview(value) {
    const { [this.score.setting]: _, ...thresholds } = this.#query.thresholds;
    if (value !== null && value !== this.score.threshold) thresholds[this.score.setting] = value;
    this.change({ thresholds });
  }

  /** A range that reaches an end is open there. A click clears the range. */
  #brushOn(plot) {
    const { score, low, high } = this.score;
    const at = (event) =>
      Math.max(0, Math.min(1, (event.clientX - plot.getBoundingClientRect().x) / plot.clientWidth));
    const value = (share) =>
      share < 0.01 || share > 0.99 ? null : +(low + share * (high - low)).toPrecision(4);
    set(plot, {
      onpointerdown: (event) => {
        plot.setPointerCapture(event.pointerId);
        this.#from = at(event);
      },
      onpointermove: (event) => this.#from !== null && this.#showBrush(this.#from, at(event)),
      onpointerup: (event) => {
        const [from, to] = [this.#from ?? at(event), at(event)].sort((a, b) => a - b);
        const { [score]: _, ...ranges } = this.#query.ranges;
        if (to - from > 0.015) ranges[score] = [value(from), value(to)];
        this.#from = null;
        this.change({ ranges });
      },
    });
  }
}
