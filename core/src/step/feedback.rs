//! What the end of a call tells the pacer.

use std::time::Duration;

use atlas_provider_sdk::{Failure, Quota, Usage};

use crate::pace::Feedback;
use crate::run::{Passing, Verdict};

impl<'a> Feedback<'a> {
    pub fn of_answer(quotas: &'a [Quota], usage: Option<Usage>) -> Self {
        Self::Answered { quotas, output_tokens: usage.map_or(0, |usage| usage.output_tokens) }
    }

    pub fn of_failure(failure: &'a Failure) -> Self {
        let asked = failure.retry_after_ms.map(Duration::from_millis);
        match Passing::of(failure) {
            Some(Passing::Limit) => {
                let (quotas, measure) =
                    failure.limit.as_ref().map_or((&[][..], None), |limit| (&limit.quotas, limit.measure));
                Self::Refused { quotas, measure, asked }
            }
            Some(Passing::Outage | Passing::Cut) => Self::Failed { asked },
            None => Self::Void,
        }
    }

    /// For an agent that calls its vendor by itself, of which only the end is seen.
    pub fn of_verdict(verdict: &Verdict) -> Self {
        let asked = verdict.asked_wait();
        match verdict.passing() {
            Some(Passing::Limit) => Self::Refused { quotas: &[], measure: None, asked },
            Some(Passing::Outage | Passing::Cut) => Self::Failed { asked },
            None if *verdict == Verdict::Relayed => Self::of_answer(&[], None),
            None => Self::Void,
        }
    }
}
