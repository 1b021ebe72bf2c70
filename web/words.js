/** The page's words, in the first of the browser's languages that it has. */

import { chinese } from "./chinese.js";
import { english } from "./english.js";

export const language = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag)) ?? "en";
export const words = /^zh/i.test(language) ? chinese : english;

const dates = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} timestamp */
export function when(timestamp) {
  return dates.format(new Date(timestamp));
}

/** To the cent, or to two figures if that says more. @param {number} usd */
export function dollars(usd) {
  return `$${usd > 0 && usd < 0.1 ? usd.toLocaleString("en", { maximumSignificantDigits: 2 }) : usd.toFixed(2)}`;
}
