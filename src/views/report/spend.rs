//! What some calls cost, in words that claim no more than is known.

use std::fmt;

use atlas_core::money::NanoUsd;
use atlas_core::run::{Call, Cost, Totals};

use super::html::count;

#[derive(Clone, Copy, Default)]
pub struct Spend {
    pub totals: Totals,
    /// Calls that are counted at the most they can have cost.
    pub bounded: u64,
    pub unpriced: u64,
}

impl Spend {
    pub fn of<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut spend = Self::default();
        calls.into_iter().for_each(|call| spend.add(call));
        spend
    }

    pub fn add(&mut self, call: &Call) {
        self.totals = self.totals.plus(Totals::of([call]));
        match call.end.as_ref().map(|end| end.cost) {
            Some(Cost::UpperBound(_)) => self.bounded += 1,
            Some(Cost::Unpriced) => self.unpriced += 1,
            Some(Cost::Known(_)) | None => {}
        }
    }
}

impl fmt::Display for Spend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = if self.bounded > 0 { "at most " } else { "" };
        let amount = format!("{bound}{}", dollars(self.totals.accounted));
        match self.unpriced {
            0 => formatter.write_str(&amount),
            _ if self.totals.accounted == NanoUsd::ZERO => formatter.write_str("not priced"),
            unpriced => write!(formatter, "{amount} plus {}", count(unpriced, "unpriced call")),
        }
    }
}

/// To the cent, or to two figures if that says more.
pub fn dollars(amount: NanoUsd) -> String {
    let zeros = 9usize.saturating_sub(amount.0.to_string().len());
    let rounded = format!("{:.*}", zeros + 2, amount.usd());
    NanoUsd::from_usd(rounded.parse().unwrap_or_default()).unwrap_or(amount).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_short_and_never_rounded_to_nothing() {
        let amounts = [0, 1, 187_654, 34_567_891, 456_789_000, 5_000_000_000, 12_345_678_901];
        let shown = amounts.map(|nanos| dollars(NanoUsd(nanos)));
        assert_eq!(shown, ["$0.00", "$0.000000001", "$0.00019", "$0.035", "$0.46", "$5.00", "$12.35"]);
    }
}
