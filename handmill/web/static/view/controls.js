// The keys, their help, and the buttons that name an action in data-do.

import { $, el, keys, set } from "../dom.js";

// Each line of the help, with its keys and their actions.
const KEYS = {
  Review: {
    "Accept, and go on": { a: "accept" },
    "Reject, and go on": { r: "reject" },
    "Clear the verdict": { u: "clearVerdict" },
    "Accept or reject the rest of the track": { "shift+a": "acceptTrack", "shift+r": "rejectTrack" },
    "Accept the rest of the page, and turn it": { "shift+Enter": "acceptPage" },
    "Undo a verdict": { z: "undo", "ctrl+z": "undo" },
    "Correct the joints": { e: "correct" },
  },
  Move: {
    Select: { ArrowLeft: "left", ArrowRight: "right", ArrowUp: "up", ArrowDown: "down" },
    "Previous page": { p: "previousPage", PageUp: "previousPage" },
    "Next page": { n: "nextPage", PageDown: "nextPage" },
    "First or last hand": { Home: "first", End: "last" },
    "Play the track": { " ": "play" },
    "Step through the track": { ",": "previousFrame", ".": "nextFrame" },
    "Show only this hand's source": { s: "ownSource" },
    "Find a source": { "/": "findSource" },
  },
  Look: {
    "Mesh, keypoints": { m: "mesh", k: "keypoints" },
    "Turn the mesh, or reset it": { 0: "turnBack", "[": "turnLeft", "]": "turnRight" },
    "Smaller or larger tiles": { "-": "smaller", "+": "larger", "=": "larger" },
    "This list": { "?": "help" },
  },
};
const CAPS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };

export function bindControls(actions, isActive) {
  const bindings = {};
  for (const [title, lines] of Object.entries(KEYS)) {
    $("#help").append(el("h2", {}, title));
    for (const [text, names] of Object.entries(lines)) {
      $("#help").append(el("span", {}, Object.keys(names).map(cap)), el("span", {}, text));
      // A key that is held down must not judge hands that nobody has seen.
      for (const [key, name] of Object.entries(names))
        bindings[key] = (event) => (event.repeat && title === "Review") || actions[name]();
    }
  }
  keys(bindings, isActive);
  for (const button of document.querySelectorAll("[data-do]"))
    set(button, { onclick: actions[button.dataset.do] });

  // A control gives the keyboard back as soon as it has been used.
  addEventListener("click", ({ detail, target }) => detail && target.closest("button, [type=range]")?.blur());
  addEventListener("change", ({ target }) => target.matches("select, [type=number]") && target.blur());
  addEventListener("keydown", ({ key, target }) => {
    if (["Enter", "Escape"].includes(key) && target.matches("input")) target.blur();
  });
}

const cap = (key) => el("kbd", {}, CAPS[key] ?? key.replace(/\b\w/g, (letter) => letter.toUpperCase()));
