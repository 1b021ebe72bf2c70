//! The one writer of a run.
//!
//! `append` folds an event into the state and queues its line; `commit` makes all that is queued
//! durable. Steps that commit together share one sync.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::run::{Event, Header, RunState};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::ledger::{Carried, Chain, LEDGER_NAME};
use super::lock::WriterLock;
use super::{AtPath, RunFolder, StoreError, Stored, blocking};
use crate::platform;

/// A larger artifact comes with a call so long that its own sync does not matter, and would slow every reader of the ledger.
const CARRIED_BYTES_MAX: usize = 4096;

pub struct Journal {
    pub folder: RunFolder,
    /// How many the ledger held when this writer began.
    pub events_inherited: u64,
    queue: Mutex<Queue>,
    disk: Arc<tokio::sync::Mutex<Disk>>,
    appended: Notify,
    _lock: WriterLock,
}

struct Queue {
    state: RunState,
    chain: Chain,
    lines: Vec<u8>,
    /// The artifacts that the next commit syncs, and those that the next line carries.
    artifacts: Vec<Digest>,
    carried: Vec<String>,
    /// All that this writer has put in either.
    kept: HashSet<Digest>,
}

struct Disk {
    file: File,
    durable_lines: u64,
    /// After a failed write the file's tail is unknown, so nothing more may follow it.
    failure: Option<StoreError>,
}

