//! What a walk needs of a run, real or imagined.

use atlas_core::digest::Digest;
use atlas_core::run::{Change, Event, FailedCode, Outcome, RunFailure, RunState, StepId};
use atlas_core::step::{Conclusion, Content, HashedText, Input, Selections};

use crate::store::{StoreError, Stored};

pub trait World {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T;
    fn record(&mut self, event: Event) -> Stored<()>;
    fn read(&self, digest: Digest) -> Stored<Vec<u8>>;
    fn size(&self, digest: Digest) -> u64;
    fn put(&mut self, bytes: Vec<u8>) -> Stored<Digest>;
    fn selections(&self) -> &Selections;
    /// How many of a node's items to take.
    fn items_max(&self) -> usize;

    /// What stands for any merged change, in a world whose agents have no files.
    fn made_up_change(&self) -> Option<Change> {
        None
    }

    fn outcome(&self, step: &StepId) -> Option<Outcome> {
        self.with_state(|state| state.steps.get(step)?.outcome.clone())
    }

    /// Stores the artifact of a conclusion, and records its outcome.
    fn conclude(&mut self, step: &StepId, Conclusion { outcome, artifact }: Conclusion) -> Stored<Outcome> {
        if let Some(text) = artifact {
            self.put(text.into_bytes())?;
        }
        self.record(Event::StepFinished { step: step.clone(), outcome: outcome.clone() })?;
        Ok(outcome)
    }

    /// The part of an input that its reference names.
    fn text_of(&self, input: &Input) -> Result<HashedText, GroupError> {
        let shown = match input.content {
            Content::Summary { .. } => Err("only its size and hash are to be shown".to_owned()),
            _ => input.shown(self.selections(), |digest| self.read(digest))?,
        };
        let missing = |reason| format!("the input `{}` is missing: {reason}", input.reference);
        shown.map_err(|reason| GroupError::new(FailedCode::MissingInput, missing(reason)))
    }
}

/// Why a group cannot begin or give its output.
pub enum GroupError {
    Failure(RunFailure),
    Store(StoreError),
}

impl GroupError {
    pub fn new(code: FailedCode, reason: impl Into<String>) -> Self {
        Self::Failure(RunFailure::new(code, reason))
    }
}

impl From<StoreError> for GroupError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::ArtifactDamaged { .. } => Self::new(FailedCode::ArtifactDamaged, error.to_string()),
            error => Self::Store(error),
        }
    }
}
