//! Paid calls that are no part of a run. Each is reserved and recorded as a run's calls are.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::run::{CallEnd, CallStart, CapOwner, Totals, Verdict};
use atlas_core::step::budget::{self, Grant, Need};
use atlas_provider_sdk::Billing;
use jiff::civil::Date;

use super::log::Line;
use super::{Accounts, DailyCap};
use crate::blocking::OffThread;
use crate::error::{Error, Result};

/// How often a call that waits for other processes' reservations looks again.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Purpose {
    Embeddings,
    Probes,
}

pub struct Spender {
    accounts: Accounts,
    cap: Option<DailyCap>,
    purpose: Purpose,
}

impl Purpose {
    /// It stands where a workflow's name would.
    fn name(self) -> String {
        match self {
            Self::Embeddings => "(embeddings)",
            Self::Probes => "(probes)",
        }
        .to_owned()
    }
}

impl Spender {
    pub fn new(accounts: Accounts, daily_cap: Option<NanoUsd>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { cap: daily_cap.map(|amount| DailyCap::new(accounts.clone(), amount)), accounts, purpose })
    }

    /// Makes `call` once the most that it can cost is held, and then records what `billing` makes of its result.
    pub async fn pay_for<T>(
        self: &Arc<Self>,
        binding: &Binding,
        (input_bytes, output_tokens): (u64, u32),
        call: impl Future<Output = T>,
        billing: impl FnOnce(&T) -> Billing,
    ) -> Result<T> {
        let reserved_nanousd = binding.price.map(|price| budget::reservation(&price, input_bytes, output_tokens));
        if reserved_nanousd == Some(NanoUsd::ZERO) {
            return Ok(call.await);
        }
        let start = CallStart { reserved_nanousd, ..CallStart::of(&binding.model) };
        let day = loop {
            let start = start.clone();
            match self.blocking(move |spender| spender.hold(&start)).await? {
                Some(day) => break day,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        };
        let result = call.await;
        let mut totals = Totals::default();
        totals.settle(&start, &CallEnd::billed(Verdict::Relayed, billing(&result), binding, &start, 0));
        let held_nanousd = reserved_nanousd.unwrap_or_default();
        let line = Line::Settled { purpose: self.purpose.name(), model: start.model, held_nanousd, totals };
        // If this fails the reservation stands, which can only overstate. The result is paid for, and is kept.
        let _ = self.blocking(move |Self { accounts, .. }| accounts.add_to_log(&accounts.lock()?, day, &[line])).await;
        Ok(result)
    }

    /// The day that it is held against. `None` if it must wait. This blocks.
    fn hold(&self, CallStart { model, reserved_nanousd, .. }: &CallStart) -> Result<Option<Date>> {
        let nanousd = reserved_nanousd.unwrap_or_default();
        let line = [Line::Held { purpose: self.purpose.name(), model: model.clone(), nanousd }];
        let Some(cap) = &self.cap else {
            let day = self.accounts.today();
            self.accounts.add_to_log(&self.accounts.lock()?, day, &line)?;
            return Ok(Some(day));
        };
        if reserved_nanousd.is_none() {
            let message = format!("{model} has no price, so {} cannot be kept", CapOwner::Day);
            return Err(Error::new(Code::PriceUnknown, message, "Give it a price in pricing.json."));
        }
        let turn = cap.take_turn()?;
        let budgets = [turn.budget()];
        match budget::grant(Need::Exactly(nanousd), &budgets) {
            Grant::Now(_) => {
                self.accounts.add_to_log(&turn.book.lock, turn.book.day(), &line)?;
                Ok(Some(turn.book.day()))
            }
            Grant::Later => Ok(None),
            Grant::Never => {
                let failure = budget::over_budget(model, 0, nanousd, &budgets);
                Err(Error::new(Code::BudgetExceeded, &failure.reason, failure.repair() + "."))
            }
        }
    }
}
