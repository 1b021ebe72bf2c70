//! Cancelling a run, whichever process writes it.

use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::{Ending, RunId, Status};
use atlas_core::text::{clip, variant_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Error, Result, Service, writer};
use crate::store::{Journal, Message, RunFolder, blocking};
use crate::telemetry::Tracer;

const ANSWER_WAIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Deserialize, JsonSchema)]
pub struct CancelArgs {
    /// A running, paused or interrupted run.
    pub run_id: String,
    /// Why, for the record.
    pub reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Cancelled {
    pub run_id: RunId,
    /// `running` if the run's process has not answered yet.
    pub status: Status,
    pub requested: bool,
    /// The request that the ledger accepted, which is the first.
    pub request_id: String,
    pub next: String,
}

impl Service {
    pub async fn cancel(&self, args: CancelArgs) -> Result<Cancelled> {
        let folder = self.folder(&args.run_id)?;
        cancel(&self.tracer, folder.clone(), clip(&args.reason.unwrap_or_default(), 1000))
            .await
            .map_err(|error| error.in_run(&folder.id))
    }
}

/// Leaves a message, then keeps trying the lock: with no writer, the sender becomes it.
async fn cancel(tracer: &Tracer, folder: RunFolder, reason: String) -> Result<Cancelled> {
    let own_id = format!("{:016x}", fastrand::u64(..));
    let mut unsent = Some(Message::Cancel { request_id: own_id.clone(), reason });
    let deadline = Instant::now() + ANSWER_WAIT;
    loop {
        let (run, message) = (folder.clone(), unsent.take());
        let (state, status, journal) = blocking(move || {
            let (state, status) = run.read()?;
            if state.ending.is_some() {
                return Ok((state, status, None));
            }
            message.iter().try_for_each(|message| run.inbox().send(message))?;
            let journal = if status != Status::Running { Journal::take_over(run)? } else { None };
            Result::Ok((state, status, journal))
        })
        .await?;

        let next = match status {
            Status::Cancelled => format!("Its finished steps are kept: reuse_from `{}` takes them free.", folder.id),
            Status::Done | Status::Failed => {
                let message = format!("the run `{}` is already {}", folder.id, variant_name(&status));
                return Err(Error::new(Code::AlreadyFinished, message, "Read its result with atlas_get_run."));
            }
            _ if journal.is_none() && Instant::now() > deadline => {
                "The request stands. See it take effect with atlas_get_run.".to_owned()
            }
            _ => {
                match journal.filter(|journal| journal.with_state(|state| state.ending.is_none())) {
                    Some(journal) => {
                        let stopped = CancellationToken::new();
                        tracer.follow(&journal, stopped.clone());
                        let _stop = stopped.drop_guard();
                        writer::record_takeover(&journal)?;
                        writer::accept_messages(&journal)?;
                        writer::finish(&journal, Ending::Cancelled).await?;
                    }
                    None => tokio::time::sleep(RETRY_INTERVAL).await,
                }
                continue;
            }
        };
        let request_id = state.cancel.map_or(own_id, |(id, _)| id);
        return Ok(Cancelled { run_id: folder.id, status, requested: true, request_id, next });
    }
}
