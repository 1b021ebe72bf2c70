//! What a node's steps have in common with each other and with their siblings. A vendor caches only the opening of a
//! prompt, so that goes first.

use std::collections::BTreeSet;

use crate::run::InputRole;
use crate::workflow::{Checked, ITEM, NodeKind, Plan, Read, ReadSource, Reference, Target};

/// Vendors cache nothing under 1,024 tokens.
pub const CACHED_BYTES_MIN: usize = 4096;
/// For fewer calls in a batch, the one that warms the cache at the full price costs more than it saves.
pub const BATCH_READERS_MIN: usize = 3;

#[derive(Debug, Default)]
pub struct Sharing {
    /// The inputs that nodes which run beside it on the same model read too, each with how many read it. The most widely read come first.
    pub with_siblings: Vec<(Reference, usize)>,
    by_item: Vec<Reference>,
    by_pass: Vec<Reference>,
    is_list: bool,
    /// False for a node whose prompts are not cached, which keeps its author's order.
    may_reorder: bool,
    /// The most passes that it can have, if it is in a loop that goes round with no failure and no person.
    pub passes_max: Option<u32>,
}

/// How often an input is another text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variation {
    Never,
    /// With the list or loop that is round the innermost one.
    Seldom,
    EachStep,
}

pub(super) struct Shown<'a> {
    pub reference: &'a Reference,
    pub role: InputRole,
    pub bytes: usize,
}

impl Sharing {
    /// For a node of the workflow that `parent` runs.
    pub fn of(plan: &Plan, parent: &str, checked: &Checked, index: usize) -> Self {
        let Checked { workflow, topology, wiring, .. } = checked;
        let node = &workflow.nodes[index];
        let shown = |is_wanted: &dyn Fn(&Read) -> bool| {
            let reads = wiring.reads[index].iter().filter(|read| read.is_shown && is_wanted(read));
            Vec::from_iter(reads.map(|read| read.reference.clone()))
        };
        let is_made_in_loop = |read: &Read| matches!(read.source, ReadSource::Node { producer, .. } if topology.common_loop(index, producer).is_some());
        let repeats = topology.enclosing(topology.loop_of[index]).any(|round| topology.repeats_by_choice(round));
        Self {
            with_siblings: read_by_siblings(checked, index),
            by_item: match node.for_each {
                Some(_) => shown(&|read| read.is_item(node)),
                None => shown(&|read| differs_by_item(plan, parent, &read.reference)),
            },
            by_pass: shown(&is_made_in_loop),
            is_list: node.for_each.is_some(),
            may_reorder: true,
            passes_max: (repeats && node.for_each.is_none()).then(|| workflow.guards.iterations()),
        }
    }

    pub fn is_constant(&self, reference: &Reference) -> bool {
        !self.by_item.contains(reference) && (self.is_list || !self.by_pass.contains(reference))
    }

    pub(super) fn variation(&self, reference: &Reference, role: InputRole) -> Variation {
        let is_feedback = matches!(role, InputRole::Feedback | InputRole::OwnLastOutput);
        let by_pass = is_feedback || self.by_pass.contains(reference);
        let by_item = self.by_item.contains(reference) || role == InputRole::OwnLastOutput;
        let (by_inner, by_outer) = if self.is_list { (by_item, by_pass) } else { (by_pass, by_item) };
        match (by_inner, by_outer) {
            (true, _) => Variation::EachStep,
            (false, true) => Variation::Seldom,
            (false, false) => Variation::Never,
        }
    }

    /// The order in which to show these inputs, and how many of them go before the prompt. The author's order
    /// stands unless it would keep a large text from being cached.
    pub(super) fn order(&self, inputs: &[Shown<'_>]) -> (Vec<usize>, usize) {
        let is_large = |place: &usize| inputs[*place].bytes >= CACHED_BYTES_MIN;
        let place_of = |(shared, _): &(Reference, usize)| inputs.iter().position(|input| input.reference == shared);
        let leading = Vec::from_iter(self.with_siblings.iter().filter_map(place_of).filter(is_large));
        let mut rest = Vec::from_iter((0..inputs.len()).filter(|place| !leading.contains(place)));
        let variation = |place: &usize| self.variation(inputs[*place].reference, inputs[*place].role);
        let is_held_back = |(at, place): (usize, &usize)| {
            is_large(place) && rest[..at].iter().any(|earlier| variation(earlier) > variation(place))
        };
        if self.may_reorder && rest.iter().enumerate().any(is_held_back) {
            rest.sort_by_key(variation);
        }
        let leading_count = leading.len();
        ([leading, rest].concat(), leading_count)
    }
}

/// Whether the items of a list round the workflow that `parent` runs each have their own.
fn differs_by_item(plan: &Plan, parent: &str, reference: &Reference) -> bool {
    let Some(runner) = plan.node(parent) else { return false };
    let above = parent.rsplit_once('/').map_or("", |(above, _)| above);
    let Target::Given(name) = &reference.target else {
        return runner.for_each.is_some() || differs_by_item(plan, above, reference);
    };
    let passed = runner.with.get(name).unwrap_or(reference);
    let is_own_item = runner.for_each.is_some() && passed.target == Reference::given(ITEM).target;
    is_own_item || differs_by_item(plan, above, passed)
}

fn read_by_siblings(checked: &Checked, index: usize) -> Vec<(Reference, usize)> {
    let Checked { workflow, topology, wiring, .. } = checked;
    // A vendor puts all of this before the prompt, so a difference in it leaves nothing to share.
    let settings = |place: usize| {
        let node = &workflow.nodes[place];
        let may_share = node.kind == NodeKind::Llm && node.for_each.is_none() && node.cache != Some(false);
        may_share.then_some((&node.model, &node.system, &node.tools, &node.output_schema, node.thinking))
    };
    let causes = |place: usize| {
        let links = topology.incoming[place].iter().map(|&link| &topology.links[link]);
        let mut causes = Vec::from_iter(links.map(|link| (link.from, &link.trigger)));
        causes.sort_by_key(|(from, _)| *from);
        causes
    };
    let Some(own) = settings(index) else { return Vec::new() };
    let neighbours: Vec<usize> = match topology.incoming[index].first().and_then(|&link| topology.links[link].from) {
        Some(source) => topology.outgoing[source].iter().filter_map(|&link| topology.links[link].to).collect(),
        None => topology.entry_links().filter_map(|link| topology.links[link].to).collect(),
    };
    let own_causes = causes(index);
    let is_sibling = |place: &usize| settings(*place) == Some(own) && causes(*place) == own_causes;
    let siblings = BTreeSet::from_iter(neighbours.into_iter().filter(is_sibling));
    let reads = |place: usize| wiring.reads[place].iter().filter(|read| read.is_shown).map(|read| &read.reference);
    let readers =
        |reference: &Reference| siblings.iter().filter(|&&place| reads(place).any(|one| one == reference)).count();
    let mut shared = Vec::from_iter(reads(index).map(|reference| (reference.clone(), readers(reference))));
    shared.retain(|(_, count)| *count > 1);
    shared.sort_by_key(|(reference, count)| (std::cmp::Reverse(*count), reference.to_string()));
    shared
}
