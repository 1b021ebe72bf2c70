//! What the steps of one run share while it has a writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::Problem;
use atlas_core::run::{Event, Outcome, RunState, StepId, StepState};
use atlas_core::step::task::AttemptId;
use atlas_core::step::{Conclusion, Fingerprints, Patience, StepSpec, seconds};
use atlas_core::workflow::{Cap, Node, Plan, Reuse};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::batches::desk::{self, Desk};
use super::breakdown::Breakdown;
use super::openings::Openings;
use super::reuse::Reusable;
use crate::accounts::DailyCap;
use crate::blocking::locked;
use crate::exec::{BatchExecutor, Dispatcher, Executor, Lane, Pool, RunLanes, Workers};
use crate::store::{Journal, Stored};

const CALL_TIMEOUT_DEFAULT: Duration = Duration::from_secs(300);

/// Why calls in flight were dropped.
#[derive(Clone, Debug)]
pub enum Abort {
    Cancelled,
    TimedOut,
    /// The process was asked to stop. The run can be resumed.
    Interrupted,
    /// The run could not be written. It can be resumed once it can.
    Unwritable,
}

impl Abort {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Cancelled => "the run was cancelled while this was in flight",
            Self::TimedOut => "the run's timeout_s passed while this was in flight",
            Self::Interrupted => "Atlas was stopped while this was in flight",
            Self::Unwritable => "the run could not be written, so this was dropped",
        }
    }
}

/// A node of a script or team, ready to run.
pub struct Bound {
    pub spec: StepSpec,
    pub bindings: Vec<Binding>,
    /// A model that lacks its key has none, so its step waits for a resume.
    pub lanes: Vec<(ModelRef, Arc<Lane>)>,
}

/// Binds the nodes that a script or team asks for as it goes.
pub trait Binder: Send + Sync {
    /// A model in `known` keeps that binding. This blocks.
    fn bind(&self, node: &Node, known: &BTreeMap<ModelRef, Binding>) -> Result<Bound, Box<Problem>>;
}

/// What a writer is given of this machine. It is gathered afresh for each writer, so new keys and settings take effect.
pub struct Equipment {
    pub executor: Arc<dyn Executor>,
    pub batches: Arc<dyn BatchExecutor>,
    /// `None` if no cluster is set up. The error says why one that is cannot be used.
    pub workers: Result<Option<Arc<dyn Workers>>, String>,
    pub dispatcher: Dispatcher,
    pub lanes: Arc<RunLanes>,
    pub binder: Box<dyn Binder>,
    pub fingerprints: Fingerprints,
    pub daily_cap: Option<DailyCap>,
}

pub struct RunContext {
    pub journal: Journal,
    pub equipment: Equipment,
    pub reusable: Arc<Reusable>,
    /// Every step that is running. A writer waits for them whatever becomes of the driver that started them.
    pub steps: TaskTracker,
    /// A gate may have been answered, a team given an order, or a wait begun.
    pub news: Notify,
    pub(super) openings: Openings,
    desk: Desk,
    pub(super) slots: Pool,
    pub(super) parallelism: u32,
    pub(super) cap: Option<Cap>,
    pub(super) call_timeout: Duration,
    pub(super) patience: Patience,
    pub(super) reuse: Reuse,
    /// Calls that wait for budget queue here, so that a settlement wakes one and not all.
    pub(super) budget_queue: tokio::sync::Mutex<()>,
    pub(super) settled: Notify,
    /// Each agent that holds a share of the budget holds a clone of this.
    shares: Arc<()>,
    /// Steps whose attempts outlived the last writer, and which no driver has started again yet.
    pub(super) unclaimed: Mutex<BTreeSet<StepId>>,
    /// No new call starts. Calls in flight finish and are kept.
    pub(super) halted: CancellationToken,
    pub(super) aborted: CancellationToken,
    /// This process must let the run go, even if it has been aborted for another reason.
    pub must_leave: CancellationToken,
    abort: OnceLock<Abort>,
    breakdown: OnceLock<Breakdown>,
}

impl RunContext {
    pub fn new(journal: Journal, plan: &Plan, equipment: Equipment, reusable: Arc<Reusable>) -> Self {
        let guards = &plan.workflow.guards;
        let aborted = CancellationToken::new();
        Self {
            cap: journal.with_state(|state| state.cap).or(plan.cap),
            patience: Patience(journal.with_state(|state| state.patience_s).or(plan.patience_s).map(seconds)),
            reuse: plan.reuse.clone(),
            journal,
            equipment,
            reusable,
            steps: TaskTracker::new(),
            news: Notify::new(),
            slots: Pool::new(guards.parallelism()),
            parallelism: guards.parallelism(),
            // A run with a timeout of its own is bounded by that alone.
            call_timeout: if guards.timeout_s.is_some() { Duration::MAX } else { CALL_TIMEOUT_DEFAULT },
            budget_queue: tokio::sync::Mutex::new(()),
            settled: Notify::new(),
            shares: Arc::default(),
            unclaimed: Mutex::default(),
            halted: aborted.child_token(),
            aborted,
            openings: Openings::default(),
            desk: Desk::default(),
            must_leave: CancellationToken::new(),
            abort: OnceLock::new(),
            breakdown: OnceLock::new(),
        }
    }

