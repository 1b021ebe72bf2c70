//! The one writer of a run.
//!
//! `append` folds an event into the state and queues its line; `commit` makes all that is queued
//! durable. Steps that commit together share one sync.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::run::{Event, Header, RunState, StepState, Tally};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::checkpoint::{CHECKPOINT_EVERY_BYTES, Checkpoint};
use super::error::{AtPath, StoreError, Stored};
use super::folder::RunFolder;
use super::ledger::Place;
use super::reader::LedgerReader;
use super::syncing::Company;
use super::system::{Lock, Log};
use super::writing::ArtifactWriter;
use crate::blocking::locked;

/// One step's lines, with the texts that they carry.
const LONE_BYTES_MAX: usize = 16 * 1024;

pub struct Journal {
    pub folder: RunFolder,
    pub artifacts: Arc<ArtifactWriter>,
    pub commits: Arc<Commits>,
    /// How many the ledger held when this writer began.
    pub events_inherited: u64,
    queue: Mutex<Queue>,
    disk: Arc<tokio::sync::Mutex<Disk>>,
    appended: Notify,
    _lock: Lock,
}

/// Lets the readers in this process wait for a commit, and not poll for it.
#[derive(Default)]
pub struct Commits {
    durable_lines: AtomicU64,
    made: Notify,
    /// The steps whose ends are on disk, until a reader takes them in place of its own copies.
    pub finished: Mutex<VecDeque<Arc<StepState>>>,
}

struct Queue {
    /// As a reader will be once it has read `lines`.
    folded: LedgerReader,
    lines: Vec<u8>,
    /// The steps that `lines` finish.
    finished: Vec<Arc<StepState>>,
    /// The ledger's size at the last checkpoint.
    checkpointed_bytes: u64,
}

/// What one sync makes durable.
struct Batch {
    lines: Vec<u8>,
    finished: Vec<Arc<StepState>>,
    /// How many lines the ledger holds after these.
    ledger_lines: u64,
    checkpoint: Option<Checkpoint>,
}

struct Disk {
    log: Box<dyn Log>,
    /// After a failed write the file's tail is unknown, so nothing more may follow it.
    failure: Option<StoreError>,
}

impl Commits {
    pub fn durable_lines(&self) -> u64 {
        self.durable_lines.load(Ordering::Acquire)
    }

    /// Resolves once more than this many lines are on disk.
    pub async fn past(&self, lines: u64) {
        loop {
            let made = self.made.notified();
            if self.durable_lines() > lines {
                return;
            }
            made.await;
        }
    }
}

