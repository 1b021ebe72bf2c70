//! `settings.json`.

use std::collections::BTreeMap;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Cluster, NamedEndpoint, Notify, ToolServer};

/// The owner's settings. No tool call can change them.
// Unknown keys are refused: a misspelt ceiling must not pass for no ceiling.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Notes for the reader.
    _readme: serde_json::Value,
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The model of every node that names none, unless the run gives one.
    pub default_model: Option<ModelRef>,
    /// A ceiling on every run, in US dollars.
    #[serde(deserialize_with = "amount")]
    #[schemars(with = "Option<f64>")]
    pub max_cost_usd: Option<NanoUsd>,
    /// A cap on all that the home spends in a day (UTC), in US dollars: every run, embeddings and probes.
    #[serde(deserialize_with = "amount")]
    #[schemars(with = "Option<f64>")]
    pub max_cost_usd_per_day: Option<NanoUsd>,
    /// The cap of a script, a team, or a workflow with an agent or tools, when neither its workflow nor its call names one. Default 5.
    #[serde(deserialize_with = "amount")]
    #[schemars(with = "Option<f64>")]
    default_max_cost_usd: Option<NanoUsd>,
    /// Seconds that a model may give no good reply before its steps fail, when neither the workflow nor the call says. Default 900 for an outage, and 21600 for a rate or usage limit.
    #[serde(deserialize_with = "seconds")]
    pub default_patience_s: Option<f64>,
    /// Hosts on a private network, or on this machine, from which the knowledge base and `fetch_url` may fetch: `host`, `host:port`, or `*` for all.
    pub allowed_private_hosts: Vec<String>,
    /// MCP servers, by name. A model may be given their tools as `<name>__<tool>`.
    #[serde(deserialize_with = "super::tool_servers::named")]
    pub mcp_servers: BTreeMap<String, ToolServer>,
    /// The addresses that `post` and `notify` may send to, by name.
    pub endpoints: BTreeMap<String, NamedEndpoint>,
    /// Who is told when a run needs a person, waits or ends.
    pub notify: Option<Notify>,
    /// Where this home meets the workers that `runs_on` names, or where it works as one.
    pub cluster: Option<Cluster>,
}

impl Settings {
    pub fn default_cap(&self) -> NanoUsd {
        self.default_max_cost_usd.unwrap_or(NanoUsd(5_000_000_000))
    }
}

fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NanoUsd>, D::Error> {
    let checked = |usd| NanoUsd::from_usd(usd).ok_or_else(|| D::Error::custom("an amount cannot be negative"));
    Option::<f64>::deserialize(deserializer)?.map(checked).transpose()
}

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(seconds) if seconds < 0.0 => Err(D::Error::custom("a time cannot be negative")),
        seconds => Ok(seconds),
    }
}
