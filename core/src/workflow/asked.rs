//! What a script or a team asks for as it goes, read by the same rules as a workflow's file.

use std::cell::RefCell;

use serde_json::Value;

use super::fields::{Field, Fields};
use super::yaml::Yaml;
use super::{Form, Node, Workflow, form, inputs, node, output_schema, read, tools};
use crate::problem::{Path, Problem};

fn read_with<T>(
    json: &Value,
    path: Path,
    mut target: T,
    fill: impl FnOnce(&mut Fields<'_>, &mut T),
) -> Result<T, Box<Problem>> {
    let problems = RefCell::new(Vec::new());
    let yaml = Yaml::from_json(json);
    if let Some(mut fields) = (Field { yaml: &yaml, path, problems: &problems }).fields() {
        fill(&mut fields, &mut target);
        fields.finish();
    }
    problems.into_inner().into_iter().find(Problem::is_error).map_or(Ok(target), |first| Err(first.into()))
}

/// An `llm` node that consumes nothing.
pub fn asked_node(id: &str, fields: &Value, is_teammate: bool) -> Result<Node, Box<Problem>> {
    read_with(fields, Path::default(), Node { consumes: Vec::new(), ..Node::new(id.to_owned()) }, |fields, node| {
        node.tools = fields.optional("tools").map(|list| tools::read(&list, is_teammate)).unwrap_or_default();
        node.output_schema = fields.optional("schema").and_then(|schema| output_schema::read(&schema));
        node::tunables(fields, node);
    })
}

pub fn asked_form(form: &Value) -> Result<Form, Box<Problem>> {
    read_with(&serde_json::json!({"form": form}), Path::default(), Form::new(), |fields, read| {
        *read = fields.optional("form").map(|field| form::read(&field)).unwrap_or_default();
    })
}

/// A workflow with no nodes yet.
pub fn asked_heading(meta: &Value) -> Result<Workflow, Box<Problem>> {
    read_with(meta, Path::of("meta"), Workflow::default(), |fields, workflow| {
        workflow.name = fields.optional("name").and_then(|name| name.label(200)).unwrap_or("script".to_owned());
        workflow.description = fields
            .optional("description")
            .filter(|text| !text.is_blank())
            .and_then(|text| text.text())
            .unwrap_or_default();
        workflow.inputs = fields.optional("inputs").map(|field| inputs::read(&field)).unwrap_or_default();
        if let Some(mut guards) = fields.optional("guards").and_then(|guards| guards.fields()) {
            workflow.guards = read::limits(&mut guards);
            guards.finish();
        }
    })
}
