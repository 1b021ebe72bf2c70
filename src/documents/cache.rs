//! What each document gave, by its hash, so that a dry run, its run and tomorrow's run read it once between them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use atlas_core::digest::Digest;
use serde_json::json;

use super::apart::read_apart;
use super::reading::{Document, ReadRequest, Unread};

/// Raise it when the readers come to give something else.
const READERS_VERSION: u32 = 1;
/// A run that is being planned may be about to copy what it has just found here.
const IN_USE_TIME: Duration = Duration::from_secs(3600);

pub struct DocumentCache {
    folder: PathBuf,
}

impl DocumentCache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn image_file(&self, image: Digest) -> PathBuf {
        self.folder.join(image.to_string())
    }

    /// `original` is the hash of `bytes`. This blocks.
    pub fn read(&self, request: ReadRequest, original: Digest, bytes: &[u8]) -> Result<Document, Unread> {
        let key = Digest::of_json(json!([READERS_VERSION, original, request]));
        let file = self.folder.join(format!("{key}.json"));
        if let Ok(document) = self.find(&file) {
            return Ok(document);
        }
        std::fs::create_dir_all(&self.folder)?;
        let document = read_apart(&ReadRequest { image_folder: Some(self.folder.clone()), ..request }, bytes)?;
        let mut new = BufWriter::new(tempfile::NamedTempFile::new_in(&self.folder)?);
        serde_json::to_writer(&mut new, &document).map_err(io::Error::from)?;
        new.flush()?;
        new.into_inner().map_err(io::Error::from)?.persist(&file).map_err(io::Error::from)?;
        Ok(document)
    }

    /// Nothing here is synced, so a power cut may have left any part of it damaged.
    fn find(&self, file: &Path) -> io::Result<Document> {
        let document: Document = serde_json::from_reader(BufReader::new(touch(file)?))?;
        for &image in &document.images {
            touch(&self.image_file(image))?;
            if Digest::of(std::fs::read(self.image_file(image))?) != image {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(document)
    }

    /// Removes what has not been used for this long.
    pub fn prune(&self, unused_for: Duration) {
        let is_old = |entry: &std::fs::DirEntry| {
            let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age > unused_for.max(IN_USE_TIME))
        };
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(is_old) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

fn touch(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).open(path)?;
    file.set_modified(SystemTime::now())?;
    Ok(file)
}
