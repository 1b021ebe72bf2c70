//! What people and assistants are shown: folds of a ledger, and previews of a plan. Nothing here writes to a run.

mod about;
mod changes;
mod compare;
mod cost;
mod evidence;
mod gates;
mod list;
mod log;
mod marks;
mod page;
mod preview;
mod progress;
mod read;
mod report;
mod savings;
mod script_preview;
mod since;
mod status;
mod summary;
mod verify;
mod waiting;
mod warnings;

pub use changes::{changes, is_built_on};
pub use compare::{CompareArgs, Comparison, Difference};
pub use cost::{CostArgs, CostReport, Grouping};
pub use list::{ListArgs, RunEntry, RunList};
pub use log::LogLine;
pub use page::{PORT_DEFAULT, Page, PageLink, gate_path, usual_origin};
pub use preview::LabelPreview;
pub use preview::Preview;
pub use read::{ArtifactPage, ReadArgs, TextPage};
pub use script_preview::ScriptPreview;
pub use summary::{RunTotals, Summary, totals};
pub use waiting::{awaiting, cluster_waits, economy_waits};

use std::sync::Arc;

use atlas_core::problem::Problem;
use atlas_core::run::RunId;
use atlas_core::workflow::Plan;

use self::gates::{GateCache, Inbox};
use crate::engine::{Engine, run_folder};
use crate::error::Result;
use crate::planner::Planner;
use crate::store::RunFolder;

pub struct Views {
    engine: Arc<Engine>,
    planner: Arc<Planner>,
    pub page: Arc<PageLink>,
    gate_cache: GateCache,
}

impl Views {
    pub fn new(engine: Arc<Engine>, planner: Arc<Planner>, page: Arc<PageLink>) -> Self {
        Self { engine, planner, page, gate_cache: GateCache::default() }
    }

    fn folder(&self, run_id: &str) -> Result<RunFolder> {
        run_folder(&self.engine.runs, run_id)
    }

    /// Every open gate in the home, oldest run first. A run that cannot be read has none that could be decided.
    pub fn list_gates(&self) -> Result<Inbox> {
        self.gate_cache.list(&self.engine)
    }

    /// What would stop this process from resuming a run.
    fn resume_blockers(&self, run_id: &RunId, plan: &Plan) -> Vec<Problem> {
        let breakdown = self.engine.breakdown(run_id).map(|breakdown| breakdown.problem());
        breakdown.into_iter().chain(self.planner.missing_to_run(plan)).collect()
    }
}
