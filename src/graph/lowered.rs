//! A plan, lowered for running: each of its workflows with its topology, its wiring and its steps' specs.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::step::{StepSpec, Work};
use atlas_core::workflow::{Checked, Plan, ReadSource, Target, Workflow};

use crate::error::Error;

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
    /// By node.
    untrusted: Vec<bool>,
}

impl Graph {
    pub fn new(plan: Plan) -> crate::error::Result<Self> {
        let invalid = |reason| Error::new(Code::InvalidWorkflow, reason, "Validate the workflow, and start a new run.");
        let closing = plan.closing.as_ref().map(|node| StepSpec::alone(&plan, node)).transpose().map_err(invalid)?;
        let plan = Arc::new(plan);
        Ok(Self { closing: closing.map(Arc::new), ..Self::of(&plan, "", &plan.workflow).map_err(invalid)? })
    }

    fn of(plan: &Arc<Plan>, parent: &str, workflow: &Workflow) -> Result<Self, String> {
        let checked = Checked::trusting(workflow.clone())
            .map_err(|problems| problems.first().map(ToString::to_string).unwrap_or_default())?;
        let specs =
            (0..workflow.nodes.len()).map(|index| StepSpec::of_node(plan, parent, &checked, index).map(Arc::new));
        let specs = specs.collect::<Result<Vec<_>, _>>()?;
        let mut children = BTreeMap::new();
        for (index, spec) in specs.iter().enumerate().filter(|(index, _)| workflow.nodes[*index].workflow.is_some()) {
            let child = plan
                .children
                .get(&spec.name)
                .ok_or_else(|| format!("the plan lacks the workflow of `{}`", spec.name))?;
            children.insert(index, Self::of(plan, &spec.name, child)?);
        }
        let parent = parent.to_owned();
        let graph = Self { plan: plan.clone(), parent, checked, specs, children, closing: None, untrusted: Vec::new() };
        Ok(Self { untrusted: graph.find_untrusted(), ..graph })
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

    /// Whether a node's output holds text from a search or a tool, which a model is then warned of.
    pub fn yields_untrusted_text(&self, node: usize) -> bool {
        self.untrusted[node]
    }

    /// The nodes that may end it.
    pub fn endings(&self) -> impl Iterator<Item = usize> {
        let topology = &self.checked.topology;
        (0..self.specs.len()).filter(|&node| {
            let links = &topology.outgoing[node];
            links.is_empty() || links.iter().any(|&link| topology.links[link].to.is_none())
        })
    }

    /// Those that bring such text in, and the scripts that pass it on.
    fn find_untrusted(&self) -> Vec<bool> {
        let brings_it_in = |(node, spec): (usize, &Arc<StepSpec>)| {
            let ends_in_it = |child: &Self| child.endings().any(|inner| child.untrusted[inner]);
            matches!(spec.work, Work::Search(_) | Work::Tool(_)) || self.children.get(&node).is_some_and(ends_in_it)
        };
        let mut untrusted = Vec::from_iter(self.specs.iter().enumerate().map(brings_it_in));
        let passes_it_on = |node: usize, untrusted: &[bool]| {
            let mut reads = self.checked.wiring.reads[node].iter();
            self.specs[node].work.is_script()
                && reads.any(|read| matches!(read.source, ReadSource::Node { producer, .. } if untrusted[producer]))
        };
        while let Some(node) = (0..untrusted.len()).find(|&node| !untrusted[node] && passes_it_on(node, &untrusted)) {
            untrusted[node] = true;
        }
        untrusted
    }

    /// The agents upstream of a node whose files could be collected under this name, nearest first.
    pub fn collectors(&self, reader: usize, name: &str) -> impl Iterator<Item = usize> {
        let topology = &self.checked.topology;
        let is_named = crate::workspace::may_be_collected(self.plan.collect.as_ref(), name);
        let agents = topology
            .order
            .iter()
            .rev()
            .copied()
            .filter(move |&node| is_named && node != reader && self.specs[node].work.is_agent());
        agents.filter(move |&agent| topology.downstream(&[agent])[reader])
    }

    /// The nodes, at any depth, that are shown what this graph knows as `name`, or a part of it.
    pub fn readers(&self, name: &str) -> Vec<&StepSpec> {
        self.readers_and(name, |_| false)
    }

    /// As `readers`, with the nodes whose models could fetch it with a tool.
    pub fn possible_readers(&self, name: &str) -> Vec<&StepSpec> {
        self.readers_and(name, |spec| spec.work.reads_artifacts())
    }

    fn readers_and(&self, name: &str, is_counted: fn(&StepSpec) -> bool) -> Vec<&StepSpec> {
        let is_it = |target: &Target| matches!(target, Target::Given(other) if other == name);
        let readers = self.specs.iter().enumerate().flat_map(|(index, spec)| {
            let is_mapped = spec.for_each.as_ref().is_some_and(|each| is_it(&each.over.target));
            let Some(child) = self.children.get(&index) else {
                let is_shown = self.checked.wiring.reads[index].iter().any(|read| is_it(&read.reference.target));
                return Vec::from_iter((is_shown || is_counted(spec)).then_some(&**spec));
            };
            let passed = spec
                .work
                .passed()
                .iter()
                .filter(|(_, reference)| is_it(&reference.target) || (is_mapped && spec.is_item(reference)));
            passed.flat_map(|(inner, _)| child.readers_and(inner, is_counted)).collect()
        });
        readers.collect()
    }
}
