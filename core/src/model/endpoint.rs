//! Where a provider's calls go.

use std::path::PathBuf;

use atlas_provider_sdk::{Connection, OutputCapField, StructuredOutput, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A plan holds this, so it names no key and no code to run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub module: ModuleName,
    #[serde(alias = "base_url")]
    pub openai_base_url: Option<String>,
    pub anthropic_base_url: Option<String>,
    #[serde(default)]
    pub transport: Transport,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefers_responses: bool,
    pub output_cap_field: Option<OutputCapField>,
    pub structured_output: Option<StructuredOutput>,
    /// The owner's entry adds headers or a query. They may be secret, so each writer reads them afresh.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_extras: bool,
    pub models_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ModuleName {
    Deepseek,
    Superai,
    Openai,
    Anthropic,
    Gemini,
    Openrouter,
    Groq,
    Mistral,
    Qwen,
    Ollama,
    ClaudeCli,
    Local,
    #[serde(alias = "openai_compatible")]
    Compatible,
    Plugin,
    Tavily,
    Searxng,
    Knowledge,
}

impl Endpoint {
    pub fn connection(&self) -> Connection {
        let mut connection = Connection::default();
        connection.openai_base_url.clone_from(&self.openai_base_url);
        connection.anthropic_base_url.clone_from(&self.anthropic_base_url);
        connection.transport = self.transport;
        connection.prefers_responses = self.prefers_responses;
        connection.output_cap_field = self.output_cap_field;
        connection.structured_output = self.structured_output;
        connection
    }

    /// Where a prompt goes, for people.
    pub fn destination(&self) -> &str {
        let address =
            if self.transport == Transport::Openai { &self.openai_base_url } else { &self.anthropic_base_url };
        address.as_deref().unwrap_or(self.module.destination())
    }
}

impl ModuleName {
    /// Whether the owner's entry chooses code for it to run.
    pub fn runs_owners_code(self) -> bool {
        matches!(self, Self::ClaudeCli | Self::Plugin)
    }

    /// Whether it calls the addresses that it is given itself, on a protocol that the engine knows.
    pub fn is_http(self) -> bool {
        !self.runs_owners_code() && self != Self::Local
    }

    /// Whether its models' reasoning never comes as part of their answer.
    pub fn keeps_reasoning_apart(self) -> bool {
        matches!(self, Self::Openai | Self::Anthropic | Self::Gemini | Self::ClaudeCli)
    }

    /// Whether it is the agents' own program, which can use the user's login.
    pub fn is_agent_cli(self) -> bool {
        self == Self::ClaudeCli
    }

    /// Where a prompt goes when the module has no address.
    pub fn destination(self) -> &'static str {
        match self {
            Self::ClaudeCli => "the Claude CLI",
            Self::Plugin => "a plugin",
            Self::Knowledge => "the knowledge base",
            _ => "this process",
        }
    }
}
