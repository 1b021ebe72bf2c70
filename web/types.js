/** The shapes of what the server sends. */

/**
 * @typedef {"approve" | "reject" | "request_changes"} Decision
 * @typedef {{run_id: string, gate_id: string}} GateId
 * @typedef {GateId & {node: string, step: string, graph: string, subject: string, question: string, pass: number, opened: string}} OpenGate
 * @typedef {{run_id: string, graph: string, needs_resuming: boolean}} UnfinishedRun
 * @typedef {{gates: OpenGate[], runs: UnfinishedRun[], name: string | null}} Inbox
 * @typedef {{step: string, pass: number, decision: Decision, comment: string, values: Record<string, Value> | null, pick: string | null, decided_by: string | null, at: string}} Answer
 * @typedef {string | number | boolean | null} Value
 * @typedef {{decision: Decision, comment: string, values?: Record<string, Value>, pick?: string}} Verdict
 * @typedef {{graph_svg: string, nodes_left_out: number}} Picture
 * @typedef {{name: string, material: string, checks: [string, boolean][]}} Rival
 * @typedef {{element: HTMLElement, refresh: (inbox: Inbox) => Promise<void> | void}} View
 *
 * @typedef {{kind: "starts", nodes: string[], later: string[]}
 *   | {kind: "ends_part", is_item: boolean, then: string[]}
 *   | {kind: "allows", nodes: string[]}
 *   | {kind: "drops_item", spare: number, outer: string | null}
 *   | {kind: "fails_part", node: string}
 *   | {kind: "fails_run", failures_max: number | null}
 *   | {kind: "is_overruled"} | {kind: "ends_branch"} | {kind: "ends_run"} | {kind: "goes_to_script"}} Effect
 *
 * @typedef {{steps: string[]} & ({kind: "account", model: string, code: string}
 *   | {kind: "failed", code: string | null} | {kind: "note", text: string})} Warning
 *
 * @typedef {object} Standing
 * @property {boolean} is_open
 * @property {boolean} is_sent_back
 * @property {number} progress
 * @property {Record<Decision, Effect>} effects
 * @property {Answer | null} answer
 * @property {Answer[]} other_answers
 * @property {"running" | "paused" | "interrupted" | "done" | "failed" | "cancelled"} status
 * @property {boolean} is_rejected
 * @property {{code: string, text: string}[]} troubles
 * @property {{calls: number, cost_usd: number | null, accounted_cost_usd: number, actual_cost_unknown_count: number, max_cost_usd: number | null}} totals
 * @property {{step: string, model: string, after: string[]}[]} degraded
 * @property {Warning[]} warnings
 * @property {string | null} next_gate_id
 *
 * @typedef {object} Material
 * @property {string} name
 * @property {string | null} sha256
 * @property {number} bytes
 * @property {boolean} is_earlier
 * @property {boolean} is_new
 * @property {boolean} is_imported
 * @property {boolean} is_damaged
 * @property {string | null} model
 * @property {{baseline_digest: string, result_digest: string} | null} change
 * @property {string | null} workdir
 * @property {string[]} images
 * @property {"markdown" | "json" | "diff" | "log" | "plain" | null} format
 * @property {string | null} html
 *
 * @typedef {object} Field
 * @property {string} name
 * @property {string} title
 * @property {string | null} description
 * @property {"text" | "number" | "boolean" | "choice"} kind
 * @property {Value[]} choices
 * @property {string | null} from
 * @property {Value} initial
 *
 * @typedef {object} Evidence
 * @property {string} graph
 * @property {string} node
 * @property {string} step
 * @property {string} subject
 * @property {number} pass
 * @property {string} opened
 * @property {string} evidence_sha256
 * @property {string} projection_sha256
 * @property {string} question_html
 * @property {Material[]} materials
 * @property {Field[]} form
 * @property {Rival[]} rivals
 * @property {string[]} damage
 * @property {boolean} can_request_changes
 * @property {Answer[]} history
 * @property {Answer | null} earlier_run_answer
 * @property {Standing} standing
 *
 * @typedef {GateId & Evidence & Picture} Dossier
 */

export {};
