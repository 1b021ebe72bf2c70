//! A model, with all that is known of it when a run starts.

use atlas_provider_sdk::{Abilities, NotReady, Thinking, ThinkingKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::{Endpoint, ModuleName};
use super::name::ModelRef;
use crate::money::Price;

/// A model as a plan holds it: frozen, so that a run goes on as it began. The key is not here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Binding {
    /// With the provider's id as configured.
    pub model: ModelRef,
    pub endpoint: Endpoint,
    /// The name of the variable that holds the key.
    pub key_variable: Option<String>,
    /// In billionths of a US dollar per million tokens. Null if unknown.
    pub price: Option<Price>,
    /// Calls settle at the cost that the provider reports, and `price` only sizes reservations.
    #[serde(default)]
    pub reports_cost: bool,
    pub max_output_tokens: u32,
    pub max_concurrency: u32,
    pub thinking: ThinkingKind,
    pub context_tokens: Option<u32>,
    #[serde(default)]
    pub takes_tools: bool,
    #[serde(default, skip_serializing_if = "Abilities::is_unknown")]
    pub abilities: Abilities,
    /// The id that the vendor's API takes, if the model was named by an alias.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
}

impl Binding {
    /// An agent on this model uses the user's own login, so there is nothing for the gateway to meter.
    pub fn is_subscription(&self) -> bool {
        self.endpoint.module.is_agent_cli() && self.key_variable.is_none() && self.endpoint.anthropic_base_url.is_none()
    }

    /// The name to give an agent. With a key, its requests go to the vendor's API, which knows no alias.
    pub fn name_for_agent(&self) -> &str {
        self.alias_of.as_deref().filter(|_| !self.is_subscription()).unwrap_or(&self.model.model)
    }

    /// The output cap of a node that asks for this one.
    pub fn output_cap(&self, asked: Option<u32>) -> u32 {
        asked.unwrap_or(self.max_output_tokens).min(self.abilities.output_tokens_max.unwrap_or(u32::MAX))
    }

    /// What to reserve for each image. `None` if it cannot be shown any.
    pub fn image_tokens_max(&self) -> Option<u32> {
        self.abilities.image_tokens_max.filter(|_| self.abilities.images != Some(false))
    }

    /// Whether it has an address on Anthropic's protocol that an agent's requests can be passed to.
    pub fn serves_messages(&self) -> bool {
        self.endpoint.module.is_agent_cli()
            || (self.endpoint.module.is_http() && self.endpoint.anthropic_base_url.is_some())
    }

    /// As `serves_messages`, for OpenAI's Responses API. Not every server on OpenAI's protocol has that.
    pub fn may_serve_responses(&self) -> bool {
        self.endpoint.module.is_http() && self.endpoint.openai_base_url.is_some()
    }

    pub fn surely_serves_responses(&self) -> bool {
        self.may_serve_responses() && (self.endpoint.module == ModuleName::Openai || self.endpoint.prefers_responses)
    }

    /// Why this model cannot be asked for `thinking` under this output cap.
    pub fn thinking_fault(&self, thinking: Option<Thinking>, output_cap: u32) -> Option<NotReady> {
        let level = thinking.filter(|level| *level != Thinking::Off)?;
        let endpoint = &self.endpoint;
        let is_budget = endpoint.module.is_http() && self.thinking.is_budget_on(endpoint.transport);
        let budget = level.budget_tokens();
        if self.thinking == ThinkingKind::None {
            Some(NotReady::new(
                "it cannot think",
                "Remove `thinking`, choose another model, or correct its kind in capabilities.json.",
            ))
        } else if is_budget && endpoint.anthropic_base_url.is_none() {
            let fix = "Give its provider an anthropicBaseUrl, or correct its kind in capabilities.json.";
            Some(NotReady::new("it takes a budget, which needs Anthropic's protocol", fix))
        } else if is_budget && budget >= output_cap {
            let reason =
                format!("`{}` is a budget of {budget} tokens, and the output cap is {output_cap}", level.as_str());
            Some(NotReady::new(reason, format!("Set max_output_tokens well above {budget}, or lower `thinking`.")))
        } else {
            None
        }
    }

    pub fn is_knowledge(&self) -> bool {
        self.endpoint.module == ModuleName::Knowledge
    }
}
