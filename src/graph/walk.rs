//! Walking a plan: a scheduler for each execution of a workflow, and a list for each `for_each`.
//!
//! It has no clock and starts nothing. A run, a forecast and a rehearsal each take the steps that are due, and say how
//! they ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Accepted, Event, FailedCode, Outcome, REASON_CHARS_MAX, RunFailure, RunState, StepId};
use atlas_core::text::clip;
use atlas_core::workflow::{Node, NodeKind, OnError, Product};

use super::Graph;
use super::frame::{Frame, supplied};
use super::items::{Items, check_size, embed};
use super::schedule::{Decision, Ended, Schedule};
use crate::step::{Catch, Input, Scope, StepSpec, Supplied, error_text};
use crate::store::{StoreError, Stored};

/// The ledger and artifacts of a run, real or imagined.
pub trait World {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T;
    fn record(&mut self, event: Event) -> Stored<()>;
    fn read(&self, digest: Digest) -> Stored<Vec<u8>>;
    fn put(&mut self, bytes: Vec<u8>) -> Stored<Digest>;
    /// How many of a node's items to take.
    fn items_max(&self) -> usize;

    fn outcome(&self, step: &StepId) -> Option<Outcome> {
        self.with_state(|state| state.steps.get(step)?.outcome.clone())
    }
}

/// Why a group cannot begin or give its output.
pub enum Unmet {
    Failure(RunFailure),
    Store(StoreError),
}

impl Unmet {
    pub fn new(code: FailedCode, reason: impl Into<String>) -> Self {
        Self::Failure(RunFailure::new(code, reason))
    }
}

impl From<StoreError> for Unmet {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::ArtifactDamaged { .. } => Self::new(FailedCode::ArtifactDamaged, error.to_string()),
            error => Self::Store(error),
        }
    }
}

/// A step, and the group that waits for it.
#[derive(Clone)]
pub struct Ticket {
    pub id: StepId,
    pub spec: Arc<StepSpec>,
    pub scope: Scope,
    group: usize,
    node: usize,
}

const ROOT: usize = 0;

struct Group<'g> {
    /// `None` for the root.
    own: Option<Ticket>,
    /// That of its steps.
    scope: Scope,
    work: Work<'g>,
    /// Its steps that have begun and not ended.
    open: usize,
    /// The steps at any depth within it that are running. A gate is not.
    busy: usize,
    /// Once set, nothing more begins in it.
    failure: Option<RunFailure>,
}

enum Work<'g> {
    Workflow(Frame<'g>, Schedule<'g>),
    Items { graph: &'g Graph, items: Items, failures: u32 },
}

pub struct Walk<'g> {
    groups: BTreeMap<usize, Group<'g>>,
    groups_opened: usize,
    /// Groups in which something may be able to happen.
    stirred: VecDeque<usize>,
    /// Groups with items that have not begun. They take turns.
    with_items: VecDeque<usize>,
    /// A node that one failed item fails, whatever its `max_failures`. A rehearsal has too few items to pass that.
    pub intolerant: Option<&'g str>,
}

