//! Text to a workflow to a plan.

mod asked;
mod fields;
mod form;
mod gates;
mod groups;
mod input_files;
mod inputs;
mod lineage;
mod loops;
mod mermaid;
mod meta;
mod node;
mod output_schema;
mod overrides;
mod plan;
mod process_fields;
mod processes;
mod proof;
mod read;
mod reference;
mod rules;
mod spec;
#[cfg(test)]
mod tests;
mod tool_fields;
mod tools;
mod topology;
mod wiring;
mod yaml;

use std::cell::RefCell;

use crate::problem::{Code, Path, Problem};

pub use asked::{asked_form, asked_heading, asked_node};
pub use form::{FieldKind, Form, FormField, VALUES_BYTES_MAX, ValueFault, Values, check_values, values_bytes_max};
pub use groups::{ITEM, ITEMS_MAX, QUERIES_MAX};
pub use input_files::{input_file_faults, input_file_name};
pub use inputs::{conform, input_value};
pub use lineage::hand_down_settings;
pub use mermaid::mermaid;
pub use meta::MetaKind;
pub use output_schema::OutputSchema;
pub use overrides::{apply_overrides, override_guards};
pub use plan::{
    AttachedPath, CLOSING, Cap, CapSource, Collect, CollectRule, Given, GivenKind, Origin, Overrides, Placed, Plan,
    PlanKind, Reuse,
};
pub use processes::{AgentKind, Instructions};
pub use read::workflow;
pub use reference::{NOW, Product, Reference, TASK, Target, is_attachment_name, is_id, label_of_workers};
pub use spec::{
    APPROVE, ApprovalMode, Backend, DEFAULT, FAIL, ForEach, Guards, Node, NodeKind, OnError, PASS, REJECT, Workflow,
    folder_of, forebears,
};
pub use tools::{ENDPOINT, EVERY_TOOL, FETCH_URL, POST, READ_ARTIFACT, SERVER_SEPARATOR, WEB_SEARCH, holds, served};
pub use topology::{Link, Topology, Trigger, Way};
pub use wiring::{Read, ReadSource, Timing, Wiring};
pub use yaml::SOURCE_BYTES_MAX;

/// More than this would swamp a model's context, and usually has one cause.
const PROBLEMS_MAX: usize = 100;

/// A workflow that can be scheduled.
#[derive(Clone, Debug)]
pub struct Checked {
    pub workflow: Workflow,
    pub topology: Topology,
    pub wiring: Wiring,
}

impl Checked {
    /// For a workflow that was valid when its run began. Later rules must not strand that run.
    pub fn trusting(workflow: Workflow) -> Result<Self, Vec<Problem>> {
        let topology = Topology::build(&workflow)?;
        let wiring = Wiring::build(&workflow, &topology)?;
        Ok(Self { workflow, topology, wiring })
    }
}

pub struct Validation {
    /// Errors first, each kind in the order of the file.
    pub problems: Vec<Problem>,
    /// Present when no problem is an error.
    pub checked: Option<Checked>,
}

pub fn validate(source: &str) -> Validation {
    validate_with(source, |_| Vec::new())
}

/// `check_world` adds what cannot be known from the text.
pub fn validate_with(source: &str, check_world: impl FnOnce(&Workflow) -> Vec<Problem>) -> Validation {
    let mut problems = Vec::new();
    let Some(tree) = yaml::parse(source.trim_start_matches('\u{feff}'), &mut problems) else {
        return Validation { problems, checked: None };
    };
    let problems = RefCell::new(problems);
    let draft = read::workflow(&fields::Field { yaml: &tree, path: Path::default(), problems: &problems });
    let mut problems = problems.into_inner();
    problems.extend(check_world(&draft.workflow));
    let checked = check_graph(draft, &mut problems).filter(|_| !problems.iter().any(Problem::is_error));

    for problem in problems.iter_mut().filter(|problem| problem.line.is_none()) {
        let position = tree.locate(&problem.path);
        problem.line = position.map(|at| at.line);
        problem.column = position.map(|at| at.column);
    }
    problems.sort_by_key(|problem| (problem.severity, problem.line, problem.column));
    if let Some(first_hidden) = problems.get(PROBLEMS_MAX).cloned() {
        let message = format!("{} more problems are not shown", problems.len() - PROBLEMS_MAX);
        let hint = "Fix those above, then validate again.".to_owned();
        problems.truncate(PROBLEMS_MAX);
        problems.push(Problem { code: Code::TooManyProblems, message, hint, ..first_hidden });
    }
    Validation { problems, checked }
}

fn check_graph(draft: read::Draft, problems: &mut Vec<Problem>) -> Option<Checked> {
    lineage::check(&draft.workflow, problems);
    if !rules::check(&draft, problems) {
        return None;
    }
    let topology = Topology::build(&draft.workflow).map_err(|found| problems.extend(found)).ok()?;
    loops::check(&draft, &topology, problems);
    let wiring = Wiring::build(&draft.workflow, &topology).map_err(|found| problems.extend(found)).ok()?;
    input_files::check(&draft.workflow, &wiring, problems);
    proof::check(&draft.workflow, &topology, &wiring, problems);
    Some(Checked { workflow: draft.workflow, topology, wiring })
}

pub fn node_path(index: usize) -> Path {
    Path::of("nodes").index(index)
}

/// A node's name in a run: its id, after those of the `workflow` nodes that it is within.
pub fn name_within(parent: &str, id: &str) -> String {
    if parent.is_empty() { id.to_owned() } else { format!("{parent}/{id}") }
}

/// Whether a node is `other`, or lies within it.
pub fn is_within(name: &str, other: &str) -> bool {
    name.strip_prefix(other).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn edge_path(index: usize) -> Path {
    Path::of("edges").index(index)
}
