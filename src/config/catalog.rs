//! The providers that a home has, and binding a model's name to one.

use std::num::NonZeroU32;

use atlas_core::model::{Binding, ModelRef, ModuleName};
use atlas_core::money::Price;
use atlas_core::problem::Code;
use atlas_core::text::{self, quote};
use atlas_provider_sdk::{ANY_MODEL, Description, ThinkingKind};

use super::binding::{Unavailable, connect};
use super::providers::ProviderEntry;
use super::registry::{self, BUILT_IN};
use super::{Config, endpoint};

const OUTPUT_TOKENS_DEFAULT: u32 = 8192;
pub const CONCURRENCY_DEFAULT: u32 = 64;

/// A provider's entry, blank if it has none, and what its module says.
struct Described {
    entry: ProviderEntry,
    module: ModuleName,
    description: Description,
}

impl Described {
    /// The owner's list, where `*` stands for all that the module has.
    fn model_names(&self) -> Vec<String> {
        let mut known: Vec<String> = self.description.models.iter().map(|model| model.name.clone()).collect();
        if known.is_empty() {
            known.push(ANY_MODEL.to_owned());
        }
        let Some(listed) = &self.entry.models else { return known };
        let is_offered = |name: &&String| known.iter().any(|one| one == *name || one == ANY_MODEL);
        let mut names: indexmap::IndexSet<&String> =
            listed.iter().filter(|name| *name != ANY_MODEL).filter(is_offered).collect();
        names.extend(known.iter().filter(|_| listed.iter().any(|name| name == ANY_MODEL)));
        names.into_iter().cloned().collect()
    }
}

impl Config {
    pub fn bind(&self, model: &ModelRef) -> Result<Binding, Unavailable> {
        let provider = self.describe(&model.provider)?;
        let names = provider.model_names();
        self.bind_among(model, provider, &names)
    }

    /// A module lists only the models that chat, so only the owner's own list restricts this.
    pub fn bind_embedder(&self, model: &ModelRef) -> Result<Binding, Unavailable> {
        let provider = self.describe(&model.provider)?;
        let names = provider.entry.models.clone().unwrap_or_else(|| vec![ANY_MODEL.to_owned()]);
        let is_in_process = provider.module == ModuleName::Local;
        let binding = self.bind_among(model, provider, &names)?;
        Ok(Binding { price: binding.price.or(is_in_process.then(Price::default)), ..binding })
    }

    fn bind_among(&self, model: &ModelRef, provider: Described, names: &[String]) -> Result<Binding, Unavailable> {
        let Described { entry, module, description } = provider;
        if !names.iter().any(|name| name == ANY_MODEL || *name == model.model) {
            let file = self.home.config_dir().join("providers.json");
            return Err(Unavailable {
                code: Code::UnknownModel,
                reason: format!("{} has no model {}", entry.id, quote(&model.model)),
                hint: format!("{} The list is set in {}.", text::suggest(&model.model, names), file.display()),
            });
        }
        let endpoint = endpoint::resolve(module, &entry, &description, &self.keys)
            .map_err(|fault| Unavailable::not_ready(&entry.id, fault))?;
        let find = |name: &str| description.models.iter().find(|known| known.name == name);
        let known = find(&model.model).or_else(|| find(ANY_MODEL)).cloned().unwrap_or_default();
        let own_rates = self.pricing.rates(model);
        let capability = self.capabilities.of(model).unwrap_or_default();
        let limit =
            |own: Option<NonZeroU32>, usual: Option<u32>| own.or(usual.and_then(NonZeroU32::new)).map(NonZeroU32::get);
        Ok(Binding {
            model: ModelRef { provider: entry.id, model: model.model.clone() },
            endpoint,
            key_variable: entry.api_key_env.or(description.key_variable),
            price: own_rates.or(known.price).and_then(Price::of),
            reports_cost: description.reports_cost && own_rates.is_none(),
            max_output_tokens: limit(entry.max_output_tokens, description.max_output_tokens)
                .unwrap_or(OUTPUT_TOKENS_DEFAULT),
            max_concurrency: limit(entry.max_concurrency, description.max_concurrency).unwrap_or(CONCURRENCY_DEFAULT),
            thinking: if capability.kind == ThinkingKind::Unknown { known.thinking } else { capability.kind },
            context_tokens: capability.context_tokens.or(known.context_tokens),
            takes_tools: description.takes_tools,
        })
    }

