//! The step: the one path that every piece of work takes, whoever asks for it.
//!
//! Project the inputs; take an earlier run's result if there is one; otherwise call the chain of
//! models until a reply passes the checks. Each decision is made from the ledger's state, so a
//! resumed step goes on from its last recorded call.

mod agent;
mod budget;
mod call;
mod chain;
mod check;
mod command;
mod context;
mod conversation;
mod extract;
mod flight;
mod gate;
mod gateway;
mod lanes;
mod meter;
mod projection;
mod reuse;
mod scope;
mod site;
mod spec;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::Problem;
use atlas_core::run::{
    Attempt, Event, FailedCode, Outcome, REASON_CHARS_MAX, RunFailure, SkipCode, StepId, StepStart, StepState, Verdict,
};
use atlas_core::workflow::{Node, NodeKind};
use atlas_provider_sdk::FailureCode;

use crate::store::{StoreError, blocking, blocking_if_large};
use crate::workspace::Fault;

pub use budget::{CAP_SET_BY, reservation};
pub use chain::CORRECTION_BYTES_MAX;
pub use check::check_report;
pub use command::OUTPUT_BYTES_MAX as COMMAND_OUTPUT_BYTES_MAX;
pub use context::{Abort, Rest, RunContext, Watcher, seconds};
#[cfg(any(test, feature = "fuzz"))]
pub use extract::{after_thinking, json_candidates};
pub use flight::{Flight, Landing};
pub use lanes::{Lane, Lanes};
pub use projection::{
    Content, Input, Supplied, Unprojectable, fixed_bytes, frame_bytes_max, holds_search_results, project, select,
};
pub use reuse::{Kept, Reusable};
pub use scope::{Catch, Scope, error_text};
pub use site::{Host, freeze};
pub use spec::StepSpec;
pub use tools::{Answered, Offered, Supplier, offer};

/// More than one attempt can add to a `<node>.error`: its reason, escaped, and its other fields.
const ERROR_BYTES_PER_ATTEMPT_MAX: u64 = 6 * REASON_CHARS_MAX as u64 + 1024;

#[derive(Clone)]
pub struct Step {
    pub context: Arc<RunContext>,
    pub spec: Arc<StepSpec>,
    pub id: StepId,
    pub scope: Scope,
}

/// Binds the nodes that a script or team asks for as it goes.
pub trait Binder: Send + Sync {
    /// The scope lacks the lane of a model that has no key, so that its step waits for a resume. This blocks.
    fn bind(&self, node: Node) -> Result<(Arc<StepSpec>, Scope), Box<Problem>>;
}

/// Why a step leaves its path.
enum Break {
    /// The step has no outcome yet: the run is stopping, a key is missing, or a person has not answered.
    Halted,
    Failed(RunFailure),
    Storage(StoreError),
}

impl From<StoreError> for Break {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::ArtifactDamaged { .. } => {
                Self::Failed(RunFailure::new(FailedCode::ArtifactDamaged, error.to_string()))
            }
            error => Self::Storage(error),
        }
    }
}

impl From<Fault> for Break {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(failure) => Self::Failed(failure),
            Fault::Store(error) => error.into(),
        }
    }
}

impl Step {
    /// Returns `None` if it cannot end yet.
    pub async fn run(&self, supplied: Supplied) -> Option<Outcome> {
        let mut held = None;
        let outcome = match self.work(supplied, &mut held).await {
            Ok(outcome) => Ok(outcome),
            Err(Break::Failed(failure)) => Box::pin(self.fail(failure)).await,
            Err(Break::Halted) => return None,
            Err(Break::Storage(error)) => Err(error),
        };
        self.finish(outcome.map_err(|error| self.context.abort(Abort::Storage(error))).ok()?)
    }

    /// Records the outcome, and halts the run if it is fatal.
    fn finish(&self, outcome: Outcome) -> Option<Outcome> {
        if matches!(outcome, Outcome::Failed { .. }) {
            self.context.halt();
        }
        let appended =
            self.context.journal.append(Event::StepFinished { step: self.id.clone(), outcome: outcome.clone() });
        appended.map_err(|error| self.context.abort(Abort::Storage(error))).ok().map(|()| outcome)
    }

    fn state(&self) -> Option<StepState> {
        self.context.journal.with_state(|state| state.steps.get(&self.id).cloned())
    }

