//! Which steps an earlier run can supply, found by running the real scheduler on its results.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, InputRecord, Outcome, StepId};
use atlas_core::workflow::Product;

use super::Graph;
use super::imagined::Imagined;
use super::walk::{Walk, World};
use crate::step::{Kept, Reusable, Unprojectable, project};
use crate::store::Stored;

/// By node, at any depth.
pub struct Forecast(HashMap<String, NodeForecast>);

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
    /// Whether further passes may follow those.
    pub may_start: bool,
    /// The first step that is certain to run, with its inputs.
    first_due: Option<(StepId, Vec<InputRecord>)>,
}

/// What follows the steps that are kept.
pub enum Fate<'a> {
    /// Nothing: the node is wholly kept, or skipped.
    Settled,
    /// This step, its own or one within it, starts with these inputs, and no earlier run has its result.
    WillRun(&'a StepId, &'a [InputRecord]),
    /// It depends on replies that are not known yet.
    MayRun,
}

impl NodeForecast {
    pub fn fate(&self) -> Fate<'_> {
        match &self.first_due {
            Some((step, inputs)) => Fate::WillRun(step, inputs),
            None if self.may_start => Fate::MayRun,
            None => Fate::Settled,
        }
    }
}

impl Forecast {
    pub fn of(&self, node: &str) -> &NodeForecast {
        static UNKNOWN: NodeForecast = NodeForecast {
            kept: Vec::new(),
            is_pass_kept: false,
            kept_output_bytes: 0,
            due: 0,
            may_start: true,
            first_due: None,
        };
        self.0.get(node).unwrap_or(&UNKNOWN)
    }
}

/// `given` holds the bytes of what the run starts with. Every result that is counted on is verified.
pub fn forecast(
    graph: &Graph,
    reusable: &Reusable,
    given: &HashMap<Digest, Vec<u8>>,
    baselines: HashMap<String, Baseline>,
) -> Stored<Forecast> {
    let (mut walk, mut world) = (Walk::new(graph), Imagined::new(given, baselines));
    let mut nodes = HashMap::<String, NodeForecast>::new();
    while let Some((ticket, supplied)) = walk.next(&mut world, true)? {
        let projection =
            match (!reusable.is_empty()).then(|| project(&ticket.spec, &supplied, |digest| world.read(digest))) {
                Some(Ok(projection)) => Some(projection),
                Some(Err(Unprojectable::Store(error))) => return Err(error),
                Some(Err(Unprojectable::Failure(_))) | None => None,
            };
        let found = projection.as_ref().and_then(|projection| reusable.take(projection.key, &ticket.id));
        let node = nodes.entry(ticket.id.node.clone()).or_default();
        let Some(Kept { result, artifacts, .. }) = found else {
            node.due += 1;
            let inputs = projection.map(|projection| projection.inputs).unwrap_or_default();
            for name in [ticket.id.clone()].into_iter().chain(ticket.id.ancestors()).map(|step| step.node) {
                nodes.entry(name).or_default().first_due.get_or_insert_with(|| (ticket.id.clone(), inputs.clone()));
            }
            continue;
        };
        for digest in result.accepted.artifacts() {
            let bytes = artifacts.read(digest)?.len() as u64;
            if [Product::Output, Product::Diff]
                .into_iter()
                .any(|product| result.accepted.product(product) == Some(digest))
            {
                node.kept_output_bytes = node.kept_output_bytes.max(bytes);
            }
            world.stored.insert(digest, artifacts);
        }
        node.kept.push(ticket.id.clone());
        world.finish(&mut walk, &ticket, Outcome::Succeeded(result.clone()))?;
    }
    for (id, _) in world.state.finished_steps().filter(|(id, step)| id.item.is_none() && step.result().is_some()) {
        nodes.entry(id.node.clone()).or_default().is_pass_kept = true;
    }
    let unsettled = walk.unsettled();
    for name in graph.all().into_iter().flat_map(|graph| &graph.specs).map(|spec| &spec.name) {
        let mut lineage = name.match_indices('/').map(|(at, _)| &name[..at]).chain([name.as_str()]);
        nodes.entry(name.clone()).or_default().may_start = lineage.any(|outer| unsettled.contains(outer));
    }
    Ok(Forecast(nodes))
}
