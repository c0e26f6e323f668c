// The review page: takes a card, shows it, sends the answer, and takes the next.

import { button, byId, call, count, element, fill, moment } from "./common.js";
import { questionForm } from "./questions.js";

const NAME = "llmconf-reviewer";
const LOOK_AGAIN_MILLISECONDS = 3000;
const LONGEST_BRIEF_MESSAGE = 400;
const ROLES = { user: "User", assistant: "Assistant", system: "System" };

let card = null;
let form = null;
let busy = false;
let idleTimer = null;
const holder = crypto.getRandomValues(new Uint32Array(2)).join("-"); // names this open page
const skipped = [];
const saved = []; // the keys that this reviewer has answered here, for Undo

const reviewer = () => byId("reviewer").value.trim();
const post = (action, fields, keepalive) => call(`review/${action}`, { holder, reviewer: reviewer(), ...fields }, keepalive);

function tell(message, tone = "") {
  Object.assign(byId("notice"), { textContent: message, className: tone });
}

/** Run one action at a time, so that a double click cannot answer a card that nobody has read. */
async function act(action) {
  if (busy) return;
  busy = true;
  byId("card").ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    tell(error.message, "bad");
    byId("notice").scrollIntoView({ block: "nearest" });
  } finally {
    busy = false;
    byId("card").ariaBusy = "false";
    byId("undo").disabled = !saved.length;
    byId("skip").disabled = !card;
  }
}

async function next() {
  card = form = null;
  lookAgainSoon(); // also if this call fails
  show(await post("next", { skipped }));
}

function lookAgainSoon() {
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => {
    if (card) return;
    lookAgainSoon();
    if (!document.hidden && !byId("recent").open) act(next);
  }, LOOK_AGAIN_MILLISECONDS);
}

async function save(cells) {
  try {
    const { answer } = await post("decide", { key: card.key, cells, correcting: card.answered });
    if (!card.answered) saved.push(card.key);
    tell(`Saved: ${answer}`, "good");
  } catch (error) {
    if (error.status !== 409) throw error;
    tell(error.message, "unclear"); // somebody else was quicker
  }
  await next();
}

async function skip() {
  if (!card) return;
  await release();
  if (!card.answered) skipped.push(card.key);
  tell("");
  await next();
}

async function undo() {
  if (!saved.length) return;
  try {
    await switchTo(await post("undo", { key: saved.at(-1) }));
    saved.pop();
    tell("Undone. Answer it again.");
  } catch (error) {
    if (error.status === 409) saved.pop();
    throw error;
  }
}

async function switchTo(turn) {
  if (card?.key !== turn.card.key) await release();
  show(turn);
}

async function release(keepalive = false) {
  if (card && !card.answered) await post("release", { key: card.key }, keepalive);
}

function show(turn) {
  card = turn.card;
  const { done, left } = turn.progress;
  byId("standing").textContent = `${count(done)} done · ${count(left)} to go`;
  Object.assign(byId("progress"), { max: done + left || 1, value: done });
  byId("tabs").hidden = byId("reviewer").hidden = !turn.serving;
  form = card && questionForm(card.questions, (cells) => act(() => save(cells)));
  fill(byId("card"), card ? [reading(), answering()] : nothingToDo(turn));
  byId("card").classList.toggle("brief", Boolean(card) && isBrief(card));
  if (!card) return;
  scrollTo(0, 0);
  const conversation = document.querySelector(".conversation");
  conversation?.scrollTo(0, conversation.lastChild.offsetTop - 60);
  form.shown?.();
}

/** A short message stands above its answers, and anything longer beside them. */
function isBrief({ conversation, passages }) {
  return !passages.length && conversation.length === 1 && conversation[0].content.length < LONGEST_BRIEF_MESSAGE;
}

function reading() {
  const turns = card.conversation.map(({ role, content }) =>
    element("div", { className: `turn ${role}` },
      card.conversation.length > 1 && element("h3", {}, ROLES[role]),
      element("p", { dir: "auto" }, content)));
  const passages = card.passages.map(({ title, pieces }) =>
    element("section", { className: "passage" }, element("h3", {}, title), element("p", { dir: "auto" }, pieces.map(piece))));
  return element("article", { className: "panel reading" },
    element("header", {}, element("strong", {}, card.title), card.note && element("span", { className: "tag" }, card.note)),
    turns.length > 0 && element("div", { className: "conversation", tabIndex: 0 }, turns),
    passages);
}

