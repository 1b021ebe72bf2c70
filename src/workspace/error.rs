//! Why a folder could not be frozen, copied or read.

use std::io;
use std::path::Path;

use atlas_core::run::{FailedCode, RunFailure};

use crate::store::StoreError;

#[derive(Debug)]
pub enum WorkspaceError {
    /// The folder, or what was done to it, cannot be used.
    Refused(RunFailure),
    Store(StoreError),
}

pub(super) type Result<T> = std::result::Result<T, WorkspaceError>;

impl From<StoreError> for WorkspaceError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(super) fn refuse<T>(code: FailedCode, reason: impl Into<String>) -> Result<T> {
    Err(WorkspaceError::Refused(RunFailure::new(code, reason)))
}

/// A full disk, or a want of open files, is the machine's fault, and leaves the run resumable. Anything else is the folder's.
pub(super) fn unreadable(path: &Path, error: &io::Error) -> WorkspaceError {
    match error.kind() {
        kind if kind == io::ErrorKind::FileTooLarge || atlas_process::is_exhaustion(error) => {
            WorkspaceError::Store(StoreError::of_io(path, error))
        }
        _ => WorkspaceError::Refused(RunFailure::new(
            FailedCode::WorkspaceFailed,
            format!("{}: {error}", path.display()),
        )),
    }
}

impl WorkspaceError {
    /// The step's failure; or, if the machine is at fault and a resume may go better, the store's error.
    pub fn into_failure(self) -> std::result::Result<RunFailure, StoreError> {
        match self {
            Self::Refused(failure) => Ok(failure),
            Self::Store(damage @ StoreError::ArtifactDamaged { .. }) => {
                Ok(RunFailure::new(FailedCode::ArtifactDamaged, damage.to_string()))
            }
            Self::Store(error) => Err(error),
        }
    }
}

/// `None` for a file that is not there or cannot be read. A machine that is out of files says nothing of this one, so
/// that stays an error.
pub(super) fn if_readable<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if atlas_process::is_exhaustion(&error) => Err(error),
        opened => Ok(opened.ok()),
    }
}
