//! Deleting old runs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use atlas_core::run::{RunId, Tally};
use serde::Serialize;

use super::Engine;
use crate::error::Result;
use crate::store::RunFolder;

/// A finished run is deleted only if neither rule keeps it.
pub struct Retention {
    pub younger_than: Duration,
    pub newest: usize,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Pruned {
    pub dry_run: bool,
    pub deleted: Vec<RunId>,
    /// Old enough, but an unfinished run may yet take results from them.
    pub kept_for_reuse: Vec<RunId>,
}

impl Engine {
    /// Unfinished runs, damaged ones and those of the Python Atlas are never touched. This blocks.
    pub fn prune(&self, retention: &Retention) -> Result<Pruned> {
        let tallied = self.runs.all()?.into_iter().filter_map(|folder| Some((folder.tally().ok()?, folder)));
        let mut finished: Vec<(Tally, RunFolder)> = tallied.filter(|(tally, _)| tally.has_ended()).collect();
        // An id is in local time, which can go back.
        finished.sort_by_key(|(tally, _)| Reverse(tally.started));
        let finished_ids: BTreeSet<RunId> = finished.iter().map(|(_, folder)| folder.id.clone()).collect();

        // From here on no run can start, so none can come to need one that is about to go.
        let lock = self.runs.lock()?;
        let mut needed = BTreeSet::new();
        for folder in self.runs.all()?.into_iter().filter(|folder| !finished_ids.contains(&folder.id)) {
            match folder.reader().and_then(|reader| folder.plan(&reader.state)) {
                Ok(plan) => needed.extend(plan.reuse.runs),
                Err(_) if !retention.dry_run => self.runs.sweep(&lock, &folder),
                Err(_) => {}
            }
        }
        let now = self.runs.system.now();
        let is_old =
            |ended| Duration::try_from(now.duration_since(ended)).is_ok_and(|age| age >= retention.younger_than);
        let mut pruned = Pruned { dry_run: retention.dry_run, deleted: Vec::new(), kept_for_reuse: Vec::new() };
        for (_, folder) in finished.into_iter().skip(retention.newest).filter(|(tally, _)| is_old(tally.updated)) {
            if needed.contains(folder.id.as_str()) {
                pruned.kept_for_reuse.push(folder.id);
            } else if retention.dry_run || folder.remove_ledger()? {
                pruned.deleted.push(folder.id);
            }
        }
        drop(lock);
        for id in pruned.deleted.iter().filter(|_| !retention.dry_run) {
            self.runs.folder(id.clone()).remove()?;
        }
        Ok(pruned)
    }
}
