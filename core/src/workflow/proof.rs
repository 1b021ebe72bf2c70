//! Proving inputs: each is always there, may be missing, or can never be there.
//!
//! Facts about a pass (a node ran, succeeded, failed, took a route) flow along the links as bit sets.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet as Facts;

use super::reference::Product;
use super::spec::{OnError, Workflow};
use super::topology::{Topology, Trigger, Way};
use super::wiring::{Read, ReadSource, Timing, Wiring};
use crate::problem::{Code, Problem};

pub fn check(workflow: &Workflow, topology: &Topology, wiring: &Wiring, problems: &mut Vec<Problem>) {
    let proof = Proof::new(workflow, topology);
    let imported: BTreeSet<_> = workflow.imports().map(|import| &import.name.target).collect();
    for (reader, reads) in wiring.reads.iter().enumerate() {
        let own = reads.iter().filter(|read| !imported.contains(&read.reference.target));
        let (sources, others): (Vec<&Read>, Vec<&Read>) = own.partition(|read| read.is_workdir);
        problems.extend(others.into_iter().filter_map(|read| proof.judge(reader, read)));
        // One result to start from is enough.
        let faults: Option<Vec<Problem>> = sources.into_iter().map(|read| proof.judge(reader, read)).collect();
        problems.extend(faults.into_iter().flatten().take(1));
    }
}

const FACTS_PER_NODE: usize = 3;

fn ran(node: usize) -> usize {
    FACTS_PER_NODE * node
}

fn succeeded(node: usize) -> usize {
    ran(node) + 1
}

/// For a gate: changes were requested.
fn failed(node: usize) -> usize {
    ran(node) + 2
}

struct Proof<'a> {
    workflow: &'a Workflow,
    topology: &'a Topology,
    ways: Vec<Vec<Way>>,
    /// For each link, the first of the links that fire together with it.
    leader: Vec<usize>,
    /// What the links of one way ensure together, by leader and scope. Fan-outs ask once per link.
    together: BTreeMap<(usize, Option<usize>), Facts>,
    /// For each loop, all facts about its members.
    inside: Vec<Facts>,
    /// What is bound to happen once a node runs.
    ensured: Vec<Facts>,
    /// What must have happened for a node to run.
    necessary: Vec<Facts>,
    /// What has happened or is bound to, whenever a node runs.
    sure: Vec<Facts>,
}

impl<'a> Proof<'a> {
    fn new(workflow: &'a Workflow, topology: &'a Topology) -> Self {
        let count = workflow.nodes.len();
        let none = Facts::with_capacity(FACTS_PER_NODE * count + topology.links.len());
        let ways: Vec<Vec<Way>> = (0..count).map(|node| topology.ways(node, workflow.nodes[node].on_error)).collect();
        let mut leader: Vec<usize> = (0..topology.links.len()).collect();
        let entries: Vec<usize> = topology.entry_links().collect();
        for group in ways.iter().flatten().map(|way| &way.links).chain([&entries]) {
            for &link in group.iter() {
                leader[link] = group[0];
            }
        }
        let inside = topology.loops.iter().map(|one| {
            let mut facts = none.clone();
            facts.extend(one.members.ones().flat_map(|node| [ran(node), succeeded(node), failed(node)]));
            facts
        });
        let blank = vec![none.clone(); count];
        let ensured = blank.clone();
        let necessary = blank.clone();
        let sure = blank;
        let inside = inside.collect();
        let together = BTreeMap::new();
        let mut proof = Self { workflow, topology, ways, leader, together, inside, ensured, necessary, sure };
        for &node in topology.order.iter().rev() {
            proof.ensured[node] = proof.work_out_ensured(node);
        }
        for &node in &topology.order {
            (proof.necessary[node], proof.sure[node]) = proof.work_out_known(node);
        }
        proof
    }