impl Journal {
    /// Begins a run in a new folder, durably, with the artifacts that its plan names and any event that it cannot be without.
    pub fn create<'a>(
        folder: RunFolder,
        header: Header,
        artifacts: impl Iterator<Item = Stored<Cow<'a, [u8]>>>,
        first_event: Option<Event>,
    ) -> Stored<Self> {
        let system = &folder.system;
        let taken = || Err(io::Error::other("another process took the new run"));
        let lock =
            system.try_become_writer(&folder.path).and_then(|lock| lock.map_or_else(taken, Ok)).at(&folder.path)?;
        for inner in [folder.artifacts().folder, folder.inbox().folder] {
            system.create_folder(&inner).at(&folder.path)?;
        }
        let mut digests = Vec::new();
        for bytes in artifacts {
            let bytes = bytes?;
            let digest = Digest::of(&bytes);
            folder.artifacts().write(digest, &bytes)?;
            digests.push(digest);
        }
        let ledger = folder.ledger();
        let mut log = system.open_log(&ledger.path).at(&ledger.path)?;
        let now = system.now();
        let mut place = Place::default();
        let mut lines = Vec::new();
        place.write(now, &Event::RunStarted(header.clone()), None, &mut lines).at(&ledger.path)?;
        let mut reader = LedgerReader::after_start(ledger.clone(), header, now, place);
        if let Some(event) = first_event {
            reader.add(now, event, None, &mut lines)?;
        }
        write_durably(&folder, &mut *log, &digests, &lines)?;
        system.sync_folder(&folder.path).at(&folder.path)?;
        Ok(Self::new(folder, lock, log, reader))
    }

    /// Becomes the writer of an existing run, or returns `None` if it has one.
    ///
    /// `known` may give what this process has read of the ledger already, so that only the rest is read.
    pub fn take_over(folder: RunFolder, known: impl FnOnce() -> Option<LedgerReader>) -> Stored<Option<Self>> {
        let unread = folder.reader()?;
        let Some(lock) = folder.system.try_become_writer(&folder.path).at(&folder.path)? else { return Ok(None) };
        let mut reader = known().filter(LedgerReader::is_current).unwrap_or(unread);
        reader.catch_up()?;
        let path = folder.ledger().path;
        // Only a line that was never finished is trimmed. Damage has already stopped us above.
        if (reader.state.ending.is_none() || reader.state.has_failed()) && reader.has_torn_line()? {
            folder.system.truncate(&path, reader.place.offset).at(&path)?;
        }
        let mut log = folder.system.open_log(&path).at(&path)?;
        // The last writer may have died between a write and its sync, and this one is about to rely on those lines.
        log.sync().at(&path)?;
        Ok(Some(Self::new(folder, lock, log, reader)))
    }

    fn new(mut folder: RunFolder, lock: Lock, log: Box<dyn Log>, folded: LedgerReader) -> Self {
        folder.carried = folder.carried.for_writer(&folder.ledger());
        let checkpointed_bytes = folded.place.offset - folded.place.offset % CHECKPOINT_EVERY_BYTES;
        Self {
            artifacts: Arc::new(ArtifactWriter::for_journal(folder.artifacts())),
            commits: Arc::new(Commits {
                durable_lines: folded.events().into(),
                made: Notify::new(),
                finished: Mutex::default(),
            }),
            events_inherited: folded.events(),
            queue: Mutex::new(Queue { folded, lines: Vec::new(), finished: Vec::new(), checkpointed_bytes }),
            disk: Arc::new(Disk { log, failure: None }.into()),
            appended: Notify::new(),
            folder,
            _lock: lock,
        }
    }

    /// Gives up the run, and keeps what is known of it for `take_over`. `None` if some of that never reached the disk.
    pub fn release(self) -> Option<LedgerReader> {
        let queue = self.queue.into_inner().ok()?;
        (self.commits.durable_lines() == queue.folded.events()).then_some(queue.folded)
    }

    /// The state with every appended event, durable or not. It is for deciding, not for showing.
    pub fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&locked(&self.queue).folded.state)
    }

    pub fn append(&self, event: Event) -> Stored<()> {
        self.append_decided(|_| ((), [event]))
    }

    /// Appends only if the state allows it.
    pub fn append_if(&self, is_allowed: impl FnOnce(&RunState) -> bool, event: Event) -> Stored<()> {
        self.append_decided(|state| ((), is_allowed(state).then_some(event)))
    }

    /// Appends the events that `decide` finds the state to call for, with no other event in between.
    pub fn append_decided<T, E: IntoIterator<Item = Event>>(
        &self,
        decide: impl FnOnce(&RunState) -> (T, E),
    ) -> Stored<T> {
        self.append_tallied(|state, _| decide(state))
    }

    pub fn with_tally<T>(&self, look: impl FnOnce(&Tally) -> T) -> T {
        look(&locked(&self.queue).folded.tally)
    }

    /// As `append_decided`, for a decision that also needs the run's spending by day.
    pub fn append_tallied<T, E: IntoIterator<Item = Event>>(
        &self,
        decide: impl FnOnce(&RunState, &Tally) -> (T, E),
    ) -> Stored<T> {
        let mut guard = locked(&self.queue);
        let Queue { folded, lines, finished, .. } = &mut *guard;
        let (decided, events) = decide(&folded.state, &folded.tally);
        for event in events {
            let is_finish = matches!(event, Event::StepFinished { .. });
            folded.add(self.folder.system.now(), event, Some(&self.artifacts), lines)?;
            finished.extend(folded.state.last_finished().filter(|_| is_finish).cloned());
            self.appended.notify_one();
        }
        Ok(decided)
    }

    /// Waits for something to be appended, gives others `delay` to commit it, and does so if they have not.
    pub async fn commit_leftovers(&self, delay: Duration) -> Stored<()> {
        self.appended.notified().await;
        let wanted = locked(&self.queue).folded.events();
        let due = Instant::now() + delay;
        // In a chain the next step commits at once, and setting a timer would wake another thread for nothing.
        tokio::task::yield_now().await;
        if self.commits.durable_lines() >= wanted {
            return Ok(());
        }
        tokio::time::sleep_until(due).await;
        self.commit_through(wanted).await
    }

    /// Returns when everything appended before this call is on disk.
    pub async fn commit(&self) -> Stored<()> {
        let wanted = locked(&self.queue).folded.events();
        self.commit_through(wanted).await
    }

    async fn commit_through(&self, wanted: u64) -> Stored<()> {
        let mut disk = self.disk.clone().lock_owned().await;
        if self.commits.durable_lines() >= wanted {
            return Ok(());
        }
        disk.failure.clone().map_or(Ok(()), Err)?;
        let (batch, has_many_in_flight) = {
            let mut queue = locked(&self.queue);
            let has_many_in_flight = queue.folded.state.steps_in_flight().nth(1).is_some();
            (queue.take_batch(), has_many_in_flight)
        };
        // Taken after the lines, so that it holds every artifact that they name.
        let artifacts = self.artifacts.take_unsynced();
        let is_alone = !has_many_in_flight && artifacts.is_empty() && batch.lines.len() <= LONE_BYTES_MAX;
        let company = if is_alone { Company::Alone } else { Company::Shared };
        let folder = self.folder.clone();
        let commits = self.commits.clone();
        let (sender, written) = oneshot::channel();
        // The guard moves into the write, which therefore completes even if this future is dropped.
        let write = move || {
            let result = batch.commit(&artifacts, &folder, &mut *disk.log, &commits);
            disk.failure = result.clone().err();
            drop(disk);
            let _ = sender.send(result);
            folder.carried.release_written(&folder.ledger());
        };
        self.folder.system.start_sync(company, Box::new(write));
        written.await.map_err(io::Error::other).at(&self.folder.path)?
    }
}

