//! The daily cap, as one spender keeps to it.

use std::sync::atomic::{AtomicBool, Ordering};

use atlas_core::money::NanoUsd;
use atlas_core::run::{CapOwner, RunId, Tally};
use atlas_core::step::budget::Budget;

use super::Accounts;
use super::book::{OpenBook, Standing};
use crate::store::Stored;

pub struct DailyCap {
    accounts: Accounts,
    amount: NanoUsd,
    has_checked_book: AtomicBool,
}

/// A run's turn at the book. No other process reserves until it is dropped.
pub struct Turn<'a> {
    amount: NanoUsd,
    pub(super) book: OpenBook<'a>,
}

impl DailyCap {
    pub fn new(accounts: Accounts, amount: NanoUsd) -> Self {
        Self { accounts, amount, has_checked_book: AtomicBool::new(false) }
    }

    /// This blocks.
    pub fn take_turn(&self) -> Stored<Turn<'_>> {
        let book = self.accounts.open_book(self.has_checked_book.load(Ordering::Acquire))?;
        book.save()?;
        self.has_checked_book.store(true, Ordering::Release);
        Ok(Turn { amount: self.amount, book })
    }
}

impl Turn<'_> {
    pub fn budget(&self) -> Budget {
        Budget { cap: self.amount, totals: self.book.totals(), owner: CapOwner::Day }
    }

    /// Says how the writer's own run stands, with `more` that it is about to reserve.
    pub fn enter(&mut self, run: &RunId, tally: &Tally, more: NanoUsd) {
        let mut standing = Standing::of(tally, self.book.day(), true);
        standing.held += more;
        self.book.enter(run, standing);
    }

    /// Until this, other processes see nothing that was entered.
    pub fn save(&self) -> Stored<()> {
        self.book.save()
    }
}
