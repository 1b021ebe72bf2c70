//! What one attached file holds, whether it came alone or in a folder.

use std::io;

use atlas_core::digest::Digest;
use atlas_core::text::MIB;
use atlas_core::workflow::AttachedPath;
use serde::de::IgnoredAny;

use crate::documents::{self, Document, DocumentCache, FILE_BYTES_MAX, Format, ReadRequest, Unread};

pub const TEXT_BYTES_MAX: usize = 16 * MIB;

pub enum Reading {
    Text(Document),
    /// With the hash of the file that it was read from.
    Converted(Document, Digest),
    /// It was meant to be read, and this is why it cannot be.
    Unreadable(String),
    /// It is nothing that anyone would read, such as a program.
    Binary(String),
}

pub struct FileReader<'a> {
    pub cache: DocumentCache,
    pub source: &'a AttachedPath,
    pub is_folder: bool,
    pub wants_rows: bool,
}

impl FileReader<'_> {
    pub fn bytes_max(name: &str) -> usize {
        let format = Format::of_name(name);
        if format.is_text() && !format.is_table() { TEXT_BYTES_MAX } else { FILE_BYTES_MAX }
    }

    /// An error is the machine's, and not the file's. This blocks.
    pub fn read(&self, name: &str, bytes: &[u8]) -> io::Result<Reading> {
        let format = Format::of_file(name, bytes);
        let decoded = || documents::decode(bytes, format, self.encoding_of(bytes));
        // An Office file is never text, but `.doc` and `.xls` are also given to notes and to exports that are.
        let is_office = matches!(format, Format::Word | Format::Slides | Format::Workbook);
        if format.is_text() || (is_office && !bytes.is_empty() && decoded().is_ok()) {
            return Ok(match decoded() {
                Ok(text) => Reading::Text(self.with_rows(Document::of_text(text), format)),
                Err(reason) if !format.is_table() && bytes.contains(&0) => Reading::Binary(reason),
                Err(reason) => Reading::Unreadable(reason),
            });
        }
        let sheet = self.source.sheet.clone().filter(|_| format == Format::Workbook);
        let request =
            ReadRequest { sheet, wants_rows: self.wants_rows && format.is_table(), ..ReadRequest::of(format) };
        let original = Digest::of(bytes);
        match self.cache.read(request, original, bytes) {
            Ok(document) => Ok(Reading::Converted(document, original)),
            Err(Unread::Unreadable(reason)) => Ok(Reading::Unreadable(reason)),
            Err(Unread::Io(error)) => Err(error),
        }
    }

    /// A folder's `encoding` is for its files that are not UTF-8, since it may hold both kinds.
    fn encoding_of(&self, bytes: &[u8]) -> Option<&str> {
        let is_utf8 = || !bytes.is_ascii() && str::from_utf8(bytes).is_ok();
        self.source.encoding.as_deref().filter(|_| !(self.is_folder && is_utf8()))
    }

    fn with_rows(&self, mut document: Document, format: Format) -> Document {
        let is_array_already = || serde_json::from_str::<Vec<IgnoredAny>>(&document.text).is_ok();
        if self.wants_rows && format.is_table() && !is_array_already() {
            document.rows = Some(documents::rows_of_text(&document.text, format, &mut document.notes));
        }
        document
    }
}
