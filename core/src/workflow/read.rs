//! A YAML tree to a workflow: the rules on single fields.
//!
//! A faulty node or edge keeps its place in the list, so that later checks report the right path.

use std::collections::BTreeSet;

use super::fields::{Field, Fields};
use super::spec::{Edge, Fork, Guards, NodeKind, Summary, Workflow};
use super::yaml::Kind;
use super::{gates, inputs, meta, node};

/// A workflow that may have faults.
#[derive(Default)]
pub struct Draft {
    pub workflow: Workflow,
    /// Nodes whose type or routing could not be read. Judging their edges would only add noise.
    pub doubtful_nodes: BTreeSet<usize>,
    /// Whether a loop bound was written at all, even a faulty one.
    pub has_iterations: bool,
    /// Set when an edge or entry could not be read, so that the graph's shape is unknown.
    pub shape_unknown: bool,
}

pub fn workflow(root: &Field<'_>) -> Draft {
    let mut draft = Draft::default();
    let Some(mut fields) = root.fields() else { return draft };
    let name = fields.required("name", "Add `name: <a short name>`.").and_then(|name| name.label(200));
    draft.workflow.name = name.unwrap_or_default();
    if let Some(description) = fields.optional("description") {
        draft.workflow.description = match &*description.yaml.value {
            Kind::Scalar { text, .. } => text.trim().to_owned(),
            _ => description.yaml.to_json().to_string(),
        };
    }

    let nodes_hint = "Add a node such as `- {id: answer, type: llm, prompt: Answer the task.}` under `nodes:`.";
    let nodes = fields.required("nodes", nodes_hint).and_then(|list| Some(list.non_empty(list.items()?, nodes_hint)));
    let mut types = BTreeSet::new();
    let mut bare_gates = Vec::new();
    for (index, field) in nodes.iter().flatten().enumerate() {
        let read = node::read(field, &mut types);
        draft.doubtful_nodes.extend((!read.is_sound).then_some(index));
        bare_gates.extend((read.node.kind == NodeKind::Human && !read.lists_inputs).then_some(index));
        draft.workflow.nodes.push(read.node);
    }

    let reported = root.problems.borrow().len();
    let edges = fields.optional("edges").and_then(|list| list.items());
    draft.workflow.edges = edges.iter().flatten().map(edge).collect();
    if let Some(entry) = fields.optional("entry") {
        let ids = entry.non_empty(entry.words(), "Name a node, or leave `entry` out.");
        draft.workflow.entry = ids.iter().map(|id| id.label(usize::MAX).unwrap_or_default()).collect();
    }
    draft.shape_unknown = root.problems.borrow().len() > reported;
    for gate in bare_gates {
        gates::add_default_inputs(&mut draft.workflow, gate);
    }

    if let Some(mut guard_fields) = fields.optional("guards").and_then(|guards| guards.fields()) {
        draft.workflow.guards = guards(&mut guard_fields, &mut draft.has_iterations);
        guard_fields.finish();
    }
    draft.workflow.fork = fields.optional("fork").and_then(|field| fork(&field));
    draft.workflow.meta = fields.optional("meta").and_then(|field| meta::read(&field, &types));
    draft.workflow.inputs = fields.optional("inputs").map(|field| inputs::read(&field)).unwrap_or_default();
    draft.workflow.summary = fields.optional("summary").and_then(|field| summary(&field));
    fields.finish();
    draft
}

fn summary(field: &Field<'_>) -> Option<Summary> {
    let mut fields = field.fields()?;
    let model = fields.optional("model").and_then(|model| model.parsed(node::MODEL_HINT));
    let prompt_hint =
        fields.optional("prompt_hint").filter(|hint| !hint.is_blank()).and_then(|hint| hint.text()).unwrap_or_default();
    fields.finish();
    Some(Summary { model, prompt_hint })
}

fn fork(field: &Field<'_>) -> Option<Fork> {
    let mut fields = field.fields()?;
    let run = node::run_id(&mut fields);
    fields.finish();
    Some(Fork { run: run? })
}

fn edge(field: &Field<'_>) -> Edge {
    let mut edge = Edge { from: String::new(), to: String::new(), when: None, feedback: true };
    let Some(mut fields) = field.fields() else { return edge };
    let mut end = |key, hint| fields.required(key, hint).and_then(|id| id.label(usize::MAX)).unwrap_or_default();
    edge.from = end("from", "Name the node that the edge leaves.");
    edge.to = end("to", "Name the node that the edge leads to, or `END`.");
    edge.when = fields.optional("when").and_then(|when| when.label(200));
    edge.feedback = fields.optional("feedback").and_then(|flag| flag.boolean()).unwrap_or(true);
    fields.finish();
    edge
}

pub(super) fn guards(fields: &mut Fields<'_>, has_iterations: &mut bool) -> Guards {
    let iterations = fields.optional("max_iterations");
    *has_iterations = iterations.is_some();
    Guards { max_iterations: iterations.and_then(|count| count.integer(1..=1_000_000)), ..limits(fields) }
}

/// The guards that do not concern loops.
pub fn limits(fields: &mut Fields<'_>) -> Guards {
    Guards {
        max_iterations: None,
        // A limit left blank is a slip, and must not pass for no limit.
        max_cost_usd: fields.present("max_cost_usd").and_then(|usd| usd.positive()),
        timeout_s: fields.present("timeout_s").and_then(|seconds| seconds.positive()),
        patience_s: fields
            .optional("patience_s")
            .and_then(|seconds| seconds.number("a number from 0 up", |number| number >= 0.0)),
        max_parallelism: fields.optional("max_parallelism").and_then(|count| count.integer(1..=100_000)),
    }
}
