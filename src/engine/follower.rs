//! Reading a run's ledger as it grows. A writer in this process wakes its followers; only another process is polled.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::run::{RunId, RunState, Status, StepId};
use atlas_provider_sdk::Activity;
use indexmap::IndexMap;
use tokio::time::Instant;

use super::writers::{Activities, Writers};
use crate::blocking::{blocking, locked};
use crate::store::{LedgerReader, RunFolder, Stored};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Each holds a whole run's state.
const READERS_KEPT_MAX: usize = 16;

type SharedReader = Arc<Mutex<LedgerReader>>;

/// The unfinished runs that this process has lately read. With these, a decision or an order reads only the new lines.
#[derive(Default)]
pub(super) struct Readers(Mutex<IndexMap<RunId, SharedReader>>);

/// It shows only what is in the ledger's file, never what a writer has merely queued.
#[derive(Clone)]
pub struct Follower {
    pub folder: RunFolder,
    reader: SharedReader,
    writers: Arc<Writers>,
    /// As of the last look.
    has_writer: bool,
}

/// What ends a follower's wait for a writer of this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    OnCommit,
    /// For one who looks now and then anyway, and need not see every step.
    OnStop,
}

impl Readers {
    pub fn forget(&self, id: &RunId) {
        locked(&self.0).shift_remove(id);
    }

    pub fn follow(&self, folder: &RunFolder, writers: &Arc<Writers>) -> Stored<Follower> {
        let kept = locked(&self.0).get(&folder.id).cloned();
        let follower = match kept.filter(|reader| locked(reader).is_current()) {
            Some(reader) => Follower::caught_up(folder, reader, writers)?,
            None => Follower::from_start(folder, writers)?,
        };
        let has_ended = follower.with_state(|state| state.ending.is_some());
        let mut readers = locked(&self.0);
        readers.shift_remove(&folder.id);
        if !has_ended {
            readers.insert(folder.id.clone(), follower.reader.clone());
        }
        if readers.len() > READERS_KEPT_MAX {
            readers.shift_remove_index(0);
        }
        Ok(follower)
    }
}

impl Follower {
    fn from_start(folder: &RunFolder, writers: &Arc<Writers>) -> Stored<Self> {
        Self::caught_up(folder, Arc::new(Mutex::new(folder.reader()?)), writers)
    }

    fn caught_up(folder: &RunFolder, reader: SharedReader, writers: &Arc<Writers>) -> Stored<Self> {
        // The lock is probed first: a run that ends in between must not look interrupted.
        let has_writer = folder.has_writer()?;
        match writers.get(&folder.id) {
            Some(writer) => locked(&reader)
                .catch_up_then(|state| state.share_last_finished(&mut locked(&writer.commits.finished)))?,
            None => locked(&reader).catch_up()?,
        }
        Ok(Self { folder: folder.clone(), reader, writers: writers.clone(), has_writer })
    }

    pub fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&locked(&self.reader).state)
    }

    pub fn status(&self) -> Status {
        self.with_state(|state| state.status(self.has_writer))
    }

    /// The run as it is shown to people: with no writer, an attempt that is still open appears as lost.
    pub fn view<T>(&self, look: impl FnOnce(&RunState, Status) -> T) -> T {
        self.with_state(|state| match state.status(self.has_writer) {
            Status::Interrupted if state.steps_in_flight().next().is_some() => {
                let mut settled = state.clone();
                let status = settled.settle_for_reader(false);
                look(&settled, status)
            }
            status => look(state, status),
        })
    }

    /// Of a run that another process writes, only what its agents are doing.
    pub fn activities(&self) -> Activities {
        self.writers.get(&self.folder.id).map(|writer| locked(&writer.activities).clone()).unwrap_or_else(|| {
            let of_agent = |(id, what): (&StepId, &String)| (id.clone(), Activity::Doing(what.clone()));
            self.with_state(|state| state.doing.iter().map(of_agent).collect())
        })
    }

    pub async fn refresh(&mut self) -> Stored<()> {
        let Self { folder, reader, writers, .. } = self.clone();
        *self = blocking(move || Self::caught_up(&folder, reader, &writers)).await?;
        Ok(())
    }

    /// Waits until the ledger may hold more, or for `time_max`, and reads on.
    pub async fn advance(&mut self, wake: Wake, time_max: Duration) -> Stored<()> {
        let events = locked(&self.reader).events();
        let news = async {
            let Some(writer) = self.writers.get(&self.folder.id) else {
                return tokio::time::sleep(if wake == Wake::OnCommit { POLL_INTERVAL } else { time_max }).await;
            };
            tokio::select! {
                biased;
                () = writer.stopped.cancelled() => {}
                () = writer.commits.past(events), if wake == Wake::OnCommit => {}
            }
        };
        let _ = tokio::time::timeout(time_max, news).await;
        self.refresh().await
    }

    /// Reads on until `is_met`, the run's end, or `time_max`.
    pub async fn until(&mut self, time_max: Duration, is_met: impl Fn(&RunState, Status) -> bool) -> Stored<()> {
        let began = Instant::now();
        self.refresh().await?;
        while !self.with_state(|state| state.ending.is_some() || is_met(state, state.status(self.has_writer))) {
            let Some(left) = time_max.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) else { break };
            self.advance(Wake::OnCommit, left).await?;
        }
        self.make_durable().await
    }

    /// Returns once all that it has read is on disk. A line can be read before its writer has synced it.
    pub async fn make_durable(&self) -> Stored<()> {
        let events = locked(&self.reader).events();
        if self.writers.get(&self.folder.id).is_some_and(|writer| writer.commits.durable_lines() >= events) {
            return Ok(());
        }
        let ledger = self.folder.ledger();
        blocking(move || ledger.make_durable()).await
    }

    /// Returns once the writer in this process that made the last event has let go of the run.
    pub async fn writer_gone(&self) {
        let events = locked(&self.reader).events();
        if let Some(writer) = self.writers.get(&self.folder.id) {
            tokio::select! {
                biased;
                () = writer.stopped.cancelled() => {}
                // Then this is a later writer.
                () = writer.commits.past(events) => {}
            }
        }
    }
}