impl<'g> Walk<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let mut walk = Self {
            groups: BTreeMap::new(),
            groups_opened: 0,
            stirred: VecDeque::new(),
            with_items: VecDeque::new(),
            intolerant: None,
        };
        walk.open(None, Scope::default(), Work::Workflow(Frame::root(graph), Schedule::new(&graph.checked)));
        walk
    }

    /// The next step that can begin. Steps that the world has already finished are passed over.
    pub fn next(&mut self, world: &mut impl World, may_begin_item: bool) -> Stored<Option<(Ticket, Supplied)>> {
        loop {
            let begun = if let Some(key) = self.stirred.pop_front() {
                self.advance(key, world)?
            } else if let Some(key) = self.with_items.pop_front_if(|_| may_begin_item) {
                self.next_item(key)
            } else {
                return Ok(None);
            };
            if let Some(due) =
                begun.map(|(graph, ticket, inputs)| self.begin(graph, ticket, inputs, world)).transpose()?.flatten()
            {
                return Ok(Some(due));
            }
        }
    }

    /// Says how a step that `next` gave has ended. The world must already hold that.
    pub fn settle(&mut self, ticket: &Ticket, outcome: &Outcome) {
        self.count_busy(ticket, -1);
        self.absorb(ticket, outcome);
    }

    /// Once everything has settled: the steps that ended the graph.
    pub fn last_steps(&self) -> Option<Vec<StepId>> {
        let Work::Workflow(frame, schedule) = &self.groups.get(&ROOT)?.work else { return None };
        Some(schedule.last_steps()?.into_iter().map(|(node, pass)| frame.step_id(node, pass)).collect())
    }

    /// The names of the nodes that may yet begin another pass.
    pub fn unsettled(&self) -> BTreeSet<&'g str> {
        let mut names = BTreeSet::new();
        for group in self.groups.values() {
            if let Work::Workflow(Frame { graph, .. }, schedule) = &group.work {
                names.extend(
                    graph
                        .specs
                        .iter()
                        .enumerate()
                        .filter(|(node, _)| schedule.may_start(*node))
                        .map(|(_, spec)| spec.name.as_str()),
                );
            }
        }
        names
    }

    fn open(&mut self, own: Option<Ticket>, scope: Scope, work: Work<'g>) {
        let key = self.groups_opened;
        self.groups_opened += 1;
        self.with_items.extend(matches!(work, Work::Items { .. }).then_some(key));
        self.groups.insert(key, Group { own, scope, work, open: 0, busy: 0, failure: None });
        self.stirred.push_back(key);
    }

    /// A group and those round it, as far as they are still there.
    fn lineage(&self, key: usize) -> Vec<usize> {
        std::iter::successors(Some(key), |key| Some(self.groups.get(key)?.own.as_ref()?.group)).collect()
    }

    fn has_failed(&self, key: usize) -> bool {
        self.lineage(key).iter().any(|key| self.groups.get(key).is_none_or(|group| group.failure.is_some()))
    }

    fn count_busy(&mut self, ticket: &Ticket, change: isize) {
        for key in self.lineage(ticket.group).into_iter().filter(|_| ticket.spec.node.kind != NodeKind::Human) {
            let Some(group) = self.groups.get_mut(&key) else { continue };
            group.busy = group.busy.saturating_add_signed(change);
            self.stirred.extend(group.failure.is_some().then_some(key));
        }
    }

    fn next_item(&mut self, key: usize) -> Option<(&'g Graph, Ticket, Vec<Input>)> {
        let has_failed = self.has_failed(key);
        let Group { own: Some(own), scope, work: Work::Items { graph, items, .. }, .. } =
            self.groups.get_mut(&key).filter(|_| !has_failed)?
        else {
            return None;
        };
        let (index, inputs) = items.next(&own.spec.node)?;
        self.with_items.push_back(key);
        Some((graph, Ticket { id: own.id.with_item(index), scope: scope.clone(), group: key, ..own.clone() }, inputs))
    }

    /// Takes one decision in a group, or closes it.
    fn advance(&mut self, key: usize, world: &mut impl World) -> Stored<Option<(&'g Graph, Ticket, Vec<Input>)>> {
        let has_failed = self.has_failed(key);
        let Some(group) = self.groups.get_mut(&key) else { return Ok(None) };
        let (decision, is_over) = match &mut group.work {
            _ if has_failed => (None, group.failure.is_some() && group.busy == 0),
            Work::Workflow(_, schedule) => (schedule.next_decision(), group.open == 0),
            Work::Items { items, .. } => (None, group.open == 0 && items.have_all_begun()),
        };
        let (Some(decision), Work::Workflow(frame, _)) = (decision, &group.work) else {
            return if is_over && key != ROOT { self.close(key, world).map(|()| None) } else { Ok(None) };
        };
        self.stirred.push_front(key);
        let graph = frame.graph;
        let ticket = |node: usize, pass| Ticket {
            id: frame.step_id(node, pass),
            spec: graph.specs[node].clone(),
            scope: group.scope.clone(),
            group: key,
            node,
        };
        match decision {
            Decision::Start(start) => {
                return Ok(Some((
                    graph,
                    ticket(start.node, start.pass),
                    world.with_state(|state| frame.inputs(&start, state)),
                )));
            }
            Decision::Skip { node } => world.record(Event::NodeSkipped { node: graph.specs[node].name.clone() })?,
            Decision::OverLimit { node, pass } => {
                let (ticket, limit) = (ticket(node, pass), graph.checked.workflow.guards.iterations());
                let reason = format!(
                    "`{}` has run {limit} times, which is guards.max_iterations, and was sent round again",
                    ticket.id.node
                );
                let failure = RunFailure::new(FailedCode::MaxIterations, reason);
                // The node's own `on_error` could send it round once more, so it has no say.
                if world.outcome(&ticket.id).is_none() {
                    let outcome = failed(&ticket, failure.clone(), ticket.scope.catches(&failure), world)?;
                    world.record(Event::StepFinished { step: ticket.id, outcome })?;
                }
                group.failure = ticket.scope.catches(&failure).then_some(failure);
                group.open += 1;
            }
        }
        Ok(None)
    }

    fn begin(
        &mut self,
        graph: &'g Graph,
        ticket: Ticket,
        inputs: Vec<Input>,
        world: &mut impl World,
    ) -> Stored<Option<(Ticket, Supplied)>> {
        self.groups.entry(ticket.group).and_modify(|group| group.open += 1);
        if let Some(outcome) = world.outcome(&ticket.id) {
            self.absorb(&ticket, &outcome);
            return Ok(None);
        }
        let (node, id) = (&ticket.spec.node, &ticket.id);
        let opened = match graph.children.get(&ticket.node) {
            _ if id.item.is_none() && (node.for_each.is_some() || node.kind == NodeKind::Search) => {
                let items = Items::of(node, &graph.checked.wiring.reads[ticket.node], inputs, world);
                items.map(|items| {
                    (
                        Some(items.count()),
                        ticket.scope.catching(Catch::AllButFatal),
                        Work::Items { graph, items, failures: 0 },
                    )
                })
            }
            Some(child) => Frame::child(child, id, node, inputs, world).map(|frame| {
                let scope = ticket.scope.catching(if node.on_error == OnError::Stop {
                    Catch::Nothing
                } else {
                    Catch::AllButFatal
                });
                (
                    None,
                    scope.guarded(id, &child.checked.workflow.guards),
                    Work::Workflow(frame, Schedule::new(&child.checked)),
                )
            }),
            None => {
                self.count_busy(&ticket, 1);
                let supplied = world.with_state(|state| supplied(graph, node, id, inputs, state));
                return Ok(Some((ticket, supplied)));
            }
        };
        match opened {
            Ok((items, scope, work)) => {
                if world.with_state(|state| state.group(id).is_none()) {
                    world.record(Event::GroupStarted { step: id.clone(), items })?;
                }
                self.open(Some(ticket), scope, work);
            }
            Err(unmet) => self.finish(&ticket, Err(unmet), world)?,
        }
        Ok(None)
    }

    /// Tells a group how one of its steps ended. A failure that ends the run leaves it waiting for ever.
    fn absorb(&mut self, ticket: &Ticket, outcome: &Outcome) {
        let (Some(group), Some(ended)) = (self.groups.get_mut(&ticket.group), Ended::of(outcome)) else { return };
        let (node, id) = (&ticket.spec.node, &ticket.id);
        let failure = match (&mut group.work, outcome.failure()) {
            (Work::Workflow(..), Some(failure)) if !failure.code.is_caught_by(node) => {
                Some((failure, format!("{id} failed")))
            }
            (Work::Workflow(_, schedule), _) => {
                schedule.settle(ticket.node, &ended);
                None
            }
            (Work::Items { failures, .. }, failure) => failure.and_then(|failure| {
                *failures += 1;
                match node.for_each.as_ref().map(|each| each.max_failures) {
                    Some(allowed) => (*failures > allowed || self.intolerant == Some(id.node.as_str())).then(|| {
                        (failure, format!("more items failed than max_failures allows ({allowed}), such as {id}"))
                    }),
                    None => Some((failure, format!("the query {id} failed"))),
                }
            }),
        };
        if let Some((cause, what)) = failure {
            group.failure.get_or_insert(RunFailure::new(
                cause.code,
                clip(&format!("{what}: {}", cause.reason), 2 * REASON_CHARS_MAX),
            ));
        }
        group.open -= 1;
        self.stirred.push_back(ticket.group);
    }

    fn close(&mut self, key: usize, world: &mut impl World) -> Stored<()> {
        let Some(Group { own: Some(own), work, failure, .. }) = self.groups.remove(&key) else { return Ok(()) };
        let result = match (failure, work) {
            (Some(failure), _) => Err(Unmet::Failure(failure)),
            (None, Work::Items { items, .. }) => items.gather(&own.spec.node, &own.id, world),
            (None, Work::Workflow(frame, schedule)) => ending_outputs(&frame, &schedule, world),
        };
        self.finish(&own, result, world)
    }

    fn finish(&mut self, ticket: &Ticket, result: Result<Accepted, Unmet>, world: &mut impl World) -> Stored<()> {
        let outcome = match result {
            Ok(accepted) => Outcome::of(accepted),
            Err(Unmet::Failure(failure)) => ticket.failed(failure, world)?,
            Err(Unmet::Store(error)) => return Err(error),
        };
        world.record(Event::StepFinished { step: ticket.id.clone(), outcome: outcome.clone() })?;
        self.absorb(ticket, &outcome);
        Ok(())
    }
}

