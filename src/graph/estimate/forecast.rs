//! Which steps an earlier run can supply, found by running the real scheduler on its results.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, InputRecord, Outcome, Reach, RunFailure, RunState, StepId};
use atlas_core::step::{Conclusion, Content, Fingerprints, StepSpec, Unprojectable, reach, reuse_keys, scripts};
use atlas_core::workflow::{POST, Product};

use super::imagined::Imagined;
use super::learnt::{Learnt, learn};
use super::weight::weight;
use crate::graph::lowered::Graph;
use crate::graph::walk::Walk;
use crate::javascript::Evaluators;
use crate::step::{Kept, Reusable, Step};
use crate::store::{Artifacts, AtPath, Stored};

/// Lists within lists can have millions of items between them. Past this many, the rest is estimated and not walked.
const ITEMS_WALKED_MAX: usize = 200_000;
/// A script whose inputs are known is run, so that what follows it is known too. Past this many, they are left to the run.
const SCRIPTS_RUN_MAX: usize = 2000;

pub struct Forecast {
    /// At any depth.
    nodes: HashMap<String, NodeForecast>,
    learnt: HashMap<String, Learnt>,
    /// How the run is certain to fail, with no model asked.
    pub failure: Option<(StepId, RunFailure)>,
}

#[derive(Clone, Default)]
pub struct NodeForecast {
    /// The steps that are certain to be taken from an earlier run.
    pub kept: Vec<StepId>,
    /// Whether a whole pass of it is.
    pub is_pass_kept: bool,
    /// The size of the largest output or diff among them.
    pub kept_output_bytes: u64,
    /// How many of its steps are certain to run.
    pub due: u64,
    /// The size of those steps' items together, and of the largest.
    pub due_item_bytes: (u64, u64),
    /// Whether further passes may follow those.
    pub may_start: bool,
    /// The first step that is certain to run, with its inputs.
    first_due: Option<Arc<DueStep>>,
}

/// A step for which no earlier run has a result, with all that it would read.
pub struct DueStep {
    pub id: StepId,
    pub inputs: Vec<InputRecord>,
    pub reach: Reach,
}

/// What follows the steps that are kept.
pub enum Fate<'a> {
    /// Nothing: the node is wholly kept, or skipped.
    Settled,
    /// This step, its own or one within it, is certain to run.
    WillRun(&'a DueStep),
    /// It depends on replies that are not known yet.
    MayRun,
}

impl NodeForecast {
    pub fn fate(&self) -> Fate<'_> {
        match &self.first_due {
            Some(step) => Fate::WillRun(step),
            None if self.may_start => Fate::MayRun,
            None => Fate::Settled,
        }
    }
}

impl Forecast {
    /// Takes the sizes that an earlier run met, for the nodes that `spec_of` gives. What was learnt before stands.
    pub fn learn_from<'a>(
        &mut self,
        state: &RunState,
        artifacts: &Artifacts,
        spec_of: impl Fn(&str) -> Option<&'a StepSpec>,
    ) {
        for (node, learnt) in learn(state, artifacts, spec_of) {
            let known = self.learnt.entry(node).or_insert(learnt);
            // A run that only reused a node has no calls to learn from.
            if known.calls.is_none() {
                *known = Learnt {
                    items: known.items.or(learnt.items),
                    output_bytes: known.output_bytes.or(learnt.output_bytes),
                    ..learnt
                };
            }
        }
    }

    pub(super) fn learnt(&self, node: &str) -> Learnt {
        self.learnt.get(node).copied().unwrap_or_default()
    }

    pub fn of(&self, node: &str) -> &NodeForecast {
        static UNKNOWN: NodeForecast = NodeForecast {
            kept: Vec::new(),
            is_pass_kept: false,
            kept_output_bytes: 0,
            due: 0,
            due_item_bytes: (0, 0),
            may_start: true,
            first_due: None,
        };
        self.nodes.get(node).unwrap_or(&UNKNOWN)
    }
}