function piece({ text, claim }) {
  if (claim === null) return text;
  const mark = element("mark", {}, text);
  mark.dataset.claim = claim;
  return mark;
}

function answering() {
  const earlier = card.history.length > 0 && element("section", { className: "earlier" },
    element("h3", {}, "Earlier answers"),
    card.history.map((review) => element("p", {}, element("span", { dir: "auto" }, review.answer), byline(review))));
  const givingUp = card.if_unanswerable && element("p", { className: "giving-up muted hint" },
    button("I cannot tell", () => act(() => save(null)), "quiet"), card.if_unanswerable);
  return element("section", { className: "panel answering" }, form.element, givingUp, earlier);
}

function byline({ reviewer, time }) {
  return element("small", { className: "muted" }, [reviewer, time && moment(time)].filter(Boolean).join(", "));
}

function nothingToDo({ progress, serving }) {
  const panel = (title, text, ...more) =>
    element("section", { className: "panel empty" }, element("h2", {}, title), element("p", { className: "muted" }, text), more);
  if (progress.left && skipped.length) {
    const again = () => act(() => ((skipped.length = 0), next()));
    return panel("You have reached the end", "The rest were skipped, or others have them.", button("Go back to the skipped ones", again, "primary"));
  }
  if (progress.left) return panel("Others have the rest", "This page goes on as soon as something is free.");
  if (serving) return panel("All caught up", "New items appear here as they arrive.");
  return panel("That was the last one", "Every label is saved.", button("Finish", () => act(finish), "primary"));
}

async function finish() {
  await post("finish", {});
  clearTimeout(idleTimer);
  saved.length = 0;
  document.querySelector(".toolbar").hidden = true;
  tell("");
  fill(byId("card"), element("section", { className: "panel empty" },
    element("h2", {}, "Thank you"), element("p", { className: "muted" }, "You can close this page.")));
}

async function showRecent() {
  const dialog = byId("recent");
  const open = (key) => act(async () => {
    dialog.close();
    await switchTo(await post("open", { key }));
    tell("Give another answer to correct this one, or skip to leave it.");
  });
  const entries = (await call("review/recent")).map(({ key, asked, review }) =>
    button([element("span", { dir: "auto" }, asked), element("strong", { dir: "auto" }, review.answer), byline(review)], () => open(key), "entry"));
  fill(dialog,
    element("header", {}, element("h2", {}, "History"), button("Close", () => dialog.close())),
    element("p", { className: "muted" }, entries.length ? "The latest answers. Choose one to correct it." : "Nothing has been answered yet."),
    entries);
  dialog.showModal();
}

function onKey(event) {
  if (event.isComposing || event.altKey || event.target.id === "reviewer" || document.querySelector("dialog[open]")) return;
  const inField = event.target.matches("input, textarea, select");
  // In a field, the arrows move the cursor. Only an empty one that is the whole answer leaves them to the page.
  const free = !inField || (event.target.matches(".only") && !event.target.value);
  if (event.repeat && (!inField || event.key === "Enter")) return event.preventDefault(); // a key that is held down
  const action = { ArrowLeft: undo, ArrowRight: skip }[event.key];
  if (action && free && !event.repeat) act(action);
  else if (busy || !form?.onKey(event, inField)) return;
  event.preventDefault();
}

byId("reviewer").value = localStorage.getItem(NAME) ?? "";
byId("reviewer").oninput = () => localStorage.setItem(NAME, reviewer());
byId("undo").onclick = () => act(undo);
byId("skip").onclick = () => act(skip);
byId("show-recent").onclick = () => act(showRecent);
// The second click of a double click would land on the next card.
byId("card").addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".option, .primary")) event.stopPropagation(), event.preventDefault();
}, true);
addEventListener("keydown", onKey);
addEventListener("pagehide", () => release(true));
act(next);
