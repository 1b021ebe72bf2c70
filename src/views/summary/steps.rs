//! One node in full: each pass, with its artifacts and attempts.

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::run::{
    Attempt, Change, Confinement, Cost, InputRecord, Outcome, RunId, RunState, Status, StepId, StepState, ToolUse,
    Totals,
};
use atlas_core::text::{self, quote};
use atlas_core::workflow::{Plan, Product};
use atlas_provider_sdk::Usage;
use schemars::JsonSchema;
use serde::Serialize;

use super::budget::{DETAIL_BYTES_BUDGET, within};
use super::nodes::GateAnswer;
use crate::error::{Error, Result};
use crate::views::status::{NodeStatus, status_of};

const INPUTS_LISTED_MAX: usize = 100;

#[derive(Serialize, JsonSchema)]
pub struct NodeReport {
    pub id: String,
    /// One for each pass and item, oldest first.
    pub steps: Vec<StepDetail>,
}

/// atlas_read_artifact takes any of these hashes as a name.
#[derive(Serialize, JsonSchema)]
pub struct StepDetail {
    pub step: StepId,
    pub status: NodeStatus,
    /// The first 100.
    pub inputs: Vec<InputRecord>,
    pub input_sha256: Option<Digest>,
    pub system_sha256: Option<Digest>,
    pub output_sha256: Option<Digest>,
    pub error_sha256: Option<Digest>,
    /// What an agent that has not succeeded had changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial_diff_sha256: Option<Digest>,
    /// The list of the files that a command kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_sha256: Option<Digest>,
    #[serde(flatten)]
    pub change: Option<Change>,
    /// The names of the files that were collected after an agent.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub collected: Vec<String>,
    /// The `when` values that its reply chose.
    pub route: Vec<String>,
    pub reused_from: Option<RunId>,
    pub error: Option<String>,
    pub attempts: Vec<AttemptDetail>,
    /// A `tool` node's calls.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub tools: Vec<ToolDetail>,
    #[serde(flatten)]
    pub answer: Option<GateAnswer>,
}

#[derive(Serialize, JsonSchema)]
pub struct AttemptDetail {
    /// Null for a command.
    pub model: Option<ModelRef>,
    /// The worker that made it, if its node has `runs_on`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub accepted: bool,
    /// Null if accepted, or in flight.
    pub code: Option<String>,
    pub reason: Option<String>,
    /// What was added to the input to say why the last reply was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correction: Option<String>,
    pub usage: Option<Usage>,
    /// Null if unknown.
    pub cost_usd: Option<f64>,
    /// What counts against the cap. Null if the model has no price.
    pub accounted_cost_usd: Option<f64>,
    pub duration_s: f64,
    /// The reply as it came.
    pub reply_sha256: Option<Digest>,
    pub reasoning_sha256: Option<Digest>,
    /// The tools that the reply asked for, with their arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub tools: Vec<ToolDetail>,
    #[serde(flatten)]
    pub process: Option<ProcessDetail>,
}

#[derive(Serialize, JsonSchema)]
pub struct ToolDetail {
    pub name: String,
    /// Null while in flight.
    pub result_sha256: Option<Digest>,
    pub is_error: bool,
}

/// Of an agent or a command.
#[derive(Serialize, JsonSchema)]
pub struct ProcessDetail {
    pub confinement: Confinement,
    pub calls: u64,
    /// All that it printed.
    pub transcript_sha256: Option<Digest>,
}

pub fn report(
    plan: &Plan,
    state: &RunState,
    status: Status,
    node: &str,
    omitted: &mut Vec<String>,
) -> Result<NodeReport> {
    if plan.node(node).is_none() {
        let next = text::suggest(node, plan.nodes().map(|placed| placed.name));
        return Err(Error::new(Code::UnknownNode, format!("the run has no node {}", quote(node)), next));
    }
    // Passes come before items, failures before successes, and the new before the old.
    let mut ranked: Vec<_> = state.passes(node).enumerate().collect();
    ranked.sort_by_key(|(order, (id, step))| {
        (id.item.is_some(), id.is_in_item() && step.result().is_some(), std::cmp::Reverse(*order))
    });
    let reports = ranked.iter().map(|(order, (id, step))| (*order, step_report(id, step, status)));
    let what = "passes or items of the node; atlas_read_artifact takes a `step`";
    let mut steps = within(DETAIL_BYTES_BUDGET, ranked.len(), reports, what, omitted);
    steps.sort_by_key(|(order, _)| *order);
    let steps = steps.into_iter().map(|(_, report)| report).collect();
    Ok(NodeReport { id: node.to_owned(), steps })
}