/// `given` holds the bytes of what the run starts with. Every result that is counted on is verified.
pub fn forecast(
    graph: &Graph,
    reusable: &Reusable,
    given: &HashMap<Digest, Vec<u8>>,
    baselines: HashMap<String, Baseline>,
    fingerprints: &Fingerprints,
) -> Stored<Forecast> {
    let mut walk = Walk::new(graph);
    let mut world = Imagined::new(given, baselines);
    let mut nodes = HashMap::<String, NodeForecast>::new();
    let evaluators = Evaluators::default();
    let mut scripts_run = 0;
    while walk.items_listed <= ITEMS_WALKED_MAX
        && let Some((ticket, supplied)) = walk.next(&mut world, false)?
    {
        let Step { id, spec, .. } = &ticket.step;
        let projection = match (!reusable.is_empty()).then(|| world.project(spec, &supplied)) {
            Some(Ok(projection)) => Some(projection),
            Some(Err(Unprojectable::Read(error))) => return Err(error),
            Some(Err(Unprojectable::Failure(_))) | None => None,
        };
        let reach = reach(spec, id, &supplied, &world.state, fingerprints);
        let found = projection.as_ref().and_then(|projection| {
            reusable.take(&reuse_keys(spec, projection.key, projection.first_release_key, &reach), id)
        });
        // Only a server can say which of its tools only read, so each is taken for one.
        let is_called_afresh =
            graph.plan.reuse.reads_afresh && spec.work.own_tool().is_some_and(|tool| tool.name != POST);
        let found = found.filter(|_| !is_called_afresh);
        let node = nodes.entry(id.node.clone()).or_default();
        if spec.work.is_script()
            && found.is_none()
            && scripts_run < SCRIPTS_RUN_MAX
            && let Some(task) = world.script_task(spec, &supplied)?
        {
            scripts_run += 1;
            let conclusion = scripts::conclude(
                spec,
                id,
                ticket.step.scope.catch,
                evaluators.evaluate(&task).at(Path::new("the script"))?,
            );
            node.kept_output_bytes = node.kept_output_bytes.max(conclusion.artifact.as_deref().map_or(0, weight));
            if matches!(world.finish(&mut walk, &ticket, conclusion)?, Outcome::Failed { .. }) {
                break;
            }
            continue;
        }
        let Some(Kept { result, artifacts, .. }) = found else {
            node.due += 1;
            let item = supplied.inputs.iter().find(|input| spec.is_item(&input.reference));
            if let Some(Content::Inline(item)) = item.map(|item| &item.content) {
                let (total, largest) = node.due_item_bytes;
                node.due_item_bytes = (total + weight(&item.text), largest.max(weight(&item.text)));
            }
            if node.first_due.is_none() {
                let inputs = projection.map(|projection| projection.inputs).unwrap_or_default();
                let due = Arc::new(DueStep { id: id.clone(), inputs, reach });
                for step in id.ancestors().chain([id.clone()]) {
                    nodes.entry(step.node).or_default().first_due.get_or_insert_with(|| due.clone());
                }
            }
            continue;
        };
        for digest in result.accepted.artifacts() {
            let bytes = artifacts.read(digest)?.len() as u64;
            if [Product::Output, Product::Diff, Product::Files]
                .into_iter()
                .any(|product| result.accepted.product(product) == Some(digest))
            {
                node.kept_output_bytes = node.kept_output_bytes.max(bytes);
            }
            world.stored.insert(digest, artifacts);
        }
        node.kept.push(id.clone());
        world.finish(&mut walk, &ticket, Conclusion::success(result.clone()))?;
    }
    for (id, _) in world.state.finished_steps().filter(|(id, step)| id.item.is_none() && step.result().is_some()) {
        nodes.entry(id.node.clone()).or_default().is_pass_kept = true;
    }
    let is_cut_short = walk.items_listed > ITEMS_WALKED_MAX;
    let unsettled = walk.unsettled();
    for name in graph.all().into_iter().flat_map(|graph| &graph.specs).map(|spec| &spec.name) {
        let mut lineage = name.match_indices('/').map(|(at, _)| &name[..at]).chain([name.as_str()]);
        nodes.entry(name.clone()).or_default().may_start =
            is_cut_short || lineage.any(|outer| unsettled.contains(outer));
    }
    let failure = world.state.fatal_failure().map(|(id, failure)| (id.clone(), failure.clone()));
    Ok(Forecast { learnt: HashMap::new(), nodes, failure })
}
