//! Telling the owner that a run needs them, is waiting, or has ended.
//!
//! What is due is read from a run's ledger, so a crash loses nothing. A process of its own sends it, so a slow or broken
//! receiver holds nothing up. A file in `notices/` marks each run that may have something left to tell.

mod notice;
mod send;
mod watch;

pub use send::{Delivery, deliver, deliver_refusal, deliver_test};
pub use watch::{NOTIFY, Notifier};

use std::path::PathBuf;

use atlas_core::run::RunId;

use crate::config::Home;

fn marks_dir(home: &Home) -> PathBuf {
    home.root().join("notices")
}

/// It holds why the last try failed, or nothing.
fn mark_of(home: &Home, run: &RunId) -> PathBuf {
    marks_dir(home).join(run.as_str())
}

fn marked_runs(home: &Home) -> Vec<RunId> {
    let entries = std::fs::read_dir(marks_dir(home)).into_iter().flatten().flatten();
    let mut runs = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    runs.sort();
    runs
}

pub fn last_fault(home: &Home) -> Option<String> {
    let faults = marked_runs(home).into_iter().filter_map(|run| std::fs::read_to_string(mark_of(home, &run)).ok());
    faults.rev().find(|fault| !fault.is_empty())
}