fn step_report(id: &StepId, step: &StepState, run: Status) -> StepDetail {
    let start = step.start.as_ref();
    let result = step.result();
    StepDetail {
        step: id.clone(),
        status: status_of(step, run),
        inputs: start.iter().flat_map(|start| &start.inputs).take(INPUTS_LISTED_MAX).cloned().collect(),
        input_sha256: start.map(|start| start.projection),
        system_sha256: start.and_then(|start| start.system),
        output_sha256: step.product(Product::Output),
        error_sha256: step.product(Product::Error),
        partial_diff_sha256: step.product(Product::PartialDiff),
        files_sha256: step.product(Product::Files),
        change: result.as_ref().and_then(|result| result.accepted.change.as_deref().copied()),
        collected: result.iter().flat_map(|result| result.accepted.collected.keys().cloned()).collect(),
        reused_from: result.as_ref().and_then(|result| result.reused_from.clone()),
        route: result.map(|result| result.accepted.route).unwrap_or_default(),
        error: match &step.outcome {
            Some(Outcome::Failed { failure } | Outcome::SoftFailed { failure, .. }) => {
                Some(format!("{}: {}", failure.code, failure.reason))
            }
            _ => None,
        },
        answer: GateAnswer::of(step),
        tools: step.tool_uses.iter().filter(|_| step.attempts.is_empty()).map(tool_report).collect(),
        attempts: step
            .attempts
            .iter()
            .enumerate()
            .map(|(index, attempt)| attempt_report(attempt, step.uses_of(index)))
            .collect(),
    }
}

fn attempt_report<'a>(attempt: &Attempt, uses: impl Iterator<Item = &'a ToolUse>) -> AttemptDetail {
    let failure = attempt.failure();
    let totals = Totals::of(attempt.calls());
    let costs =
        || attempt.calls().iter().map(|call| call.end.as_ref().map_or(Cost::at_bound(&call.start), |end| end.cost));
    let known = costs().map(|cost| if let Cost::Known(amount) = cost { Some(amount) } else { None });
    let (end, correction, process) = match attempt {
        Attempt::Skipped { .. } => (None, None, None),
        Attempt::Call(call) => (call.end.as_ref(), call.start.correction.clone(), None),
        Attempt::Process { start, .. } => (None, start.correction.clone(), Some(start.confinement)),
    };
    let summed = process.filter(|_| totals.calls > 0).map(|_| Usage::new(totals.input_tokens, totals.output_tokens));
    AttemptDetail {
        model: attempt.model().cloned(),
        worker: attempt.worker().map(str::to_owned),
        accepted: attempt.verdict().is_some() && failure.is_none(),
        reason: failure.as_ref().map(|(_, reason)| (*reason).to_owned()),
        code: failure.map(|(code, _)| code),
        correction,
        usage: end.and_then(|end| end.usage).or(summed),
        cost_usd: known.sum::<Option<NanoUsd>>().map(NanoUsd::usd),
        accounted_cost_usd: costs().map(Cost::accounted).sum::<Option<NanoUsd>>().map(NanoUsd::usd),
        duration_s: attempt.duration_ms() as f64 / 1000.0,
        reply_sha256: end.and_then(|end| end.reply),
        reasoning_sha256: end.and_then(|end| end.reasoning),
        tool_calls_sha256: attempt.tool_calls(),
        tools: uses.map(tool_report).collect(),
        process: process.map(|confinement| ProcessDetail {
            confinement,
            calls: totals.calls,
            transcript_sha256: attempt.transcript(),
        }),
    }
}

fn tool_report(used: &ToolUse) -> ToolDetail {
    ToolDetail {
        name: used.name.clone(),
        result_sha256: used.end.map(|end| end.result),
        is_error: used.end.is_some_and(|end| end.is_error),
    }
}
