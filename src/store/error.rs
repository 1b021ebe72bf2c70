//! Why a run could not be read or written.

use std::io;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::RunId;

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
    /// The engine asked to record what cannot follow the events before it, which is a bug.
    #[error("an event was refused: {0}")]
    Refused(&'static str),
    #[error("{}: {message}", .path.display())]
    Io { path: PathBuf, message: String, remedy: Option<&'static str> },
}

impl StoreError {
    pub fn of_io(path: &Path, error: &io::Error) -> Self {
        Self::Io { path: path.to_owned(), message: error.to_string(), remedy: crate::platform::remedy(error) }
    }
}

pub type Stored<T> = Result<T, StoreError>;

/// Names the path in an I/O error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Stored<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Stored<T> {
        self.map_err(|error| StoreError::of_io(path, &error))
    }
}
