//! Collecting what the workers still have of a run that is ending, so that its cost is known.

use std::sync::Arc;

use atlas_core::model::Binding;
use atlas_core::run::{CallEnd, CallStart, Event, RunState, StepId, Verdict};
use atlas_core::step::StepSpec;
use atlas_core::step::machine::Action;
use atlas_core::step::task::AttemptId;
use atlas_core::workflow::Plan;
use tokio::sync::watch;

use super::active::{ActiveStep, Setback};
use super::breakdown::Breakdown;
use super::context::RunContext;
use super::scope::{Scope, Step};
use super::workers::RECALL_TIME;
use crate::exec::{Fate, Followed, Wish};
use crate::store::Stored;

pub async fn recall_attempts(
    context: &Arc<RunContext>,
    plan: &Plan,
    spec_of: impl Fn(&str) -> Option<Arc<StepSpec>>,
) -> Result<(), Breakdown> {
    let open = context.journal.with_state(|run| {
        let id_of = |step: &StepId, index| AttemptId { run: run.header.run_id.clone(), step: step.clone(), index };
        Vec::from_iter(run.steps_with_workers().map(|(id, step)| id_of(id, step.attempts.len() - 1)))
    });
    let recalls = open.iter().map(|attempt| recall(context, plan, attempt, spec_of(&attempt.step.node)));
    futures_util::future::join_all(recalls).await.into_iter().collect()
}

async fn recall(
    context: &Arc<RunContext>,
    plan: &Plan,
    attempt: &AttemptId,
    spec: Option<Arc<StepSpec>>,
) -> Result<(), Breakdown> {
    let id = &attempt.step;
    match spec {
        Some(spec) => {
            let active = ActiveStep::new(context.clone(), Step { id: id.clone(), spec, scope: Scope::default() });
            if let Action::Rejoin(task) = active.next_action()
                && let Err(Setback::Breakdown(breakdown)) = active.rejoin(task).await
            {
                return Err(breakdown);
            }
        }
        None => settle_unjudged(context, plan, attempt).await?,
    }
    let is_open = context.journal.with_state(|run| run.step(id).is_some_and(|step| step.is_with_workers()));
    if is_open && !context.is_leaving() { context.give_up_on(attempt).await } else { Ok(()) }
}

/// Only a running script knows what its call's reply should be. What it cost can be recorded all the same.
async fn settle_unjudged(context: &RunContext, plan: &Plan, attempt: &AttemptId) -> Stored<()> {
    let open_call = |run: &RunState| -> Option<(CallStart, Binding)> {
        let start = run.step(&attempt.step)?.open_call()?;
        Some((start.clone(), plan.models.get(&start.model).or(run.bound.get(&start.model))?.clone()))
    };
    let (Some((start, binding)), Ok(workers)) = (context.journal.with_state(open_call), context.workers()) else {
        return Ok(());
    };
    let label = start.remote.as_ref().map_or("", |remote| &remote.runs_on);
    let (_wishes, wish) = watch::channel(Wish::Stop);
    let waiter = context.waiter(&attempt.step, context.patience);
    let followed = workers.follow(Followed { attempt, label, process: None }, wish, &waiter);
    let verdict = Verdict::void("the run ended before its script came back for this");
    let end = match tokio::time::timeout(RECALL_TIME, followed).await {
        Ok(Ok(Fate::Called(report))) => {
            let billing = report.result.map_or_else(|failure| failure.billing, |reply| reply.usage.into());
            CallEnd::billed(verdict, billing, &binding, &start, report.duration_ms)
        }
        Ok(Ok(Fate::NeverBegan(_) | Fate::Refused(_))) => CallEnd::free(verdict),
        _ => return Ok(()),
    };
    context.journal.append(Event::CallFinished { step: attempt.step.clone(), end })
}
