//! From the name that a caller typed to a run's folder.

use atlas_core::problem::Code;
use atlas_core::text::{self, quote};

use crate::error::{Error, Result};
use crate::store::{RunFolder, Runs, StoreError};

/// Stands for the newest run.
pub const LAST_RUN: &str = "last";

/// `name` is a run's id, the end of one, or `last`. A run that is not there is found out by whoever reads it.
pub fn run_folder(runs: &Runs, name: &str) -> Result<RunFolder> {
    let name = name.trim();
    let malformed = |reason| Error::argument(reason, "Copy the id from atlas_list_runs or `atlas runs`.");
    let named = runs.folder(name.trim_start_matches('-').parse().map_err(malformed)?);
    if named.absence().is_none() {
        return Ok(named);
    }
    let is_run = |folder: &RunFolder| !matches!(folder.reader(), Err(StoreError::NotFound(_) | StoreError::Foreign(_)));
    let all = runs.all()?.into_iter();
    if name == LAST_RUN {
        let none = || Error::new(Code::RunNotFound, "this home has no run yet", "Start one, or check --home.");
        return all.into_iter().find(is_run).ok_or_else(none);
    }
    let mut matching = Vec::from_iter(all.filter(|folder| folder.id.as_str().ends_with(name)).filter(is_run));
    if matching.len() > 1 {
        let ids = text::list(matching.iter().map(|folder| folder.id.as_str()));
        return Err(Error::argument(
            format!("several runs' ids end in {}: {ids}", quote(name)),
            "Give more of the id.",
        ));
    }
    Ok(matching.pop().unwrap_or(named))
}
