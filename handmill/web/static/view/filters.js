// The left column: the funnel, the choices of side, split and review, and the sources.

import { $, el, fill } from "../dom.js";
import { count, label } from "./words.js";

const TRAITS = {
  side: { left: "Left", right: "Right" },
  split: { train: "Train", val: "Val", test: "Test" },
  review: { none: "Open", accept: "✓", reject: "✕", corrected: "Corrected" },
};
const HINTS = {
  none: "Not reviewed yet",
  accept: "Accepted",
  reject: "Rejected",
  corrected: "Corrected, or moved by a correction",
};

/** `change` gets the parts of the query that a click alters. */
export function showFilters(query, summary, change) {
  const focused = document.activeElement.dataset.key;
  const toggle = (name, value, off = null) => ({
    [`data-${name}`]: value,
    "data-key": `${name} ${value}`,
    "aria-pressed": `${query[name] === value}`,
    onclick: () => change({ [name]: query[name] === value ? off : value }),
  });
  showFunnel(query, summary.funnel, (outcome) => toggle("outcome", outcome, "kept"));
  showSources(summary, (id) => toggle("source", id));
  const choices = (name) =>
    Object.entries(TRAITS[name]).map(([value, text]) =>
      el("button", { ...toggle(name, value), title: HINTS[value], "aria-label": HINTS[value] }, text),
    );
  fill(
    $("#traits"),
    Object.keys(TRAITS).map((name) => [el("span.muted", {}, label(name)), el("div", {}, choices(name))]),
  );
  if (focused) $(`[data-key="${CSS.escape(focused)}"]`)?.focus();
}

function line(kind, attributes, text, number, most) {
  const style = { "--share": most ? number / most : 0 };
  const name = `button.line${kind}${number ? "" : ".none"}`;
  return el(
    name,
    { ...attributes, style, title: text },
    el("bdi.grow.clip", {}, text),
    el("span", {}, count(number)),
  );
}

function showFunnel(query, { kept, ...reasons }, toggle) {
  const dropped = Object.values(reasons).reduce((sum, number) => sum + number, 0);
  const stage = (kind, outcome, text, number) => line(kind, toggle(outcome), text, number, kept + dropped);
  fill(
    $("#funnel"),
    stage(".total", "all", "Found", kept + dropped),
    stage(".total", "dropped", "Dropped", dropped),
    Object.entries(reasons).map(
      ([reason, number]) =>
        (number > 0 || query.outcome === reason) && stage(".reason", reason, label(reason), number),
    ),
    stage(".total", "kept", "Kept", kept),
  );
}

function showSources({ sources, source_count }, toggle) {
  const more = source_count - sources.length;
  fill($("#source-count"), count(source_count));
  fill(
    $("#sources"),
    sources.map((source) => line("", toggle(source.id), source.title, source.count, sources[0].count)),
    more > 0 && el("p.muted", {}, `Search to find the other ${count(more)}.`),
  );
}
