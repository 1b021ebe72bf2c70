//! Walking a plan: a scheduler for each execution of a workflow, and a list for each `for_each`.
//!
//! It has no clock and starts nothing. A run, a forecast and a rehearsal each take the steps that are due, and say how
//! they ended.
//!
//! When several steps of a group fail, the group's error names the one of lowest rank, whichever ended first. If a later
//! step will read that error, the steps of still lower rank go on until they end, since one of them may fail too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use atlas_core::run::{Accepted, Event, FailedCode, Outcome, RunFailure, StepId};
use atlas_core::schedule::{Ended, Move, Schedule};
use atlas_core::step::{Catch, Conclusion, Content, Input, Supplied};
use atlas_core::workflow::OnError;

use super::frame::{CheckedInputs, Frame, shown};
use super::gather::ending_outputs;
use super::items::{Items, failure_within};
use super::lowered::Graph;
use super::start::{workspace, workspace_of_item};
use super::subject::subject_of;
use super::world::{GroupError, World};
use crate::step::{Scope, Step};
use crate::store::Stored;

/// Orders a group's steps in a way that timing has no part in: an item's index, or a node's depth and then its index.
type Rank = (u32, usize);

/// A step, and the group that waits for it.
#[derive(Clone)]
pub struct Ticket {
    pub step: Step,
    group: usize,
    node: usize,
    rank: Rank,
}

const ROOT: usize = 0;

struct Group<'g> {
    /// `None` for the root.
    own: Option<Ticket>,
    /// That of its steps.
    scope: Scope,
    members: Members<'g>,
    /// Its steps that have been due and have not ended.
    open: usize,
    /// The steps at any depth within it that are running. A gate is not.
    busy: usize,
    failure: Option<(Rank, RunFailure)>,
}

enum Members<'g> {
    Workflow(Frame<'g>, Box<Schedule<'g>>),
    List(&'g Graph, Box<Items>),
}

/// A step whose turn has come.
struct Due<'g> {
    graph: &'g Graph,
    ticket: Ticket,
    inputs: Vec<Input>,
}

pub struct Walk<'g> {
    groups: BTreeMap<usize, Group<'g>>,
    groups_opened: usize,
    /// Groups in which something may be able to happen.
    dirty: VecDeque<usize>,
    /// Lists with items that have not begun. They take turns.
    lists: VecDeque<usize>,
    /// Lists whose window is full, until a step ends.
    held_back: Vec<usize>,
    /// Groups that have failed, and close once nothing runs in them.
    failing: BTreeSet<usize>,
    checked_inputs: CheckedInputs,
    /// How many steps may run within one outermost list. Each list has its own, so a slow one holds up no other.
    pub window: usize,
    /// Some step waits for a vendor, perhaps for hours. A failure that ends the run is not held up by that.
    pub is_waiting: bool,
    /// How many items all its lists have had.
    pub items_listed: usize,
    /// This node fails at its first failed item. A rehearsal has too few items to pass a `max_failures` otherwise.
    pub intolerant: Option<&'g str>,
}

impl Group<'_> {
    /// Whether the run goes on after its failure, so that a later step may read the error.
    fn is_failure_caught(&self) -> bool {
        let is_caught = |(Ticket { step, .. }, (_, failure)): (&Ticket, &(Rank, RunFailure))| {
            step.scope.catch.catches(failure.code) || step.spec.catches(failure.code)
        };
        self.own.as_ref().zip(self.failure.as_ref()).is_some_and(is_caught)
    }

    fn fail(&mut self, rank: Rank, failure: RunFailure) {
        if self.failure.as_ref().is_none_or(|(lowest, _)| rank < *lowest) {
            self.failure = Some((rank, failure));
        }
    }
}

