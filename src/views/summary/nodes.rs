//! What each node did, over all its passes.

use std::collections::{HashMap, HashSet};

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{Attempt, Decision, Outcome, RunId, RunState, Status, StepId, StepState, Totals};
use atlas_core::text::{self, clip};
use atlas_core::workflow::{CLOSING, Node, OnError, Placed, Plan, Product};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::budget::{DETAIL_BYTES_BUDGET, PART_BYTES_BUDGET, within};
use crate::store::RunFolder;
use crate::views::status::{NodeStatus, status_of};

const FAILURES_MAX: usize = 8;

/// Tokens, cost and time are summed over all passes and attempts; the rest describes the newest pass.
#[derive(Serialize, JsonSchema)]
pub struct NodeDetail {
    pub status: NodeStatus,
    pub passes: usize,
    /// Of a for_each, or the queries of a search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<ItemCounts>,
    /// `Provider:model`, or the type of a node that has none.
    pub model_used: Option<String>,
    /// A fallback answered, in any pass.
    pub degraded: bool,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Null if any call's cost is unknown.
    pub cost_usd: Option<f64>,
    pub duration_s: f64,
    pub output_path: Option<String>,
    #[serde(skip)]
    output: Option<Digest>,
    /// The last 8 attempts that were not accepted.
    pub failures: Vec<AttemptFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
    /// A gate's newest answer.
    #[serde(flatten)]
    pub answer: Option<GateAnswer>,
    #[serde(flatten)]
    pub soft_failure: Option<SoftFailure>,
}

#[derive(Serialize, JsonSchema)]
pub struct GateAnswer {
    pub decision: Decision,
    /// Its first 1,000 characters.
    pub comment: String,
    pub decided_ts: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    /// Whose diff was chosen among rivals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<String>,
}

