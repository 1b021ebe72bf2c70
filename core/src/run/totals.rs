//! Adding up calls, and deciding whether one more fits under the cap.

use serde::{Deserialize, Serialize};

use super::{CallEnd, CallStart, Cost};
use crate::money::NanoUsd;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// From reported usage.
    pub known: NanoUsd,
    /// `known`, and the upper bound of every finished call that reported none.
    pub accounted: NanoUsd,
    /// Finished calls whose true cost is not known.
    pub unknown_count: u64,
    /// Held for calls in flight.
    pub reserved: NanoUsd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Now,
    /// Open reservations may yet settle for less.
    Later,
    Never,
}

impl Totals {
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            known: self.known + other.known,
            accounted: self.accounted + other.accounted,
            unknown_count: self.unknown_count + other.unknown_count,
            reserved: self.reserved + other.reserved,
        }
    }

    pub fn open(&mut self, start: &CallStart) {
        self.calls += 1;
        self.reserved += start.reserved_nanousd.unwrap_or_default();
    }

    /// Undoes `open`.
    pub fn withdraw(&mut self, start: &CallStart) {
        self.calls = self.calls.saturating_sub(1);
        self.reserved = self.reserved.saturating_sub(start.reserved_nanousd.unwrap_or_default());
    }

    pub fn settle(&mut self, start: &CallStart, end: &CallEnd) {
        self.reserved = self.reserved.saturating_sub(start.reserved_nanousd.unwrap_or_default());
        let usage = end.usage.unwrap_or_default();
        self.input_tokens = self.input_tokens.saturating_add(usage.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(usage.output_tokens);
        self.accounted += end.cost.accounted().unwrap_or_default();
        match end.cost {
            Cost::Known(amount) => self.known += amount,
            Cost::UpperBound(_) | Cost::Unpriced => self.unknown_count += 1,
        }
    }

    /// The true cost, if every call's is known.
    pub fn cost(&self) -> Option<NanoUsd> {
        (self.unknown_count == 0).then_some(self.known)
    }

    /// What is neither spent nor held.
    pub fn room(&self, cap: NanoUsd) -> NanoUsd {
        cap.saturating_sub(self.accounted + self.reserved)
    }

    pub fn fit(&self, wanted: NanoUsd, cap: NanoUsd) -> Fit {
        if self.accounted + self.reserved + wanted <= cap {
            Fit::Now
        } else if self.accounted + wanted <= cap {
            Fit::Later
        } else {
            Fit::Never
        }
    }
}
