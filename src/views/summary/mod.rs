//! A run as a caller sees it. Each part has a budget in bytes, so that it fits a model's context
//! however large the run is, and `omitted` says what did not.

mod budget;
mod closing;
mod nodes;
mod plan;
mod sample;
mod script;
mod steps;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Problem;
use atlas_core::run::{Awaited, Ending, Outcome, RunFailure, RunId, RunState, Status, StepId};
use atlas_core::workflow::{NodeKind, Plan, PlanKind, Product};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use self::budget::{PART_BYTES_BUDGET, within};
use self::closing::{ClosingError, ClosingSummary};
use self::nodes::{FinaleNode, NodeDetail};
use self::script::ScriptSummary;
use self::steps::NodeReport;
use super::Views;
use super::about::About;
use super::changes::{applied, approved_nodes};
use super::gates::{OpenGate, open_gates};
use super::marks::Marks;
use super::waiting::{awaiting, cluster_waits, economy_waits};
use crate::error::Result;
use crate::planner::advice;
use crate::store::RunFolder;

pub use self::plan::{NodeBinding, NodeOverride, bindings, overrides};

const NODES_DONE_MAX: usize = 200;
const WHILE_THRIFTY: &str = "That can take hours, and it goes on by itself; do not start it again. Tell the person, and look later with atlas_get_run.";
const AFTER_SAMPLE: &str = "This was a sample. Show the user its outputs and projected_usd. To run the rest, call again without `sample`, with reuse_from `last` and a cap that covers it.";
const OUTPUTS_MAX: usize = 20;
const OUTPUT_BYTES_BUDGET: usize = 16_000;

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    pub run_id: RunId,
    pub status: Status,
    /// It is done, but went on from a failure: see `warnings`.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    pub partial: bool,
    /// The models whose limits or outages it is waiting out. It goes on by itself.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub waiting: Vec<Awaited>,
    /// The batches and cheap hours that it waits for.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub economy_waits: Vec<String>,
    /// Temporal, the store or a label's workers, if it is waiting for them. It goes on by itself.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub cluster_waits: Vec<String>,
    /// The workflow's name.
    pub graph: String,
    #[serde(flatten)]
    pub about: About,
    /// An identical run was already going, and this is it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attached: Option<bool>,
    /// From the nodes that ended the graph.
    pub outputs: IndexMap<String, Output>,
    /// Present for a script.
    #[serde(flatten)]
    pub script: Option<ScriptSummary>,
    /// The gates that wait for a person. No tool can decide one.
    pub gates: Vec<OpenGate>,
    /// Where the person decides. Give it to them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_url: Option<String>,
    /// The coding nodes whose change a person has approved. atlas_apply_patch writes it.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub approved_changes: Vec<String>,
    /// Those of them that have been written since, and where: into a folder, or on a branch.
    #[serde(skip_serializing_if = "IndexMap::is_empty", default)]
    pub applied_changes: IndexMap<String, String>,
    pub failed_code: Option<String>,
    pub failed_node: Option<String>,
    pub failed_error: Option<String>,
    /// The command line makes its own advice of this, where a tool shows `next`.
    #[serde(skip)]
    pub failure: Option<RunFailure>,
    /// What would stop this process from resuming the run.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub blockers: Vec<Problem>,
    pub warnings: Vec<String>,
    pub totals: RunTotals,
    /// Only this many items of each outermost list were run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<u32>,
    /// Of a sample that is done: what all the items would cost, these included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projected_usd: Option<f64>,
    /// In order of completion, with repeats.
    pub nodes_done: Vec<String>,
    pub node_details: IndexMap<String, NodeDetail>,
    /// The node that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeReport>,
    /// The result of persist_as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persisted: Option<Map<String, Value>>,
    pub run_dir: String,
    pub execution_sha256: Digest,
    /// The artifact that holds the whole plan.
    pub plan_sha256: Digest,
    pub base_spec_sha256: Digest,
    pub effective_spec_sha256: Digest,
    pub bindings: Vec<NodeBinding>,
    pub overrides: Vec<NodeOverride>,
    pub effective_workflow: Option<Map<String, Value>>,
    /// Null until the run ends.
    pub finale: Option<Finale>,
    /// What was left out to keep this small, and how to get it.
    pub omitted: Vec<String>,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Null if the artifact is damaged; see `warnings`.
    pub text: Option<String>,
    /// False if `text` is only the start. atlas_read_artifact gives the rest.
    pub complete: bool,
    pub sha256: Digest,
    pub path: String,
}

