//! `capabilities.json`.

use std::collections::BTreeMap;

use atlas_core::model::ModelRef;
use atlas_provider_sdk::ThinkingKind;
use schemars::JsonSchema;
use serde::Deserialize;

/// What the owner knows about particular models.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Capabilities {
    /// Keyed by `Provider:model`.
    capabilities: BTreeMap<ModelRef, Capability>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Capability {
    /// How the model is told to think. `unknown` leaves it to the provider's module.
    pub kind: ThinkingKind,
    /// The size of its context window, for the dry run's warnings.
    pub context_tokens: Option<u32>,
}

impl Capabilities {
    pub fn of(&self, model: &ModelRef) -> Option<Capability> {
        self.capabilities.iter().find(|(key, _)| key.is_same(model)).map(|(_, capability)| *capability)
    }
}
