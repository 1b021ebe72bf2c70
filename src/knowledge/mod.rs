//! The knowledge base: one SQLite file of collections, sources and chunks.

mod chunks;
mod documents;
mod extract;
mod fetch;
mod search;
mod store;
mod terms;
mod vectors;

pub use chunks::chunks;
pub use extract::{EXTRACT, Extracted, FILE_BYTES_MAX, Format, extract, extract_here};
pub use fetch::fetch;
pub use search::Hit;
pub use store::{Collection, NewSource, Source, Store};
pub use vectors::Vector;

use atlas_core::problem::Code;

/// Why something could not be read, stored or found, and what to do about it.
#[derive(Debug)]
pub struct Fault {
    pub code: Code,
    pub reason: String,
    pub next: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    pub fn new(code: Code, reason: impl Into<String>, next: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), next: next.into() }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        let reason = format!("the knowledge base: {error}");
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => Self::new(
                Code::KnowledgeDamaged,
                reason,
                "Restore the home's knowledge/ folder from a backup, or move it away to start afresh.",
            ),
            _ => {
                Self::new(Code::Io, reason, "Check the disk's free space and the folder's permissions, then try again.")
            }
        }
    }
}
