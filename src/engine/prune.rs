//! Deleting old runs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use atlas_core::run::{RunId, Tally};
use serde::Serialize;

use super::Engine;
use crate::accounts::Accounts;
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

struct Finished {
    folder: RunFolder,
    tally: Tally,
    /// Of its ledger, before the tally was read. A retry would add to it.
    bytes: u64,
}

impl Engine {
    /// Unfinished runs, damaged ones and those of the Python Atlas are never touched. This blocks.
    pub fn prune(&self, retention: &Retention) -> Result<Pruned> {
        let read = |folder: RunFolder| {
            Some(Finished { bytes: folder.ledger().size().ok()?, tally: folder.tally().ok()?, folder })
        };
        let mut finished =
            Vec::from_iter(self.runs.all()?.into_iter().filter_map(read).filter(|run| run.tally.has_ended()));
        // An id is in local time, which can go back.
        finished.sort_by_key(|run| Reverse(run.tally.started));
        let finished_ids: BTreeSet<RunId> = finished.iter().map(|run| run.folder.id.clone()).collect();

        // From here on no run can start, so none can come to need one that is about to go.
        let lock = self.runs.lock()?;
        let mut needed = BTreeSet::new();
        for folder in self.runs.all()?.into_iter().filter(|folder| !finished_ids.contains(&folder.id)) {
            match folder.first_plan() {
                Ok(plan) => needed.extend(plan.reuse.runs),
                Err(_) if !retention.dry_run => self.runs.sweep(&lock, &folder),
                Err(_) => {}
            }
        }
        let now = self.runs.system.now();
        let is_old =
            |ended| Duration::try_from(now.duration_since(ended)).is_ok_and(|age| age >= retention.younger_than);
        let old = finished.into_iter().skip(retention.newest).filter(|run| is_old(run.tally.updated));
        let (kept, unwanted): (Vec<_>, Vec<_>) = old.partition(|run| needed.contains(run.folder.id.as_str()));
        let kept_for_reuse = kept.into_iter().map(|run| run.folder.id).collect();
        let mut pruned = Pruned { dry_run: retention.dry_run, deleted: Vec::new(), kept_for_reuse };
        if !retention.dry_run {
            Accounts::new(self.runs.clone()).keep(unwanted.iter().map(|run| (&run.folder.id, &run.tally)))?;
        }
        for Finished { folder, bytes, .. } in unwanted {
            if retention.dry_run || folder.remove_ledger(bytes)? {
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
