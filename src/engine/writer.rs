//! The task that carries one run from its start, or a takeover, until it ends or pauses.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use atlas_core::run::{Ending, Event, FailedCode, RunFailure, RunState, Status};
use atlas_core::step::seconds;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};

use super::environment::Environment;
use super::letters::{accept, accept_inbox};
use super::program::{Driver, Program};
use super::writers::{PausedRun, Tenure, WaitingDriver, Writers};
use crate::blocking::blocking;
use crate::error::Error;
use crate::step::{Abort, Breakdown, RunContext, StopReason, cancel_batches, recall_attempts};
use crate::store::{Journal, Letter, Stored};

const INBOX_INTERVAL: Duration = Duration::from_millis(100);
/// How long a result waits to share the sync of the next step's reservation.
const COMMIT_DELAY: Duration = Duration::from_millis(2);
/// How long a paused run's driver waits in memory for the next answer.
const PAUSED_KEPT_FOR: Duration = Duration::from_secs(600);

pub(super) struct Writer {
    pub program: Program,
    pub writers: Arc<Writers>,
    pub environment: Weak<dyn Environment>,
}

impl Writer {
    pub async fn carry(self, mut tenure: Tenure) {
        let mut driver = Driver::new(&self.program, &tenure.context);
        loop {
            let written = tokio::select! {
                biased;
                written = caught(self.write(&mut driver, &tenure.context, &mut tenure.letters)) => written,
                never = tell_news(&tenure.context.journal, tenure.listener.as_deref()) => match never {},
            };
            let Some(taken_over) = self.step_down(tenure, written) else { return };
            let next = tokio::time::timeout(PAUSED_KEPT_FOR, taken_over).await;
            self.writers.forget_lapsed();
            let Ok(Ok(next)) = next else { return };
            tenure = next;
        }
    }

    /// Frees the run, and wakes those who wait for that. If it has paused, this gives the way to its next tenure here.
    fn step_down(&self, tenure: Tenure, written: Result<(), Breakdown>) -> Option<oneshot::Receiver<Tenure>> {
        let Tenure { context, stopped, .. } = tenure;
        let _wake_waiters = stopped.drop_guard();
        let run_id = context.journal.folder.id.clone();
        let breakdown = written.err().inspect(|error| tracing::error!(%run_id, %error, "the run has stopped"));
        self.writers.remove(&run_id, breakdown);

        let RunContext { journal, reusable, .. } = Arc::into_inner(context)?;
        let reader = journal.release().filter(|reader| reader.state.status(false) == Status::Paused)?;
        let (next_tenure, taken_over) = oneshot::channel();
        let driver = WaitingDriver { events: reader.events(), program: self.program.clone(), reusable, next_tenure };
        self.writers.keep_paused(run_id, PausedRun { reader, driver });
        Some(taken_over)
    }

    async fn write(
        &self,
        driver: &mut Driver<'_>,
        context: &Arc<RunContext>,
        letters: &mut mpsc::UnboundedReceiver<Letter>,
    ) -> Result<(), Breakdown> {
        let journal = &context.journal;
        let limit = self.program.plan().workflow.guards.timeout_s.map_or(Duration::MAX, seconds);
        let time_left = limit.saturating_sub(
            journal.with_state(|state| state.running_time.saturating_sub(state.retried_after.unwrap_or_default())),
        );
        context.close_lost_attempts()?;
        // What an earlier writer had decided holds before any step can start.
        if journal.with_state(|state| state.fatal_failure().is_some()) {
            context.halt();
        }
        if time_left.is_zero() {
            context.abort(Abort::TimedOut);
        }
        act_on_letters(context, accept_inbox(journal));
        let stop_reason = tokio::select! {
            biased;
            stop_reason = drive_and_drain(driver, context) => stop_reason,
            never = self.run_background_duties(context, letters, time_left) => match never {},
        };
        if let Some(breakdown) = context.breakdown() {
            journal.commit().await?;
            return Err(breakdown.clone());
        }
        let timed_out = matches!(context.abort_reason(), Some(Abort::TimedOut)).then_some(limit);
        let is_paused = matches!(stop_reason, StopReason::Paused);
        let ending = journal.with_state(|state| ending(state, stop_reason, timed_out));
        if matches!(ending, Some(Ending::Done { .. })) || (ending.is_none() && is_paused) {
            self.persist(journal).await?;
        }
        if let Some(ending) = ending {
            let spec_of = |name: &str| self.program.graph()?.find(name).map(|(graph, node)| graph.specs[node].clone());
            let has_work_elsewhere = journal.with_state(RunState::has_work_elsewhere);
            tokio::select! {
                biased;
                () = context.must_leave.cancelled(), if has_work_elsewhere => return Ok(journal.commit().await?),
                cancelled = async {
                    recall_attempts(context, self.program.plan(), spec_of).await?;
                    cancel_batches(context, spec_of).await
                } => {
                    journal.commit().await?;
                    cancelled?;
                }
            }
            return Ok(finish(journal, ending).await?);
        }
        if is_paused {
            journal.append(Event::RunPaused)?;
        }
        journal.commit().await?;
        self.announce_gates(journal);
        Ok(())
    }

