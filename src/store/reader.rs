//! Folding a ledger into a run's state.

use atlas_core::run::{Event, Header, RunId, RunState, Tally};
use atlas_core::text::MIB;
use jiff::Timestamp;

use super::error::{AtPath, StoreError, Stored};
use super::ledger::{Ledger, Place};
use super::writing::ArtifactWriter;
use crate::platform;

const LONG_LEDGER_BYTES: u64 = 64 * MIB as u64;

/// Reads a ledger, and can go on reading as it grows. It holds no file open meanwhile.
pub struct LedgerReader {
    pub state: RunState,
    pub(super) tally: Tally,
    pub(super) place: Place,
    ledger: Ledger,
}

impl LedgerReader {
    /// Reads the first event only.
    pub(super) fn open(ledger: Ledger, id: &RunId) -> Stored<Self> {
        let (header, started, place) = ledger.read_start(id)?;
        Ok(Self::after_start(ledger, header, started, place))
    }

    pub(super) fn after_start(ledger: Ledger, header: Header, started: Timestamp, place: Place) -> Self {
        Self { tally: Tally::new(header.graph.clone(), started), state: RunState::new(header, started), place, ledger }
    }

    /// Folds in whatever has been written since the last call.
    pub fn catch_up(&mut self) -> Stored<()> {
        self.catch_up_with(|_, _, _| {})
    }

    /// Shows each event to `observe` first, with the state before it.
    pub fn catch_up_with(&mut self, mut observe: impl FnMut(&RunState, Timestamp, &Event)) -> Stored<()> {
        self.make_room();
        self.ledger.read_on(&mut self.place, |at, event| {
            observe(&self.state, at, &event);
            self.tally.apply(at, &event);
            self.state.apply(at, event)
        })
    }

    /// Calls `after_finish` when each step has finished.
    pub fn catch_up_then(&mut self, mut after_finish: impl FnMut(&mut RunState)) -> Stored<()> {
        self.make_room();
        self.ledger.read_on(&mut self.place, |at, event| {
            let is_finish = matches!(event, Event::StepFinished { .. });
            self.tally.apply(at, &event);
            self.state.apply(at, event)?;
            if is_finish {
                after_finish(&mut self.state);
            }
            Ok(())
        })
    }

    /// Without this, each thread that folds a long ledger would add a whole state's memory to the process.
    fn make_room(&self) {
        if self.events() == 1 && self.ledger.size().is_ok_and(|bytes| bytes > LONG_LEDGER_BYTES) {
            platform::release_freed_memory();
        }
    }

    /// For the writer: folds in a new event, and adds its line to `lines`, with the small artifacts that `store` has waiting.
    pub(super) fn add(
        &mut self,
        at: Timestamp,
        event: Event,
        store: Option<&ArtifactWriter>,
        lines: &mut Vec<u8>,
    ) -> Stored<()> {
        // Folded first, so that an event which readers would refuse is never written.
        self.state.apply(at, event.clone()).map_err(StoreError::Refused)?;
        self.tally.apply(at, &event);
        self.place.write(at, &event, store.and_then(ArtifactWriter::take_carried), lines).at(&self.ledger.path)
    }

    pub fn events(&self) -> u64 {
        self.place.lines
    }

    /// False if the last line that it read has gone or changed, as after a restore from a backup.
    pub fn is_current(&self) -> bool {
        self.ledger.still_has(&self.place)
    }

    /// Whether bytes follow the last whole line.
    pub fn has_torn_line(&self) -> Stored<bool> {
        Ok(self.ledger.size()? > self.place.offset)
    }
}
