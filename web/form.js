/** A gate's form. What a person leaves alone is sent as it came, and what they type is sent as typed. */

/** @import {Decision, Dossier, Field, Value} from "./types.js" */
/** @import {Draft} from "./drafts.js" */
/** @typedef {{element: HTMLElement, show: (value: Value) => void, focus: () => void}} Control */

import { button, el, fill } from "./dom.js";
import { words } from "./words.js";

const RADIOS_MAX = 8;
const ROWS_MAX = 22;
const CHARS_IN_A_ROW = 70;

/** @param {Field} field @param {string} id @param {(value: Value) => void} change @returns {Control} */
function typedControl(field, id, change) {
  const element = field.kind === "number" ? el("input", { id, type: "text", inputmode: "decimal", autocomplete: "off" }) : el("textarea", { id });
  // A text box turns every line ending into \n, which would change lines that nobody touched.
  const endsLinesInCrLf = typeof field.initial === "string" && field.initial.includes("\r\n") && !/(?<!\r)\n/.test(field.initial);
  element.addEventListener("input", () => change(endsLinesInCrLf ? element.value.replaceAll("\n", "\r\n") : element.value));
  const show = (/** @type {Value} */ value) => {
    element.value = String(value ?? "");
    const rows = element.value.split("\n", ROWS_MAX).reduce((sum, line) => sum + 1 + Math.floor(line.length / CHARS_IN_A_ROW), 1);
    if (element instanceof HTMLTextAreaElement) element.rows = Math.min(rows, ROWS_MAX);
  };
  return { element, show, focus: () => element.focus() };
}

/** @param {Field} field @param {string} id @param {(value: Value) => void} change @returns {Control} */
function choiceControl(field, id, change) {
  const choices = field.kind === "boolean" ? [true, false] : field.choices;
  const labelOf = (/** @type {Value} */ choice) => (choice === true ? words.yes : choice === false ? words.no : String(choice));
  if (choices.length > RADIOS_MAX) {
    const element = el("select", { id }, ...choices.map((choice) => el("option", {}, labelOf(choice))));
    element.addEventListener("change", () => change(choices[element.selectedIndex]));
    return { element, show: (value) => void (element.selectedIndex = choices.indexOf(value)), focus: () => element.focus() };
  }
  const radios = choices.map((choice) => {
    const radio = el("input", { type: "radio", name: id });
    radio.addEventListener("change", () => change(choice));
    return radio;
  });
  const labels = radios.map((radio, index) => el("label", { class: "option" }, radio, labelOf(choices[index])));
  const element = el("div", { id, class: "options", role: "radiogroup", "aria-label": field.title }, ...labels);
  const show = (/** @type {Value} */ value) => radios.forEach((radio, index) => (radio.checked = choices[index] === value));
  return { element, show, focus: () => radios[0].focus() };
}

/** @param {Field} field @param {number} index @param {Draft | null} draft `null` once the gate is closed */
function fieldView(field, index, draft) {
  const id = `field-${index}`;
  const isEdited = () => draft !== null && Object.hasOwn(draft.typed.values, field.name);
  const value = () => (draft && isEdited() ? draft.typed.values[field.name] : field.initial);
  const fault = el("p", { id: `${id}-fault`, class: "alert", role: "alert" });

  /** @param {Value} typed */
  function change(typed) {
    draft?.save((kept) => {
      const others = Object.entries(kept.values).filter(([name]) => name !== field.name);
      kept.values = Object.fromEntries(typed === field.initial ? others : [...others, [field.name, typed]]);
    });
    edited.hidden = !isEdited() || field.initial === null;
    complain("");
  }

  /** @param {string} reason */
  function complain(reason) {
    fill(fault, reason);
    control.element.ariaInvalid = String(reason !== "");
    if (reason) control.focus();
  }

  const control = (["text", "number"].includes(field.kind) ? typedControl : choiceControl)(field, id, change);
  const restore = button(words.restore, "small", () => {
    change(field.initial);
    control.show(field.initial);
  });
  const edited = el("span", { class: "actions" }, el("span", { class: "mark" }, words.edited), restore);
  edited.hidden = !isEdited() || field.initial === null;
  control.element.setAttribute("aria-describedby", fault.id);
  control.show(value());
  const header = el("header", {}, el("label", { for: id }, field.title), edited);
  const element = el("div", { class: "entry" }, header, field.description && el("small", {}, field.description), control.element, fault);
  const entered = () => (field.kind === "text" ? (value() ?? "") : value() === "" ? null : value());
  return { field, element, entered, complain };
}

/** @param {Dossier} gate @param {Draft} draft */
export function formView(gate, draft) {
  const fields = gate.form.map((field, index) => fieldView(field, index, gate.standing.is_open ? draft : null));
  const remark = el("p", { class: "alert" });
  const controls = el("fieldset", {}, ...fields.map(({ element }) => element));
  const element = fields.length > 0 && el("section", { class: "panel form" }, el("h2", {}, words.form), remark, controls);
  return {
    element,

    /** Only an approval needs every value, and a rejection takes none. @param {Decision} decision */
    values(decision) {
      if (fields.length === 0 || decision === "reject") return undefined;
      const filled = fields.filter(({ entered }) => decision === "approve" || (entered() ?? "") !== "");
      return Object.fromEntries(filled.map(({ field, entered }) => [field.name, entered()]));
    },

    /** @param {string} name @param {string} reason */
    complain(name, reason) {
      const view = fields.find(({ field }) => field.name === name);
      view?.complain((view.entered() ?? "") === "" ? words.valueNeeded : words.valueRefused(reason.replace(/^`.*?`: /, "")));
    },

    /** @param {boolean} isLocked */
    lock(isLocked) {
      controls.disabled = isLocked;
    },

    /** It stays readable, so that what was typed can still be copied. @param {boolean} isRecorded */
    close(isRecorded) {
      for (const control of controls.querySelectorAll("input[type=radio], select, button")) control.setAttribute("disabled", "");
      for (const control of controls.querySelectorAll("textarea, input[type=text]")) control.setAttribute("readonly", "");
      fill(remark, !isRecorded && words.formNotRecorded);
    },
  };
}
