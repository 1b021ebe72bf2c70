//! Following `workdir_from` back.

use indexmap::IndexSet;

use super::{Node, Workflow};

/// The agents whose work may be in a node's copy, nearest first.
pub fn forebears<'a>(workflow: &'a Workflow, node: &'a Node) -> Vec<&'a Node> {
    let mut ids: IndexSet<&String> = node.workdir_from.iter().collect();
    let mut found = Vec::new();
    let mut next = 0;
    while let Some(id) = ids.get_index(next) {
        next += 1;
        if let Some(source) = workflow.node(id).filter(|source| source.id != node.id) {
            ids.extend(&source.workdir_from);
            found.push(source);
        }
    }
    found
}

/// The folder that its copy goes back to.
pub fn folder_of<'a>(workflow: &'a Workflow, node: &'a Node) -> Option<&'a String> {
    node.workdir.as_ref().or_else(|| forebears(workflow, node).into_iter().find_map(|source| source.workdir.as_ref()))
}
