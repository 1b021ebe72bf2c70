//! This machine, as the engine's writers are given it.

use std::sync::Arc;

use atlas_core::run::RunId;
use atlas_core::workflow::Plan;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::accounts::DailyCap;
use crate::cluster::{Coordinator, Link};
use crate::config::{Config, Keys, Settings};
use crate::engine::{Environment, IfMissing, NewWriter};
use crate::error::{Error, Result};
use crate::exec::{LocalExecutor, RunLanes, Watcher, Workers, Workshop};
use crate::notify::Notifier;
use crate::planner::{LiveBinder, Planner, SaveArgs, Sources, has_remote_nodes, host};
use crate::step::{Equipment, Reusable};
use crate::store::{ArtifactWriter, RunFolder};
use crate::tools::RunTools;
use crate::tools::team::Teams;
use crate::views::PageLink;

pub(super) struct LocalEnvironment {
    pub planner: Arc<Planner>,
    pub teams: Arc<Teams>,
    pub page: Arc<PageLink>,
    pub notifier: Arc<Notifier>,
}

impl LocalEnvironment {
    /// A script names its nodes only as it goes.
    fn workers_for(
        &self,
        plan: &Plan,
        folder: &RunFolder,
        store: &Arc<ArtifactWriter>,
        watcher: &Watcher,
    ) -> std::result::Result<Option<Arc<dyn Workers>>, String> {
        if plan.kind.is_graph() && !has_remote_nodes(plan) {
            return Ok(None);
        }
        let config = Config::load(&self.planner.home).map_err(|problem| problem.to_string())?;
        if config.settings.cluster.is_none() {
            return Ok(None);
        }
        let link = Link::open(&config).map_err(|fault| fault.reason)?;
        Ok(Some(Arc::new(Coordinator::new(link, folder.clone(), store.clone(), watcher.clone()))))
    }
}

impl Environment for LocalEnvironment {
    fn equip(&self, NewWriter { plan, folder, store, watcher, if_missing }: NewWriter<'_>) -> Result<Equipment> {
        let planner = &self.planner;
        let (opened, unavailable) = planner.open_lanes(plan, &Keys::load(&planner.home)?);
        let host = host::open(plan, &planner.home);
        if if_missing == IfMissing::Refuse {
            let missing =
                unavailable.into_iter().take(1).chain(host.clone().err().unwrap_or_default()).collect::<Vec<_>>();
            if !missing.is_empty() {
                return Err(Error::of_problems(missing));
            }
        }
        let daily_cap = Settings::load(&planner.home)?.max_cost_usd_per_day;
        let host = host.unwrap_or_default();
        let fingerprints = host::fingerprints(plan, &planner.knowledge);
        let lanes = Arc::new(RunLanes::default());
        lanes.add(opened);
        let workers = self.workers_for(plan, folder, &store, &watcher);
        let executor = LocalExecutor {
            lanes: lanes.clone(),
            toolbox: Arc::new(RunTools::new(folder.clone(), planner.knowledge.clone(), self.teams.clone())),
            workshop: host.map(|host| Arc::new(Workshop::new(host, folder.clone(), store))),
            watcher,
            evaluation: Default::default(),
        };
        Ok(Equipment {
            executor: Arc::new(executor),
            dispatcher: planner.lanes.dispatcher.clone(),
            batches: lanes.clone(),
            workers,
            lanes,
            binder: Box::new(LiveBinder::new(planner.clone(), plan.clone())),
            fingerprints,
            daily_cap: daily_cap.map(|amount| DailyCap::new(planner.knowledge.accounts.clone(), amount)),
        })
    }

    fn reusable(&self, plan: &Plan) -> Result<Reusable> {
        let mut sources = Sources::default();
        self.planner.add_remaining_sources(&mut sources, &plan.reuse.runs)?;
        Ok(sources.reusable(&plan.reuse))
    }

    fn save_workflow(&self, workflow_id: String, yaml: String) -> Value {
        let saved = self.planner.save_workflow(&SaveArgs { workflow_id, yaml, script: None, expected_sha256: None });
        saved.map_or_else(|error| json!(error), |saved| json!(saved))
    }

    fn watch(&self, folder: &RunFolder, stopped: CancellationToken) -> Option<Arc<Notify>> {
        self.notifier.watch(folder, stopped)
    }

    fn gate_is_open(&self, run_id: &RunId, gate_id: &str) {
        self.page.gate_is_open(run_id, gate_id);
    }
}
