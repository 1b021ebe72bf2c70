//! A batch of gates that is still open, or that a rejection has ended: what has been approved in it so far.

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId};
use atlas_core::workflow::Product;
use indexmap::IndexSet;
use serde_json::json;

use crate::store::{Artifacts, Stored};

/// By index: an item's output, or why it has none.
pub struct ItemsSoFar(Vec<(u32, Result<Digest, String>)>);

pub fn outermost_list(step: &StepId) -> Option<StepId> {
    step.ancestors().filter(|outer| outer.item.is_some()).last()?.parent()
}

/// The outermost lists that hold a gate and have no output, oldest first.
pub fn batches(state: &RunState) -> IndexSet<StepId> {
    let lacks_output = |list: &StepId| state.step(list).is_some_and(|list| list.product(Product::Output).is_none());
    state.gates().filter_map(|(gate, ..)| outermost_list(gate)).filter(lacks_output).collect()
}

impl ItemsSoFar {
    pub fn of(state: &RunState, list: &StepId) -> Self {
        let items = state.passes(&list.node).filter(|(id, _)| id.parent().as_ref() == Some(list));
        let mut items = Vec::from_iter(items.filter_map(|(id, step)| {
            let failure = step.outcome.as_ref().and_then(|outcome| outcome.failure());
            let reason =
                || failure.map_or("unfinished".to_owned(), |failure| format!("{}: {}", failure.code, failure.reason));
            Some((id.item?, step.product(Product::Output).ok_or_else(reason)))
        }));
        items.sort_by_key(|(index, _)| *index);
        Self(items)
    }

    /// In the form of a list's output. Each item is a sub-workflow, whose output is JSON.
    pub fn text(&self, artifacts: &Artifacts) -> Stored<String> {
        let entry = |(index, output): &(u32, Result<Digest, String>)| match output {
            Ok(output) => Ok(format!("{{\"index\":{index},\"output\":{}}}", artifacts.read_text(*output)?)),
            Err(reason) => Ok(json!({"index": index, "error": reason}).to_string()),
        };
        Ok(format!("[{}]", self.0.iter().map(entry).collect::<Stored<Vec<_>>>()?.join(",")))
    }
}
