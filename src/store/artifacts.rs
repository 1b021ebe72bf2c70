//! Immutable files, named by their SHA-256 and verified on every read.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use atlas_core::digest::Digest;
use atlas_core::run::StepStart;
use atlas_core::text::{self, MIB};

use super::ledger::{LEDGER_NAME, carried_over_restart};
use super::{AtPath, StoreError, Stored};
use crate::platform;

/// The most that one step is shown or leaves.
pub const ARTIFACT_BYTES_MAX: usize = 32 * MIB;
/// An array that many steps take apart or make together may be larger.
pub const ARRAY_BYTES_MAX: usize = 128 * MIB;

#[derive(Clone, Debug)]
pub struct Artifacts(pub(super) PathBuf);

impl Artifacts {
    pub fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(digest.to_string())
    }

    pub fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        self.read_file(digest).or_else(|fault| self.restore(digest).ok_or(fault))
    }

    /// Writes back every file that a power cut may have taken, and returns the one that is wanted if it is among them.
    fn restore(&self, wanted: Digest) -> Option<Vec<u8>> {
        carried_over_restart(&self.0.with_file_name(LEDGER_NAME)).fold(None, |found, text| {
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
        match File::open(&path).and_then(|file| text::read_limited(file, ARRAY_BYTES_MAX)) {
            Ok(bytes) if Digest::of(&bytes) == digest => Ok(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => damaged("is missing"),
            Err(error) if error.kind() != io::ErrorKind::FileTooLarge => Err(error).at(&path),
            _ => damaged("has changed since it was stored"),
        }
    }

    /// Their size together. One that is missing counts as large.
    pub fn bytes(&self, digests: impl IntoIterator<Item = Digest>) -> u64 {
        digests
            .into_iter()
            .map(|digest| self.path(digest).metadata().map_or(u64::MAX, |found| found.len()))
            .fold(0, u64::saturating_add)
    }

    pub fn read_text(&self, digest: Digest) -> Stored<String> {
        Ok(String::from_utf8_lossy(&self.read(digest)?).into_owned())
    }

    pub fn read_json<T: serde::de::DeserializeOwned>(&self, digest: Digest) -> Stored<T> {
        serde_json::from_slice(&self.read(digest)?).map_err(|error| StoreError::ArtifactDamaged {
            digest,
            fault: format!("is not in a form that this version knows: {error}"),
        })
    }

    pub fn read_projection(&self, start: &StepStart) -> Stored<Vec<u8>> {
        if start.parts.is_empty() {
            return self.read(start.projection);
        }
        let bytes = start.parts.iter().map(|&part| self.read(part)).collect::<Stored<Vec<_>>>()?.concat();
        let damaged = || StoreError::ArtifactDamaged {
            digest: start.projection,
            fault: "is not what its parts add up to".to_owned(),
        };
        if Digest::of(&bytes) == start.projection { Ok(bytes) } else { Err(damaged()) }
    }

    /// Readable at once, and durable after `sync`.
    pub(super) fn write(&self, digest: Digest, bytes: &[u8]) -> Stored<()> {
        // Replacing a good file with one not yet synced could lose it; a bad one is a crash's leftover.
        if self.read_file(digest).is_err() {
            let mut file = tempfile::NamedTempFile::new_in(&self.0).at(&self.0)?;
            file.write_all(bytes).at(&self.0)?;
            file.persist(self.path(digest)).map_err(|failed| failed.error).at(&self.0)?;
        }
        Ok(())
    }

    pub(super) fn sync(&self, digests: &[Digest]) -> Stored<()> {
        for &digest in digests {
            let path = self.path(digest);
            File::options().write(true).open(&path).and_then(|file| file.sync_data()).at(&path)?;
        }
        if digests.is_empty() { Ok(()) } else { platform::sync_folder(&self.0).at(&self.0) }
    }
}
