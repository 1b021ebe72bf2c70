//! Immutable bytes, named by their SHA-256 and verified on every read. Each is a file, or a small text in the ledger.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::{StepStart, StoredText};
use atlas_core::step::{ReadArtifacts, lossy_text};
use atlas_core::text::{self, MIB};
use atlas_provider_sdk::Image;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;

use super::carried::{CARRIED_BYTES_MAX, CarriedTexts};
use super::ledger::Ledger;
use super::{AtPath, StoreError, Stored};

/// An array that many steps take apart or make together may be larger than what one step leaves.
pub const ARRAY_BYTES_MAX: usize = 128 * MIB;

#[derive(Clone)]
pub struct Artifacts {
    pub(super) folder: PathBuf,
    pub(super) ledger: Ledger,
    pub(super) carried: CarriedTexts,
}

enum Found {
    InFile(Vec<u8>),
    InLedger(Vec<u8>),
}

/// Whether this is what a crash can leave of a file that was being given `whole`: a start of it, and zeros.
fn is_torn(found: &[u8], whole: &[u8]) -> bool {
    let intact = found.iter().zip(whole).take_while(|(found, whole)| found == whole).count();
    found[intact..].iter().all(|&byte| byte == 0)
}

impl Artifacts {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where its file is, if it has one.
    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    /// As `path`, for handing out: a text in the ledger is first written there.
    pub fn path_to_file(&self, digest: Digest) -> Stored<PathBuf> {
        let path = self.path(digest);
        let system = &self.ledger.system;
        let is_large = system.size(&path).is_ok_and(|bytes| bytes > CARRIED_BYTES_MAX as u64);
        if !is_large && let Ok(Found::InLedger(text)) = self.find(digest) {
            system.create(&path, &text).or_else(|_| system.replace(&path, &text)).at(&path)?;
        }
        Ok(path)
    }

    /// Empty if the file cannot be written, as in a read-only home.
    pub fn path_to_show(&self, digest: Digest) -> String {
        self.path_to_file(digest).unwrap_or_default().display().to_string()
    }

    pub fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        let (Found::InFile(bytes) | Found::InLedger(bytes)) = self.find(digest)?;
        Ok(bytes)
    }

    /// It does not look at the file, if there is one.
    pub fn read_from_ledger(&self, digest: Digest) -> Option<Vec<u8>> {
        self.carried.read(&self.ledger, digest)
    }

    /// A changed file is an error even if the ledger has the text, since someone may have been shown that file.
    fn find(&self, digest: Digest) -> Stored<Found> {
        let path = self.path(digest);
        let damaged =
            |fault: &str| StoreError::ArtifactDamaged { digest, fault: format!("{fault} ({})", path.display()) };
        let changed = || damaged("has changed since it was stored");
        let carried = || self.read_from_ledger(digest);
        match self.read_file(&path) {
            Ok(bytes) if Digest::of(&bytes) == digest => Ok(Found::InFile(bytes)),
            Ok(bytes) => carried().filter(|text| is_torn(&bytes, text)).map(Found::InLedger).ok_or_else(changed),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound => carried().map(Found::InLedger).ok_or_else(|| damaged("is missing")),
                io::ErrorKind::FileTooLarge => Err(changed()),
                _ => Err(error).at(&path),
            },
        }
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        text::read_limited(self.ledger.system.read_from(path, 0)?, ARRAY_BYTES_MAX)
    }

    /// `None` if it is missing.
    pub fn size(&self, digest: Digest) -> Option<u64> {
        let of_file = || self.ledger.system.size(&self.path(digest)).ok();
        let known = self.carried.known_size(&self.ledger, digest);
        known.or_else(of_file).or_else(|| self.carried.size(&self.ledger, digest))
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
        let path = self.path(digest);
        if self.read_file(&path).is_ok_and(|found| found == bytes) {
            return Ok(());
        }
        self.ledger.system.replace(&path, bytes).at(&self.folder)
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
