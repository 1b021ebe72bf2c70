//! What a reader is asked, and what it gives.

use std::path::PathBuf;

use atlas_core::digest::Digest;
use atlas_core::text::MIB;
use serde::{Deserialize, Serialize};

use super::format::Format;

pub const FILE_BYTES_MAX: usize = 100 * MIB;

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadRequest {
    pub format: Format,
    /// Of a workbook: the one sheet to read.
    pub sheet: Option<String>,
    /// Of a web page, if something other than the page says what it is.
    pub encoding: Option<String>,
    pub wants_rows: bool,
    /// Where images are put, each under its hash. Without it, a scanned page is only named.
    pub image_folder: Option<PathBuf>,
}

impl ReadRequest {
    pub fn of(format: Format) -> Self {
        Self { format, sheet: None, encoding: None, wants_rows: false, image_folder: None }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    /// With Markdown's headings and tables, and a marker in the place of each image.
    pub text: String,
    /// What could not be read, or was read in a way that its owner should know of.
    pub notes: Vec<String>,
    pub images: Vec<Digest>,
    /// Of a table: a JSON array with an object for each row, or why there is none.
    pub rows: Option<Result<String, String>>,
}

impl Document {
    pub fn of_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// Why a file gave no document.
#[derive(Debug, thiserror::Error)]
pub enum Unread {
    /// The fault is the file's.
    #[error("{0}")]
    Unreadable(String),
    #[error("the reader could not be run: {0}")]
    Io(#[from] std::io::Error),
}