    /// The owner's own first.
    pub fn provider_ids(&self) -> Vec<&str> {
        let configured = self.providers.providers.iter().map(|entry| entry.id.as_str());
        configured.filter(|id| registry::built_in(id).is_none()).chain(BUILT_IN.map(|(id, _)| id)).collect()
    }

    /// Whether the owner has begun to set a provider up, by an entry or by a variable.
    pub fn is_wanted(&self, id: &str) -> bool {
        let has_variable = |provider: Described| {
            let variables = [provider.description.key_variable, provider.description.base_url_variable];
            variables.iter().flatten().any(|name| self.keys.get(name).is_some())
        };
        self.providers.find(id).is_some() || self.describe(id).is_ok_and(has_variable)
    }

    /// Every variable that some provider reads.
    pub fn variables(&self) -> Vec<String> {
        let providers = self.provider_ids().into_iter().filter_map(|id| self.describe(id).ok());
        let variables = providers.flat_map(|one| {
            [one.entry.api_key_env.or(one.description.key_variable), one.description.base_url_variable]
        });
        variables.flatten().chain(registry::search_variables()).collect()
    }

    /// The day of the price that a module supplies for `model`. `None` if the owner's price applies, or there is none.
    pub fn price_date(&self, model: &ModelRef) -> Option<String> {
        self.describe(&model.provider).ok()?.description.prices_as_of.filter(|_| self.pricing.rates(model).is_none())
    }

    /// `*` stands for any name, and for a provider whose module cannot be asked.
    pub fn models_of(&self, id: &str) -> Vec<ModelRef> {
        let names = self.describe(id).map_or_else(|_| vec![ANY_MODEL.to_owned()], |provider| provider.model_names());
        names.into_iter().map(|model| ModelRef { provider: id.to_owned(), model }).collect()
    }

    pub fn listed_models(&self) -> Vec<ModelRef> {
        self.provider_ids().into_iter().flat_map(|id| self.models_of(id)).collect()
    }

    /// The first few models of each provider that could be called now.
    pub fn ready_models(&self) -> Vec<String> {
        let is_ready =
            |model: &ModelRef| self.bind(model).is_ok_and(|bound| connect(&bound, &self.keys, &self.home).is_ok());
        let by_provider = self.provider_ids().into_iter().map(|id| self.models_of(id).into_iter().take(4));
        by_provider.flatten().filter(is_ready).map(String::from).collect()
    }

    fn describe(&self, id: &str) -> Result<Described, Unavailable> {
        if self.providers.find(id).is_none() && registry::built_in(id).is_none() {
            let file = self.home.config_dir().join("providers.json");
            return Err(Unavailable {
                code: Code::UnknownProvider,
                reason: format!("no provider is called {}", quote(id)),
                hint: format!("{} Or add it to {}.", text::suggest(id, self.provider_ids()), file.display()),
            });
        }
        let entry = self.providers.entry(id, &self.home);
        let (module, path) = match (&entry.plugin, registry::built_in(id).map(|(_, module)| module)) {
            (Some(library), _) => (ModuleName::Plugin, Some(library)),
            // In the Python Atlas, this id was free for a server on the user's own machine.
            (None, Some(ModuleName::Local)) if entry.has_address() => (ModuleName::Compatible, None),
            (None, module) => (module.unwrap_or(ModuleName::Compatible), entry.models_dir.as_ref()),
        };
        let opened = registry::open(module, path.map(|path| path.as_path()))
            .map_err(|fault| Unavailable::not_ready(&entry.id, fault))?;
        Ok(Described { description: opened.describe(), entry, module })
    }
}
