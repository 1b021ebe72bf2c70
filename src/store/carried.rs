//! Finding the small artifacts that a ledger carries in its own lines. They need no file and no sync of their own.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use atlas_core::digest::Digest;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ledger::{Ledger, Place};
use crate::blocking::locked;

/// A larger artifact comes with a call so long that its own sync does not matter, and would slow every reader of the ledger.
pub(super) const CARRIED_BYTES_MAX: usize = 4096;
/// A writer holds about this many in memory, so that a step finds what the one before it has left.
const FRESH_MAX: usize = 1024;
const INDEXES_KEPT: usize = 4;

type SharedIndex = Arc<Mutex<Index>>;

/// One run's carried texts.
#[derive(Clone, Default)]
pub struct CarriedTexts {
    recent: RecentIndexes,
    index: Arc<OnceLock<SharedIndex>>,
    /// What the run's writer has stored lately. The ledger's file may not have it yet.
    fresh: Arc<Mutex<BTreeMap<Digest, Arc<str>>>>,
}

/// Those of the ledgers that were used last, so that a series of requests about one run searches it only once.
#[derive(Clone, Default)]
pub(super) struct RecentIndexes(Arc<Mutex<VecDeque<(PathBuf, SharedIndex)>>>);

#[derive(Default)]
struct Index {
    /// How far the ledger has been searched.
    place: Place,
    spots: BTreeMap<Digest, Spot>,
}

/// Where a text stands in the ledger, as a JSON string.
#[derive(Clone, Copy)]
struct Spot {
    offset: u64,
    json_bytes: u32,
    text_bytes: u32,
}

impl Spot {
    fn read(self, ledger: &Ledger, digest: Digest) -> Option<Vec<u8>> {
        let mut json = vec![0; self.json_bytes as usize];
        ledger.system.read_from(&ledger.path, self.offset).ok()?.read_exact(&mut json).ok()?;
        let text: String = serde_json::from_slice(&json).ok()?;
        (Digest::of(&text) == digest).then(|| text.into_bytes())
    }
}

impl RecentIndexes {
    fn of(&self, ledger: &Ledger) -> SharedIndex {
        let mut recent = locked(&self.0);
        let position = recent.iter().position(|(path, _)| *path == ledger.path);
        let kept = position.and_then(|position| recent.remove(position));
        let (path, index) = kept.unwrap_or_else(|| (ledger.path.clone(), Arc::default()));
        recent.push_front((path, index.clone()));
        recent.truncate(INDEXES_KEPT);
        index
    }
}

impl Index {
    /// Starts afresh if the ledger is no longer the one that was searched, as after a restore from a backup.
    fn check(&mut self, ledger: &Ledger) {
        if self.place.lines > 0 && !ledger.still_has(&self.place) {
            *self = Self::default();
        }
    }

    fn catch_up(&mut self, ledger: &Ledger) {
        self.check(ledger);
        ledger.skim_on(&mut self.place, |line, offset| self.spots.extend(spots_in(line, offset)));
    }
}

/// A text is its own proof, since it is named by its hash. So the line need not be checked.
fn spots_in(line: &[u8], line_offset: u64) -> impl Iterator<Item = (Digest, Spot)> {
    #[derive(Deserialize)]
    struct Carrier<'a> {
        #[serde(borrow)]
        carried: Option<Texts<'a>>,
    }
    #[derive(Deserialize)]
    struct Texts<'a> {
        #[serde(borrow)]
        texts: Vec<&'a RawValue>,
    }
    let carried = serde_json::from_slice::<Carrier>(line).ok().and_then(|carrier| carrier.carried);
    carried.into_iter().flat_map(|carried| carried.texts).filter_map(move |json| {
        let json = json.get();
        let text: String = serde_json::from_str(json).ok()?;
        let start_in_line = json.as_ptr().addr() - line.as_ptr().addr();
        let spot = Spot {
            offset: line_offset + start_in_line as u64,
            json_bytes: json.len().try_into().ok()?,
            text_bytes: text.len().try_into().ok()?,
        };
        Some((Digest::of(text), spot))
    })
}

impl CarriedTexts {
    pub(super) fn new(recent: RecentIndexes) -> Self {
        Self { recent, ..Self::default() }
    }

    /// For a new writer, which must not rely on what an earlier one stored and never committed.
    /// This blocks, so that no step has to wait later while a long ledger is searched.
    pub(super) fn for_writer(&self, ledger: &Ledger) -> Self {
        locked(self.index(ledger)).catch_up(ledger);
        Self { fresh: Arc::default(), ..self.clone() }
    }

    fn index(&self, ledger: &Ledger) -> &SharedIndex {
        self.index.get_or_init(|| self.recent.of(ledger))
    }

    fn fresh(&self, digest: Digest) -> Option<Arc<str>> {
        locked(&self.fresh).get(&digest).cloned()
    }

    fn find(&self, ledger: &Ledger, digest: Digest) -> Option<Spot> {
        let mut index = locked(self.index(ledger));
        if !index.spots.contains_key(&digest) {
            index.catch_up(ledger);
        }
        index.spots.get(&digest).copied()
    }

    pub(super) fn read(&self, ledger: &Ledger, digest: Digest) -> Option<Vec<u8>> {
        if let Some(text) = self.fresh(digest) {
            return Some(text.as_bytes().to_vec());
        }
        let spot = self.find(ledger, digest)?;
        spot.read(ledger, digest).or_else(|| {
            // Another ledger may have taken the place of the one that was searched.
            locked(self.index(ledger)).check(ledger);
            self.find(ledger, digest)?.read(ledger, digest)
        })
    }

    pub(super) fn size(&self, ledger: &Ledger, digest: Digest) -> Option<u64> {
        self.known_size(ledger, digest).or_else(|| Some(self.find(ledger, digest)?.text_bytes.into()))
    }

    /// As `size`, without asking the disk.
    pub(super) fn known_size(&self, ledger: &Ledger, digest: Digest) -> Option<u64> {
        let indexed = || Some(locked(self.index(ledger)).spots.get(&digest)?.text_bytes.into());
        self.fresh(digest).map(|text| text.len() as u64).or_else(indexed)
    }

    /// For the writer: makes a text readable before any line carries it.
    pub(super) fn hold(&self, digest: Digest, text: Arc<str>) {
        locked(&self.fresh).insert(digest, text);
    }

    /// For the writer: if it holds many, lets go of those that have reached the ledger's file. This blocks.
    pub(super) fn release_written(&self, ledger: &Ledger) {
        if locked(&self.fresh).len() >= FRESH_MAX {
            let mut index = locked(self.index(ledger));
            index.catch_up(ledger);
            locked(&self.fresh).retain(|digest, _| !index.spots.contains_key(digest));
        }
    }
}
