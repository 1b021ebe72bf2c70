//! What the steps of one run share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::run::StepId;
use atlas_core::workflow::{Cap, Plan};
use atlas_provider_sdk::Activity;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{Host, Lane, Reusable, Supplier};
use crate::store::{Journal, StoreError};

const CALL_TIMEOUT_DEFAULT: Duration = Duration::from_secs(300);

/// Is told what providers are doing. This is for display and reaches no ledger.
pub type Watcher = Arc<dyn Fn(&StepId, Activity) + Send + Sync>;

/// Why calls in flight were dropped.
#[derive(Clone, Debug)]
pub enum Abort {
    Cancelled,
    TimedOut,
    /// The process was asked to stop. The run can be resumed.
    Interrupted,
    /// The run could not be written. It can be resumed once it can.
    Storage(StoreError),
}

impl Abort {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Cancelled => "the run was cancelled while this was in flight",
            Self::TimedOut => "the run's timeout_s passed while this was in flight",
            Self::Interrupted => "Atlas was stopped while this was in flight",
            Self::Storage(_) => "the run could not be written, so this was dropped",
        }
    }
}

/// Why nothing is in flight any more.
pub enum Rest {
    /// With the steps that ended the run.
    Finished(Vec<StepId>),
    /// Only open gates or idle teammates remain.
    Paused,
    /// It was stopped, a step failed it, or a step lacks a key.
    Stopped,
}

pub struct RunContext {
    pub journal: Journal,
    pub(super) lanes: BTreeMap<ModelRef, Arc<Lane>>,
    pub reusable: Reusable,
    /// `None` if the plan runs no process, or this one may not.
    pub(super) host: Option<Host>,
    pub supplier: Arc<dyn Supplier>,
    pub(super) watcher: Watcher,
    pub(super) slots: Semaphore,
    pub(super) cap: Option<Cap>,
    /// For nodes that set none. A run with a timeout of its own is bounded by that alone.
    pub(super) call_timeout: Option<Duration>,
    /// Calls that wait for budget queue here, so that a settlement wakes one and not all.
    pub(super) budget_queue: Mutex<()>,
    pub(super) settled: Notify,
    /// A gate may have been answered, or a team given an order.
    pub decided: Notify,
    /// No new call starts. Calls in flight finish and are kept.
    pub(super) halted: CancellationToken,
    pub(super) aborted: CancellationToken,
    abort: OnceLock<Abort>,
}

impl RunContext {
    pub fn new(
        journal: Journal,
        plan: &Plan,
        lanes: BTreeMap<ModelRef, Arc<Lane>>,
        reusable: Reusable,
        host: Option<Host>,
        supplier: Arc<dyn Supplier>,
        watcher: Watcher,
    ) -> Self {
        let guards = &plan.workflow.guards;
        let aborted = CancellationToken::new();
        Self {
            journal,
            lanes,
            reusable,
            host,
            supplier,
            watcher,
            slots: Semaphore::new(guards.parallelism() as usize),
            cap: plan.cap,
            call_timeout: guards.timeout_s.is_none().then_some(CALL_TIMEOUT_DEFAULT),
            budget_queue: Mutex::new(()),
            settled: Notify::new(),
            decided: Notify::new(),
            halted: aborted.child_token(),
            aborted,
            abort: OnceLock::new(),
        }
    }

    pub fn halt(&self) {
        self.halted.cancel();
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_cancelled()
    }

    /// Drops the calls in flight. The first reason stands.
    pub fn abort(&self, reason: Abort) {
        self.abort.get_or_init(|| reason);
        self.aborted.cancel();
    }

    pub async fn aborted(&self) {
        self.aborted.cancelled().await;
    }

    pub fn abort_reason(&self) -> Option<&Abort> {
        self.abort.get()
    }
}

/// Saturates: a limit too long to hold is no limit.
pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
