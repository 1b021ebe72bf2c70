//! How far a run has got in one of its workflows, for drawing it.

use std::collections::HashMap;

use atlas_core::run::{Outcome, StepId, StepState};
use atlas_core::workflow::Trigger;
use indexmap::IndexMap;

use super::marks::{Mark, Marks};
use crate::graph::Graph;

pub struct GraphProgress<'a> {
    pub graph: &'a Graph,
    marks: &'a Marks<'a>,
    /// By node, oldest first.
    steps: Vec<Vec<(&'a StepId, &'a StepState)>>,
}

impl<'a> GraphProgress<'a> {
    pub fn of(graph: &'a Graph, marks: &'a Marks<'a>, is_counted: impl Fn(&StepId) -> bool) -> Self {
        let index_of = HashMap::<&str, usize>::from_iter(graph.specs.iter().map(|spec| spec.name.as_str()).zip(0..));
        let mut steps = vec![Vec::new(); graph.specs.len()];
        for (id, step) in &marks.state.steps {
            if let Some(&node) = index_of.get(id.node.as_str()).filter(|_| is_counted(id)) {
                steps[node].push((id, &**step));
            }
        }
        Self { graph, marks, steps }
    }

    pub fn steps(&self, node: usize) -> &[(&'a StepId, &'a StepState)] {
        &self.steps[node]
    }

    /// The newest pass of a node. Of a node that several items run, the worst of their newest passes.
    pub fn telling_step(&self, node: usize) -> Option<(&'a StepId, Mark)> {
        let newest =
            IndexMap::<_, _>::from_iter(self.steps[node].iter().map(|&(id, step)| (id.with_pass(0), (id, step))));
        let marked = newest.into_values().map(|(id, step)| (id, self.marks.mark(id, step)));
        // A list's own mark tells of the failures that it bore.
        let counts = |(id, mark): &(&StepId, Mark)| id.item.is_none() || *mark == Mark::Degraded;
        marked.filter(counts).min_by_key(|(_, mark)| *mark)
    }

    pub fn mark(&self, node: usize) -> Option<Mark> {
        self.telling_step(node).map(|(_, mark)| mark)
    }

    pub fn class(&self, node: usize) -> &'static str {
        let is_skipped = self.marks.state.skips.contains_key(&self.graph.specs[node].name);
        self.mark(node).map_or(if is_skipped { "skipped" } else { "later" }, Mark::class)
    }

    /// Whether a reply, a verdict or a decision has chosen this edge.
    pub fn is_taken(&self, edge: usize) -> bool {
        let link = &self.graph.checked.topology.links[edge];
        let chooses = |(_, step): &(&StepId, &StepState)| match &step.outcome {
            Some(Outcome::Succeeded(result)) => {
                result.accepted.route.iter().any(|route| Trigger::named(route) == link.trigger)
            }
            Some(Outcome::ChangesRequested { .. }) => link.trigger == Trigger::Changes,
            Some(Outcome::SoftFailed { .. }) => link.trigger == Trigger::Failed,
            Some(Outcome::Failed { .. }) | None => false,
        };
        link.from.is_some_and(|node| self.steps[node].iter().any(chooses))
    }
}
