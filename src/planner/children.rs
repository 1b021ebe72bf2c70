//! Reading the workflows that a workflow runs, and checking that each is given what it needs.

use std::collections::BTreeMap;
use std::path::Path as FilePath;

use atlas_core::problem::{Code, Problem, Severity};
use atlas_core::text::{self, quote};
use atlas_core::workflow::{
    self, Checked, ITEM, NOW, Node, NodeKind, ReadSource, Reference, TASK, Target, Trigger, Validation, Workflow,
    name_within, node_path,
};

use super::source::SourceText;
use super::{Planner, host};

const DEPTH_MAX: usize = 8;
const NODES_MAX: usize = 5000;

#[derive(Default)]
pub struct Children {
    /// By the name of the node that runs each.
    pub workflows: BTreeMap<String, Workflow>,
    /// The ids on the way to the workflow being read.
    lineage: Vec<String>,
    node_count: usize,
    pub has_folders: bool,
}

impl Planner {
    /// Validates a workflow with all that it runs. A missing folder is only a warning, since a run can override it.
    pub(super) fn validate_whole(&self, source: &SourceText, warns_of_folders: bool) -> (Validation, Children) {
        let mut children = Children { lineage: Vec::from_iter(source.id.clone()), ..Children::default() };
        let validation = workflow::validate_with(&source.text, |workflow| {
            let folders = warns_of_folders.then(|| {
                host::folder_faults(
                    workflow.nodes.iter().enumerate().map(|(index, node)| (node, node_path(index))),
                    &source.base_dir,
                    &self.home,
                )
            });
            let folders = folders.into_iter().flatten().map(|fault| Problem { severity: Severity::Warning, ..fault });
            folders
                .chain(self.read_children(
                    workflow,
                    "",
                    workflow.guards.max_iterations,
                    &source.base_dir,
                    &mut children,
                ))
                .collect()
        });
        (validation, children)
    }

    /// Of a valid workflow whose `max_iterations` has been overridden, since that bounds theirs.
    pub(super) fn children_of(&self, workflow: &Workflow, source: &SourceText) -> Children {
        let mut children = Children::default();
        self.read_children(workflow, "", workflow.guards.max_iterations, &source.base_dir, &mut children);
        children
    }

    fn read_children(
        &self,
        workflow: &Workflow,
        parent: &str,
        iterations: Option<u32>,
        base_dir: &FilePath,
        children: &mut Children,
    ) -> Vec<Problem> {
        let mut problems = super::code::syntax_faults(workflow);
        for (index, node, id) in
            workflow.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node, node.workflow.as_ref()?)))
        {
            let name = name_within(parent, &node.id);
            let place = node_path(index).key("workflow");
            let mut refuse =
                |code, message: String, hint: &str| problems.push(Problem::error(code, place.clone(), message, hint));
            if children.lineage.contains(id) {
                refuse(
                    Code::RecursiveWorkflow,
                    format!("`{id}` would run itself: {} > {id}", children.lineage.join(" > ")),
                    "Use a loop, or `for_each`, to repeat work.",
                );
                continue;
            }
            if children.lineage.len() > DEPTH_MAX || children.node_count > NODES_MAX {
                refuse(
                    Code::TooLarge,
                    format!(
                        "the sub-workflows are more than {DEPTH_MAX} deep, or have more than {NODES_MAX} nodes in all"
                    ),
                    "Use `for_each` where one workflow is run many times.",
                );
                break;
            }
            let source = match self.saved_source(id, base_dir) {
                Ok(source) if source.is_script => {
                    refuse(Code::InvalidValue, format!("`{id}` is a script"), "A `workflow` node runs a YAML graph.");
                    continue;
                }
                Ok(source) => source,
                Err(error) => {
                    refuse(error.0.code, error.0.error, &error.0.next);
                    continue;
                }
            };
            let mut own_iterations = iterations;
            children.lineage.push(id.clone());
            let Validation { problems: found, checked } = workflow::validate_with(&source.text, |child| {
                children.node_count += child.nodes.len();
                own_iterations = iterations.into_iter().chain(child.guards.max_iterations).min();
                self.read_children(child, &name, own_iterations, base_dir, children)
            });
            children.lineage.pop();
            match (checked, found.first()) {
                (Some(checked), _) if checked.workflow.imports().next().is_some() => refuse(
                    Code::InvalidWorkflow,
                    format!("`{id}` has `imports`, which a sub-workflow cannot"),
                    "Import it here, and pass it in `with`.",
                ),
                (Some(mut checked), _) => {
                    problems.extend(check_with(node, index, id, &checked));
                    show_item_at_gates(node, &mut checked);
                    checked.workflow.guards.max_iterations = own_iterations;
                    children.has_folders |= host::resolve_folders(&mut checked.workflow, &source.base_dir);
                    children.workflows.insert(name, checked.workflow);
                }
                (None, None) => {}
                (None, Some(first)) => {
                    let code = if matches!(first.code, Code::RecursiveWorkflow | Code::TooLarge) {
                        first.code
                    } else {
                        Code::InvalidWorkflow
                    };
                    refuse(code, format!("in `{id}`: {first}"), &first.hint)
                }
            }
        }
        problems
    }
}

