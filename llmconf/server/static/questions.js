// The forms that a card's questions become. Each has its `element`, and an `onKey` that tells whether it used the key.

import { button, count, element, fill } from "./common.js";
import { objectEditor } from "./objects.js";

const NUMBER_KEYS = 9;
const MOST_LISTED = 200;

const words = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().split(/[\s_]+/).filter(Boolean);
const heading = ({ prompt, quoted }) => [element("h2", {}, prompt), quoted && element("blockquote", { dir: "auto" }, quoted)];
const hint = (text) => element("p", { className: "muted hint" }, text);
const isTyped = (event) => event.key.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey;
const numberKey = (event) => (isTyped(event) && /[1-9]/.test(event.key) ? Number(event.key) : 0);
const hasKeyboard = () => matchMedia("(hover: hover)").matches;
const saveButton = (label = "Save") => element("button", { className: "primary" }, label, element("kbd", {}, "Enter"));

function submitting(action, ...children) {
  return element("form", { onsubmit: (event) => (event.preventDefault(), action()) }, ...children);
}

/** Enter saves a form from anywhere but a button, a link or a text of several lines. */
function savesOnEnter(form, event) {
  const taken = event.target.matches("button, a, textarea") && !(event.ctrlKey || event.metaKey);
  if (event.key !== "Enter" || taken) return false;
  form.requestSubmit();
  return true;
}

function optionButton(label, pick, number, tag) {
  const parts = [
    number && element("kbd", {}, String(number)),
    element("span", { dir: "auto" }, label.split(/(?<=_)/).flatMap((part) => [part, element("wbr")])), // break a long name at _
    tag && element("small", {}, tag),
  ];
  return button(parts, pick, tag ? "option likely" : "option");
}

/** A short list is all buttons. A long one has buttons for the likely answers, and a search over all. */
function choosing(question, send) {
  const { options, likely } = question;
  const short = options.length <= NUMBER_KEYS;
  const numbered = short ? [...likely, ...options.filter((option) => !likely.includes(option))] : likely;
  const label = (option) => (question.letters ? `${question.letters[options.indexOf(option)]}. ${option}` : option);
  const pick = (option) => () => send(option);
  const buttons = numbered.map((option, at) => optionButton(label(option), pick(option), at + 1, likely.includes(option) && "likely"));
  const search = short ? null : searching(question, (option) => optionButton(label(option), pick(option)));
  return {
    element: element("div", {}, heading(question), element("div", { className: "options" }, buttons), search?.element),
    onKey(event, inField) {
      const chosen = !inField && buttons[numberKey(event) - 1];
      if (chosen) chosen.click();
      return Boolean(chosen || search?.onKey(event, inField));
    },
  };
}

function searching({ options, likely }, buttonFor) {
  const plain = new Map(options.map((option) => [option, words(option).join(" ")]));
  const placeholder = `Search all ${count(options.length)} answers`;
  const input = element("input", { type: "search", className: "only", placeholder, ariaLabel: placeholder, oninput: list });
  const results = element("div", { className: "options results" });
  let active = -1;

  function list() {
    const typed = words(input.value);
    const phrase = typed.join(" ");
    const rank = (option) => (plain.get(option) === phrase ? 0 : plain.get(option).startsWith(phrase) ? 1 : 2);
    const found = typed.length
      ? options.filter((option) => typed.every((word) => plain.get(option).includes(word))).sort((a, b) => rank(a) - rank(b))
      : options.filter((option) => !likely.includes(option));
    fill(results,
      found.slice(0, MOST_LISTED).map(buttonFor),
      found.length > MOST_LISTED && hint(`Type to narrow down ${count(found.length - MOST_LISTED)} more.`),
      !found.length && hint("No answer has those words."));
    activate(typed.length ? 0 : -1);
  }

  function activate(at) {
    const buttons = [...results.querySelectorAll("button")];
    active = Math.min(at, buttons.length - 1);
    buttons.forEach((each, position) => each.classList.toggle("active", position === active));
    buttons[active]?.scrollIntoView({ block: "nearest" });
  }

  list();
  return {
    element: element("div", { className: "search" }, input, results),
    onKey(event, inField) {
      if (event.key === "ArrowDown" || event.key === "ArrowUp") {
        input.focus();
        activate(Math.max(0, active + (event.key === "ArrowDown" ? 1 : -1)));
        return true;
      }
      if (inField && event.key === "Enter") results.querySelector(".active")?.click();
      if (inField && event.key === "Escape") input.blur(); // which gives the number keys back
      if (!inField && isTyped(event)) input.focus();
      return !inField && event.key === "/";
    },
  };
}

function textInput(question, properties = {}) {
  const mode = question.kind === "number" ? "decimal" : "text";
  return element("input", { inputMode: mode, dir: "auto", autocomplete: "off", required: !question.optional, ...properties });
}

