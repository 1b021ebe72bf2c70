//! How one step stands, as the engine sees it.

use atlas_core::run::{Outcome, Status, StepState};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Failed,
    SoftFailed,
    Waiting,
    Withdrawn,
    Running,
    Unfinished,
    Done,
    Skipped,
}

pub fn status_of(step: &StepState, run: Status) -> NodeStatus {
    let is_unanswered = step.gate.as_ref().is_some_and(|gate| gate.answer.is_none());
    match step.outcome {
        None if is_unanswered && matches!(run, Status::Done | Status::Failed | Status::Cancelled) => {
            NodeStatus::Withdrawn
        }
        None if is_unanswered => NodeStatus::Waiting,
        Some(Outcome::Succeeded(_) | Outcome::ChangesRequested { .. }) => NodeStatus::Done,
        Some(Outcome::SoftFailed { .. }) => NodeStatus::SoftFailed,
        Some(Outcome::Failed { .. }) => NodeStatus::Failed,
        None if run == Status::Running => NodeStatus::Running,
        None => NodeStatus::Unfinished,
    }
}
