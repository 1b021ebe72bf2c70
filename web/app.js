/** Chooses the view from the address, and keeps it fresh. */

/** @import {View} from "./types.js" */

import { Refusal, dossierOf, readInbox } from "./api.js";
import { el, fill, onChange } from "./dom.js";
import { forgetOldDrafts } from "./drafts.js";
import { gateView } from "./gate.js";
import { inboxView } from "./inbox.js";
import { language, words } from "./words.js";

const POLL_INTERVAL_MS = 1000;
const UNPAIRED = "unpaired";
const [main, waiting, decider, offline] = ["view", "waiting", "decider", "offline"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));
/** A link that pairs is sent on to `/`, so one that is still in the address bar did not. */
const cameByUsedLink = location.pathname.startsWith("/pair/");

/** What is on the screen, and the address that it is for. @type {{address: string, view: View} | null} */
let shown = null;
/** The address whose view is being fetched. @type {string | null} */
let loading = null;

/** @param {string} title @param {import("./dom.js").Child[]} children @returns {View} */
function notice(title, ...children) {
  return { element: el("section", { class: "notice-page" }, el("h1", { tabindex: "-1" }, title), ...children), refresh() {} };
}

/** @param {Refusal} refusal */
function cannotShow(refusal) {
  return notice(words.cannotShow, el("p", {}, words.unshowable[refusal.code] ?? refusal.message), el("a", { href: "#/" }, words.allGates));
}

/** @param {string} address @returns {Promise<View>} */
async function viewFor(address) {
  const [, run_id, gate_id] = address.split("/");
  if (!run_id || !gate_id) return inboxView();
  return gateView(await dossierOf({ run_id, gate_id }), (fresh) => address === location.hash && show(address, fresh));
}

/** @param {string} address @param {View} view */
function show(address, view) {
  shown = { address, view };
  main.inert = false;
  fill(main, view.element);
  scrollTo(0, 0);
  main.querySelector("h1")?.focus();
}

/** @param {string} address */
async function load(address) {
  loading = address;
  try {
    const view = await viewFor(address);
    if (address === location.hash) show(address, view);
  } finally {
    if (loading === address) loading = null;
  }
}

const showBar = onChange((/** @type {{count: number, name: string | null}} */ { count, name }) => {
  fill(waiting, count > 0 && String(count));
  fill(decider, name && words.decidingAs(name));
  document.title = count > 0 ? `(${count}) Atlas` : "Atlas";
});

/** @param {Refusal} refusal @param {string} address */
function showTrouble(refusal, address) {
  const isGone = refusal.code in words.unshowable;
  const trouble = refusal.code === "offline" ? words.offline : refusal.code === UNPAIRED || isGone ? "" : refusal.message;
  if (offline.textContent !== trouble) fill(offline, trouble);
  if (isGone && address === location.hash) show(address, cannotShow(refusal));
  if (refusal.code === UNPAIRED && shown?.address !== UNPAIRED) {
    show(UNPAIRED, notice(words.unpaired, cameByUsedLink && el("p", { class: "alert" }, words.usedLink), el("p", {}, words.unpairedHow), el("pre", {}, "atlas approvals")));
  }
}

async function refresh() {
  const address = location.hash;
  // The last gate's buttons must not answer for the one in the address bar.
  main.inert = shown !== null && shown.address !== address && shown.address !== UNPAIRED;
  try {
    const inbox = await readInbox();
    showBar({ count: inbox.gates.length, name: inbox.name });
    if (shown?.address !== address && loading !== address) await load(address);
    if (shown?.address === address) await shown.view.refresh(inbox);
    fill(offline);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    showTrouble(error, address);
  }
}

function poll() {
  refresh().finally(() => setTimeout(poll, POLL_INTERVAL_MS));
}

document.documentElement.lang = language;
history.replaceState(null, "", `/${location.hash}`);
history.scrollRestoration = "manual";
addEventListener("hashchange", refresh);
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("textarea, select, input:not([type=radio])");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const link = [...main.querySelectorAll("a")].find((link) => link.dataset.key === event.key);
  if (!isTyping && !hasModifier) link?.click();
});
forgetOldDrafts();
poll();
