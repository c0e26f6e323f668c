// What both pages use: making elements, calling the server, and writing numbers and times.

/** Make an element. A child that is a string becomes a text node, so users' text is never read as markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const byId = (id) => document.getElementById(id);

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
}

export function button(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, label);
}

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share, digits = 1) => `${Number((100 * share).toFixed(digits))}%`;

export function duration(seconds) {
  for (const [unit, size] of [["day", 86400], ["hour", 3600], ["minute", 60]]) {
    if (seconds >= size) return counted(Math.floor(seconds / size), unit);
  }
  return "under a minute";
}

export function moment(unixSeconds) {
  return new Date(1000 * unixSeconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
}

/** An error from the server. Its `status` is 0 if the server could not be reached. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const TOKEN = "llmconf-token";

// A link may carry the token after #, which a browser never sends.
if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem(TOKEN, decodeURIComponent(location.hash.slice("#token=".length)));
  history.replaceState(null, "", location.pathname);
}

function askForToken() {
  const input = element("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", ariaLabel: "Token" });
  const hint = sessionStorage.getItem(TOKEN) ? "That token is not right. Try again." : "Whoever runs this server has it.";
  const form = element("form", { method: "dialog" },
    element("h2", {}, "Enter the token"),
    element("p", { className: "muted" }, hint),
    input,
    element("button", { className: "primary" }, "Continue"));
  const dialog = element("dialog", { className: "token" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      sessionStorage.setItem(TOKEN, input.value.trim());
      dialog.remove();
      resolve();
    };
  });
}

/** Fetch JSON, or post `body` if there is one. With `keepalive`, the request outlives the page. */
export async function call(path, body, keepalive = false) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, keepalive };
  const response = await fetch(path, request).catch(() => {
    throw new Refusal("The server cannot be reached. Check that it is running, and try again.", 0);
  });
  if (response.status === 401) {
    await askForToken();
    return call(path, body);
  }
  if (response.ok) return response.json();
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(reply.error ?? `The server answered with the status ${response.status}.`, response.status);
}