impl Queue {
    fn take_batch(&mut self) -> Batch {
        let LedgerReader { place, tally, .. } = &self.folded;
        let mut checkpoint = None;
        if place.offset - self.checkpointed_bytes >= CHECKPOINT_EVERY_BYTES {
            self.checkpointed_bytes = place.offset;
            checkpoint = Some(Checkpoint { place: *place, tally: tally.clone() });
        }
        Batch {
            lines: std::mem::take(&mut self.lines),
            finished: std::mem::take(&mut self.finished),
            ledger_lines: place.lines,
            checkpoint,
        }
    }
}

impl Batch {
    fn commit(self, artifacts: &[Digest], folder: &RunFolder, log: &mut dyn Log, commits: &Commits) -> Stored<()> {
        write_durably(folder, log, artifacts, &self.lines)?;
        locked(&commits.finished).extend(self.finished);
        commits.durable_lines.store(self.ledger_lines, Ordering::Release);
        commits.made.notify_waiters();
        if let Some(checkpoint) = self.checkpoint {
            checkpoint.save(&folder.ledger());
        }
        Ok(())
    }
}

fn write_durably(folder: &RunFolder, log: &mut dyn Log, artifacts: &[Digest], lines: &[u8]) -> Stored<()> {
    // Artifacts first: a crash may orphan bytes, but must not leave an event pointing at nothing.
    folder.artifacts().sync(artifacts)?;
    log.append(lines).and_then(|()| log.sync()).at(&folder.ledger().path)
}
