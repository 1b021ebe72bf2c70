//! How much a call must reserve, and whether the caps over it have room.

use crate::model::ModelRef;
use crate::money::{NanoUsd, Price};
use crate::run::{CapOwner, FailedCode, Fit, RunFailure, Totals};

/// Room for what a server wraps around our messages: roles, templates, a default system prompt.
const OVERHEAD_TOKENS: u64 = 256;
/// From here on the input, and not the cap, may be what is wrong.
const INPUT_BYTES_NOTABLE: u64 = 100_000;
/// With less than this left, nothing that settles its own cost is started.
const SHARE_MIN: NanoUsd = NanoUsd(1_000_000);
const MILLIONTH: NanoUsd = NanoUsd(1000);
/// A smaller share would only be used up half way, so an agent waits for this much if the cap still holds it.
const SHARE_USEFUL: NanoUsd = NanoUsd(1_000_000_000);

/// One cap over a step, with what counts against it.
pub struct Budget {
    pub cap: NanoUsd,
    pub totals: Totals,
    pub owner: CapOwner,
}

/// What a call asks to reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Its model has no price. A plan with such a model has no cap.
    Unpriced,
    Exactly(NanoUsd),
    /// An agent's call, whose output cap can be lowered to what is left.
    Between {
        least: NanoUsd,
        most: NanoUsd,
    },
    /// An agent that keeps to a budget by itself. It shares what is left with this many steps, itself included.
    Share {
        claimants: u32,
    },
    /// An agent on a worker. Some of the cap is kept back, since all that it holds is lost if its worker is.
    Allotment {
        claimants: u32,
        /// With less, it would soon have to stop for more.
        useful: NanoUsd,
        /// What it asked for when its last allotment ran out.
        asked: NanoUsd,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The amount is `None` for a model with no price.
    Now(Option<NanoUsd>),
    /// Open reservations may yet settle for less.
    Later,
    Never,
}

impl Need {
    pub fn least(self) -> NanoUsd {
        match self {
            Self::Unpriced => NanoUsd::ZERO,
            Self::Exactly(least) | Self::Between { least, .. } => least,
            Self::Share { .. } | Self::Allotment { .. } => SHARE_MIN,
        }
    }
}

pub fn grant(need: Need, budgets: &[Budget]) -> Grant {
    let fit = |amount| budgets.iter().map(|budget| budget.totals.fit(amount, budget.cap)).max().unwrap_or(Fit::Now);
    if fit(need.least()) == Fit::Never {
        return Grant::Never;
    }
    let tightest = |left: fn(&Budget) -> NanoUsd| budgets.iter().map(left).min().unwrap_or(NanoUsd(u64::MAX));
    let unspent = tightest(|budget| budget.cap.saturating_sub(budget.totals.accounted));
    let share_among = |count: u32| NanoUsd(tightest(|budget| budget.totals.room(budget.cap)).0 / u64::from(count));
    let amount = match need {
        Need::Unpriced => return Grant::Now(None),
        Need::Exactly(amount) => amount,
        Need::Between { most, .. } => most.min(unspent),
        Need::Share { claimants } => in_millionths(share_among(claimants.max(1)).max(SHARE_USEFUL.min(unspent))),
        Need::Allotment { claimants, useful, asked } => {
            let least = useful.min(NanoUsd(unspent.0 / 2)).max(asked.min(unspent)).max(SHARE_MIN);
            in_millionths(share_among(claimants.max(1) + 1).max(least))
        }
    };
    if fit(amount) == Fit::Now { Grant::Now(Some(amount)) } else { Grant::Later }
}

/// Whether an allotment could ever be large enough for a call of this much.
pub fn can_allot(call: NanoUsd, budgets: &[Budget]) -> bool {
    grant(Need::Exactly(call.max(SHARE_MIN) + MILLIONTH), budgets) != Grant::Never
}

/// An agent is told its budget in millionths of a dollar, and must not be told more than it holds.
fn in_millionths(amount: NanoUsd) -> NanoUsd {
    NanoUsd(amount.0 - amount.0 % MILLIONTH.0)
}

