//! A team's way of asking for steps: each member's turns, one after another.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::run::{RunFailure, RunState, StepId};
use atlas_core::step::{Catch, Conclusion, Supplied};
use atlas_core::workflow::Node;
use atlas_provider_sdk::FailureCode;
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;
use crate::step::{Breakdown, RunContext, RunningSteps, Scope, Step, StepEvent, StopReason};
use crate::store::Stored;

/// Runs turns until every member is idle or closed. Only a model call holds one of the run's slots, so a member that waits blocks nobody.
pub async fn drive(context: &Arc<RunContext>) -> Result<StopReason, Breakdown> {
    let journal = &context.journal;
    let mut running = RunningSteps::default();
    // The turns that have been started and have not ended, each with the token that interrupts it.
    let mut turns = BTreeMap::<StepId, CancellationToken>::new();
    loop {
        let mut ready = None;
        if let Some((id, node)) = journal.with_state(|state| due_turn(state, &turns)).filter(|_| !context.is_halted()) {
            let interrupt = turns.entry(id.clone()).or_default().clone();
            let context = context.clone();
            ready = Some(blocking(move || bind_turn(&context, &node, id, interrupt)).await?);
        }
        // Before a turn starts, so that one which was told to stop makes no call.
        journal.with_state(|state| {
            for (id, interrupt) in &turns {
                if state.team.members.get(&id.node).is_some_and(|member| id.pass <= member.stopped_through) {
                    interrupt.cancel();
                }
            }
        });
        match ready {
            Some(Some(step)) => running.start(context, step.clone(), Supplied::default(), step.id),
            Some(None) => {}
            None => match running.next(context).await? {
                StepEvent::Ended(id, _) => drop(turns.remove(&id)),
                StepEvent::Woken => {}
                StepEvent::Idle => return Ok(journal.with_state(stop_reason)),
            },
        }
    }
}

/// A turn that has not been started, and its member's node with that turn's task as the prompt.
fn due_turn(state: &RunState, started: &BTreeMap<StepId, CancellationToken>) -> Option<(StepId, Node)> {
    state.team.members.values().find_map(|member| {
        let id = member.due().filter(|id| !started.contains_key(id))?;
        let prompt = member.tasks.get(id.pass as usize - 1)?.clone();
        Some((id, Node { prompt, ..member.node.clone() }))
    })
}

/// `None` if the turn's model can no longer be bound, which fails that turn alone.
fn bind_turn(context: &RunContext, node: &Node, id: StepId, interrupt: CancellationToken) -> Stored<Option<Step>> {
    match context.bind(node)? {
        Ok(spec) => {
            let mut scope = Scope::default().catching(Catch::AllButFatal);
            scope.interrupt = Some(interrupt);
            Ok(Some(Step { id, spec, scope }))
        }
        Err(problem) => {
            let failure =
                RunFailure::new(FailureCode::Unavailable.into(), format!("{}. {}", problem.message, problem.hint));
            context.conclude(&id, Conclusion::caught(&id, node.on_error, failure, &[])).map(|_| None)
        }
    }
}

/// A team's outputs are each member's last answer.
fn stop_reason(state: &RunState) -> StopReason {
    let members = || state.team.members.values();
    if members().any(|member| member.due().is_some()) {
        StopReason::Stopped
    } else if members().all(|member| member.is_closed) {
        let last_answer =
            |id: &String| state.passes(id).rfind(|(_, step)| step.result().is_some()).map(|(id, _)| id.clone());
        StopReason::Finished(state.team.members.keys().filter_map(last_answer).collect())
    } else {
        StopReason::Paused
    }
}
