//! A workflow's way of asking for steps, and what can be known about them beforehand.

mod approval;
mod closing;
mod driver;
mod forecast;
mod frame;
mod imagined;
mod items;
mod made_up;
mod outlook;
mod quote;
mod rehearsal;
mod schedule;
mod sizes;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::workflow::{Checked, Plan, Target, Workflow};

use crate::step::StepSpec;

pub use approval::{Approvals, Objection};
pub use closing::{closing_node, recap};
pub use driver::drive;
pub use forecast::{Fate, Forecast, forecast};
pub use items::elements;
pub use made_up::{made_up, made_up_text};
pub use outlook::outlook;
pub use quote::{NodeQuote, quote, quote_once};
pub use rehearsal::{Rehearsal, rehearse};

/// One workflow of a plan, with everything derived from it that scheduling needs.
pub struct Graph {
    pub plan: Arc<Plan>,
    /// The name of the node that runs it. Empty for the root.
    pub parent: String,
    pub checked: Checked,
    /// By node.
    pub specs: Vec<Arc<StepSpec>>,
    /// By the node that runs each.
    pub children: BTreeMap<usize, Graph>,
    /// Writes the `summary`. Only the root has one.
    pub closing: Option<Arc<StepSpec>>,
}

impl Graph {
    pub fn new(plan: Plan) -> Result<Self, String> {
        let closing = plan.closing.clone().map(|node| StepSpec::unrouted(&plan, "", node)).transpose()?.map(Arc::new);
        let plan = Arc::new(plan);
        Ok(Self { closing, ..Self::of(&plan, "", &plan.workflow)? })
    }

    fn of(plan: &Arc<Plan>, parent: &str, workflow: &Workflow) -> Result<Self, String> {
        let checked = Checked::trusting(workflow.clone())
            .map_err(|problems| problems.first().map(ToString::to_string).unwrap_or_default())?;
        let specs =
            (0..workflow.nodes.len()).map(|index| StepSpec::of_node(plan, parent, &checked, index).map(Arc::new));
        let (specs, mut children) = (specs.collect::<Result<Vec<_>, _>>()?, BTreeMap::new());
        for (index, spec) in specs.iter().enumerate().filter(|(_, spec)| spec.node.workflow.is_some()) {
            let child = plan
                .children
                .get(&spec.name)
                .ok_or_else(|| format!("the plan lacks the workflow of `{}`", spec.name))?;
            children.insert(index, Self::of(plan, &spec.name, child)?);
        }
        Ok(Self { plan: plan.clone(), parent: parent.to_owned(), checked, specs, children, closing: None })
    }

    /// This graph, and all within it.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.values().flat_map(Self::all)).collect()
    }

    /// The graph that holds a node, and the node's index there.
    pub fn find(&self, name: &str) -> Option<(&Self, usize)> {
        let index = |id: &str| self.checked.topology.index_of.get(id).copied();
        match name.split_once('/') {
            Some((outer, rest)) => self.children.get(&index(outer)?)?.find(rest),
            None => Some((self, index(name)?)),
        }
    }

    /// The agents upstream of a node whose files could be collected under this name, nearest first.
    pub fn collectors(&self, reader: usize, name: &str) -> impl Iterator<Item = usize> {
        let (topology, is_named) =
            (&self.checked.topology, crate::workspace::may_be_collected(self.plan.collect.as_ref(), name));
        let agents = topology
            .order
            .iter()
            .rev()
            .copied()
            .filter(move |&node| is_named && node != reader && self.specs[node].node.is_agent());
        agents.filter(move |&agent| topology.downstream(&[agent])[reader])
    }

    /// The nodes, at any depth, that are shown what this graph knows as `name`, or a part of it.
    pub fn readers(&self, name: &str) -> Vec<&StepSpec> {
        let is_it = |target: &Target| matches!(target, Target::Given(other) if other == name);
        let readers = self.specs.iter().enumerate().flat_map(|(index, spec)| {
            let is_mapped = spec.node.for_each.as_ref().is_some_and(|each| is_it(&each.over.target));
            let Some(child) = self.children.get(&index) else {
                return Vec::from_iter(
                    self.checked.wiring.reads[index]
                        .iter()
                        .any(|read| is_it(&read.reference.target))
                        .then_some(&**spec),
                );
            };
            let passed = frame::passed(&spec.node).filter(|(_, reference)| {
                is_it(&reference.target) || (is_mapped && frame::is_item(&spec.node, reference))
            });
            passed.flat_map(|(inner, _)| child.readers(&inner)).collect()
        });
        readers.collect()
    }
}
