//! The text of a source, as the knowledge base takes it.

use atlas_core::problem::Code;
use atlas_core::text::MIB;

use crate::documents::{self, Document, Format, ReadRequest, Unread};
use crate::error::{Error, Result};

const TEXT_BYTES_MAX: usize = 32 * MIB;

pub struct Extracted {
    pub text: String,
    pub has_headings: bool,
    /// What could not be read.
    pub notes: Vec<String>,
}

fn unreadable(reason: impl Into<String>) -> Error {
    let next = "Give UTF-8 text, HTML, or a PDF, docx, pptx or xlsx file that has text and no password.";
    Error::new(Code::UnreadableSource, reason, next)
}

/// This blocks.
pub fn extract(format: Format, encoding: Option<String>, bytes: &[u8]) -> Result<Extracted> {
    let extracted = extract_as_it_is(format, encoding, bytes)?;
    if extracted.text.contains(char::is_alphanumeric) { Ok(extracted) } else { Err(unreadable("it has no text")) }
}

/// As `extract`, but a text with no words, such as `[]`, will do.
pub(super) fn extract_as_it_is(format: Format, encoding: Option<String>, bytes: &[u8]) -> Result<Extracted> {
    let Document { text, notes, .. } = if bytes.is_empty() {
        return Err(unreadable("it is empty"));
    } else if format.is_text() && format != Format::Html {
        Document::of_text(documents::decode(bytes, format, encoding.as_deref()).map_err(unreadable)?)
    } else {
        documents::read_apart(&ReadRequest { encoding, ..ReadRequest::of(format) }, bytes).map_err(
            |error| match error {
                Unread::Unreadable(reason) => unreadable(reason),
                Unread::Io(_) => Error::new(Code::Io, error.to_string(), "Try again."),
            },
        )?
    };
    if text.len() > TEXT_BYTES_MAX {
        return Err(Error::new(Code::TooLarge, "its text is over 32 MiB", "Split it."));
    }
    let has_headings = !format.is_text() || matches!(format, Format::Markdown | Format::Html);
    Ok(Extracted { text, has_headings, notes })
}
