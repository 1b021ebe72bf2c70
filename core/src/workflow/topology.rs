//! A workflow's shape, by index: its links, and its loops, nested as they are in the graph.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use petgraph::graphmap::DiGraphMap;
use serde_json::Value;

use super::spec::{CHANGES, DEFAULT, EXHAUSTED, Edge, FAILED, OnError, Workflow};
use super::{edge_path, node_path};
use crate::problem::{Code, Path, Problem};
use crate::text;

const LOOP_DEPTH_MAX: usize = 32;

/// What makes a link fire.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trigger {
    Always,
    /// A route value, as `route_key` spells it.
    Value(String),
    Default,
    Failed,
    Exhausted,
    Changes,
}

/// Letter case and surrounding space do not matter in routing.
pub fn route_key(text: &str) -> String {
    text.trim().to_lowercase()
}

impl Trigger {
    pub fn of(edge: &Edge) -> Self {
        edge.when.as_deref().map_or(Self::Always, Self::named)
    }

    pub fn named(when: &str) -> Self {
        match route_key(when).as_str() {
            DEFAULT => Self::Default,
            FAILED => Self::Failed,
            EXHAUSTED => Self::Exhausted,
            CHANGES => Self::Changes,
            key => Self::Value(key.to_owned()),
        }
    }

    /// Whether the reply decides it.
    pub fn is_routed(&self) -> bool {
        matches!(self, Self::Value(_) | Self::Default)
    }

    /// Whether a model's value names this trigger. It can never name a reserved one.
    pub fn takes(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Value(key), Value::String(text)) => *key == route_key(text),
            (Self::Value(key), Value::Bool(flag)) => *key == flag.to_string(),
            (Self::Value(key), Value::Number(number)) => {
                *key == number.to_string() || (number.is_f64() && key.parse().ok() == number.as_f64())
            }
            _ => false,
        }
    }
}

/// An edge, or the run's start leading to an entry.
#[derive(Clone, Debug)]
pub struct Link {
    /// `None` is the start of the run.
    pub from: Option<usize>,
    /// `None` is `END`.
    pub to: Option<usize>,
    pub trigger: Trigger,
    pub feedback: bool,
    /// The loop whose head this link returns to.
    pub back_of: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub head: usize,
    pub parent: Option<usize>,
    /// Includes the members of inner loops.
    pub members: FixedBitSet,
}

/// One way that a node can end, and the links that it fires.
pub struct Way {
    pub trigger: Trigger,
    pub links: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Topology {
    /// The workflow's edges in order, then one link for each entry.
    pub links: Vec<Link>,
    pub incoming: Vec<Vec<usize>>,
    pub outgoing: Vec<Vec<usize>>,
    /// Outer loops come before their inner ones.
    pub loops: Vec<Loop>,
    /// Each node's innermost loop.
    pub loop_of: Vec<Option<usize>>,
    /// Every link but a back link runs forward in this order, and a loop's members stand together.
    pub order: Vec<usize>,
    pub index_of: BTreeMap<String, usize>,
}

impl Topology {
    /// Ids must be unique and edges must name them.
    pub fn build(workflow: &Workflow) -> Result<Self, Vec<Problem>> {
        let count = workflow.nodes.len();
        let index_of: BTreeMap<String, usize> = workflow.nodes.iter().map(|node| node.id.clone()).zip(0..).collect();
        let mut topology = Self {
            links: Vec::new(),
            incoming: vec![Vec::new(); count],
            outgoing: vec![Vec::new(); count],
            loops: Vec::new(),
            loop_of: vec![None; count],
            order: Vec::new(),
            index_of,
        };
        for edge in &workflow.edges {
            let [from, to] = [&edge.from, &edge.to].map(|id| topology.index_of.get(id).copied());
            topology.add(Link { from, to, trigger: Trigger::of(edge), feedback: edge.feedback, back_of: None });
        }
        let entries: Vec<usize> = if workflow.entry.is_empty() {
            (0..count).filter(|&node| topology.incoming[node].is_empty()).collect()
        } else {
            workflow.entry.iter().filter_map(|id| topology.index_of.get(id).copied()).collect()
        };
        for &entry in &entries {
            topology.add(Link {
                from: None,
                to: Some(entry),
                trigger: Trigger::Always,
                feedback: false,
                back_of: None,
            });
        }
        topology.check_reachable(workflow, &entries)?;
        topology.nest(workflow, &(0..count).collect::<Vec<_>>(), None).map_err(|problem| vec![*problem])?;
        Ok(topology)
    }

