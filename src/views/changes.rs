//! The changes that a run's agents have made, and which of them people have approved.

use atlas_core::run::{Change, RunState, StepId};
use atlas_core::workflow::Plan;
use indexmap::IndexMap;

use crate::error::Result;
use crate::graph::{ChangeApprovals, Graph, descends_from};
use crate::store::RunFolder;

const NODES_LISTED_MAX: usize = 200;

/// Each coding node's newest change, with the folder that it is for. A list's merged change stands for its items. One in an
/// item of a sub-workflow goes by a name such as `each/code[2]`.
pub fn changes(state: &RunState) -> indexmap::IndexMap<String, (StepId, String, Change)> {
    let change_of = |id: &StepId| Some(*state.step(id)?.result()?.accepted.change?);
    let made = state.steps.keys().filter_map(|id| {
        let change = change_of(id)?;
        let is_merged = id.item.and_then(|_| change_of(&id.parent()?)).is_some();
        let name = id.items().fold(id.node.clone(), |name, item| format!("{name}[{item}]"));
        (!is_merged).then_some((name, (id.clone(), state.workspace_of(id)?.workdir.clone(), change)))
    });
    made.collect()
}

/// Whether a later agent went on from this step's change, at any remove, and made `later` of it.
pub fn is_built_on(graph: &Graph, state: &RunState, earlier: &StepId, later: &StepId) -> bool {
    let is_heir =
        |(own, node): (&Graph, usize)| own.specs[node].copy.forebears.iter().any(|id| id == earlier.local_node());
    let result = state.step(earlier).and_then(|step| Some(step.result()?.accepted.change?.result_digest));
    earlier.parent() == later.parent()
        && state.steps.get_index_of(earlier) < state.steps.get_index_of(later)
        && graph.find(&later.node).is_some_and(is_heir)
        && state.steps.get_index_of(later).zip(result).is_some_and(|(place, tree)| descends_from(state, place, tree))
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

/// By node: where its change has been written.
pub(super) fn applied(folder: &RunFolder, state: &RunState) -> IndexMap<String, String> {
    let place = |change: Change| std::fs::read_to_string(folder.applied_note(change.patch_digest)).ok();
    changes(state).into_iter().filter_map(|(node, (_, _, change))| Some((node, place(change)?))).collect()
}
