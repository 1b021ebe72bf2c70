//! A provider's limit on calls in flight, kept across all the processes that share a home.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::lock::try_lock_file;
use super::{AtPath, Stored};
use crate::config::Home;

const TURN: &str = "turn";
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct Seats {
    folder: PathBuf,
    count: u32,
    /// One task of this process stands in the queue at a time.
    local_queue: tokio::sync::Mutex<()>,
}

/// An OS lock, so a process that dies gives its seats back.
pub struct Seat {
    _lock: File,
}

impl Seats {
    pub fn new(home: &Home, provider: &str, count: u32) -> Self {
        Self { folder: home.root().join("locks").join(provider.to_lowercase()), count, local_queue: Default::default() }
    }

    /// `None` if every seat is taken, or another process is waiting for one.
    pub fn try_take(&self) -> Stored<Option<Seat>> {
        let Some(_turn) = self.try_lock(TURN)? else { return Ok(None) };
        self.free_seat()
    }

    pub async fn take(&self) -> Stored<Seat> {
        let _local_turn = self.local_queue.lock().await;
        // Without a turn, a busy process would take back each seat that it freed, and others would starve.
        let _turn = poll(|| self.try_lock(TURN)).await?;
        poll(|| self.free_seat()).await
    }

    fn free_seat(&self) -> Stored<Option<Seat>> {
        let free = (0..self.count).find_map(|seat| self.try_lock(&seat.to_string()).transpose());
        Ok(free.transpose()?.map(|lock| Seat { _lock: lock }))
    }

    fn try_lock(&self, name: &str) -> Stored<Option<File>> {
        std::fs::create_dir_all(&self.folder).at(&self.folder)?;
        try_lock_file(&self.folder.join(name)).at(&self.folder)
    }
}

async fn poll<T>(attempt: impl Fn() -> Stored<Option<T>>) -> Stored<T> {
    loop {
        match attempt()? {
            Some(taken) => return Ok(taken),
            None => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    }
}
