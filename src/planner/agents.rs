//! Matching each agent to its model.

use atlas_core::model::Binding;
use atlas_core::problem::{Code, Problem};
use atlas_core::text::variant_name;
use atlas_core::workflow::{AgentKind, Placed, Plan};
use atlas_provider_sdk::agent::Api;

use crate::config;

fn speaks_responses(kind: AgentKind) -> bool {
    config::agent(kind).protocol().api() == Api::Responses
}

fn can_serve(binding: &Binding, kind: AgentKind) -> bool {
    if speaks_responses(kind) { binding.may_serve_responses() } else { binding.serves_messages() }
}

/// A node that names no agent gets the one that its model can serve.
pub(super) fn choose(plan: &mut Plan) {
    let models = plan.models.clone();
    for (_, node) in plan.nodes_mut().filter(|(_, node)| node.is_agent() && node.agent.is_none()) {
        let binding = node.model.as_ref().and_then(|model| models.get(model));
        if binding.is_some_and(|binding| binding.surely_serves_responses() && !binding.serves_messages()) {
            node.agent = AgentKind::ALL.into_iter().find(|kind| speaks_responses(*kind));
        }
    }
}

pub(super) fn faults(plan: &Plan) -> Vec<Problem> {
    let mut faults = Vec::new();
    for Placed { node, place, .. } in plan.nodes().filter(|placed| placed.node.is_agent()) {
        let kind = node.agent.unwrap_or_default();
        for binding in plan.chain(node).filter(|binding| !can_serve(binding, kind)) {
            let (protocol, address) = if speaks_responses(kind) {
                ("OpenAI's Responses API", "openaiBaseUrl")
            } else {
                ("Anthropic's protocol", "anthropicBaseUrl")
            };
            let message = format!("{} cannot serve an agent that speaks only {protocol}", binding.model);
            let other = AgentKind::ALL.into_iter().find(|other| can_serve(binding, *other));
            let other = other.map(|other| format!(" Or try `agent: {}`.", variant_name(&other))).unwrap_or_default();
            let hint = format!("Choose a provider that has an {address}, or give it one in providers.json.{other}");
            faults.push(Problem::error(Code::ProviderNotReady, place.key("model"), message, hint));
        }
        let is_own = |name: &&String| config::agent(kind).own_variables().iter().any(|start| name.starts_with(start));
        faults.extend(node.env.keys().filter(is_own).map(|name| {
            let message = format!("`{name}` would steer the agent itself, and could undo its limits");
            Problem::error(Code::NotAllowed, place.key("env"), message, "Set it on the command that needs it.")
        }));
    }
    faults
}
