//! What a vendor says of its rate limits.

use serde::{Deserialize, Serialize};

/// What a rate limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Measure {
    Requests,
    /// Input and output together.
    Tokens,
    InputTokens,
    OutputTokens,
}

/// How one rate limit stood when the vendor took a request, or refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    pub measure: Measure,
    pub limit: u64,
    pub remaining: u64,
    /// How long until `remaining` is back at `limit`.
    pub reset_ms: u64,
}

impl Quota {
    pub fn new(measure: Measure, limit: u64, remaining: u64, reset_ms: u64) -> Self {
        Self { measure, limit, remaining, reset_ms }
    }
}

/// What a vendor says of the limit by which it refused a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LimitMet {
    pub measure: Option<Measure>,
    pub quotas: Vec<Quota>,
}
