//! One batch, from the asking to its end. Each move is in the ledger first, so any writer can take it up.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::run::{Batch, Event, StepId};
use atlas_core::step::task::CallTask;
use atlas_provider_sdk::{BatchSearch, BatchState, Billing, Failure, FailureCode, Reply};
use tokio::time::Instant;

use crate::blocking::blocking;
use crate::exec::{BatchExecutor, BatchItem, request_of};
use crate::step::breakdown::Breakdown;
use crate::store::{Journal, Stored};

const POLL_INTERVAL_MIN: Duration = Duration::from_millis(500);
const POLL_INTERVAL_MAX: Duration = Duration::from_secs(60);
/// A batch that was asked for just before a crash may take a moment to be listed.
const LOOKS_APART: Duration = Duration::from_secs(5);
/// How often the vendor may refuse to speak of a batch before the run stops.
const REFUSALS_MAX: u32 = 4;
/// After this, vendors no longer have a batch's results.
const RESULTS_KEPT_FOR: Duration = Duration::from_secs(29 * 86_400);

pub enum BatchEnd {
    /// By item. Each is taken out by its step.
    Answered(Mutex<HashMap<String, Result<Reply, Failure>>>),
    /// Nothing of it was done or billed.
    Refused(Failure),
    /// Its calls never reached the vendor, or were too many for it. They go in another.
    Returned,
    /// Nobody can say what became of it.
    Lost,
}

pub fn item_id(batch: &str, step: &StepId) -> String {
    format!("{batch}-{:.24}", Digest::of(step.to_string()).to_string())
}

pub struct BatchAtVendor<'a> {
    pub journal: &'a Journal,
    pub executor: &'a dyn BatchExecutor,
    pub model: &'a ModelRef,
    pub name: &'a str,
}

/// The waits between questions to the vendor, which grow with the time that has passed.
struct Asking {
    began: Instant,
    refusals: u32,
}

impl BatchAtVendor<'_> {
    pub async fn send(&self, tasks: Vec<CallTask>) -> Result<BatchEnd, Breakdown> {
        let steps = Vec::from_iter(tasks.iter().map(|task| task.attempt.step.clone()));
        let artifacts = self.journal.folder.artifacts();
        let name = self.name.to_owned();
        let item = move |task: CallTask| {
            let request = request_of(&task, &artifacts)?;
            Ok(BatchItem { id: item_id(&name, &task.attempt.step), task: task.into(), request })
        };
        let items = blocking(move || tasks.into_iter().map(item).collect::<Stored<Vec<_>>>()).await?;
        self.journal.append(Event::BatchOpened { batch: self.name.to_owned(), steps })?;
        self.journal.commit().await?;
        let failure = match self.executor.create(self.model, self.name, items).await {
            Ok(id) => {
                self.record_id(id).await?;
                return self.follow(false).await;
            }
            Err(failure) if failure.billing == Billing::Free => return Ok(BatchEnd::Refused(failure)),
            Err(failure) => failure,
        };
        Ok(match self.follow(false).await? {
            BatchEnd::Returned => {
                BatchEnd::Refused(Failure::new(FailureCode::Unavailable, Billing::Free, failure.reason))
            }
            end => end,
        })
    }

    /// Waits for its end, and asks for that first if it `is_unwanted`.
    pub async fn follow(&self, is_unwanted: bool) -> Result<BatchEnd, Breakdown> {
        let Some(batch) = self.journal.with_state(|state| state.batches.get(self.name).cloned()) else {
            return Ok(BatchEnd::Returned);
        };
        let age = || batch.opened.duration_until(self.journal.folder.system.now()).unsigned_abs();
        let mut asking = Asking { began: Instant::now(), refusals: 0 };
        let id = match batch.id.clone() {
            Some(id) => id,
            None if age() > RESULTS_KEPT_FOR => return Ok(BatchEnd::Lost),
            None => match self.find(&batch, &mut asking).await? {
                Some(id) => id,
                None => return Ok(BatchEnd::Returned),
            },
        };
        let mut must_cancel = is_unwanted;
        loop {
            let failure = match self.executor.poll(self.model, &id).await {
                Ok(BatchState::Ended(results)) => return Ok(BatchEnd::Answered(results.into())),
                Ok(BatchState::Refused(failure)) => return Ok(BatchEnd::Refused(failure)),
                Ok(_) => {
                    must_cancel = must_cancel && self.executor.cancel(self.model, &id).await.is_err();
                    None
                }
                Err(failure) if failure.code == FailureCode::BadRequest && age() > RESULTS_KEPT_FOR => {
                    return Ok(BatchEnd::Lost);
                }
                Err(failure) => Some(failure),
            };
            self.wait_after(failure, &mut asking).await?;
        }
    }

    /// `None` only if the vendor has said twice that it has no such batch.
    async fn find(&self, batch: &Batch, asking: &mut Asking) -> Result<Option<String>, Breakdown> {
        let asked = UNIX_EPOCH + batch.opened.as_duration().unsigned_abs();
        let mut was_absent = false;
        loop {
            match self.executor.find(self.model, self.name, batch.item_count, asked).await {
                Ok(BatchSearch::Found(id)) => {
                    self.record_id(id.clone()).await?;
                    return Ok(Some(id));
                }
                Ok(BatchSearch::Absent) if was_absent => return Ok(None),
                Ok(BatchSearch::Absent) => {
                    was_absent = true;
                    tokio::time::sleep(LOOKS_APART).await;
                }
                other => self.wait_after(other.err(), asking).await?,
            }
        }
    }

    async fn record_id(&self, id: String) -> Stored<()> {
        self.journal.append(Event::BatchCreated { batch: self.name.to_owned(), id })?;
        self.journal.commit().await
    }

    /// An outage is waited out, since the batch goes on meanwhile. A refusal stops the run with its calls still open.
    async fn wait_after(&self, failure: Option<Failure>, asking: &mut Asking) -> Result<(), Breakdown> {
        let is_refusal = |failure: &Failure| !failure.code.is_retryable() || failure.code == FailureCode::BadResponse;
        match failure.filter(is_refusal) {
            Some(failure) if asking.refusals >= REFUSALS_MAX => {
                return Err(Breakdown::Batch(format!("a batch of {} cannot be read: {failure}", self.model)));
            }
            Some(_) => asking.refusals += 1,
            None => asking.refusals = 0,
        }
        tokio::time::sleep((asking.began.elapsed() / 10).clamp(POLL_INTERVAL_MIN, POLL_INTERVAL_MAX)).await;
        Ok(())
    }
}
