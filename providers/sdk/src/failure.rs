//! Why an attempt failed, and what it may have cost.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LimitMet, Setting, Usage};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {reason}")]
#[non_exhaustive]
pub struct Failure {
    pub code: FailureCode,
    pub reason: String,
    #[serde(default)]
    pub billing: Billing,
    /// How long the vendor asked us to wait.
    pub retry_after_ms: Option<u64>,
    /// Whatever text arrived before the failure, kept as evidence.
    #[serde(default)]
    pub partial_text: String,
    /// For `bad_response`: the start of what came, so that a person can see it. Boxed, since few failures have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Box<String>>,
    /// For `rate_limited`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Box<LimitMet>>,
    /// For `bad_request`: the setting that the vendor named. The engine tries once more without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_setting: Option<Setting>,
}

impl Failure {
    pub fn new(code: FailureCode, billing: Billing, reason: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            billing,
            retry_after_ms: None,
            partial_text: String::new(),
            body: None,
            limit: None,
            refused_setting: None,
        }
    }
}

/// What a provider knows about the bill for a failed call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Billing {
    /// Never sent, or answered with an error status.
    Free,
    Used(Usage),
    /// The vendor may have done the work.
    #[default]
    Unknown,
}

impl From<Option<Usage>> for Billing {
    fn from(usage: Option<Usage>) -> Self {
        usage.map_or(Self::Unknown, Self::Used)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureCode {
    EmptyOutput,
    OutputTruncated,
    InputTruncated,
    SchemaMismatch,
    NoRoute,
    Refused,
    StreamCut,
    BadResponse,
    Timeout,
    RateLimited,
    Unavailable,
    Auth,
    OutOfCredit,
    BadRequest,
    // Larger than the whole of a rate limit, so that no wait would let it through.
    RequestTooLarge,
}

impl FailureCode {
    /// Whether the same request to the same model could go differently.
    pub fn is_retryable(self) -> bool {
        match self {
            Self::EmptyOutput
            | Self::OutputTruncated
            | Self::SchemaMismatch
            | Self::NoRoute
            | Self::Refused
            | Self::StreamCut
            | Self::BadResponse
            | Self::Timeout
            | Self::RateLimited
            | Self::Unavailable => true,
            Self::InputTruncated | Self::Auth | Self::OutOfCredit | Self::BadRequest | Self::RequestTooLarge => false,
        }
    }

    /// Whether the fault lies with the service, and so would hit any other request too.
    pub fn is_outage(self) -> bool {
        match self {
            Self::StreamCut
            | Self::BadResponse
            | Self::Timeout
            | Self::RateLimited
            | Self::Unavailable
            | Self::Auth
            | Self::OutOfCredit => true,
            Self::EmptyOutput
            | Self::OutputTruncated
            | Self::InputTruncated
            | Self::SchemaMismatch
            | Self::NoRoute
            | Self::Refused
            | Self::BadRequest
            | Self::RequestTooLarge => false,
        }
    }
}

impl fmt::Display for FailureCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
