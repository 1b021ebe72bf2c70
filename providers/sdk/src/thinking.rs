//! Asking a model to reason.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Transport;

/// How hard a model should reason before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    Off,
    Low,
    Medium,
    High,
    Xhigh,
}

impl Thinking {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
        }
    }

    /// What the level means to a model that takes a budget. The output cap must be above it.
    pub fn budget_tokens(self) -> u32 {
        match self {
            Self::Off => 0,
            Self::Low => 1024,
            Self::Medium => 4096,
            Self::High => 16_384,
            Self::Xhigh => 32_768,
        }
    }
}

/// How a model is told to think.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThinkingKind {
    Effort,
    Budget,
    None,
    #[default]
    Unknown,
}

impl ThinkingKind {
    /// A model that nothing is known of is asked in the usual way of the protocol in use.
    pub fn is_budget_on(self, transport: Transport) -> bool {
        self == Self::Budget || (self == Self::Unknown && transport == Transport::Anthropic)
    }
}