    /// Beside the steps: commits what no reservation has, takes letters, and keeps the run's deadline.
    async fn run_background_duties(
        &self,
        context: &RunContext,
        letters: &mut mpsc::UnboundedReceiver<Letter>,
        time_left: Duration,
    ) -> Infallible {
        let journal = &context.journal;
        let commit = async {
            loop {
                if let Err(error) = journal.commit_leftovers(COMMIT_DELAY).await {
                    context.break_down(error);
                    return context.abort(Abort::Unwritable);
                }
            }
        };
        let from_this_process = async {
            while let Some(letter) = letters.recv().await.filter(|_| context.abort_reason().is_none()) {
                act_on_letters(context, accept(journal, letter));
            }
        };
        let from_other_processes = async {
            while context.abort_reason().is_none() {
                tokio::time::sleep(INBOX_INTERVAL).await;
                act_on_letters(context, accept_inbox(journal));
                self.announce_gates(journal);
            }
        };
        let deadline = async {
            crate::timer::sleep_awake(time_left).await;
            context.abort(Abort::TimedOut);
        };
        tokio::join!(commit, from_this_process, from_other_processes, deadline);
        std::future::pending().await
    }

    fn announce_gates(&self, journal: &Journal) {
        let first = journal.with_state(|state| state.open_gates().next().map(|(_, _, open)| open.gate.gate_id.clone()));
        if let Some((gate_id, environment)) = first.zip(self.environment.upgrade()) {
            environment.gate_is_open(&journal.folder.id, &gate_id);
        }
    }

    /// A save that fails is reported with the run, and does not fail it.
    async fn persist(&self, journal: &Journal) -> Stored<()> {
        let origin = &self.program.plan().origin;
        let workflow_id = origin.persist_as.clone().filter(|_| journal.with_state(|state| state.saved.is_none()));
        let Some((workflow_id, environment)) = workflow_id.zip(self.environment.upgrade()) else { return Ok(()) };
        let artifacts = journal.folder.artifacts();
        let source = origin.source;
        let save = move || match artifacts.read_text(source) {
            Ok(yaml) => environment.save_workflow(workflow_id, yaml),
            Err(error) => json!(Error::from(error)),
        };
        match blocking(save).await {
            Value::Object(result) => journal.append(Event::WorkflowSaved { result }),
            _ => Ok(()),
        }
    }
}

async fn tell_news(journal: &Journal, listener: Option<&Notify>) -> Infallible {
    let mut told = (0, None);
    while let Some(listener) = listener {
        tokio::time::sleep(INBOX_INTERVAL).await;
        let news = journal.with_state(|state| (state.gate_count(), state.long_wait().map(|(_, began)| began)));
        if news != told && journal.commit().await.is_ok() {
            told = news;
            listener.notify_one();
        }
    }
    std::future::pending().await
}

/// A panic leaves the run resumable, as any other breakdown does.
async fn caught<T>(work: impl Future<Output = Result<T, Breakdown>>) -> Result<T, Breakdown> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Breakdown::of_panic(&*panic)))
}

/// However the driver ends, the calls in flight are paid for, so they finish and are kept.
async fn drive_and_drain(driver: &mut Driver<'_>, context: &Arc<RunContext>) -> StopReason {
    let stop_reason = caught(driver.drive(context)).await.unwrap_or_else(|breakdown| {
        context.break_down(breakdown);
        StopReason::Stopped
    });
    context.halt();
    context.steps.close();
    context.steps.wait().await;
    stop_reason
}

/// Acts on the letters that have just been accepted.
fn act_on_letters(context: &RunContext, accepted: Stored<()>) {
    match accepted {
        Err(error) => context.break_down(error),
        Ok(()) if context.journal.with_state(|state| state.cancel.is_some()) => context.abort(Abort::Cancelled),
        Ok(()) => context.news.notify_one(),
    }
}

/// `None` leaves the run paused or interrupted.
fn ending(state: &RunState, stop_reason: StopReason, timed_out: Option<Duration>) -> Option<Ending> {
    if state.cancel.is_some() {
        return Some(Ending::Cancelled);
    }
    if let Some((step, failure)) = state.fatal_failure() {
        return Some(Ending::Failed { node: Some(step.node.clone()), failure: failure.clone() });
    }
    if let StopReason::Finished(last_steps) = stop_reason {
        return Some(Ending::Done { last_steps });
    }
    let reason = format!("the run passed guards.timeout_s, {} s", timed_out?.as_secs_f64());
    Some(Ending::Failed {
        node: state.steps.iter().find(|(_, step)| step.outcome.is_none()).map(|(id, _)| id.node.clone()),
        failure: RunFailure::new(FailedCode::RunTimeout, reason),
    })
}

pub(super) async fn finish(journal: &Journal, ending: Ending) -> Stored<()> {
    journal.append_decided(|state| ((), state.lose_all_attempts()))?;
    // Copies go before the end is recorded, so that a crash cannot leave them for ever. What they led to is on disk by then.
    let folder = journal.folder.clone();
    // A failed run keeps its frozen folders, which a retry works on.
    let keeps_frozen =
        matches!(ending, Ending::Failed { .. }) && journal.with_state(|state| !state.baselines.is_empty());
    let unwanted = if keeps_frozen { folder.scratch_dir() } else { folder.work_dir() };
    if folder.system.list(&unwanted).is_ok() {
        journal.commit().await?;
        let _ = blocking(move || folder.system.remove_tree(&unwanted)).await;
    }
    journal.append(Event::RunFinished(ending))?;
    journal.commit().await?;
    let inbox = journal.folder.inbox();
    blocking(move || inbox.clear()).await;
    Ok(())
}
