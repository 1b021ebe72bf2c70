//! Which failed steps a run takes up again, when it is told to retry.

use std::collections::HashSet;

use super::{FailedCode, Outcome, RunState, StepId, StepState};
use crate::workflow::{OnError, Plan, PlanKind};

/// Each failure that ended the run, and each that no later step has read. One that was read must stand, since what
/// was made from it is kept.
pub fn steps_to_retry(plan: &Plan, state: &RunState) -> Vec<StepId> {
    let last_began = state.steps.values().filter(|step| step.start.is_some()).map(|step| step.began).max();
    let fatal_reason = state.fatal_failure().map_or("", |(_, failure)| &failure.reason);
    let mut chosen = HashSet::new();
    let mut in_order = Vec::new();
    // A group begins before its steps, so it is decided before them.
    for (id, step) in &state.steps {
        let is_open = |outer: StepId| {
            chosen.contains(&outer) || state.steps.get(&outer).is_some_and(|group: &StepState| group.outcome.is_none())
        };
        let is_unread = || match plan.kind {
            PlanKind::Graph => {
                let has_handler =
                    id.item.is_none() && plan.node(&id.node).is_some_and(|node| node.on_error != OnError::Stop);
                id.parent().is_some() && !has_handler && id.ancestors().all(is_open)
            }
            // A script is handed every failure. It made nothing of one that ended it, or that no call followed.
            PlanKind::Script { .. } => fatal_reason.contains(&format!("{id}: ")) || Some(step.updated) >= last_began,
            PlanKind::Team => false,
        };
        let is_retried = match &step.outcome {
            Some(Outcome::Failed { .. }) => true,
            Some(Outcome::SoftFailed { failure, .. }) => failure.code != FailedCode::HumanRejected && is_unread(),
            Some(Outcome::Succeeded(_) | Outcome::ChangesRequested { .. }) | None => false,
        };
        if is_retried {
            chosen.insert(id.clone());
            in_order.push(id.clone());
        }
    }
    in_order
}
