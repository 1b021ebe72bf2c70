//! Storing a run's new artifacts, and keeping track of those that the next commit must make durable.

use std::collections::BTreeMap;
use std::sync::Mutex;

use atlas_core::digest::Digest;
use atlas_core::step::{HashedText, Selections};

use super::artifacts::Artifacts;
use super::error::Stored;
use super::ledger::Carried;
use crate::blocking::locked;

/// A larger artifact comes with a call so long that its own sync does not matter, and would slow every reader of the ledger.
const CARRIED_BYTES_MAX: usize = 4096;

/// This is all of a run that an executor may write.
pub struct ArtifactWriter {
    pub artifacts: Artifacts,
    /// Parts of this run's artifacts that its steps have asked for.
    pub selections: Selections,
    pending: Mutex<Pending>,
}

#[derive(Default)]
struct Pending {
    /// Files that the next commit syncs.
    to_sync: Vec<Digest>,
    /// Small texts that the next line of the ledger carries, in place of a sync of their own.
    to_carry: Vec<String>,
    /// All that this writer has put in either, and the size of each. A hash map would take twice the memory while it grew.
    sizes: BTreeMap<Digest, u64>,
}

impl ArtifactWriter {
    pub fn new(artifacts: Artifacts) -> Self {
        Self { artifacts, selections: Selections::default(), pending: Mutex::default() }
    }

    /// Stores an artifact, which the next commit makes durable. This blocks.
    pub fn put(&self, bytes: impl AsRef<[u8]>) -> Stored<Digest> {
        let digest = Digest::of(&bytes);
        self.store(digest, bytes.as_ref()).map(|()| digest)
    }

    /// As `put`, without hashing the text again.
    pub fn put_hashed(&self, text: &HashedText) -> Stored<()> {
        self.store(text.digest, text.text.as_bytes())
    }

    /// As `Artifacts::size`, without asking the disk about what this writer stored.
    pub fn size(&self, digest: Digest) -> Option<u64> {
        let known = locked(&self.pending).sizes.get(&digest).copied();
        known.or_else(|| self.artifacts.size(digest))
    }

    /// Their size together. One that is missing counts as large.
    pub fn bytes(&self, digests: impl IntoIterator<Item = Digest>) -> u64 {
        digests.into_iter().map(|digest| self.size(digest).unwrap_or(u64::MAX)).fold(0, u64::saturating_add)
    }

    fn store(&self, digest: Digest, bytes: &[u8]) -> Stored<()> {
        if locked(&self.pending).sizes.contains_key(&digest) {
            return Ok(());
        }
        let may_carry = bytes.len() <= CARRIED_BYTES_MAX && self.artifacts.ledger.system.boot_id().is_some();
        let carried = Some(bytes).filter(|_| may_carry).and_then(|bytes| str::from_utf8(bytes).ok());
        match carried {
            Some(_) => self.artifacts.write_in_place(digest, bytes)?,
            None => self.artifacts.write(digest, bytes)?,
        }
        let mut pending = locked(&self.pending);
        if pending.sizes.insert(digest, bytes.len() as u64).is_none() {
            match carried {
                Some(text) => pending.to_carry.push(text.to_owned()),
                None => pending.to_sync.push(digest),
            }
        }
        Ok(())
    }

    pub(super) fn take_carried(&self) -> Option<Carried> {
        let boot = self.artifacts.ledger.system.boot_id()?;
        let texts = std::mem::take(&mut locked(&self.pending).to_carry);
        (!texts.is_empty()).then(|| Carried { boot: boot.to_owned(), texts })
    }

    pub(super) fn take_unsynced(&self) -> Vec<Digest> {
        std::mem::take(&mut locked(&self.pending).to_sync)
    }
}
