//! The steps that a driver has going, and those that wait at a gate.

use std::collections::HashMap;
use std::sync::Arc;

use atlas_core::run::{Outcome, RunState, StepId, StepState};
use atlas_core::step::Supplied;
use atlas_core::step::machine::ParkReason;
use tokio::task::{JoinError, JoinSet};

use super::breakdown::Breakdown;
use super::context::RunContext;
use super::runner::{StepEnd, run_step};
use super::scope::Step;
use crate::blocking::locked;

/// Why a driver has nothing in flight any more.
pub enum StopReason {
    /// With the steps that ended the run.
    Finished(Vec<StepId>),
    /// Only open gates or idle teammates remain.
    Paused,
    /// It was stopped, a step failed it, or a step lacks a key.
    Stopped,
}

/// `T` is what the driver needs back with each outcome. It holds nothing of a writer, so it can outlast a pause.
pub struct RunningSteps<T> {
    running: JoinSet<(StepEnd, Step, T)>,
    at_gates: HashMap<StepId, (Step, T)>,
    /// How many of the run's answers it has acted on.
    answers_seen: usize,
    is_stuck: bool,
}

pub enum StepEvent<T> {
    Ended(T, Box<Outcome>),
    /// The ledger may hold something new.
    Woken,
    /// Nothing is running.
    Idle,
}

impl<T> Default for RunningSteps<T> {
    fn default() -> Self {
        Self { running: JoinSet::new(), at_gates: HashMap::new(), answers_seen: 0, is_stuck: false }
    }
}

impl<T: Send + 'static> RunningSteps<T> {
    pub fn start(&mut self, context: &Arc<RunContext>, step: Step, supplied: Supplied, ticket: T) {
        locked(&context.unclaimed).remove(&step.id);
        let shared = context.clone();
        // Made inside the block: a future that is moved into one takes up room in it twice.
        let run = async move { (run_step(shared, step.clone(), supplied).await, step, ticket) };
        self.running.spawn(context.steps.track_future(run));
    }

    pub async fn next(&mut self, context: &Arc<RunContext>) -> Result<StepEvent<T>, Breakdown> {
        self.restart_answered(context);
        let joined = tokio::select! {
            biased;
            () = context.news.notified() => return Ok(StepEvent::Woken),
            joined = self.running.join_next() => joined,
        };
        match joined.map(|joined| joined.map_err(JoinError::try_into_panic)) {
            None => return Ok(StepEvent::Idle),
            Some(Ok((StepEnd::Finished(outcome), _, ticket))) => return Ok(StepEvent::Ended(ticket, outcome)),
            Some(Ok((StepEnd::Parked(ParkReason::AtGate), step, ticket))) => {
                // Its answer may have come, and been looked at, while it was on its way here.
                let is_answered = |state: &RunState| state.step(&step.id).and_then(StepState::answer).is_some();
                if context.journal.with_state(is_answered) {
                    self.start(context, step, Supplied::default(), ticket);
                } else {
                    self.at_gates.insert(step.id.clone(), (step, ticket));
                }
            }
            Some(Err(Ok(panic))) => return Err(Breakdown::of_panic(&*panic)),
            Some(Ok((StepEnd::Parked(_), ..)) | Err(Err(_))) => self.is_stuck = true,
        }
        Ok(StepEvent::Woken)
    }

    fn restart_answered(&mut self, context: &Arc<RunContext>) {
        let answered: Vec<StepId> =
            context.journal.with_state(|state| state.answered_after(self.answers_seen).cloned().collect());
        self.answers_seen += answered.len();
        for id in answered {
            if let Some((step, ticket)) = self.at_gates.remove(&id) {
                self.start(context, step, Supplied::default(), ticket);
            }
        }
    }

    /// For a run that is idle and has not finished.
    pub fn stop_reason(&self, context: &RunContext) -> StopReason {
        if self.is_stuck || self.at_gates.is_empty() || context.is_halted() {
            StopReason::Stopped
        } else {
            StopReason::Paused
        }
    }
}
