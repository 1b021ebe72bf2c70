//! A module: what it says about its vendor, and how it is connected.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Abilities, Provider, ThinkingKind};

/// As a model's name: every model that is not listed.
pub const ANY_MODEL: &str = "*";

/// Support for one vendor, linked in or loaded as a plugin.
pub trait Module: Send + Sync {
    fn describe(&self) -> Description;

    /// Must be quick and reach no network: listing models and dry runs call it too.
    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady>;
}

/// What is missing from a provider's set-up, and how to supply it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NotReady {
    pub reason: String,
    pub fix: String,
}

impl NotReady {
    pub fn new(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { reason: reason.into(), fix: fix.into() }
    }
}

/// A module's defaults. The owner's files override each of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Description {
    /// The environment variable that holds the key, if one is needed.
    pub key_variable: Option<String>,
    /// A variable that replaces the addresses below. With none below, it is required, and serves both protocols.
    pub base_url_variable: Option<String>,
    pub openai_base_url: Option<String>,
    pub anthropic_base_url: Option<String>,
    /// The output cap of nodes that set none.
    pub max_output_tokens: Option<u32>,
    pub max_concurrency: Option<u32>,
    /// Unless `*` is among them, no other model can be named. An empty list allows any.
    pub models: Vec<ModelInfo>,
    /// For models that are not listed. Each name is the start of theirs, in lower case and after any `maker/`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<ModelInfo>,
    /// How many texts one request for embeddings may hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedding_batch_max: Option<u32>,
    /// The day on which the prices were read, as `YYYY-MM-DD`.
    pub prices_as_of: Option<String>,
    /// Calls settle at `Usage::reported_nanousd`, and the prices only size their reservations.
    pub reports_cost: bool,
    /// It sends `Request::tools`, and reports `Reply::tool_calls`.
    pub takes_tools: bool,
    /// The share of its prices that a call in a batch costs, if its provider has `batches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_percent: Option<u16>,
    /// The hours in UTC, from Monday to Friday, in which `Rates::off_peak_percent` does not apply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peak_hours: Vec<u8>,
}

impl Description {
    /// The model's own row, or that of its nearest family, or the one for any model.
    pub fn row_for(&self, model: &str) -> Option<&ModelInfo> {
        let listed = |name: &str| self.models.iter().find(|known| known.name == name);
        let bare = model.rsplit('/').next().unwrap_or(model).to_lowercase();
        let families = self.families.iter().filter(|family| bare.starts_with(&family.name));
        listed(model).or_else(|| families.max_by_key(|family| family.name.len())).or_else(|| listed(ANY_MODEL))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelInfo {
    pub name: String,
    pub price: Option<Rates>,
    #[serde(default)]
    pub thinking: ThinkingKind,
    pub context_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Abilities::is_unknown")]
    pub abilities: Abilities,
    /// The field that caps its reasoning as well as its answer, on OpenAI's protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_cap_field: Option<OutputCapField>,
    /// For a name that only the module understands: the id that the vendor's API takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
}

impl ModelInfo {
    /// A model that nothing is known of but its name.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn new(name: &str, price: Rates, thinking: ThinkingKind, context_tokens: u32) -> Self {
        Self { price: Some(price), thinking, context_tokens: Some(context_tokens), ..Self::named(name) }
    }
}

/// In US dollars. A null or negative rate means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rates {
    /// Per million input tokens.
    pub input_per_m: Option<f64>,
    /// Per million output tokens, reasoning included.
    pub output_per_m: Option<f64>,
    /// Per million input tokens read from a cache. Default: the input rate.
    pub cached_input_per_m: Option<f64>,
    /// Per million input tokens written to a cache. Default: the input rate.
    pub cache_write_per_m: Option<f64>,
    /// A fee for each call. Alone, it is the whole price.
    pub per_call_usd: Option<f64>,
    pub long_input: Option<LongInput>,
    /// The share of these rates that applies in the vendor's cheaper hours, if its module knows them.
    pub off_peak_percent: Option<u16>,
}

impl Rates {
    pub fn per_million(input: f64, cached_input: f64, output: f64) -> Self {
        let input_per_m = Some(input);
        let cached_input_per_m = Some(cached_input);
        let output_per_m = Some(output);
        Self { input_per_m, cached_input_per_m, output_per_m, ..Self::default() }
    }
}

/// The rates of a whole call whose input is above a size, as percentages of the usual ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LongInput {
    pub above_tokens: u64,
    pub input_percent: u16,
    pub output_percent: u16,
}

/// A module's description with the owner's settings laid over it. It holds a key, so it has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Connection {
    pub key: Option<String>,
    pub openai_base_url: Option<String>,
    pub anthropic_base_url: Option<String>,
    /// The protocol to use where both would do. The provider has its address, if it has any.
    pub transport: Transport,
    /// On OpenAI's protocol, use the Responses API and not chat completions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prefers_responses: bool,
    pub output_cap_field: Option<OutputCapField>,
    pub structured_output: Option<StructuredOutput>,
    /// Added to every request. These may hold secrets too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, String>,
    /// For a module that runs a program.
    pub command: Option<PathBuf>,
    /// Whatever else the owner wrote for the module.
    pub options: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Openai,
    Anthropic,
}

/// The field that caps output in OpenAI's protocol. Servers disagree, and some refuse to get both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputCapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// What a server can be asked to enforce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StructuredOutput {
    None,
    JsonObject,
    JsonSchema,
}
