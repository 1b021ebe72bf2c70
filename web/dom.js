/** Building elements. A string child is always text. */

import { words } from "./words.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string>} attributes @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * The one place where markup is parsed. `html` must come from the server's renderer.
 * @param {string} className @param {string} html
 */
export function rendered(className, html) {
  const element = el("div", { class: className });
  element.innerHTML = html;
  for (const word of element.querySelectorAll("[data-word]")) word.textContent = words.inMaterials[word.getAttribute("data-word") ?? ""];
  return element;
}

/** @param {string} label @param {string} className @param {(event: MouseEvent) => void} act */
export function button(label, className, act) {
  const element = el("button", { type: "button", class: className }, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * Calls `draw` only when its value has changed, so that polling never takes the focus or a selection away.
 * @template Value
 * @param {(value: Value) => void} draw @returns {(value: Value) => void}
 */
export function onChange(draw) {
  let last = "";
  return (value) => {
    const now = JSON.stringify(value);
    if (now !== last) draw(value);
    last = now;
  };
}

/** @param {import("./types.js").GateId} gate */
export function linkTo(gate) {
  return `#/${gate.run_id}/${gate.gate_id}`;
}

/** @param {(string | false | null)[]} facts */
export function factsLine(...facts) {
  return el("small", {}, facts.filter(Boolean).join(" · "));
}

/** Such as `#3`, counting from 1. It tells apart items that begin alike. @param {{step: string}} gate */
export function itemNumber(gate) {
  const numbers = [...gate.step.matchAll(/\[(\d+)\]/g)].map(([, index]) => Number(index) + 1);
  return numbers.length > 0 && `#${numbers.join(".")}`;
}
