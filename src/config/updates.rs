//! `model-table.json`: the prices and limits that `atlas models --update` last read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use atlas_core::model::ModuleName;
use atlas_core::problem::Problem;
use atlas_provider_sdk::{Description, ModelInfo, Rates};
use serde::{Deserialize, Serialize};

use super::{Home, registry};

#[derive(Default, Serialize, Deserialize)]
pub struct Updates {
    /// The day on which it was read, as `YYYY-MM-DD`.
    pub(super) as_of: String,
    /// By the vendor's name in LiteLLM's table, then by model.
    pub(super) vendors: BTreeMap<String, BTreeMap<String, ModelInfo>>,
}

impl Updates {
    pub fn file(home: &Home) -> PathBuf {
        home.config_dir().join("model-table.json")
    }

    pub(super) fn load(home: &Home) -> Result<Self, Box<Problem>> {
        super::read_json(&Self::file(home)).map_err(|mut problem| {
            problem.hint = "Run `atlas models --update` to write it afresh, or delete it.".to_owned();
            problem
        })
    }

    fn of(&self, module: ModuleName) -> Option<&BTreeMap<String, ModelInfo>> {
        self.vendors.get(registry::name_in_litellm(module)?)
    }

    pub(super) fn names(&self, module: ModuleName) -> impl Iterator<Item = &str> {
        self.of(module).into_iter().flatten().map(|(name, _)| name.as_str())
    }

    /// All that is known of a model, and the day on which its price was read. The newer of the two prices wins.
    pub(super) fn row_for(
        &self,
        module: ModuleName,
        description: &Description,
        model: &str,
    ) -> (ModelInfo, Option<String>) {
        let mut row = description.row_for(model).cloned().unwrap_or_default();
        let is_listed = description.models.iter().any(|listed| listed.name == model);
        let is_outdated = is_listed && description.prices_as_of.as_ref().is_some_and(|built| *built > self.as_of);
        let update = self.of(module).and_then(|models| models.get(row.alias_of.as_deref().unwrap_or(model)));
        let Some(update) = update.filter(|_| !is_outdated) else { return (row, description.prices_as_of.clone()) };

        row.price = update.price.map(|rates| row.price.map_or(rates, |known| with_extras_of(known, rates)));
        row.context_tokens = update.context_tokens.or(row.context_tokens);
        row.abilities.output_tokens_max = update.abilities.output_tokens_max.or(row.abilities.output_tokens_max);
        // A listed model's rules were checked against its vendor's own, and a family's are only a guess.
        if !is_listed {
            add_rules(&mut row, update);
        }
        (row, Some(self.as_of.clone()))
    }
}

/// A row that is silent about a surcharge or a discount is not taken to have ended it.
fn with_extras_of(known: Rates, mut rates: Rates) -> Rates {
    let write_premium = known.cache_write_per_m.zip(known.input_per_m).map(|(write, input)| write / input);
    let cache_write = write_premium.zip(rates.input_per_m).map(|(premium, input)| premium * input);
    rates.cache_write_per_m = rates.cache_write_per_m.or(cache_write);
    rates.long_input = rates.long_input.or(known.long_input);
    rates.off_peak_percent = known.off_peak_percent;
    rates
}

fn add_rules(row: &mut ModelInfo, update: &ModelInfo) {
    let (known, new) = (&mut row.abilities, &update.abilities);
    for setting in &new.refuses {
        if !known.refuses.contains(setting) {
            known.refuses.push(*setting);
        }
    }
    if !new.thinking_levels.is_empty() {
        known.thinking_levels.clone_from(&new.thinking_levels);
    }
    known.tools = new.tools.or(known.tools);
    known.images = new.images.or(known.images);
    known.needs_responses = new.needs_responses.or(known.needs_responses);
}
