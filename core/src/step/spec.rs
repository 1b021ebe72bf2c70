//! What a step is asked to do, and the key by which its result can be reused.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::copy::{CopySettings, CopySpec};
use super::sharing::Sharing;
use super::work::{LlmWork, Work};
use crate::digest::Digest;
use crate::model::{Binding, Wishes};
use crate::run::{Decision, FailedCode};
use crate::workflow::{
    APPROVE, Checked, DEFAULT, ForEach, ITEM, Node, NodeKind, OnError, OutputSchema, Plan, READ_ARTIFACT, REJECT,
    Reference, Target, Trigger, name_within,
};

/// Raised whenever a key comes to mean something else, so that old results stop matching.
const KEY_VERSION: u32 = 1;

/// A node, lowered for running: what every kind has, and the `work` of its own kind.
#[derive(Debug)]
pub struct StepSpec {
    /// Such as `outer/inner`.
    pub name: String,
    /// Such as `inner`.
    pub id: String,
    pub work: Work,
    pub copy: CopySpec,
    pub sharing: Sharing,
    /// The label of the workers that make its attempts. `None` for this machine.
    pub runs_on: Option<String>,
    /// Its prompts may be cached.
    pub may_cache: bool,
    /// It would rather wait than pay the full price.
    pub economy: bool,
    /// It would, in a run that asked for that.
    pub may_have_economy: bool,
    /// What its projection opens with: a prompt, a question, a command's or a tool's arguments, or a script's code.
    pub prompt: String,
    pub for_each: Option<ForEach>,
    /// Whether each item is also shown the whole list that it comes from.
    pub shows_list: bool,
    pub on_error: OnError,
    pub timeout: Option<Duration>,
    /// The models to try, in order. One that could not be bound is left out.
    pub chain: Vec<Binding>,
    pub is_fully_bound: bool,
    pub retry: u32,
    pub max_output_tokens: Option<u32>,
    pub schema: Option<OutputSchema>,
    pub route_field: String,
    /// The distinct triggers that the reply decides, each with the author's spelling.
    pub routes: Vec<(Trigger, String)>,
    /// The images that the run was given.
    pub given_images: BTreeSet<Digest>,
    /// The attachments of which only the size and hash may be shown.
    pub summarised: BTreeSet<Digest>,
    /// What decides the answer besides the inputs, in parts that a dry run can name.
    pub key_parts: Vec<(&'static str, Value)>,
    /// What the first release had in their place, if that differs.
    first_release_key_parts: Option<Vec<(&'static str, Value)>>,
}

/// How a model can be had for less by waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saving {
    Batch,
    CheapHours,
}

impl StepSpec {
    /// A node of the workflow that `parent` runs.
    pub fn of_node(plan: &Plan, parent: &str, checked: &Checked, index: usize) -> Result<Self, String> {
        let Checked { workflow, topology, .. } = checked;
        let mut routes = IndexMap::new();
        for &link in &topology.outgoing[index] {
            let trigger = &topology.links[link].trigger;
            if let Some(when) = &workflow.edges[link].when
                && trigger.is_routed()
            {
                routes.entry(trigger.clone()).or_insert_with(|| when.clone());
            }
        }
        let mut spec = Self::lower(plan, parent, &workflow.nodes[index], routes.into_iter().collect())?;
        spec.copy = CopySpec::of(checked, index);
        let node = &workflow.nodes[index];
        spec.may_have_economy = node.uses_model() && node.economy != Some(false);
        spec.economy = spec.may_have_economy && node.economy.unwrap_or(plan.economy);
        if spec.chain.first().is_some_and(|binding| spec.is_cached_on(binding)) {
            spec.sharing = Sharing::of(plan, parent, checked, index);
        }
        if let Work::Llm(LlmWork { tools: Some(tools), .. }) = &mut spec.work
            && tools.reads_artifacts()
        {
            let upstream =
                (0..workflow.nodes.len()).filter(|&node| node != index && topology.downstream(&[node])[index]);
            tools.readable_nodes = upstream.map(|node| workflow.nodes[node].id.clone()).collect();
        }
        Ok(spec)
    }

    /// A node with no edges: a script's call, a teammate's turn, or the closing summary.
    pub fn alone(plan: &Plan, node: &Node) -> Result<Self, String> {
        Self::lower(plan, "", node, Vec::new())
    }

