/** One gate: the question, its evidence, the decision, and the run around it. */

/** @import {Dossier, Inbox, Standing, View} from "./types.js" */

import { dossierOf, pictureOf, standingOf } from "./api.js";
import { decisionPanel } from "./decision.js";
import { button, el, factsLine, fill, itemNumber, linkTo, onChange, rendered } from "./dom.js";
import { Draft } from "./drafts.js";
import { formView } from "./form.js";
import { rememberPlace } from "./inbox.js";
import { materialCard, projectionCard } from "./materials.js";
import { answerLine } from "./outcome.js";
import { callout, costLine, doubts, figure } from "./surroundings.js";
import { when, words } from "./words.js";

/** A form goes below this much reading, and above more, where it would be lost. */
const BYTES_BEFORE_FORM_MAX = 4000;

/** Where the gate stands in the inbox, with the ways to its neighbours. @param {Dossier} gate */
function pager(gate) {
  const element = el("nav", { class: "pager" });
  const draw = onChange((/** @type {{place: number, count: number, previous?: string, next?: string}} */ { place, count, previous, next }) => {
    const link = (/** @type {string | undefined} */ href, /** @type {string} */ key, /** @type {string} */ label) =>
      href && el("a", { href, "data-key": key, "aria-keyshortcuts": key }, `${label} `, el("kbd", {}, key));
    fill(element, link("#/", "i", words.allGates), place >= 0 && el("small", {}, words.place(place + 1, count)), link(previous, "p", words.previous), link(next, "n", words.next));
  });
  /** @param {Inbox} inbox @param {import("./types.js").GateId | undefined} following */
  function update({ gates }, following) {
    const place = gates.findIndex((open) => linkTo(open) === linkTo(gate));
    const [previous, next] = place < 0 ? [undefined, following] : [gates[place - 1], gates[place + 1]];
    if (place >= 0) rememberPlace(linkTo(gate), place);
    draw({ place, count: gates.length, previous: previous && linkTo(previous), next: next && linkTo(next) });
  }
  return { element, update };
}

/** @param {Dossier} gate @param {HTMLElement | false} form */
function evidenceInOrder(gate, form) {
  const isSource = (/** @type {import("./types.js").Material} */ material) => gate.form.some((field) => field.from === material.name && field.initial !== null);
  // A log is long, and is about the work, so the work comes first.
  const reading = gate.materials.filter((material) => !isSource(material)).sort((one, other) => Number(one.format === "log") - Number(other.format === "log"));
  const cards = reading.map((material) => materialCard(gate, material, false));
  const sources = gate.materials.filter(isSource).map((material) => materialCard(gate, material, true));
  const isBrief = reading.reduce((bytes, material) => bytes + material.bytes, 0) <= BYTES_BEFORE_FORM_MAX;
  return isBrief ? [...cards, form, ...sources] : [form, ...sources, ...cards];
}

/** @param {Dossier} gate @param {(fresh: View) => void} replace @returns {View} */
export function gateView(gate, replace) {
  const unkept = el("p", { class: "alert", role: "alert" });
  const draft = new Draft(gate.evidence_sha256, (isKept) => fill(unkept, !isKept && words.draftNotKept));
  const form = formView(gate, draft);
  const decision = decisionPanel(gate, draft, form, { refresh: () => refresh(lastInbox), reload });
  const places = pager(gate);
  const cost = el("p", { class: "cost" });
  const notices = el("div", {});
  const progress = el("div", {}, figure(gate));
  const stageOf = (/** @type {Standing} */ standing) => `${standing.status} ${standing.progress}`;
  let drawnStage = stageOf(gate.standing);
  /** @type {Inbox} */
  let lastInbox = { gates: [], runs: [], name: null };

  const showRun = onChange((/** @type {Standing} */ standing) => {
    fill(cost, ...costLine(standing.totals));
    fill(notices, ...doubts(standing));
  });

  /** @param {Standing} standing */
  function update(standing) {
    const { run_id } = gate;
    const following = standing.next_gate_id ? { run_id, gate_id: standing.next_gate_id } : lastInbox.gates.find((open) => open.run_id !== run_id);
    showRun(standing);
    places.update(lastInbox, following);
    decision.update(standing, following);
  }

  /** Shows the gate afresh if its files have been damaged or restored. The decision is bound to the same digest either way. */
  async function reload() {
    const fresh = await dossierOf(gate);
    if (String(fresh.damage) !== String(gate.damage)) replace(gateView(fresh, replace));
  }

  /** @param {Inbox} inbox */
  async function refresh(inbox) {
    lastInbox = inbox;
    const standing = await standingOf(gate);
    update(standing);
    if (gate.damage.length > 0 && standing.is_open) return reload();
    if (stageOf(standing) === drawnStage) return;
    drawnStage = stageOf(standing);
    fill(progress, figure(await pictureOf(gate)));
  }

  const facts = factsLine(gate.subject && gate.graph, itemNumber(gate), gate.node, gate.pass > 1 && words.pass(gate.pass), when(gate.opened), gate.run_id);
  const history = gate.history.map((answer) => answerLine(answer, words.pass(answer.pass)));
  if (gate.earlier_run_answer) history.unshift(answerLine(gate.earlier_run_answer, words.inEarlierRun));
  const cards = evidenceInOrder(gate, form.element);
  // A log may be far down the page, and the buttons are at the top.
  const failedCommands = cards.flatMap((card) => (card && card.querySelector(".verdict.failed") && card.querySelector("h2")?.firstChild?.textContent) || []);
  const evidence = el(
    "div",
    { class: "evidence" },
    places.element,
    el("h1", { tabindex: "-1" }, gate.subject || gate.graph),
    el("p", { class: "facts" }, facts, button(words.skip, "small", decision.focus)),
    rendered("question content markdown", gate.question_html),
    callout("danger", words.blocked, gate.damage),
    callout("danger", words.failedCommands, failedCommands),
    notices,
    history.length > 0 && el("section", { class: "panel" }, el("h2", {}, words.history), ...history),
    ...cards,
    projectionCard(gate),
  );
  const run = el("section", { class: "panel" }, el("h2", {}, words.run), cost, progress);
  update(gate.standing);
  return { element: el("div", { class: "gate" }, evidence, el("aside", {}, decision.element, unkept, run)), refresh };
}
