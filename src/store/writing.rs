//! Storing a run's new artifacts, and keeping track of those that the next commit must make durable.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use atlas_core::digest::Digest;
use atlas_core::step::{HashedText, Selections};

use super::artifacts::Artifacts;
use super::carried::CARRIED_BYTES_MAX;
use super::error::Stored;
use super::ledger::Carried;
use crate::blocking::locked;

/// This is all of a run that an executor may write.
pub struct ArtifactWriter {
    pub artifacts: Artifacts,
    /// Parts of this run's artifacts that its steps have asked for.
    pub selections: Selections,
    /// False on a worker.
    has_ledger: bool,
    pending: Mutex<Pending>,
}

#[derive(Default)]
struct Pending {
    /// Files that the next commit syncs.
    to_sync: Vec<Digest>,
    /// Small texts that the next line of the ledger carries.
    to_carry: Vec<Arc<str>>,
    /// All the files that this writer has stored, and the size of each. A hash map would take twice the memory while it grew.
    sizes: BTreeMap<Digest, u64>,
}

impl ArtifactWriter {
    /// It stores every artifact as a file.
    pub fn without_ledger(artifacts: Artifacts) -> Self {
        Self { artifacts, selections: Selections::default(), has_ledger: false, pending: Mutex::default() }
    }

    pub(super) fn for_journal(artifacts: Artifacts) -> Self {
        Self { has_ledger: true, ..Self::without_ledger(artifacts) }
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
        let small = Some(bytes).filter(|bytes| self.has_ledger && bytes.len() <= CARRIED_BYTES_MAX);
        match small.and_then(|bytes| str::from_utf8(bytes).ok()) {
            Some(text) => self.carry(digest, text),
            None => self.store_file(digest, bytes)?,
        }
        Ok(())
    }

    fn carry(&self, digest: Digest, text: &str) {
        let Artifacts { carried, ledger, .. } = &self.artifacts;
        // Held throughout, so that no other step takes the text for stored before the next line is sure to carry it.
        let mut pending = locked(&self.pending);
        if carried.known_size(ledger, digest).is_none() {
            let text = Arc::<str>::from(text);
            carried.hold(digest, text.clone());
            pending.to_carry.push(text);
        }
    }

    fn store_file(&self, digest: Digest, bytes: &[u8]) -> Stored<()> {
        if locked(&self.pending).sizes.contains_key(&digest) {
            return Ok(());
        }
        self.artifacts.write(digest, bytes)?;
        let mut pending = locked(&self.pending);
        if pending.sizes.insert(digest, bytes.len() as u64).is_none() {
            pending.to_sync.push(digest);
        }
        Ok(())
    }

    pub(super) fn take_carried(&self) -> Option<Carried> {
        let texts = std::mem::take(&mut locked(&self.pending).to_carry);
        (!texts.is_empty()).then(|| Carried { boot: String::new(), texts })
    }

    pub(super) fn take_unsynced(&self) -> Vec<Digest> {
        std::mem::take(&mut locked(&self.pending).to_sync)
    }
}