/// Over every call, rejected ones included.
#[derive(Serialize, JsonSchema)]
pub struct RunTotals {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Null if any call's cost is unknown.
    pub cost_usd: Option<f64>,
    /// From the usage that vendors reported.
    pub known_actual_cost_usd: f64,
    /// The known cost, and the upper bound of each priced call that reported no usage. The cap holds against this.
    pub accounted_cost_usd: f64,
    /// How much less the known cost is than the same tokens at list price, through caching, batches and cheap hours. Negative if cached text went unread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_usd: Option<f64>,
    pub actual_cost_unknown_count: u64,
    /// Held for calls in flight.
    pub outstanding_reserved_usd: f64,
    pub max_cost_usd: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Finale {
    pub status: Status,
    pub started_ts: String,
    pub finished_ts: String,
    pub nodes: Vec<FinaleNode>,
    /// Null unless the workflow has a `summary`.
    pub llm_summary: Option<ClosingSummary>,
    pub llm_summary_error: Option<ClosingError>,
}

/// The last `count` nodes to have finished without ending the run.
fn nodes_done(state: &RunState, count: usize) -> Vec<String> {
    let done = state
        .finished_steps()
        .rev()
        .filter(|(id, step)| id.is_listed() && !matches!(step.outcome, Some(Outcome::Failed { .. })));
    let mut nodes: Vec<String> = done.take(count).map(|(id, _)| id.node.clone()).collect();
    nodes.reverse();
    nodes
}

impl Views {
    pub fn summarize(
        &self,
        folder: &RunFolder,
        state: &RunState,
        status: Status,
        node: Option<&str>,
    ) -> Result<Summary> {
        let plan = folder.plan(state)?;
        let mut omitted = Vec::new();
        let mut warnings = Vec::new();
        let details = nodes::details(folder, &plan, state, status, &mut omitted);
        let (outputs, failed_node, failure) = match &state.ending {
            Some(Ending::Done { last_steps }) => {
                (outputs(folder, state, last_steps, &mut omitted, &mut warnings), None, None)
            }
            Some(Ending::Failed { node, failure }) => (IndexMap::new(), node.clone(), Some(failure)),
            _ => (IndexMap::new(), None, None),
        };
        let finale = state.ending.is_some().then(|| Finale {
            status,
            started_ts: state.started.to_string(),
            finished_ts: state.updated.to_string(),
            nodes: nodes::finale(folder, &plan, state, &mut omitted, &mut warnings),
            llm_summary: closing::summary(folder, state),
            llm_summary_error: closing::error(state),
        });
        warnings.extend(
            super::warnings::warnings(state).iter().map(|warning| warning.naming_items(&folder.artifacts(), state)),
        );
        if status == Status::Done && plan.has(|node| node.kind == NodeKind::Command) {
            let failing = Marks::of(folder, &plan, state, status).failing_commands;
            let steps = atlas_core::text::list(failing.iter().map(ToString::to_string));
            warnings.extend((!failing.is_empty()).then(|| format!("{steps}: the command failed on its last run.")));
        }
        warnings.extend(super::warnings::cap_overrun(&plan, state));
        if state.finished_steps().filter(|(id, _)| id.is_listed()).count() > NODES_DONE_MAX {
            omitted.push(format!("all but the last {NODES_DONE_MAX} of nodes_done"));
        }
        let blockers = if status == Status::Interrupted { self.resume_blockers(&folder.id, &plan) } else { Vec::new() };
        let node_count = bindings(&plan).count();
        let gates = open_gates(folder, state, &plan);
        let approval_url = gates.first().map(|gate| self.page.approval_url(&folder.id, &gate.gate_id));
        let at_gate = approval_url.as_ref().filter(|_| status != Status::Interrupted).map(|url| {
            let how = if self.page.is_set() {
                format!("Give them this link: {url}")
            } else {
                "They run `atlas approvals`".to_owned()
            };
            format!(
                "A person must decide; no tool can. {how} . Once they have, atlas_get_run shows how the run went on."
            )
        });
        let approved_changes = approved_nodes(&plan, state)?;
        let applied_changes = applied(folder, state);
        let unapplied =
            Vec::from_iter(approved_changes.iter().filter(|node| !applied_changes.contains_key(*node)).cloned());
        let now = folder.system.now();
        let waiting: Vec<Awaited> = state.waiting(now).filter(|_| status == Status::Running).cloned().collect();
        let economy_waits = economy_waits(state, now);
        let cluster_waits = if status == Status::Running { cluster_waits(state) } else { Vec::new() };
        let next = at_gate
            .or_else(|| {
                Some(format!(
                    "It is waiting for {}, and then goes on by itself. Tell the user.",
                    cluster_waits.first()?
                ))
            })
            .or_else(|| {
                economy_waits
                    .first()
                    .filter(|_| status == Status::Running)
                    .map(|wait| format!("It is waiting for {wait}. {WHILE_THRIFTY}"))
            })
            .or_else(|| Some(while_waiting(&folder.id, waiting.first()?)))
            .or_else(|| plan.sample.filter(|_| status == Status::Done).map(|_| AFTER_SAMPLE.to_owned()))
            .unwrap_or_else(|| next(&folder.id, state, status, &outputs, &blockers, &unapplied));
        Ok(Summary {
            partial: state.is_partial(),
            waiting,
            economy_waits,
            cluster_waits,
            run_id: folder.id.clone(),
            status,
            graph: state.header.graph.clone(),
            attached: None,
            script: matches!(plan.kind, PlanKind::Script { .. })
                .then(|| script::summary(folder, state, &mut omitted, &mut warnings)),
            failed_code: failure.map(|failure| failure.code.to_string()),
            failed_error: failure.map(|failure| format!("{}: {}", failure.code, failure.reason)),
            failure: failure.cloned(),
            next,
            approved_changes,
            applied_changes,
            about: About::of(folder, &plan),
            gates: within(PART_BYTES_BUDGET, gates.len(), gates.into_iter(), "gates", &mut omitted),
            approval_url,
            totals: totals(&plan, state),
            sample: plan.sample,
            projected_usd: plan
                .sample
                .filter(|_| status == Status::Done)
                .and_then(|_| sample::projected(&plan, state))
                .map(NanoUsd::usd),
            nodes_done: nodes_done(state, NODES_DONE_MAX),
            node_details: details,
            node: node.map(|node| steps::report(&plan, state, status, node, &mut omitted)).transpose()?,
            persisted: state.saved.clone(),
            run_dir: folder.path.display().to_string(),
            execution_sha256: state.header.execution_sha256,
            plan_sha256: state.header.plan,
            base_spec_sha256: plan.origin.base_spec_sha256,
            effective_spec_sha256: plan.workflow.fingerprint(),
            bindings: within(PART_BYTES_BUDGET, node_count, bindings(&plan), "bindings", &mut omitted),
            overrides: within(
                PART_BYTES_BUDGET,
                plan.origin.overrides.len(),
                overrides(&plan),
                "overrides",
                &mut omitted,
            ),
            effective_workflow: plan::effective_workflow(&plan, &mut omitted),
            outputs,
            failed_node,
            blockers,
            warnings,
            finale,
            omitted,
        })
    }
}

pub fn totals(plan: &Plan, state: &RunState) -> RunTotals {
    let totals = state.totals;
    RunTotals {
        calls: totals.calls,
        input_tokens: totals.input_tokens,
        output_tokens: totals.output_tokens,
        cost_usd: totals.cost().map(NanoUsd::usd),
        known_actual_cost_usd: totals.known.usd(),
        accounted_cost_usd: totals.accounted.usd(),
        saved_usd: super::savings::saved_usd(plan, state),
        actual_cost_unknown_count: totals.unknown_count,
        outstanding_reserved_usd: totals.reserved.usd(),
        max_cost_usd: plan.cap.map(|cap| cap.nanousd.usd()),
    }
}

fn outputs(
    folder: &RunFolder,
    state: &RunState,
    last_steps: &[StepId],
    omitted: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> IndexMap<String, Output> {
    let produced: Vec<(&String, Digest)> =
        last_steps.iter().filter_map(|id| Some((&id.node, state.steps.get(id)?.product(Product::Output)?))).collect();
    if produced.len() > OUTPUTS_MAX {
        omitted.push(format!(
            "{} of {} outputs; read them with atlas_read_artifact",
            produced.len() - OUTPUTS_MAX,
            produced.len()
        ));
    }
    let share = OUTPUT_BYTES_BUDGET / produced.len().clamp(1, OUTPUTS_MAX);
    let artifacts = folder.artifacts();
    let outputs = produced.into_iter().take(OUTPUTS_MAX).map(|(node, sha256)| {
        let bytes = artifacts
            .read_start(sha256, share + char::MAX.len_utf8())
            .map_err(|error| warnings.push(format!("`{node}.output` cannot be shown: {error}.")))
            .ok();
        let whole = bytes.as_deref().map(String::from_utf8_lossy);
        let output = Output {
            complete: whole.as_ref().is_some_and(|text| text.len() <= share),
            text: whole.map(|text| text[..text.floor_char_boundary(share)].to_owned()),
            sha256,
            path: artifacts.path_to_show(sha256),
        };
        (node.clone(), output)
    });
    outputs.collect()
}

fn while_waiting(id: &RunId, awaited: &Awaited) -> String {
    format!(
        "It is waiting for {}, and goes on by itself; do not start it again. Tell the person if the wait is long, or wait on with atlas_get_run, run_id `{id}` and wait_s 50.",
        awaiting(awaited)
    )
}

fn next(
    id: &RunId,
    state: &RunState,
    status: Status,
    outputs: &IndexMap<String, Output>,
    blockers: &[Problem],
    approved_changes: &[String],
) -> String {
    let again = format!("start a new run with reuse_from `{id}`; finished steps are free");
    match &state.ending {
        None if status == Status::Running => {
            format!("It is still going. Wait on with atlas_get_run, run_id `{id}` and wait_s 50.")
        }
        None if status == Status::Paused => {
            "Its agents are idle. Give one a followup_task, or close them all to end the team.".to_owned()
        }
        None => {
            let first = blockers.first().map(|blocker| advice::sentence(blocker) + " ").unwrap_or_default();
            format!("{first}Go on with atlas_resume_run; finished steps are not repeated.")
        }
        Some(Ending::Done { .. }) if !approved_changes.is_empty() => {
            format!(
                "The change of {} is approved, and not in its folder until atlas_apply_patch writes it.",
                atlas_core::text::list(approved_changes)
            )
        }
        Some(Ending::Done { .. }) if outputs.values().any(|output| !output.complete) => {
            "An output is not complete here: read `<node>.output` with atlas_read_artifact, or write it to a file with atlas_export.".to_owned()
        }
        Some(Ending::Done { .. }) if outputs.is_empty() => {
            "No node that ended the graph has an output; see `node_details`, and read `<node>.error`.".to_owned()
        }
        Some(Ending::Done { .. }) if state.is_partial() => {
            let gates = if state.gate_count() > 0 { " Every gate is then asked again." } else { "" };
            format!(
                "The result in `outputs` is partial: `warnings` says what failed. To do only that again, {again}.{gates}"
            )
        }
        Some(Ending::Done { .. }) => {
            "The result is in `outputs`. atlas_read_artifact gives any node's `.input` and `.output`.".to_owned()
        }
        Some(Ending::Cancelled) => format!("To go on, {again}."),
        Some(Ending::Failed { failure, .. }) if failure.is_mended_in_place() => {
            let cap = if failure.wants_higher_cap() { " and a higher max_cost_usd" } else { "" };
            format!(
                "{}, then call atlas_resume_run with retry_failed{cap}; nothing is repeated. To change the workflow, a model or its address instead, {again}.",
                failure.repair()
            )
        }
        Some(Ending::Failed { failure, .. }) => format!("{}, then {again}.", failure.repair()),
    }
}
