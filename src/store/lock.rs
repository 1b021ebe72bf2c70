//! One writer to a run, proved by OS locks that die with their process.
//!
//! There are two files so that asking whether a run is alive never makes a would-be writer lose:
//! writers contend for the first, and the winner holds it while it waits out any probe of the second.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

pub(super) const CLAIM_FILE: &str = "writer.lock";
const ALIVE_FILE: &str = "alive.lock";

pub struct WriterLock {
    _alive: File,
}

impl WriterLock {
    /// `None` if the run has a writer, or is just getting one.
    pub fn try_take(folder: &Path) -> io::Result<Option<Self>> {
        let claim = open_lock(&folder.join(CLAIM_FILE))?;
        if !acquired(claim.try_lock())? || has_writer(folder)? {
            return Ok(None);
        }
        let alive = open_lock(&folder.join(ALIVE_FILE))?;
        alive.lock()?;
        Ok(Some(Self { _alive: alive }))
    }
}

pub fn has_writer(folder: &Path) -> io::Result<bool> {
    match File::open(folder.join(ALIVE_FILE)) {
        Ok(alive) => Ok(!acquired(alive.try_lock_shared())?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// `None` if another holds it.
pub fn try_lock_file(path: &Path) -> io::Result<Option<File>> {
    let file = open_lock(path)?;
    Ok(acquired(file.try_lock())?.then_some(file))
}

pub(super) fn open_lock(file: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(file)
}

pub(super) fn acquired(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn there_is_one_writer_and_a_probe_never_makes_it_lose() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let stop = AtomicBool::new(false);
        let rounds: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    has_writer(path).unwrap();
                }
            });
            let round = |_| {
                let first = WriterLock::try_take(path).unwrap();
                (first.is_some(), WriterLock::try_take(path).unwrap().is_some(), has_writer(path).unwrap())
            };
            let rounds = (0..2000).map(round).collect();
            stop.store(true, Ordering::Relaxed);
            rounds
        });
        assert!(rounds.iter().all(|round| *round == (true, false, true)));
        assert!(!has_writer(path).unwrap());
    }
}
