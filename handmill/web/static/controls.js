// A page's keys with their help, and the buttons that name an action in data-do.
import { $, el, fill, keys, set } from "./dom.js";

const CAPS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };

/** `sections` has the help's titles, under each its lines, and for each line its keys with their actions. */
export function bindControls(sections, actions, isActive) {
  const line = ([text, bound]) => [el("span", {}, Object.keys(bound).map(cap)), el("span", {}, text)];
  const section = ([title, lines]) => [el("h2", {}, title), Object.entries(lines).map(line)];
  fill($("#help"), Object.entries(sections).map(section));
  keys(Object.assign({}, ...Object.values(sections).flatMap(Object.values)), isActive);
  for (const button of document.querySelectorAll("[data-do]"))
    set(button, { onclick: (event) => actions[button.dataset.do](event) });

  // A control gives the keyboard back as soon as it has been used.
  addEventListener("click", ({ detail, target }) => detail && target.closest("button, [type=range]")?.blur());
  addEventListener("change", ({ target }) => target.matches("select, [type=number]") && target.blur());
  addEventListener("keydown", ({ key, target }) => {
    if (["Enter", "Escape"].includes(key) && target.matches("input")) target.blur();
  });
}

/** For a key that is held down, or a double click, which would pass judgement on what nobody has seen. */
export const once = (action) => (event) => event.repeat || event.detail > 1 || action(event);

/** The four arrows, with a prefix such as "shift+", bound to move(dx, dy). */
export const arrows = (prefix, step, move) => ({
  [`${prefix}ArrowLeft`]: () => move(-step, 0),
  [`${prefix}ArrowRight`]: () => move(step, 0),
  [`${prefix}ArrowUp`]: () => move(0, -step),
  [`${prefix}ArrowDown`]: () => move(0, step),
});

const cap = (key) =>
  el(
    "kbd",
    {},
    key.replace(/Arrow\w+| /, (name) => CAPS[name]).replace(/\b\w/g, (letter) => letter.toUpperCase()),
  );
