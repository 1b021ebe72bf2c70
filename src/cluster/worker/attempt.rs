//! One attempt's dealings with its coordinator: the order, the beats, the record and the receipt.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_cluster::{Beat, Job};
use atlas_core::digest::Digest;
use atlas_core::run::FailedCode;
use atlas_core::step::task::AttemptId;
use atlas_provider_sdk::Activity;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::depot::RunSite;
use super::{Rest, Worker};
use crate::blocking::{OffThread, locked};
use crate::cluster::parcel::{self, PARCEL_BYTES_MAX, Post, Unsound};
use crate::cluster::protocol::{
    Host, Order, Outcome, Progress, Receipt, Record, Ticket, VERSION, activity_id, blob_key, record_key, to_json,
};
use crate::error::panic_message;
use crate::exec::{Waiter, Watcher, WorkersError};
use crate::store::ArtifactWriter;
use crate::workspace::WorkspaceError;

/// A cancel reaches the worker with the answer to a beat.
const BEAT_INTERVAL: Duration = Duration::from_secs(2);
const ACTS_KEPT: usize = 20;

/// Why an attempt has no outcome.
pub(super) enum Mishap {
    /// It was stopped before it acted.
    CalledOff,
    Unfit(String),
    Workspace(WorkspaceError),
}

impl<E: Into<WorkersError>> From<E> for Mishap {
    fn from(error: E) -> Self {
        match error.into() {
            WorkersError::Cluster(reason) => Self::Unfit(reason),
            WorkersError::Workspace(error) => Self::Workspace(error),
        }
    }
}

impl From<Unsound> for Mishap {
    fn from(Unsound(flaw): Unsound) -> Self {
        Self::Unfit(flaw)
    }
}

/// What joins an attempt to its activity.
struct Pulse<'a> {
    worker: &'a Worker,
    job: &'a Job,
    waiter: &'a Waiter<'a>,
    progress: Arc<Mutex<Progress>>,
    stop: CancellationToken,
    /// Its activity has closed, so nobody wants what it does.
    fenced: CancellationToken,
}

pub(super) struct Attempt<'a> {
    pub worker: &'a Arc<Worker>,
    pub id: AttemptId,
    pub site: Arc<RunSite>,
    pub store: Arc<ArtifactWriter>,
    pub waiter: &'a Waiter<'a>,
    pub watcher: Watcher,
    pub stop: CancellationToken,
    pulse: &'a Pulse<'a>,
}

impl Worker {
    pub(super) async fn attend(self: Arc<Self>, job: Job, mut slot: Option<OwnedSemaphorePermit>) {
        let waiter = &self.waiter();
        let pulse = Pulse {
            worker: &self,
            job: &job,
            waiter,
            progress: Arc::default(),
            stop: self.stopping.child_token(),
            fenced: CancellationToken::new(),
        };
        let delivered = async {
            let made = AssertUnwindSafe(self.make_attempt(&pulse, &mut slot)).catch_unwind().await;
            let receipt = match made.unwrap_or_else(|panic| Err(Mishap::Unfit(panic_message(&*panic)))) {
                Ok(receipt) => receipt,
                Err(Mishap::CalledOff) => Receipt::HandedBack,
                Err(Mishap::Unfit(reason)) => Receipt::Unfit(reason),
                Err(Mishap::Workspace(WorkspaceError::Refused(failure))) => Receipt::Unfit(failure.reason),
                Err(Mishap::Workspace(WorkspaceError::Store(error))) => Receipt::Unfit(error.to_string()),
            };
            match &receipt {
                Receipt::Unfit(why) if !pulse.stop.is_cancelled() => self.take_a_rest(why),
                Receipt::OtherVersion(_) => self.take_a_rest("its run is of another version of Atlas"),
                _ => {}
            }
            drop(slot);
            let completing = self.link.queue.ask(waiter, |queue| queue.complete(&job, to_json(&receipt)));
            pulse.fenced.run_until_cancelled(completing).await;
        };
        tokio::select! {
            () = delivered => {}
            never = pulse.keep_beating() => match never {},
        }
    }

