/** The evidence: each material, and the whole projection. */

/** @import {Dossier, Material} from "./types.js" */

import { Refusal, bytesOf, sourceHtmlOf } from "./api.js";
import { button, el, factsLine, fill, rendered } from "./dom.js";
import { language, words } from "./words.js";

/** @param {unknown} error */
function explainRead(error) {
  return error instanceof Refusal && error.code === "artifact_damaged" ? words.damaged : words.unread;
}

/** @param {Dossier} gate @param {string} sha256 @param {string} name @param {HTMLElement} faults */
function downloadButton(gate, sha256, name, faults) {
  const save = async () => {
    const href = URL.createObjectURL(await bytesOf(gate, sha256));
    el("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return button(words.download, "small", () => save().catch((error) => fill(faults, explainRead(error))));
}

/** @param {Dossier} gate @param {string} sha256 */
async function source(gate, sha256) {
  return sourceHtmlOf(gate, sha256).then((html) => rendered("content plain", html), (error) => el("p", { class: "alert" }, explainRead(error)));
}

/** @param {string} sha256 */
function hashLine(sha256) {
  return el("p", { class: "hash" }, `SHA-256 ${sha256}`);
}

/** Where a diff would be applied, and the two trees that it lies between. @param {Material} material */
function changeLines({ change, workdir }) {
  const lines = change ? [`${words.baseline} ${change.baseline_digest}`, `${words.result} ${change.result_digest}`, `${words.folder} ${workdir}`] : [];
  return lines.map((line) => el("p", { class: "hash" }, line));
}

/** It is fetched when it comes near the screen, since a gate may show hundreds. @param {Dossier} gate @param {string} sha256 */
function picture(gate, sha256) {
  const image = el("img", { class: "picture", alt: words.image });
  const load = async () => (image.src = URL.createObjectURL(await bytesOf(gate, sha256)));
  const watcher = new IntersectionObserver((sightings) => {
    if (!sightings.some((sighting) => sighting.isIntersecting)) return;
    watcher.disconnect();
    load().catch((error) => image.replaceWith(el("p", { class: "alert" }, explainRead(error))));
  });
  watcher.observe(image);
  return image;
}

/** The address holds the gate, so a link to a diff's file scrolls there and leaves it alone. @param {MouseEvent} event */
function followFileLink(event) {
  const link = event.target instanceof Element && event.target.closest(".file-list a");
  if (!link) return;
  event.preventDefault();
  const file = link.closest(".content")?.querySelector(link.getAttribute("href") ?? "");
  file?.scrollIntoView();
  // Long lines above it may wrap as they are laid out, and push it down.
  requestAnimationFrame(() => requestAnimationFrame(() => file?.scrollIntoView()));
  file?.querySelector("summary")?.focus({ preventScroll: true });
}

/** @param {Dossier} gate @param {Material} material @param {boolean} fillsForm */
export function materialCard(gate, material, fillsForm) {
  const { name, sha256, html } = material;
  const isRival = gate.rivals.some((rival) => rival.material === name);
  const marks = [isRival && words.rival, material.is_earlier && words.earlier, material.is_new && words.fresh, material.is_imported && words.imported];
  const title = el("h2", {}, name, ...marks.map((mark) => mark && el("span", { class: "mark" }, mark)));
  if (!sha256) return el("section", { class: "material absent" }, el("header", {}, title, el("small", {}, words.absent)));

  const faults = el("p", { class: "alert", role: "alert" }, material.is_damaged && words.damaged);
  const formatted = html === null ? !material.is_damaged && el("p", { class: "content quiet" }, words.binary) : rendered(`content ${material.format}`, html);
  const body = el("div", {}, formatted);
  body.addEventListener("click", followFileLink);
  const toggle = button(words.source, "small", async () => {
    const wantsSource = toggle.ariaPressed !== "true";
    toggle.ariaPressed = String(wantsSource);
    const content = wantsSource ? await source(gate, sha256) : formatted;
    if (toggle.ariaPressed === String(wantsSource)) fill(body, content);
  });
  toggle.ariaPressed = "false";
  const facts = factsLine(material.model, `${material.bytes.toLocaleString(language)} B`);
  const tools = !material.is_damaged && el("div", { class: "actions" }, facts, html !== null && toggle, downloadButton(gate, sha256, name.split("#")[0], faults));
  const pictures = material.images.map((image) => picture(gate, image));
  const card = el("section", { class: "material" }, el("header", {}, title, tools), faults, body, ...pictures, hashLine(sha256), ...changeLines(material));
  // The form shows the same words, but a text box does not show hidden characters.
  return fillsForm && !card.querySelector(".unseen") ? el("details", { class: "original" }, el("summary", {}, words.original(name)), card) : card;
}

/** It can be as large as all the materials together, so it is fetched only when it is opened. @param {Dossier} gate */
export function projectionCard(gate) {
  const [sha256, body, faults] = [gate.projection_sha256, el("div", {}), el("p", { class: "alert", role: "alert" })];
  const tools = el("p", { class: "tools" }, downloadButton(gate, sha256, `${gate.node}.input`, faults));
  const card = el("details", { class: "material projection" }, el("summary", {}, words.projection), tools, faults, body, hashLine(sha256));
  card.addEventListener("toggle", async () => card.hasAttribute("open") && !body.querySelector(".content") && fill(body, await source(gate, sha256)));
  return card;
}