    fn lower(plan: &Plan, parent: &str, node: &Node, routes: Vec<(Trigger, String)>) -> Result<Self, String> {
        let chain: Vec<Binding> = plan.chain(node).cloned().collect();
        let is_asked_for = |list: &Reference| node.consumes.iter().chain(node.with.values()).any(|input| input == list);
        Ok(Self {
            name: name_within(parent, &node.id),
            id: node.id.clone(),
            work: Work::lower(plan, node, !parent.is_empty()),
            copy: CopySpec::default(),
            sharing: Sharing::default(),
            runs_on: node.runs_on.clone(),
            may_cache: node.kind == NodeKind::Llm && node.cache != Some(false),
            economy: false,
            may_have_economy: false,
            prompt: match &node.code {
                Some(code) => code.clone(),
                None if let Some(tool) = &node.tool => format!("{tool} {}", json!(node.args)),
                None if node.run.is_empty() => node.prompt.clone(),
                None => json!(node.run).to_string(),
            },
            given_images: plan.given.values().flat_map(|given| given.images.iter().copied()).collect(),
            summarised: plan.given.values().filter(|given| given.summary_only).map(|given| given.sha256).collect(),
            for_each: node.for_each.clone(),
            shows_list: node.for_each.as_ref().is_some_and(|each| is_asked_for(&each.over)),
            on_error: node.on_error,
            timeout: node.timeout_s.map(seconds),
            is_fully_bound: node.model.is_some() && chain.len() == node.chain().count(),
            retry: node.retry,
            max_output_tokens: node.max_output_tokens,
            schema: node
                .output_schema
                .clone()
                .filter(|_| node.uses_model() || node.code.is_some() || node.tool.is_some())
                .map(OutputSchema::compile)
                .transpose()?,
            route_field: node.route_field.clone(),
            key_parts: key_parts(plan, node, &chain, &routes, parent.is_empty()),
            first_release_key_parts: (!parent.is_empty() && node.tools.iter().any(|tool| tool == READ_ARTIFACT))
                .then(|| key_parts(plan, node, &chain, &routes, true)),
            routes,
            chain,
        })
    }

    pub fn is_cached_on(&self, binding: &Binding) -> bool {
        self.may_cache && binding.has_cache()
    }

    /// What `economy` does with this model, or would do. In a batch, each turn with tools could take a day, and would find nothing cached.
    pub fn saving_on(&self, binding: &Binding) -> Option<Saving> {
        match &self.work {
            Work::Llm(LlmWork { tools: None, .. }) if binding.takes_batches && self.runs_on.is_none() => {
                Some(Saving::Batch)
            }
            Work::Llm(_) if binding.has_cheap_hours() => Some(Saving::CheapHours),
            _ => None,
        }
    }

    pub fn is_batched_on(&self, binding: &Binding) -> bool {
        self.economy && self.saving_on(binding) == Some(Saving::Batch)
    }

    /// Whether a pass is made of other steps: items, queries, or another workflow's.
    pub fn is_group(&self) -> bool {
        self.for_each.is_some() || matches!(self.work, Work::Search(_) | Work::Workflow(_))
    }

    /// Whether one step of it leaves JSON. A script or a tool may also leave a text, unless it is an item.
    pub fn gives_json(&self) -> bool {
        match self.work {
            Work::Llm(_) | Work::Agent(_) => self.schema.is_some(),
            Work::Command(_) | Work::Gate(_) | Work::Search(_) | Work::Workflow(_) | Work::Script | Work::Tool(_) => {
                true
            }
        }
    }

    /// Whether a reference names the step's own element of a `for_each`.
    pub fn is_item(&self, reference: &Reference) -> bool {
        self.for_each.is_some() && matches!(&reference.target, Target::Given(name) if name == ITEM)
    }

    /// A node's `on_error` is for its work going wrong, not for a fault in how the graph feeds it.
    pub fn catches(&self, code: FailedCode) -> bool {
        let is_wiring = matches!(code, FailedCode::MissingInput | FailedCode::InputTooLarge | FailedCode::RunTimeout);
        self.on_error != OnError::Stop && !code.ends_run() && (self.is_group() || !is_wiring)
    }

    pub fn output_cap(&self, binding: &Binding) -> u32 {
        binding.output_cap(self.max_output_tokens)
    }

    /// A search backend is asked for nothing but an output cap.
    pub fn wishes(&self) -> Wishes {
        let plain = Wishes { output_cap: self.max_output_tokens, ..Wishes::default() };
        let Work::Llm(llm) = &self.work else { return plain };
        Wishes {
            temperature: llm.temperature,
            seed: llm.seed,
            thinking: llm.thinking,
            has_tools: llm.tools.is_some(),
            ..plain
        }
    }

    pub fn can_use(&self, binding: &Binding) -> bool {
        binding.thinking_fault(self.work.thinking(), self.output_cap(binding)).is_none()
    }

