//! What the engine needs of the world round it. The service provides the real one, and the simulator another.

use std::sync::Arc;

use atlas_core::run::RunId;
use atlas_core::workflow::Plan;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::exec::Watcher;
use crate::step::{Equipment, Reusable};
use crate::store::{ArtifactWriter, RunFolder};

/// What a writer does about models that this process cannot call, and processes that it may not start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Refuse,
    /// The run goes as far as it can, which may be to its end.
    ParkTheirSteps,
}

pub struct NewWriter<'a> {
    pub plan: &'a Arc<Plan>,
    pub folder: &'a RunFolder,
    pub store: Arc<ArtifactWriter>,
    pub watcher: Watcher,
    pub if_missing: IfMissing,
}

/// All but the last of these block.
pub trait Environment: Send + Sync {
    fn equip(&self, writer: NewWriter<'_>) -> Result<Equipment>;
    /// The results of the earlier runs that a plan draws on, as far as those are still there.
    fn reusable(&self, plan: &Plan) -> Result<Reusable>;
    /// Saves a run's workflow under its `persist_as`, and gives the result or the error.
    fn save_workflow(&self, workflow_id: String, yaml: String) -> Value;
    /// Called as a run gets a writer here. If anyone wants its news, this gives the way to say that it has some.
    fn watch(&self, _folder: &RunFolder, _stopped: CancellationToken) -> Option<Arc<Notify>> {
        None
    }
    /// Called again and again while a run of this process has an open gate.
    fn gate_is_open(&self, run_id: &RunId, gate_id: &str);
}
