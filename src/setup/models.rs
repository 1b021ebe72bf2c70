//! What can be bound to a node.

use atlas_core::model::ModelRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Config, Home, download_bytes};
use crate::error::Result;

#[derive(Deserialize, JsonSchema)]
pub struct ModelsArgs {
    /// Only the models whose names hold this. It also finds those that `atlas models --update` has priced.
    pub filter: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    /// Those that are ready come first.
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
    /// Null if unknown.
    pub context_tokens: Option<u32>,
    pub takes_tools: bool,
    /// Whether it can be shown images and scanned pages.
    pub sees_images: bool,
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
    /// The day on which the price was read. Null for the owner's own.
    pub as_of: Option<String>,
}

/// With `filter`: the models whose names hold it, among them those that only an update has priced.
pub fn list_models(home: &Home, filter: Option<&str>) -> Result<ModelList> {
    let config = Config::load(home)?;
    let mut names = config.listed_models();
    if let Some(filter) = filter.map(str::to_lowercase) {
        names.extend(config.provider_ids().into_iter().flat_map(|id| config.updated_models_of(id)));
        names.retain(|model| model.to_string().to_lowercase().contains(&filter));
    }
    let describe = |model: ModelRef| {
        let fault = config.check_ready(&model).err();
        let binding = config.bind(&model).ok();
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
            max_output_tokens: binding.as_ref().map(|binding| binding.output_cap(None)),
            context_tokens: binding.as_ref().and_then(|binding| binding.context_tokens),
            takes_tools: binding.as_ref().is_some_and(|binding| binding.takes_tools),
            sees_images: binding.as_ref().is_some_and(|binding| binding.image_tokens_max().is_some()),
            download_bytes: binding.map_or(0, |binding| download_bytes(&binding.endpoint, &model.model)),
            model,
        }
    };
    let mut models: Vec<ModelEntry> = names.into_iter().map(describe).collect();
    models.sort_by_key(|entry| !entry.ready);
    let on_workers = config
        .settings
        .cluster
        .as_ref()
        .map_or("", |_| " A node with `runs_on` uses its worker's keys, so ask the user which models those have.");
    Ok(ModelList {
        models,
        default_model: config.settings.default_model.clone(),
        next: format!(
            "Give a ready model as a node's `model`, or as a run's `model` for all unbound nodes. The owner adds providers in {}.{on_workers}",
            home.config_dir().display()
        ),
    })
}
