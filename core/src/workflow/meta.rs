//! What a workflow says about itself, for display.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::Field;
use crate::problem::Code;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Meta {
    #[schemars(length(max = 60))]
    pub title: Option<String>,
    #[schemars(length(max = 200))]
    pub description: Option<String>,
    pub kind: MetaKind,
    pub category: Option<Category>,
    #[schemars(length(max = 8), inner(length(max = 16)))]
    pub tags: Vec<String>,
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub estimated_calls: Option<Value>,
    #[schemars(length(max = 400))]
    pub example_task: Option<String>,
    pub requires: Requires,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MetaKind {
    Example,
    Template,
    #[default]
    Custom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Research,
    Decision,
    Code,
    Approval,
    Document,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Requires {
    pub workdir: bool,
    pub human_approval: bool,
}

pub fn read(field: &Field<'_>, node_types: &BTreeSet<String>) -> Option<Meta> {
    let mut fields = field.fields()?;
    let mut filled = |key| fields.optional(key).filter(|value| !value.is_blank());
    let meta = Meta {
        title: filled("title").and_then(|title| title.label(60)),
        description: filled("description").and_then(|description| description.label(200)),
        kind: filled("kind").and_then(|kind| kind.choice()).unwrap_or_default(),
        category: filled("category").and_then(|category| category.choice()),
        tags: filled("tags").map(|list| tags(&list)).unwrap_or_default(),
        estimated_calls: filled("estimated_calls").and_then(|calls| match calls.yaml.to_json() {
            serde_json::Value::Number(_) => calls.integer(1..=u32::MAX).map(Into::into),
            _ => calls.label(40).map(Into::into),
        }),
        example_task: filled("example_task").and_then(|task| task.label(400)),
        requires: filled("requires").and_then(|field| requires(&field, node_types)).unwrap_or_default(),
    };
    fields.finish();
    Some(meta)
}

fn tags(list: &Field<'_>) -> Vec<String> {
    let tags = list.words();
    if tags.len() > 8 {
        list.report::<()>(
            Code::InvalidValue,
            format!("there are {} tags, and the limit is 8", tags.len()),
            "Remove some.",
        );
    }
    tags.iter().filter_map(|tag| tag.label(16)).collect()
}

fn requires(field: &Field<'_>, node_types: &BTreeSet<String>) -> Option<Requires> {
    let mut fields = field.fields()?;
    let mut flag = |key, node_type: &str| {
        let field = fields.optional(key)?;
        match field.boolean()? {
            true if !node_types.contains(node_type) => {
                let message = format!("`{key}` is true, but there is no `{node_type}` node");
                field.report(Code::InvalidValue, message, "Set it to false, or remove it.")
            }
            value => Some(value),
        }
    };
    let workdir = flag("workdir", "coding_agent").unwrap_or(false);
    let human_approval = flag("human_approval", "human").unwrap_or(false);
    fields.finish();
    Some(Requires { workdir, human_approval })
}
