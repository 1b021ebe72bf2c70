/** What each button will really do, in words. */

/** @import {Decision, Effect} from "./types.js" */

import { words } from "./words.js";

const NAMES_SHOWN_MAX = 5;

/** @param {string[]} nodes */
export function names(nodes) {
  return nodes.slice(0, NAMES_SHOWN_MAX).join(", ") + (nodes.length > NAMES_SHOWN_MAX ? ` +${nodes.length - NAMES_SHOWN_MAX}` : "");
}

/** @param {Decision} decision @param {Effect} effect @returns {string} */
export function describe(decision, effect) {
  const say = words.effects;
  switch (effect.kind) {
    case "starts":
      if (decision === "request_changes") return say.sendsTo(names(effect.nodes));
      return say.starts(names(effect.nodes)) + (effect.later.length > 0 ? say.thenMaybe(names(effect.later)) : "");
    case "allows":
      return say.allows(names(effect.nodes));
    case "is_overruled":
      return say.isOverruled;
    case "ends_part":
      return say.endsPart(effect.is_item, names(effect.then));
    case "drops_item":
      return effect.outer === null ? say.dropsItem(effect.spare) : say.dropsOuter(effect.outer);
    case "fails_part":
      return say.failsPart(effect.node);
    case "fails_run":
      return say.failsRun(effect.failures_max);
    case "ends_branch":
      return say.endsBranch;
    case "ends_run":
      return say.endsRun;
    case "goes_to_script":
      return say.inScript[decision];
  }
}
