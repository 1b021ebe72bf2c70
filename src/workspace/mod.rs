//! The folders that agents and commands work on: freezing one, copying it, and what changed.
//!
//! What a process leaves is hostile. Nothing here runs git in a copy, or follows a symlink in one.

mod apply;
mod collect;
mod dependencies;
mod pack;
mod patch;
mod scan;
mod shelf;
mod tree;

use std::io;
use std::path::Path;

use atlas_core::run::{FailedCode, RunFailure};

use crate::store::StoreError;

pub use apply::{ApplyError, apply};
pub use collect::{collect, may_be_collected};
pub use dependencies::move_in;
pub use patch::{PATCH_BYTES_MAX, patch};
pub use scan::Rules;
pub use shelf::{Shelf, baseline, baseline_now, has_changed};
pub use tree::Tree;
#[cfg(any(test, feature = "fuzz"))]
pub use tree::{Entry, Mode};

#[derive(Debug)]
pub enum Fault {
    /// The folder, or what was done to it, cannot be used.
    Refused(RunFailure),
    Store(StoreError),
}

type Result<T> = std::result::Result<T, Fault>;

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

fn refuse<T>(code: FailedCode, reason: impl Into<String>) -> Result<T> {
    Err(Fault::Refused(RunFailure::new(code, reason)))
}

/// A full disk is the store's fault, and leaves the run resumable. Anything else is the folder's.
fn unreadable(path: &Path, error: &io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            Fault::Store(StoreError::Io { path: path.to_owned(), message: error.to_string() })
        }
        _ => Fault::Refused(RunFailure::new(FailedCode::WorkspaceFailed, format!("{}: {error}", path.display()))),
    }
}

#[cfg(all(test, unix))]
mod tests;
