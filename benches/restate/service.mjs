// The benchmark's work as a Restate service, with one `ctx.run` for each call. Usage: service.mjs VENDOR_PORT OWN_PORT
import http from "node:http";
import { buffer } from "node:stream/consumers";

import * as restate from "@restatedev/restate-sdk";

const [vendorPort, ownPort] = process.argv.slice(2).map(Number);
const agent = new http.Agent({ keepAlive: true, maxFreeSockets: Infinity });

/**
 * @param {string} model
 * @param {string} prompt
 * @returns {Promise<string>}
 */
async function call(model, prompt) {
  const body = JSON.stringify({ model, stream: true, messages: [{ role: "user", content: prompt }] });
  const options = { host: "127.0.0.1", port: vendorPort, path: "/chat/completions", method: "POST", agent };
  const reply = await new Promise((resolve, reject) => http.request(options, resolve).on("error", reject).end(body));
  const lines = (await buffer(reply)).toString().split("\n");
  const chunks = lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
  return chunks.flatMap((chunk) => chunk.choices.map((choice) => choice.delta.content)).join("");
}

const handlers = {
  /** @type {(context: restate.Context, job: {count: number}) => Promise<string>} */
  chain: async (context, { count }) => {
    let text = "task";
    for (let step = 0; step < count; step++) {
      const prompt = `Go on. ${text}`;
      text = await context.run(() => call("0", prompt));
    }
    return text;
  },
  /** @type {(context: restate.Context, job: {count: number, model: string}) => Promise<string>} */
  fan: async (context, { count, model }) => {
    const runs = Array.from({ length: count }, (_, item) => context.run(() => call(model, `Note item ${item}.`)));
    const notes = await restate.RestatePromise.all(runs);
    return context.run(() => call("0", notes.join("")));
  },
};

restate.serve({ services: [restate.service({ name: "bench", handlers })], port: ownPort });