    fn add(&mut self, link: Link) {
        if let Some(node) = link.from {
            self.outgoing[node].push(self.links.len());
        }
        if let Some(node) = link.to {
            self.incoming[node].push(self.links.len());
        }
        self.links.push(link);
    }

    fn reach(&self, starts: &[usize], may_follow: impl Fn(&Link, usize) -> bool) -> FixedBitSet {
        let mut reached = FixedBitSet::with_capacity(self.outgoing.len());
        let mut stack = starts.to_vec();
        while let Some(node) = stack.pop() {
            if !reached.put(node) {
                let links = self.outgoing[node].iter().map(|&link| &self.links[link]);
                stack.extend(links.filter_map(|link| link.to.filter(|&to| may_follow(link, to))));
            }
        }
        reached
    }

    fn check_reachable(&self, workflow: &Workflow, entries: &[usize]) -> Result<(), Vec<Problem>> {
        if entries.is_empty() && !workflow.nodes.is_empty() {
            let hint =
                format!("Say where to start, as in `entry: {}`.", workflow.nodes.first().map_or("", |node| &node.id));
            return Err(vec![Problem::error(
                Code::NoEntry,
                Path::of("edges"),
                "an edge leads to every node, so none starts the run",
                hint,
            )]);
        }
        let unreachable = self.reach(entries, |_, _| true).zeroes().collect::<Vec<_>>();
        let problems = unreachable.iter().map(|&node| {
            let message = format!("no path leads from an entry to `{}`", workflow.nodes[node].id);
            Problem::error(
                Code::Unreachable,
                node_path(node).key("id"),
                message,
                "Add an edge to it, list it in `entry`, or remove it.",
            )
        });
        if unreachable.is_empty() { Ok(()) } else { Err(problems.collect()) }
    }

    /// Finds the loops among `nodes`; then, with each one's back links set aside, the loops inside it.
    fn nest(&mut self, workflow: &Workflow, nodes: &[usize], parent: Option<usize>) -> Result<(), Box<Problem>> {
        let mut graph = DiGraphMap::<usize, ()>::new();
        for &node in nodes {
            graph.add_node(node);
        }
        for &node in nodes {
            for link in self.outgoing[node].iter().map(|&link| &self.links[link]).filter(|link| link.back_of.is_none())
            {
                if let Some(to) = link.to.filter(|&to| graph.contains_node(to)) {
                    graph.add_edge(node, to, ());
                }
            }
        }
        for mut component in petgraph::algo::kosaraju_scc(&graph).into_iter().rev() {
            if let [node] = component[..]
                && !graph.contains_edge(node, node)
            {
                self.order.push(node);
                continue;
            }
            component.sort_unstable();
            let mut members = FixedBitSet::with_capacity(self.outgoing.len());
            members.extend(component.iter().copied());
            let head = self.find_head(workflow, &members)?;
            if self.enclosing(parent).count() >= LOOP_DEPTH_MAX {
                let message = format!("loops are nested more than {LOOP_DEPTH_MAX} deep");
                return Err(Box::new(Problem::error(
                    Code::TooLarge,
                    node_path(head),
                    message,
                    "Send more of them back to the same node.",
                )));
            }
            let this = Some(self.loops.len());
            for &link in &self.incoming[head] {
                if self.links[link].from.is_some_and(|from| members[from]) {
                    self.links[link].back_of = this;
                }
            }
            for node in members.ones() {
                self.loop_of[node] = this;
            }
            self.loops.push(Loop { head, parent, members });
            self.nest(workflow, &component, this)?;
        }
        Ok(())
    }

