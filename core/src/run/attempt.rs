//! How a call or a process began and ended.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_provider_sdk::{Billing, Failure, FailureCode, Setting, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::FailedCode;
use super::passing::Passing;
use super::process::{Change, Edits, Remote};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::money::NanoUsd;
use crate::text::clip;
use crate::workflow::Product;

pub const REASON_CHARS_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallStart {
    pub model: ModelRef,
    /// The most that the call can cost. Null if the model has no price.
    pub reserved_nanousd: Option<NanoUsd>,
    /// What was added to the projection to say why the last reply was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<String>,
    /// The team's messages that this call is the first to carry, by sequence number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mail: Vec<u32>,
    /// It is sent later, in a batch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_batched: bool,
    /// Present if a worker is to send it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Remote>>,
}

impl CallStart {
    /// With nothing reserved yet.
    pub fn of(model: &ModelRef) -> Self {
        Self {
            model: model.clone(),
            reserved_nanousd: None,
            correction: None,
            mail: Vec::new(),
            is_batched: false,
            remote: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallEnd {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub usage: Option<Usage>,
    pub cost: Cost,
    /// The reply's text as it came.
    pub reply: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Digest>,
    /// What the vendor named in refusing the request. The next one leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_setting: Option<Setting>,
    pub duration_ms: u64,
}

impl CallEnd {
    /// Whether the model wrote anything, good or bad.
    pub fn is_answered(&self) -> bool {
        let is_kept = matches!(self.verdict, Verdict::Accepted(_) | Verdict::Relayed | Verdict::WantsTools { .. });
        let has_written = self.usage.is_some_and(|usage| usage.output_tokens > 0);
        is_kept || (has_written && self.verdict.passing() != Some(Passing::Cut))
    }

    /// A call that was reserved and then never left.
    pub fn unsent() -> Self {
        Self::free(Verdict::void("the run was stopped before this began"))
    }

    /// A call that no vendor saw.
    pub fn free(verdict: Verdict) -> Self {
        Self::bare(verdict, None, Cost::Known(NanoUsd::ZERO), 0)
    }

    /// With nothing stored of the reply.
    pub fn billed(verdict: Verdict, billing: Billing, binding: &Binding, start: &CallStart, duration_ms: u64) -> Self {
        let (usage, cost) = match billing {
            Billing::Free => (None, Cost::Known(NanoUsd::ZERO)),
            Billing::Used(usage) => (Some(usage), Cost::of(binding, &usage)),
            Billing::Unknown => (None, Cost::at_bound(start)),
        };
        Self::bare(verdict, usage, cost, duration_ms)
    }

    /// A call whose answer was never seen. It may have been billed, so its reservation counts as spent.
    pub fn unknown(start: &CallStart, reason: &str, duration_ms: u64) -> Self {
        let verdict = Verdict::OutcomeUnknown { reason: reason.to_owned() };
        Self::bare(verdict, None, Cost::at_bound(start), duration_ms)
    }

    fn bare(verdict: Verdict, usage: Option<Usage>, cost: Cost, duration_ms: u64) -> Self {
        Self { verdict, usage, cost, reply: None, reasoning: None, refused_setting: None, duration_ms }
    }
}

/// One of the calls that an agent made out of its allotment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReportedCall {
    pub reserved_nanousd: Option<NanoUsd>,
    #[serde(flatten)]
    pub end: CallEnd,
}

impl ReportedCall {
    pub fn start(&self, allotment: &CallStart) -> CallStart {
        CallStart { reserved_nanousd: self.reserved_nanousd, ..CallStart::of(&allotment.model) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessEnd {
    #[serde(flatten)]
    pub verdict: Verdict,
    /// All that it printed.
    pub transcript: Option<Digest>,
    /// Of an agent that did not finish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    /// Of a command that failed. A person may want its test report, though no later step is given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_outputs: Option<Box<FailedOutputs>>,
    /// Of an agent that used up its allotment: how much it should have to go on with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_allotment_nanousd: Option<NanoUsd>,
    pub duration_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedOutputs {
    /// The list of the files that matched its `outputs`.
    pub files: Digest,
    pub contents: Vec<Digest>,
}

impl ProcessEnd {
    /// Of a process that left no report.
    pub fn unreported(verdict: Verdict) -> Self {
        Self {
            verdict,
            transcript: None,
            edits: None,
            failed_outputs: None,
            next_allotment_nanousd: None,
            duration_ms: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Accepted(Accepted),
    /// One of an agent's calls, or a model's search, passed back to it. Its work is judged as a whole.
    Relayed,
    /// The artifact holds the calls that the reply asks for, and its signed reasoning.
    WantsTools {
        calls: Digest,
    },
    Rejected {
        #[schemars(with = "String")]
        code: FailedCode,
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after_ms: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        passing: Option<Passing>,
    },
    OutcomeUnknown {
        reason: String,
    },
}

impl Verdict {
    pub fn rejected(code: impl Into<FailedCode>, reason: &str) -> Self {
        Self::Rejected {
            code: code.into(),
            reason: clip(reason, REASON_CHARS_MAX),
            retry_after_ms: None,
            passing: None,
        }
    }

    /// For an attempt that Atlas or its machine cut short before it could count. It is made again, and uses up no retry.
    pub fn void(reason: &str) -> Self {
        Self::rejected(FailedCode::Interrupted, reason)
    }

    pub fn of_failure(failure: &Failure) -> Self {
        let reason = clip(&failure.reason, REASON_CHARS_MAX);
        Self::Rejected {
            code: failure.code.into(),
            reason,
            retry_after_ms: failure.retry_after_ms,
            passing: Passing::of(failure),
        }
    }

    /// For a failure that is known to be passing, whatever it cost.
    pub fn passing_failure(code: FailureCode, reason: &str, retry_after_ms: Option<u64>) -> Self {
        let mut failure = Failure::new(code, Billing::Free, reason);
        failure.retry_after_ms = retry_after_ms;
        Self::of_failure(&failure)
    }

    /// With a reason of no more than the usual length.
    pub fn clipped(mut self) -> Self {
        if let Self::Rejected { reason, .. } | Self::OutcomeUnknown { reason } = &mut self {
            *reason = clip(reason, REASON_CHARS_MAX);
        }
        self
    }

    pub fn passing(&self) -> Option<Passing> {
        match self {
            // The first release did not mark them.
            Self::Rejected { code: FailedCode::Attempt(FailureCode::RateLimited), .. } => Some(Passing::Limit),
            Self::Rejected { passing, .. } => *passing,
            _ => None,
        }
    }

    pub fn rejection(&self) -> Option<(FailedCode, &str)> {
        if let Self::Rejected { code, reason, .. } = self { Some((*code, reason)) } else { None }
    }

    /// How long the vendor asked us to wait.
    pub fn asked_wait(&self) -> Option<Duration> {
        if let Self::Rejected { retry_after_ms, .. } = self { retry_after_ms.map(Duration::from_millis) } else { None }
    }

    /// Whether it says nothing about the model: the attempt was lost in a crash, or never acted.
    pub fn is_lost_or_void(&self) -> bool {
        matches!(self, Self::OutcomeUnknown { .. } | Self::Rejected { code: FailedCode::Interrupted, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub output: Digest,
    /// The `when` values that the reply chose, in lower case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub route: Vec<String>,
    /// Doubts that were not enough to reject the reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    /// The contents of the files that `change` touches, before and after, or of those that `files` lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contents: Vec<Digest>,
    /// Files that were collected after an agent, by the names that nodes consume.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub collected: BTreeMap<String, Digest>,
    /// The list of the files that a command's `outputs` matched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Box<Digest>>,
}

impl Accepted {
    pub fn product(&self, product: Product) -> Option<Digest> {
        match product {
            Product::Output => Some(self.output),
            Product::Diff => Some(self.change.as_ref()?.patch_digest),
            Product::Files => self.files.as_deref().copied(),
            Product::Error | Product::PartialDiff | Product::Changes => None,
        }
    }

    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        let change = self.change.iter().flat_map(|change| change.digests());
        let files = self.contents.iter().chain(self.collected.values()).chain(self.files.as_deref());
        [self.output].into_iter().chain(change).chain(files.copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "basis", content = "nanousd", rename_all = "snake_case")]
pub enum Cost {
    /// Reported usage at the plan's price, or nothing for a call that cannot have been billed.
    Known(NanoUsd),
    /// The usage or the cost was not reported, so the most that it can be stands in.
    UpperBound(NanoUsd),
    Unpriced,
}

impl Cost {
    pub fn of(binding: &Binding, usage: &Usage) -> Self {
        match (binding.reports_cost, usage.reported_nanousd, binding.price) {
            (true, Some(reported), _) => Self::Known(NanoUsd(reported)),
            (true, None, Some(price)) => Self::UpperBound(price.cost(usage)),
            (false, _, Some(price)) => Self::Known(price.cost(usage)),
            (_, _, None) => Self::Unpriced,
        }
    }

    pub fn at_bound(start: &CallStart) -> Self {
        match start.reserved_nanousd {
            // What can cost at most nothing is known to have cost nothing.
            Some(NanoUsd::ZERO) => Self::Known(NanoUsd::ZERO),
            Some(reserved) => Self::UpperBound(reserved),
            None => Self::Unpriced,
        }
    }

    pub fn accounted(self) -> Option<NanoUsd> {
        match self {
            Self::Known(amount) | Self::UpperBound(amount) => Some(amount),
            Self::Unpriced => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkipCode {
    BreakerOpen,
    ThinkingUnsupported,
    NotAnswering,
    CannotSee,
}

impl SkipCode {
    pub fn reason(self) -> &'static str {
        match self {
            Self::BreakerOpen => "passed over: it has failed three times running in the last ten minutes",
            Self::NotAnswering => "passed over: it is down, or at a limit that will not lift soon",
            Self::CannotSee => "passed over: it cannot be shown images",
            Self::ThinkingUnsupported => "passed over: it cannot be asked for this node's `thinking`",
        }
    }
}