impl Ticket {
    /// The outcome of this step if it fails so, with no attempt made.
    pub fn failed(&self, failure: RunFailure, world: &mut impl World) -> Stored<Outcome> {
        let is_caught = self.scope.catches(&failure) || failure.code.is_caught_by(&self.spec.node);
        failed(self, failure, is_caught, world)
    }
}

fn failed(ticket: &Ticket, failure: RunFailure, is_caught: bool, world: &mut impl World) -> Stored<Outcome> {
    if !is_caught {
        return Ok(Outcome::Failed { failure });
    }
    Ok(Outcome::SoftFailed {
        error: world.put(error_text(&ticket.spec.node, &ticket.id, &failure, &[]).into_bytes())?,
        failure,
    })
}

/// `{<ending node>: output}`.
fn ending_outputs(frame: &Frame<'_>, schedule: &Schedule<'_>, world: &mut impl World) -> Result<Accepted, Unmet> {
    let mut outputs = indexmap::IndexMap::new();
    for (index, pass) in schedule.last_steps().unwrap_or_default() {
        let node: &Node = &frame.graph.specs[index].node;
        if let Some(digest) =
            world.with_state(|state| state.steps.get(&frame.step_id(index, pass))?.product(Product::Output))
        {
            outputs.insert(&node.id, embed(digest, node.gives_json() || node.is_group(), world)?);
        }
    }
    let output = serde_json::to_vec(&outputs).unwrap_or_default();
    check_size(&output)?;
    Ok(Accepted { output: world.put(output)?, ..Accepted::default() })
}
