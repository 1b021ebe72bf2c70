//! Taking up a run that has stopped: one that was interrupted, or one that failed.

use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::run::{Event, FailedCode, Retry, RunState, Status};
use atlas_core::text::variant_name;
use atlas_core::workflow::Plan;

use super::Engine;
use super::environment::IfMissing;
use super::launch::TakenOver;
use crate::blocking::OffThread;
use crate::error::{Error, Result};
use crate::store::RunFolder;

impl Engine {
    /// Goes on with an interrupted run. This blocks.
    pub fn resume(&self, folder: &RunFolder) -> Result<()> {
        let taken = self.take_over_or_refuse(folder)?;
        taken.journal.with_state(|state| match state.status(false) {
            Status::Interrupted => Ok(()),
            _ => Err(not_resumable(state)),
        })?;
        self.carry_on(taken, IfMissing::Refuse, Some(Event::RunResumed))
    }

    /// Goes on with a failed or interrupted run, and tries its failed steps again. `amend` may give it other limits.
    pub async fn retry_failed(
        self: &Arc<Self>,
        folder: &RunFolder,
        amend: impl FnOnce(&Plan, &RunState, &mut Retry) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let run = folder.clone();
        let events_before = self.blocking(move |engine| engine.reopen(&run, amend)).await?;
        // Until the retry is on disk, every reader still sees a run that has failed.
        if let Some(writer) = self.writers.get(&folder.id) {
            writer.stopped.run_until_cancelled(writer.commits.past(events_before)).await;
        }
        self.breakdown(&folder.id).map_or(Ok(()), |breakdown| Err(Error::of_problems(vec![breakdown.problem()])))
    }

    /// Returns how many events the ledger held. This blocks.
    fn reopen(
        &self,
        folder: &RunFolder,
        amend: impl FnOnce(&Plan, &RunState, &mut Retry) -> Result<()>,
    ) -> Result<u64> {
        let taken = self.take_over_or_refuse(folder)?;
        let event = taken.journal.with_state(|state| {
            let was_rejected =
                state.fatal_failure().is_some_and(|(_, failure)| failure.code == FailedCode::HumanRejected);
            if was_rejected || !matches!(state.status(false), Status::Failed | Status::Interrupted) {
                return Err(not_resumable(state));
            }
            let plan = folder.plan(state)?;
            let mut retry = Retry::of(&plan, state);
            amend(&plan, state, &mut retry)?;
            Ok(Event::RunRetried(retry.into()))
        })?;
        let events_before = taken.journal.events_inherited;
        self.carry_on(taken, IfMissing::Refuse, Some(event))?;
        Ok(events_before)
    }

    fn take_over_or_refuse(&self, folder: &RunFolder) -> Result<TakenOver> {
        self.take_over(folder)?.ok_or_else(|| {
            let message = format!("the run `{}` is already going", folder.id);
            Error::new(Code::RunBusy, message, "Wait for it with atlas_get_run and wait_s, or `atlas show RUN --wait`.")
        })
    }
}

fn not_resumable(state: &RunState) -> Error {
    let id = &state.header.run_id;
    let status = state.status(false);
    let new_run = format!("a new run with reuse_from `{id}` (--reuse-from): its finished steps are free.");
    if let Some((step, _)) = state.fatal_failure().filter(|(_, failure)| failure.code == FailedCode::HumanRejected) {
        let message = format!("a person rejected {step} of the run `{id}`, and a decision stands");
        return Error::new(Code::NotResumable, message, format!("Act on their reason, then start {new_run}"));
    }
    let next = match status {
        Status::Paused if !state.team.members.is_empty() => "Its agents are idle. Give one a followup_task.".to_owned(),
        Status::Paused => {
            "It goes on when a person decides its gate, on the page that `atlas approvals` opens.".to_owned()
        }
        Status::Failed => {
            format!("Add retry_failed (--retry-failed) to try its failed steps again, or start {new_run}")
        }
        _ => format!("Start {new_run}"),
    };
    let message = format!("the run `{id}` is {}, not interrupted", variant_name(&status));
    Error::new(Code::NotResumable, message, next)
}
