//! What a run takes up again, when it is told to retry its failed steps.
//!
//! Work is never thrown away, so a failure stands once work may have been built on it. Work was built on it if some
//! step that did any began after the failure could first be read.

use std::collections::HashSet;

use super::{Attempt, Call, FailedCode, Outcome, Retry, RunState, StepId, StepState};
use crate::workflow::{OnError, Plan, PlanKind};

impl Retry {
    pub fn of(plan: &Plan, state: &RunState) -> Self {
        let last_work_began = state.steps.values().filter(|step| has_work(step)).map(|step| step.began_at_event).max();
        let failed = state.steps.iter().filter_map(|(id, step)| Some((id, step.outcome.as_ref()?.failure()?)));
        // A script that waits for many calls throws one of those that failed, and has read none of them.
        let uncaught = state.fatal_failure().and_then(|(_, failure)| failure.uncaught_call.as_deref());
        let uncaught = uncaught.and_then(|id| state.steps.get_key_value(id));
        let is_beside_uncaught = |id: &StepId| {
            uncaught.is_some_and(|(uncaught, step)| {
                uncaught.node == id.node && state.steps[id].ended_at_event > step.began_at_event
            })
        };

        let mut retry = Self::default();
        let mut first_read = u64::MAX;
        for (id, _) in failed.filter(|(_, failure)| failure.code != FailedCode::HumanRejected) {
            let readable_from = readable_from(plan, state, id);
            let is_unread =
                readable_from.is_none_or(|event| plan.kind != PlanKind::Team && Some(event) > last_work_began);
            if is_unread || is_beside_uncaught(id) {
                retry.steps.push(id.clone());
                first_read = first_read.min(readable_from.unwrap_or(u64::MAX));
            }
        }
        let round_them: HashSet<StepId> = retry.steps.iter().flat_map(StepId::ancestors).collect();
        for (id, step) in &state.steps {
            if matches!(step.outcome, Some(Outcome::Succeeded(_))) && round_them.contains(id) {
                retry.groups.push(id.clone());
            }
            if step.start.is_some() && step.began_at_event > first_read && !has_work(step) {
                retry.restarted.push(id.clone());
            }
        }
        retry
    }
}

/// Whether a step holds anything that would be lost if it began again.
fn has_work(step: &StepState) -> bool {
    let came_to_nothing = |attempt: &Attempt| {
        let is_answered = attempt.calls().iter().any(Call::is_answered);
        attempt.model().is_some() && !attempt.is_open() && !is_answered && attempt.edits().next().is_none()
    };
    let has_acted = !step.tool_uses.is_empty();
    step.result().is_some()
        || step.gate.is_some()
        || step.group.is_some()
        || has_acted
        || !step.attempts.iter().all(came_to_nothing)
}

/// The event from which a later step could read how this one ended. `None` if none could yet.
fn readable_from(plan: &Plan, state: &RunState, id: &StepId) -> Option<u64> {
    let step = state.steps.get(id)?;
    let goes_to_its_group = match step.outcome.as_ref()? {
        Outcome::Failed { .. } => return None,
        Outcome::SoftFailed { .. } => {
            id.item.is_some() || plan.node(&id.node).is_some_and(|node| node.on_error == OnError::Stop)
        }
        Outcome::Succeeded(_) | Outcome::ChangesRequested { .. } => id.item.is_some(),
    };
    match id.parent().filter(|_| goes_to_its_group) {
        Some(group) => readable_from(plan, state, &group),
        None => Some(step.ended_at_event),
    }
}
