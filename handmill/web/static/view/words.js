// Names and numbers as the page shows them.

const NAMES = {
  size_px: "Size, px",
  outside: "Outside frame",
  mean_confidence: "Confidence",
  joint_confidence: "Weakest joint",
  reprojection_error: "Fit error, mm",
  uncertainty_mm: "Uncertainty, mm",
  over_cap: "Over the cap",
};

export const label = (name) => NAMES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rounded = (number) =>
  number === null ? "none" : `${+(Math.abs(number) < 1 ? number.toFixed(2) : number.toPrecision(3))}`;

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

/** Null is an open end. */
export function span(low, high) {
  if (low === null) return high === null ? "any" : `up to ${high}`;
  return high === null ? `from ${low}` : `${low} to ${high}`;
}
