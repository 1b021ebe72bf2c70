//! A step's wait for its call in a batch, and what becomes of such calls when their run ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::run::{CallEnd, StepId, Verdict};
use atlas_core::step::StepSpec;
use atlas_core::step::task::{CallReport, CallTask};
use atlas_provider_sdk::{Billing, Failure, FailureCode, Reply};

use super::active::{ActiveStep, Setback};
use super::admission::Reservation;
use super::batches::desk::{at_vendor, enqueue, take_up};
use super::batches::vendor::{BatchEnd, item_id};
use super::breakdown::Breakdown;
use super::context::RunContext;
use super::scope::{Scope, Step};
use crate::blocking::locked;
use crate::store::Stored;

/// OpenAI takes up to ten minutes to cancel a batch.
const CANCEL_TIME_MAX: Duration = Duration::from_secs(15 * 60);

/// What a batch has for one step.
enum Share {
    Result(Box<Result<Reply, Failure>>),
    Unsent,
    Lost,
}

fn share_of(end: &BatchEnd, batch: &str, step: &StepId) -> Share {
    match end {
        BatchEnd::Answered(results) => {
            let left_out =
                || Failure::new(FailureCode::Timeout, Billing::Free, "its batch ended before it was answered");
            Share::Result(locked(results).remove(&item_id(batch, step)).unwrap_or_else(|| Err(left_out())).into())
        }
        BatchEnd::Refused(failure) => Share::Result(Err(failure.clone()).into()),
        BatchEnd::Returned => Share::Unsent,
        BatchEnd::Lost => Share::Lost,
    }
}

impl ActiveStep {
    /// If the run stops first, the call stays open.
    pub async fn await_batch(&self, mut task: Box<CallTask>) -> Result<(), Setback> {
        let (context, id) = (&self.context, &self.step.id);
        self.mark_openings(&mut task);
        let mut inherited = context.journal.with_state(|state| state.batch_of(id).map(str::to_owned));
        loop {
            let batch = match inherited.take() {
                Some(name) => take_up(context, &task.binding.model, name),
                None => {
                    let placed = enqueue(context, (*task).clone(), self.wire_bytes_roughly());
                    self.unless_stopped(placed).await?.map_err(|_| Setback::AskAgain)?
                }
            };
            let end = tokio::select! {
                biased;
                end = batch.end.wait() => end.as_ref().map_err(Clone::clone)?,
                () = context.halted.cancelled() => return Err(Setback::AskAgain),
            };
            match share_of(end, &batch.name, id) {
                Share::Result(result) => return Ok(self.record_batched_call(task, *result).await?),
                Share::Lost => return Ok(context.lose_attempt(id)?),
                Share::Unsent => {}
            }
        }
    }

    fn wire_bytes_roughly(&self) -> u64 {
        let images = self.with_state(|state| Some(state.start.as_ref()?.images.clone())).unwrap_or_default();
        let in_base64 = self.context.journal.artifacts.bytes(images).saturating_mul(4) / 3;
        self.input_bytes_roughly().saturating_add(in_base64)
    }

    async fn record_batched_call(&self, task: Box<CallTask>, result: Result<Reply, Failure>) -> Stored<()> {
        let now = self.context.journal.folder.system.now();
        let waited = self.with_state(|state| Some(state.batched_call()?.updated.duration_until(now).unsigned_abs()));
        let duration_ms = waited.unwrap_or_default().as_millis() as u64;
        let report = CallReport { attempt: task.attempt.clone(), result, duration_ms };
        self.record_inherited_call(task, report).await
    }

    /// For a run that is ending. What was not answered cost nothing, and says nothing of its model.
    async fn keep_share(&self, share: Share) -> Stored<()> {
        let is_unanswered =
            |result: &Result<Reply, Failure>| result.as_ref().is_err_and(|failure| failure.billing == Billing::Free);
        match (share, self.batched_task()) {
            (Share::Result(result), Some(task)) if !is_unanswered(&result) => {
                self.record_batched_call(task, *result).await
            }
            (Share::Lost, _) | (_, None) => Ok(()),
            _ => {
                let end = CallEnd {
                    verdict: Verdict::void("its batch was cancelled before it was answered"),
                    ..CallEnd::unsent()
                };
                Reservation::inherited(self).map_or(Ok(()), |reservation| reservation.settle(end))
            }
        }
    }
}

/// Cancels the batches of a run that is ending, and records what they had finished. If that fails, the run must not end yet.
pub async fn cancel_batches(
    context: &Arc<RunContext>,
    spec_of: impl Fn(&str) -> Option<Arc<StepSpec>>,
) -> Result<(), Breakdown> {
    let mut batches = BTreeMap::<(String, ModelRef), Vec<StepId>>::new();
    context.journal.with_state(|state| {
        for (id, step) in state.steps_in_flight() {
            if let Some((name, call)) = state.batch_of(id).zip(step.open_call()) {
                batches.entry((name.to_owned(), call.model.clone())).or_default().push(id.clone());
            }
        }
    });
    let cancel = async |((name, model), steps): ((String, ModelRef), Vec<StepId>)| {
        let late = |_| Err(Breakdown::Batch(format!("{model} has not ended a batch that it was asked to cancel")));
        let batch = at_vendor(&**context, &model, &name);
        let end = tokio::time::timeout(CANCEL_TIME_MAX, batch.follow(true)).await.unwrap_or_else(late)?;
        for id in steps {
            let share = share_of(&end, &name, &id);
            if let Some(spec) = spec_of(&id.node) {
                ActiveStep::new(context.clone(), Step { id, spec, scope: Scope::default() }).keep_share(share).await?;
            }
        }
        Ok(())
    };
    futures_util::future::join_all(batches.into_iter().map(cancel)).await.into_iter().collect()
}
