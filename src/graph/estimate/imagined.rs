//! A run that is only imagined: it has a state and artifacts, and touches no disk but to read earlier runs.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Change, Edits, Event, FORMAT, Header, Outcome, RunId, RunState, StepId, StepStart};
use atlas_core::step::scripts::ScriptTask;
use atlas_core::step::{
    Conclusion, Content, Projection, Selections, StepSpec, Supplied, Unprojectable, lossy_text, project,
};
use jiff::Timestamp;

use crate::graph::walk::{Ticket, Walk};
use crate::graph::world::World;
use crate::store::{Artifacts, StoreError, Stored};

pub struct Imagined<'a> {
    pub state: RunState,
    given: &'a HashMap<Digest, Vec<u8>>,
    made: HashMap<Digest, Vec<u8>>,
    /// Where the results of earlier runs are.
    pub stored: HashMap<Digest, &'a Artifacts>,
    pub items_max: usize,
    /// Present if its agents have no files.
    pub made_up_change: Option<Change>,
    selections: Selections,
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
        let mut state = RunState::new(header, Timestamp::now());
        state.baselines = baselines.into_iter().collect();
        Self {
            state,
            given,
            made: HashMap::new(),
            stored: HashMap::new(),
            items_max: usize::MAX,
            made_up_change: None,
            selections: Selections::default(),
        }
    }

    pub fn project(&self, spec: &StepSpec, supplied: &Supplied) -> Result<Projection, Unprojectable<StoreError>> {
        project(spec, supplied, &self.selections, |digest| self.read(digest))
    }

    /// What a step's code, or its check, is given. `None` if an input is missing or too large.
    pub fn script_task(&mut self, spec: &StepSpec, supplied: &Supplied) -> Stored<Option<ScriptTask>> {
        let Ok(projection) = self.project(spec, supplied) else { return Ok(None) };
        for input in &supplied.inputs {
            if let Content::Inline(text) = &input.content {
                self.made.insert(text.digest, text.text.as_bytes().to_vec());
            }
        }
        ScriptTask::of(spec, &projection.inputs, &self.selections, |digest| self.read(digest).map(lossy_text)).map(Some)
    }

    /// Gives an agent that is about to fail something to leave behind. Only a step that has begun can.
    pub fn fail_with_edits(&mut self, step: &StepId, edits: Edits) -> Stored<()> {
        self.record(Event::StepStarted { step: step.clone(), start: StepStart::default() })?;
        self.record(Event::EditsKept { step: step.clone(), edits: edits.into() })
    }

    pub fn finish(&mut self, walk: &mut Walk<'_>, ticket: &Ticket, conclusion: Conclusion) -> Stored<Outcome> {
        let outcome = self.conclude(&ticket.step.id, conclusion)?;
        walk.settle(ticket, &outcome, self);
        Ok(outcome)
    }
}

impl World for Imagined<'_> {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.state)
    }

    fn record(&mut self, event: Event) -> Stored<()> {
        self.state.apply(Timestamp::UNIX_EPOCH, event).map_err(StoreError::Refused)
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

    fn size(&self, digest: Digest) -> u64 {
        let held = || self.given.get(&digest).or(self.made.get(&digest)).map_or(0, |bytes| bytes.len() as u64);
        self.stored.get(&digest).map_or_else(held, |artifacts| artifacts.size(digest).unwrap_or(0))
    }

    fn selections(&self) -> &Selections {
        &self.selections
    }

    fn made_up_change(&self) -> Option<Change> {
        self.made_up_change
    }

    fn items_max(&self) -> usize {
        self.items_max
    }
}