impl<'g> Walk<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let mut walk = Self {
            groups: BTreeMap::new(),
            groups_opened: 0,
            dirty: VecDeque::new(),
            lists: VecDeque::new(),
            held_back: Vec::new(),
            failing: BTreeSet::new(),
            checked_inputs: CheckedInputs::default(),
            window: usize::MAX,
            is_waiting: false,
            items_listed: 0,
            intolerant: None,
        };
        walk.open(None, Scope::default(), Members::Workflow(Frame::root(graph), Schedule::new(&graph.checked).into()));
        walk
    }

    /// The next step that can begin. Steps that the world has already finished are passed over.
    pub fn next(&mut self, world: &mut impl World, is_halted: bool) -> Stored<Option<(Ticket, Supplied)>> {
        loop {
            let due = if let Some(key) = self.dirty.pop_front() {
                self.advance(key, world)?
            } else if let Some(key) = self.lists.pop_front_if(|_| !is_halted) {
                self.next_item(key)
            } else if let Some(key) = self.failed_group_at_rest().filter(|_| !is_halted) {
                self.close(key, world)?;
                None
            } else {
                return Ok(None);
            };
            if let Some(begun) = due.map(|due| self.begin(due, world)).transpose()?.flatten() {
                return Ok(Some(begun));
            }
        }
    }

    /// Says how a step that `next` gave has ended. The world must already hold that.
    pub fn settle(&mut self, ticket: &Ticket, outcome: &Outcome, world: &impl World) {
        self.count_busy(ticket, -1);
        self.absorb(ticket, outcome, world);
        self.lists.extend(self.held_back.drain(..));
    }

    /// Once everything has settled: the steps that ended the graph.
    pub fn last_steps(&self) -> Option<Vec<StepId>> {
        let Members::Workflow(frame, schedule) = &self.groups.get(&ROOT)?.members else { return None };
        Some(schedule.last_steps()?.into_iter().map(|(node, pass)| frame.step_id(node, pass)).collect())
    }

    /// The names of the nodes that may yet begin another pass.
    pub fn unsettled(&self) -> BTreeSet<&'g str> {
        let mut names = BTreeSet::new();
        for group in self.groups.values() {
            if let Members::Workflow(Frame { graph, .. }, schedule) = &group.members {
                let waiting = graph.specs.iter().enumerate().filter(|(node, _)| schedule.may_start(*node));
                names.extend(waiting.map(|(_, spec)| spec.name.as_str()));
            }
        }
        names
    }

    fn open(&mut self, own: Option<Ticket>, scope: Scope, members: Members<'g>) {
        let key = self.groups_opened;
        self.groups_opened += 1;
        if let Members::List(_, items) = &members {
            self.items_listed += items.count() as usize;
            self.lists.push_back(key);
        }
        self.groups.insert(key, Group { own, scope, members, open: 0, busy: 0, failure: None });
        self.dirty.push_back(key);
    }

    /// A group and those round it, as far as they are still there.
    fn lineage(&self, key: usize) -> impl Iterator<Item = &Group<'g>> {
        std::iter::successors(self.groups.get(&key), |group| self.groups.get(&group.own.as_ref()?.group))
    }

    /// Of the workflow that a group is, or is in.
    fn frame_of(&self, key: usize) -> Option<&Frame<'g>> {
        self.lineage(key)
            .find_map(|group| if let Members::Workflow(frame, _) = &group.members { Some(frame) } else { None })
    }

    fn is_within_failure(&self, key: usize) -> bool {
        self.lineage(key).any(|group| group.failure.is_some())
    }

    /// Whether a step of this rank may still begin in a group.
    fn may_begin(&self, key: usize, mut rank: Rank) -> bool {
        for group in self.lineage(key) {
            if group.failure.as_ref().is_some_and(|(lowest, _)| rank > *lowest || !group.is_failure_caught()) {
                return false;
            }
            match &group.own {
                Some(own) => rank = own.rank,
                None => return true,
            }
        }
        // A group round it has closed.
        false
    }

    fn count_busy(&mut self, ticket: &Ticket, change: isize) {
        let mut next = Some(ticket.group).filter(|_| !ticket.step.spec.work.is_gate());
        while let Some(group) = next.and_then(|key| self.groups.get_mut(&key)) {
            group.busy = group.busy.saturating_add_signed(change);
            next = group.own.as_ref().map(|own| own.group);
        }
    }

    /// The innermost first. Output that is too large can only grow, so nothing is waited for then.
    fn failed_group_at_rest(&self) -> Option<usize> {
        let is_at_rest = |group: &Group<'_>| {
            let is_overflowing = matches!(&group.members, Members::List(_, items) if items.is_overflowing());
            group.busy == 0 || ((is_overflowing || self.is_waiting) && !group.is_failure_caught())
        };
        self.failing.iter().rev().copied().find(|key| self.groups.get(key).is_some_and(is_at_rest))
    }

    fn is_window_full(&self, key: usize) -> bool {
        let outermost = self.lineage(key).filter(|group| matches!(group.members, Members::List(..))).last();
        // A failed group closes when nothing runs in it, so a list within one must keep something running.
        let must_keep_busy = || self.groups[&key].busy == 0 && self.is_within_failure(key);
        outermost.is_some_and(|list| list.busy >= self.window && !must_keep_busy())
    }

    fn next_item(&mut self, key: usize) -> Option<Due<'g>> {
        let Members::List(_, items) = &self.groups.get(&key)?.members else { return None };
        let rank = (items.next_index()?, 0);
        if !self.may_begin(key, rank) || items.is_overflowing() {
            return None;
        }
        if self.is_window_full(key) {
            self.held_back.push(key);
            return None;
        }
        let Group { own: Some(own), scope, members: Members::List(graph, items), .. } = self.groups.get_mut(&key)?
        else {
            return None;
        };
        let inputs = items.next(&own.step.spec)?;
        self.lists.push_back(key);
        let step = Step { id: own.step.id.with_item(rank.0), spec: own.step.spec.clone(), scope: scope.clone() };
        Some(Due { graph, ticket: Ticket { step, group: key, node: own.node, rank }, inputs })
    }

    /// Makes one move in a group, or closes it if it is complete.
    fn advance(&mut self, key: usize, world: &mut impl World) -> Stored<Option<Due<'g>>> {
        let is_within_failure = self.is_within_failure(key);
        let Some(group) = self.groups.get_mut(&key) else { return Ok(None) };
        let (next_move, has_more) = match &mut group.members {
            Members::Workflow(_, schedule) => (schedule.next_move(), false),
            Members::List(_, items) => (None, items.next_index().is_some()),
        };
        let (Some(next_move), Members::Workflow(frame, _)) = (next_move, &group.members) else {
            let is_complete = key != ROOT && group.open == 0 && !has_more && group.failure.is_none();
            return if is_complete { self.close(key, world).map(|()| None) } else { Ok(None) };
        };
        self.dirty.push_front(key);
        let graph = frame.graph;
        let ticket = |node: usize, pass, depth| {
            let step =
                Step { id: frame.step_id(node, pass), spec: graph.specs[node].clone(), scope: group.scope.clone() };
            Ticket { step, group: key, node, rank: (depth, node) }
        };
        match next_move {
            Move::Start(start) => {
                let inputs = world.with_state(|state| frame.inputs(&start, state));
                return Ok(Some(Due { graph, ticket: ticket(start.node, start.pass, start.depth), inputs }));
            }
            Move::Skip { .. } if is_within_failure => {}
            Move::Skip { node } => world.record(Event::NodeSkipped { node: graph.specs[node].name.clone() })?,
            Move::OverLimit { node, pass, depth } => {
                let ticket = ticket(node, pass, depth);
                self.fail_over_limit(&ticket, graph.checked.workflow.guards.iterations(), world)?;
            }
        }
        Ok(None)
    }

    fn fail_over_limit(&mut self, ticket: &Ticket, limit: u32, world: &mut impl World) -> Stored<()> {
        let Step { id, spec, scope } = &ticket.step;
        let reason =
            format!("`{}` has run {limit} times, which is guards.max_iterations, and was sent round again", id.node);
        let failure = RunFailure::new(FailedCode::MaxIterations, reason);
        // The node's own `on_error` could send it round once more, so it has no say.
        let is_caught = scope.catch.catches(failure.code);
        if world.outcome(id).is_none() {
            let conclusion = if is_caught {
                Conclusion::caught(id, spec.on_error, failure.clone(), &[])
            } else {
                Conclusion { outcome: Outcome::Failed { failure: failure.clone() }, artifact: None }
            };
            world.conclude(id, conclusion)?;
        }
        self.groups.entry(ticket.group).and_modify(|group| group.open += 1);
        if is_caught {
            self.fail_group(ticket.group, ticket.rank, failure);
        }
        Ok(())
    }

    fn fail_group(&mut self, key: usize, rank: Rank, failure: RunFailure) {
        self.groups.entry(key).and_modify(|group| group.fail(rank, failure));
        self.failing.insert(key);
        self.lists.extend(self.held_back.drain(..));
    }

    fn begin(
        &mut self,
        Due { graph, ticket, inputs }: Due<'g>,
        world: &mut impl World,
    ) -> Stored<Option<(Ticket, Supplied)>> {
        self.groups.entry(ticket.group).and_modify(|group| group.open += 1);
        let Step { id, spec, scope } = &ticket.step;
        if let Some(outcome) = world.outcome(id) {
            self.absorb(&ticket, &outcome, world);
            return Ok(None);
        }
        // Nobody is asked to decide on work that has already failed.
        if !self.may_begin(ticket.group, ticket.rank) || (spec.work.is_gate() && self.is_within_failure(ticket.group)) {
            return Ok(None);
        }
        let mut subject = None;
        let opened = if id.item.is_none() && (spec.for_each.is_some() || spec.work.is_search()) {
            let sample = graph.plan.sample.filter(|_| !id.is_in_item());
            let files = world.with_state(|state| workspace(graph, ticket.node, id, &inputs, state));
            let items = Items::of(spec, &graph.checked.wiring.reads[ticket.node], inputs, sample, world);
            items.map(|mut items| {
                items.workspace = files;
                (Some(items.count()), scope.catching(Catch::AllButFatal), Members::List(graph, items.into()))
            })
        } else if let Some(child) = graph.children.get(&ticket.node) {
            let catch = if spec.on_error == OnError::Stop { Catch::Nothing } else { Catch::AllButFatal };
            let scope = scope.catching(catch).guarded(id, &child.checked.workflow.guards);
            let item = inputs.iter().find(|input| spec.is_item(&input.reference));
            if let Some(Input { content: Content::Inline(item), .. }) = item {
                subject = Some(subject_of(&item.text));
            }
            let frame = Frame::child(child, &ticket.step, inputs, &mut self.checked_inputs, world);
            frame.map(|frame| (None, scope, Members::Workflow(frame, Schedule::new(&child.checked).into())))
        } else {
            self.count_busy(&ticket, 1);
            let workspace =
                world.with_state(|state| match self.groups.get(&ticket.group).map(|group| &group.members) {
                    Some(Members::List(_, items)) => {
                        Some(workspace_of_item(spec, id, items.workspace.as_ref()?, state))
                    }
                    _ => workspace(graph, ticket.node, id, &inputs, state),
                });
            let inputs = shown(spec, &graph.checked.wiring.reads[ticket.node], inputs);
            let mut supplied = Supplied { inputs, workspace, readable: Vec::new() };
            if spec.work.reads_artifacts() {
                supplied.readable = self.frame_of(ticket.group).map(Frame::readable).unwrap_or_default();
            }
            return Ok(Some((ticket, supplied)));
        };
        match opened {
            Ok((items, scope, members)) => {
                if world.with_state(|state| state.group(id).is_none()) {
                    let sampled_from = if let Members::List(_, list) = &members { list.sampled_from } else { None };
                    world.record(Event::GroupStarted { step: id.clone(), items, sampled_from, subject })?;
                }
                self.open(Some(ticket), scope, members);
            }
            Err(error) => self.finish(&ticket, Err(error), world)?,
        }
        Ok(None)
    }

    /// Tells a group how one of its steps ended. A failure that ends the run leaves it waiting for ever.
    fn absorb(&mut self, ticket: &Ticket, outcome: &Outcome, world: &impl World) {
        let (Some(group), Some(ended)) = (self.groups.get_mut(&ticket.group), Ended::of(outcome)) else { return };
        let Step { id, spec, .. } = &ticket.step;
        let failure = match (&mut group.members, outcome.failure()) {
            (Members::Workflow(..), Some(cause)) if !spec.catches(cause.code) => {
                Some((ticket.rank, failure_within(&format!("{id} failed"), cause)))
            }
            (Members::Workflow(_, schedule), _) => {
                schedule.settle(ticket.node, &ended);
                None
            }
            (Members::List(_, items), _) => {
                items.note(&ticket.step, outcome, world);
                let is_intolerant = self.intolerant == Some(id.node.as_str());
                items.failure(spec, is_intolerant).map(|(index, failure)| ((index, 0), failure))
            }
        };
        group.open -= 1;
        self.dirty.push_back(ticket.group);
        if let Some((rank, failure)) = failure {
            self.fail_group(ticket.group, rank, failure);
        }
    }

    fn close(&mut self, key: usize, world: &mut impl World) -> Stored<()> {
        self.failing.remove(&key);
        let Some(Group { own: Some(own), members, failure, .. }) = self.groups.remove(&key) else { return Ok(()) };
        let result = match (failure, members) {
            (failure, Members::List(_, items)) => items.finish(&own.step, failure.map(|(_, failure)| failure), world),
            (Some((_, failure)), _) => Err(GroupError::Failure(failure)),
            (None, Members::Workflow(frame, schedule)) => ending_outputs(&frame, &schedule, world),
        };
        self.finish(&own, result, world)
    }

    fn finish(&mut self, ticket: &Ticket, result: Result<Accepted, GroupError>, world: &mut impl World) -> Stored<()> {
        let conclusion = match result {
            Ok(accepted) => Conclusion { outcome: Outcome::of(accepted), artifact: None },
            Err(GroupError::Failure(failure)) => ticket.step.failing(failure),
            Err(GroupError::Store(error)) => return Err(error),
        };
        let outcome = world.conclude(&ticket.step.id, conclusion)?;
        self.absorb(ticket, &outcome, world);
        Ok(())
    }
}
