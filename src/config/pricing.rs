//! `pricing.json`.

use std::collections::BTreeMap;

use atlas_core::model::ModelRef;
use atlas_provider_sdk::{ANY_MODEL, Rates};
use schemars::JsonSchema;
use serde::Deserialize;

/// What models cost, in US dollars.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Pricing {
    /// Keyed by `Provider:model`, `Provider:*` or `Provider`. The first of those found decides.
    prices: BTreeMap<String, Rates>,
}

impl Pricing {
    pub fn rates(&self, model: &ModelRef) -> Option<Rates> {
        let find = |wanted: Option<&str>| {
            self.prices.iter().find(|(key, _)| {
                let (provider, name) = key.split_once(':').map_or((key.as_str(), None), |(id, name)| (id, Some(name)));
                provider.eq_ignore_ascii_case(&model.provider) && name == wanted
            })
        };
        find(Some(&model.model)).or_else(|| find(Some(ANY_MODEL))).or_else(|| find(None)).map(|(_, rates)| *rates)
    }

    /// The models of a provider that have a line of their own.
    pub fn models_of<'a>(&'a self, provider: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.prices.keys().filter_map(|key| key.split_once(':'));
        named.filter(move |(id, name)| id.eq_ignore_ascii_case(provider) && *name != ANY_MODEL).map(|(_, name)| name)
    }

    /// The line that would give `model` a price.
    pub fn line_for(model: &ModelRef) -> String {
        format!(r#"{}: {{"input_per_m": <USD>, "output_per_m": <USD>}}"#, serde_json::json!(model))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_entry_decides_even_when_it_is_unknown() {
        let pricing: Pricing = serde_json::from_value(serde_json::json!({"prices": {
            "a:exact": {"input_per_m": 1, "output_per_m": 1},
            "A:unknown": {"input_per_m": null, "output_per_m": 1},
            "A:negative": {"input_per_m": -1, "output_per_m": 1},
            "A:*": {"input_per_m": 2, "output_per_m": 2},
            "A": {"input_per_m": 3, "output_per_m": 3},
            "B": {"per_call_usd": 0.5},
        }}))
        .unwrap();
        let input = |model: &str| {
            pricing.rates(&model.parse().unwrap()).and_then(atlas_core::money::Price::of).map(|price| price.input.usd())
        };
        let models = ["A:exact", "A:unknown", "A:negative", "A:org/other:7b", "b:x", "C:x"];
        assert_eq!(models.map(input), [Some(1.0), None, None, Some(2.0), Some(0.0), None]);
    }
}
