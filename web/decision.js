/** The comment, the pick and the buttons; and, once the gate is closed, what became of it. */

/** @import {Answer, Decision, Dossier, GateId, Standing, Verdict} from "./types.js" */
/** @import {Draft} from "./drafts.js" */
/** @typedef {ReturnType<typeof import("./form.js").formView>} Form */

import { Refusal, decide } from "./api.js";
import { button, el, fill, onChange } from "./dom.js";
import { describe } from "./effects.js";
import { onwardLinks, outcome } from "./outcome.js";
import { words } from "./words.js";

const COMMENT_CHARS_MAX = 10_000;
/** Longer than a double click, so that no click meant for the screen before can land on a button. */
const ARMING_MS = 700;

/** @param {Dossier} gate @param {Draft} draft */
function pickList(gate, draft) {
  const options = gate.rivals.map(({ name, checks }) => {
    const radio = el("input", { type: "radio", name: "pick" });
    radio.checked = draft.typed.pick === name;
    radio.addEventListener("change", () => draft.save((typed) => (typed.pick = name)));
    const badges = checks.map(([command, hasPassed]) => el("span", { class: `badge ${hasPassed ? "done" : "failed"}` }, words.check(command, hasPassed)));
    return el("label", { class: "option" }, radio, name, ...badges);
  });
  return options.length > 0 && el("div", { class: "pick", role: "radiogroup", "aria-label": words.pick }, el("small", {}, words.pick), ...options);
}

/** The buttons do nothing for a moment after they appear, or after what they would do has changed.
 * @param {Dossier} gate @param {(decision: Decision) => void} submit */
function choiceList(gate, submit) {
  /** @type {Decision[]} */
  const decisions = gate.can_request_changes ? ["approve", "request_changes", "reject"] : ["approve", "reject"];
  let waits = 0;
  const choices = decisions.map((decision) => {
    const control = button(words.verbs[decision], decision, (event) => event.detail <= 1 && control.ariaDisabled !== "true" && submit(decision));
    control.setAttribute("aria-describedby", `effect-${decision}`);
    return { decision, control, effect: el("small", { id: `effect-${decision}` }) };
  });
  const update = onChange((/** @type {Standing["effects"]} */ effects) => {
    for (const { decision, control, effect } of choices) {
      fill(effect, describe(decision, effects[decision]));
      control.ariaDisabled = "true";
    }
    const wait = ++waits;
    const arm = () => wait === waits && choices.forEach(({ control }) => (control.ariaDisabled = "false"));
    // The wait starts once the screen has been drawn, which for a large gate takes a while.
    requestAnimationFrame(() => setTimeout(() => setTimeout(arm, ARMING_MS)));
  });
  return { rows: choices.map(({ control, effect }) => el("div", { class: "choice" }, control, effect)), update };
}

/** A number is sent as it was typed, and recorded as a number. @param {Verdict} sent @param {Answer} recorded */
function isSame(sent, recorded) {
  const values = recorded.values ?? {};
  const isKept = (/** @type {string} */ name) => values[name] === (typeof values[name] === "number" ? Number(sent.values?.[name]) : sent.values?.[name]);
  const hasSameValues = Object.keys({ ...sent.values, ...values }).every(isKept);
  return sent.decision === recorded.decision && sent.comment.trim() === recorded.comment && (sent.pick ?? null) === recorded.pick && hasSameValues;
}

/** @param {string} comment */
function lengthFault(comment) {
  const length = [...comment.trim()].length;
  return length > COMMENT_CHARS_MAX ? words.commentTooLong(length, COMMENT_CHARS_MAX) : "";
}

