//! The part of a gate that changes while a person reads it.

use atlas_core::problem::Problem;
use atlas_core::run::{Decision, Ending, FailedCode, InputRecord, RunState, Status, StepId};
use serde::Serialize;

use super::found::{FoundGate, PastAnswer};
use crate::graph::{Effect, Outlook};
use crate::planner::advice;
use crate::views::gates::inbox_order;
use crate::views::summary::{RunTotals, totals};
use crate::views::warnings::{Warning, warnings};

const DEGRADED_LISTED_MAX: usize = 50;

#[derive(Serialize)]
pub struct Standing {
    pub is_open: bool,
    /// Another node has already sent this version back, so its loop goes round again whatever is decided.
    pub is_sent_back: bool,
    /// Grows whenever a step begins or ends.
    pub progress: usize,
    pub effects: Effects,
    pub answer: Option<PastAnswer>,
    /// What other gates have made of the same work.
    pub other_answers: Vec<PastAnswer>,
    pub status: Status,
    /// A person's rejection is what ended the run.
    pub is_rejected: bool,
    /// Why the run failed, or cannot go on.
    pub troubles: Vec<Trouble>,
    pub totals: RunTotals,
    /// Steps that a fallback answered.
    pub degraded: Vec<Degraded>,
    pub warnings: Vec<Warning>,
    /// The open gate of this run that follows in the inbox, or else its first.
    pub next_gate_id: Option<String>,
}

#[derive(Serialize)]
pub struct Effects {
    pub approve: Effect,
    pub request_changes: Effect,
    pub reject: Effect,
}

#[derive(Serialize)]
pub struct Trouble {
    pub code: String,
    pub text: String,
}

#[derive(Serialize)]
pub struct Degraded {
    pub step: StepId,
    pub model: String,
    /// `model: code`, for each attempt before it.
    pub after: Vec<String>,
}

impl Standing {
    /// `blockers` are what would stop the run from being resumed.
    pub fn of(found: &FoundGate<'_>, blockers: &[Problem]) -> Self {
        let FoundGate { state, status, whole, id, gate, .. } = *found;
        let outlook = Outlook { whole, state, gate: id };
        let failure = match &state.ending {
            Some(Ending::Failed { failure, .. }) => Some(failure),
            _ => None,
        };
        let is_rejected = failure.is_some_and(|failure| failure.code == FailedCode::HumanRejected);
        let failed = failure
            .filter(|_| !is_rejected)
            .map(|failure| Trouble { code: failure.code.to_string(), text: failure.reason.clone() });
        let blocked =
            blockers.iter().map(|blocker| Trouble { code: blocker.code.to_string(), text: advice::sentence(blocker) });
        let others = state.open_gates().filter(|(open, ..)| *open != id);
        let next = others.min_by_key(|(open, ..)| (inbox_order(open) < inbox_order(id), inbox_order(open)));
        Self {
            is_open: state.open_gate(&gate.gate.gate_id).is_some(),
            is_sent_back: outlook.is_sent_back(),
            progress: state.steps.len() + state.finish_order.len(),
            effects: Effects {
                approve: outlook.effect(Decision::Approve),
                request_changes: outlook.effect(Decision::RequestChanges),
                reject: outlook.effect(Decision::Reject),
            },
            answer: PastAnswer::of(id, gate),
            other_answers: other_answers(found),
            status,
            is_rejected,
            troubles: failed.into_iter().chain(blocked).collect(),
            totals: totals(&whole.plan, state),
            degraded: degraded(state),
            warnings: warnings(state).into_iter().filter(|warning| warning.concerns(id)).collect(),
            next_gate_id: next.map(|(_, _, open)| open.gate.gate_id.clone()),
        }
    }
}

fn other_answers(found: &FoundGate<'_>) -> Vec<PastAnswer> {
    let others = found.state.gates().filter(|(id, ..)| id.with_pass(found.id.pass) != *found.id);
    let sharing = others.filter(|(id, step, _)| {
        let is_same_work = |own: &InputRecord, other: &InputRecord| {
            let is_same_output = || {
                own == other && own.sha256.is_some() && own.name.contains(".output") && id.parent() == found.id.parent()
            };
            (own.change.is_some() && own.change == other.change) || is_same_output()
        };
        let mut shown = step.start.iter().flat_map(|start| &start.inputs);
        shown.any(|other| found.start.inputs.iter().any(|own| is_same_work(own, other)))
    });
    sharing.filter_map(|(id, _, gate)| PastAnswer::of(id, gate)).collect()
}

fn degraded(state: &RunState) -> Vec<Degraded> {
    let degraded = state.finished_steps().filter_map(|(id, step)| {
        let model = step.result().filter(|result| result.degraded)?.model?.to_string();
        let after =
            step.attempts.iter().filter_map(|attempt| Some(format!("{}: {}", attempt.author(), attempt.failure()?.0)));
        Some(Degraded { step: id.clone(), model, after: after.collect() })
    });
    degraded.take(DEGRADED_LISTED_MAX).collect()
}