    /// The first of these `when` values that an edge has.
    pub fn first_route(&self, wanted: &[&'static str]) -> Option<&'static str> {
        wanted.iter().copied().find(|when| self.routes.iter().any(|(trigger, _)| *trigger == Trigger::named(when)))
    }

    /// The `when` value that a decision takes. A rejection takes the default only where approval has an edge of its own.
    pub fn gate_route(&self, decision: Decision) -> Option<&'static str> {
        match decision {
            Decision::Approve => self.first_route(&[APPROVE, DEFAULT]),
            Decision::Reject if self.first_route(&[APPROVE]).is_some() => self.first_route(&[REJECT, DEFAULT]),
            Decision::Reject => self.first_route(&[REJECT]),
            Decision::RequestChanges => None,
        }
    }

    /// The values that lead somewhere, as the author spelled them.
    pub fn route_values(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().filter(|(trigger, _)| *trigger != Trigger::Default).map(|(_, spelling)| spelling.as_str())
    }

    pub fn has_default_route(&self) -> bool {
        self.routes.iter().any(|(trigger, _)| *trigger == Trigger::Default)
    }

    /// The part of the schema that describes the route field.
    pub fn route_schema(&self) -> Option<&Value> {
        self.schema.as_ref()?.json.get("properties")?.get(&self.route_field)
    }

    /// Leaves out the pass, retries, timeouts, prices, caps on cost, and the projection's wording.
    pub fn key(&self, inputs: &[Value]) -> Digest {
        key_of(&self.key_parts, inputs)
    }

    /// `None` if it is the same as `key`.
    pub fn first_release_key(&self, inputs: &[Value]) -> Option<Digest> {
        self.first_release_key_parts.as_ref().map(|parts| key_of(parts, inputs))
    }
}

/// Stored runs hold keys that were made from this. A new setting joins it only where it is set, so that they still match.
fn key_parts(
    plan: &Plan,
    node: &Node,
    chain: &[Binding],
    routes: &[(Trigger, String)],
    reads_runs_givens: bool,
) -> Vec<(&'static str, Value)> {
    let mut routes: Vec<String> = routes.iter().map(|(_, spelling)| spelling.trim().to_lowercase()).collect();
    routes.sort();
    let models = chain.iter().map(|bound| json!([bound.model.provider.to_lowercase(), bound.model.model]));
    let caps = chain.iter().map(|bound| node.max_output_tokens.unwrap_or(bound.max_output_tokens));
    // A script's label may change without changing the answer.
    let id = if plan.kind.is_graph() { node.id.as_str() } else { "" };
    let mut parts = vec![
        ("prompt", json!([id, node.kind, node.prompt, node.system])),
        ("schema or routes", json!([node.output_schema, (!routes.is_empty()).then_some(&node.route_field), routes])),
        ("models", models.collect()),
        ("sampling", json!([node.temperature, node.seed, node.thinking])),
        ("output cap", caps.collect()),
    ];
    if node.runs_process() {
        let collect = plan.collect.as_ref().filter(|_| node.is_agent());
        let powers =
            json!([node.run, node.makes_diff(), node.allow_no_change, node.allow_web, node.allowed_paths, collect]);
        parts.push(("command or tools", powers));
    }
    if CopySettings::of(node) != CopySettings::default() {
        parts.push(("include, cwd, env or setup", json!(CopySettings::of(node))));
    }
    // A test may pass on one kind of machine and fail on another. A model's work is the same anywhere.
    if node.kind == NodeKind::Command && node.runs_on.is_some() {
        parts.push(("runs_on", json!(node.runs_on)));
    }
    if !node.outputs.is_empty() {
        parts.push(("outputs", json!(node.outputs)));
    }
    let agent = (node.agent.unwrap_or_default(), node.instructions);
    if agent != Default::default() {
        parts.push(("agent or instructions", json!(agent)));
    }
    if node.code.is_some() {
        parts.push(("code", json!(node.code)));
    }
    if node.once_per.is_some() {
        parts.push(("tool or once_per", json!([node.tool, node.args.get(crate::workflow::ENDPOINT)])));
    } else if node.tool.is_some() {
        parts.push(("tool or arguments", json!([node.tool, node.args, node.with])));
    }
    if node.check.is_some() {
        parts.push(("check", json!(node.check)));
    }
    if !node.tools.is_empty() {
        let givens = plan.given.iter().filter(|_| reads_runs_givens).map(|(name, given)| json!([name, given.sha256]));
        let readable = node.tools.iter().any(|tool| tool == READ_ARTIFACT).then(|| Digest::of_json(givens.collect()));
        parts.push(("tools or what they can read", json!([node.tools, node.turns(), readable])));
    }
    parts
}

/// Saturates: a limit too long to hold is no limit.
pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

fn key_of(parts: &[(&'static str, Value)], inputs: &[Value]) -> Digest {
    let values: Vec<&Value> = parts.iter().map(|(_, value)| value).collect();
    Digest::of_json(json!([KEY_VERSION, values, inputs]))
}
