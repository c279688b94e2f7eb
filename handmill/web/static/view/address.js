// The query lies in the page's address. The place within its hands lies in the tab's storage, for a reload.

import { identity } from "../dom.js";

export const UNFILTERED = {
  source: null,
  title: "",
  side: null,
  split: null,
  review: null,
  outcome: "kept",
  ranges: {},
};
export const DEFAULTS = { ...UNFILTERED, thresholds: {}, sort: "source", descending: false };

export const differences = (query, defaults) =>
  Object.keys(defaults).filter((name) => JSON.stringify(query[name]) !== JSON.stringify(defaults[name]));

/** Rejected hands are never kept, and corrected ones need not be, so asking for them looks among all. */
export function changed(query, changes) {
  const isWide = ({ review }) => ["reject", "corrected"].includes(review);
  const next = { ...query, ...changes };
  if ("outcome" in changes)
    return next.outcome === "kept" && next.review === "reject" ? { ...next, review: null } : next;
  if (isWide(next) && !isWide(query) && query.outcome === "kept") return { ...next, outcome: "all" };
  return isWide(query) && !isWide(next) && query.outcome === "all" ? { ...next, outcome: "kept" } : next;
}

export function writeAddress(query) {
  const text = (name) => (typeof query[name] === "string" ? query[name] : JSON.stringify(query[name]));
  const given = differences(query, query.review === "corrected" ? { ...DEFAULTS, outcome: "all" } : DEFAULTS);
  history.replaceState(null, "", `#${new URLSearchParams(given.map((name) => [name, text(name)]))}`);
}

export function readAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([name]) => name in DEFAULTS);
  const parsed = given.map(([name, text]) => [
    name,
    ["ranges", "thresholds", "descending"].includes(name) ? JSON.parse(text) : text,
  ]);
  return changed(DEFAULTS, Object.fromEntries(parsed));
}

export function keepPlace(place) {
  sessionStorage.setItem(`place ${identity}`, JSON.stringify({ ...place, hash: location.hash }));
}

/** Where this tab was, if that was at this address. */
export function keptPlace() {
  const place = JSON.parse(sessionStorage.getItem(`place ${identity}`));
  return place?.hash === location.hash ? place : {};
}
