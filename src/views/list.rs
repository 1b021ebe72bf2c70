//! Listing runs, in a time that does not depend on how large they are.

use atlas_core::run::{RunId, Status};
use atlas_core::text::non_blank;
use atlas_core::workflow::{Plan, TASK};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use super::about::{About, paths};
use super::since::since;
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
    /// Only runs of the workflow that has this name.
    pub workflow: Option<String>,
    /// Only runs that began since then: 7d, 12h, today, or a date.
    pub since: Option<String>,
    /// Only runs whose task, folders or workflow's name hold this, in any case.
    pub text: Option<String>,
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
    #[serde(flatten)]
    pub about: About,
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
        let now = self.engine.runs.system.now();
        let since = non_blank(&args.since).map(|text| since(text, now, TimeZone::system())).transpose()?;
        let filter = Filter { args, since, text: non_blank(&args.text).map(str::to_lowercase) };
        let mut list = RunList { runs: Vec::new(), next_cursor: None, unreadable: Vec::new() };
        let is_past_cursor =
            |folder: &RunFolder| non_blank(&args.cursor).is_none_or(|cursor| folder.id.as_str() < cursor);
        for folder in self.engine.runs.all()?.into_iter().filter(is_past_cursor) {
            match filter.entry(&folder) {
                Ok(entry) => list.runs.extend(entry),
                Err(StoreError::NotFound(_) | StoreError::Foreign(_)) => {}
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

struct Filter<'a> {
    args: &'a ListArgs,
    since: Option<Timestamp>,
    /// In lower case.
    text: Option<String>,
}

impl Filter<'_> {
    /// `None` if the run is not wanted.
    fn entry(&self, folder: &RunFolder) -> Stored<Option<RunEntry>> {
        // The lock is probed first: a run that ends in between must not look interrupted.
        let has_writer = folder.has_writer();
        let tally = folder.tally()?;
        let has_writer = has_writer?;
        let status = tally.status(has_writer);
        let is_wanted = self.args.status.is_none_or(|wanted| wanted == status)
            && non_blank(&self.args.workflow).is_none_or(|name| name.trim().eq_ignore_ascii_case(&tally.graph))
            && self.since.is_none_or(|since| tally.started >= since);
        // A run whose plan is damaged is still listed.
        let plan = is_wanted.then(|| folder.first_plan().ok()).flatten();
        if !is_wanted || !self.finds_text(folder, &tally.graph, plan.as_ref()) {
            return Ok(None);
        }
        let totals = tally.totals(has_writer);
        Ok(Some(RunEntry {
            run_id: folder.id.clone(),
            about: plan.map(|plan| About::of(folder, &plan)).unwrap_or_default(),
            status,
            partial: tally.is_partial(),
            started: tally.started.to_string(),
            accounted_cost_usd: totals.accounted.usd(),
            cost_usd: totals.cost().map(|cost| cost.usd()),
            nodes_done: tally.nodes_done.into(),
            graph: tally.graph,
        }))
    }

    fn finds_text(&self, folder: &RunFolder, name: &str, plan: Option<&Plan>) -> bool {
        let Some(wanted) = &self.text else { return true };
        let task = plan.and_then(|plan| folder.artifacts().read_text(plan.given.get(TASK)?.sha256).ok());
        let mut texts = [name.to_owned()].into_iter().chain(task).chain(plan.into_iter().flat_map(paths));
        texts.any(|text| text.to_lowercase().contains(wanted))
    }
}
