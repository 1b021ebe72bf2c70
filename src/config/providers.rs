//! `providers.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use atlas_core::model::{ModuleName, is_provider_id};
use atlas_core::problem::{Path, Problem};
use atlas_provider_sdk::{OutputCapField, StructuredOutput};
use schemars::JsonSchema;
use serde::Deserialize;

use super::keys::is_variable_name;
use super::{Home, registry};

/// The servers that Atlas may call.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Providers {
    pub providers: Vec<ProviderEntry>,
}

/// A server, or changes to the built-in provider with the same id. Other keys are ignored.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderEntry {
    /// The part of a model's name before the colon, in any letter case.
    pub id: String,
    /// The name of the variable that holds the key. Leave it out for a server that needs none.
    pub api_key_env: Option<String>,
    /// The models that may be used, or `["*"]` for any.
    pub models: Option<Vec<String>>,
    /// Calls go to `<this>/chat/completions`; `/v1` is not added.
    pub openai_base_url: Option<String>,
    /// Calls go to `<this>/v1/messages`.
    pub anthropic_base_url: Option<String>,
    /// The protocol to use where the addresses allow it. Default `openai`, which is chat completions.
    pub prefer_transport: Option<Protocol>,
    /// Added to every request. `${NAME}` is a variable from the environment or `config/.env`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Added to the address of every request, with `${NAME}` as in `headers`.
    #[serde(default)]
    pub query: BTreeMap<String, String>,
    /// The field that caps output on OpenAI's protocol. Default: the module's, else `max_tokens`.
    pub output_cap_field: Option<OutputCapField>,
    /// What the server is asked to enforce for a node with an `output_schema`. Default: the module's, else `none`.
    pub structured_output: Option<StructuredOutput>,
    /// The output cap of nodes that set none. Default: the module's, else 8192.
    pub max_output_tokens: Option<NonZeroU32>,
    /// Calls in flight at once, across runs. Default: the module's, else 64.
    pub max_concurrency: Option<NonZeroU32>,
    /// For the in-process provider: the folder with a subfolder for each model. Default `<home>/models`.
    pub models_dir: Option<PathBuf>,
    /// For a provider that runs a program: its path, or its name on `PATH`.
    pub command: Option<PathBuf>,
    /// A shared library that answers for this provider. A relative path starts at the home.
    pub plugin: Option<PathBuf>,
    /// Passed to the plugin as it is.
    #[serde(default)]
    pub options: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Openai,
    Responses,
    Anthropic,
}

impl ProviderEntry {
    pub fn has_address(&self) -> bool {
        self.openai_base_url.is_some() || self.anthropic_base_url.is_some()
    }

    /// Whether it says all that a provider which is not built in must.
    fn is_whole(&self) -> bool {
        self.plugin.is_some() || (self.has_address() && self.models.is_some())
    }
}

impl Providers {
    pub(super) fn load(home: &Home) -> Result<Self, Box<Problem>> {
        let file = home.config_dir().join("providers.json");
        let providers: Self = super::read_json(&file)?;
        providers.check(&file).map(|()| providers)
    }

    /// The provider's entry, or a blank one, with its id as Atlas spells it and its paths absolute.
    pub(super) fn entry(&self, id: &str, home: &Home) -> ProviderEntry {
        let entry = self.find(id).cloned().unwrap_or_default();
        ProviderEntry {
            id: self.built_in(id).map_or(entry.id, |(known, _)| known.to_owned()),
            models_dir: Some(home.absolute(&entry.models_dir.unwrap_or_else(|| "models".into()))),
            plugin: entry.plugin.map(|library| home.absolute(&library)),
            command: entry.command.map(|command| home.program(&command)),
            ..entry
        }
    }

    /// `None` for an id that is not built in, or that the owner has given to a server of their own.
    pub(super) fn built_in(&self, id: &str) -> Option<(&'static str, ModuleName)> {
        let is_taken = |module| registry::was_a_free_id(module) && self.find(id).is_some_and(ProviderEntry::is_whole);
        registry::built_in(id).filter(|(_, module)| !is_taken(*module))
    }

    pub fn find(&self, id: &str) -> Option<&ProviderEntry> {
        self.providers.iter().find(|entry| entry.id.eq_ignore_ascii_case(id))
    }

    /// The rules that types cannot carry. Values are not quoted, since a key may have been pasted there.
    fn check(&self, file: &std::path::Path) -> Result<(), Box<Problem>> {
        for (index, entry) in self.providers.iter().enumerate() {
            let refuse = |key: &str, message: &str, hint: &str| {
                Err(Box::new(super::invalid(file, Path::of("providers").index(index).key(key), message, hint)))
            };
            if !is_provider_id(&entry.id) {
                return refuse("id", "this is not a provider id", "Use ASCII letters, digits, `_` and `-`.");
            }
            if self.providers[..index].iter().any(|earlier| earlier.id.eq_ignore_ascii_case(&entry.id)) {
                return refuse(
                    "id",
                    "two providers have this id",
                    "Ids match in any letter case; rename or remove one.",
                );
            }
            if entry.api_key_env.as_deref().is_some_and(|name| !is_variable_name(name) || name != name.to_uppercase()) {
                let hint = "Give an upper-case name such as MY_API_KEY, and put the key itself in config/.env.";
                return refuse("apiKeyEnv", "this is not the name of a variable", hint);
            }
            for (key, address) in
                [("openaiBaseUrl", &entry.openai_base_url), ("anthropicBaseUrl", &entry.anthropic_base_url)]
            {
                if let Some(Err(hint)) = address.as_deref().map(check_base_url) {
                    return refuse(key, "this is not a base URL", hint);
                }
            }
            if registry::built_in(&entry.id).is_none() && entry.plugin.is_none() {
                if !entry.has_address() {
                    return refuse(
                        "openaiBaseUrl",
                        "this provider has no address",
                        "Add \"openaiBaseUrl\", \"anthropicBaseUrl\" or \"plugin\", spelled just so.",
                    );
                }
                if entry.models.is_none() {
                    return refuse(
                        "models",
                        "this provider lists no models",
                        "Add \"models\": [\"*\"], or the names to allow.",
                    );
                }
            }
        }
        Ok(())
    }
}

pub(super) fn check_base_url(text: &str) -> Result<url::Url, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("Start it with https:// or http://, as in https://example.com/v1.")?;
    // The address is stored with every run.
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(
            "Leave out credentials and any `?` or `#` part. A key belongs in the variable that apiKeyEnv names, and what follows `?` in \"query\".",
        );
    }
    if ["/chat/completions", "/v1/messages", "/v1/responses"]
        .iter()
        .any(|resource| url.path().trim_end_matches('/').ends_with(resource))
    {
        return Err("Leave out /chat/completions, /responses or /v1/messages, which Atlas adds.");
    }
    Ok(url)
}
