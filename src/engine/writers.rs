//! The runs that this process writes, and the few that it has lately paused.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};

use atlas_core::run::{RunId, StepId};
use atlas_provider_sdk::Activity;
use indexmap::IndexMap;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::program::Program;
use crate::blocking::locked;
use crate::step::{Breakdown, Reusable, RunContext};
use crate::store::{Commits, LedgerReader, Letter};

const PAUSED_KEPT_MAX: usize = 4;

/// What providers and processes are doing for the steps of a run.
pub type Activities = BTreeMap<StepId, Activity>;

/// How the rest of this process reaches a writer.
#[derive(Clone)]
pub(super) struct WriterHandle {
    /// Weak, so that the run's lock is released as soon as its writer is done.
    pub context: Weak<RunContext>,
    pub letters: mpsc::UnboundedSender<Letter>,
    pub commits: Arc<Commits>,
    pub activities: Arc<Mutex<Activities>>,
    pub stopped: CancellationToken,
}

/// One spell of writing a run: from taking its lock to giving it up.
pub(super) struct Tenure {
    pub context: Arc<RunContext>,
    pub letters: mpsc::UnboundedReceiver<Letter>,
    /// Is told of each new gate and long wait, once that is on disk.
    pub listener: Option<Arc<tokio::sync::Notify>>,
    pub stopped: CancellationToken,
}

/// A paused run holds no lock, and any process may take it over. If this one does, it need not read the ledger and walk
/// the graph again, which for each of many gates in turn would take quadratic time.
pub(super) struct PausedRun {
    pub reader: LedgerReader,
    pub driver: WaitingDriver,
}

pub(super) struct WaitingDriver {
    /// How many events the ledger held. After any more, the driver is out of date.
    pub events: u64,
    pub program: Program,
    pub reusable: Arc<Reusable>,
    pub next_tenure: oneshot::Sender<Tenure>,
}

#[derive(Default)]
pub(super) struct Writers {
    active: Mutex<BTreeMap<RunId, WriterHandle>>,
    paused: Mutex<IndexMap<RunId, PausedRun>>,
    breakdowns: Mutex<HashMap<RunId, Breakdown>>,
}

impl Writers {
    pub fn get(&self, id: &RunId) -> Option<WriterHandle> {
        locked(&self.active).get(id).cloned()
    }

    pub fn all(&self) -> Vec<(RunId, WriterHandle)> {
        locked(&self.active).clone().into_iter().collect()
    }

    pub fn add(&self, id: RunId, handle: WriterHandle) {
        locked(&self.breakdowns).remove(&id);
        locked(&self.active).insert(id, handle);
    }

    pub fn remove(&self, id: &RunId, breakdown: Option<Breakdown>) {
        locked(&self.breakdowns).extend(breakdown.map(|breakdown| (id.clone(), breakdown)));
        locked(&self.active).remove(id);
    }

    pub fn breakdown(&self, id: &RunId) -> Option<Breakdown> {
        locked(&self.breakdowns).get(id).cloned()
    }

    pub fn keep_paused(&self, id: RunId, run: PausedRun) {
        let mut paused = locked(&self.paused);
        paused.insert(id, run);
        if paused.len() > PAUSED_KEPT_MAX {
            paused.shift_remove_index(0);
        }
    }

    pub fn take_paused(&self, id: &RunId) -> Option<PausedRun> {
        locked(&self.paused).shift_remove(id)
    }

    /// Frees what is kept for drivers that have stopped waiting.
    pub fn forget_lapsed(&self) {
        locked(&self.paused).retain(|_, run| !run.driver.next_tenure.is_closed());
    }
}
