//! `accounts/today.json`: what each run has spent today, and what it holds.
//!
//! A reservation is in the book before it is in its ledger, so that no two processes are granted the same money. The
//! book is never synced. A power cut ends every process, and each new one first checks the book against the ledgers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use atlas_core::money::NanoUsd;
use atlas_core::run::{RunId, Tally, Totals};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::log::Line;
use super::{Accounts, AccountsLock, just_before};
use crate::store::{AtPath, RunFolder, StoreError, Stored};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Book {
    day: Date,
    runs: BTreeMap<RunId, Standing>,
    /// Of the calls outside any run, as far as the day's log has been read.
    outside: NanoUsd,
    log_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub spent: NanoUsd,
    pub held: NanoUsd,
    /// The size of the ledger that it was read from. `None` while a writer may be ahead of the ledger.
    ledger_bytes: Option<u64>,
}

/// The book as it stands, with the lock.
pub(super) struct OpenBook<'a> {
    accounts: &'a Accounts,
    pub lock: AccountsLock,
    book: Book,
    saved: Option<Book>,
}

impl Standing {
    /// A call that is still open is held against every day, whenever it began.
    pub fn of(tally: &Tally, day: Date, has_writer: bool) -> Self {
        let spending = tally.spending(has_writer);
        let spent = spending.get(&day).into_iter().flatten().map(|(_, totals)| totals.accounted).sum();
        Self { spent, held: tally.totals(has_writer).reserved, ledger_bytes: None }
    }
}

impl Accounts {
    fn book_file(&self) -> PathBuf {
        self.folder.join("today.json")
    }

    /// `is_checked` says that the caller has opened it before, and so held it to the ledgers. This blocks.
    pub(super) fn open_book(&self, is_checked: bool) -> Stored<OpenBook<'_>> {
        let lock = self.lock()?;
        let saved: Option<Book> = serde_json::from_slice(&self.read(&self.book_file(), 0)?).ok();
        let mut open = OpenBook { accounts: self, lock, book: saved.clone().unwrap_or_default(), saved };
        let today = self.today();
        let needs_check = !is_checked || open.book.day != today;
        if open.book.day != today {
            open.book.day = today;
            open.book.runs.retain(|_, standing| standing.ledger_bytes.is_none());
            open.book.runs.values_mut().for_each(|standing| standing.spent = NanoUsd::ZERO);
        }
        if needs_check {
            (open.book.outside, open.book.log_bytes) = (NanoUsd::ZERO, 0);
        }
        open.read_log()?;
        if needs_check {
            let is_of_today = |folder: &RunFolder| folder.ledger().may_have_changed_since(just_before(today));
            self.runs
                .all()?
                .iter()
                .filter(|folder| is_of_today(folder))
                .try_for_each(|folder| open.read_run(folder))?;
        }
        open.close_finished()?;
        Ok(open)
    }
}

impl OpenBook<'_> {
    pub fn day(&self) -> Date {
        self.book.day
    }

    /// Of the whole home.
    pub fn totals(&self) -> Totals {
        let runs = || self.book.runs.values();
        let accounted = self.book.outside + runs().map(|run| run.spent).sum();
        Totals { accounted, reserved: runs().map(|run| run.held).sum(), ..Totals::default() }
    }

    /// For a run's own writer.
    pub fn enter(&mut self, run: &RunId, standing: Standing) {
        self.book.runs.insert(run.clone(), standing);
    }

    pub fn save(&self) -> Stored<()> {
        if self.saved.as_ref() == Some(&self.book) {
            return Ok(());
        }
        let file = self.accounts.book_file();
        self.accounts.runs.system.replace(&file, serde_json::json!(self.book).to_string().as_bytes()).at(&file)
    }

    fn read_log(&mut self) -> Stored<()> {
        let book = &mut self.book;
        let (lines, end) = self.accounts.read_log(book.day, book.log_bytes)?;
        book.log_bytes = end;
        for line in lines {
            match line {
                Line::Held { nanousd, .. } => book.outside += nanousd,
                Line::Settled { held_nanousd, totals, .. } => {
                    book.outside = book.outside.saturating_sub(held_nanousd) + totals.accounted;
                }
                Line::Pruned { run_id, models, .. } => {
                    let standing = book.runs.entry(run_id).or_default();
                    standing.spent = standing.spent.max(models.values().map(|totals| totals.accounted).sum());
                }
            }
        }
        Ok(())
    }

    /// Once a writer has gone, its ledger has the last word.
    fn close_finished(&mut self) -> Stored<()> {
        let open = self.book.runs.iter().filter(|(_, standing)| standing.ledger_bytes.is_none());
        for folder in Vec::from_iter(open.map(|(id, _)| self.accounts.runs.folder(id.clone()))) {
            if !folder.has_writer()? {
                self.read_run(&folder)?;
            }
        }
        Ok(())
    }

    fn read_run(&mut self, folder: &RunFolder) -> Stored<()> {
        let known = self.book.runs.get(&folder.id).copied().unwrap_or_default();
        let bytes = folder.ledger().size().unwrap_or(0);
        if known.ledger_bytes == Some(bytes) {
            return Ok(());
        }
        let has_writer = folder.has_writer();
        let standing = match folder.tally() {
            Ok(tally) if has_writer? => {
                let read = Standing::of(&tally, self.book.day, true);
                Standing { spent: read.spent.max(known.spent), held: read.held.max(known.held), ledger_bytes: None }
            }
            Ok(tally) => Standing { ledger_bytes: Some(bytes), ..Standing::of(&tally, self.book.day, false) },
            Err(error @ StoreError::Io { .. }) if folder.absence().is_none() => return Err(error),
            // It was deleted or damaged, so what is known of it stands.
            Err(_) => Standing { spent: known.spent + known.held, held: NanoUsd::ZERO, ledger_bytes: Some(bytes) },
        };
        self.enter(&folder.id, standing);
        Ok(())
    }
}
