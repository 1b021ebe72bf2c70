//! What a run's state says of its agents' files.

use super::RunState;
use crate::run::{StepId, Workspace};

impl RunState {
    /// The files that a step began with. For a list, those of an item.
    pub fn workspace_of(&self, id: &StepId) -> Option<&Workspace> {
        let (place, _, step) = self.steps.get_full(id)?;
        let is_its_item = |other: &StepId| other.item.is_some() && other.parent().as_ref() == Some(id);
        let first = match step.group {
            Some(_) => self.steps[place..].iter().find(|(other, item)| is_its_item(other) && item.start.is_some())?.1,
            None => step,
        };
        first.start.as_ref()?.workspace.as_deref()
    }
}
