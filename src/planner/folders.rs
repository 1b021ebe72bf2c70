//! An attached folder, as a JSON array of its files. They are read on every core, and only their text is held.

use std::fs::File;
use std::io::{self, Read};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use atlas_core::digest::Digest;
use atlas_core::text;
use serde_json::json;

use super::files::{FileReader, Reading, TEXT_BYTES_MAX};
use crate::config::Home;
use crate::platform::is_in_use;
use crate::store::ARRAY_BYTES_MAX;
use crate::workspace::{Listed, MISNAMED, OTHER_CASE, list_folder};

pub const NOT_TEXT: &str = "not UTF-8 text";
/// Each reader may hold a large document.
const READERS_MAX: usize = 8;
const HEAD_BYTES: u64 = 8192;

pub struct Folder {
    pub listed: Listed,
    /// Those of its files that have no text, each with the reason. They are items all the same, which fail.
    pub unreadable: Vec<(String, String)>,
    /// Those that hold nothing, or only white space.
    pub empty: Vec<String>,
}

pub struct ReadFolder {
    pub folder: Folder,
    /// `[{path, text}]` in order of path.
    pub array: Vec<u8>,
    pub images: Vec<Digest>,
    pub notes: Vec<String>,
}

pub fn read_folder(home: &Home, reader: &FileReader<'_>) -> io::Result<ReadFolder> {
    let mut listed = list_folder(home, &reader.source.path, reader.source.glob.as_deref())?;
    let names = std::mem::take(&mut listed.files);
    let readings = read_all(reader, &names);
    let folder = Folder { listed, unreadable: Vec::new(), empty: Vec::new() };
    let mut read = ReadFolder { folder, array: Vec::new(), images: Vec::new(), notes: Vec::new() };
    for (name, reading) in names.into_iter().zip(readings) {
        let too_large = || io::Error::other("its text is over 128 MiB");
        let reading = reading.ok_or_else(too_large)?.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        read.add(name, reading)?;
        if read.array.len() + 2 > ARRAY_BYTES_MAX {
            return Err(too_large());
        }
    }
    let Folder { listed, unreadable, .. } = &mut read.folder;
    // What a person would least expect comes first.
    listed.skipped.sort_by_key(|(_, why)| ![NOT_TEXT, MISNAMED, OTHER_CASE].contains(why));
    if listed.files.len() == unreadable.len() {
        let all = unreadable
            .iter()
            .map(|(path, why)| (path, why.as_str()))
            .chain(listed.skipped.iter().map(|(path, why)| (path, *why)));
        let left_out = Vec::from_iter(all.take(5).map(|(path, why)| format!("{path} ({why})"))).join(", ");
        let left_out = if left_out.is_empty() { "nothing" } else { &left_out };
        return Err(io::Error::other(format!("it has no text file or document to attach. Left out: {left_out}")));
    }
    read.array.extend_from_slice(b"\n]");
    Ok(read)
}

impl ReadFolder {
    fn add(&mut self, name: String, reading: Reading) -> io::Result<()> {
        if let Reading::Text(document) | Reading::Converted(document, _) = &reading
            && document.text.trim().is_empty()
        {
            self.folder.empty.push(name.clone());
        }
        let element = match reading {
            Reading::Text(document) => json!({"path": name, "text": document.text}),
            Reading::Converted(document, original) => {
                self.images.extend(document.images);
                self.notes.extend(document.notes.iter().map(|note| format!("{name}: {note}")));
                json!({"path": name, "text": document.text, "sha256": original})
            }
            Reading::Unreadable(reason) => {
                self.folder.unreadable.push((name.clone(), reason.clone()));
                json!({"path": name, "unreadable": reason})
            }
            Reading::Binary(_) => {
                self.folder.listed.skipped.push((name, NOT_TEXT));
                return Ok(());
            }
        };
        self.array.extend_from_slice(if self.array.is_empty() { b"[\n" } else { b",\n" });
        self.folder.listed.files.push(name);
        Ok(serde_json::to_writer(&mut self.array, &element)?)
    }
}

/// `None` for the files that were left once there was too much text, or an error.
fn read_all(reader: &FileReader<'_>, names: &[String]) -> Vec<Option<io::Result<Reading>>> {
    let readings = Vec::from_iter(names.iter().map(|_| OnceLock::new()));
    let next = AtomicUsize::new(0);
    let text_bytes = AtomicUsize::new(0);
    let work = || {
        while text_bytes.load(Relaxed) <= ARRAY_BYTES_MAX
            && let index = next.fetch_add(1, Relaxed)
            && let Some(name) = names.get(index)
        {
            let reading = read_one(reader, name);
            let size = match &reading {
                Ok(Reading::Text(document) | Reading::Converted(document, _)) => document.text.len(),
                Ok(Reading::Unreadable(_) | Reading::Binary(_)) => 0,
                Err(_) => ARRAY_BYTES_MAX + 1,
            };
            text_bytes.fetch_add(size, Relaxed);
            let _ = readings[index].set(reading);
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores.min(READERS_MAX)).for_each(|_| drop(scope.spawn(work))));
    readings.into_iter().map(OnceLock::into_inner).collect()
}

fn read_one(reader: &FileReader<'_>, name: &str) -> io::Result<Reading> {
    let path = reader.source.path.join(name);
    let bytes_max = FileReader::bytes_max(name);
    match File::open(&path).and_then(|file| text::read_limited(file, bytes_max)) {
        Ok(bytes) => reader.read(name, &bytes),
        Err(error) if is_in_use(&error) => {
            Ok(Reading::Unreadable("another program has it open; close that".to_owned()))
        }
        Err(error) if error.kind() != io::ErrorKind::FileTooLarge => Err(error),
        Err(error) if bytes_max > TEXT_BYTES_MAX => Ok(Reading::Unreadable(error.to_string())),
        Err(error) => {
            let mut head = Vec::new();
            File::open(&path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
            if head.contains(&0) { Ok(Reading::Binary(error.to_string())) } else { Err(error) }
        }
    }
}
