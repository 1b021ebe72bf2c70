/** What a `script` node or a check sees. This file's value runs one, and gives its result as JSON. */

/** @typedef {{name: string, text?: string, isProse: boolean}} Given */

(() => {
  const { parse, stringify } = JSON;

  /** A whole number that JavaScript would round stays text. @param {string} _ @param {unknown} value @param {any} [context] */
  const keepLongIds = (_, value, context) => (typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context.source) ? context.source : value);

  /** @param {Given} given */
  function valueOf({ text, isProse }) {
    if (text === undefined) return null;
    if (isProse) return text;
    try {
      return /\d{16}/.test(text) ? parse(text, keepLongIds) : parse(text);
    } catch (error) {
      if (error instanceof SyntaxError) return text;
      throw error;
    }
  }

  /** JSON would turn each of these into `null` or `{}` without a word. @param {string} key @param {unknown} value */
  function checked(key, value) {
    const isLost = (typeof value === "number" && !Number.isFinite(value)) || value instanceof Map || value instanceof Set || value instanceof Promise;
    if (isLost) throw new TypeError(`the result has ${String(value)}${key === "" ? "" : ` at \`${key}\``}, which JSON cannot hold`);
    return typeof value === "string" ? value.toWellFormed() : value;
  }

  /** @param {string} what */
  const absent = (what) => function () {
    throw new ReferenceError(`a script has no ${what}, so that it always gives the same result`);
  };

  Math.random = /** @type {any} */ (absent("randomness"));
  Object.assign(globalThis, { Date: Object.assign(absent("clock"), { now: absent("clock"), parse: absent("Date") }), console: { log() {} } });

  return (/** @type {() => unknown} */ body, /** @type {Given[]} */ givens, /** @type {Given | undefined} */ output) => {
    const values = Object.fromEntries(givens.map((given) => [given.name, valueOf(given)]));
    const inputs = new Proxy(values, {
      get(known, name) {
        if (typeof name === "symbol" || name in known || name === "toJSON") return Reflect.get(known, name);
        throw new ReferenceError(`\`${name}\` is not among this node's inputs (${Object.keys(known).join(", ") || "none"}); list it in \`consumes\``);
      },
    });
    Object.assign(globalThis, { inputs, task: values.task ?? "" }, "item" in values && { item: values.item }, output && { output: valueOf(output) });
    return stringify(body(), checked);
  };
})();
