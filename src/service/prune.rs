//! Deleting old runs.

use std::collections::BTreeSet;
use std::time::Duration;

use atlas_core::run::RunId;
use serde::Serialize;

use super::{Result, Service};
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

impl Service {
    /// Unfinished runs, damaged ones and those of the Python Atlas are never touched.
    pub fn prune(&self, retention: &Retention) -> Result<Pruned> {
        let (mut finished, mut needed) = (Vec::new(), BTreeSet::new());
        for folder in RunFolder::all(&self.home.runs_dir())? {
            match folder.read() {
                Ok((state, _)) if state.ending.is_some() => finished.push((folder, state.updated)),
                Ok((state, _)) => needed.extend(folder.plan(&state).into_iter().flat_map(|plan| plan.reuse.runs)),
                Err(_) => {}
            }
        }
        let now = jiff::Timestamp::now();
        let is_old =
            |ended| Duration::try_from(now.duration_since(ended)).is_ok_and(|age| age >= retention.younger_than);
        let mut pruned = Pruned { dry_run: retention.dry_run, deleted: Vec::new(), kept_for_reuse: Vec::new() };
        for (folder, _) in finished.into_iter().skip(retention.newest).filter(|(_, ended)| is_old(*ended)) {
            if needed.contains(folder.id.as_str()) {
                pruned.kept_for_reuse.push(folder.id);
            } else if retention.dry_run || folder.delete()? {
                pruned.deleted.push(folder.id);
            }
        }
        Ok(pruned)
    }
}
