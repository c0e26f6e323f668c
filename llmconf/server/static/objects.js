// An object as fields to correct. `read` gives the fields back as they came, with what was typed; the server reads that.

import { button, element } from "./common.js";

const LONGEST_LINE = 60;

function valueEditor(field) {
  const long = field.text.length > LONGEST_LINE || field.text.includes("\n");
  const options = [...new Set(["", ...field.options, field.text])].map((option) => element("option", { value: option }, option));
  const input = field.options.length ? element("select", {}, options) : element(long ? "textarea" : "input", { dir: "auto" });
  input.value = field.text;
  const shown = input.value; // a browser rewrites line ends
  const cleared = () => field.name && field.unchanged && !input.value.trim();
  const edited = () => ({ ...field, text: input.value, unchanged: cleared() ? "null" : null });
  const name = element("span", {}, field.name, field.doubtful && element("small", { className: "tag" }, "check"));
  return {
    element: element("label", { className: field.doubtful ? "field doubtful" : "field" }, name, input),
    read: () => (input.value === shown ? field : edited()),
  };
}

/** An object's fields or a list's items. Items can be added and removed, and so can the fields of an open object. */
function groupEditor(field) {
  const members = new Set();
  const rows = element("div", { className: "fields" });

  function add(member) {
    const editor = editorFor(member);
    const remove = button("Remove", () => (members.delete(editor), row.remove()), "quiet");
    const row = field.type === "list" ? element("div", { className: "item" }, editor.element, remove) : editor.element;
    members.add(editor);
    rows.append(row);
    return row;
  }

  function addBlank(name) {
    add({ ...field.blank, name }).querySelector("input, select, textarea")?.focus();
  }

  function addField() {
    const name = prompt("The name of the field")?.trim();
    if (name) addBlank(name);
  }

  field.fields.forEach(add);
  const more = field.type === "list" ? button("Add an item", () => addBlank(""), "quiet") : button("Add a field", addField, "quiet");
  const legend = field.name && element("legend", {}, field.name, field.doubtful && element("small", { className: "tag" }, "check"));
  return {
    element: element("fieldset", {}, legend, rows, field.blank && more),
    read: () => ({ ...field, blank: null, fields: [...members].map((member) => member.read()) }),
  };
}

function editorFor(field) {
  return field.type === "object" || field.type === "list" ? groupEditor(field) : valueEditor(field);
}

export function objectEditor(field) {
  const editor = editorFor(field);
  const inputIn = (where) => editor.element.querySelector(`${where} :is(input, select, textarea)`);
  return { ...editor, focus: () => (inputIn(".doubtful") ?? inputIn(".field"))?.focus({ preventScroll: true }) };
}
