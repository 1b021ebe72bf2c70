//! Folding what workers have done.

use jiff::Timestamp;

use super::RunState;
use crate::run::weather::Moment;
use crate::run::{Attempt, Confinement, ReportedCall, StepId, StepState};

impl RunState {
    pub(super) fn assign_worker(
        &mut self,
        id: &StepId,
        at: Timestamp,
        worker: String,
        confinement: Option<Confinement>,
    ) -> Result<(), &'static str> {
        let assign = |step: &mut StepState| {
            let attempt = step.attempts.last_mut().filter(|attempt| attempt.is_open()).ok_or("no attempt is open")?;
            attempt.remote_mut().ok_or("no attempt is with the workers")?.worker = Some(worker);
            if let (Attempt::Process { start, .. }, Some(confinement)) = (attempt, confinement) {
                start.confinement = confinement;
            }
            Ok(())
        };
        self.change(id, at, assign)?;
        self.has_reached_workers = true;
        Ok(())
    }

    /// Puts an agent's calls in the place of its allotment.
    pub(super) fn settle_allotment(
        &mut self,
        id: &StepId,
        now: Moment,
        calls: Vec<ReportedCall>,
    ) -> Result<(), &'static str> {
        let open = self.step(id).filter(|step| step.is_with_workers()).and_then(StepState::open_call);
        let allotment = open.cloned().ok_or("no allotment is open")?;
        self.change(id, now.at, |step| match step.attempts.last_mut() {
            Some(Attempt::Process { calls, .. }) => calls.pop().map(drop).ok_or("no allotment is open"),
            _ => Err("no agent is running"),
        })?;
        self.count(id, |totals| totals.withdraw(&allotment));
        for call in calls {
            self.start_call(id, now.at, call.start(&allotment))?;
            self.finish_call(id, now, call.end)?;
        }
        Ok(())
    }

    pub fn steps_with_workers(&self) -> impl Iterator<Item = (&StepId, &StepState)> {
        self.steps_in_flight().filter(|(_, step)| step.is_with_workers())
    }

    /// Whether a batch or a worker has anything of it.
    pub fn has_work_elsewhere(&self) -> bool {
        self.open_batches().next().is_some() || self.steps_with_workers().next().is_some()
    }
}
