//! Immutable files, named by their SHA-256 and verified on every read.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::{StepStart, StoredText};
use atlas_core::step::{ReadArtifacts, lossy_text};
use atlas_core::text::{self, MIB};
use atlas_provider_sdk::Image;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;

use super::ledger::Ledger;
use super::{AtPath, StoreError, Stored};

/// An array that many steps take apart or make together may be larger than what one step leaves.
pub const ARRAY_BYTES_MAX: usize = 128 * MIB;

#[derive(Clone)]
pub struct Artifacts {
    pub(super) folder: PathBuf,
    /// It carries the small ones.
    pub(super) ledger: Ledger,
}

impl Artifacts {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        self.read_file(digest).or_else(|fault| self.restore(digest).ok_or(fault))
    }

    /// Writes back every file that a power cut may have taken, and returns the one that is wanted if it is among them.
    fn restore(&self, wanted: Digest) -> Option<Vec<u8>> {
        self.ledger.carried_over_restart().fold(None, |found, text| {
            // A folder that cannot be written can still be read.
            let digest = Digest::of(&text);
            let _ = self.write(digest, text.as_bytes());
            found.or((digest == wanted).then(|| text.into_bytes()))
        })
    }

    fn read_file(&self, digest: Digest) -> Stored<Vec<u8>> {
        let path = self.path(digest);
        let damaged =
            |fault: &str| Err(StoreError::ArtifactDamaged { digest, fault: format!("{fault} ({})", path.display()) });
        match self.ledger.system.read_from(&path, 0).and_then(|file| text::read_limited(file, ARRAY_BYTES_MAX)) {
            Ok(bytes) if Digest::of(&bytes) == digest => Ok(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => damaged("is missing"),
            Err(error) if error.kind() != io::ErrorKind::FileTooLarge => Err(error).at(&path),
            _ => damaged("has changed since it was stored"),
        }
    }

    /// `None` if its file is missing, as a small one's may be after a power cut, until it is read.
    pub fn size(&self, digest: Digest) -> Option<u64> {
        self.ledger.system.size(&self.path(digest)).ok()
    }

    /// At least its first `bytes_min`. All of it is verified, but need not be held.
    pub fn read_start(&self, digest: Digest, bytes_min: usize) -> Stored<Vec<u8>> {
        let streamed = || {
            let mut file = self.ledger.system.read_from(&self.path(digest), 0).ok()?;
            let mut start = Vec::new();
            file.by_ref().take(bytes_min as u64).read_to_end(&mut start).ok()?;
            let (found, _) = Digest::of_copy(start.as_slice().chain(file), io::sink()).ok()?;
            (found == digest).then_some(start)
        };
        streamed().map_or_else(|| self.read(digest), Ok)
    }

    pub fn read_text(&self, digest: Digest) -> Stored<String> {
        self.read(digest).map(lossy_text)
    }

    pub fn read_json<T: serde::de::DeserializeOwned>(&self, digest: Digest) -> Stored<T> {
        serde_json::from_slice(&self.read(digest)?).map_err(|error| StoreError::ArtifactDamaged {
            digest,
            fault: format!("is not in a form that this version knows: {error}"),
        })
    }

    pub fn read_projection(&self, start: &StepStart) -> Stored<Vec<u8>> {
        self.read_joined(&start.stored_projection())
    }

    pub fn read_joined(&self, stored: &StoredText) -> Stored<Vec<u8>> {
        if stored.parts.is_empty() {
            return self.read(stored.whole);
        }
        let bytes = stored.parts.iter().map(|&part| self.read(part)).collect::<Stored<Vec<_>>>()?.concat();
        if Digest::of(&bytes) != stored.whole {
            let fault = "is not what its parts add up to".to_owned();
            return Err(StoreError::ArtifactDamaged { digest: stored.whole, fault });
        }
        Ok(bytes)
    }

    /// Readable at once, and durable after `sync`.
    pub(super) fn write(&self, digest: Digest, bytes: &[u8]) -> Stored<()> {
        // Replacing a good file with one not yet synced could lose it; a bad one is a crash's leftover.
        match self.read_file(digest) {
            Ok(_) => Ok(()),
            Err(_) => self.ledger.system.replace(&self.path(digest), bytes).at(&self.folder),
        }
    }

    /// As `write`, for one that the ledger carries. Nothing rests on its file being whole before the ledger names it.
    pub(super) fn write_in_place(&self, digest: Digest, bytes: &[u8]) -> Stored<()> {
        match self.ledger.system.create(&self.path(digest), bytes) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.write(digest, bytes),
            result => result.at(&self.folder),
        }
    }

    pub(super) fn sync(&self, digests: &[Digest]) -> Stored<()> {
        for path in digests.iter().map(|&digest| self.path(digest)) {
            self.ledger.system.sync_file(&path).at(&path)?;
        }
        if digests.is_empty() { Ok(()) } else { self.ledger.system.sync_folder(&self.folder).at(&self.folder) }
    }
}

impl ReadArtifacts for Artifacts {
    type Error = StoreError;

    fn text(&self, digest: Digest) -> Stored<String> {
        self.read_text(digest)
    }

    fn joined_text(&self, stored: &StoredText) -> Stored<String> {
        self.read_joined(stored).map(lossy_text)
    }

    /// Only these two kinds are ever stored.
    fn image(&self, digest: Digest) -> Stored<Image> {
        let bytes = self.read(digest)?;
        let media_type = if bytes.starts_with(b"\x89PNG") { "image/png" } else { "image/jpeg" };
        Ok(Image::new(media_type, BASE64_STANDARD.encode(bytes)))
    }

    fn json<T: DeserializeOwned>(&self, digest: Digest) -> Stored<T> {
        self.read_json(digest)
    }
}