/// The failure of a call that no wait could make room for.
pub fn over_budget(model: &ModelRef, input_bytes: u64, wanted: NanoUsd, budgets: &[Budget]) -> RunFailure {
    let mut reason = format!("a call to {model}");
    if input_bytes >= INPUT_BYTES_NOTABLE {
        reason += &format!(" with {} kB of input", input_bytes / 1000);
    }
    reason += &format!(" could cost {wanted}");
    let tightest = budgets.iter().min_by_key(|budget| budget.cap.saturating_sub(budget.totals.accounted));
    if let Some(Budget { cap, totals, owner }) = tightest {
        reason += &format!(", and {} is spent of a cap of {cap}, set by {owner}", totals.accounted);
        if totals.reserved > NanoUsd::ZERO {
            reason += ". Calls in flight will add to that";
        }
    }
    RunFailure {
        cap_owner: tightest.map(|budget| budget.owner.clone().into()),
        ..RunFailure::new(FailedCode::BudgetExceeded, reason)
    }
}

/// The most that a call can cost: no tokeniser makes more than a token of a byte.
pub fn reservation(price: &Price, request_bytes: u64, output_cap: u32) -> NanoUsd {
    price.bound(request_bytes.saturating_add(OVERHEAD_TOKENS), output_cap.into())
}

/// The largest output cap, up to `wanted`, whose reservation fits in `room`. Zero if none does.
pub fn affordable_tokens(price: &Price, request_bytes: u64, wanted: u32, room: NanoUsd) -> u32 {
    let bits = (0..u32::BITS).rev().map(|bit| 1 << bit);
    bits.fold(0, |tokens, bit| {
        let more = tokens | bit;
        if more <= wanted && reservation(price, request_bytes, more) <= room { more } else { tokens }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::NanoUsd;
    use crate::money::Price;
    use crate::run::CapOwner;
    use crate::run::Totals;
    use crate::workflow::CapSource;

    #[test]
    fn the_output_cap_is_lowered_to_exactly_what_the_room_pays_for() {
        let per_token = |nanousd: u64| NanoUsd(nanousd * 1_000_000);
        let price = Price { input: per_token(1), output: per_token(10), ..Price::default() };
        let affordable = |room| affordable_tokens(&price, 744, 500, NanoUsd(room));
        assert_eq!([999, 1009, 1010, 3345, 6000, u64::MAX].map(affordable), [0, 0, 1, 234, 500, 500]);
    }

    #[test]
    fn a_need_is_granted_waits_or_is_refused_by_what_is_spent_and_what_is_held() {
        let cents = |count: u64| NanoUsd(count * 10_000_000);
        let now = |count| Grant::Now(Some(cents(count)));
        let between = Need::Between { least: cents(10), most: cents(300) };
        let allotment =
            |claimants, useful, asked| Need::Allotment { claimants, useful: cents(useful), asked: cents(asked) };
        // The cap is $4 throughout.
        let cases = [
            (0, 0, Need::Exactly(cents(400)), now(400)),
            (0, 1, Need::Exactly(cents(400)), Grant::Later),
            (0, 1, Need::Exactly(cents(401)), Grant::Never),
            (1, 100, Need::Exactly(cents(400)), Grant::Never),
            (0, 100, between, now(300)),
            (200, 0, between, now(200)),
            (200, 50, between, Grant::Later),
            (395, 5, between, Grant::Never),
            (0, 0, Need::Share { claimants: 1 }, now(400)),
            (0, 100, Need::Share { claimants: 2 }, now(150)),
            (0, 0, Need::Share { claimants: 50 }, now(100)),
            (0, 350, Need::Share { claimants: 1 }, Grant::Later),
            (350, 0, Need::Share { claimants: 3 }, now(50)),
            (400, 0, Need::Share { claimants: 1 }, Grant::Never),
            (0, 0, allotment(1, 10, 0), now(200)),
            (0, 100, allotment(9, 10, 0), now(30)),
            (0, 100, allotment(9, 50, 0), now(50)),
            (0, 0, allotment(9, 900, 0), now(200)),
            (100, 0, allotment(9, 10, 900), now(300)),
            (100, 1, allotment(9, 10, 900), Grant::Later),
            (400, 0, allotment(1, 10, 0), Grant::Never),
        ];
        for (spent, held, need, expected) in cases {
            let totals = Totals { accounted: cents(spent), reserved: cents(held), ..Totals::default() };
            let budget = Budget { cap: cents(400), totals, owner: CapOwner::Run(CapSource::Call) };
            assert_eq!(grant(need, &[budget]), expected, "{need:?} with {spent} spent and {held} held");
        }
    }
}
