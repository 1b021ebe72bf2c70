//! Binding the nodes that a script or team asks for as it goes, by the rules that hold for a workflow's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::Event;
use atlas_core::workflow::{Node, Plan, Workflow};

use super::blockers::model_faults;
use super::prepare::bind_models;
use super::start::MissingKeys;
use super::{Service, lock};
use crate::config::Config;
use crate::step::{Binder, RunContext, Scope, StepSpec};

/// A plan of this one node. A model in `known` keeps its binding.
pub fn plan_for(run: &Plan, known: &BTreeMap<ModelRef, Binding>, config: &Config, node: Node) -> (Plan, Vec<Problem>) {
    let workflow = Workflow { nodes: vec![node], ..Workflow::default() };
    let mut plan = Plan { kind: run.kind.clone(), cap: run.cap, given: run.given.clone(), workflow, ..Plan::default() };
    bind_models(&mut plan, config, |model| {
        run.models.get(model).or(known.values().find(|binding| binding.model.is_same(model))).cloned()
    });
    let faults =
        model_faults(&plan, config).into_iter().map(|fault| Problem { path: Path::default(), ..fault }).collect();
    (plan, faults)
}

pub fn spec_of(plan: &Plan, node: Node) -> Result<StepSpec, Box<Problem>> {
    let backend = plan.workflow.nodes.first().map_or(node.backend, |bound| bound.backend);
    StepSpec::unrouted(plan, "", Node { backend, ..node })
        .map_err(|reason| Problem::error(Code::InvalidSchema, Path::default(), reason, "Correct the schema.").into())
}

pub struct LiveBinder {
    service: Arc<Service>,
    plan: Arc<Plan>,
    context: Arc<RunContext>,
    /// By all that decides a binding. Most of a script's calls share one.
    bound: Mutex<HashMap<String, Arc<(Plan, Scope)>>>,
}

impl LiveBinder {
    pub fn new(service: &Arc<Service>, plan: &Arc<Plan>, context: &Arc<RunContext>) -> Self {
        Self { service: service.clone(), plan: plan.clone(), context: context.clone(), bound: Mutex::default() }
    }

    fn bind_afresh(&self, node: Node) -> Result<(Plan, Scope), Box<Problem>> {
        let (config, journal) = (Config::load(&self.service.home)?, &self.context.journal);
        let (plan, faults) = plan_for(&self.plan, &journal.with_state(|state| state.bound.clone()), &config, node);
        // Without its key a model gets no lane, and its step waits for a resume.
        if let Some(fault) = faults.into_iter().find(|fault| fault.code != Code::MissingKey) {
            return Err(fault.into());
        }
        for binding in plan.models.values() {
            let event = Event::ModelBound { binding: binding.clone().into() };
            if let Err(error) = journal.append_if(|state| !state.bound.contains_key(&binding.model), event) {
                self.context.abort(crate::step::Abort::Storage(error));
            }
        }
        let mut scope = Scope::default();
        scope.lanes = self.service.open_lanes(&plan, &config.keys, MissingKeys::StopTheirSteps).unwrap_or_default();
        Ok((plan, scope))
    }
}

impl Binder for LiveBinder {
    fn bind(&self, node: Node) -> Result<(Arc<StepSpec>, Scope), Box<Problem>> {
        let key = serde_json::json!([
            node.kind,
            node.model,
            node.fallback,
            node.tools,
            node.thinking,
            node.max_output_tokens
        ])
        .to_string();
        let known = lock(&self.bound).get(&key).cloned();
        let bound = known.map_or_else(|| self.bind_afresh(node.clone()).map(Arc::new), Ok)?;
        lock(&self.bound).insert(key, bound.clone());
        Ok((spec_of(&bound.0, node)?.into(), bound.1.clone()))
    }
}
