//! Listing runs, in a time that does not depend on how large they are.

use atlas_core::run::{RunId, Status};
use atlas_core::text::non_blank;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use crate::error::{Error, Result};
use crate::store::{RunFolder, StoreError, Stored};

const PAGE_RUNS_DEFAULT: usize = 20;

const PAGE_RUNS_MAX: usize = 200;

#[derive(Default, Deserialize, JsonSchema)]
pub struct ListArgs {
    /// How many to return: 1 to 200, default 20.
    pub limit: Option<usize>,
    /// The next_cursor of the page before.
    pub cursor: Option<String>,
    /// Only runs with this status.
    pub status: Option<Status>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunList {
    /// Newest first.
    pub runs: Vec<RunEntry>,
    pub next_cursor: Option<RunId>,
    /// Runs on this page whose ledgers cannot be read, and why.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub unreadable: Vec<UnreadableRun>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunEntry {
    pub run_id: RunId,
    pub graph: String,
    pub status: Status,
    /// It is done, but went on from a failure.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    pub partial: bool,
    /// The last 20.
    pub nodes_done: Vec<String>,
    pub started: String,
    pub accounted_cost_usd: f64,
    /// Null if any call's cost is unknown.
    pub cost_usd: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnreadableRun {
    pub run_id: RunId,
    pub error: String,
}

impl Views {
    pub fn list_runs(&self, args: &ListArgs) -> Result<RunList> {
        let limit = args.limit.unwrap_or(PAGE_RUNS_DEFAULT);
        if !(1..=PAGE_RUNS_MAX).contains(&limit) {
            return Err(Error::argument(
                "limit must be from 1 to 200",
                "Ask for a smaller page, and go on with next_cursor.",
            ));
        }
        let mut list = RunList { runs: Vec::new(), next_cursor: None, unreadable: Vec::new() };
        let is_past_cursor =
            |folder: &RunFolder| non_blank(&args.cursor).is_none_or(|cursor| folder.id.as_str() < cursor);
        for folder in self.engine.runs.all()?.into_iter().filter(is_past_cursor) {
            match entry(&folder) {
                Ok(entry) if args.status.is_none_or(|wanted| wanted == entry.status) => list.runs.push(entry),
                Ok(_) | Err(StoreError::NotFound(_) | StoreError::Foreign(_)) => {}
                Err(error) => {
                    list.unreadable.push(UnreadableRun { run_id: folder.id.clone(), error: error.to_string() })
                }
            }
            if list.runs.len() + list.unreadable.len() == limit {
                list.next_cursor = Some(folder.id);
                break;
            }
        }
        Ok(list)
    }
}

fn entry(folder: &RunFolder) -> Stored<RunEntry> {
    // The lock is probed first: a run that ends in between must not look interrupted.
    let has_writer = folder.has_writer();
    let tally = folder.tally()?;
    let has_writer = has_writer?;
    let totals = tally.totals(has_writer);
    Ok(RunEntry {
        run_id: folder.id.clone(),
        status: tally.status(has_writer),
        partial: tally.is_partial(),
        started: tally.started.to_string(),
        accounted_cost_usd: totals.accounted.usd(),
        cost_usd: totals.cost().map(|cost| cost.usd()),
        nodes_done: tally.nodes_done.into(),
        graph: tally.graph,
    })
}