impl GateAnswer {
    pub fn of(step: &StepState) -> Option<Self> {
        let (at, answer) = step.gate.as_ref()?.answer.as_ref()?;
        Some(Self {
            decision: answer.decision,
            comment: clip(&answer.comment, 1000),
            decided_ts: at.to_string(),
            decided_by: answer.decided_by.clone(),
            pick: answer.pick.clone(),
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SoftFailure {
    pub soft_failed: bool,
    pub error_class: String,
    pub on_error: OnError,
}

#[derive(Serialize, JsonSchema)]
pub struct AttemptFailure {
    /// Null for a command.
    pub model: Option<ModelRef>,
    pub code: String,
    pub reason: String,
    /// Present within a for_each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
}

#[derive(Serialize, JsonSchema)]
pub struct ItemCounts {
    pub total: u32,
    pub done: u32,
    pub failed: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct FinaleNode {
    pub node: String,
    pub model_used: String,
    pub duration_s: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
    pub ts: String,
    /// The output's first paragraph.
    pub recap: Option<String>,
}

/// Who answered a step.
fn answerer(step: &StepState, node: &Node) -> Option<String> {
    let model = if GateAnswer::of(step).is_some() { None } else { step.result()?.model.or(node.model.clone()) };
    Some(model.map_or_else(|| text::variant_name(&node.kind), String::from))
}

fn rounded_seconds(duration: std::time::Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

/// When not all fit, the nodes that went wrong are the ones kept.
pub fn details(
    folder: &RunFolder,
    plan: &Plan,
    state: &RunState,
    status: Status,
    omitted: &mut Vec<String>,
) -> IndexMap<String, NodeDetail> {
    let mut by_node = HashMap::<&str, Vec<(&StepId, &StepState)>>::new();
    for (id, step) in &state.steps {
        by_node.entry(&id.node).or_default().push((id, step));
    }
    let mut details: Vec<(usize, String, NodeDetail)> = Vec::new();
    for (index, Placed { name, node, .. }) in plan.nodes().enumerate().filter(|(_, placed)| placed.name != CLOSING) {
        let steps = by_node.remove(name.as_str()).unwrap_or_default();
        if !steps.is_empty() || state.skips.contains_key(&name) {
            details.push((index, name, detail(folder, &steps, node, status)));
        }
    }
    details.sort_by_key(|(_, _, detail)| (detail.status, detail.failures.is_empty()));
    let what = "node_details; ask atlas_get_run for a `node`";
    let mut details = within(DETAIL_BYTES_BUDGET, details.len(), details.into_iter(), what, omitted);
    details.sort_by_key(|(index, _, _)| *index);
    // Only those that are shown need a file.
    for (_, _, detail) in &mut details {
        detail
            .output_path
            .take_if(|_| detail.output.is_none_or(|output| folder.artifacts().path_to_file(output).is_err()));
    }
    details.into_iter().map(|(_, id, detail)| (id, detail)).collect()
}

fn detail(folder: &RunFolder, all: &[(&StepId, &StepState)], node: &Node, run: Status) -> NodeDetail {
    let passes: Vec<&StepState> = all.iter().filter(|(id, _)| id.item.is_none()).map(|(_, step)| *step).collect();
    let totals = passes.iter().map(|step| step.totals()).fold(Totals::default(), Totals::plus);
    let result = passes.iter().rev().find_map(|step| step.result());
    let results = || all.iter().filter(|(_, step)| step.group.is_none()).filter_map(|(_, step)| step.result());
    let attempts = all.iter().flat_map(|(id, step)| step.attempts.iter().map(move |attempt| (*id, attempt)));
    let failure_of = |(id, attempt): (&StepId, &Attempt)| {
        attempt.failure().map(|(code, reason)| AttemptFailure {
            model: attempt.model().cloned(),
            code,
            reason: clip(reason, 300),
            step: id.is_in_item().then(|| id.clone()),
        })
    };
    // A model that is passed over again and again must not crowd out the failure that caused that.
    let mut passed_over = HashSet::new();
    let is_news = |(_, attempt): &(&StepId, &Attempt)| {
        !matches!(attempt, Attempt::Skipped { .. }) || passed_over.insert(attempt.model().cloned())
    };
    let mut failures: Vec<_> = attempts.rev().filter(is_news).filter_map(failure_of).take(FAILURES_MAX).collect();
    failures.reverse();
    NodeDetail {
        status: passes.last().map_or(NodeStatus::Skipped, |step| status_of(step, run)),
        passes: passes.iter().filter(|step| step.has_begun()).count(),
        items: passes
            .last()
            .and_then(|step| step.group.as_ref())
            .and_then(|group| Some(ItemCounts { total: group.items?, done: group.succeeded, failed: group.failed })),
        degraded: results().any(|result| result.degraded),
        input_tokens: totals.input_tokens,
        output_tokens: totals.output_tokens,
        cost_usd: totals.cost().map(NanoUsd::usd),
        duration_s: rounded_seconds(passes.iter().map(|step| step.duration()).sum()),
        output_path: result
            .as_ref()
            .map(|result| folder.artifacts().path(result.accepted.output).display().to_string()),
        output: result.as_ref().map(|result| result.accepted.output),
        reused_from: results().next_back().and_then(|result| result.reused_from),
        model_used: all.iter().rev().find_map(|(_, step)| answerer(step, node)),
        answer: passes.last().and_then(|step| GateAnswer::of(step)),
        soft_failure: match passes.last().and_then(|step| step.outcome.as_ref()) {
            Some(Outcome::SoftFailed { failure, .. }) => {
                Some(SoftFailure { soft_failed: true, error_class: failure.code.to_string(), on_error: node.on_error })
            }
            _ => None,
        },
        failures,
    }
}

pub fn finale(
    folder: &RunFolder,
    plan: &Plan,
    state: &RunState,
    omitted: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Vec<FinaleNode> {
    let succeeded =
        || state.finished_steps().filter(|(id, step)| id.is_listed() && step.product(Product::Output).is_some());
    let nodes = succeeded().filter_map(|(id, step)| {
        let result = step.result()?;
        let totals = step.totals();
        let output = folder
            .artifacts()
            .read(result.accepted.output)
            .map_err(|error| warnings.push(format!("The output of {id}: {error}.")))
            .ok();
        Some(FinaleNode {
            node: id.node.clone(),
            model_used: answerer(step, plan.node(&id.node)?).unwrap_or_default(),
            duration_s: rounded_seconds(step.duration()),
            input_tokens: totals.input_tokens,
            output_tokens: totals.output_tokens,
            cost_usd: totals.cost().map(NanoUsd::usd),
            ts: step.updated.to_string(),
            recap: output.as_deref().map(crate::graph::recap),
        })
    });
    within(PART_BYTES_BUDGET, succeeded().count(), nodes, "finale.nodes", omitted)
}
