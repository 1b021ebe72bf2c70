//! Frozen files, end to end in a few large files: making and removing many small ones takes longer than copying them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take, Write};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use serde::{Deserialize, Serialize};

use super::error::if_readable;
use super::tree::Entry;

const INDEX_EXTENSION: &str = "index";

#[derive(Serialize, Deserialize)]
pub struct Span {
    pub offset: u64,
    pub bytes: u64,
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
        write_index(&self.path, &self.spans).map(drop)
    }
}

pub fn index_of(pack: &Path) -> PathBuf {
    pack.with_extension(INDEX_EXTENSION)
}

/// The index appears whole, or not at all.
pub fn write_index(pack: &Path, spans: &HashMap<Digest, Span>) -> io::Result<File> {
    let mut index = tempfile::NamedTempFile::new_in(pack.parent().unwrap_or(pack))?;
    index.write_all(&serde_json::to_vec(spans)?)?;
    Ok(index.persist(index_of(pack))?)
}

/// The finished packs of a folder. Whoever reads from one checks the hash.
#[derive(Default)]
pub struct Packs {
    paths: Vec<PathBuf>,
    /// Each with the index of its pack.
    spans: HashMap<Digest, (usize, Span)>,
}

impl Packs {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let entries = if_readable(std::fs::read_dir(folder))?.into_iter().flatten().flatten();
        let mut packs = Self::default();
        for index in entries.map(|entry| entry.path()).filter(|path| path.extension() == Some(INDEX_EXTENSION.as_ref()))
        {
            let json = if_readable(std::fs::read(&index))?.unwrap_or_default();
            let spans: HashMap<Digest, Span> = serde_json::from_slice(&json).unwrap_or_default();
            let place = packs.paths.len();
            packs.spans.extend(spans.into_iter().map(|(digest, span)| (digest, (place, span))));
            packs.paths.push(index.with_extension(""));
        }
        Ok(packs)
    }

    pub fn get(&self, digest: Digest) -> io::Result<Option<Take<File>>> {
        let Some((place, span)) = self.spans.get(&digest) else { return Ok(None) };
        let Some(mut file) = if_readable(File::open(&self.paths[*place]))? else { return Ok(None) };
        Ok(file.seek(SeekFrom::Start(span.offset)).ok().map(|_| file.take(span.bytes)))
    }
}
