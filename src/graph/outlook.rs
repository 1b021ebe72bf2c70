//! What each answer to a gate would lead to, found by giving it to the real scheduler.

use std::collections::BTreeMap;

use atlas_core::run::{Decision, RunState, StepId};
use atlas_core::schedule::{Ended, Move, Schedule};
use atlas_core::step::StepSpec;
use atlas_core::workflow::Trigger;

use super::lowered::Graph;

pub struct Outlook {
    /// The nodes that the answer's edges start. `None` if it fails the run.
    pub starts: Option<Vec<usize>>,
    /// Something else has already sent this pass back, so the gate's loop goes round again whatever the answer.
    pub is_sent_back: bool,
}

/// `graph` is the one that holds the gate.
pub fn outlook(graph: &Graph, state: &RunState, gate: &StepId, answer: Decision) -> Outlook {
    let (mut schedule, unfinished) = replay(graph, state, gate.parent().as_ref(), Some(gate));
    let Some((&node, _)) = unfinished.iter().find(|(_, step)| *step == gate) else {
        return Outlook { starts: Some(Vec::new()), is_sent_back: false };
    };
    let is_sent_back = schedule.is_sent_back(node);
    let Some(ended) = gate_ending(&graph.specs[node], answer) else { return Outlook { starts: None, is_sent_back } };
    schedule.settle(node, &ended);
    Outlook { starts: schedule.fired_by(node), is_sent_back }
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
