//! The rules for an agent's calls that hold wherever it runs: how many it may make, and what each must reserve.

use atlas_core::model::Binding;
use atlas_core::money::{NanoUsd, Price};
use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::AgentWork;
use atlas_core::step::budget::{self, Need};
use atlas_core::step::task::AgentLaunch;
use atlas_provider_sdk::Usage;

use super::gateway::AgentRequest;
use crate::config;

/// With less than this no turn is any use.
const OUTPUT_TOKENS_MIN: u32 = 256;

pub struct CallsLeft {
    count: u32,
    excess: String,
}

impl CallsLeft {
    pub fn of(work: &AgentWork) -> Self {
        // Where the agent counts its own turns, this only bounds its retries, and whatever else has found the token.
        if config::agent(work.kind).limits_its_turns() {
            let count = 4 * work.turns_max + 8;
            Self { count, excess: format!("it made {count} requests, far more than max_turns allows") }
        } else {
            Self { count: work.turns_max, excess: format!("it had not finished after {} turns", work.turns_max) }
        }
    }

    pub fn take(&mut self) -> Result<(), RunFailure> {
        self.count = self.count.checked_sub(1).ok_or_else(|| RunFailure::new(FailedCode::MaxTurns, &self.excess))?;
        Ok(())
    }
}

/// What one request could cost. Its output cap is lowered to what can be paid for, so that an agent can spend its
/// money to the end.
pub struct RequestCost {
    pub input_bytes: u64,
    wanted_tokens: u32,
    price: Option<Price>,
}

impl RequestCost {
    pub fn of(request: &AgentRequest, launch: &AgentLaunch) -> Self {
        let wanted_tokens = request.output_cap().unwrap_or(u32::MAX).clamp(1, launch.output_tokens_max.max(1));
        Self { input_bytes: request.bytes(), wanted_tokens, price: launch.binding.price }
    }

    fn with_output(&self, tokens: u32) -> NanoUsd {
        budget::reservation(&self.price.unwrap_or_default(), self.input_bytes, tokens)
    }

    pub fn most(&self) -> NanoUsd {
        self.with_output(self.wanted_tokens)
    }

    pub fn need(&self) -> Need {
        let least = self.with_output(self.wanted_tokens.min(OUTPUT_TOKENS_MIN));
        self.price.map_or(Need::Unpriced, |_| Need::Between { least, most: self.most() })
    }

    pub fn output_cap(&self, reserved: Option<NanoUsd>) -> u32 {
        let affordable =
            |(price, amount)| budget::affordable_tokens(&price, self.input_bytes, self.wanted_tokens, amount);
        self.price.zip(reserved).map_or(self.wanted_tokens, affordable)
    }

    /// Whether a reply was cut short for want of money.
    pub fn has_cut(&self, output_cap: u32, usage: Option<Usage>) -> bool {
        output_cap < self.wanted_tokens && usage.is_some_and(|usage| usage.output_tokens >= output_cap.into())
    }
}

/// The vendor's API reports no cost, as the program that this binding names would have.
pub fn with_cost(mut usage: Option<Usage>, binding: &Binding) -> Option<Usage> {
    if let Some((usage, price)) = usage.as_mut().zip(binding.price).filter(|_| binding.reports_cost) {
        usage.reported_nanousd = Some(price.cost(usage).0);
    }
    usage
}
