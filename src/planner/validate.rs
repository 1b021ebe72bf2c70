//! Checking a workflow without running it.

use std::collections::BTreeSet;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::Problem;
use atlas_core::text::non_blank;
use atlas_core::workflow::{self, Checked, NodeKind, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Planner;
use super::request::Language;
use super::script_draft::read_meta;
use super::source::{SourceText, no_workflow};
use crate::error::Result;

const PAIRS_MAX: usize = 50;

#[derive(Default, Deserialize, JsonSchema)]
pub struct ValidateArgs {
    /// The workflow's text. It wins over workflow_id.
    pub yaml: Option<String>,
    /// A script's text, in place of `yaml`.
    pub script: Option<String>,
    /// A saved or built-in workflow. The result then holds its text and hash.
    pub workflow_id: Option<String>,
    /// Also return the graph as a Mermaid flowchart.
    #[serde(default)]
    pub mermaid: bool,
    #[serde(skip)]
    pub language: Language,
}

#[derive(Serialize, JsonSchema)]
pub struct Validated {
    pub valid: bool,
    /// The first error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Every error, then every warning.
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub outline: Option<Outline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mermaid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yaml: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_sha256: Option<Digest>,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Outline {
    pub name: String,
    /// The first of `entries`.
    pub entry: String,
    pub entries: Vec<String>,
    /// The schema of each named input.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty", default)]
    pub inputs: serde_json::Map<String, serde_json::Value>,
    pub nodes: Vec<NodeOutline>,
    pub edges: Vec<EdgeOutline>,
    pub guards: GuardsOutline,
    pub heterogeneity: Heterogeneity,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeOutline {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: NodeKind,
    /// Null until a run binds it.
    pub model: Option<ModelRef>,
    pub consumes: Vec<Reference>,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub consumes_optional: Vec<Reference>,
    /// The array of its for_each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over: Option<Reference>,
}

#[derive(Serialize, JsonSchema)]
pub struct EdgeOutline {
    pub from: String,
    pub to: String,
    pub when: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct GuardsOutline {
    pub max_iterations: Option<u32>,
    pub max_cost_usd: Option<f64>,
    pub timeout_s: Option<f64>,
    pub max_parallelism: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Heterogeneity {
    pub providers_used: BTreeSet<String>,
    /// At most 50.
    pub same_vendor_node_pairs: Vec<Vec<String>>,
    pub note: String,
}

impl Planner {
    pub fn validate(&self, args: &ValidateArgs) -> Result<Validated> {
        let script = non_blank(&args.script);
        let language = if script.is_some() { Language::Script } else { args.language };
        let source = self
            .workflow_source(script.or(non_blank(&args.yaml)), &args.workflow_id, language)?
            .ok_or_else(no_workflow)?;
        if source.is_script {
            return self.validate_script(source);
        }
        let (workflow::Validation { problems, checked }, _) = self.validate_whole(&source, true);
        let SourceText { text: source, file_sha256, .. } = source;
        let first_error = problems.iter().find(|problem| problem.is_error());
        let next = match first_error {
            Some(problem) => format!("{} Fix every error in `problems`, then validate again.", problem.hint),
            None => "Preview it and see its cost with atlas_dry_run_workflow.".to_owned(),
        };
        Ok(Validated {
            valid: checked.is_some(),
            error: first_error.map(ToString::to_string),
            outline: checked.as_ref().map(outline),
            mermaid: checked.as_ref().filter(|_| args.mermaid).map(workflow::mermaid),
            yaml: file_sha256.is_some().then_some(source),
            file_sha256,
            next,
            problems,
        })
    }
}

pub fn entries(checked: &Checked) -> Vec<String> {
    let nodes = checked.topology.entry_links().filter_map(|link| checked.topology.links[link].to);
    nodes.map(|node| checked.workflow.nodes[node].id.clone()).collect()
}

fn outline(checked: &Checked) -> Outline {
    let workflow = &checked.workflow;
    let bound: Vec<(&String, &String)> =
        workflow.nodes.iter().filter_map(|node| Some((&node.id, &node.model.as_ref()?.provider))).collect();
    let pairs = bound.iter().enumerate().flat_map(|(index, (id, provider))| {
        let later = bound[index + 1..].iter().filter(|(_, other)| other.eq_ignore_ascii_case(provider));
        later.map(|(other, _)| vec![(*id).clone(), (*other).clone()])
    });
    let entries = entries(checked);
    let nodes = workflow.nodes.iter().map(|node| NodeOutline {
        id: node.id.clone(),
        kind: node.kind,
        model: node.model.clone(),
        consumes: node.consumes.clone(),
        consumes_optional: node.consumes_optional.clone(),
        over: node.for_each.as_ref().map(|each| each.over.clone()),
    });
    let edges = workflow.edges.iter().map(|edge| EdgeOutline {
        from: edge.from.clone(),
        to: edge.to.clone(),
        when: edge.when.clone(),
    });
    Outline {
        name: workflow.name.clone(),
        entry: entries.first().cloned().unwrap_or_default(),
        entries,
        inputs: workflow.inputs.clone().into_iter().collect(),
        nodes: nodes.collect(),
        edges: edges.collect(),
        guards: GuardsOutline {
            max_iterations: workflow.guards.max_iterations,
            max_cost_usd: workflow.guards.max_cost_usd,
            timeout_s: workflow.guards.timeout_s,
            max_parallelism: workflow.guards.parallelism(),
        },
        heterogeneity: Heterogeneity {
            providers_used: bound.iter().map(|(_, provider)| (*provider).clone()).collect(),
            same_vendor_node_pairs: pairs.take(PAIRS_MAX).collect(),
            note: "Nodes on one vendor tend to share their blind spots.".to_owned(),
        },
    }
}

impl Planner {
    fn validate_script(&self, SourceText { text, file_sha256, .. }: SourceText) -> Result<Validated> {
        let problem = read_meta(&text)?.err();
        Ok(Validated {
            valid: problem.is_none(),
            error: problem.as_ref().map(ToString::to_string),
            next: problem
                .as_ref()
                .map_or("It is a script: preview it with atlas_run_script and dry_run.", |problem| &problem.hint)
                .to_owned(),
            problems: problem.into_iter().collect(),
            outline: None,
            mermaid: None,
            yaml: file_sha256.is_some().then_some(text),
            file_sha256,
        })
    }
}
