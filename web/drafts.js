/** What a person has typed at a gate, kept in this browser until it is decided. */

/** @typedef {{comment: string, values: Record<string, import("./types.js").Value>, pick?: string, saved: number}} Typed */

const PREFIX = "atlas-draft:";
const LIFE_MS = 60 * 24 * 3600 * 1000;

/** @param {string} key @returns {Typed | null} */
function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key) ?? "null");
  } catch {
    return null;
  }
}

/** It goes by the evidence's digest, so it can never turn up beside other evidence. */
export class Draft {
  /** @param {string} evidence @param {(isKept: boolean) => void} onSave */
  constructor(evidence, onSave) {
    this.key = PREFIX + evidence;
    this.onSave = onSave;
    /** Only the fields that were changed are in `values`. @type {Typed} */
    this.typed = stored(this.key) ?? { comment: "", values: {}, saved: 0 };
  }

  /** Another tab may have stored something since, so only what changed here is written over it.
   * @param {(typed: Typed) => void} change */
  save(change) {
    change(this.typed);
    const kept = stored(this.key) ?? structuredClone(this.typed);
    change(kept);
    try {
      localStorage.setItem(this.key, JSON.stringify({ ...kept, saved: Date.now() }));
      this.onSave(true);
    } catch {
      this.onSave(false);
    }
  }

  forget() {
    if (stored(this.key)) localStorage.removeItem(this.key);
  }
}

export function forgetOldDrafts() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    for (const key of keys.filter((key) => (stored(key)?.saved ?? 0) < Date.now() - LIFE_MS)) localStorage.removeItem(key);
  } catch {
    // A browser that stores nothing has nothing to forget.
  }
}
