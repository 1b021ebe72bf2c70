//! Finding room under a run's cap.

use atlas_core::model::ModelRef;
use atlas_core::money::{NanoUsd, Price};
use atlas_core::run::{CallEnd, CallStart, Event, FailedCode, Fit, RunFailure, RunState, StepId, Totals};

use super::Step;
use crate::store::Stored;

/// Room for what a server wraps around our messages: roles, templates, a default system prompt.
const OVERHEAD_TOKENS: u64 = 256;
/// From here on the input, and not the cap, may be what is wrong.
const INPUT_BYTES_NOTABLE: u64 = 100_000;

/// In the reason of a failure, before the place where the cap can be raised.
pub const CAP_SET_BY: &str = ", set by ";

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

impl Step {
    /// Each cap over this step, with the totals that count against it and the sub-workflow that set it.
    fn budgets<'a>(&'a self, state: &'a RunState) -> impl Iterator<Item = (NanoUsd, Totals, Option<&'a StepId>)> {
        let inner = self.scope.caps().filter_map(|(step, cap)| Some((cap, state.group(step)?.totals, Some(step))));
        self.context.cap.map(|cap| (cap.nanousd, state.totals, None)).into_iter().chain(inner)
    }

    fn fit(&self, state: &RunState, wanted: NanoUsd) -> Fit {
        self.budgets(state).map(|(cap, totals, _)| totals.fit(wanted, cap)).max().unwrap_or(Fit::Now)
    }

    pub(super) fn room(&self) -> NanoUsd {
        self.context
            .journal
            .with_state(|state| self.budgets(state).map(|(cap, totals, _)| totals.room(cap)).min())
            .unwrap_or(NanoUsd(u64::MAX))
    }

    /// Records the call if its reservation fits now.
    pub(super) fn try_reserve(&self, start: &CallStart) -> Stored<bool> {
        let (wanted, event) = (
            start.reserved_nanousd.unwrap_or_default(),
            Event::CallStarted { step: self.id.clone(), start: start.clone() },
        );
        self.context.journal.append_if(|state| self.fit(state, wanted) == Fit::Now, event)
    }

    /// Waits while open reservations may yet make room, and returns whether there is room.
    pub(super) async fn wait_for_room(&self, wanted: NanoUsd) -> bool {
        loop {
            let settled = self.context.settled.notified();
            match self.context.journal.with_state(|state| self.fit(state, wanted)) {
                Fit::Later => settled.await,
                fit => return fit == Fit::Now,
            }
        }
    }

    pub(super) fn settle(&self, end: CallEnd) -> Stored<()> {
        self.context
            .journal
            .append(Event::CallFinished { step: self.id.clone(), end })
            .map(|()| self.context.settled.notify_waiters())
    }

    pub(super) fn over_budget(&self, model: &ModelRef, input_bytes: u64, wanted: NanoUsd) -> RunFailure {
        let size = if input_bytes >= INPUT_BYTES_NOTABLE {
            format!(" with {} kB of input", input_bytes / 1000)
        } else {
            String::new()
        };
        let tightest = self.context.journal.with_state(|state| {
            let (cap, totals, step) = self.budgets(state).min_by_key(|(cap, totals, _)| totals.room(*cap))?;
            let place = step.map_or_else(
                || Some(self.context.cap?.set_by.place().to_owned()),
                |step| Some(format!("guards.max_cost_usd of the workflow that {step} runs")),
            )?;
            Some(format!(", and {} is spent of a cap of {cap}{CAP_SET_BY}{place}", totals.accounted))
        });
        RunFailure::new(
            FailedCode::BudgetExceeded,
            format!("a call to {model}{size} could cost {wanted}{}", tightest.unwrap_or_default()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_cap_is_lowered_to_exactly_what_the_room_pays_for() {
        let per_token = |nanousd: u64| NanoUsd(nanousd * 1_000_000);
        let price = Price { input: per_token(1), output: per_token(10), ..Price::default() };
        let affordable = |room| affordable_tokens(&price, 744, 500, NanoUsd(room));
        assert_eq!([999, 1009, 1010, 3345, 6000, u64::MAX].map(affordable), [0, 0, 1, 234, 500, 500]);
    }
}
