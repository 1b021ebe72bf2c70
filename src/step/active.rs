//! One step at work in one writer: asking the machine what is next, and the ways of leaving an action half done.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::pace::Feedback;
use atlas_core::run::{RunFailure, RunId, RunState, StepState};
use atlas_core::step::machine::{self, Action, Facts};
use atlas_core::step::task::CallTask;
use atlas_core::step::{Patience, Prospect, ToolRequest, model_sign};
use atlas_provider_sdk::Failure;
use jiff::Timestamp;

use super::breakdown::Breakdown;
use super::context::{Abort, RunContext};
use super::openings::Opening;
use super::reuse::Kept;
use super::scope::Step;
use crate::exec::Executor;
use crate::store::StoreError;
use crate::workspace::WorkspaceError;

/// A timer stands still while the machine sleeps, so a long wait looks at the clock this often.
pub(super) const NAP_MAX: Duration = Duration::from_secs(30);

pub(super) struct ActiveStep {
    pub context: Arc<RunContext>,
    pub step: Step,
    /// The earlier run's result that stands in for it, if there is one.
    pub kept: Option<Kept>,
    /// The earlier run that may have made this step's call, if the step is to go on without making it.
    pub left_in_doubt: Option<RunId>,
    pub tools: Option<ToolRequest>,
    /// The size of its projection, once it has one.
    pub shown_bytes: u64,
    /// What its prompt to this model shares with others.
    pub openings: Option<(ModelRef, Vec<Arc<Opening>>)>,
}

/// Why an action was not carried through.
pub(super) enum Setback {
    /// The run was halted, the turn interrupted, or things changed during a wait. The machine knows what follows.
    AskAgain,
    Failed(RunFailure),
    Breakdown(Breakdown),
}

impl From<WorkspaceError> for Setback {
    fn from(error: WorkspaceError) -> Self {
        error.into_failure().map_or_else(|error| Self::Breakdown(error.into()), Self::Failed)
    }
}

impl From<Breakdown> for Setback {
    fn from(breakdown: Breakdown) -> Self {
        Self::Breakdown(breakdown)
    }
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        WorkspaceError::Store(error).into()
    }
}

impl ActiveStep {
    pub fn new(context: Arc<RunContext>, step: Step) -> Self {
        Self { context, step, kept: None, left_in_doubt: None, tools: None, shown_bytes: 0, openings: None }
    }

    pub fn batched_task(&self) -> Option<Box<CallTask>> {
        self.with_facts(|run, facts| machine::batched_task(&self.step.spec, &self.step.id, run, facts))
    }

    pub fn next_action(&self) -> Action {
        self.with_facts(|run, facts| machine::next(&self.step.spec, &self.step.id, run, facts))
    }

    pub fn prospect(&self, model: &ModelRef) -> Prospect {
        self.with_facts(|run, facts| machine::prospect(&self.step.spec, &self.step.id, run, facts, model))
    }

    pub fn patience(&self) -> Patience {
        self.step.scope.patience(self.context.patience)
    }

    fn with_facts<T>(&self, ask: impl FnOnce(&RunState, &Facts<'_>) -> T) -> T {
        let RunContext { journal, equipment, .. } = &*self.context;
        let scope = &self.step.scope;
        journal.with_state(|run| {
            let now = journal.folder.system.now();
            let facts = Facts {
                now,
                is_halted: self.context.is_halted(),
                is_interrupted: scope.is_interrupted(),
                is_reusable: self.kept.is_some(),
                may_run_processes: equipment.executor.runs_processes(),
                catch: scope.catch,
                time_left: scope.time_left(run, now),
                call_timeout: self.context.call_timeout,
                health: &|model| Some(equipment.lanes.get(model)?.health(&model.model)),
                closure: &|model| equipment.lanes.get(model)?.pace(&model.model).closure(),
                patience: self.patience(),
                tools: self.tools.as_ref(),
            };
            ask(run, &facts)
        })
    }

    /// `None` until the step has begun.
    pub fn with_state<T>(&self, look: impl FnOnce(&StepState) -> Option<T>) -> Option<T> {
        self.context.journal.with_state(|run| look(run.steps.get(&self.step.id)?))
    }

    pub fn executor(&self) -> &dyn Executor {
        &*self.context.equipment.executor
    }

    /// For work that can be dropped at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Setback> {
        tokio::select! {
            biased;
            () = self.context.halted.cancelled() => Err(Setback::AskAgain),
            () = self.step.scope.interrupted() => Err(Setback::AskAgain),
            done = work => Ok(done),
        }
    }

    /// It may return early, so ask the machine again afterwards.
    pub async fn nap_until(&self, until: Timestamp) -> Result<(), Setback> {
        let left: Duration =
            until.duration_since(self.context.journal.folder.system.now()).try_into().unwrap_or_default();
        self.unless_stopped(tokio::time::sleep(left.min(NAP_MAX))).await
    }

    /// For work that may cost money, which a halt lets finish. The error says why it was dropped.
    pub async fn unless_aborted<T>(&self, work: impl Future<Output = T>) -> Result<T, &'static str> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.context.aborted.cancelled() => Err(self.context.abort_reason().map_or("", Abort::reason)),
            () = self.step.scope.interrupted() => Err("the turn was interrupted while this was in flight"),
        }
    }

    /// Whether work that is on record, but has not begun, must not begin after all.
    pub fn is_called_off(&self) -> bool {
        self.context.aborted.is_cancelled() || self.step.scope.is_interrupted()
    }

    /// What the pacer should hear of a failed call. A few bad requests must not close the way to a model that answers the rest.
    pub fn feedback_on<'a>(&self, failure: &'a Failure, model: &ModelRef) -> Feedback<'a> {
        let is_failing_alone = |run: &RunState| {
            let both = run.weather.get(model).zip(run.steps.get(&self.step.id));
            both.is_some_and(|(weather, step)| weather.singles_out(&step.passing_failures(model)))
        };
        match Feedback::of_failure(failure) {
            Feedback::Failed { .. } if self.context.journal.with_state(is_failing_alone) => Feedback::Void,
            feedback => feedback,
        }
    }

    /// Lets other steps learn from the attempt or call that this one has just recorded.
    pub fn update_lane_of(&self, model: &ModelRef) {
        let Some(lane) = self.context.equipment.lanes.get(model) else { return };
        if let Some(sign) = self.with_state(|state| Some(model_sign(&self.step.spec, state.tries())?.1)) {
            lane.note(&model.model, sign);
        }
    }
}
