//! One writer's side of the cluster: handing attempts over, and collecting what became of them.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Confinement, FailedCode, REASON_CHARS_MAX, RunFailure};
use atlas_core::step::task::{AttemptId, ProcessTask};
use atlas_core::text::clip;
use atlas_provider_sdk::async_trait;
use tokio::sync::{OnceCell, watch};

use super::inspection::Inspection;
use super::line::Lines;
use super::link::Link;
use super::parcel::{self, Enclosures, PARCEL_BYTES_MAX, Post, Unsound};
use super::protocol::{
    Host, Outcome, Receipt, Record, Ticket, VERSION, activity_id, blob_key, is_harmless, marker_key, queue_of,
    record_key, to_json,
};
use super::roster::slots_by_label;
use super::unfit::UnfitWorkers;
use super::upload::{Uploads, order_for};
use super::watching::{Ending, Lookout, plain_name, tell_host};
use crate::blocking::blocking;
use crate::exec::{Assignment, Fate, Followed, Turn, Waiter, Watcher, Wish, Workers, WorkersError};
use crate::store::{ArtifactWriter, RunFolder};

pub struct Coordinator {
    link: Arc<Link>,
    folder: RunFolder,
    store: Arc<ArtifactWriter>,
    lookout: Lookout,
    reached: OnceCell<()>,
    uploads: Uploads,
    unfit: UnfitWorkers,
    lines: Lines,
}

impl Coordinator {
    pub fn new(link: Link, folder: RunFolder, store: Arc<ArtifactWriter>, watcher: Watcher) -> Self {
        let link = Arc::new(link);
        let lookout = Lookout::new(link.clone(), watcher);
        Self {
            link,
            folder,
            store,
            lookout,
            reached: OnceCell::new(),
            uploads: Uploads::default(),
            unfit: UnfitWorkers::default(),
            lines: Lines::default(),
        }
    }

