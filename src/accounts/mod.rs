//! What a home has spent, over all its runs and processes.
//!
//! A run's own ledger is the record of its spending. The `log` has the rest: runs that were pruned, embeddings and
//! probes. The `book` is a cache of today's sums, through which processes keep to the daily cap together.

mod book;
mod cap;
mod log;
mod outside;
mod statement;

pub use cap::{DailyCap, Turn};
pub use outside::{POLL_INTERVAL, Purpose, Spender};
pub use statement::Entry;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use atlas_core::run::day_of;
use jiff::Timestamp;
use jiff::civil::Date;

use crate::store::{AtPath, Lock, Runs, Stored};

pub const FOLDER: &str = "accounts";

#[derive(Clone)]
pub struct Accounts {
    runs: Runs,
    folder: PathBuf,
}

/// While it is held, no other process reserves under the daily cap, or adds to the log.
struct AccountsLock {
    _lock: Lock,
}

impl Accounts {
    pub fn new(runs: Runs) -> Self {
        Self { folder: runs.beside(FOLDER), runs }
    }

    pub fn today(&self) -> Date {
        day_of(self.runs.system.now())
    }

    fn lock(&self) -> Stored<AccountsLock> {
        let system = &self.runs.system;
        system.create_folder(&self.folder).at(&self.folder)?;
        Ok(AccountsLock { _lock: system.lock(&self.folder.join("lock")).at(&self.folder)? })
    }

    /// Empty if there is no such file.
    fn read(&self, file: &Path, offset: u64) -> Stored<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.runs.system.read_from(file, offset).and_then(|mut file| file.read_to_end(&mut bytes)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).at(file),
            _ => Ok(bytes),
        }
    }
}

/// A time before which no event of this day was written. File systems round their times, and some by two seconds.
fn just_before(day: Date) -> Timestamp {
    let start = jiff::tz::Offset::UTC.to_timestamp(day.into());
    start.and_then(|start| start.checked_sub(std::time::Duration::from_secs(60))).unwrap_or(Timestamp::MIN)
}
