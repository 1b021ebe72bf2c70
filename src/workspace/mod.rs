//! The folders that agents and commands work on: freezing one, copying it, and what changed.
//!
//! What a process leaves is hostile. Nothing here runs git in a copy, or follows a symlink in one.

mod apply;
mod collect;
mod dependencies;
mod error;
mod fingerprint;
mod pack;
mod patch;
mod reading;
mod scan;
mod snapshots;
mod tree;

pub use apply::{ApplyError, apply};
pub use collect::{collect, may_be_collected};
pub use dependencies::move_in;
pub use error::WorkspaceError;
pub use fingerprint::{folder_fingerprint, history_fingerprint};
pub use patch::{PATCH_BYTES_MAX, patch};
pub use reading::{Listed, MISNAMED, list_folder, read_file};
pub use scan::Rules;
pub use snapshots::{SnapshotStore, baseline, baseline_now, has_changed};
pub use tree::Tree;
#[cfg(any(test, feature = "fuzz"))]
#[cfg(all(test, unix))]
mod tests;

#[cfg(any(test, feature = "fuzz"))]
pub use tree::{Entry, Mode};
