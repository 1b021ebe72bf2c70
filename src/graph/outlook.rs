//! What each answer to a gate would lead to, found by giving it to the real scheduler.

use std::collections::{BTreeMap, HashSet};

use atlas_core::run::{Decision, FailedCode, Outcome, RunState, StepId};
use atlas_core::schedule::{Ended, Move, Schedule};
use atlas_core::step::StepSpec;
use atlas_core::workflow::{OnError, Trigger};
use serde::Serialize;

use super::lowered::Graph;

/// What a button will really do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    Starts {
        nodes: Vec<String>,
        /// What may follow those.
        later: Vec<String>,
    },
    /// These also wait for other branches.
    Allows {
        nodes: Vec<String>,
    },
    /// Another step has sent the work back, so this answer leads nowhere.
    IsOverruled,
    /// Other branches of its workflow go on.
    EndsBranch,
    /// It ends a sub-workflow, and `then` comes after that.
    EndsPart {
        is_item: bool,
        then: Vec<String>,
    },
    EndsRun,
    /// Its item fails, and the list goes on. `spare` more may fail after it.
    DropsItem {
        spare: u32,
        /// Its subject, if it is an outer item whose other items are lost with it.
        outer: Option<String>,
    },
    /// This node fails, and its `on_error` lets the run go on.
    FailsPart {
        node: String,
    },
    /// With the `max_failures` that it would pass, if that is why.
    FailsRun {
        failures_max: Option<u32>,
    },
    /// A script asks, and decides for itself what follows.
    GoesToScript,
}

impl Effect {
    /// `None` if it is a failure.
    pub fn starts(&self) -> Option<&[String]> {
        match self {
            Self::Starts { nodes, .. } | Self::Allows { nodes } => Some(nodes),
            Self::DropsItem { .. } | Self::FailsPart { .. } | Self::FailsRun { .. } => None,
            Self::IsOverruled | Self::EndsBranch | Self::EndsPart { .. } | Self::EndsRun | Self::GoesToScript => {
                Some(&[])
            }
        }
    }
}

/// The prospects of one open gate.
pub struct Outlook<'a> {
    pub whole: &'a Graph,
    pub state: &'a RunState,
    pub gate: &'a StepId,
}

impl<'a> Outlook<'a> {
    /// The scheduler of the gate's workflow as it waits for the gate, that workflow, and the gate's place in it.
    fn waiting(&self) -> Option<(Schedule<'a>, &'a Graph, usize)> {
        let (graph, node) = self.whole.find(&self.gate.node)?;
        let (schedule, unfinished) = replay(graph, self.state, self.gate.parent().as_ref(), Some(self.gate));
        (unfinished.get(&node) == Some(self.gate)).then_some((schedule, graph, node))
    }

    /// Something else has already sent this pass back, so the gate's loop goes round again whatever the answer.
    pub fn is_sent_back(&self) -> bool {
        self.waiting().is_some_and(|(schedule, _, node)| schedule.is_sent_back(node))
    }

    pub fn effect(&self, answer: Decision) -> Effect {
        if !self.whole.plan.kind.is_graph() {
            return Effect::GoesToScript;
        }
        let Some((mut schedule, graph, node)) = self.waiting() else { return Effect::EndsBranch };
        let Some(ended) = gate_ending(&graph.specs[node], answer) else {
            return self.failure(FailedCode::HumanRejected);
        };
        let is_overruled = schedule.is_sent_back(node) && answer != Decision::RequestChanges;
        schedule.settle(node, &ended);
        let Some(fired) = schedule.fired_by(node) else { return self.failure(FailedCode::MaxIterations) };
        // An edge that fires need not start its node, and a join may start that this answer has no edge to.
        let mut starts = Vec::new();
        while let Some(next) = schedule.next_move() {
            match next {
                Move::Start(start) => starts.push(start.node),
                Move::OverLimit { .. } => return self.failure(FailedCode::MaxIterations),
                Move::Skip { .. } => {}
            }
        }
        let name = |node: usize| graph.specs[node].id.clone();
        if is_overruled {
            return Effect::IsOverruled;
        }
        if starts.is_empty() {
            return match schedule.last_steps() {
                Some(_) => self.completion(),
                None if fired.is_empty() => Effect::EndsBranch,
                None => Effect::Allows { nodes: fired.into_iter().map(name).collect() },
            };
        }
        let downstream = graph.checked.topology.downstream(&starts);
        let later = downstream.ones().filter(|other| *other != node && !starts.contains(other));
        Effect::Starts { later: later.map(name).collect(), nodes: starts.into_iter().map(name).collect() }
    }

