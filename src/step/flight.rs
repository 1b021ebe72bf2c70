//! The steps that a run has going, and those that wait at a gate.

use std::sync::Arc;

use atlas_core::run::Outcome;
use tokio::task::{JoinError, JoinSet};

use super::{Rest, RunContext, Step, Supplied};

/// `T` is what the asker needs back with each outcome.
pub struct Flight<T> {
    context: Arc<RunContext>,
    running: JoinSet<(Option<Outcome>, Step, T)>,
    at_gates: Vec<(Step, T)>,
    is_stuck: bool,
}

pub enum Landing<T> {
    Ended(T, Box<Outcome>),
    /// The ledger may hold something new.
    Woken,
    /// Nothing is running.
    Idle,
}

impl<T: Send + 'static> Flight<T> {
    pub fn new(context: &Arc<RunContext>) -> Self {
        Self { context: context.clone(), running: JoinSet::new(), at_gates: Vec::new(), is_stuck: false }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn start(&mut self, step: Step, supplied: Supplied, ticket: T) {
        self.running.spawn(async move { (step.run(supplied).await, step, ticket) });
    }

    pub async fn next(&mut self) -> Landing<T> {
        let joined = tokio::select! {
            biased;
            () = self.context.decided.notified() => {
                for (step, ticket) in Vec::from_iter(self.at_gates.extract_if(.., |(step, _)| step.is_answered() == Some(true))) {
                    self.start(step, Supplied::default(), ticket);
                }
                return Landing::Woken;
            }
            joined = self.running.join_next() => joined,
        };
        match joined.map(|joined| joined.map_err(JoinError::try_into_panic)) {
            None => return Landing::Idle,
            Some(Ok((Some(outcome), _, ticket))) => return Landing::Ended(ticket, outcome.into()),
            Some(Ok((None, step, ticket))) => {
                match step.is_answered().filter(|_| self.context.abort_reason().is_none()) {
                    Some(true) => self.start(step, Supplied::default(), ticket),
                    Some(false) => self.at_gates.push((step, ticket)),
                    None => self.is_stuck = true,
                }
            }
            Some(Err(Ok(panic))) => std::panic::resume_unwind(panic),
            Some(Err(Err(_shutting_down))) => self.is_stuck = true,
        }
        Landing::Woken
    }

    /// For a run that is idle and has not finished.
    pub fn rest(&self) -> Rest {
        if self.is_stuck || self.at_gates.is_empty() { Rest::Stopped } else { Rest::Paused }
    }
}
