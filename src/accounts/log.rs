//! `accounts/<day>.jsonl`: a day's spending that no ledger holds. Lines are only added, and each is synced.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{RunId, Tally, Totals};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::{Accounts, AccountsLock};
use crate::store::{AtPath, Stored};

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Line {
    /// All that a run spent on that day. It replaces an earlier line of that run.
    Pruned {
        run_id: RunId,
        workflow: String,
        models: BTreeMap<ModelRef, Totals>,
    },
    /// On disk before a call outside any run is sent. Unless it is settled, it counts as spent.
    Held {
        purpose: String,
        model: ModelRef,
        nanousd: NanoUsd,
    },
    Settled {
        purpose: String,
        model: ModelRef,
        held_nanousd: NanoUsd,
        totals: Totals,
    },
}

impl Accounts {
    fn log_file(&self, day: Date) -> PathBuf {
        self.folder.join(format!("{day}.jsonl"))
    }

    pub(super) fn logged_days(&self) -> Stored<Vec<Date>> {
        match self.runs.system.list(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => Ok(names.at(&self.folder)?.filter_map(|name| name.strip_suffix(".jsonl")?.parse().ok()).collect()),
        }
    }

    /// The lines from `offset` on, and where they end. One that a crash tore was never acted on, and is passed over.
    pub(super) fn read_log(&self, day: Date, offset: u64) -> Stored<(Vec<Line>, u64)> {
        let bytes = self.read(&self.log_file(day), offset)?;
        let lines = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok((lines.collect(), offset + bytes.len() as u64))
    }

    pub(super) fn add_to_log(&self, _: &AccountsLock, day: Date, lines: &[Line]) -> Stored<()> {
        let system = &self.runs.system;
        let file = self.log_file(day);
        // A line feed comes first, which ends any torn line.
        let text = String::from_iter(lines.iter().map(|line| format!("\n{}", serde_json::json!(line))));
        let mut log = system.open_log(&file).at(&file)?;
        log.append(text.as_bytes()).and_then(|()| log.sync()).at(&file)?;
        self.folder.ancestors().take(2).try_for_each(|folder| system.sync_folder(folder)).at(&self.folder)
    }

    /// Keeps what these runs spent, so that they can be deleted. This blocks.
    pub fn keep<'a>(&self, runs: impl Iterator<Item = (&'a RunId, &'a Tally)>) -> Stored<()> {
        let mut by_day = BTreeMap::<Date, Vec<Line>>::new();
        for (run_id, tally) in runs {
            for (day, models) in tally.spending(false) {
                let line = Line::Pruned { run_id: run_id.clone(), workflow: tally.graph.clone(), models };
                by_day.entry(day).or_default().push(line);
            }
        }
        by_day.iter().try_for_each(|(day, lines)| self.add_to_log(&self.lock()?, *day, lines))
    }
}