impl Journal {
    /// Begins a run in a new folder, durably, with the artifacts that its plan names.
    pub fn create<'a>(folder: RunFolder, header: Header, artifacts: impl Iterator<Item = &'a [u8]>) -> Stored<Self> {
        let path = folder.ledger_path();
        let taken = || Err(io::Error::other("another process took the new run")).at(&folder.path);
        let lock = WriterLock::try_take(&folder.path)?.map_or_else(taken, Ok)?;
        [folder.artifacts().0, folder.inbox().0].iter().try_for_each(std::fs::create_dir).at(&folder.path)?;
        let digests = artifacts
            .map(|bytes| (Digest::of(bytes), bytes))
            .map(|(digest, bytes)| folder.artifacts().write(digest, bytes).map(|()| digest));
        let digests = digests.collect::<Stored<Vec<_>>>()?;
        // Made as the artifacts are, for its owner's eyes alone.
        let file = tempfile::Builder::new().append(true).prefix(LEDGER_NAME).rand_bytes(0).tempfile_in(&folder.path);
        let (file, _) = file.and_then(|file| Ok(file.keep()?)).at(&path)?;

        let (now, mut chain, mut lines) = (Timestamp::now(), Chain::default(), Vec::new());
        chain.write(now, &Event::RunStarted(header.clone()), None, &mut lines).at(&path)?;
        write_durably(&folder, &file, &digests, &lines)?;
        platform::sync_folder(&folder.path).at(&folder.path)?;
        Ok(Self::new(folder, lock, file, RunState::new(header, now), chain))
    }

    /// Becomes the writer of an existing run, or returns `None` if it has one.
    pub fn take_over(folder: RunFolder) -> Stored<Option<Self>> {
        let mut reader = folder.reader()?;
        let Some(lock) = WriterLock::try_take(&folder.path)? else { return Ok(None) };
        reader.catch_up()?;
        let path = folder.ledger_path();
        // Only a line that was never finished is trimmed. Damage has already stopped us above.
        if reader.state.ending.is_none() && reader.has_torn_line()? {
            File::options().write(true).open(&path).and_then(|file| file.set_len(reader.cursor.offset)).at(&path)?;
        }
        let file = File::options().append(true).open(&path).at(&path)?;
        Ok(Some(Self::new(folder, lock, file, reader.state, reader.cursor.chain)))
    }

    fn new(folder: RunFolder, lock: WriterLock, file: File, state: RunState, chain: Chain) -> Self {
        Self {
            folder,
            events_inherited: chain.lines,
            disk: Arc::new(Disk { file, durable_lines: chain.lines, failure: None }.into()),
            queue: Mutex::new(Queue {
                state,
                chain,
                lines: Vec::new(),
                artifacts: Vec::new(),
                carried: Vec::new(),
                kept: HashSet::new(),
            }),
            appended: Notify::new(),
            _lock: lock,
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state with every appended event, durable or not. It is for deciding, not for showing.
    pub fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.queue().state)
    }

    /// Stores an artifact, which the next commit makes durable. This blocks.
    pub fn put(&self, bytes: &[u8]) -> Stored<Digest> {
        let digest = Digest::of(bytes);
        self.folder.artifacts().write(digest, bytes)?;
        let small = Some(bytes).filter(|bytes| bytes.len() <= CARRIED_BYTES_MAX && platform::boot_id().is_some());
        let mut queue = self.queue();
        match small.and_then(|bytes| str::from_utf8(bytes).ok()) {
            _ if !queue.kept.insert(digest) => {}
            Some(text) => queue.carried.push(text.to_owned()),
            None => queue.artifacts.push(digest),
        }
        Ok(digest)
    }

    pub fn append(&self, event: Event) -> Stored<()> {
        self.append_if(|_| true, event).map(drop)
    }

    /// Appends only if the state allows it, with no other event in between.
    pub fn append_if(&self, is_allowed: impl FnOnce(&RunState) -> bool, event: Event) -> Stored<bool> {
        let mut guard = self.queue();
        let queue = &mut *guard;
        if !is_allowed(&queue.state) {
            return Ok(false);
        }
        let now = Timestamp::now();
        // Folded first, so that an event which readers would refuse is never written.
        let folded = queue.state.apply(now, event.clone()).map_err(io::Error::other);
        folded.at(&self.folder.path)?;
        let texts = std::mem::take(&mut queue.carried);
        let carried =
            platform::boot_id().filter(|_| !texts.is_empty()).map(|boot| Carried { boot: boot.to_owned(), texts });
        queue.chain.write(now, &event, carried, &mut queue.lines).at(&self.folder.path)?;
        self.appended.notify_one();
        Ok(true)
    }

    /// Waits for something to be appended, gives others `delay` to commit it, and does so if they have not.
    pub async fn commit_leftovers(&self, delay: Duration) -> Stored<()> {
        self.appended.notified().await;
        let wanted = self.queue().chain.lines;
        tokio::time::sleep(delay).await;
        self.commit_through(wanted).await
    }

    /// Returns when everything appended before this call is on disk.
    pub async fn commit(&self) -> Stored<()> {
        let wanted = self.queue().chain.lines;
        self.commit_through(wanted).await
    }

    async fn commit_through(&self, wanted: u64) -> Stored<()> {
        let mut disk = self.disk.clone().lock_owned().await;
        if disk.durable_lines >= wanted {
            return Ok(());
        }
        disk.failure.clone().map_or(Ok(()), Err)?;
        let (lines, artifacts, count) = {
            let mut queue = self.queue();
            (std::mem::take(&mut queue.lines), std::mem::take(&mut queue.artifacts), queue.chain.lines)
        };
        let folder = self.folder.clone();
        // The guard moves into the write, which therefore completes even if this future is dropped.
        blocking(move || {
            let written = write_durably(&folder, &disk.file, &artifacts, &lines);
            match &written {
                Ok(()) => disk.durable_lines = count,
                Err(error) => disk.failure = Some(error.clone()),
            }
            written
        })
        .await
    }
}

fn write_durably(folder: &RunFolder, mut file: &File, artifacts: &[Digest], lines: &[u8]) -> Stored<()> {
    // Artifacts first: a crash may orphan bytes, but must not leave an event pointing at nothing.
    folder.artifacts().sync(artifacts)?;
    file.write_all(lines).and_then(|()| file.sync_data()).at(&folder.ledger_path())
}
