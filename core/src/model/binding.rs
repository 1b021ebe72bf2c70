//! A model, with all that is known of it when a run starts.

use atlas_provider_sdk::{Abilities, NotReady, Thinking, ThinkingKind};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::{Endpoint, ModuleName};
use super::name::ModelRef;
use crate::money::Price;

const PEAK_MARGIN: SignedDuration = SignedDuration::from_mins(5);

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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_batches: bool,
    /// The hours in UTC, from Monday to Friday, in which it costs more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peak_hours: Vec<u8>,
}

impl Binding {
    /// An agent on this model uses the user's own login, so there is nothing for the gateway to meter.
    pub fn is_subscription(&self) -> bool {
        self.endpoint.module.is_agent_cli() && self.key_variable.is_none() && self.endpoint.anthropic_base_url.is_none()
    }

    /// Whether it can be cheaper to send an opening that it has seen before.
    pub fn has_cache(&self) -> bool {
        self.abilities.cache_marks.is_some() || self.price.is_some_and(|price| price.cached_input < price.input)
    }

    pub fn has_cheap_hours(&self) -> bool {
        !self.peak_hours.is_empty() && self.price.is_some_and(|price| price.off_peak_percent.is_some())
    }

    /// When it next gets cheaper, if it is dear now. A call that runs on into a dear hour is dear, so those begin a little early.
    pub fn peak_end(&self, now: Timestamp) -> Option<Timestamp> {
        let is_peak = |time: &Timestamp| {
            let time = Offset::UTC.to_datetime(*time);
            time.weekday().to_monday_zero_offset() < 5 && self.peak_hours.contains(&time.hour().unsigned_abs())
        };
        let dear =
            [now, now.checked_add(PEAK_MARGIN).ok()?].into_iter().find(is_peak).filter(|_| self.has_cheap_hours())?;
        let hour = dear.as_second().div_euclid(3600);
        (hour..).map_while(|hour| Timestamp::from_second(hour * 3600).ok()).find(|time| !is_peak(time))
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
