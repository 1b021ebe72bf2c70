//! Finding a run's gates.

use super::{GateAt, RunState};
use crate::run::StepId;

impl RunState {
    /// Every gate that the run has opened, oldest first.
    pub fn gates(&self) -> impl Iterator<Item = GateAt<'_>> {
        self.gates.values().filter_map(|&index| self.gate_at(index))
    }

    pub fn gate_count(&self) -> usize {
        self.gates.len()
    }

    pub fn gate(&self, gate_id: &str) -> Option<GateAt<'_>> {
        self.gate_at(*self.gates.get(gate_id)?)
    }

    fn gate_at(&self, index: usize) -> Option<GateAt<'_>> {
        let (id, step) = self.steps.get_index(index)?;
        Some((id, step, step.gate.as_deref()?))
    }

    /// The steps whose gates have been answered, in that order, after the first `known`.
    pub fn answered_after(&self, known: usize) -> impl Iterator<Item = &StepId> {
        self.answered_gates.iter().skip(known).filter_map(|&index| Some(self.steps.get_index(index)?.0))
    }

    /// Whether a gate after the first `known` has no answer yet.
    pub fn has_unanswered_after(&self, known: usize) -> bool {
        self.unanswered_gates.last().is_some_and(|&place| place >= known)
    }

    /// The gates that can still be decided, oldest first.
    pub fn open_gates(&self) -> impl Iterator<Item = GateAt<'_>> {
        let unanswered = self.unanswered_gates.iter().filter_map(|&place| self.gate_at(self.gates[place]));
        unanswered.take_while(|_| self.is_going()).filter(|(id, ..)| !self.is_abandoned(id))
    }

    /// `None` unless it can still be decided. A run that is ending has withdrawn all its gates.
    pub fn open_gate(&self, gate_id: &str) -> Option<GateAt<'_>> {
        self.gate(gate_id).filter(|(id, _, gate)| gate.answer.is_none() && self.is_going() && !self.is_abandoned(id))
    }
}
