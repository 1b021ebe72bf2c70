//! What holds for a step because of the steps that it is part of.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{Attempt, RunFailure, RunState, StepId};
use atlas_core::workflow::{Guards, Node};
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{Lane, seconds};

#[derive(Clone, Default)]
pub struct Scope {
    pub catch: Catch,
    /// Ends this step alone, dropping its call in flight.
    pub interrupt: CancellationToken,
    /// For models that the plan did not name.
    pub lanes: BTreeMap<ModelRef, Arc<Lane>>,
    /// Innermost first.
    limits: Vec<Arc<Limits>>,
}

/// Which failures of a step leave the run going, whatever its own `on_error` says.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Catch {
    #[default]
    Nothing,
    /// A step that it is part of deals with them.
    AllButFatal,
    /// The run's work is already done.
    All,
}

/// The guards of one pass of a sub-workflow.
struct Limits {
    step: StepId,
    cap: Option<NanoUsd>,
    time: Option<Duration>,
    slots: Option<Semaphore>,
}

impl Scope {
    pub fn catching(&self, catch: Catch) -> Self {
        Self { catch: self.catch.max(catch), ..self.clone() }
    }

    pub fn guarded(mut self, step: &StepId, guards: &Guards) -> Self {
        let slots = guards.max_parallelism.map(|count| Semaphore::new(count as usize));
        let limits = Limits {
            step: step.clone(),
            cap: guards.max_cost_usd.and_then(NanoUsd::from_usd),
            time: guards.timeout_s.map(seconds),
            slots,
        };
        self.limits.insert(0, limits.into());
        self
    }

    /// Each sub-workflow's step that has a cap, and the cap.
    pub(super) fn caps(&self) -> impl Iterator<Item = (&StepId, NanoUsd)> {
        self.limits.iter().filter_map(|limits| Some((&limits.step, limits.cap?)))
    }

    /// The least running time that any of the sub-workflows has left.
    pub(super) fn time_left(&self, state: &RunState) -> Option<Duration> {
        let running = || {
            state.running_time
                + Duration::try_from(jiff::Timestamp::now().duration_since(state.updated)).unwrap_or_default()
        };
        self.limits
            .iter()
            .filter_map(|limits| {
                Some(limits.time?.saturating_sub(running().saturating_sub(state.group(&limits.step)?.began_after)))
            })
            .min()
    }

    /// A place among the steps that each sub-workflow may have going.
    pub(super) async fn enter(&self) -> Vec<SemaphorePermit<'_>> {
        let mut permits = Vec::new();
        for slots in self.limits.iter().filter_map(|limits| limits.slots.as_ref()) {
            permits.extend(slots.acquire().await.ok());
        }
        permits
    }

    pub fn catches(&self, failure: &RunFailure) -> bool {
        self.catch == Catch::All || (self.catch == Catch::AllButFatal && !failure.code.ends_run())
    }
}

/// What a failure that does not end the run leaves as `<node>.error`.
pub fn error_text(node: &Node, step: &StepId, failure: &RunFailure, attempts: &[Attempt]) -> String {
    // Crashes and rate limits that were ridden out are left out: they must not change what a later step reads.
    let told = attempts.iter().enumerate().filter_map(|(index, attempt)| {
        let (code, reason) = attempt.failure()?;
        let is_last_word = attempts.get(index + 1).is_none_or(|next| next.model() != attempt.model());
        (is_last_word || !matches!(code.as_str(), "outcome_unknown" | "rate_limited"))
            .then(|| json!({"model": attempt.model(), "error_type": code, "reason": reason}))
    });
    let error = json!({
        "node": node.id,
        "iteration": step.pass,
        "on_error": node.on_error,
        "error_class": failure.code,
        "error": failure.reason,
        "attempts": told.collect::<Vec<_>>(),
    });
    error.to_string()
}
