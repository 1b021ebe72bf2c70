import js from "@eslint/js";
import globals from "globals";

const script = ["task", "inputs", "agent", "parallel", "pipeline", "gate", "report", "phase", "log", "workflow"];

// A script is the body of an async function, which no parser setting allows beside an `export`.
const asFunction = {
  preprocess: (text) => [`export default async function () {${text.replace("export const meta =", "workflow.meta =")}}`],
  postprocess: (messages) => messages.flat(),
};

export default [
  js.configs.recommended,
  { files: ["web/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**", "packaging/**", "benches/**"], languageOptions: { globals: globals.node } },
  { files: ["workflows/*.js"], processor: asFunction, languageOptions: { globals: Object.fromEntries(script.map((name) => [name, "readonly"])) } },
];
