//! The changes that a run's agents have made, and which of them people have approved.

use atlas_core::run::{Change, RunState, StepId};
use atlas_core::workflow::Plan;

use crate::error::Result;
use crate::graph::{ChangeApprovals, Graph};

const NODES_LISTED_MAX: usize = 200;

/// Each coding node's newest change, with the folder that it is for. An item's goes by a name such as `each/code[2]`.
pub fn changes(state: &RunState) -> indexmap::IndexMap<String, (StepId, String, Change)> {
    let made = state.steps.iter().filter_map(|(id, step)| {
        Some((
            id.items().fold(id.node.clone(), |name, item| format!("{name}[{item}]")),
            (id.clone(), step.start.as_ref()?.workspace.clone()?.workdir, *step.result()?.accepted.change?),
        ))
    });
    made.collect()
}

/// The nodes whose change could be applied now.
pub(super) fn approved_nodes(plan: &Plan, state: &RunState) -> Result<Vec<String>> {
    let changes = changes(state);
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let graph = Graph::new(plan.clone())?;
    let approvals = ChangeApprovals::of(&graph, state);
    let approved = changes.into_iter().filter(|(_, (step, _, change))| approvals.check(step, *change).is_ok());
    Ok(approved.map(|(node, _)| node).take(NODES_LISTED_MAX).collect())
}
