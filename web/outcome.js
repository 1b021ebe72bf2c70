/** What became of a gate. */

/** @import {Answer, Dossier, GateId, Standing} from "./types.js" */

import { el, factsLine, linkTo } from "./dom.js";
import { when, words } from "./words.js";

/** @param {Answer} answer */
function enteredValues({ values }) {
  const entries = Object.entries(values ?? {}).flatMap(([name, value]) => [el("small", {}, name), el("blockquote", {}, String(value ?? ""))]);
  return entries.length > 0 && el("details", { class: "fold" }, el("summary", {}, words.entered), ...entries);
}

/** @param {Answer} answer @param {string | false} where `false` for the gate that is on the screen */
export function answerLine(answer, where) {
  const title = el("strong", { class: answer.decision }, words.decided[answer.decision]);
  const facts = factsLine(answer.decided_by, where, answer.pick && words.picked(answer.pick), when(answer.at));
  return el("div", { class: "answer" }, title, " ", facts, answer.comment && el("blockquote", {}, answer.comment), where && enteredValues(answer));
}

/** @param {Dossier} gate @param {Standing} standing */
export function outcome(gate, standing) {
  const trouble = (/** @type {Standing["troubles"][0]} */ { code, text }) => el("p", {}, `${words.failure(code)} `, el("small", { lang: "en" }, text));
  return [
    standing.answer ? answerLine(standing.answer, false) : el("div", { class: "answer" }, el("strong", {}, words.withdrawn)),
    el("p", { class: "status" }, standing.is_rejected ? words.endedByRejection : words.status[standing.status]),
    ...standing.troubles.map(trouble),
    standing.status === "interrupted" && el("p", {}, `${words.resumeWith} `, el("code", {}, `atlas resume ${gate.run_id}`)),
  ];
}

/** The links stay the same elements while the run moves on, so that one keeps the focus. */
export function onwardLinks() {
  const next = el("a", { class: "onward" });
  const all = el("a", { href: "#/" }, words.allGates);
  return {
    element: el("p", { class: "links" }, next, all),

    /** @param {Dossier} gate @param {GateId | undefined} following */
    update(gate, following) {
      const hadFocus = document.activeElement === next;
      next.hidden = !following;
      if (!following) return hadFocus ? all.focus() : undefined;
      const label = following.run_id === gate.run_id ? words.nextGate : words.nextRunsGate;
      next.href = linkTo(following);
      if (next.textContent !== label) next.textContent = label;
    },

    focus: () => (next.hidden ? all : next).focus(),
  };
}
