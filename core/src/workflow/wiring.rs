//! What each node waits for, and which pass each of its inputs comes from.
//!
//! Waits join *stages*: a node (by its index), or the end of a loop (after the nodes, by the loop's
//! index). Whatever lies outside a loop waits for the loop's end, never for one of its members.

use fixedbitset::FixedBitSet;
use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graphmap::DiGraphMap;

use super::reference::{Product, Target};
use super::spec::{Node, OnError, Workflow};
use super::topology::Topology;
use super::{ITEM, Reference, node_path};
use crate::problem::{Code, Path, Problem};
use crate::text;

/// One input of a node.
#[derive(Clone, Debug)]
pub struct Read {
    pub reference: Reference,
    pub optional: bool,
    /// False for the array of a `for_each`, whose steps see only their items, and for a diff that is already in an agent's copy.
    pub is_shown: bool,
    /// It names a result that the node's copy may start from.
    pub is_workdir: bool,
    pub source: ReadSource,
    /// Where the author wrote it.
    pub path: Path,
}

impl Read {
    fn new(reference: Reference, path: Path) -> Self {
        Self { reference, optional: false, is_shown: true, is_workdir: false, source: ReadSource::Outside, path }
    }

    /// Whether it names a `for_each` step's own element.
    pub fn is_item(&self, node: &Node) -> bool {
        node.for_each.is_some()
            && self.is_shown
            && matches!(&self.reference.target, Target::Given(name) if name == ITEM)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadSource {
    /// The task, an attachment, or an import with no node of its own.
    Outside,
    Node {
        producer: usize,
        product: Product,
        timing: Timing,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Edges lead from the producer to the reader: this pass's artifact, or none.
    Upstream,
    /// The producer could run beside the reader, so it is waited for: its newest artifact.
    Beside,
    /// The producer runs only after the reader: its newest artifact, from an earlier pass.
    Later,
}

#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// The stages that decide whether this one runs, then the producers that it reads.
    pub stages: Vec<usize>,
    /// How many of `stages` are of the first kind.
    pub deciding: usize,
}

#[derive(Clone, Debug)]
pub struct Wiring {
    pub reads: Vec<Vec<Read>>,
    pub waits: Vec<Waits>,
    /// For each stage, those that wait for it.
    pub waiters: Vec<Vec<usize>>,
}

impl Wiring {
    pub fn build(workflow: &Workflow, topology: &Topology) -> Result<Self, Vec<Problem>> {
        let count = workflow.nodes.len();
        let seen_from = |producer: usize, reader: usize| {
            topology.loops_apart(producer, Some(reader)).last().map_or(producer, |outermost| count + outermost)
        };
        let mut waits = vec![Waits::default(); count + topology.loops.len()];
        let mut upstream = vec![FixedBitSet::with_capacity(count); count];
        for &node in &topology.order {
            for from in topology.forward_into(node).filter_map(|link| topology.links[link].from) {
                waits[node].stages.push(seen_from(from, node));
                upstream[node] = &upstream[node] | &upstream[from];
                upstream[node].insert(from);
            }
            if let Some(inner) = topology.loop_of[node] {
                waits[count + inner].stages.push(node);
            }
        }
        for (inner, one) in topology.loops.iter().enumerate() {
            if let Some(outer) = one.parent {
                waits[count + outer].stages.push(count + inner);
            }
        }
        for waits in waits.iter_mut() {
            waits.deciding = waits.stages.len();
        }

        // Edges alone never wait in a circle, or they would have been found as a loop.
        let mut before = vec![FixedBitSet::with_capacity(waits.len()); waits.len()];
        for stage in toposort(&wait_graph(&waits), None).unwrap_or_default() {
            for &earlier in &waits[stage].stages {
                before[stage] = &before[stage] | &before[earlier];
                before[stage].insert(earlier);
            }
        }

        let keepers = workflow.nodes.iter().enumerate().filter_map(|(index, node)| Some((node.files_name()?, index)));
        let keepers = std::collections::BTreeMap::from_iter(keepers);
        let source_of = |target: &Target| match target {
            Target::Node { id, product } => Some((*topology.index_of.get(id)?, *product)),
            Target::Given(name) => Some((*keepers.get(name)?, Product::Files)),
        };
        let mut reads = Vec::new();
        for (reader, node) in workflow.nodes.iter().enumerate() {
            let mut own = declared_reads(reader, node);
            add_workdir_reads(&mut own, workflow, reader);
            for read in &mut own {
                let Some((producer, product)) = source_of(&read.reference.target) else { continue };
                let timing = if producer == reader || before[producer][reader] {
                    Timing::Later
                } else {
                    waits[reader].stages.push(seen_from(producer, reader));
                    if upstream[reader][producer] { Timing::Upstream } else { Timing::Beside }
                };
                read.source = ReadSource::Node { producer, product, timing };
            }
            reads.push(own);
        }

        let circles = circular_waits(workflow, &waits, &reads, seen_from);
        if !circles.is_empty() {
            return Err(circles);
        }
        let mut waiters = vec![Vec::new(); waits.len()];
        for (stage, own) in waits.iter().enumerate() {
            for &awaited in &own.stages {
                waiters[awaited].push(stage);
            }
        }
        Ok(Self { reads, waits, waiters })
    }
}

/// Each input once, in the order written. One that is on both lists is optional.
fn declared_reads(index: usize, node: &Node) -> Vec<Read> {
    let mut reads = indexmap::IndexMap::<&Reference, Read>::new();
    for (key, references, optional) in
        [("consumes", &node.consumes, false), ("consumes_optional", &node.consumes_optional, true)]
    {
        for (item, reference) in references.iter().enumerate() {
            let path = node_path(index).key(key).index(item);
            reads.entry(reference).or_insert(Read::new(reference.clone(), path)).optional |= optional;
        }
    }
    let passed = node.with.iter().map(|(name, reference)| (reference, node_path(index).key("with").key(name), true));
    let over = node.for_each.iter().map(|each| (&each.over, node_path(index).key("for_each").key("over"), false));
    let filling =
        node.form_sources().map(|(name, from)| (from, node_path(index).key("form").key(name).key("from"), true));
    let identity = node.once_per.iter().map(|reference| (reference, node_path(index).key("once_per"), true));
    for (reference, path, is_shown) in passed.chain(identity).chain(over).chain(filling) {
        reads.entry(reference).or_insert(Read { is_shown, ..Read::new(reference.clone(), path) });
    }
    let mut reads: Vec<Read> = reads.into_values().collect();
    if node.for_each.is_some() && !reads.iter().any(|read| read.is_item(node)) {
        reads.push(Read::new(Reference::given(ITEM), node_path(index).key("for_each")));
    }
    reads
}

/// Starting from an agent's result is reading its diff. Another agent can also go on from one that failed.
fn add_workdir_reads(reads: &mut Vec<Read>, workflow: &Workflow, index: usize) {
    let node = &workflow.nodes[index];
    let mut sources = Vec::new();
    for id in &node.workdir_from {
        sources.push(Reference::product(id, Product::Diff));
        if node.is_agent() && workflow.node(id).is_some_and(|source| source.on_error != OnError::Stop) {
            sources.push(Reference::product(id, Product::PartialDiff));
        }
    }
    let optional = sources.len() > 1;
    for reference in sources {
        let is_asked_for = reads.iter().any(|read| read.reference == reference);
        reads.retain(|read| read.reference != reference);
        let read = Read::new(reference, node_path(index).key("workdir_from"));
        reads.push(Read { optional, is_shown: is_asked_for || !node.is_agent(), is_workdir: true, ..read });
    }
}

fn wait_graph(waits: &[Waits]) -> DiGraphMap<usize, ()> {
    DiGraphMap::from_edges(
        waits.iter().enumerate().flat_map(|(stage, own)| own.stages.iter().map(move |&awaited| (awaited, stage))),
    )
}

fn circular_waits(
    workflow: &Workflow,
    waits: &[Waits],
    reads: &[Vec<Read>],
    seen_from: impl Fn(usize, usize) -> usize,
) -> Vec<Problem> {
    let circles = kosaraju_scc(&wait_graph(waits)).into_iter().filter(|circle| circle.len() > 1);
    let problems = circles.map(|mut circle| {
        circle.sort_unstable();
        let readers = || circle.iter().copied().filter(|&stage| stage < reads.len());
        let closes_it = |reader: usize, read: &Read| {
            matches!(read.source, ReadSource::Node { producer, timing: Timing::Beside | Timing::Upstream, .. }
                if circle.binary_search(&seen_from(producer, reader)).is_ok())
        };
        let culprits = readers().flat_map(|reader| reads[reader].iter().filter(move |read| closes_it(reader, read)));
        let culprit = culprits.max_by_key(|read| matches!(read.source, ReadSource::Node { timing: Timing::Beside, .. }));
        let names = text::list(readers().map(|node| &workflow.nodes[node].id));
        Problem::error(
            Code::CircularWait,
            culprit.map_or_else(|| Path::of("nodes"), |read| read.path.clone()),
            format!("these nodes would wait for each other for ever: {names}"),
            "A node waits for what it consumes. Drop this input, or order the nodes with an edge so that one reads the other's earlier pass.",
        )
    });
    problems.collect()
}
