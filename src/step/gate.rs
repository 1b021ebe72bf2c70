//! A step that a person answers. It holds nothing while it waits: it is simply run again once there is an answer.

use atlas_core::run::{Accepted, Answer, Decision, Event, FailedCode, Gate, Outcome, RunFailure, StepStart};
use atlas_core::workflow::{APPROVE, DEFAULT, REJECT};
use serde_json::json;

use super::{Break, Step};
use crate::store::blocking;

impl Step {
    /// `None` unless it has opened a gate.
    pub(super) fn is_answered(&self) -> Option<bool> {
        self.context.journal.with_state(|state| Some(state.steps.get(&self.id)?.gate.as_ref()?.answer.is_some()))
    }

    pub(super) async fn ask_person(&self, start: &StepStart) -> Result<Outcome, Break> {
        let journal = &self.context.journal;
        let Some(gate) = self.state().and_then(|state| state.gate) else {
            let gate = journal.with_state(|state| Gate::of(&state.header, &self.id, start));
            journal.append(Event::GateOpened { step: self.id.clone(), gate })?;
            return Err(Break::Halted);
        };
        let (_, Answer { decision, comment, .. }) = gate.answer.ok_or(Break::Halted)?;
        let route = self.spec.gate_route(decision);
        if decision == Decision::Reject && route.is_none() {
            return Err(Break::Failed(RunFailure::new(FailedCode::HumanRejected, comment)));
        }
        let (context, text) = (self.context.clone(), json!({"decision": decision, "comment": comment}).to_string());
        let output = blocking(move || context.journal.put(text.as_bytes())).await?;
        if decision == Decision::RequestChanges {
            return Ok(Outcome::ChangesRequested { changes: output });
        }
        let accepted =
            Accepted { output, route: route.map(str::to_owned).into_iter().collect(), ..Accepted::default() };
        Ok(Outcome::of(accepted))
    }
}

impl super::StepSpec {
    /// The `when` value that a decision takes. A rejection takes the default only where approval has an edge of its own.
    pub fn gate_route(&self, decision: Decision) -> Option<&'static str> {
        match decision {
            Decision::Approve => self.first_route(&[APPROVE, DEFAULT]),
            Decision::Reject => {
                self.first_route(&[REJECT]).or(self.first_route(&[APPROVE]).and(self.first_route(&[DEFAULT])))
            }
            Decision::RequestChanges => None,
        }
    }
}
