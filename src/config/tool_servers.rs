//! `mcp_servers` in `settings.json`.

use std::collections::BTreeMap;

use atlas_core::problem::Code;
use atlas_core::text::{self, quote};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Config, Unavailable};

/// Give `command` or `url`. In `env` and `headers`, `${NAME}` is a variable from the environment or `config/.env`.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolServer {
    /// Not needed. It is accepted so that an editor's entry can be pasted.
    #[serde(rename = "type")]
    _kind: Option<String>,
    /// A program that serves MCP on stdio.
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// A server on streamable HTTP.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl Config {
    /// The entry with its variables filled in, and their values.
    pub fn tool_server(&self, name: &str) -> Result<(ToolServer, Vec<String>), Unavailable> {
        let servers = &self.settings.mcp_servers;
        let mut server = servers.get(name).cloned().ok_or_else(|| Unavailable {
            code: Code::UnknownTool,
            reason: format!("there is no MCP server {}", quote(name)),
            hint: format!(
                "{} The owner lists them under mcp_servers in settings.json.",
                text::suggest(name, servers.keys())
            ),
        })?;
        let secrets = self.keys.fill_in(server.env.values_mut().chain(server.headers.values_mut()));
        let secrets = secrets
            .map_err(|variable| Unavailable::unset(&format!("the MCP server `{name}`"), &variable, &self.keys))?;
        Ok((server, secrets))
    }
}

pub(super) fn named<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, ToolServer>, D::Error> {
    let servers = BTreeMap::<String, ToolServer>::deserialize(deserializer)?;
    for (name, server) in &servers {
        let is_plain =
            name.split('_').all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
        if !is_plain || name.len() > 24 {
            return Err(D::Error::custom(format!(
                "the name {} is not up to 24 ASCII letters, digits, `-` and single `_`",
                quote(name)
            )));
        }
        if server.command.is_some() == server.url.is_some() {
            return Err(D::Error::custom(format!("`{name}` needs either a `command` or a `url`")));
        }
    }
    Ok(servers)
}
