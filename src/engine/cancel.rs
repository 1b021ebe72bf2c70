//! Cancelling a run, whichever process writes it.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::{RunId, RunState, Status};
use atlas_core::text::{clip, variant_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::lookup::run_folder;
use super::mailbox::new_request_id;
use crate::error::{Error, Result};
use crate::store::Letter;

const ANSWER_WAIT: Duration = Duration::from_secs(5);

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

impl Engine {
    pub async fn cancel(self: &Arc<Self>, args: CancelArgs) -> Result<Cancelled> {
        let folder = run_folder(&self.runs, &args.run_id)?;
        let own_id = new_request_id();
        let letter =
            Letter::Cancel { request_id: own_id.clone(), reason: clip(&args.reason.unwrap_or_default(), 1000) };
        let accepted = self.keep_trying(&folder, &letter, ANSWER_WAIT, accepted_request).await;
        let (status, request_id, next) = match accepted.map_err(|error| error.in_run(&folder.id))? {
            Some(first) => (
                Status::Cancelled,
                first,
                format!("Its finished steps are kept: reuse_from `{}` takes them free.", folder.id),
            ),
            // The letter stays in the inbox, for this writer or the next.
            None => (Status::Running, own_id, "The request stands. See it take effect with atlas_get_run.".to_owned()),
        };
        Ok(Cancelled { run_id: folder.id, status, requested: true, request_id, next })
    }
}

/// The id of the request that ended the run, once one has.
fn accepted_request(state: &RunState) -> Result<Option<String>> {
    match state.ending.as_ref().map(Status::of_ending) {
        None => Ok(None),
        Some(Status::Cancelled) => Ok(Some(state.cancel.clone().unwrap_or_default().0)),
        Some(status) => {
            let message = format!("the run `{}` is already {}", state.header.run_id, variant_name(&status));
            Err(Error::new(Code::AlreadyFinished, message, "Read its result with atlas_get_run."))
        }
    }
}
