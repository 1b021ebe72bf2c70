//! A step, and what holds for it because of the steps that it is part of.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::money::NanoUsd;
use atlas_core::run::{CapOwner, RunFailure, RunState, StepId};
use atlas_core::step::budget::Budget;
use atlas_core::step::{Catch, Conclusion, Patience, StepSpec, seconds};
use atlas_core::workflow::Guards;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::exec::Pool;

#[derive(Clone)]
pub struct Step {
    pub id: StepId,
    pub spec: Arc<StepSpec>,
    pub scope: Scope,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub catch: Catch,
    /// Ends this step alone, dropping its call in flight.
    pub interrupt: Option<CancellationToken>,
    /// Innermost first.
    limits: Vec<Arc<Limits>>,
}

/// The guards of one pass of a sub-workflow.
struct Limits {
    step: StepId,
    cap: Option<NanoUsd>,
    time: Option<Duration>,
    patience: Option<Duration>,
    slots: Option<Pool>,
}

impl Step {
    /// How it ends if it fails so, with no attempt made.
    pub fn failing(&self, failure: RunFailure) -> Conclusion {
        Conclusion::failure(&self.spec, &self.id, self.scope.catch, failure, &[])
    }
}

impl Scope {
    pub fn catching(&self, catch: Catch) -> Self {
        Self { catch: self.catch.max(catch), ..self.clone() }
    }

    pub fn guarded(mut self, step: &StepId, guards: &Guards) -> Self {
        let limits = Limits {
            step: step.clone(),
            cap: guards.max_cost_usd.and_then(NanoUsd::from_usd),
            time: guards.timeout_s.map(seconds),
            patience: guards.patience_s.map(seconds),
            slots: guards.max_parallelism.map(Pool::new),
        };
        self.limits.insert(0, limits.into());
        self
    }

    /// The cap of each sub-workflow that has one.
    pub(super) fn budgets<'a>(&'a self, state: &'a RunState) -> impl Iterator<Item = Budget> {
        self.limits.iter().filter_map(|limits| {
            let cap = limits.cap?;
            Some(Budget {
                cap,
                totals: state.group(&limits.step)?.totals,
                owner: CapOwner::SubWorkflow(limits.step.clone()),
            })
        })
    }

    /// The least running time that any of the sub-workflows has left.
    pub(super) fn time_left(&self, state: &RunState, now: Timestamp) -> Option<Duration> {
        let left = self.limits.iter().filter_map(|limits| {
            let allowed = limits.time?;
            let used = state.running_time_at(now).saturating_sub(state.group(&limits.step)?.began_after);
            Some(allowed.saturating_sub(used))
        });
        left.min()
    }

    /// The least that the run or any of the sub-workflows has set.
    pub(super) fn patience(&self, of_run: Patience) -> Patience {
        Patience(self.limits.iter().filter_map(|limits| limits.patience).chain(of_run.0).min())
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Pool> {
        self.limits.iter().filter_map(|limits| limits.slots.clone())
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupt.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub(super) async fn interrupted(&self) {
        match &self.interrupt {
            Some(interrupt) => interrupt.cancelled().await,
            None => std::future::pending().await,
        }
    }
}
