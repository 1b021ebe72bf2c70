/** The open gates, by run and then by item. */

/** @import {Inbox, OpenGate, UnfinishedRun, View} from "./types.js" */

import { el, factsLine, fill, itemNumber, linkTo, onChange } from "./dom.js";
import { when, words } from "./words.js";

/** The gate that was last looked at. Once it is decided, the next one has its place. @type {{href: string, place: number} | null} */
let lastVisit = null;

/** @param {string} href @param {number} place */
export function rememberPlace(href, place) {
  lastVisit = { href, place };
}

/** @param {OpenGate} gate */
function question(gate) {
  return el("span", { class: "asks" }, gate.question);
}

/** @param {OpenGate} gate @param {boolean} showsQuestion */
function entry(gate, showsQuestion) {
  const facts = factsLine(itemNumber(gate), gate.node.split("/").at(-1) ?? "", gate.pass > 1 && words.pass(gate.pass), when(gate.opened));
  return el("li", {}, el("a", { href: linkTo(gate) }, el("strong", {}, gate.subject || gate.node), facts, showsQuestion && question(gate)));
}

/** @param {string} runId @param {OpenGate[]} gates @param {UnfinishedRun | undefined} unfinished */
function group(runId, gates, unfinished) {
  const isOneQuestion = gates.length > 1 && gates.every((gate) => gate.question === gates[0].question);
  const needsResuming = unfinished?.needs_resuming;
  return el(
    "section",
    { class: "panel run" },
    el("header", {}, el("h2", {}, (gates[0] ?? unfinished).graph), factsLine(gates.length > 1 && words.gateCount(gates.length), runId)),
    isOneQuestion && question(gates[0]),
    needsResuming && el("p", { class: "callout warning" }, `${words.status.interrupted} ${words.resumeWith} `, el("code", {}, `atlas resume ${runId}`)),
    !needsResuming && gates.length === 0 && el("p", { class: "quiet" }, words.status.running),
    el("ul", { class: "inbox" }, ...gates.map((gate) => entry(gate, !isOneQuestion))),
  );
}

/** @returns {View} */
export function inboxView() {
  const list = el("div", {});
  let isFirstDrawing = true;
  const refresh = onChange((/** @type {Inbox} */ { gates, runs }) => {
    const focused = document.activeElement?.getAttribute("href");
    const byRun = Map.groupBy(gates, (gate) => gate.run_id);
    const runIds = [...new Set([...byRun.keys(), ...runs.map((run) => run.run_id)])].sort();
    const groups = runIds.map((runId) => group(runId, byRun.get(runId) ?? [], runs.find((run) => run.run_id === runId)));
    fill(list, gates.length === 0 && el("p", { class: "quiet" }, words.inboxEmpty), ...groups);

    const links = [...list.querySelectorAll("a")];
    const linkWith = (/** @type {string | null | undefined} */ href) => links.find((link) => link.getAttribute("href") === href);
    linkWith(focused)?.focus({ preventScroll: true });
    if (isFirstDrawing && lastVisit) {
      const place = linkWith(lastVisit.href) ?? links[lastVisit.place] ?? links.at(-1);
      place?.focus({ preventScroll: true });
      place?.scrollIntoView({ block: "center" });
    }
    isFirstDrawing = false;
  });
  return { element: el("section", { class: "notice-page" }, el("h1", { tabindex: "-1" }, words.inbox), list), refresh };
}
