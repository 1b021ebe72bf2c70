//! Binding a plan's models, and connecting to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::{Path, Problem};
use atlas_core::run::RunState;
use atlas_core::text::{self, non_blank};
use atlas_core::workflow::{Backend, Node, NodeKind, Plan};

use super::{Planner, host, remote};
use crate::config::{Config, Connected, Keys, MOVED_FIX, Unavailable, connect};
use crate::error::{Error, Result};
use crate::exec::Lane;

pub(super) fn bind(config: &Config, node: &Node, model: &ModelRef) -> std::result::Result<Binding, Unavailable> {
    if node.kind == NodeKind::Search || node.searcher().as_ref() == Some(model) {
        config.bind_search(model)
    } else {
        config.bind(model)
    }
}

/// Leaves out a model that cannot be bound; `blockers` says why.
pub(super) fn bind_models(plan: &mut Plan, config: &Config, known: impl Fn(&ModelRef) -> Option<Binding>) {
    for (_, node) in plan.nodes_mut().filter(|(_, node)| node.searcher().is_some()) {
        node.backend = config.web_backend([Backend::Tavily, Backend::Searxng]);
    }
    let models: BTreeMap<ModelRef, &Node> = plan
        .nodes()
        .flat_map(|placed| {
            placed.node.chain().cloned().chain(placed.node.searcher()).map(move |model| (model, placed.node))
        })
        .collect();
    let bound = |(model, node)| Some((known(&model).or_else(|| bind(config, node, &model).ok())?, model));
    plan.models = models.into_iter().filter_map(bound).map(|(binding, model)| (model, binding)).collect();
}

pub fn chosen_model(model: &Option<String>, config: &Config) -> Result<Option<ModelRef>> {
    let chosen = non_blank(model).map(str::parse).transpose();
    chosen.map_err(|reason: String| {
        Error::argument(reason, format!("Ready models: {}.", text::list(config.ready_models())))
    })
}

impl Planner {
    /// The knowledge base is the one provider that is not a module.
    fn connect(&self, binding: &Binding, keys: &Keys) -> std::result::Result<Connected, Unavailable> {
        if binding.is_knowledge() {
            return Ok(Connected { provider: self.knowledge.clone(), identity: binding.model.to_string() });
        }
        connect(binding, keys, &self.home)
    }

    /// A lane for each model that can be called, and what is wrong with each of the rest.
    pub fn open_lanes(&self, plan: &Plan, keys: &Keys) -> (Vec<(ModelRef, Arc<Lane>)>, Vec<Problem>) {
        let mut lanes = Vec::new();
        let mut unavailable = Vec::new();
        for binding in plan.models.values() {
            let mut connected = self.connect(binding, keys).map(|connected| (binding.clone(), connected));
            // A script may yet call the same model here.
            if remote::is_only_on_workers(plan, &binding.model) && (plan.kind.is_graph() || connected.is_err()) {
                connected = Ok(remote::on_workers(binding));
            }
            match connected {
                Ok((binding, connected)) => {
                    lanes.push((binding.model.clone(), self.lanes.open(&binding, connected, Some(&self.home))))
                }
                Err(fault) => unavailable.push(fault.at(Path::default())),
            }
        }
        unavailable.dedup();
        (lanes, unavailable)
    }

    /// A retry would call the old address again, and fail as before, though the owner has mended it.
    pub fn check_same_set_up(&self, plan: &Plan, state: &RunState) -> Result<()> {
        let config = Config::load(&self.home)?;
        let unfinished = state.steps.values().filter(|step| step.result().is_none());
        let failed: BTreeSet<&ModelRef> = unfinished.filter_map(|step| step.attempts.last()?.model()).collect();
        for then in failed.into_iter().filter_map(|model| plan.models.get(model).or(state.bound.get(model))) {
            let Ok(now) = config.bind(&then.model) else { continue };
            if now.endpoint.destination() != then.endpoint.destination() || now.key_variable != then.key_variable {
                let message = format!(
                    "the address or the key's variable of {} has changed since the run began",
                    then.model.provider
                );
                return Err(Error::argument(message, MOVED_FIX));
            }
        }
        Ok(())
    }

    /// The keys and permissions that this process lacks for a plan.
    pub fn missing_to_run(&self, plan: &Plan) -> Vec<Problem> {
        let mut missing = match Keys::load(&self.home) {
            Ok(keys) => self.open_lanes(plan, &keys).1,
            Err(problem) => vec![*problem],
        };
        missing.extend(host::open(plan, &self.home).err().unwrap_or_default());
        missing
    }
}
