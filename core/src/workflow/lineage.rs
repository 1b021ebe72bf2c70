//! Whose files an agent or command starts from, by `workdir_from` and `baseline_of`, and the settings that come with them.

use indexmap::IndexSet;

use super::node_path;
use super::plan::{Placed, Plan};
use super::spec::{Node, NodeKind, Workflow, folder_of, forebears};
use crate::problem::{Code, Problem};
use crate::text::{self, quote};

pub(super) fn check(workflow: &Workflow, problems: &mut Vec<Problem>) {
    for (index, node) in workflow.nodes.iter().enumerate() {
        let mut refuse = |key, message: String, hint: String| {
            problems.push(Problem::error(Code::InvalidValue, node_path(index).key(key), message, hint));
        };
        let are_sources_agents = node.workdir_from.iter().all(|id| workflow.node(id).is_some_and(Node::makes_diff));
        if !node.workdir_from.is_empty() && are_sources_agents && folder_of(workflow, node).is_none() {
            let hint = "Give the first agent of the chain a `workdir`.".to_owned();
            refuse("workdir_from", "no agent that it goes back to names a folder".to_owned(), hint);
        }
        let has_copy = node.workdir.is_some() || !node.workdir_from.is_empty();
        let needs_files = [("cwd", node.cwd.is_some()), ("setup", !node.setup.is_empty())];
        for (key, _) in
            needs_files.into_iter().filter(|(_, is_set)| *is_set && node.kind == NodeKind::Command && !has_copy)
        {
            refuse(key, "a command with no `workdir` starts in an empty folder".to_owned(), "Add one.".to_owned());
        }
        let can_be_repeated = |other: &&Node| other.kind == NodeKind::Command && other.baseline_of.is_none();
        if let Some(id) = node.baseline_of.as_ref().filter(|id| workflow.node(id).filter(can_be_repeated).is_none()) {
            let hint = text::suggest(id, workflow.nodes.iter().filter(can_be_repeated).map(|other| &other.id));
            refuse("baseline_of", format!("{} is not a command with a `run`", quote(id)), hint);
        }
    }
}

/// Fills in what each node takes from those that it starts from. It comes after overrides, so that one override reaches them all.
pub fn hand_down_settings(plan: &mut Plan) -> Vec<Problem> {
    let problems = plan.workflows().flat_map(|(parent, workflow)| mixed_folders(parent, workflow)).collect();
    for workflow in [&mut plan.workflow].into_iter().chain(plan.children.values_mut()) {
        if workflow.nodes.iter().any(Node::runs_process) {
            workflow.nodes = workflow.nodes.iter().map(|node| with_inherited(workflow, node)).collect();
            workflow.nodes = workflow.nodes.iter().map(|node| as_its_original(workflow, node)).collect();
        }
    }
    problems
}

fn mixed_folders(parent: &str, workflow: &Workflow) -> Vec<Problem> {
    let mixed = workflow.nodes.iter().enumerate().filter_map(|(index, node)| {
        let folders: IndexSet<&String> =
            forebears(workflow, node).iter().filter_map(|one| one.workdir.as_ref()).collect();
        let place = Placed::path_within(parent, node_path(index).key("workdir_from"));
        let message = format!("its agents work on different folders: {}", text::list(&folders));
        (folders.len() > 1).then(|| Problem::error(Code::InvalidValue, place, message, "Give them one `workdir`."))
    });
    mixed.collect()
}

fn with_inherited(workflow: &Workflow, node: &Node) -> Node {
    let mut heir = node.clone();
    for source in forebears(workflow, node) {
        let new_globs = Vec::from_iter(source.include.iter().filter(|glob| !heir.include.contains(glob)).cloned());
        heir.include.extend(new_globs);
        heir.cwd = heir.cwd.or_else(|| source.cwd.clone());
        if heir.setup.is_empty() {
            heir.setup.clone_from(&source.setup);
        }
        heir.env = source.env.clone().into_iter().chain(heir.env).collect();
    }
    heir
}

fn as_its_original(workflow: &Workflow, node: &Node) -> Node {
    let Some(original) = node.baseline_of.as_ref().and_then(|id| workflow.node(id)) else { return node.clone() };
    Node {
        run: original.run.clone(),
        workdir: folder_of(workflow, original).cloned(),
        include: original.include.clone(),
        cwd: original.cwd.clone(),
        env: original.env.clone(),
        runs_on: original.runs_on.clone(),
        setup: original.setup.clone(),
        allow_web: original.allow_web,
        timeout_s: node.timeout_s.or(original.timeout_s),
        ..node.clone()
    }
}
