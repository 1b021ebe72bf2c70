//! What stops a plan from running.

use std::collections::{BTreeSet, HashMap};

use atlas_core::digest::Digest;
use atlas_core::model::Binding;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::FailedCode;
use atlas_core::step::{ARTIFACT_BYTES_MAX, fixed_bytes, select};
use atlas_core::text::{self, MIB};
use atlas_core::workflow::{NodeKind, Placed, Plan, Target, node_path, served};

use super::advice::add_price;
use super::host;
use super::models::bind;
use crate::config::{Config, connect};
use crate::engine::Program;
use crate::graph::{self, Graph};

/// Every reason at once, and each cause once however many nodes it affects.
pub fn blockers(program: &Program, config: &Config, artifacts: &HashMap<Digest, Vec<u8>>) -> Vec<Problem> {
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
    if let Some(graph) = program.graph() {
        blockers.extend((0..graph.specs.len()).flat_map(|node| given_faults(graph, node, artifacts)));
    }
    blockers.extend(host::blockers(plan, &config.home));
    let mut seen = BTreeSet::new();
    blockers.retain(|blocker| seen.insert(blocker.message.clone()));
    blockers
}

pub(super) fn model_faults(plan: &Plan, config: &Config) -> Vec<Problem> {
    let mut faults = Vec::new();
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
        let servers = node.tools.iter().filter_map(|tool| config.tool_server(served(tool)?.0).err());
        faults.extend(servers.map(|fault| fault.at(tools.clone())));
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
            let is_new = connected.insert(model.clone());
            let binding = plan.models.get(model);
            let fault = (is_new && !binding.is_some_and(Binding::is_knowledge)).then(|| {
                binding.map_or_else(
                    || bind(config, node, model).err(),
                    |binding| connect(binding, &config.keys, &config.home).err(),
                )
            });
            faults.extend(fault.flatten().map(|fault| fault.at(path.clone())));
            if let Some((binding, cap)) = binding.filter(|binding| binding.price.is_none()).zip(plan.cap_over(&name)) {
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

/// What is already certain to be wrong with the task, inputs and attachments that a node consumes.
fn given_faults(graph: &Graph, index: usize, artifacts: &HashMap<Digest, Vec<u8>>) -> Vec<Problem> {
    let node = &graph.checked.workflow.nodes[index];
    let mut faults = Vec::new();
    let mut bytes = fixed_bytes(&graph.specs[index]) as usize;
    for read in graph.checked.wiring.reads[index].iter().filter(|read| !read.is_item(node)) {
        let (Target::Given(name), pointer) = (&read.reference.target, read.reference.pointer.as_deref()) else {
            continue;
        };
        let each = node.for_each.as_ref().filter(|each| each.over == read.reference);
        let mut refuse =
            |code, message: String, hint: &str| faults.push(Problem::error(code, read.path.clone(), message, hint));
        match graph.plan.given.get(name) {
            None if graph.plan.workflow.inputs.contains_key(name) || graph.collectors(index, name).next().is_some() => {
            }
            Some(given) if pointer.is_none() && each.is_none() => {
                bytes += if given.summary_only { 0 } else { given.bytes as usize }
            }
            Some(given) if !given.summary_only => {
                match select(String::from_utf8_lossy(artifacts.get(&given.sha256).map_or(&[], Vec::as_slice)), pointer)
                {
                    Ok(part) => {
                        bytes += if read.is_shown { part.len() } else { 0 };
                        match each.and_then(|each| graph::elements(each, &part).err()) {
                            Some(failure) if failure.code == FailedCode::TooManyItems => {
                                refuse(Code::TooManyItems, failure.reason, "Raise for_each.max_items, or give fewer.")
                            }
                            Some(failure) => {
                                refuse(Code::InvalidInput, failure.reason, "Give a JSON array, or attach a folder.")
                            }
                            None => {}
                        }
                    }
                    Err(_) if read.optional => {}
                    Err(reason) => refuse(
                        Code::InvalidAttachment,
                        format!("`{}` is consumed, but {reason}", read.reference),
                        "Correct the pointer or the content, or list it in `consumes_optional`.",
                    ),
                }
            }
            _ if read.optional => {}
            _ => refuse(
                Code::MissingAttachment,
                format!("`{name}` is consumed, but no attachment of that name has content to give"),
                &format!("Attach it as `{name}` (--attach {name}=PATH), or list it in `consumes_optional`."),
            ),
        }
    }
    if bytes > ARTIFACT_BYTES_MAX && node.kind != NodeKind::Workflow {
        let message =
            format!("the prompt and inputs of `{}` pass the limit of {} MiB", node.id, ARTIFACT_BYTES_MAX / MIB);
        faults.push(Problem::error(
            Code::TooLarge,
            node_path(index).key("consumes"),
            message,
            "Have the node consume less, or take it apart with `for_each`.",
        ));
    }
    faults
}
