//! What stops a plan from running.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use atlas_core::digest::Digest;
use atlas_core::model::Binding;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::text;
use atlas_core::workflow::{ENDPOINT, Node, NodeKind, POST, Placed, Plan, served};

use super::advice::add_price;
use super::attachments::Whence;
use super::models::bind;
use super::{given_faults, host, remote};
use crate::config::{Config, Unavailable, connect};
use crate::engine::Program;

/// Every reason at once, and each cause once however many nodes it affects.
pub fn blockers(
    program: &Program,
    config: &Config,
    artifacts: &HashMap<Digest, Vec<u8>>,
    whence: &BTreeMap<String, Whence>,
) -> Vec<Problem> {
    let plan = program.plan();
    let mut blockers = model_faults(plan, config);
    let missing = plan.workflow.inputs.keys().filter(|name| !plan.given.contains_key(*name));
    blockers.extend(missing.map(|name| {
        let hint = format!("Give it in `inputs` (--input {name}=VALUE), or attach a file or folder as `{name}`.");
        Problem::error(
            Code::MissingInput,
            Path::of("inputs").key(name),
            format!("the input `{name}` is required"),
            hint,
        )
    }));
    blockers.extend(given_faults::of_contents(program, whence));
    if let Some(graph) = program.graph() {
        blockers.extend((0..graph.specs.len()).flat_map(|node| given_faults::of_node(graph, node, artifacts)));
    }
    blockers.extend(host::blockers(plan, &config.home));
    let mut seen = BTreeSet::new();
    blockers.retain(|blocker| seen.insert(blocker.message.clone()));
    blockers
}

pub(super) fn model_faults(plan: &Plan, config: &Config) -> Vec<Problem> {
    let mut faults = remote::faults(plan, config);
    let mut connected = BTreeSet::new();
    let unbound = || plan.nodes().filter(|placed| placed.node.is_unbound());
    if let Some(first) = unbound().next() {
        let ready =
            Some(text::list(config.ready_models())).filter(|ready| !ready.is_empty()).unwrap_or("none".to_owned());
        let message =
            format!("no model is bound to: {}. Ready models: {ready}", text::list(unbound().map(|placed| placed.name)));
        let hint = "Give the run a `model` (--model on the command line), or set default_model in settings.json.";
        faults.push(Problem::error(Code::UnboundModel, first.place.key("model"), message, hint));
    }
    for Placed { name, place, node } in plan.nodes() {
        let primary = node
            .model
            .iter()
            .map(|model| (model, place.key(if node.kind == NodeKind::Search { "backend" } else { "model" })));
        let fallbacks =
            node.fallback.iter().enumerate().map(|(item, model)| (model, place.key("fallback").index(item)));
        let searcher = node.searcher();
        let tools = place.key("tools");
        faults.extend(
            tool_faults(node, config)
                .map(|fault| fault.at(place.key(if node.tool.is_some() { "tool" } else { "tools" }))),
        );
        faults.extend(plan.chain(node).filter(|binding| !node.tools.is_empty() && !binding.takes_tools).map(
            |binding| {
                Problem::error(
                    Code::ToolUnavailable,
                    tools.clone(),
                    format!("{} cannot use tools", binding.model),
                    "Choose another model, or remove `tools`.",
                )
            },
        ));
        for (model, path) in primary.chain(fallbacks).chain(searcher.iter().map(|model| (model, tools.clone()))) {
            let binding = plan.models.get(model);
            let is_new =
                connected.insert(model.clone()) && !(binding.is_some() && remote::is_only_on_workers(plan, model));
            let fault = (is_new && !binding.is_some_and(Binding::is_knowledge)).then(|| {
                binding.map_or_else(
                    || bind(config, node, model).err(),
                    |binding| connect(binding, &config.keys, &config.home).err(),
                )
            });
            faults.extend(fault.flatten().map(|fault| fault.at(path.clone())));
            if let Some((binding, cap)) = binding
                .filter(|binding| binding.price.is_none())
                .zip(plan.cap_over(&name).or(config.settings.max_cost_usd_per_day))
            {
                let message = format!("{} has no price, so the cap of {cap} cannot be kept", binding.model);
                faults.push(Problem::error(Code::PriceUnknown, path, message, add_price(config, &binding.model)));
            }
        }
        if let Some(binding) = node.model.as_ref().and_then(|model| plan.models.get(model))
            && let Some(fault) = binding.thinking_fault(node.thinking, binding.output_cap(node.max_output_tokens))
        {
            let message = format!("{} cannot be asked for `thinking`: {}", binding.model, fault.reason);
            faults.push(Problem::error(Code::ThinkingUnsupported, place.key("thinking"), message, fault.fix));
        }
    }
    faults
}

/// The servers and endpoints that a node needs, and that the owner has not set up.
fn tool_faults(node: &Node, config: &Config) -> impl Iterator<Item = Unavailable> {
    node.all_tools().filter_map(|tool| match served(tool) {
        Some((server, _)) => config.tool_server(server).err(),
        None if tool != POST => None,
        None if node.tool.is_some() => config.endpoint(node.args.get(ENDPOINT)?.as_str().unwrap_or_default()).err(),
        None => config.settings.endpoints.is_empty().then(|| config.endpoint("chat").err())?,
    })
}
