//! What a step is asked to do, and the key by which its result can be reused.

use atlas_core::digest::Digest;
use atlas_core::model::Binding;
use atlas_core::workflow::{Checked, Collect, Node, OutputSchema, Plan, READ_ARTIFACT, Trigger, name_within};
use serde_json::json;

/// Raised whenever a key comes to mean something else, so that old results stop matching.
const KEY_VERSION: u32 = 1;

#[derive(Debug)]
pub struct StepSpec {
    /// Such as `outer/inner`.
    pub name: String,
    pub node: Node,
    /// The models to try, in order.
    pub chain: Vec<Binding>,
    pub schema: Option<OutputSchema>,
    /// The distinct triggers that the reply decides, each with the author's spelling.
    pub routes: Vec<(Trigger, String)>,
    pub collect: Option<Collect>,
    /// Behind its `web_search`.
    pub searcher: Option<Binding>,
    /// Its id is only a script's label, which may change without changing the answer.
    is_labelled: bool,
    /// What the run began with, if the model can read that for itself.
    readable: Option<Digest>,
}

impl StepSpec {
    pub fn of_node(plan: &Plan, parent: &str, checked: &Checked, index: usize) -> Result<Self, String> {
        let mut routes = indexmap::IndexMap::new();
        for &link in &checked.topology.outgoing[index] {
            if let Some(when) = &checked.workflow.edges[link].when
                && checked.topology.links[link].trigger.is_routed()
            {
                routes.entry(checked.topology.links[link].trigger.clone()).or_insert_with(|| when.clone());
            }
        }
        Ok(Self {
            routes: routes.into_iter().collect(),
            ..Self::unrouted(plan, parent, checked.workflow.nodes[index].clone())?
        })
    }

    pub fn unrouted(plan: &Plan, parent: &str, node: Node) -> Result<Self, String> {
        Ok(Self {
            name: name_within(parent, &node.id),
            chain: plan.chain(&node).cloned().collect(),
            schema: node.output_schema.clone().filter(|_| node.uses_model()).map(OutputSchema::compile).transpose()?,
            routes: Vec::new(),
            collect: plan.collect.clone().filter(|_| node.is_agent()),
            searcher: node.searcher().and_then(|model| plan.models.get(&model).cloned()),
            is_labelled: !plan.kind.is_graph(),
            readable: node
                .tools
                .iter()
                .any(|tool| tool == READ_ARTIFACT)
                .then(|| Digest::of_json(plan.given.iter().map(|(name, given)| json!([name, given.sha256])).collect())),
            node,
        })
    }

    pub fn output_cap(&self, binding: &Binding) -> u32 {
        self.node.max_output_tokens.unwrap_or(binding.max_output_tokens)
    }

    pub fn can_use(&self, binding: &Binding) -> bool {
        binding.thinking_fault(self.node.thinking, self.output_cap(binding)).is_none()
    }

    /// The first of these `when` values that an edge has.
    pub fn first_route(&self, wanted: &[&'static str]) -> Option<&'static str> {
        wanted.iter().copied().find(|when| self.routes.iter().any(|(trigger, _)| *trigger == Trigger::named(when)))
    }

    /// The values that lead somewhere, as the author spelled them.
    pub fn route_values(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().filter(|(trigger, _)| *trigger != Trigger::Default).map(|(_, spelling)| spelling.as_str())
    }

    pub fn has_default_route(&self) -> bool {
        self.routes.iter().any(|(trigger, _)| *trigger == Trigger::Default)
    }

    /// What decides the answer besides the inputs, in parts that a dry run can name.
    pub fn key_parts(&self) -> Vec<(&'static str, serde_json::Value)> {
        let node = &self.node;
        let mut routes: Vec<String> = self.routes.iter().map(|(_, spelling)| spelling.trim().to_lowercase()).collect();
        routes.sort();
        let models = self.chain.iter().map(|bound| json!([bound.model.provider.to_lowercase(), bound.model.model]));
        let caps: Vec<u32> = self.chain.iter().map(|bound| self.output_cap(bound)).collect();
        let mut parts = vec![
            ("prompt", json!([if self.is_labelled { "" } else { &node.id }, node.kind, node.prompt, node.system])),
            (
                "schema or routes",
                json!([node.output_schema, (!routes.is_empty()).then_some(&node.route_field), routes]),
            ),
            ("models", models.collect()),
            ("sampling", json!([node.temperature, node.seed, node.thinking])),
            ("output cap", json!(caps)),
        ];
        let powers = || {
            json!([node.run, node.makes_diff(), node.allow_no_change, node.allow_web, node.allowed_paths, self.collect])
        };
        parts.extend(node.runs_process().then(|| ("command or tools", powers())));
        parts.extend((!node.tools.is_empty()).then(|| ("tools", json!([node.tools, node.turns(), self.readable]))));
        parts
    }

    /// Leaves out the pass, retries, timeouts, prices, caps on cost, and the projection's wording.
    pub fn key(&self, inputs: serde_json::Value) -> Digest {
        let parts: Vec<_> = self.key_parts().into_iter().map(|(_, value)| value).collect();
        Digest::of_json(json!([KEY_VERSION, parts, inputs]))
    }
}