    /// A model without a lane lacks its key.
    fn lane(&self, model: &ModelRef) -> Result<&Arc<Lane>, Break> {
        self.scope.lanes.get(model).or(self.context.lanes.get(model)).ok_or(Break::Halted)
    }

    /// For work that can be dropped at any point.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Break> {
        tokio::select! {
            biased;
            () = self.context.halted.cancelled() => Err(Break::Halted),
            () = self.scope.interrupt.cancelled() => Err(Break::Failed(interrupted())),
            done = work => Ok(done),
        }
    }

    /// Brief and rare branches are boxed, so that every step in flight need not hold room for them.
    async fn work<'a>(&'a self, supplied: Supplied, held: &mut Option<lanes::Held<'a>>) -> Result<Outcome, Break> {
        let (step, tools) = (self.clone(), Box::pin(self.gather_tools()).await?);
        let bytes =
            supplied.bytes(&self.context.journal.folder.artifacts()).saturating_add(self.spec.node.prompt.len() as u64);
        let start = blocking_if_large(bytes, move || step.begin(&supplied, tools)).await?;
        if self.spec.node.kind == NodeKind::Human {
            return Box::pin(self.ask_person(&start)).await;
        }
        let _places = self.scope.enter().await;
        if self.state().is_some_and(|state| state.attempts.is_empty())
            && let Some(Kept { result, artifacts: source, .. }) =
                self.context.reusable.take(start.key, &self.id).cloned()
        {
            let (context, digests) = (self.context.clone(), Vec::from_iter(result.accepted.artifacts()));
            blocking(move || {
                digests.into_iter().try_for_each(|digest| context.journal.put(&source.read(digest)?).map(drop))
            })
            .await?;
            return Ok(Outcome::Succeeded(result));
        }
        loop {
            let state = self.state().ok_or(Break::Halted)?;
            let next = chain::next_try(&self.spec, &state.attempts);
            if held.is_some() {
                self.update_breaker(&state, next.as_ref());
            }
            if let Some(result) = state.result() {
                return Ok(Outcome::Succeeded(result));
            }
            if self.time_limit(Duration::MAX).is_zero() {
                return Err(Break::Failed(RunFailure::new(
                    FailedCode::RunTimeout,
                    "its workflow has passed its guards.timeout_s",
                )));
            }
            if self.spec.node.kind == NodeKind::Command {
                if !command::is_due(state.attempts.last()) {
                    return Err(give_up(&state.attempts));
                }
                *held = Some(Box::pin(self.run_command(&start)).await?);
                continue;
            }
            let Some(next) = next else { return Err(give_up(&state.attempts)) };
            *held = None;
            if self.scope.interrupt.is_cancelled() {
                return Err(Break::Failed(interrupted()));
            }
            if start.tools.is_some() && Box::pin(self.use_tool(&start, &state)).await? {
                continue;
            }
            let binding = &self.spec.chain[next.index];
            let (model, lane) = (&binding.model, self.lane(&binding.model)?);
            match self.reason_to_skip(&next, lane) {
                Some(code) => self.context.journal.append(Event::ModelSkipped {
                    step: self.id.clone(),
                    model: model.clone(),
                    code,
                })?,
                None if self.spec.node.is_agent() => *held = Some(Box::pin(self.run_agent(lane, next, &start)).await?),
                None => {
                    *held = Some(call::Call { step: self, lane, binding, ask: call::Ask::Answer(next) }.make().await?)
                }
            }
        }
    }

    /// Projects and records the step, unless an earlier writer did. This blocks.
    fn begin(&self, supplied: &Supplied, tools: Option<Digest>) -> Result<StepStart, Break> {
        let (journal, artifacts) = (&self.context.journal, self.context.journal.folder.artifacts());
        if let Some(start) = self.state().and_then(|state| state.start) {
            artifacts.read_projection(&start)?;
            return Ok(start);
        }
        if self.context.is_halted() || (self.spec.node.runs_process() && self.context.host.is_none()) {
            return Err(Break::Halted);
        }
        let projection =
            project(&self.spec, supplied, |digest| artifacts.read(digest)).map_err(|error| match error {
                Unprojectable::Failure(failure) => Break::Failed(failure),
                Unprojectable::Store(error) => error.into(),
            })?;
        for input in &supplied.inputs {
            if let Content::Inline(text) = &input.content {
                journal.put(text.as_bytes())?;
            }
        }
        // Many items may be shown the same large input, which as a part of its own is stored once.
        let parts = if self.id.is_in_item() { projection.parts() } else { vec![&*projection.text] };
        let parts = parts.into_iter().map(|part| journal.put(part.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let (whole, parts) =
            if let [whole] = parts[..] { (whole, Vec::new()) } else { (Digest::of(&projection.text), parts) };
        let start = StepStart {
            key: projection.key,
            system: self.spec.node.system.as_ref().map(|text| journal.put(text.as_bytes())).transpose()?,
            projection: whole,
            parts,
            inputs: projection.inputs,
            workspace: supplied.workspace.clone(),
            tools,
        };
        journal.append(Event::StepStarted { step: self.id.clone(), start: start.clone() })?;
        Ok(start)
    }

    /// The last usable model is tried even with its breaker open: skipping it could only fail the step.
    fn reason_to_skip(&self, next: &chain::Try, lane: &Lane) -> Option<SkipCode> {
        let (binding, later) = self.spec.chain[next.index..].split_first()?;
        if !self.spec.can_use(binding) {
            return Some(SkipCode::ThinkingUnsupported);
        }
        let has_alternative = later.iter().any(|other| self.spec.can_use(other));
        (next.is_first && has_alternative && lane.is_breaker_open(&binding.model.model))
            .then_some(SkipCode::BreakerOpen)
    }

    /// A model earns a strike when a step gives up on it for an outage.
    fn update_breaker(&self, state: &StepState, next: Option<&chain::Try>) {
        let Some((model, verdict)) = state.attempts.last().and_then(|last| Some((last.model()?, last.verdict())))
        else {
            return;
        };
        let Ok(lane) = self.lane(model) else { return };
        match verdict {
            Some(Verdict::Accepted(_) | Verdict::WantsTools { .. }) => lane.clear_strikes(&model.model),
            Some(Verdict::Rejected { code, .. }) if code.is_outage() && next.is_none_or(|next| next.is_first) => {
                lane.strike(&model.model);
            }
            _ => {}
        }
    }

    /// A failure ends the run, unless the node or a step that this is part of can go on from it.
    async fn fail(&self, failure: RunFailure) -> Result<Outcome, StoreError> {
        if !self.scope.catches(&failure) && !failure.code.is_caught_by(&self.spec.node) {
            return Ok(Outcome::Failed { failure });
        }
        let attempts = self.state().map(|state| state.attempts).unwrap_or_default();
        let (context, text) = (self.context.clone(), error_text(&self.spec.node, &self.id, &failure, &attempts));
        Ok(Outcome::SoftFailed { error: blocking(move || context.journal.put(text.as_bytes())).await?, failure })
    }

    /// A step's own limit, or less if a sub-workflow that it is in has less left.
    fn time_limit(&self, default: Duration) -> Duration {
        let own = self.spec.node.timeout_s.map_or(default, seconds);
        self.context.journal.with_state(|state| self.scope.time_left(state)).map_or(own, |left| left.min(own))
    }
}

pub fn interrupted() -> RunFailure {
    RunFailure::new(FailedCode::Interrupted, "the turn was told to stop")
}

/// How the last attempt failed, once there is none left to make.
fn give_up(attempts: &[Attempt]) -> Break {
    let last = attempts.iter().rev().find_map(|attempt| match (attempt.verdict()?, attempt.model()) {
        (Verdict::Rejected { code, reason, .. }, Some(model)) => Some((*code, format!("{model}: {reason}"))),
        (Verdict::Rejected { code, reason, .. }, None) => Some((*code, reason.clone())),
        (Verdict::OutcomeUnknown { reason }, None) => Some((
            FailedCode::OutcomeUnknown,
            format!("{reason}. It could reach the network, so it is not run a second time"),
        )),
        _ => None,
    });
    let (code, reason) = last.unwrap_or((FailureCode::Unavailable.into(), "no model could be tried".to_owned()));
    Break::Failed(RunFailure::new(code, reason))
}

/// The most that a step's `<node>.error` can hold.
pub fn error_bytes_max(spec: &StepSpec) -> u64 {
    (2 + spec.chain.len() as u64 * (u64::from(spec.node.retry) + 1)) * ERROR_BYTES_PER_ATTEMPT_MAX
}
