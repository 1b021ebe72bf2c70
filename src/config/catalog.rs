//! The providers that a home has, and binding a model's name to one.

use std::num::NonZeroU32;

use atlas_core::model::{Binding, ModelRef, ModuleName};
use atlas_core::money::Price;
use atlas_core::problem::Code;
use atlas_core::text::{self, quote};
use atlas_provider_sdk::{ANY_MODEL, CacheMarks, Description};

use super::binding::{Connected, Unavailable, connect};
use super::keys::variables_in;
use super::providers::{Protocol, ProviderEntry};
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
        let (mut known, _) = self.updates.row_for(module, &description, &model.model);
        // A plugin that says nothing of images would ignore them, whatever the owner says of its model.
        let can_carry_images = module.is_http() || known.abilities.image_tokens_max.is_some();
        self.capabilities.lay_over(model, &mut known);
        known.abilities.image_tokens_max = known.abilities.image_tokens_max.filter(|_| can_carry_images);
        if entry.prefer_transport == Some(Protocol::Openai) && entry.has_address() {
            known.abilities.needs_responses = None;
        }
        if module.is_http() && model.model.to_lowercase().contains("claude") {
            known.abilities.cache_marks.get_or_insert(CacheMarks::CacheControl);
        }
        let batch_percent = description.batch_percent.filter(|_| module.is_http());
        let own_rates = self.pricing.rates(model);
        let limit =
            |own: Option<NonZeroU32>, usual: Option<u32>| own.or(usual.and_then(NonZeroU32::new)).map(NonZeroU32::get);
        Ok(Binding {
            model: ModelRef::new(entry.id, &model.model),
            endpoint,
            key_variable: entry.api_key_env.or(description.key_variable),
            price: own_rates.or(known.price).and_then(Price::of).map(|price| Price { batch_percent, ..price }),
            reports_cost: description.reports_cost && own_rates.is_none(),
            max_output_tokens: limit(entry.max_output_tokens, description.max_output_tokens)
                .unwrap_or(OUTPUT_TOKENS_DEFAULT),
            max_concurrency: limit(entry.max_concurrency, description.max_concurrency).unwrap_or(CONCURRENCY_DEFAULT),
            thinking: known.thinking,
            context_tokens: known.context_tokens,
            takes_tools: description.takes_tools && known.abilities.tools != Some(false),
            abilities: known.abilities,
            alias_of: known.alias_of,
            takes_batches: batch_percent.is_some(),
            peak_hours: description.peak_hours,
        })
    }

    /// The owner's own first.
    pub fn provider_ids(&self) -> Vec<&str> {
        let configured = self.providers.providers.iter().map(|entry| entry.id.as_str());
        let built_in = BUILT_IN.iter().filter_map(|(id, _)| Some(self.providers.built_in(id)?.0));
        configured.filter(|id| self.providers.built_in(id).is_none()).chain(built_in).collect()
    }

    /// As `bind` and `connect`, for lists of what is ready. A provider that the owner seems not to have is not.
    pub fn check_ready(&self, model: &ModelRef) -> Result<Connected, Unavailable> {
        let binding = self.bind(model)?;
        match registry::seeming_absence(binding.endpoint.module) {
            Some(absence) if !self.is_wanted(&model.provider) => Err(Unavailable::not_ready(&model.provider, absence)),
            _ => connect(&binding, &self.keys, &self.home),
        }
    }

    pub fn embedding_batch_max(&self, provider: &str) -> Option<u32> {
        self.describe(provider).ok()?.description.embedding_batch_max
    }

    /// Whether the owner has begun to set a provider up, by an entry, a variable or a default model.
    pub fn is_wanted(&self, id: &str) -> bool {
        let has_variable = |provider: Described| {
            let variables = [provider.description.key_variable, provider.description.base_url_variable];
            variables.iter().flatten().any(|name| self.keys.get(name).is_some())
        };
        let is_default =
            self.settings.default_model.as_ref().is_some_and(|model| model.provider.eq_ignore_ascii_case(id));
        is_default || self.providers.find(id).is_some() || self.describe(id).is_ok_and(has_variable)
    }

    /// Every variable that some provider, MCP server or endpoint reads.
    pub fn variables(&self) -> Vec<String> {
        let providers = self.provider_ids().into_iter().filter_map(|id| self.describe(id).ok());
        let variables = providers.flat_map(|one| {
            [one.entry.api_key_env.or(one.description.key_variable), one.description.base_url_variable]
        });
        let of_providers = self.providers.providers.iter().flat_map(|entry| [&entry.headers, &entry.query]);
        let of_servers = self.settings.mcp_servers.values().flat_map(|server| [&server.headers, &server.env]);
        let of_endpoints = self.settings.endpoints.values().flat_map(|one| one.headers.values().chain([&one.url]));
        let texts = of_providers.chain(of_servers).flatten().map(|(_, value)| value).chain(of_endpoints);
        let filled_in = texts.flat_map(|text| variables_in(text));
        variables.flatten().chain(registry::search_variables()).chain(filled_in.map(str::to_owned)).collect()
    }

    /// The day on which the price of `model` was read. `None` if the owner's price applies, or there is none.
    pub fn price_date(&self, model: &ModelRef) -> Option<String> {
        let Described { module, description, .. } = self.describe(&model.provider).ok()?;
        let (_, date) = self.updates.row_for(module, &description, &model.model);
        date.filter(|_| self.pricing.rates(model).is_none())
    }

    /// Whether `atlas models --update` could bring a price for this provider's models.
    pub fn has_updates_for(&self, provider: &str) -> bool {
        self.describe(provider).is_ok_and(|provider| registry::name_in_litellm(provider.module).is_some())
    }

    /// The models of a provider that only an update has named.
    pub fn updated_models_of(&self, id: &str) -> Vec<ModelRef> {
        let Ok(provider) = self.describe(id) else { return Vec::new() };
        let listed = self.names_of(id, &provider);
        let is_listed = |name: &str| listed.iter().any(|one| one == name);
        let is_new = |name: &&str| is_listed(ANY_MODEL) && !is_listed(name);
        self.updates.names(provider.module).filter(is_new).map(|name| ModelRef::new(id, name)).collect()
    }

    /// `*` stands for any name, and for a provider whose module cannot be asked.
    pub fn models_of(&self, id: &str) -> Vec<ModelRef> {
        let Ok(provider) = self.describe(id) else { return vec![ModelRef::new(id, ANY_MODEL)] };
        self.names_of(id, &provider).into_iter().map(|name| ModelRef::new(id, name)).collect()
    }

    fn names_of(&self, id: &str, provider: &Described) -> Vec<String> {
        let mut names = provider.model_names();
        // Of all the names that `*` allows, those that the owner has priced are known to be wanted.
        if let Some(any) = names.iter().position(|name| name == ANY_MODEL) {
            let priced = self.pricing.models_of(id).map(str::to_owned);
            let unlisted = Vec::from_iter(priced.filter(|name| !names.contains(name)));
            names.splice(any..any, unlisted);
        }
        names
    }

    pub fn listed_models(&self) -> Vec<ModelRef> {
        self.provider_ids().into_iter().flat_map(|id| self.models_of(id)).collect()
    }

    /// The first few models of each provider that could be called now.
    pub fn ready_models(&self) -> Vec<String> {
        let is_ready = |model: &ModelRef| self.check_ready(model).is_ok();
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
        let (module, path) = match (&entry.plugin, self.providers.built_in(id).map(|(_, module)| module)) {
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
