//! One writer's side of the cluster: handing attempts over, and collecting what became of them.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::run::{Confinement, FailedCode, REASON_CHARS_MAX, RunFailure};
use atlas_core::step::task::{AttemptId, ProcessTask, Task};
use atlas_core::text::clip;
use atlas_provider_sdk::async_trait;
use tokio::sync::{OnceCell, watch};

use super::inspection::Inspection;
use super::link::Link;
use super::parcel::{self, Enclosures, PARCEL_BYTES_MAX, Post, Unsound};
use super::protocol::{
    Host, Outcome, Receipt, Record, Ticket, VERSION, activity_id, blob_key, queue_of, record_key, to_json,
};
use super::upload::{Uploads, order_for};
use super::watching::{Ending, Lookout, plain_name, tell_host};
use crate::blocking::blocking;
use crate::exec::{Assignment, Fate, News, Waiter, Watcher, Wish, Workers, WorkersError};
use crate::store::{ArtifactWriter, RunFolder};

const ABANDON_TIME: Duration = Duration::from_secs(3);

pub struct Coordinator {
    link: Arc<Link>,
    folder: RunFolder,
    store: Arc<ArtifactWriter>,
    lookout: Lookout,
    reached: OnceCell<()>,
    uploads: Uploads,
}

impl Coordinator {
    pub fn new(link: Link, folder: RunFolder, store: Arc<ArtifactWriter>, watcher: Watcher) -> Self {
        let link = Arc::new(link);
        let lookout = Lookout::new(link.clone(), watcher);
        Self { link, folder, store, lookout, reached: OnceCell::new(), uploads: Uploads::default() }
    }

    fn post<'a>(&'a self, waiter: &'a Waiter<'a>) -> Post<'a> {
        Post { link: &self.link, waiter, run: &self.folder.id, store: &self.store }
    }

    /// For an activity that has closed. Its worker may have recorded an outcome and then lost its way to Temporal.
    async fn collect(&self, task: &Task, ending: Ending, waiter: &Waiter<'_>) -> Result<Fate, WorkersError> {
        let Ending { receipt, worker, cause } = ending;
        let worker = worker.map(|name| plain_name(&name));
        let name = worker.clone().unwrap_or_default();
        let assign = || (waiter.tell)(News::Assigned { worker: name.clone(), confinement: None });
        let cause = match &receipt {
            Some(Receipt::HandedBack) => format!("the worker {name} handed it back"),
            Some(Receipt::OtherVersion(version)) => {
                assign();
                let reason = format!("the worker {name} is Atlas {}, and this is {VERSION}", clip(version, 40));
                return Ok(Fate::Refused(RunFailure::new(FailedCode::WorkerRefused, reason)));
            }
            Some(Receipt::Unfit(reason)) => {
                self.uploads.forget().await;
                format!("the worker {name} could not do it: {}", clip(reason, REASON_CHARS_MAX))
            }
            Some(Receipt::Recorded(_)) => format!("what the worker {name} returned is missing, or has changed"),
            None => cause,
        };
        let key = record_key(task.attempt());
        let bytes = self.link.store.ask(waiter, |store| store.get(&key, PARCEL_BYTES_MAX)).await?;
        let promised = if let Some(Receipt::Recorded(digest)) = receipt { Some(digest) } else { None };
        if bytes.is_none() && promised.is_none() {
            if matches!(receipt, Some(Receipt::Unfit(_))) {
                assign();
            }
            return Ok(Fate::NeverBegan(cause));
        }
        let opened = blocking(move || {
            parcel::open(bytes.filter(|bytes| promised.is_none_or(|digest| Digest::of(bytes) == digest))?)
        });
        let Some((Record { host, outcome }, enclosures)) = opened.await else {
            // Nothing says how it was confined, so the worst is assumed.
            if worker.is_some() {
                tell_host(waiter, Host { worker: name, confinement: Some(Confinement::Unconfined) });
            }
            return Ok(Fate::Lost(cause));
        };
        let name = plain_name(&host.worker);
        tell_host(waiter, host);
        let Some(outcome) = outcome else {
            // A worker records that it is about to act before it learns that it may.
            let has_acted = !matches!(receipt, Some(Receipt::HandedBack));
            return Ok(if has_acted { Fate::Lost(cause) } else { Fate::NeverBegan(cause) });
        };
        let refused = |Unsound(flaw)| Fate::Lost(format!("what the worker {name} returned was refused: {flaw}"));
        Ok(self.take(task, &name, outcome, enclosures, waiter).await?.unwrap_or_else(refused))
    }

    async fn take(
        &self,
        task: &Task,
        worker: &str,
        outcome: Outcome,
        enclosures: Enclosures,
        waiter: &Waiter<'_>,
    ) -> Result<Result<Fate, Unsound>, WorkersError> {
        if let Err(unsound) = self.post(waiter).unpack(enclosures, outcome.artifacts()).await? {
            return Ok(Err(unsound));
        }
        match (task, outcome) {
            (_, Outcome::Refused(RunFailure { code, reason, .. })) => {
                Ok(Ok(Fate::Refused(RunFailure::new(code, format!("on the worker {worker}, {reason}")))))
            }
            (Task::Call(task), Outcome::Called(report)) if report.attempt == task.attempt => {
                Ok(Ok(Fate::Called(report)))
            }
            (Task::Process(task), Outcome::Ran { report, spending, result }) if report.attempt == task.attempt => {
                let task = task.clone();
                let folder = self.folder.clone();
                let store = self.store.clone();
                let passed =
                    blocking(move || Inspection { task: &task, folder: &folder, store: &store }.pass(*report, result));
                Ok(passed.await?.map(|report| Fate::Ran(report.into(), spending)))
            }
            _ => Ok(Err(Unsound("it is about some other attempt".to_owned()))),
        }
    }
}

#[async_trait]
impl Workers for Coordinator {
    async fn get_ready(&self, process: Option<&ProcessTask>, waiter: &Waiter<'_>) -> Result<(), WorkersError> {
        self.reached.get_or_try_init(|| async { self.lookout.members(waiter).await.map(drop) }).await?;
        match process.and_then(|task| task.workspace.as_ref()) {
            Some(workspace) => self.uploads.send(&self.link, waiter, &self.folder, workspace).await,
            None => Ok(()),
        }
    }

    async fn hand_over(&self, label: &str, assignment: Assignment, waiter: &Waiter<'_>) -> Result<(), WorkersError> {
        let id = activity_id(assignment.attempt());
        let order = order_for(assignment, self.folder.artifacts()).await?;
        let parcel = self.post(waiter).wrap(&order, order.artifacts.iter().copied().collect()).await?;
        let ticket = Ticket { version: VERSION.to_owned(), run: self.folder.id.clone(), order: Digest::of(&parcel) };
        let key = blob_key(&ticket.run, ticket.order);
        self.link.store.ask(waiter, |store| store.put(&key, parcel.clone())).await?;
        let name = queue_of(label);
        self.link.queue.ask(waiter, |queue| queue.start(&id, &name, to_json(&ticket))).await
    }

    async fn follow(
        &self,
        label: &str,
        task: &Task,
        wish: watch::Receiver<Wish>,
        waiter: &Waiter<'_>,
    ) -> Result<Fate, WorkersError> {
        let ending = self.lookout.watch(label, task.attempt(), wish, waiter).await?;
        self.collect(task, ending, waiter).await
    }

    async fn abandon(&self, attempt: &AttemptId) {
        let _ = tokio::time::timeout(ABANDON_TIME, self.link.queue.client.terminate(&activity_id(attempt))).await;
    }
}
