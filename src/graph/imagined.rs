//! A run that is only imagined: it has a state and artifacts, and touches no disk but to read earlier runs.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Event, FORMAT, Header, Outcome, RunId, RunState};
use jiff::Timestamp;

use super::walk::{Ticket, Walk, World};
use crate::store::{Artifacts, Stored};

pub struct Imagined<'a> {
    pub state: RunState,
    given: &'a HashMap<Digest, Vec<u8>>,
    made: HashMap<Digest, Vec<u8>>,
    /// Where the results of earlier runs are.
    pub stored: HashMap<Digest, &'a Artifacts>,
    pub items_max: usize,
}

impl<'a> Imagined<'a> {
    pub fn new(given: &'a HashMap<Digest, Vec<u8>>, baselines: impl IntoIterator<Item = (String, Baseline)>) -> Self {
        let run_id = RunId::at(&jiff::ZonedDateTime::new(Timestamp::UNIX_EPOCH, jiff::tz::TimeZone::UTC), 0);
        let header = Header {
            format: FORMAT,
            run_id,
            graph: String::new(),
            plan: Digest::default(),
            execution_sha256: Digest::default(),
        };
        let mut state = RunState::new(header, Timestamp::UNIX_EPOCH);
        state.baselines = baselines.into_iter().collect();
        Self { state, given, made: HashMap::new(), stored: HashMap::new(), items_max: usize::MAX }
    }

    pub fn finish(&mut self, walk: &mut Walk<'_>, ticket: &Ticket, outcome: Outcome) -> Stored<()> {
        self.record(Event::StepFinished { step: ticket.id.clone(), outcome: outcome.clone() })
            .map(|()| walk.settle(ticket, &outcome))
    }
}

impl World for Imagined<'_> {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.state)
    }

    fn record(&mut self, event: Event) -> Stored<()> {
        self.state.apply(Timestamp::UNIX_EPOCH, event).map_err(|reason| crate::store::StoreError::Io {
            path: "an imagined run".into(),
            message: reason.to_owned(),
        })
    }

    fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        let held = || Ok(self.given.get(&digest).or(self.made.get(&digest)).cloned().unwrap_or_default());
        self.stored.get(&digest).map_or_else(held, |artifacts| artifacts.read(digest))
    }

    fn put(&mut self, bytes: Vec<u8>) -> Stored<Digest> {
        let digest = Digest::of(&bytes);
        self.made.insert(digest, bytes);
        Ok(digest)
    }

    fn items_max(&self) -> usize {
        self.items_max
    }
}