    fn none(&self) -> Facts {
        Facts::with_capacity(FACTS_PER_NODE * self.ways.len() + self.topology.links.len())
    }

    /// The fact that a routed link's value was chosen.
    fn chose(&self, link: usize) -> usize {
        FACTS_PER_NODE * self.ways.len() + self.leader[link]
    }

    fn work_out_ensured(&self, node: usize) -> Facts {
        let by_way = self.ways[node].iter().map(|way| {
            let mut facts = self.none();
            for &link in &way.links {
                facts.union_with(&self.ensured_by(link));
            }
            facts
        });
        let mut facts = by_way.reduce(|all, one| &all & &one).unwrap_or_else(|| self.none());
        facts.insert(ran(node));
        facts.set(succeeded(node), self.workflow.nodes[node].other_product().is_none());
        facts
    }

    fn ensured_by(&self, link: usize) -> Facts {
        let link = &self.topology.links[link];
        let Some(to) = link.to else { return self.none() };
        if let Some(index) = link.back_of {
            // This is not the last pass, so it takes nothing away from what follows the loop.
            let mut outside = self.inside[index].clone();
            outside.toggle_range(..);
            return outside;
        }
        // A link into a loop's side fires on the first pass only, so it promises nothing for the rest.
        let is_side_entry = self.topology.loops_apart(to, link.from).any(|one| self.topology.loops[one].head != to);
        if is_side_entry { self.none() } else { self.ensured[to].clone() }
    }

    /// Inside a loop, only what holds for the current pass.
    fn within(&self, mut facts: Facts, scope: Option<usize>) -> Facts {
        if let Some(index) = scope {
            facts.intersect_with(&self.inside[index]);
        }
        facts
    }

    fn work_out_known(&mut self, node: usize) -> (Facts, Facts) {
        let topology = self.topology;
        // A head can also be reached by a back link, after the loop was entered anywhere.
        let links: Vec<usize> =
            match topology.loop_of[node].map(|index| &topology.loops[index]).filter(|one| one.head == node) {
                Some(one) => (one.members.ones().flat_map(|member| topology.forward_into(member)))
                    .filter(|&link| topology.links[link].from.is_none_or(|from| !one.members[from]))
                    .collect(),
                None => topology.forward_into(node).collect(),
            };
        let known = links.into_iter().map(|link| self.known_when_fired(link));
        let both = known.reduce(|all, one| (&all.0 & &one.0, &all.1 & &one.1));
        let (mut necessary, mut sure) = both.unwrap_or_else(|| (self.none(), self.none()));
        necessary.insert(ran(node));
        sure.union_with(&self.within(self.ensured[node].clone(), topology.loop_of[node]));
        (necessary, sure)
    }

    fn known_when_fired(&mut self, index: usize) -> (Facts, Facts) {
        let topology = self.topology;
        let link = &topology.links[index];
        let mut necessary = self.none();
        let mut sure = self.none();
        if let Some(from) = link.from {
            necessary.union_with(&self.necessary[from]);
            let on_error = self.workflow.nodes[from].on_error;
            match link.trigger {
                Trigger::Value(_) | Trigger::Default => necessary.extend([succeeded(from), self.chose(index)]),
                Trigger::Failed | Trigger::Changes => necessary.insert(failed(from)),
                Trigger::Always if on_error != OnError::Continue => necessary.insert(succeeded(from)),
                Trigger::Always | Trigger::Exhausted => {}
            }
            sure = &necessary | &self.sure[from];
        }
        // `__exhausted__` may fire in a sibling's place.
        let is_exhausted = |way: &Way| way.trigger == Trigger::Exhausted;
        if link.trigger == Trigger::Exhausted || !link.from.is_some_and(|from| self.ways[from].iter().any(is_exhausted))
        {
            let scope = link.from.zip(link.to).and_then(|(from, to)| topology.common_loop(from, to));
            let key = (self.leader[index], scope);
            if !self.together.contains_key(&key) {
                self.together.insert(key, self.ensured_together(key.0, scope));
            }
            sure.union_with(&self.together[&key]);
        }
        (necessary, sure)
    }

