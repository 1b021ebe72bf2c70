//! Getting a decision or an order into a run's ledger, whichever process has the run, or none.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::RunState;
use jiff::Timestamp;

use super::start::MissingKeys;
use super::{Error, Result, Service, writer};
use crate::store::{Journal, Message, RunFolder, blocking};

/// How long the run's writer has to take a message.
const MESSAGE_LIFE: Duration = Duration::from_secs(10);
/// How much longer the sender waits to see that it did.
const COMMIT_WAIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(25);

pub fn expiry() -> Timestamp {
    Timestamp::now() + MESSAGE_LIFE
}

impl Service {
    /// `receipt` finds the message in the ledger, and fails if it never can be there. If the run has no writer, this process carries it on.
    pub(super) async fn deliver<T: Send + 'static>(
        self: &Arc<Self>,
        folder: RunFolder,
        message: Message,
        receipt: impl Fn(&RunState) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Result<T> {
        let (service, id) = (self.clone(), folder.id.clone());
        // In a task of its own, so that a caller who goes away cannot leave it half done.
        let delivery = tokio::spawn(async move {
            let delivered = service.keep_trying(&folder, &message, &receipt).await;
            folder.inbox().withdraw(message.request_id());
            delivered
        });
        delivery
            .await
            .map_err(|error| Error::new(Code::Io, error.to_string(), "Try again."))?
            .map_err(|error| error.in_run(&id))
    }

    async fn keep_trying<T>(
        self: &Arc<Self>,
        folder: &RunFolder,
        message: &Message,
        receipt: &impl Fn(&RunState) -> Result<Option<T>>,
    ) -> Result<T> {
        let (deadline, mut unsent) = (expiry() + COMMIT_WAIT, Some(message.clone()));
        let run = folder.clone();
        let mut reader = blocking(move || run.reader()).await?;
        while Timestamp::now() < deadline {
            let run = folder.clone();
            let (journal, caught_up) =
                blocking(move || reader.catch_up().and_then(|()| Ok((Journal::take_over(run)?, reader)))).await?;
            reader = caught_up;
            if let Some(found) =
                journal.as_ref().map_or_else(|| receipt(&reader.state), |journal| journal.with_state(receipt))?
            {
                return Ok(found);
            }
            if let Some(journal) = journal {
                writer::record_takeover(&journal)?;
                writer::accept(&journal, message.clone())?;
                journal.commit().await?;
                let (service, found) = (self.clone(), journal.with_state(receipt));
                let launched = blocking(move || {
                    service.go_on(journal, MissingKeys::StopTheirSteps).map(|launch| service.launch(launch))
                })
                .await;
                if let Err(error) = launched {
                    tracing::warn!(error = error.0.error, "the request is recorded, but the run must be resumed");
                }
                return found?.ok_or_else(not_taken);
            }
            if let Some((run, message)) = unsent.take().map(|message| (folder.clone(), message)) {
                blocking(move || run.inbox().send(&message)).await?;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Err(not_taken())
    }
}

pub fn not_taken() -> Error {
    Error::new(Code::RunBusy, "the process that has the run did not take the request", "Try again.")
}
