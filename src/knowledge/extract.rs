//! A file's text. Documents are read in a process of their own, so that a hostile one can exhaust only that.

use std::io::{self, Write};
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::text::{self, MIB, clip};
use atlas_process::Supervised;
use tokio::io::AsyncReadExt;

use super::documents::{html_text, office_text, pdf_text};
use crate::error::{Error, Result};
use crate::platform;

/// The hidden command that reads one document.
pub const EXTRACT: &str = "extract";
pub const FILE_BYTES_MAX: usize = 100 * MIB;
const TEXT_BYTES_MAX: usize = 32 * MIB;
const MEMORY_BYTES_MAX: u64 = 3 << 30;
/// Of the processor, so that a busy or suspended machine does not make a document unreadable.
const TIME_MAX: Duration = Duration::from_secs(45);
/// For a system that cannot limit the processor's time.
const HANG_TIME: Duration = Duration::from_secs(900);
/// What a supervisor reports of a process that the system killed at its limit.
const KILLED: i32 = 137;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Source code, CSV, JSON and anything else that is text.
    Plain,
    Markdown,
    Html,
    Pdf,
    Office,
}

pub struct Extracted {
    pub text: String,
    pub has_headings: bool,
}

impl Format {
    pub fn of_name(name: &str) -> Self {
        match name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
            Some("md" | "markdown" | "mdx") => Self::Markdown,
            Some("html" | "htm" | "xhtml") => Self::Html,
            Some("pdf") => Self::Pdf,
            Some("docx" | "docm" | "pptx" | "pptm" | "xlsx" | "xlsm" | "doc" | "ppt" | "xls") => Self::Office,
            _ => Self::Plain,
        }
    }

    pub(super) fn of_media_type(media_type: &str) -> Option<Self> {
        match media_type {
            "text/html" | "application/xhtml+xml" => Some(Self::Html),
            "text/markdown" => Some(Self::Markdown),
            "application/pdf" => Some(Self::Pdf),
            other => other.starts_with("application/vnd.openxmlformats-officedocument.").then_some(Self::Office),
        }
    }
}

fn unreadable(reason: impl Into<String>) -> Error {
    Error::new(
        Code::UnreadableSource,
        reason,
        "Give UTF-8 text, HTML, or a PDF, docx, pptx or xlsx file that has text and no password.",
    )
}

fn decoded(bytes: &[u8]) -> std::result::Result<String, String> {
    text::decode(bytes).map(String::from).ok_or_else(|| {
        "it is neither UTF-8 text nor a supported kind of document; if it is text, save it as UTF-8".to_owned()
    })
}

pub async fn extract(format: Format, bytes: Vec<u8>) -> Result<Extracted> {
    let text = match format {
        _ if bytes.is_empty() => return Err(unreadable("it is empty")),
        Format::Plain | Format::Markdown => decoded(&bytes).map_err(unreadable)?,
        _ => extract_apart(format, bytes).await?,
    };
    if text.len() > TEXT_BYTES_MAX {
        return Err(Error::new(Code::TooLarge, "its text is over 32 MiB", "Split it."));
    }
    if !text.contains(char::is_alphanumeric) {
        return Err(unreadable(if format == Format::Pdf {
            "it has no text; a scan needs OCR first"
        } else {
            "it has no text"
        }));
    }
    Ok(Extracted { text, has_headings: format != Format::Plain })
}

async fn extract_apart(format: Format, bytes: Vec<u8>) -> Result<String> {
    let read = async {
        let name =
            clap::ValueEnum::to_possible_value(&format).map(|name| name.get_name().to_owned()).unwrap_or_default();
        let document = tempfile::NamedTempFile::new()?;
        tokio::fs::write(document.path(), bytes).await?;
        let input = atlas_process::Input::File(document.path().to_owned());
        let mut command = atlas_process::command(atlas_process::own_program()?, &input)?;
        command.args([EXTRACT, &name]).env("RUST_BACKTRACE", "0");
        let (mut reader, mut pipes) = Supervised::spawn(command).await?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        tokio::try_join!(pipes.stdout.read_to_end(&mut stdout), pipes.stderr.read_to_end(&mut stderr))?;
        io::Result::Ok(std::process::Output { status: reader.wait().await?, stdout, stderr })
    };
    let too_slow = || unreadable(format!("reading it took over {} s", TIME_MAX.as_secs()));
    let output = tokio::time::timeout(HANG_TIME, read).await.map_err(|_| too_slow())?;
    let output =
        output.map_err(|error| Error::new(Code::Io, format!("the reader could not be run: {error}"), "Try again."))?;
    let said = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(said.into_owned()),
        Some(1) => Err(unreadable(clip(&said, 300))),
        Some(KILLED) => Err(too_slow()),
        _ if complaint.contains("memory allocation") => {
            Err(unreadable("it unpacks to more than 3 GiB, as a decompression bomb does"))
        }
        _ => Err(unreadable(format!(
            "it is damaged, or uses a feature that the reader lacks: {}",
            clip(complaint.lines().rfind(|line| !line.starts_with("note:")).unwrap_or_default(), 200)
        ))),
    }
}

/// The other side of `extract_apart`. It prints the text, or with exit code 1 the reason that there is none.
pub fn extract_here(format: Format) -> io::Result<bool> {
    platform::limit_self(MEMORY_BYTES_MAX, TIME_MAX);
    let streams = platform::reserve_standard_streams()?;
    let bytes = text::read_limited(&streams.input, FILE_BYTES_MAX)?;
    let read = match format {
        Format::Plain | Format::Markdown => decoded(&bytes),
        Format::Html => decoded(&bytes).map(|html| html_text(&html)),
        Format::Pdf => pdf_text(&bytes),
        Format::Office => office_text(&bytes),
    };
    let (Ok(text) | Err(text)) = &read;
    (&streams.output).write_all(&text.as_bytes()[..text.len().min(TEXT_BYTES_MAX + 1)]).map(|()| read.is_ok())
}