    fn ensured_together(&self, leader: usize, scope: Option<usize>) -> Facts {
        let mut facts = self.none();
        for (index, link) in self.topology.links.iter().enumerate() {
            if self.leader[index] == leader && link.back_of.is_none() {
                let shared = link.from.zip(link.to).and_then(|(from, to)| self.topology.common_loop(from, to));
                // Inner loops have the higher indices. An exit that the asking link does not share may be dropped.
                facts.union_with(&self.within(self.ensured_by(index), scope.max(shared)));
            }
        }
        facts
    }

    /// A node outside any loop that would have to end two ways for both sets of facts to hold.
    fn contradiction(&self, one: &Facts, other: &Facts) -> Option<usize> {
        let both = one | other;
        (0..self.ways.len()).filter(|&node| self.topology.loop_of[node].is_none()).find(|&node| {
            let chosen = self.ways[node].iter().filter(|way| way.trigger.is_routed() && both[self.chose(way.links[0])]);
            (both[succeeded(node)] && both[failed(node)]) || (chosen.count() > 1 && self.has_single_route(node))
        })
    }

    /// Whether the schema rules out a list of route values.
    fn has_single_route(&self, node: usize) -> bool {
        !self.workflow.nodes[node].uses_model()
            || self.workflow.nodes[node].route_schema().is_some_and(|schema| {
                schema["type"].as_str().is_some_and(|name| name != "array")
                    || schema["enum"].as_array().is_some_and(|values| !values.iter().any(|value| value.is_array()))
            })
    }

    fn judge(&self, reader: usize, read: &Read) -> Option<Problem> {
        let ReadSource::Node { producer, product, timing } = read.source else { return None };
        let (wanted, opposite) = match product.principal() {
            Product::Output => (succeeded(producer), failed(producer)),
            other if self.workflow.nodes[producer].other_product() == Some(other) => {
                (failed(producer), succeeded(producer))
            }
            _ => return None,
        };
        let name = &read.reference.target;
        let id = &self.workflow.nodes[reader].id;
        let never = |message: String, hint: &str| {
            Some(Problem::error(Code::InputNeverAvailable, read.path.clone(), message, hint))
        };
        let make_optional = "Move it to `consumes_optional`; the model is then told when it is absent.";

        if timing == Timing::Later {
            if self.topology.common_loop(reader, producer).is_none() {
                return never(
                    format!("`{name}` is produced only after `{id}` has run"),
                    "Remove it, or change the edges so that its producer comes first.",
                );
            }
            let always_runs = || self.topology.entry_links().any(|link| self.ensured_by(link)[ran(reader)]);
            if !read.optional && (self.necessary[producer][ran(reader)] || always_runs()) {
                let hint = format!("{make_optional} A loop's head is shown what sent it back without asking.");
                return never(format!("`{name}` does not exist yet on the first pass of `{id}`"), &hint);
            }
        } else if self.sure[reader][wanted] {
            return None;
        } else {
            let mut needs = self.necessary[producer].clone();
            needs.insert(wanted);
            let this_pass_only = timing == Timing::Upstream && self.necessary[reader][opposite];
            if let Some(decider) =
                self.contradiction(&self.necessary[reader], &needs).or(this_pass_only.then_some(producer))
            {
                let message = format!(
                    "`{name}` is never there when `{id}` runs: they follow different outcomes of `{}`",
                    self.workflow.nodes[decider].id
                );
                return never(message, "Remove it, or consume it in a node where the branches join.");
            }
        }
        let message = format!("`{name}` may be missing when `{id}` runs, which would fail the run");
        (!read.optional).then(|| Problem::warning(Code::InputMayBeMissing, read.path.clone(), message, make_optional))
    }
}
