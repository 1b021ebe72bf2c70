//! Whether people have approved an agent's change: every gate that shows it, and not just one of them.

use std::collections::HashMap;
use std::fmt;

use atlas_core::run::{Change, Decision, RunState, StepId};
use atlas_core::workflow::{Product, Reference, Target};

use super::lowered::Graph;
use super::outlook::replay;

/// Why a change may not be applied.
#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    NeverShown,
    TurnedDown(StepId),
    /// This gate approved a rival of it.
    NotPicked(StepId),
    Undecided(StepId),
    /// The run has not reached this gate, which would show the change.
    GateAhead(String),
}

impl fmt::Display for Objection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverShown => write!(formatter, "no gate has shown it"),
            Self::TurnedDown(gate) => write!(formatter, "a person turned it down at {gate}"),
            Self::NotPicked(gate) => write!(formatter, "a person picked another at {gate}"),
            Self::Undecided(gate) => write!(formatter, "its gate {gate} has not been decided"),
            Self::GateAhead(gate) => write!(formatter, "the gate `{gate}` has yet to see it"),
        }
    }
}

/// What a gate has made of one change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    Open,
    Decided(Decision),
    NotPicked,
}

type Showing<'a> = (&'a StepId, Finding);

pub struct ChangeApprovals<'a> {
    graph: &'a Graph,
    state: &'a RunState,
    /// The gates that have shown each change, oldest first.
    showings: HashMap<Change, Vec<Showing<'a>>>,
}

impl<'a> ChangeApprovals<'a> {
    pub fn of(graph: &'a Graph, state: &'a RunState) -> Self {
        let mut showings = HashMap::<Change, Vec<Showing<'a>>>::new();
        for (id, step, gate) in state.gates() {
            for input in step.start.iter().flat_map(|start| &start.inputs) {
                let Some(change) = input.change.as_deref() else { continue };
                let finding = match &gate.answer {
                    None => Finding::Open,
                    Some((_, answer)) if answer.not_picked.contains(&input.name) => Finding::NotPicked,
                    Some((_, answer)) => Finding::Decided(answer.decision),
                };
                showings.entry(*change).or_default().push((id, finding));
            }
        }
        Self { graph, state, showings }
    }

    /// `maker` is the agent's step that made the change.
    pub fn check(&self, maker: &StepId, change: Change) -> Result<(), Objection> {
        let showings = self.showings.get(&change).map_or(&[][..], Vec::as_slice);
        let is_approved_later = |gate: &StepId| {
            let is_later_pass = |other: &StepId| other.pass > gate.pass && other.with_pass(gate.pass) == *gate;
            showings
                .iter()
                .any(|(other, finding)| is_later_pass(other) && *finding == Finding::Decided(Decision::Approve))
        };
        // A rejection stands for good. A request for changes, or another's pick, stands until that same gate approves these bytes.
        let refusal = showings.iter().find_map(|&(gate, finding)| match finding {
            Finding::Decided(Decision::Reject) => Some(Objection::TurnedDown(gate.clone())),
            Finding::Decided(Decision::Approve) | Finding::Open => None,
            _ if is_approved_later(gate) => None,
            Finding::Decided(Decision::RequestChanges) => Some(Objection::TurnedDown(gate.clone())),
            Finding::NotPicked => Some(Objection::NotPicked(gate.clone())),
        });
        if let Some(objection) = refusal {
            return Err(objection);
        }
        if let Some((gate, _)) = showings.iter().find(|(_, finding)| *finding == Finding::Open) {
            return Err(Objection::Undecided((*gate).clone()));
        }
        let diff = Reference::product(maker.local_node(), Product::Diff).target;
        let own_graph = self.graph.find(&maker.node).map(|(graph, _)| graph);
        match own_graph.and_then(|graph| self.gate_ahead(graph, maker.parent().as_ref(), &diff, showings)) {
            Some(gate) => Err(Objection::GateAhead(gate)),
            None if showings.is_empty() => Err(Objection::NeverShown),
            None => Ok(()),
        }
    }

    /// A gate that would yet show `diff`, in the workflow that `parent` runs or in one that it is passed on to.
    ///
    /// A gate that a failure or a cancel kept the run from counts too. Otherwise cancelling would get round it.
    fn gate_ahead(
        &self,
        graph: &Graph,
        parent: Option<&StepId>,
        diff: &Target,
        showings: &[Showing<'_>],
    ) -> Option<String> {
        let (schedule, unfinished) = replay(graph, self.state, parent, None);
        graph.specs.iter().enumerate().find_map(|(node, spec)| {
            let open_step = unfinished.get(&node);
            if open_step.is_none() && !schedule.may_start(node) {
                return None;
            }
            let has_seen_it = |name: &str| showings.iter().any(|(gate, _)| gate.node == name);
            // Once the run is over, a loop will not come round to ask the same person again.
            let is_awaited = |name: &str| open_step.is_some() || self.state.is_going() || !has_seen_it(name);
            let Some(child) = graph.children.get(&node) else {
                let shows_it = graph.checked.wiring.reads[node].iter().any(|read| read.reference.target == *diff);
                let is_ahead = spec.work.is_gate() && shows_it && is_awaited(&spec.name);
                return is_ahead.then(|| spec.name.clone());
            };
            let mut names = spec.work.passed().iter().filter(|(_, reference)| reference.target == *diff);
            names.find_map(|(name, _)| {
                if schedule.may_start(node) {
                    let mut gates = child.readers(name).into_iter().filter(|spec| spec.work.is_gate());
                    if let Some(gate) = gates.find(|gate| is_awaited(&gate.name)) {
                        return Some(gate.name.clone());
                    }
                }
                let passed = Target::Given(name.clone());
                let mut executions = self.executions(open_step?).into_iter();
                executions.find_map(|step| self.gate_ahead(child, Some(&step), &passed, showings))
            })
        })
    }

    /// The steps in which one pass of a `workflow` node runs its workflow: each item, or the pass itself.
    fn executions(&self, step: &StepId) -> Vec<StepId> {
        match self.state.group(step).and_then(|group| group.items) {
            Some(count) => (0..count).map(|item| step.with_item(item)).collect(),
            None => vec![step.clone()],
        }
    }
}
