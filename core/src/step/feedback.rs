//! What the end of a call tells the pacer.

use std::time::Duration;

use atlas_provider_sdk::{Failure, LimitMet, Quota, Usage};

use crate::pace::Feedback;
use crate::run::{Passing, Verdict};

impl<'a> Feedback<'a> {
    pub fn of_answer(quotas: &'a [Quota], usage: Option<Usage>) -> Self {
        Self::Answered { quotas, output_tokens: usage.map_or(0, |usage| usage.output_tokens) }
    }

    pub fn of_failure(failure: &'a Failure) -> Self {
        let asked = failure.retry_after_ms.map(Duration::from_millis);
        Self::of_passing(Passing::of(failure), asked, failure.limit.as_deref())
    }

    /// For an agent that calls its vendor by itself, of which only the end is seen.
    pub fn of_verdict(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Relayed => Self::of_answer(&[], None),
            _ => Self::of_passing(verdict.passing(), verdict.asked_wait(), None),
        }
    }

    fn of_passing(passing: Option<Passing>, asked: Option<Duration>, limit: Option<&'a LimitMet>) -> Self {
        match passing {
            Some(Passing::Limit) => {
                let quotas = limit.map_or(&[][..], |limit| &limit.quotas);
                Self::Refused { quotas, measure: limit.and_then(|limit| limit.measure), asked }
            }
            Some(Passing::Outage | Passing::Cut) => Self::Failed { asked },
            None => Self::Void,
        }
    }
}
