//! A team's way of asking for steps: each member's turns, one after another.

use std::collections::HashMap;
use std::sync::Arc;

use atlas_core::run::{Event, Outcome, RunFailure, RunState, StepId};
use atlas_core::workflow::Node;
use atlas_provider_sdk::FailureCode;
use tokio_util::sync::CancellationToken;

use crate::step::{Binder, Catch, Flight, Landing, Rest, RunContext, Step, Supplied, error_text};
use crate::store::{Stored, blocking};

/// Runs turns until every member is idle or closed. Only a model call holds one of the run's slots, so a member that waits blocks nobody.
pub async fn drive(context: &Arc<RunContext>, binder: Arc<dyn Binder>) -> Stored<Rest> {
    let (journal, mut flight) = (&context.journal, Flight::new(context));
    let mut begun = HashMap::<StepId, CancellationToken>::new();
    loop {
        let is_new = |id: &StepId| !begun.contains_key(id) && !context.is_halted();
        let due = journal.with_state(|state| {
            let (id, member) =
                state.team.members.values().find_map(|member| Some((member.due().filter(is_new)?, member)))?;
            Some((Node { prompt: member.tasks.get(id.pass as usize - 1)?.clone(), ..member.node.clone() }, id))
        });
        let mut ready = None;
        if let Some((node, id)) = due {
            let (binder, context, interrupt) =
                (binder.clone(), context.clone(), begun.entry(id.clone()).or_default().clone());
            ready = Some(blocking(move || turn(context, &*binder, node, id, interrupt)).await?);
        }
        // Before a turn starts, so that one which was told to stop makes no call.
        journal.with_state(|state| {
            let is_stopped =
                |id: &StepId| state.team.members.get(&id.node).is_some_and(|member| id.pass <= member.stopped_through);
            begun.iter().filter(|(id, _)| is_stopped(id)).for_each(|(_, interrupt)| interrupt.cancel());
        });
        match ready {
            Some(step) => step.into_iter().for_each(|step| flight.start(step.clone(), Supplied::default(), step.id)),
            None => match flight.next().await {
                Landing::Ended(id, _) => drop(begun.remove(&id)),
                Landing::Woken => {}
                Landing::Idle => return Ok(journal.with_state(rest)),
            },
        }
    }
}

/// `None` if the turn's model can no longer be bound, which fails that turn alone.
fn turn(
    context: Arc<RunContext>,
    binder: &dyn Binder,
    node: Node,
    id: StepId,
    interrupt: CancellationToken,
) -> Stored<Option<Step>> {
    match binder.bind(node.clone()) {
        Ok((spec, mut scope)) => {
            scope.interrupt = interrupt;
            Ok(Some(Step { context, spec, id, scope: scope.catching(Catch::AllButFatal) }))
        }
        Err(problem) => {
            let failure =
                RunFailure::new(FailureCode::Unavailable.into(), format!("{}. {}", problem.message, problem.hint));
            let error = context.journal.put(error_text(&node, &id, &failure, &[]).as_bytes())?;
            context
                .journal
                .append(Event::StepFinished { step: id, outcome: Outcome::SoftFailed { error, failure } })
                .map(|()| None)
        }
    }
}

/// A team's outputs are each member's last answer.
fn rest(state: &RunState) -> Rest {
    let members = || state.team.members.values();
    if members().any(|member| member.due().is_some()) {
        Rest::Stopped
    } else if members().all(|member| member.is_closed) {
        let last_answer =
            |id: &String| state.passes(id).rfind(|(_, step)| step.result().is_some()).map(|(id, _)| id.clone());
        Rest::Finished(state.team.members.keys().filter_map(last_answer).collect())
    } else {
        Rest::Paused
    }
}
