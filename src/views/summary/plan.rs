//! How a plan differs from its file, in the shapes that the Python Atlas gave.

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::workflow::{Checked, Placed, Plan};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::budget::PART_BYTES_BUDGET;
use crate::planner::entries;

#[derive(Serialize, JsonSchema)]
pub struct NodeBinding {
    pub node: String,
    pub source: BindingSource,
    /// What the file says.
    pub base_model: Option<ModelRef>,
    pub model: Option<ModelRef>,
    pub fallback: Vec<ModelRef>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BindingSource {
    Yaml,
    Override,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeOverride {
    pub node: String,
    /// A prompt is given as its length and the start of its hash.
    pub fields: Map<String, Value>,
}

pub fn bindings(plan: &Plan) -> impl Iterator<Item = NodeBinding> {
    plan.nodes().filter(|placed| placed.node.uses_model()).map(|Placed { name, node, .. }| {
        let base_model = plan.origin.base_models.get(&name).cloned();
        let overrides_chain = plan
            .origin
            .overrides
            .get(&name)
            .is_some_and(|fields| fields.get("model").or(fields.get("fallback")).is_some());
        let source =
            if base_model == node.model && !overrides_chain { BindingSource::Yaml } else { BindingSource::Override };
        NodeBinding { node: name, source, base_model, model: node.model.clone(), fallback: node.fallback.clone() }
    })
}

pub fn overrides(plan: &Plan) -> impl Iterator<Item = NodeOverride> {
    plan.origin.overrides.iter().map(|(node, fields)| {
        let abridge = |(key, value): (&String, &Value)| match (key.as_str(), value) {
            ("prompt" | "system", Value::String(text)) => (
                key.clone(),
                json!({"changed": true, "chars": text.chars().count(), "sha256_prefix": Digest::of(text).short()}),
            ),
            _ => (key.clone(), value.clone()),
        };
        NodeOverride { node: node.clone(), fields: fields.as_object().into_iter().flatten().map(abridge).collect() }
    })
}

pub fn effective_workflow(plan: &Plan, omitted: &mut Vec<String>) -> Option<Map<String, Value>> {
    let workflow = Some(&plan.workflow).filter(|_| plan.kind.is_graph())?;
    let mut snapshot = serde_json::to_value(workflow).ok()?;
    if snapshot.to_string().len() > 2 * PART_BYTES_BUDGET {
        omitted.push(
            "effective_workflow; atlas_read_artifact with plan_sha256 as the name gives the whole plan".to_owned(),
        );
        return None;
    }
    for (json, node) in snapshot["nodes"].as_array_mut()?.iter_mut().zip(&workflow.nodes) {
        json["required_fields"] = node.output_schema.as_ref().map_or(Value::Null, |schema| schema["required"].clone());
    }
    let edges = workflow
        .edges
        .iter()
        .map(|edge| json!({"source": edge.from, "target": edge.to, "when": edge.when, "feedback": edge.feedback}));
    let entries = entries(&Checked::trusting(workflow.clone()).ok()?);
    snapshot["edges"] = edges.collect();
    snapshot["entry"] = json!(entries.first());
    snapshot["entries"] = json!(entries);
    snapshot["summary"] = json!(workflow.summary);
    snapshot.as_object().cloned()
}
