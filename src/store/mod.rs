//! Runs on disk: the ledger, the artifacts, the lock and the inbox.

mod artifacts;
mod folder;
mod inbox;
mod journal;
mod ledger;
mod lock;
mod seats;

use std::io;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::RunId;

pub use artifacts::{ARRAY_BYTES_MAX, ARTIFACT_BYTES_MAX, Artifacts};
pub use folder::RunFolder;
pub use inbox::Message;
pub use journal::Journal;
pub use ledger::LedgerReader;
#[cfg(test)]
pub use ledger::Record;
pub use seats::{Seat, Seats};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no run `{0}`")]
    NotFound(RunId),
    #[error("`{0}` is a run of the Python Atlas, whose folders this Atlas does not read")]
    Foreign(RunId),
    #[error("the run is in format {0}, which a newer Atlas wrote")]
    NewerFormat(u64),
    #[error("line {line} of {} is damaged: {reason}", .file.display())]
    LedgerDamaged { file: PathBuf, line: u64, reason: String },
    #[error("the artifact {digest} {fault}")]
    ArtifactDamaged { digest: Digest, fault: String },
    #[error("{}: {message}", .path.display())]
    Io { path: PathBuf, message: String },
}

pub type Stored<T> = Result<T, StoreError>;

/// Names the path in an I/O error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Stored<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Stored<T> {
        self.map_err(|error| StoreError::Io { path: path.to_owned(), message: error.to_string() })
    }
}

/// Runs disk or CPU work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Handing work to another thread and back costs more than reading, hashing and writing this much.
const BRIEF_BYTES_MAX: u64 = 64 * 1024;

/// As `blocking`, for work that syncs nothing and takes time in proportion to `bytes`.
pub async fn blocking_if_large<T: Send + 'static>(bytes: u64, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= BRIEF_BYTES_MAX { work() } else { blocking(work).await }
}
