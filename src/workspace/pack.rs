//! Frozen files, end to end in a few large files: making and removing many small ones takes longer than copying them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use serde::{Deserialize, Serialize};

use super::error::if_readable;
use super::tree::Entry;

const INDEX_EXTENSION: &str = "index";

#[derive(Serialize, Deserialize)]
struct Span {
    offset: u64,
    bytes: u64,
}

/// One thread's pack.
pub struct Packer {
    path: PathBuf,
    file: File,
    spans: HashMap<Digest, Span>,
}

impl Packer {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(format!("{:016x}", fastrand::u64(..)));
        Ok(Self { file: File::create_new(&path)?, path, spans: HashMap::new() })
    }

    /// Hashed as it is copied, so that the hash is of the copy even if the file is being edited.
    pub fn add(&mut self, file: &Path) -> io::Result<Option<Entry>> {
        let offset = self.file.stream_position()?;
        let entry = Entry::read(file, &self.file)?;
        let bytes = self.file.stream_position()? - offset;
        self.spans.extend(entry.map(|entry| (entry.sha256, Span { offset, bytes })));
        Ok(entry)
    }

    pub fn finish(self) -> io::Result<()> {
        let mut index = BufWriter::new(File::create(self.path.with_extension(INDEX_EXTENSION))?);
        serde_json::to_writer(&mut index, &self.spans)?;
        io::Write::flush(&mut index)
    }
}

/// The finished packs of a folder. Whoever reads from one checks the hash.
pub struct Packs(Vec<(PathBuf, HashMap<Digest, Span>)>);

impl Packs {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let entries = if_readable(std::fs::read_dir(folder))?.into_iter().flatten().flatten();
        let mut packs = Vec::new();
        for index in entries.map(|entry| entry.path()).filter(|path| path.extension() == Some(INDEX_EXTENSION.as_ref()))
        {
            let spans = if_readable(std::fs::read(&index))?.and_then(|json| serde_json::from_slice(&json).ok());
            packs.extend(spans.map(|spans| (index.with_extension(""), spans)));
        }
        Ok(Self(packs))
    }

    pub fn get(&self, digest: Digest) -> io::Result<Option<Take<File>>> {
        let Some((path, span)) = self.0.iter().find_map(|(path, spans)| Some((path, spans.get(&digest)?))) else {
            return Ok(None);
        };
        let Some(mut file) = if_readable(File::open(path))? else { return Ok(None) };
        Ok(file.seek(SeekFrom::Start(span.offset)).ok().map(|_| file.take(span.bytes)))
    }
}
