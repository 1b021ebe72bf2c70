//! The folders that agents and commands work on: freezing one, copying it, what changed, and landing that.
//!
//! What a process leaves is hostile. Nothing here runs git in a copy, or follows a symlink in one.

mod apply;
mod binary;
mod change;
mod collect;
mod commit;
mod copy;
mod dependencies;
mod error;
mod fingerprint;
mod freeze;
mod left_out;
mod merge;
mod outputs;
mod pack;
mod patch;
mod reading;
mod rebase;
mod repository;
mod scan;
mod shipping;
mod snapshots;
#[cfg(all(test, unix))]
mod tests;
mod tree;

pub use apply::{ApplyError, apply};
pub use change::{Described, Files, describe};
pub use collect::{collect, may_be_collected};
pub use commit::{Commit, CommitError, Committed};
pub use copy::WorkingCopy;
pub use dependencies::{keep_dependencies, move_in};
pub use error::WorkspaceError;
pub use fingerprint::{folder_fingerprint, history_fingerprint};
pub use freeze::{Survey, baseline_now, freeze};
pub use left_out::missed;
pub use merge::{Merge, unresolved};
pub use outputs::{KeptFile, keep_outputs};
pub use patch::PATCH_BYTES_MAX;
pub use reading::{Listed, MISNAMED, OTHER_CASE, list_folder, read_file};
pub use rebase::Rebased;
pub use repository::Repository;
pub use scan::{OuterRules, Rules};
pub use shipping::{Delta, accept_pack, is_accepted};
pub use snapshots::{SnapshotStore, content_at};
#[cfg(any(test, feature = "fuzz"))]
pub use tree::Entry;
pub use tree::{Mode, Tree, is_plain_path};
