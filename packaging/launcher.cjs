#!/usr/bin/env node
// Starts the `atlas` of the package that npm chose for this machine.

const { spawn } = require("node:child_process");
const { constants } = require("node:os");

const isWindows = process.platform === "win32";
const name = `atlas-workflows-${process.platform}-${process.arch}`;

/** @returns {string} */
function locate() {
  try {
    return require.resolve(`${name}/${isWindows ? "atlas.exe" : "atlas"}`);
  } catch {
    console.error(`${name} is not installed. Install again without --omit=optional, or build Atlas with cargo.`);
    process.exit(1);
  }
}

const atlas = spawn(locate(), process.argv.slice(2), { stdio: "inherit" });
// A terminal sends Ctrl-C to Atlas too, and a second one would hurry it.
process.on("SIGINT", () => {});
process.on("SIGTERM", () => atlas.kill("SIGTERM"));
atlas.on("error", (error) => {
  console.error(`Atlas could not be started: ${error.message}`);
  process.exit(1);
});
atlas.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
