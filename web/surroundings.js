/** The run around a gate: its picture, its cost, and what the person should know of it. */

/** @import {Picture, Standing, Warning} from "./types.js" */

import { el, factsLine, rendered } from "./dom.js";
import { names } from "./effects.js";
import { answerLine } from "./outcome.js";
import { dollars, words } from "./words.js";

/** @param {string} className @param {string} title @param {string[]} lines */
export function callout(className, title, lines) {
  return lines.length > 0 && el("div", { class: `callout ${className}` }, el("strong", {}, title), el("ul", {}, ...lines.map((line) => el("li", {}, line))));
}

/** @param {Standing["totals"]} totals */
export function costLine(totals) {
  const unknown = totals.actual_cost_unknown_count;
  const details = factsLine(words.calls(totals.calls), unknown > 0 && words.unknownCost(unknown), totals.max_cost_usd !== null && words.cap(dollars(totals.max_cost_usd)));
  const amount = totals.cost_usd === null ? `${dollars(totals.accounted_cost_usd)} ?` : dollars(totals.cost_usd);
  return [`${words.cost} `, el("strong", {}, amount), " ", details];
}

/** @param {Picture} picture */
export function figure(picture) {
  const drawing = rendered("drawing", picture.graph_svg);
  drawing.querySelector("svg")?.setAttribute("aria-label", words.picture);
  // A large graph scrolls, and opens on this gate.
  requestAnimationFrame(() => {
    const frame = drawing.getBoundingClientRect();
    const node = drawing.querySelector(".this")?.getBoundingClientRect();
    if (node) drawing.scrollBy(node.x + node.width / 2 - frame.x - frame.width / 2, node.y + node.height / 2 - frame.y - frame.height / 2);
  });
  const used = Object.entries(words.legend).filter(([name]) => drawing.querySelector(`.node.${name}`));
  const legend = used.map(([name, label]) => el("span", { class: `key ${name}` }, label));
  return el("figure", {}, drawing, el("figcaption", {}, ...legend, picture.nodes_left_out > 0 && words.leftOut(picture.nodes_left_out)));
}

/** A step's id without the pass that nearly all have. @param {string} step */
function stepName(step) {
  return step.replaceAll(/@1\b/g, "");
}

/** @param {Warning} warning */
function warningLine(warning) {
  const steps = names(warning.steps.map(stepName));
  if (warning.kind === "account") return `${warning.model}: ${words.failure(warning.code)}`;
  if (warning.kind === "failed") return `${steps}: ${words.wentOn}${warning.code ? ` (${words.failure(warning.code)})` : ""}`;
  return `${steps}: ${words.note(warning.text)}`;
}

/** @param {Standing} standing */
export function doubts({ degraded, warnings, other_answers, is_open, is_sent_back }) {
  const failureOf = (/** @type {string} */ attempt) => attempt.replace(/\w+$/, words.failure);
  const fallbacks = degraded.map(({ step, model, after }) => `${stepName(step)}: ${model}${after.length > 0 ? ` (${words.after} ${after.map(failureOf).join(", ")})` : ""}`);
  const hasObjection = other_answers.some(({ decision }) => decision !== "approve");
  const others = other_answers.map((answer) => answerLine(answer, stepName(answer.step)));
  return [
    others.length > 0 && el("div", { class: hasObjection ? "callout danger" : "panel" }, el("strong", {}, words.otherAnswers), ...others),
    callout("warning", words.degraded, fallbacks),
    callout("warning", words.warnings, [...(is_open && is_sent_back ? [words.sentBack] : []), ...warnings.map(warningLine)]),
  ];
}
