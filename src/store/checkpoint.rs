//! A run's tally as of one line of its ledger, so that listing a long run reads only the lines after that.
//!
//! It is a cache. If it is missing, or its line is not in the ledger, the tally is folded from the start.

use std::path::PathBuf;

use atlas_core::run::{RunId, Tally};
use atlas_core::text::{self, MIB};
use serde::{Deserialize, Serialize};

use super::error::Stored;
use super::ledger::{Ledger, Place};

/// Reading this much of a ledger takes a few milliseconds.
pub(super) const CHECKPOINT_EVERY_BYTES: u64 = 256 * 1024;
const CHECKPOINT_BYTES_MAX: usize = 16 * MIB;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub place: Place,
    pub tally: Tally,
}

fn path(ledger: &Ledger) -> PathBuf {
    ledger.path.with_file_name("tally.json")
}

impl Checkpoint {
    fn load(ledger: &Ledger) -> Option<Self> {
        let file = ledger.system.read_from(&path(ledger), 0).ok()?;
        let checkpoint: Self = serde_json::from_slice(&text::read_limited(file, CHECKPOINT_BYTES_MAX).ok()?).ok()?;
        ledger.still_has(&checkpoint.place).then_some(checkpoint)
    }

    /// Failing to save costs only time later, as in a folder that cannot be written.
    pub fn save(&self, ledger: &Ledger) {
        if let Ok(json) = serde_json::to_vec(self) {
            let _ = ledger.system.replace(&path(ledger), &json);
        }
    }
}

pub(super) fn read_tally(ledger: &Ledger, id: &RunId) -> Stored<Tally> {
    let (header, started, place) = ledger.read_start(id)?;
    let from_start = || Checkpoint { place, tally: Tally::new(header.graph, started) };
    let mut checkpoint = Checkpoint::load(ledger).unwrap_or_else(from_start);
    let known_bytes = checkpoint.place.offset;
    ledger.read_on(&mut checkpoint.place, |at, event| {
        checkpoint.tally.apply(at, &event);
        Ok(())
    })?;
    if checkpoint.place.offset - known_bytes > 2 * CHECKPOINT_EVERY_BYTES {
        checkpoint.save(ledger);
    }
    Ok(checkpoint.tally)
}
