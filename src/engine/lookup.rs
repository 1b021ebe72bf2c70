//! From the id that a caller typed to a run's folder.

use crate::error::{Error, Result};
use crate::store::{RunFolder, Runs};

pub fn run_folder(runs: &Runs, run_id: &str) -> Result<RunFolder> {
    let malformed = |reason| Error::argument(reason, "Copy the id from atlas_list_runs or `atlas runs`.");
    Ok(runs.folder(run_id.trim().parse().map_err(malformed)?))
}