    fn post<'a>(&'a self, waiter: &'a Waiter<'a>) -> Post<'a> {
        Post { link: &self.link, waiter, run: &self.folder.id, store: &self.store }
    }

    /// An unmounted folder or a changed address must not pass for a store in which nothing has been done.
    async fn check_store(&self, waiter: &Waiter<'_>) -> Result<(), WorkersError> {
        let key = marker_key(&self.folder.id);
        if self.link.store.ask(waiter, |store| store.has(&key)).await? {
            return Ok(());
        }
        let store = &self.link.store.name;
        Err(WorkersError::Cluster(format!(
            "{store} has lost this run's files: it is not mounted, or is not the one that the run began with"
        )))
    }

    async fn reach(&self, waiter: &Waiter<'_>) -> Result<(), WorkersError> {
        self.lookout.members(waiter).await?;
        if waiter.has_attempts_out {
            return self.check_store(waiter).await;
        }
        let key = marker_key(&self.folder.id);
        self.link.store.ask(waiter, |store| store.put(&key, Vec::new())).await
    }

    /// Its attempt goes to another worker. With none left to go to, the run stops, as it does when its own disk is full.
    async fn note_unfit(
        &self,
        label: &str,
        worker: &str,
        why: &str,
        waiter: &Waiter<'_>,
    ) -> Result<String, WorkersError> {
        self.uploads.forget().await;
        self.unfit.note(worker, false);
        let cause = format!("the worker {worker} could not do it: {}", clip(why, REASON_CHARS_MAX));
        if self.unfit.are_all_with(label, &self.lookout.members(waiter).await?) {
            return Err(WorkersError::Cluster(format!("no worker with the label `{label}` is fit to work; {cause}")));
        }
        Ok(cause)
    }

    /// For an activity that has closed. Its worker may have recorded an outcome and then lost its way to Temporal.
    async fn collect(&self, followed: Followed<'_>, ending: Ending, waiter: &Waiter<'_>) -> Result<Fate, WorkersError> {
        let Ending { receipt, worker, confinement, cause } = ending;
        let name = worker.as_deref().map(plain_name).unwrap_or_default();
        let cause = match &receipt {
            Some(Receipt::HandedBack) => format!("the worker {name} handed it back"),
            Some(Receipt::OtherVersion(version)) => {
                self.note_unfit(followed.label, &name, &format!("it is Atlas {version}, and this is {VERSION}"), waiter)
                    .await?
            }
            Some(Receipt::Unfit(why)) => self.note_unfit(followed.label, &name, why, waiter).await?,
            Some(Receipt::Recorded(_)) => format!("what the worker {name} returned is missing, or has changed"),
            None => cause,
        };
        let key = record_key(followed.attempt);
        let bytes = self.link.store.ask(waiter, |store| store.get(&key, PARCEL_BYTES_MAX)).await?;
        let promised = if let Some(Receipt::Recorded(digest)) = receipt { Some(digest) } else { None };
        if bytes.is_none() {
            self.check_store(waiter).await?;
            if promised.is_none() {
                // A harmless command leaves no record, and may be what brought its worker down.
                let is_sandboxed = confinement != Some(Confinement::Unconfined);
                let leaves_no_record = followed.process.is_some_and(|task| is_harmless(task, is_sandboxed));
                let may_have_run = receipt.is_none() && worker.is_some() && leaves_no_record;
                if !may_have_run {
                    return Ok(Fate::NeverBegan(cause));
                }
                tell_host(waiter, Host { worker: name, confinement: None });
                return Ok(Fate::Lost(cause));
            }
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
        match outcome.starvation() {
            Some(why) => _ = self.note_unfit(followed.label, &name, why, waiter).await?,
            None => self.unfit.note(&name, true),
        }
        Ok(self.take(followed, &name, outcome, enclosures, waiter).await?.unwrap_or_else(refused))
    }

    async fn take(
        &self,
        Followed { attempt, process, label }: Followed<'_>,
        worker: &str,
        outcome: Outcome,
        enclosures: Enclosures,
        waiter: &Waiter<'_>,
    ) -> Result<Result<Fate, Unsound>, WorkersError> {
        if let Err(unsound) = self.post(waiter).unpack(enclosures, outcome.artifacts()).await? {
            return Ok(Err(unsound));
        }
        match (process, outcome) {
            (_, Outcome::Refused(RunFailure { code, reason, .. })) => {
                let reason = format!("on the worker {worker}, {reason}");
                let may_go_elsewhere = code == FailedCode::WorkerRefused
                    && self.unfit.is_another_willing(
                        &attempt.step.node,
                        worker,
                        label,
                        &self.lookout.members(waiter).await?,
                    );
                Ok(Ok(if may_go_elsewhere {
                    Fate::NeverBegan(reason)
                } else {
                    Fate::Refused(RunFailure::new(code, reason))
                }))
            }
            (None, Outcome::Called(report)) if report.attempt == *attempt => Ok(Ok(Fate::Called(report))),
            (Some(task), Outcome::Ran { report, spending, result }) if report.attempt == *attempt => {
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
    async fn get_ready(
        &self,
        label: &str,
        process: Option<&ProcessTask>,
        waiter: &Waiter<'_>,
    ) -> Result<Turn, WorkersError> {
        self.reached.get_or_try_init(|| self.reach(waiter)).await?;
        if let Some(workspace) = process.and_then(|task| task.workspace.as_ref()) {
            self.uploads.send(&self.link, waiter, &self.folder, workspace).await?;
        }
        let slots = async {
            let members = self.lookout.members(waiter).await?;
            Ok::<_, WorkersError>(slots_by_label(&members).get(label).map_or(0, |&(_, slots)| slots))
        };
        Ok(Box::new(self.lines.join(label, slots).await?))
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
        followed: Followed<'_>,
        wish: watch::Receiver<Wish>,
        waiter: &Waiter<'_>,
    ) -> Result<Fate, WorkersError> {
        let ending = self.lookout.watch(followed.label, followed.attempt, wish, waiter).await?;
        self.collect(followed, ending, waiter).await
    }

    async fn abandon(&self, attempt: &AttemptId) -> Result<(), String> {
        let temporal = &self.link.queue;
        temporal.client.terminate(&activity_id(attempt)).await.map_err(|fault| temporal.explain(&fault))
    }
}
