//! Binding the nodes that a script or team asks for as it goes, by the rules that hold for a workflow's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::step::StepSpec;
use atlas_core::workflow::{Node, Plan, Workflow};
use serde_json::json;

use super::Planner;
use super::blockers::model_faults;
use super::models::bind_models;
use crate::blocking::locked;
use crate::config::Config;
use crate::exec::Lane;
use crate::step::{Binder, Bound};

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

/// `alone` is what `plan_for` made of this node, or of one that binds the same.
pub fn spec_of(alone: &Plan, node: &Node) -> Result<StepSpec, Box<Problem>> {
    let backend = alone.workflow.nodes.first().map_or(node.backend, |bound| bound.backend);
    StepSpec::alone(alone, &Node { backend, ..node.clone() })
        .map_err(|reason| Problem::error(Code::InvalidSchema, Path::default(), reason, "Correct the schema.").into())
}

pub struct LiveBinder {
    planner: Arc<Planner>,
    plan: Arc<Plan>,
    /// By all that decides a binding. Most of a script's calls share one.
    known: Mutex<HashMap<String, Arc<BoundModels>>>,
}

struct BoundModels {
    alone: Plan,
    lanes: Vec<(ModelRef, Arc<Lane>)>,
}

impl LiveBinder {
    pub fn new(planner: Arc<Planner>, plan: Arc<Plan>) -> Self {
        Self { planner, plan, known: Mutex::default() }
    }

    fn bind_afresh(&self, node: &Node, recorded: &BTreeMap<ModelRef, Binding>) -> Result<BoundModels, Box<Problem>> {
        let config = Config::load(&self.planner.home)?;
        let (alone, faults) = plan_for(&self.plan, recorded, &config, node.clone());
        // Without its key a model gets no lane, and its step waits for a resume.
        if let Some(fault) = faults.into_iter().find(|fault| fault.code != Code::MissingKey) {
            return Err(fault.into());
        }
        let (lanes, _) = self.planner.open_lanes(&alone, &config.keys);
        Ok(BoundModels { alone, lanes })
    }
}

impl Binder for LiveBinder {
    fn bind(&self, node: &Node, recorded: &BTreeMap<ModelRef, Binding>) -> Result<Bound, Box<Problem>> {
        let key = json!([
            node.kind,
            node.model,
            node.fallback,
            node.tools,
            node.thinking,
            node.max_output_tokens,
            node.runs_on
        ])
        .to_string();
        let known = locked(&self.known).get(&key).cloned();
        let models = known.map_or_else(|| self.bind_afresh(node, recorded).map(Arc::new), Ok)?;
        locked(&self.known).insert(key, models.clone());
        let bindings = models.alone.models.values().cloned().collect();
        Ok(Bound { spec: spec_of(&models.alone, node)?, bindings, lanes: models.lanes.clone() })
    }
}
