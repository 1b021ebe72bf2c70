//! Runs on disk: the ledger, the artifacts, the lock and the inbox.

mod artifacts;
mod carried;
mod checkpoint;
mod error;
mod folder;
mod inbox;
mod journal;
mod ledger;
mod lock;
mod reader;
mod runs;
mod seats;
mod syncing;
mod system;
mod writing;

pub use artifacts::{ARRAY_BYTES_MAX, Artifacts};
pub use error::{AtPath, StoreError, Stored};
pub use folder::RunFolder;
pub use inbox::Letter;
pub use journal::{Commits, Journal};
#[cfg(test)]
pub use ledger::Record;
pub use lock::try_lock_file;
pub use reader::LedgerReader;
pub use runs::Runs;
pub use seats::{Seat, Seats};
pub use system::{Lock, RealSystem, System};
pub use writing::ArtifactWriter;

#[cfg(test)]
pub use {syncing::Company, system::Log};