    async fn make_attempt(
        self: &Arc<Self>,
        pulse: &Pulse<'_>,
        slot: &mut Option<OwnedSemaphorePermit>,
    ) -> Result<Receipt, Mishap> {
        let ticket = serde_json::from_slice::<Ticket>(&pulse.job.input).ok().filter(|ticket| ticket.version == VERSION);
        let Some(Ticket { run, order, .. }) = ticket else { return Ok(Receipt::OtherVersion(VERSION.to_owned())) };
        if slot.is_none() {
            return Err(Mishap::CalledOff);
        }
        let key = blob_key(&run, order);
        let fetched = self.link.store.ask(pulse.waiter, |store| store.get(&key, PARCEL_BYTES_MAX));
        let bytes = pulse.stop.run_until_cancelled(fetched).await.ok_or(Mishap::CalledOff)??;
        let opened =
            self.blocking(move |_| parcel::open::<Order>(bytes.filter(|bytes| Digest::of(bytes) == order)?)).await;
        let unreadable = || Mishap::Unfit("its order is not in the store that this worker uses".to_owned());
        let (order, enclosures) =
            opened.filter(|(order, _)| order.assignment.attempt().run == run).ok_or_else(unreadable)?;
        let site = self.depot.site_of(&run)?;
        let attempt = Attempt {
            worker: self,
            id: order.assignment.attempt().clone(),
            store: Arc::new(ArtifactWriter::without_ledger(site.folder.artifacts())),
            site,
            waiter: pulse.waiter,
            watcher: pulse.watcher(),
            stop: pulse.stop.clone(),
            pulse,
        };
        (self.log)(&format!("takes {}", activity_id(&attempt.id)));
        attempt
            .unless_stopped(async { Ok(attempt.post().unpack(enclosures, order.artifacts.clone()).await??) })
            .await?;
        let known = BTreeSet::from_iter(order.artifacts.iter().copied());
        let outcome = match attempt.work(order).await {
            Err(Mishap::Workspace(WorkspaceError::Refused(failure))) => Outcome::Refused(failure),
            outcome => outcome?,
        };
        match (&outcome, outcome.starvation()) {
            (Outcome::Refused(failure), _) if failure.code == FailedCode::WorkerRefused => {
                self.take_a_rest(&failure.reason)
            }
            (_, Some(why)) => self.take_a_rest(why),
            _ => *locked(&self.rest) = Rest::default(),
        }
        *slot = None;
        let new = outcome.artifacts().into_iter().filter(|digest| !known.contains(digest)).collect();
        let verb = if matches!(outcome, Outcome::Refused(_)) { "has refused" } else { "has done" };
        let recorded = pulse.fenced.run_until_cancelled(attempt.record(Some(outcome), new)).await;
        let verb = if recorded.is_some() { verb } else { "was given up for lost, and drops" };
        (self.log)(&format!("{verb} {}", activity_id(&attempt.id)));
        Ok(Receipt::Recorded(recorded.ok_or(Mishap::CalledOff)??))
    }
}

impl Pulse<'_> {
    async fn keep_beating(&self) -> Infallible {
        while !self.fenced.is_cancelled() {
            tokio::time::sleep(BEAT_INTERVAL).await;
            let _ = self.beat().await;
        }
        std::future::pending().await
    }

    async fn beat(&self) -> Result<(), WorkersError> {
        let note = || {
            let mut progress = locked(&self.progress);
            progress.beats += 1;
            to_json(&*progress)
        };
        let beat = self.worker.link.queue.ask(self.waiter, |queue| queue.beat(self.job, note())).await?;
        if beat == Beat::Fenced {
            self.fenced.cancel();
        }
        if beat != Beat::GoOn {
            self.stop.cancel();
        }
        Ok(())
    }

    fn watcher(&self) -> Watcher {
        let progress = self.progress.clone();
        Arc::new(move |_, activity| {
            let Activity::Doing(act) = activity else { return };
            let mut progress = locked(&progress);
            if progress.acts.len() == ACTS_KEPT {
                progress.acts.remove(0);
            }
            progress.acts.push(act);
            progress.act_count += 1;
        })
    }
}

impl Attempt<'_> {
    fn post(&self) -> Post<'_> {
        Post { link: &self.worker.link, waiter: self.waiter, run: &self.id.run, store: &self.store }
    }

    /// For work that comes before it acts.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Mishap>>) -> Result<T, Mishap> {
        self.stop.run_until_cancelled(work).await.unwrap_or(Err(Mishap::CalledOff))
    }

    pub fn tell(&self, act: String) {
        (self.watcher)(&self.id.step, Activity::Doing(act));
    }

    pub fn agree(&self, host: Host) {
        locked(&self.pulse.progress).host = Some(host);
    }

    /// It may act once this has returned, and not before.
    pub async fn get_leave_to_act(&self) -> Result<(), Mishap> {
        self.unless_stopped(async {
            self.record(None, BTreeSet::new()).await?;
            Ok(self.pulse.beat().await?)
        })
        .await?;
        if self.stop.is_cancelled() { Err(Mishap::CalledOff) } else { Ok(()) }
    }

    async fn record(&self, outcome: Option<Outcome>, artifacts: BTreeSet<Digest>) -> Result<Digest, Mishap> {
        let agreed = locked(&self.pulse.progress).host.clone();
        let host = agreed.unwrap_or_else(|| Host { worker: self.worker.member.name.clone(), confinement: None });
        let parcel = self.post().wrap(&Record { host, outcome }, artifacts).await?;
        let key = record_key(&self.id);
        self.worker.link.store.ask(self.waiter, |store| store.put(&key, parcel.clone())).await?;
        Ok(Digest::of(&parcel))
    }
}
