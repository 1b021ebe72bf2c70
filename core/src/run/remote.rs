//! What a step's state says of attempts that workers make. They outlive their writer.

use super::{Attempt, Remote, StepState, Verdict};
use crate::money::NanoUsd;

impl Attempt {
    /// `None` if it was made on the coordinator's own machine.
    pub fn remote(&self) -> Option<&Remote> {
        match self {
            Self::Skipped { .. } => None,
            Self::Call(call) => call.start.remote.as_deref(),
            Self::Process { start, .. } => start.remote.as_deref(),
        }
    }

    pub(super) fn remote_mut(&mut self) -> Option<&mut Remote> {
        match self {
            Self::Skipped { .. } => None,
            Self::Call(call) => call.start.remote.as_deref_mut(),
            Self::Process { start, .. } => start.remote.as_deref_mut(),
        }
    }

    pub fn worker(&self) -> Option<&str> {
        self.remote()?.worker.as_deref()
    }

    /// For an agent that used up its allotment: how much the next attempt should have.
    pub fn next_allotment(&self) -> Option<NanoUsd> {
        if let Self::Process { end: Some(end), .. } = self { end.next_allotment_nanousd } else { None }
    }
}

impl StepState {
    pub fn is_with_workers(&self) -> bool {
        self.open_attempt().and_then(Attempt::remote).is_some()
    }

    /// Whether its open attempt goes on when its writer stops.
    pub fn outlives_writer(&self) -> bool {
        self.is_with_workers() || self.batched_call().is_some()
    }

    /// How many of its newest attempts were lost with their workers.
    pub fn workers_lost(&self) -> usize {
        let acted = self.tries().iter().rev().filter(|attempt| attempt.worker().is_some() && !attempt.is_void());
        acted.take_while(|attempt| matches!(attempt.verdict(), Some(Verdict::OutcomeUnknown { .. }))).count()
    }

    /// The turns that an agent has had before this attempt, in attempts that ended only because their allotments did.
    pub fn turns_on_earlier_allotments(&self, index: usize) -> u32 {
        let earlier =
            self.attempts.iter().take(index).skip(self.forgiven).rev().take_while(|attempt| attempt.is_void());
        let calls = earlier.filter(|attempt| attempt.next_allotment().is_some()).flat_map(Attempt::calls);
        calls.filter(|call| call.is_answered()).count() as u32
    }
}