/// A gate that lists no inputs is shown the item that its workflow is about, under each name that the workflow has for it.
fn show_item_at_gates(runner: &Node, child: &mut Checked) {
    let is_item = |reference: &Reference| matches!(&reference.target, Target::Given(name) if name == ITEM);
    let mut readers = child.workflow.nodes.iter().zip(&child.wiring.reads);
    let reads_item =
        readers.any(|(node, reads)| reads.iter().any(|read| is_item(&read.reference) && !read.is_item(node)));
    let passed = runner.with.iter().filter(|(_, reference)| is_item(reference)).map(|(name, _)| name.as_str());
    let names = Vec::from_iter(reads_item.then_some(ITEM).into_iter().chain(passed).map(Reference::given));
    for gate in child.workflow.nodes.iter_mut().filter(|node| node.has_default_inputs) {
        for name in names.iter().rev() {
            if !gate.consumes.contains(name) && !gate.consumes_optional.contains(name) {
                gate.consumes_optional.insert(0, name.clone());
            }
        }
    }
}

fn check_with(node: &Node, index: usize, id: &str, child: &Checked) -> Vec<Problem> {
    // By name: whether the child cannot do without it.
    let mut wanted: BTreeMap<&str, bool> = BTreeMap::new();
    for (reader, reads) in child.workflow.nodes.iter().zip(&child.wiring.reads) {
        for read in reads.iter().filter(|read| read.source == ReadSource::Outside && !read.is_item(reader)) {
            if let Target::Given(name) = &read.reference.target {
                // A name with a dot may be a file that one of its agents leaves.
                let may_be_collected = name.contains('.') && child.workflow.nodes.iter().any(Node::is_agent);
                *wanted.entry(name).or_default() |= !read.optional && !may_be_collected && name != NOW;
            }
        }
    }
    wanted.extend(child.workflow.inputs.iter().map(|(name, schema)| (name.as_str(), schema.get("default").is_none())));
    let place = node_path(index).key("with");
    let unknown = node.with.keys().filter(|name| *name != TASK && !wanted.contains_key(name.as_str())).map(|name| {
        Problem::error(
            Code::InvalidInput,
            place.key(name),
            format!("`{id}` has no input {}", quote(name)),
            text::suggest(name, wanted.keys()),
        )
    });
    let is_passed =
        |name: &str| name == TASK || node.with.contains_key(name) || (name == ITEM && node.for_each.is_some());
    let missing = wanted.iter().filter(|(name, is_needed)| **is_needed && !is_passed(name)).map(|(name, _)| {
        Problem::error(
            Code::MissingInput,
            place.clone(),
            format!("`{id}` needs the input `{name}`"),
            format!("Add `with: {{{name}: <reference>}}`."),
        )
    });
    let is_item_used =
        wanted.contains_key(ITEM) || node.with.values().any(|reference| reference.target.to_string() == ITEM);
    let unused = (node.for_each.is_some() && !is_item_used).then(|| {
        Problem::error(
            Code::InvalidInput,
            place.clone(),
            format!("`{id}` is never given its item, so every step would be the same"),
            "Add `with: {task: item}`, or pass `item` as one of its inputs.",
        )
    });
    let topology = &child.topology;
    let is_ending = |inner: &usize| {
        let links = || topology.outgoing[*inner].iter().map(|&link| &topology.links[link]);
        links().all(|link| link.trigger == Trigger::Changes) || links().any(|link| link.to.is_none())
    };
    let only_judges = |inner: usize| match &child.workflow.nodes[inner] {
        gate if gate.kind == NodeKind::Human => gate.form.is_empty(),
        _ => topology.outgoing[inner].iter().any(|&link| topology.links[link].back_of.is_some()),
    };
    let endings = || (0..child.workflow.nodes.len()).filter(is_ending);
    let judged = (child.workflow.nodes.len() > 1 && endings().all(only_judges)).then(|| {
        let message = format!(
            "`{id}` ends at {}, so its output holds the verdict and not the work",
            text::list(endings().map(|inner| &child.workflow.nodes[inner].id))
        );
        Problem::warning(
            Code::InputMayBeMissing,
            node_path(index).key("workflow"),
            message,
            format!("In `{id}`, add `{{from: <the node that does the work>, to: END}}`."),
        )
    });
    unknown.chain(missing).chain(unused).chain(judged).collect()
}