    /// The member where the loop is entered; of several, the one that reaches the rest without a `when`.
    fn find_head(&self, workflow: &Workflow, members: &FixedBitSet) -> Result<usize, Box<Problem>> {
        let is_entered = |&node: &usize| {
            self.incoming[node].iter().any(|&link| self.links[link].from.is_none_or(|from| !members[from]))
        };
        let entered: Vec<usize> = members.ones().filter(is_entered).collect();
        let mut heads = entered.iter().filter(|&&node| {
            let reached = self
                .reach(&[node], |link, to| link.trigger == Trigger::Always && link.back_of.is_none() && members[to]);
            entered.iter().all(|&other| reached[other])
        });
        if let (Some(&head), None) = (heads.next(), heads.next()) {
            return Ok(head);
        }
        let names = text::list(entered.iter().map(|&node| &workflow.nodes[node].id));
        let message = format!("a loop is entered at several nodes ({names}), and none is clearly its start");
        let hint = "Lead the edges from outside to one of them. A node can still consume an outside output with no edge from it.";
        Err(Box::new(Problem::error(Code::AmbiguousLoop, self.inner_edge_path(members), message, hint)))
    }

    /// The last edge written inside a loop, which is usually the one that closes it.
    pub fn inner_edge_path(&self, members: &FixedBitSet) -> Path {
        let is_inside = |link: &Link| [link.from, link.to].iter().all(|end| end.is_some_and(|node| members[node]));
        self.links.iter().rposition(is_inside).map_or_else(|| Path::of("edges"), edge_path)
    }

    /// `innermost` and the loops around it, from the inside out.
    pub fn enclosing(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&inner| self.loops[inner].parent)
    }

    /// The loops that hold `node` but not `other`, from the inside out.
    pub fn loops_apart(&self, node: usize, other: Option<usize>) -> impl Iterator<Item = usize> {
        self.enclosing(self.loop_of[node])
            .take_while(move |&one| other.is_none_or(|other| !self.loops[one].members[other]))
    }

    /// The innermost loop that holds both.
    pub fn common_loop(&self, node: usize, other: usize) -> Option<usize> {
        self.enclosing(self.loop_of[node]).find(|&one| self.loops[one].members[other])
    }

    /// The links into `node` that it waits for.
    pub fn forward_into(&self, node: usize) -> impl Iterator<Item = usize> {
        self.incoming[node].iter().copied().filter(|&link| self.links[link].back_of.is_none())
    }

    /// `starts`, and every node that links lead to from them within one pass.
    pub fn downstream(&self, starts: &[usize]) -> FixedBitSet {
        self.reach(starts, |link, _| link.back_of.is_none())
    }

    /// `node`, and every node from which links lead to it within one pass.
    pub fn upstream(&self, node: usize) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(self.incoming.len());
        let mut unvisited = vec![node];
        while let Some(next) = unvisited.pop() {
            if !found.put(next) {
                unvisited.extend(self.forward_into(next).filter_map(|link| self.links[link].from));
            }
        }
        found
    }

    /// Whether a loop can go round again with no person asking for changes.
    pub fn repeats_by_itself(&self, index: usize) -> bool {
        self.repeats_without(index, &[Trigger::Changes])
    }

    /// Whether it can also do so with nothing failing.
    pub fn repeats_by_choice(&self, index: usize) -> bool {
        self.repeats_without(index, &[Trigger::Changes, Trigger::Failed])
    }

    fn repeats_without(&self, index: usize, triggers: &[Trigger]) -> bool {
        let this = &self.loops[index];
        let reached = self.reach(&[this.head], |link, to| !triggers.contains(&link.trigger) && this.members[to]);
        let mut back =
            self.incoming[this.head].iter().map(|&link| &self.links[link]).filter(|link| link.back_of == Some(index));
        back.any(|link| !triggers.contains(&link.trigger) && link.from.is_some_and(|from| reached[from]))
    }

    pub fn entry_links(&self) -> impl Iterator<Item = usize> {
        (0..self.links.len()).filter(|&link| self.links[link].from.is_none())
    }

    /// Every way that `node` can end without ending the run.
    pub fn ways(&self, node: usize, on_error: OnError) -> Vec<Way> {
        let mut groups = BTreeMap::<&Trigger, Vec<usize>>::new();
        for &link in &self.outgoing[node] {
            groups.entry(&self.links[link].trigger).or_default().push(link);
        }
        if !groups.keys().any(|trigger| trigger.is_routed()) {
            groups.entry(&Trigger::Always).or_default();
        }
        groups.retain(|trigger, _| **trigger != Trigger::Failed || on_error == OnError::Branch);
        groups.into_iter().map(|(trigger, links)| Way { trigger: trigger.clone(), links }).collect()
    }
}
