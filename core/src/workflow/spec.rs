//! A workflow as its author wrote it. These types generate `schemas/workflow.json`.

mod for_each;
mod forebears;
mod guards;

use std::collections::BTreeMap;

use atlas_provider_sdk::Thinking;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::for_each::{ForEach, ITEMS_DEFAULT};
pub use self::forebears::{folder_of, forebears};
pub use self::guards::Guards;
use super::meta::Meta;
use super::processes::{AgentKind, Instructions, one_or_many};
use super::{Form, Product, Reference};
use crate::model::ModelRef;

pub const END: &str = "END";
pub const DEFAULT: &str = "__default__";
pub const FAILED: &str = "__failed__";
pub const EXHAUSTED: &str = "__exhausted__";
pub const CHANGES: &str = "__changes__";
/// The values that a gate routes on.
pub const APPROVE: &str = "approve";
pub const REJECT: &str = "reject";
/// The values that a command routes on.
pub const PASS: &str = "pass";
pub const FAIL: &str = "fail";

const TOOL_TURNS_DEFAULT: u32 = 12;
/// A run with an agent always has a cap, which is its real bound.
const AGENT_TURNS_DEFAULT: u32 = 200;

/// A graph of model calls and people's decisions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Workflow {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// Named inputs, each with a JSON Schema. One is required unless its schema has a `default`. Nodes consume them by name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, serde_json::Map<String, Value>>")]
    pub inputs: BTreeMap<String, Value>,
    #[schemars(length(min = 1))]
    pub nodes: Vec<Node>,
    /// An edge orders two nodes. It passes no data: `consumes` does.
    #[serde(default)]
    pub edges: Vec<Edge>,
    /// The nodes that start the run. Default: every node that no edge leads to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("type" = ["string", "array"]))]
    pub entry: Vec<String>,
    #[serde(default)]
    pub guards: Guards,
    /// Takes unchanged steps from an earlier run, like the `reuse_from` argument.
    #[serde(default)]
    pub fork: Option<Fork>,
    /// One more call when the run is done, which sums it up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: Option<Summary>,
    /// For display only.
    #[serde(default)]
    pub meta: Option<Meta>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Node {
    #[schemars(pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"))]
    pub id: String,
    #[serde(rename = "type")]
    pub kind: NodeKind,
    /// Sent as written, followed by the inputs. There is no templating. On a `human` node, the question. On a `search`, the query if there is no other. A `command`, `script`, `tool` or `workflow` has none.
    #[serde(default)]
    pub prompt: String,
    /// A system message.
    #[serde(default)]
    pub system: Option<String>,
    /// The inputs that the node is shown, in order. A `human` node that lists none is also shown its predecessors' outputs.
    #[serde(default = "only_the_task")]
    pub consumes: Vec<Reference>,
    /// Inputs that may be absent. The model is then told so, and why.
    #[serde(default)]
    pub consumes_optional: Vec<Reference>,
    /// Leave it out to bind the node when the run starts.
    #[serde(default)]
    pub model: Option<ModelRef>,
    /// Models to try, in order, when `model` fails.
    #[serde(default)]
    pub fallback: Vec<ModelRef>,
    /// A JSON Schema that the reply must meet. `{required: [...]}` alone implies an object.
    #[serde(default)]
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub output_schema: Option<Value>,
    /// The field of the reply that conditional edges compare with their `when`.
    #[serde(default = "verdict")]
    pub route_field: String,
    #[serde(default)]
    pub thinking: Option<Thinking>,
    /// Caps the answer and the reasoning together. Default: the provider's.
    #[serde(default)]
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u32>,
    #[serde(default)]
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    #[serde(default)]
    pub seed: Option<i64>,
    /// Seconds for each attempt. Default: 1800 for an agent, 600 for a command; else what is left of `guards.timeout_s`, or 300.
    #[serde(default)]
    pub timeout_s: Option<f64>,
    /// Further attempts on each model, where another could go differently.
    #[serde(default)]
    #[schemars(range(max = 10))]
    pub retry: u32,
    /// When every model has failed: end the run, follow the usual edges, or follow `__failed__`.
    #[serde(default)]
    pub on_error: OnError,
    /// Artifacts of earlier runs, used wherever this run has none of that name.
    #[serde(default)]
    pub imports: Vec<Import>,
    /// On a `human` node: `routed` also lets the person request changes, which follows the `__changes__` edge.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval_mode: ApprovalMode,
    /// On a `human` node: fields for the person to fill in or edit. Its output then has their `values`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub form: Form,
    /// It is a gate whose author left `consumes` out, so the planner may show it more.
    #[serde(skip)]
    pub has_default_inputs: bool,
    /// The folder that a `coding_agent` or `command` gets a copy of. The folder itself is never written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    /// The `coding_agent` whose result it starts from, in place of `workdir`. Of several, the one that has the newest result.
    #[serde(default, skip_serializing_if = "is_default", with = "one_or_many")]
    #[schemars(with = "Vec<String>", extend("type" = ["string", "array"]))]
    pub workdir_from: Vec<String>,
    /// On a `command`, in place of `run`: another `command`, which is run here on the untouched folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline_of: Option<String>,
    /// Globs of ignored files to put in the copy, such as a generated source file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub include: Vec<String>,
    /// The subfolder of the copy in which it starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cwd: Option<String>,
    /// Environment variables. They are stored with the run, so they are no place for a key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// On a `command`, an agent or an `llm` node: the label of the workers that may run it. Every worker has `any`. Default: this machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs_on: Option<String>,
    /// The command that installs the folder's dependencies on a worker, such as `[npm, ci]`. It runs once for each worker and lock file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Vec<String>,
    /// On a `command`: globs of the files to keep, as `<node>.files`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// Which program an agent is. Default: `codex` on OpenAI's models, and otherwise `claude`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<AgentKind>,
    /// Whether an agent is given the folder's CLAUDE.md and AGENTS.md.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Instructions,
    /// False makes a `coding_agent` a reviewer: whatever it writes is thrown away, and it leaves no diff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: Option<bool>,
    /// Lets a `coding_agent` succeed without changing anything.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_no_change: bool,
    /// What an `llm` node's model may call: kb_search, kb_get_source, kb_list_collections, web_search, read_artifact, fetch_url, post, and `<server>__<tool>` or `<server>__*` of the owner's MCP servers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// How many times an agent, or a node with `tools`, may call its model. Default 200 for an agent, and 12 otherwise.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_turns: Option<u32>,
    /// Gives an agent or command this machine's network, loopback included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_web: bool,
    /// Further folders that an agent which cannot write may read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_paths: Vec<String>,
    /// A `command`'s program and arguments. There is no shell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// On a `script`: the body of a JavaScript function, which sees `inputs["<reference>"]`, `task` and `item`. What it returns is the output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Option<String>,
    /// On an `llm` node: such a body, which also sees `output`. Anything but `true` rejects the reply, and is told to the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// Runs the node once for each element of a JSON array, which it is shown as `item`. Its output is `[{index, output} or {index, error}]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_each: Option<ForEach>,
    /// On a `workflow` node: the id of the saved or built-in workflow to run. Its output is `{<ending node>: output}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    /// On an `llm` node: `false` asks the vendor to cache nothing of its prompts. By default, what several calls share is cached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache: Option<bool>,
    /// On an `llm` node: wait for a lower price, in the vendor's batch API (up to a day) or its cheap hours. The default is the run's `economy`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub economy: Option<bool>,
    /// On a `tool` node: `fetch_url`, `post`, a `kb_` tool, or `<server>__<tool>` of the owner's MCP servers. It is called once, with no model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// On a `tool` node: arguments, as they are written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: serde_json::Map<String, Value>,
    /// On a `tool` node: what makes two calls the same one, such as `item#/url`. A run that reuses another then skips the call even if its arguments differ.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once_per: Option<Reference>,
    /// On a `workflow` node: what that workflow gets as each of its inputs, or as its `task`. On a `tool` node: the arguments that come from inputs; `body.text` names a field within one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub with: BTreeMap<String, Reference>,
    /// Where a `search` looks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend: Backend,
    /// What a `search` asks. Default: the `queries` list of a JSON input, else the prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 5))]
    pub queries: Vec<String>,
    /// For each query. Default 5.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 10))]
    pub max_results: Option<u32>,
    /// Keeps only results from these domains and their subdomains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_domains: Vec<String>,
    /// With `backend: knowledge`: the id or name of the collection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collection: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Summary {
    /// Default: the run's.
    #[serde(default)]
    pub model: Option<ModelRef>,
    /// What the summary should attend to.
    #[serde(default)]
    pub prompt_hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Llm,
    Human,
    CodingAgent,
    Research,
    Command,
    Search,
    Workflow,
    Script,
    Tool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalMode {
    #[default]
    Binary,
    Routed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Stop,
    Continue,
    Branch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Edge {
    pub from: String,
    /// A node, or `END`.
    pub to: String,
    /// A value of the source's `route_field`, or `__default__`, `__failed__` or `__exhausted__`. From a `command`: `pass` or `fail`. From a `human` node: `approve`, `reject` or `__changes__`.
    #[serde(default)]
    #[schemars(extend("type" = ["string", "number", "boolean", "null"]))]
    pub when: Option<String>,
    /// On an edge back to a loop's head: whether the head is shown what sent it back.
    #[serde(default = "yes")]
    pub feedback: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Fork {
    pub run: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Import {
    pub run: String,
    /// `<node>.output`, `.diff` or `.error` in that run.
    pub name: Reference,
}

fn only_the_task() -> Vec<Reference> {
    vec![Reference::task()]
}

fn verdict() -> String {
    "verdict".to_owned()
}

/// A field that is left out while it has its default does not change the hashes of older plans.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn yes() -> bool {
    true
}

impl Node {
    pub fn new(id: String) -> Self {
        Self {
            id,
            kind: NodeKind::Llm,
            prompt: String::new(),
            system: None,
            consumes: only_the_task(),
            consumes_optional: Vec::new(),
            model: None,
            fallback: Vec::new(),
            output_schema: None,
            route_field: verdict(),
            thinking: None,
            max_output_tokens: None,
            temperature: None,
            seed: None,
            timeout_s: None,
            retry: 0,
            on_error: OnError::Stop,
            imports: Vec::new(),
            approval_mode: ApprovalMode::Binary,
            form: Form::new(),
            has_default_inputs: false,
            workdir: None,
            workdir_from: Vec::new(),
            baseline_of: None,
            include: Vec::new(),
            cwd: None,
            env: BTreeMap::new(),
            runs_on: None,
            setup: Vec::new(),
            outputs: Vec::new(),
            agent: None,
            instructions: Instructions::default(),
            writable: None,
            allow_no_change: false,
            tools: Vec::new(),
            max_turns: None,
            allow_web: false,
            allowed_paths: Vec::new(),
            run: Vec::new(),
            code: None,
            check: None,
            for_each: None,
            workflow: None,
            tool: None,
            args: serde_json::Map::new(),
            once_per: None,
            cache: None,
            economy: None,
            with: BTreeMap::new(),
            backend: Backend::default(),
            queries: Vec::new(),
            max_results: None,
            allowed_domains: Vec::new(),
            collection: None,
        }
    }

    pub fn uses_model(&self) -> bool {
        self.kind == NodeKind::Llm || self.is_agent()
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.kind, NodeKind::CodingAgent | NodeKind::Research)
    }

    /// Whether one step makes many calls, of sizes that nobody knows beforehand.
    pub fn takes_turns(&self) -> bool {
        self.is_agent() || !self.tools.is_empty()
    }

    /// The tools that it calls, or that its model may.
    pub fn all_tools(&self) -> impl Iterator<Item = &String> {
        self.tool.iter().chain(&self.tools)
    }

    /// The backend behind its `web_search`.
    pub fn searcher(&self) -> Option<ModelRef> {
        self.tools.iter().any(|tool| tool == super::WEB_SEARCH).then(|| crate::model::search_model(&self.backend))
    }

    pub fn runs_process(&self) -> bool {
        self.is_agent() || self.kind == NodeKind::Command
    }

    pub fn makes_diff(&self) -> bool {
        self.kind == NodeKind::CodingAgent && self.writable != Some(false)
    }

    /// The name under which other nodes consume its `outputs`, if it has any.
    pub fn files_name(&self) -> Option<String> {
        (!self.outputs.is_empty()).then(|| Reference::product(&self.id, Product::Files).to_string())
    }

    /// Whether a pass is made of other steps: items, queries, or another workflow's.
    pub fn is_group(&self) -> bool {
        self.for_each.is_some() || matches!(self.kind, NodeKind::Search | NodeKind::Workflow)
    }

    /// Whether one step of it leaves JSON.
    pub fn gives_json(&self) -> bool {
        !self.uses_model() || self.output_schema.is_some()
    }

    pub fn turns(&self) -> u32 {
        self.max_turns.unwrap_or(if self.is_agent() { AGENT_TURNS_DEFAULT } else { TOOL_TURNS_DEFAULT })
    }

    /// The inputs that fill its form in, each with its field's name.
    pub fn form_sources(&self) -> impl Iterator<Item = (&String, &Reference)> {
        self.form.iter().filter_map(|(name, field)| Some((name, field.from.as_ref()?)))
    }

    pub fn is_unbound(&self) -> bool {
        self.uses_model() && self.model.is_none()
    }

    /// What the node leaves when it has no output and the run goes on, if that can happen.
    pub fn other_product(&self) -> Option<Product> {
        match (self.approval_mode, self.on_error) {
            (ApprovalMode::Routed, _) => Some(Product::Changes),
            (_, OnError::Stop) => None,
            _ => Some(Product::Error),
        }
    }

    /// The models to try, in order.
    pub fn chain(&self) -> impl Iterator<Item = &ModelRef> {
        self.model.iter().chain(&self.fallback)
    }

    /// The part of `output_schema` that describes the route field.
    pub fn route_schema(&self) -> Option<&Value> {
        self.output_schema.as_ref()?.get("properties")?.get(&self.route_field)
    }
}

impl Workflow {
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn imports(&self) -> impl Iterator<Item = &Import> {
        self.nodes.iter().flat_map(|node| &node.imports)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    #[default]
    Tavily,
    Searxng,
    Knowledge,
}
