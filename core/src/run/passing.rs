//! Failures that pass by themselves, and the waits that they cause.

use atlas_provider_sdk::{Billing, Failure, FailureCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ModelRef;
use crate::pace::Hindrance;

/// A failure that is no fault of its step, and may be gone at the next try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Passing {
    /// A limit on rate or usage.
    Limit,
    /// The vendor turned the request away, or could not be reached.
    Outage,
    /// The request was lost part of the way, so it may have been billed.
    Cut,
}

impl Passing {
    pub fn of(failure: &Failure) -> Option<Self> {
        match (failure.code, failure.billing) {
            (FailureCode::RateLimited, _) => Some(Self::Limit),
            (FailureCode::Unavailable | FailureCode::Timeout, Billing::Free) => Some(Self::Outage),
            (FailureCode::Unavailable, _) if failure.partial_text.is_empty() => Some(Self::Cut),
            (FailureCode::StreamCut, _) => Some(Self::Cut),
            _ => None,
        }
    }

    pub fn hindrance(self) -> Hindrance {
        if self == Self::Limit { Hindrance::Limit } else { Hindrance::Outage }
    }
}

/// A model that the run is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Awaited {
    pub model: ModelRef,
    /// `rate_limited` for a limit on rate or usage, and `unavailable` for an outage.
    #[schemars(with = "String")]
    pub reason: FailureCode,
    /// When it is next tried.
    #[schemars(with = "String")]
    pub until: Timestamp,
}

impl Hindrance {
    pub fn code(self) -> FailureCode {
        match self {
            Self::Limit => FailureCode::RateLimited,
            Self::Outage => FailureCode::Unavailable,
        }
    }
}