    /// What it means that the gate's own workflow is done.
    fn completion(&self) -> Effect {
        let successors = |outer: StepId| {
            let (graph, node) = self.whole.find(&outer.node)?;
            let topology = &graph.checked.topology;
            let links = topology.outgoing[node].iter().map(|&link| &topology.links[link]);
            let targets = links.filter(|link| link.trigger == Trigger::Always).filter_map(|link| link.to);
            Some(Vec::from_iter(targets.map(|target| graph.specs[target].id.clone()))).filter(|names| !names.is_empty())
        };
        self.gate.parent().map_or(Effect::EndsRun, |parent| Effect::EndsPart {
            is_item: parent.item.is_some(),
            then: self.gate.ancestors().find_map(successors).unwrap_or_default(),
        })
    }

    /// Follows a failure of the gate's workflow outwards, until something bears it.
    fn failure(&self, code: FailedCode) -> Effect {
        let mut failures_max = None;
        for outer in self.gate.ancestors() {
            let Some(node) = self.whole.plan.node(&outer.node) else { continue };
            match node.for_each.as_ref().filter(|_| outer.item.is_some()) {
                Some(each) => match self.spare_failures(&outer, each.max_failures, code) {
                    Some(spare) => {
                        let outer =
                            failures_max.map(|_| self.state.subject(&outer).unwrap_or_else(|| outer.to_string()));
                        return Effect::DropsItem { spare, outer };
                    }
                    None => failures_max = Some(each.max_failures),
                },
                None if node.on_error != OnError::Stop => return Effect::FailsPart { node: outer.node },
                None => {}
            }
        }
        Effect::FailsRun { failures_max }
    }

    /// How many more items of its list may fail after this one. `None` if the list fails with it.
    fn spare_failures(&self, item: &StepId, failures_max: u32, code: FailedCode) -> Option<u32> {
        let list = item.parent()?;
        let count = self.state.group(&list)?.items?;
        let failure_of = |id: &StepId| self.state.step(id)?.outcome.as_ref().and_then(Outcome::failure);
        let mut codes = Vec::from_iter((0..count).filter_map(|index| Some(failure_of(&list.with_item(index))?.code)));
        let doomed =
            self.rejected_items(&list).into_iter().filter(|other| other != item && failure_of(other).is_none());
        codes.extend(doomed.map(|_| FailedCode::HumanRejected).chain([code]));
        let is_nothing_done =
            codes.len() == count as usize && codes.iter().any(|code| *code != FailedCode::HumanRejected);
        failures_max.checked_sub(codes.len() as u32).filter(|_| !is_nothing_done)
    }

    /// A person who works through a batch reaches the next gate before the run has recorded what the last answer did.
    fn rejected_items(&self, list: &StepId) -> HashSet<StepId> {
        let is_borne =
            |outer: &StepId| self.whole.plan.node(&outer.node).is_some_and(|node| node.on_error != OnError::Stop);
        let failed_item = |gate: &StepId| {
            let (graph, node) = self.whole.find(&gate.node)?;
            let is_failure = gate_ending(&graph.specs[node], self.state.step(gate)?.answer()?.decision).is_none();
            let reached = gate.ancestors().find(|outer| outer.item.is_some() || is_borne(outer))?;
            (is_failure && reached.parent().as_ref() == Some(list)).then_some(reached)
        };
        self.state.answered_after(0).filter_map(failed_item).collect()
    }
}

/// The scheduler of the workflow that `parent` runs, as the ledger leaves it; and the steps that it waits for, by node.
///
/// A gate has ended as soon as it has an answer, unless it is `kept_open`.
pub(super) fn replay<'g>(
    graph: &'g Graph,
    state: &RunState,
    parent: Option<&StepId>,
    kept_open: Option<&StepId>,
) -> (Schedule<'g>, BTreeMap<usize, StepId>) {
    let mut schedule = Schedule::new(&graph.checked);
    let mut unfinished = BTreeMap::new();
    while let Some(next) = schedule.next_move() {
        let Move::Start(start) = next else { continue };
        let spec = &graph.specs[start.node];
        let id = StepId::new(parent, &spec.id, start.pass);
        let step = state.steps.get(&id).filter(|_| kept_open != Some(&id));
        let ended = step.and_then(|step| match &step.outcome {
            Some(outcome) => Ended::of(outcome),
            None => gate_ending(spec, step.gate.as_ref()?.answer.as_ref()?.1.decision),
        });
        match ended {
            Some(ended) => schedule.settle(start.node, &ended),
            None => _ = unfinished.insert(start.node, id),
        }
    }
    (schedule, unfinished)
}

/// `None` for a rejection that no edge takes, which is a failure.
fn gate_ending(gate: &StepSpec, answer: Decision) -> Option<Ended> {
    match (answer, gate.gate_route(answer)) {
        (Decision::Reject, None) => None,
        (Decision::RequestChanges, _) => Some(Ended::ChangesRequested),
        (_, route) => Some(Ended::Succeeded(route.map(Trigger::named).into_iter().collect())),
    }
}
