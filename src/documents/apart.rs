//! A document is read in a process of its own, so that a hostile one can exhaust only that.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use atlas_core::text::{MIB, clip};
use atlas_process::BlockingSupervised;

use super::format::Format;
use super::reading::{Document, FILE_BYTES_MAX, ReadRequest, Unread};
use super::{html, images, office, pdf, plain, sheets};
use crate::error::panic_message;
use crate::platform;

/// The hidden command that reads one document.
pub const EXTRACT: &str = "extract";
const TEXT_BYTES_MAX: usize = 64 * MIB;
const MEMORY_BYTES_MAX: u64 = 3 << 30;
/// Of the processor, so that a busy or suspended machine does not make a document unreadable.
const TIME_MAX: Duration = Duration::from_secs(300);
/// For a system that cannot limit the processor's time.
const HANG_TIME: Duration = Duration::from_secs(1800);
/// What a supervisor reports of a process that the system killed at its limit, and of one that ran out of memory.
const KILLED: i32 = 137;
const ABORTED: i32 = 134;

/// This blocks.
pub fn read_apart(request: &ReadRequest, bytes: &[u8]) -> Result<Document, Unread> {
    if bytes.is_empty() {
        return Err(Unread::Unreadable("it is empty".to_owned()));
    }
    let mut command = atlas_process::command(atlas_process::own_program()?, &atlas_process::Input::Lifeline)?;
    command.arg(EXTRACT);
    let mut reader = BlockingSupervised::spawn(command)?;
    let heading = serde_json::to_string(&(request, bytes.len())).map_err(io::Error::from)? + "\n";
    let said = reader.write(heading.as_bytes()).and_then(|()| reader.write(bytes)).and_then(|()| reader.read_line());
    let reason = match said.map_err(|error| (error, reader.exit_code())) {
        Ok(line) => {
            return serde_json::from_str::<Result<_, _>>(&line).map_err(io::Error::from)?.map_err(Unread::Unreadable);
        }
        Err((_, Some(KILLED))) => format!("reading it took over {} s", TIME_MAX.as_secs()),
        Err((_, Some(ABORTED))) => "it unpacks to more than 3 GiB, as a decompression bomb does".to_owned(),
        Err((error, _)) => return Err(error.into()),
    };
    Err(Unread::Unreadable(reason))
}

/// The other side of `read_apart`.
pub fn extract_here() -> io::Result<()> {
    platform::limit_self(MEMORY_BYTES_MAX, TIME_MAX);
    std::thread::spawn(|| {
        std::thread::sleep(HANG_TIME);
        std::process::exit(KILLED);
    });
    let streams = platform::reserve_standard_streams()?;
    let mut input = BufReader::new(&streams.input);
    let mut heading = String::new();
    input.read_line(&mut heading)?;
    let (request, length): (ReadRequest, usize) = serde_json::from_str(&heading)?;
    let mut bytes = vec![0; length.min(FILE_BYTES_MAX)];
    input.read_exact(&mut bytes)?;

    let document = std::panic::catch_unwind(|| read(&request, &bytes)).unwrap_or_else(|panic| {
        Err(format!("it is damaged, or uses a feature that the reader lacks: {}", clip(&panic_message(&*panic), 200)))
    });
    let mut output = io::BufWriter::new(&streams.output);
    serde_json::to_writer(&mut output, &document)?;
    writeln!(output).and_then(|()| output.flush())
}

fn read(request: &ReadRequest, bytes: &[u8]) -> Result<Document, String> {
    let decoded = || plain::decode(bytes, request.format, request.encoding.as_deref());
    let image_folder = request.image_folder.as_deref();
    let document = match request.format {
        Format::Plain | Format::Markdown | Format::Csv | Format::Tsv | Format::JsonLines => {
            Document::of_text(decoded()?)
        }
        Format::Html => Document::of_text(html::html_text(&decoded()?)),
        Format::Pdf => pdf::read(bytes, image_folder)?,
        Format::Word | Format::Slides => office::read(bytes, request.format, image_folder)?,
        Format::Workbook => sheets::read(bytes, request)?,
        Format::Image => images::read(bytes, image_folder.ok_or("it is an image, and has no text")?)?,
    };
    if document.text.len() > TEXT_BYTES_MAX {
        return Err(format!("its text is over {} MiB", TEXT_BYTES_MAX / MIB));
    }
    if !document.text.contains(char::is_alphanumeric) {
        return Err("it has no text".to_owned());
    }
    Ok(document)
}
