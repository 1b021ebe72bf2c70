//! Money, in whole billionths of a US dollar. Floats appear only where people read or write it.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use atlas_provider_sdk::{LongInput, Rates, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NANOS_PER_USD: u64 = 1_000_000_000;
const TOKENS_PER_RATE: u128 = 1_000_000;

/// Arithmetic saturates, so an absurd report from a vendor can only overstate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NanoUsd(pub u64);

impl NanoUsd {
    pub const ZERO: Self = Self(0);

    /// `None` for a negative or non-finite amount.
    pub fn from_usd(usd: f64) -> Option<Self> {
        (usd.is_finite() && usd >= 0.0).then(|| Self((usd * NANOS_PER_USD as f64).round() as u64))
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / NANOS_PER_USD as f64
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for NanoUsd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for NanoUsd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for NanoUsd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// Exact, with at least two decimals: `$0.00019`, `$5.00`.
impl fmt::Display for NanoUsd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % NANOS_PER_USD);
        write!(formatter, "${}.{:0<2}", self.0 / NANOS_PER_USD, fraction.trim_end_matches('0'))
    }
}

/// What a model charges: a rate per million tokens of each kind, and a fee per call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Price {
    pub input: NanoUsd,
    pub cached_input: NanoUsd,
    pub cache_write: NanoUsd,
    pub output: NanoUsd,
    pub per_call: NanoUsd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_input: Option<LongInput>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub off_peak_percent: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_percent: Option<u16>,
}

impl Price {
    /// `None` if a rate is unknown.
    pub fn of(rates: Rates) -> Option<Self> {
        let rate = |usd: Option<f64>, default: Option<NanoUsd>| usd.map_or(default, NanoUsd::from_usd);
        let fee_only = rates.per_call_usd.is_some() && rates.input_per_m.is_none() && rates.output_per_m.is_none();
        let unstated = fee_only.then_some(NanoUsd::ZERO);
        let input = rate(rates.input_per_m, unstated)?;
        Some(Self {
            input,
            output: rate(rates.output_per_m, unstated)?,
            cached_input: rate(rates.cached_input_per_m, Some(input))?,
            cache_write: rate(rates.cache_write_per_m, Some(input))?,
            per_call: rate(rates.per_call_usd, Some(NanoUsd::ZERO))?,
            long_input: rates.long_input,
            off_peak_percent: rates.off_peak_percent,
            batch_percent: None,
        })
    }

    pub fn cost(&self, usage: &Usage) -> NanoUsd {
        let off_peak = self.off_peak_percent.filter(|_| usage.off_peak).map_or(100, |percent| percent.min(100));
        let rates = if usage.batched { self.in_batch() } else { *self };
        let rates = rates.for_input(usage.input_tokens).scaled(off_peak, off_peak);
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - cached);
        self.charge(&[
            (usage.input_tokens - cached - written, rates.input),
            (cached, rates.cached_input),
            (written, rates.cache_write),
            (usage.output_tokens, rates.output),
        ])
    }

    /// What the call would have cost with no cache, batch or cheap hour.
    pub fn list_cost(&self, usage: &Usage) -> NanoUsd {
        self.cost(&Usage::new(usage.input_tokens, usage.output_tokens))
    }

    pub fn in_batch(&self) -> Self {
        let percent = self.batch_percent.unwrap_or(100).min(100);
        Self { batch_percent: None, ..self.scaled(percent, percent) }
    }

    /// The most that a call of up to this size can cost, at any hour and however the vendor's cache treats it.
    pub fn bound(&self, input_tokens: u64, output_tokens: u64) -> NanoUsd {
        let rates = self.for_input(input_tokens);
        let dearest_input = rates.input.max(rates.cached_input).max(rates.cache_write);
        self.charge(&[(input_tokens, dearest_input), (output_tokens, rates.output)])
    }

    fn for_input(&self, input_tokens: u64) -> Self {
        let long = self.long_input.filter(|long| input_tokens > long.above_tokens);
        // A longer input never gets cheaper rates, or `bound` would not hold for a shorter one.
        long.map_or(*self, |long| self.scaled(long.input_percent.max(100), long.output_percent.max(100)))
    }

    fn scaled(&self, input_percent: u16, output_percent: u16) -> Self {
        let scale = |rate: NanoUsd, percent: u16| {
            NanoUsd(u64::try_from((u128::from(rate.0) * u128::from(percent)).div_ceil(100)).unwrap_or(u64::MAX))
        };
        let [input, cached_input, cache_write] =
            [self.input, self.cached_input, self.cache_write].map(|rate| scale(rate, input_percent));
        Self { input, cached_input, cache_write, output: scale(self.output, output_percent), ..*self }
    }

    /// Rounds up, once per call.
    fn charge(&self, items: &[(u64, NanoUsd)]) -> NanoUsd {
        let scaled = items
            .iter()
            .fold(0u128, |sum, (tokens, rate)| sum.saturating_add(u128::from(*tokens) * u128::from(rate.0)));
        NanoUsd(u64::try_from(scaled.div_ceil(TOKENS_PER_RATE)).unwrap_or(u64::MAX)) + self.per_call
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(amount: f64) -> NanoUsd {
        NanoUsd::from_usd(amount).unwrap()
    }

    #[test]
    fn cached_tokens_are_charged_once_at_the_cache_rate() {
        let price = Price { input: usd(1.0), cached_input: usd(0.1), ..Price::default() };
        let mut usage = Usage::new(1000, 0);
        usage.cached_input_tokens = 900;
        assert_eq!(price.cost(&usage).to_string(), "$0.00019");
    }

    #[test]
    fn the_bound_covers_a_cache_write() {
        let price = Price { input: usd(1.0), cache_write: usd(1.25), per_call: usd(0.01), ..Price::default() };
        let mut usage = Usage::new(1000, 0);
        usage.cache_write_tokens = 1000;
        assert_eq!(price.cost(&usage), usd(0.01125));
        assert_eq!(price.bound(1000, 0), usd(0.01125));
    }

    #[test]
    fn a_long_input_raises_the_whole_call_and_off_peak_lowers_only_the_cost() {
        let long_input = Some(LongInput { above_tokens: 1000, input_percent: 200, output_percent: 150 });
        let price =
            Price { input: usd(1.0), output: usd(2.0), long_input, off_peak_percent: Some(50), ..Price::default() };
        assert_eq!(price.cost(&Usage::new(1000, 1000)), usd(0.003));
        let mut usage = Usage::new(2000, 1000);
        assert_eq!((price.cost(&usage), price.bound(2000, 1000)), (usd(0.007), usd(0.007)));
        usage.off_peak = true;
        assert_eq!(price.cost(&usage), usd(0.0035));
    }

    #[test]
    fn absurd_usage_saturates() {
        let price = Price { input: NanoUsd(u64::MAX), output: NanoUsd(u64::MAX), ..Price::default() };
        assert_eq!(price.cost(&Usage::new(u64::MAX, u64::MAX)), NanoUsd(u64::MAX));
    }

    #[test]
    fn a_fraction_of_a_nanodollar_rounds_up() {
        let price = Price { input: NanoUsd(1), ..Price::default() };
        assert_eq!(price.cost(&Usage::new(1, 0)), NanoUsd(1));
        assert_eq!(usd(5.0).to_string(), "$5.00");
    }
}
