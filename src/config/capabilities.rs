//! `capabilities.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use atlas_core::model::ModelRef;
use atlas_provider_sdk::{
    ANY_MODEL, Abilities, ModelInfo, NeedsResponses, Setting, TemperatureRule, Thinking, ThinkingKind,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// What the owner knows about particular models.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Capabilities {
    /// Keyed by `Provider:model`.
    capabilities: BTreeMap<ModelRef, Capability>,
}

/// Each field replaces what Atlas knows of the model.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Capability {
    /// How the model is told to think. `unknown` leaves it to the provider's module.
    pub kind: ThinkingKind,
    /// The size of its context window, for the dry run's warnings.
    pub context_tokens: Option<u32>,
    /// Settings that are left out of its requests.
    pub refuses: Option<Vec<Setting>>,
    /// When it takes a `temperature`.
    pub temperature: Option<TemperatureRule>,
    /// The levels of `thinking` that it has. Another is sent as the nearest of these.
    pub thinking_levels: Option<Vec<Thinking>>,
    /// Whether it can call tools.
    pub tools: Option<bool>,
    /// Whether it can see images.
    pub images: Option<bool>,
    /// The most tokens that one image can count for. This says that it takes images.
    pub image_tokens_max: Option<NonZeroU32>,
    /// The largest output cap that it takes.
    pub output_tokens_max: Option<NonZeroU32>,
    /// When it needs OpenAI's Responses API.
    pub needs_responses: Option<NeedsResponses>,
}

impl Capabilities {
    pub fn lay_over(&self, model: &ModelRef, known: &mut ModelInfo) {
        let any = ModelRef::new(&model.provider, ANY_MODEL);
        let find = |wanted: &ModelRef| self.capabilities.iter().find(|(key, _)| key.is_same(wanted));
        let Some((_, own)) = find(model).or_else(|| find(&any)) else { return };
        if own.kind != ThinkingKind::Unknown {
            known.thinking = own.kind;
        }
        known.context_tokens = own.context_tokens.or(known.context_tokens);
        own.lay_over(&mut known.abilities);
    }
}

impl Capability {
    fn lay_over(&self, known: &mut Abilities) {
        if let Some(refuses) = &self.refuses {
            known.refuses.clone_from(refuses);
        }
        if let Some(levels) = &self.thinking_levels {
            known.thinking_levels.clone_from(levels);
        }
        known.temperature = self.temperature.or(known.temperature);
        known.tools = self.tools.or(known.tools);
        known.images = self.images.or(self.image_tokens_max.map(|_| true)).or(known.images);
        known.image_tokens_max = self.image_tokens_max.map(NonZeroU32::get).or(known.image_tokens_max);
        known.output_tokens_max = self.output_tokens_max.map(NonZeroU32::get).or(known.output_tokens_max);
        known.needs_responses = self.needs_responses.or(known.needs_responses);
    }
}