    /// Closes each attempt that died with the last writer. Those that a batch or a worker has go on.
    pub fn close_lost_attempts(&self) -> Stored<()> {
        self.journal.append_decided(|state| {
            locked(&self.unclaimed).extend(state.steps_with_workers().map(|(id, _)| id.clone()));
            let lost = state.steps_in_flight().filter(|(_, step)| !step.outlives_writer());
            ((), Vec::from_iter(lost.flat_map(|(id, step)| step.lose_attempt(id))))
        })
    }

    pub(super) fn has_unclaimed(&self) -> bool {
        !locked(&self.unclaimed).is_empty()
    }

    /// Closes the surviving attempts that no step has come back for, so that their reservations hold up nothing.
    pub(super) fn lose_unclaimed(&self) -> Stored<()> {
        // While this is held, no step can come back for one.
        let mut unclaimed = locked(&self.unclaimed);
        std::mem::take(&mut *unclaimed).iter().try_for_each(|id| self.lose_attempt(id))
    }

    pub(super) fn lose_attempt(&self, id: &StepId) -> Stored<()> {
        let remote_index = self.journal.append_decided(|state| {
            let Some(step) = state.steps.get(id) else { return (None, Vec::new()) };
            (step.is_with_workers().then(|| step.attempts.len() - 1), step.lose_attempt(id))
        })?;
        self.settled.notify_waiters();
        if let Some((index, workers)) = remote_index.zip(self.equipment.workers.clone().ok().flatten()) {
            let attempt = AttemptId { run: self.journal.folder.id.clone(), step: id.clone(), index };
            self.steps.spawn(async move { workers.abandon(&attempt).await });
        }
        Ok(())
    }

    pub(super) fn hold_share(&self) -> Arc<()> {
        self.shares.clone()
    }

    pub(super) fn shares_held(&self) -> usize {
        Arc::strong_count(&self.shares) - 1
    }

    /// Whether this writer is about to stop, and leave the run to a later one.
    pub(super) fn is_leaving(&self) -> bool {
        self.must_leave.is_cancelled() || self.breakdown().is_some()
    }

    /// Binds a node of a script or team, and records each model that the run had not named before. This blocks.
    pub fn bind(&self, node: &Node) -> Stored<Result<Arc<StepSpec>, Box<Problem>>> {
        let known = self.journal.with_state(|state| state.bound.clone());
        let Bound { spec, bindings, lanes } = match self.equipment.binder.bind(node, &known) {
            Ok(bound) => bound,
            Err(problem) => return Ok(Err(problem)),
        };
        for binding in bindings {
            let model = binding.model.clone();
            self.journal
                .append_if(|state| !state.bound.contains_key(&model), Event::ModelBound { binding: binding.into() })?;
        }
        self.equipment.lanes.add(lanes);
        Ok(Ok(spec.into()))
    }

    /// Records a step's outcome, and halts the run if that is fatal. This blocks.
    pub fn conclude(&self, id: &StepId, Conclusion { outcome, artifact }: Conclusion) -> Stored<Outcome> {
        if let Some(text) = artifact {
            self.journal.artifacts.put(text)?;
        }
        if matches!(outcome, Outcome::Failed { .. }) {
            self.halt();
        }
        self.journal.append(Event::StepFinished { step: id.clone(), outcome: outcome.clone() })?;
        Ok(outcome)
    }

    /// So that other processes can watch it too.
    pub fn note_agents_act(&self, id: &StepId, what: &str) {
        let is_agent = |state: &RunState| {
            state.step(id).and_then(StepState::open_attempt).is_some_and(|attempt| attempt.model().is_some())
        };
        let _ = self.journal.append_if(is_agent, Event::AgentActed { step: id.clone(), what: what.to_owned() });
    }

    /// A reply has begun, so the vendor has cached what it was asked to.
    pub fn note_reply(&self, id: &StepId) {
        self.openings.note_read(id, &[]);
    }

    pub fn halt(&self) {
        self.halted.cancel();
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_cancelled()
    }

    /// Drops the calls in flight. The first reason stands.
    pub fn abort(&self, reason: Abort) {
        if matches!(reason, Abort::Interrupted | Abort::Unwritable) {
            self.must_leave.cancel();
        }
        self.abort.get_or_init(|| reason);
        self.aborted.cancel();
    }

    pub async fn aborted(&self) {
        self.aborted.cancelled().await;
    }

    pub fn abort_reason(&self) -> Option<&Abort> {
        self.abort.get()
    }

    /// Stops the run so that it can be resumed. Calls in flight are paid for, so they are kept while the ledger works.
    pub fn break_down(&self, breakdown: impl Into<Breakdown>) {
        self.breakdown.get_or_init(|| breakdown.into());
        self.halt();
    }

    pub fn breakdown(&self) -> Option<&Breakdown> {
        self.breakdown.get()
    }
}

impl desk::Writer for RunContext {
    fn desk(&self) -> &Desk {
        &self.desk
    }

    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn batch_executor(&self) -> &dyn BatchExecutor {
        &*self.equipment.batches
    }

    fn tasks(&self) -> (&TaskTracker, &CancellationToken) {
        (&self.steps, &self.halted)
    }
}
