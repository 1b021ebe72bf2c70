//! Search backends. Each is bound as a model, `search:<backend>`, so that a query is a call like any other.

use atlas_core::model::{Binding, Endpoint, ModelRef, ModuleName, search_model};
use atlas_core::money::Price;
use atlas_provider_sdk::{Abilities, NotReady, ThinkingKind, Transport};

use super::binding::connect;
use super::providers::check_base_url;
use super::{CONCURRENCY_DEFAULT, Config, Unavailable, registry};

fn binding(model: &ModelRef, module: ModuleName, address: Option<String>) -> Binding {
    Binding {
        model: model.clone(),
        endpoint: Endpoint {
            module,
            openai_base_url: address,
            anthropic_base_url: None,
            transport: Transport::Openai,
            prefers_responses: false,
            output_cap_field: None,
            structured_output: None,
            has_extras: false,
            models_dir: None,
        },
        key_variable: None,
        price: Some(Price::default()),
        reports_cost: false,
        max_output_tokens: 0,
        max_concurrency: CONCURRENCY_DEFAULT,
        thinking: ThinkingKind::None,
        context_tokens: None,
        takes_tools: false,
        abilities: Abilities::default(),
        alias_of: None,
        takes_batches: false,
        peak_hours: Vec::new(),
    }
}

impl Config {
    /// The backend behind `web_search`: the first that is ready, else the first.
    pub fn web_backend<T: serde::Serialize + Copy>(&self, choices: [T; 2]) -> T {
        let is_ready = |backend: &T| {
            self.bind_search(&search_model(backend))
                .and_then(|binding| connect(&binding, &self.keys, &self.home))
                .is_ok()
        };
        choices.into_iter().find(is_ready).unwrap_or(choices[0])
    }

    pub fn bind_search(&self, model: &ModelRef) -> Result<Binding, Unavailable> {
        let Some((module, description)) =
            registry::search_backends().find(|(module, _)| search_model(module) == *model)
        else {
            return Ok(binding(model, ModuleName::Knowledge, None));
        };
        let refuse =
            |reason: String, fix: String| Unavailable::not_ready(&model.to_string(), NotReady::new(reason, fix));
        let variable = description.base_url_variable.unwrap_or_default();
        let address = self.keys.get(&variable).or(description.openai_base_url);
        let address = address.ok_or_else(|| {
            refuse(
                format!("{variable} is not set"),
                format!("Put {variable}=<the address> in {}.", self.keys.file().display()),
            )
        })?;
        check_base_url(&address).map_err(|fix| refuse(format!("{variable} is not a base URL"), fix.to_owned()))?;
        let as_provider = ModelRef::new(&model.model, &model.provider);
        let rates = self
            .pricing
            .rates(model)
            .or(self.pricing.rates(&as_provider))
            .or(description.models.first().and_then(|known| known.price));
        Ok(Binding {
            key_variable: description.key_variable,
            price: rates.and_then(Price::of),
            ..binding(model, module, Some(address))
        })
    }
}
