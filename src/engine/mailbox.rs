//! Getting a letter into a run's ledger, whichever process has the run, or none.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::{Ending, Event, RunState};
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::environment::IfMissing;
use super::follower::Wake;
use super::letters::{accept, accept_inbox};
use super::writer::finish;
use crate::blocking::{OffThread, blocking};
use crate::error::{Error, Result};
use crate::store::{Letter, RunFolder};

/// How long the run's writer has to take a decision or an order.
const LETTER_LIFE: Duration = Duration::from_secs(10);
/// How much longer the sender waits to see that it did.
const COMMIT_WAIT: Duration = Duration::from_secs(5);
/// How often a sender looks whether the run's writer has gone.
const RETRY_INTERVAL: Duration = Duration::from_millis(25);

/// Finds a letter's effect in the ledger. `None` while it may yet come, and an error if it never can.
pub trait FindReceipt<T>: Fn(&RunState) -> Result<Option<T>> + Send + Sync + 'static {}

impl<T, F: Fn(&RunState) -> Result<Option<T>> + Send + Sync + 'static> FindReceipt<T> for F {}

impl Engine {
    /// When a decision or an order that is sent now lapses.
    pub fn expiry(&self) -> Timestamp {
        self.runs.system.now() + LETTER_LIFE
    }

    /// Returns once the letter's effect is on disk. If the run has no writer, this process carries it on.
    pub async fn deliver<T: Send + 'static>(
        self: &Arc<Self>,
        folder: &RunFolder,
        letter: Letter,
        receipt: impl FindReceipt<T>,
    ) -> Result<T> {
        let engine = self.clone();
        let run = folder.clone();
        // In a task of its own, so that a caller who goes away cannot leave it half done.
        let delivery = tokio::spawn(async move { engine.deliver_while_awaited(&run, letter, receipt).await });
        delivery.await?.map_err(|error| error.in_run(&folder.id))
    }

    /// As `deliver`, for a sender within the run, whose letter must not outlive its own step.
    pub async fn deliver_while_awaited<T>(
        self: &Arc<Self>,
        folder: &RunFolder,
        letter: Letter,
        receipt: impl FindReceipt<T>,
    ) -> Result<T> {
        let delivered = self.keep_trying(folder, &letter, LETTER_LIFE + COMMIT_WAIT, receipt).await;
        folder.inbox().withdraw(&letter);
        let not_taken =
            || Error::new(Code::RunBusy, "the process that has the run did not take the request", "Try again.");
        delivered?.ok_or_else(not_taken)
    }

    /// Hands the letter to the writer, or becomes the writer, until the ledger shows a receipt. `None` after `patience`.
    pub(super) async fn keep_trying<T>(
        self: &Arc<Self>,
        folder: &RunFolder,
        letter: &Letter,
        patience: Duration,
        receipt: impl FindReceipt<T>,
    ) -> Result<Option<T>> {
        let run = folder.clone();
        let mut follower = self.blocking(move |engine| engine.follow(&run)).await?;
        // Counted from here, so that a slow read of the ledger cannot use it up before the letter has left.
        let deadline = Instant::now() + patience;
        let mut is_posted = false;
        loop {
            if let Some(found) = follower.with_state(&receipt)? {
                follower.make_durable().await?;
                return Ok(Some(found));
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            let writer = self.writers.get(&folder.id);
            if let Some(writer) = &writer {
                // Taking a letter twice changes nothing.
                let _ = writer.letters.send(letter.clone());
            } else if self.deliver_as_writer(folder, letter, &receipt).await? {
                follower.refresh().await?;
                continue;
            }
            // A request to cancel stands even if this process's own writer breaks down before it can record that.
            if !is_posted && (writer.is_none() || matches!(letter, Letter::Cancel { .. })) {
                let inbox = folder.inbox();
                let letter = letter.clone();
                if let Err(error) = blocking(move || inbox.send(&letter)).await {
                    // A run that has just ended takes its inbox with it, and its ledger then has the answer.
                    follower.refresh().await?;
                    if follower.with_state(|state| state.ending.is_none()) {
                        return Err(error.into());
                    }
                }
                is_posted = true;
            }
            follower.advance(Wake::OnCommit, RETRY_INTERVAL).await?;
        }
    }

    /// Returns false if another process has the run.
    async fn deliver_as_writer<T>(
        self: &Arc<Self>,
        folder: &RunFolder,
        letter: &Letter,
        receipt: &impl FindReceipt<T>,
    ) -> Result<bool> {
        let run = folder.clone();
        let Some(taken) = self.blocking(move |engine| engine.take_over(&run)).await? else { return Ok(false) };
        let journal = &taken.journal;
        if journal.with_state(receipt)?.is_some() {
            return Ok(true);
        }
        journal.append(Event::RunResumed)?;
        accept_inbox(journal)?;
        accept(journal, letter.clone())?;
        // Ending a run needs no keys, no plan and next to no room, unless a vendor or a worker must be told.
        let (is_cancelled, has_work_elsewhere) =
            journal.with_state(|state| (state.cancel.is_some(), state.has_work_elsewhere()));
        if is_cancelled && has_work_elsewhere {
            journal.commit().await?;
            self.blocking(|engine| engine.carry_on(taken, IfMissing::ParkTheirSteps, None)).await?;
            return Ok(true);
        }
        if is_cancelled {
            let stopped = CancellationToken::new();
            self.tracer.follow(journal, stopped.clone());
            let _stop_tracing = stopped.drop_guard();
            finish(journal, Ending::Cancelled).await?;
            return Ok(true);
        }
        journal.commit().await?;
        if let Err(error) = self.blocking(|engine| engine.carry_on(taken, IfMissing::ParkTheirSteps, None)).await {
            tracing::warn!(error = error.0.error, "the request is recorded, but the run must be resumed");
        }
        Ok(true)
    }
}

/// Tells a letter from an identical one sent at the same moment.
pub fn new_request_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}