/** Free text. The field has the focus, since an answer may start with a digit, and the arrows reach the likely ones. */
function writing(question, send) {
  const placeholder = question.likely.length ? "Or type another" : "Type it here";
  const input = textInput(question, { className: "only", placeholder, ariaLabel: question.prompt });
  const buttons = question.likely.map((answer) => optionButton(answer, () => send(answer), 0, "likely"));
  const form = submitting(() => send(input.value),
    heading(question),
    element("div", { className: "options" }, buttons),
    element("div", { className: "typed" }, input, saveButton()));
  const stops = [input, ...buttons];
  return {
    element: form,
    shown: () => hasKeyboard() && input.focus({ preventScroll: true }),
    onKey(event, inField) {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
      else if (!inField && isTyped(event)) input.focus();
      return Boolean(step);
    },
  };
}

/** Claims, each of which can be marked false in the list or where it stands in the response. */
function marking(question, send) {
  const wrong = new Set();
  const marks = (number) => document.querySelectorAll(`mark[data-claim="${number}"]`);
  const save = element("span");
  const buttons = question.claims.map((claim, at) => {
    const parts = [element("kbd", { className: "always" }, String(at + 1)), element("span", { dir: "auto" }, claim), element("small")];
    const point = (on) => () => marks(at + 1).forEach((mark) => mark.classList.toggle("pointed", on));
    return Object.assign(button(parts, () => toggle(at + 1), "claim"), { onmouseenter: point(true), onmouseleave: point(false) });
  });

  function toggle(number) {
    if (!wrong.delete(number)) wrong.add(number);
    document.activeElement.blur(); // so that Enter saves
    draw();
  }

  function draw() {
    buttons.forEach((each, at) => {
      each.ariaPressed = String(wrong.has(at + 1));
      each.lastChild.textContent = wrong.has(at + 1) ? "false" : "true";
      marks(at + 1).forEach((mark) => mark.classList.toggle("false", wrong.has(at + 1)));
    });
    save.textContent = wrong.size ? `Save with ${wrong.size} false` : "All are true";
  }

  const form = submitting(() => send([...wrong]),
    heading(question),
    hint("Choose each one that is false."),
    element("div", { className: "options" }, buttons),
    saveButton(save));
  return {
    element: form,
    shown() {
      document.querySelectorAll("mark").forEach((mark) => (mark.onclick = () => toggle(Number(mark.dataset.claim))));
      draw();
    },
    onKey(event) {
      const number = numberKey(event);
      if (!number || number > buttons.length) return savesOnEnter(form, event);
      toggle(number);
      return true;
    },
  };
}

function correcting(question, send) {
  const editor = objectEditor(question.field);
  const form = submitting(() => send(editor.read()), heading(question), hint(question.hint), editor.element, saveButton(),
    question.is_call && button("No tool should be called", () => send([]), "quiet instead"));
  return {
    element: form,
    shown: () => hasKeyboard() && editor.focus(),
    onKey: (event) => savesOnEnter(form, event),
  };
}

/** An answer to judge. If it is wrong, the right one can be typed. */
function judging(question, send) {
  const input = element("input", { className: "only", dir: "auto", required: true, placeholder: "Or type the right answer", ariaLabel: "The right answer" });
  const buttons = [
    optionButton("Yes, it is right", () => send({ correct: true }), 1),
    optionButton("No, it is wrong", () => send({ correct: false }), 2),
  ];
  const form = submitting(() => send({ answer: input.value }),
    heading(question),
    element("div", { className: "options" }, buttons),
    element("div", { className: "typed" }, input, saveButton()));
  return {
    element: form,
    onKey(event, inField) {
      const chosen = !inField && buttons[numberKey(event) - 1];
      if (chosen) chosen.click();
      else if (!inField && isTyped(event)) input.focus();
      return Boolean(chosen);
    },
  };
}

/** Several questions about one row, each as a labelled field. */
function filling(questions, send) {
  const inputs = questions.map((question) => {
    if (question.kind !== "choice") return textInput(question);
    const options = ["", ...question.options].map((option) => element("option", { value: option }, option));
    return element("select", { required: !question.optional }, options);
  });
  const cells = () => Object.fromEntries(questions.map(({ name }, at) => [name, inputs[at].value]));
  const fields = questions.map(({ prompt }, at) => element("label", { className: "field" }, element("span", {}, prompt), inputs[at]));
  const form = submitting(() => send(cells()), element("h2", {}, "Fill in the fields"), element("div", { className: "fields" }, fields), saveButton());
  return {
    element: form,
    shown: () => hasKeyboard() && inputs[0].focus({ preventScroll: true }),
    onKey: (event) => savesOnEnter(form, event),
  };
}

const FORMS = { choice: choosing, text: writing, number: writing, verdict: judging, claims: marking, object: correcting };

/** Make the form for a card. `send` gets the reply to each question, by its name. */
export function questionForm(questions, send) {
  const [first] = questions;
  if (questions.length > 1 || first.optional) return filling(questions, send);
  return FORMS[first.kind](first, (reply) => send({ [first.name]: reply }));
}
