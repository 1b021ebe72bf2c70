//! What can be bound to a node.

use atlas_core::model::ModelRef;
use schemars::JsonSchema;
use serde::Serialize;

use crate::config::{Config, Home, connect, download_bytes};
use crate::error::Result;

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    pub models: Vec<ModelEntry>,
    pub default_model: Option<ModelRef>,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelEntry {
    /// `Provider:*` means that the provider takes any of its vendor's model names.
    pub model: ModelRef,
    /// Whether it is configured and has its key. No call is made to find out.
    pub ready: bool,
    /// Why it is not ready, and the fix.
    pub blocker: Option<String>,
    /// In US dollars. Null if unknown.
    pub price: Option<ModelPrice>,
    pub max_output_tokens: Option<u32>,
    /// What its first use will download.
    pub download_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelPrice {
    pub input_per_m: f64,
    pub output_per_m: f64,
    pub cached_input_per_m: f64,
    pub cache_write_per_m: f64,
    pub per_call_usd: f64,
    /// The day on which a built-in price was read. Null for the owner's own.
    pub as_of: Option<String>,
}

pub fn list_models(home: &Home) -> Result<ModelList> {
    let config = Config::load(home)?;
    let describe = |model: ModelRef| {
        let bound = config.bind(&model);
        let fault = bound.clone().and_then(|binding| connect(&binding, &config.keys, home)).err();
        let binding = bound.ok();
        ModelEntry {
            ready: fault.is_none(),
            blocker: fault.map(|fault| format!("{}. {}", fault.reason, fault.hint)),
            price: binding.as_ref().and_then(|binding| binding.price).map(|price| ModelPrice {
                input_per_m: price.input.usd(),
                output_per_m: price.output.usd(),
                cached_input_per_m: price.cached_input.usd(),
                cache_write_per_m: price.cache_write.usd(),
                per_call_usd: price.per_call.usd(),
                as_of: config.price_date(&model),
            }),
            max_output_tokens: binding.as_ref().map(|binding| binding.max_output_tokens),
            download_bytes: binding.map_or(0, |binding| download_bytes(&binding.endpoint, &model.model)),
            model,
        }
    };
    Ok(ModelList {
        models: config.listed_models().into_iter().map(describe).collect(),
        default_model: config.settings.default_model.clone(),
        next: format!(
            "Give a ready model as a node's `model`, or as a run's `model` for all unbound nodes. The owner adds providers in {}.",
            home.config_dir().display()
        ),
    })
}