/** @param {Dossier} gate @param {Draft} draft @param {Form} form @param {{refresh: () => Promise<void>, reload: () => Promise<void>}} view */
export function decisionPanel(gate, draft, form, view) {
  const comment = el("textarea", { id: "comment", rows: "3", "aria-describedby": "fault" });
  const fault = el("p", { id: "fault", class: "alert", role: "alert" });
  const result = el("div", { role: "status" });
  const pick = pickList(gate, draft);
  const choices = choiceList(gate, submit);
  const onward = onwardLinks();
  const controls = el("fieldset", {}, pick, el("label", { for: "comment" }, words.comment), comment, ...choices.rows);
  /** The last decision that was sent from here, and what is known of it. @type {{verdict: Verdict, fate: "sending" | "recorded" | "unanswered"} | null} */
  let sent = null;

  /** @param {string} reason */
  function complainOfComment(reason) {
    comment.ariaInvalid = String(reason !== "");
    fill(fault, reason);
  }

  /** @param {Decision} decision */
  async function submit(decision) {
    const lacksReason = decision !== "approve" && comment.value.trim() === "";
    complainOfComment(lacksReason ? words.reasonNeeded : lengthFault(comment.value));
    if (fault.textContent) return comment.focus();
    if (pick && decision === "approve" && !draft.typed.pick) {
      fill(fault, words.pickNeeded);
      return pick.querySelector("input")?.focus();
    }
    await send({ decision, comment: comment.value, values: form.values(decision), pick: pick && decision !== "reject" ? draft.typed.pick : undefined });
  }

  /** @param {Verdict} verdict */
  async function send(verdict) {
    controls.disabled = true;
    form.lock(true);
    sent = { verdict, fate: "sending" };
    try {
      await decide(gate, verdict);
      sent.fate = "recorded";
      draft.forget();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      sent = error.code === "offline" ? { verdict, fate: "unanswered" } : null;
      controls.disabled = false;
      form.lock(false);
      fill(fault, error.field ? words.checkForm : (words.refusals[error.code] ?? error.message));
      if (error.field) return form.complain(error.field, error.message);
      if (error.code === "artifact_damaged") return view.reload().catch(() => {});
    }
    // The next poll reports whatever goes wrong here.
    await view.refresh().catch(() => {});
  }

  /** @param {Standing} standing */
  function close({ answer }) {
    const isOwn = sent !== null && (sent.fate === "recorded" || (answer !== null && isSame(sent.verdict, answer)));
    const isUnused = gate.standing.is_open && !isOwn;
    if (isOwn) draft.forget();
    if (isOwn || fault.textContent !== words.refusals.gate_not_open) fill(fault);
    form.close(!isUnused);
    form.lock(false);
    controls.hidden = true;
    onward.element.hidden = false;
    if (isUnused && comment.value.trim()) element.append(el("div", { class: "answer" }, el("small", {}, words.commentNotRecorded), el("blockquote", {}, comment.value)));
    if (isOwn) onward.focus();
  }

  const showOutcome = onChange((/** @type {Standing} */ standing) => fill(result, ...outcome(gate, standing)));

  /** @param {Standing} standing @param {GateId | undefined} following */
  function update(standing, following) {
    onward.update(gate, following);
    if (standing.is_open) {
      choices.update(standing.effects);
      if (sent?.fate === "unanswered") fill(fault, words.notRecorded);
    } else if (sent?.fate !== "sending") {
      showOutcome(standing);
      if (!controls.hidden) close(standing);
    }
  }

  comment.value = draft.typed.comment;
  comment.addEventListener("input", () => {
    draft.save((typed) => (typed.comment = comment.value));
    complainOfComment(lengthFault(comment.value));
  });
  complainOfComment(lengthFault(comment.value));
  controls.disabled = gate.damage.length > 0;
  onward.element.hidden = true;
  // The fault comes after the buttons: if it moved them, a click could land on another.
  const evidence = el("p", { class: "hash" }, el("span", {}, words.evidence), gate.evidence_sha256);
  const element = el("section", { class: "panel decision" }, el("h2", {}, words.decision), controls, fault, result, onward.element, evidence);
  const focus = () => (controls.hidden ? onward.focus() : ((pick && pick.querySelector("input")) || comment).focus());
  return { element, update, focus };
}
