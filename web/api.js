/** Talking to the server. */

/** @import {Dossier, GateId, Inbox, Picture, Standing, Verdict} from "./types.js" */

/** A request that the server refused, or (with the code `offline`) never answered. */
export class Refusal extends Error {
  /** @param {string} code @param {string} message @param {string} [field] the form's field that is at fault */
  constructor(code, message, field) {
    super(message);
    this.code = code;
    this.field = field;
  }
}

/** @param {Error} error @returns {never} */
function unanswered(error) {
  throw new Refusal("offline", error.message);
}

/** @param {string} path @param {object} [body] @returns {Promise<Response>} */
async function request(path, body) {
  const headers = { "X-Atlas-Request": "1", "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers }).catch(unanswered);
  if (response.ok) return response;
  const { code, error, field } = await response.json().catch(() => ({ code: "io", error: `HTTP ${response.status}` }));
  throw new Refusal(code, error, field);
}

/** @param {string} path */
async function read(path) {
  return (await request(path)).json().catch(unanswered);
}

/** @param {GateId} gate */
function gatePath(gate) {
  return `runs/${encodeURIComponent(gate.run_id)}/gates/${encodeURIComponent(gate.gate_id)}`;
}

/** @returns {Promise<Inbox>} */
export function readInbox() {
  return read("gates");
}

/** @param {GateId} gate @returns {Promise<Dossier>} */
export function dossierOf(gate) {
  return read(gatePath(gate));
}

/** @param {GateId} gate @returns {Promise<Standing>} */
export function standingOf(gate) {
  return read(`${gatePath(gate)}/standing`);
}

/** @param {GateId} gate @returns {Promise<Picture>} */
export function pictureOf(gate) {
  return read(`${gatePath(gate)}/picture`);
}

/** @param {GateId} gate @param {string} sha256 @returns {Promise<Blob>} */
export async function bytesOf(gate, sha256) {
  return (await request(`${gatePath(gate)}/artifacts/${sha256}`)).blob();
}

/** @param {GateId} gate @param {string} sha256 @returns {Promise<string>} */
export async function sourceHtmlOf(gate, sha256) {
  return (await read(`${gatePath(gate)}/sources/${sha256}`)).html;
}

/** The digest is the one that came with what is on the screen. @param {Dossier} gate @param {Verdict} verdict */
export async function decide(gate, verdict) {
  const { gate_id, evidence_sha256 } = gate;
  await request(`runs/${encodeURIComponent(gate.run_id)}/approve`, { gate_id, evidence_sha256, ...verdict });
}
