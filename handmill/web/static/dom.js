// What every page needs: elements, requests, keys and messages. Text only ever enters as text nodes.

export const $ = (selector) => document.querySelector(selector);

/** el("button.primary", {onclick, title}, "Save"). A false or missing attribute or child is left out. */
export const el = (name, ...rest) => build("http://www.w3.org/1999/xhtml", name, ...rest);
export const svg = (name, ...rest) => build("http://www.w3.org/2000/svg", name, ...rest);

function build(namespace, name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = set(document.createElementNS(namespace, tag), attributes);
  if (classes.length) node.classList.add(...classes);
  return fill(node, ...children);
}

export function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") for (const each of Object.entries(value)) node.style.setProperty(...each);
    else if (value === false || value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

/** Where the pointer is, in an SVG element's own coordinates. */
export function pointOf({ clientX, clientY }, node) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(node.getScreenCTM().inverse());
  return [x, y];
}

const IDENTITY = "Handmill-Identity";
/** Stands for the dataset or project that gave the first answer. The server turns away a page of another. */
export let identity = null;

/** GET or, with a body, POST. Resolves to the JSON answer, or rejects with the server's message and status. */
export async function api(path, body) {
  const headers = { "Content-Type": "application/json", ...(identity && { [IDENTITY]: identity }) };
  const post = body !== undefined && { method: "POST", body: JSON.stringify(body) };
  const unanswered = () => {
    throw new Error("The server does not answer. Is handmill still running?");
  };
  const response = await fetch(path, { headers, ...post }).catch(unanswered);
  identity ??= response.headers.get(IDENTITY);
  if (response.ok) return response.json().catch(unanswered);
  const answer = await response.json().catch(() => ({ error: `The server failed (${response.status}).` }));
  throw Object.assign(new Error(answer.error), { status: response.status });
}

export function floatsOf(base64) {
  const bytes =
    Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Float32Array(bytes.buffer);
}

/** Resolves to the decoded image, or to null if it is damaged. */
export function pictureOf(src) {
  const picture = Object.assign(new Image(), { src });
  return picture.decode().then(
    () => picture,
    () => null,
  );
}

/** Wrap an async function so that one call runs at a time, and of those that wait only the last. */
export function latest(work) {
  let waiting = null;
  let running = null;
  async function drain() {
    while (waiting) {
      const args = waiting;
      waiting = null;
      await work(...args).catch(complain);
    }
    running = null;
  }
  return (...args) => {
    waiting = args;
    return (running ??= drain());
  };
}

/** keys({a: accept, "shift+ArrowLeft": ..., "ctrl+z": undo}). Cmd counts as ctrl. Returns the unbinder. */
export function keys(bindings, isActive = () => true) {
  function onKey(event) {
    if (event.altKey || !isActive() || event.target.closest("input, select, textarea, dialog")) return;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const shift = event.shiftKey && /^[a-z ]/i.test(key) ? "shift+" : "";
    const action = bindings[`${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${shift}${key}`];
    const pressesButton = [" ", "Enter"].includes(key) && event.target.matches("button:focus-visible");
    if (!action || event.defaultPrevented || pressesButton) return;
    event.preventDefault();
    action(event);
  }
  addEventListener("keydown", onKey);
  return () => removeEventListener("keydown", onKey);
}

export function toast(text, isError = false) {
  $(".toast")?.remove();
  const node = el(isError ? "div.toast.error" : "div.toast", { role: isError ? "alert" : "status" }, text);
  document.body.append(node);
  setTimeout(() => node.remove(), isError ? 9000 : 2500);
}

export const complain = (error) => toast(error.message, true);
addEventListener("unhandledrejection", (event) => complain(event.reason));
