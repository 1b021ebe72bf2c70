//! Listing runs, and waiting for one.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::run::{RunId, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Activities, Error, OnProgress, Result, Service, Summary, given, lock, summary};
use crate::store::{RunFolder, StoreError, blocking};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A run usually pauses just after it opens a gate, and the caller should hear that.
const GATE_LINGER: Duration = Duration::from_millis(500);
const PAGE_RUNS_DEFAULT: usize = 20;
const PAGE_RUNS_MAX: usize = 200;
const NODES_DONE_LISTED_MAX: usize = 20;

#[derive(Default, Deserialize, JsonSchema)]
pub struct GetArgs {
    /// The run.
    pub run_id: String,
    /// Seconds to wait for it to end, pause or open a gate (default 0). Keep it under 60.
    pub wait_s: Option<f64>,
    /// A node whose passes, attempts and artifacts to add as `node`.
    pub node: Option<String>,
    #[serde(skip)]
    pub until: Until,
}

/// What ends a wait early.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Until {
    /// The run needs its caller: it has stopped, or has opened a gate.
    #[default]
    Attention,
    /// It has stopped or paused.
    Rest,
    /// It has stopped for another reason than a gate.
    End,
}

pub(super) struct Wait {
    pub time: Duration,
    pub until: Until,
    /// Whether a gate that is open already is news to the caller.
    pub is_gate_news: bool,
}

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

pub(super) fn wait_time(seconds: f64) -> Result<Duration> {
    if seconds >= 0.0 {
        Ok(crate::step::seconds(seconds))
    } else {
        Err(Error::argument("wait_s cannot be negative", "Give 0 not to wait."))
    }
}

impl Service {
    pub fn list_runs(&self, args: &ListArgs) -> Result<RunList> {
        let limit = args.limit.unwrap_or(PAGE_RUNS_DEFAULT);
        if !(1..=PAGE_RUNS_MAX).contains(&limit) {
            return Err(Error::argument(
                "limit must be from 1 to 200",
                "Ask for a smaller page, and go on with next_cursor.",
            ));
        }
        let mut list = RunList { runs: Vec::new(), next_cursor: None, unreadable: Vec::new() };
        let folders = RunFolder::all(&self.home.runs_dir())?;
        for folder in
            folders.into_iter().filter(|folder| given(&args.cursor).is_none_or(|cursor| folder.id.as_str() < cursor))
        {
            let run_id = folder.id.clone();
            match folder.read() {
                Ok((state, status)) if args.status.is_none_or(|wanted| wanted == status) => list.runs.push(RunEntry {
                    run_id,
                    status,
                    nodes_done: summary::nodes_done(&state, NODES_DONE_LISTED_MAX),
                    started: state.started.to_string(),
                    accounted_cost_usd: state.totals.accounted.usd(),
                    cost_usd: state.totals.cost().map(|cost| cost.usd()),
                    graph: state.header.graph,
                }),
                Ok(_) | Err(StoreError::NotFound(_) | StoreError::Foreign(_)) => {}
                Err(error) => list.unreadable.push(UnreadableRun { run_id, error: error.to_string() }),
            }
            if list.runs.len() + list.unreadable.len() == limit {
                list.next_cursor = Some(folder.id);
                break;
            }
        }
        Ok(list)
    }

    pub async fn get_run(self: &Arc<Self>, args: GetArgs, on_progress: OnProgress<'_>) -> Result<Summary> {
        let (wait, node) = (wait_time(args.wait_s.unwrap_or(0.0))?, given(&args.node).map(str::to_owned));
        self.await_summary(
            self.folder(&args.run_id)?,
            Wait { time: wait, until: args.until, is_gate_news: false },
            node,
            on_progress,
        )
        .await
    }

    /// Follows the ledger for as long as `wait` says.
    pub(super) async fn await_summary(
        self: &Arc<Self>,
        folder: RunFolder,
        mut wait: Wait,
        node: Option<String>,
        on_progress: OnProgress<'_>,
    ) -> Result<Summary> {
        let in_run = |error: StoreError| Error::from(error).in_run(&folder.id);
        let (began, run) = (Instant::now(), folder.clone());
        let mut reader = blocking(move || run.reader()).await.map_err(in_run)?;
        let mut gates_known = wait.is_gate_news.then_some(0);
        let status = loop {
            let (handle, run) = (lock(&self.writers).get(&folder.id).cloned(), folder.clone());
            let has_writer;
            (reader, has_writer) = blocking(move || {
                // The lock is probed first: a run that ends in between must not look interrupted.
                let has_writer = run.has_writer()?;
                reader.catch_up().map(|()| (reader, has_writer))
            })
            .await
            .map_err(in_run)?;
            on_progress(
                &reader.state,
                &handle.as_ref().map_or_else(Activities::new, |handle| lock(&handle.activities).clone()),
            );

            let known = *gates_known.get_or_insert_with(|| reader.state.gates().count());
            if wait.until == Until::Attention
                && reader.state.gates().skip(known).any(|(_, _, gate)| gate.answer.is_none())
            {
                wait.time = wait.time.min(began.elapsed() + GATE_LINGER);
            }
            let (status, time_left) = (reader.state.status(has_writer), wait.time.saturating_sub(began.elapsed()));
            match handle {
                _ if status == Status::Paused && wait.until == Until::End && !time_left.is_zero() => {
                    tokio::time::sleep(4 * POLL_INTERVAL).await
                }
                // The last line can be read before it is synced, and no result is shown until it is.
                Some(handle) if status != Status::Running => {
                    handle.stopped.cancelled().await;
                    break status;
                }
                _ if status != Status::Running || time_left.is_zero() => break status,
                Some(handle) => {
                    drop(tokio::time::timeout(time_left.min(POLL_INTERVAL), handle.stopped.cancelled()).await)
                }
                None => tokio::time::sleep(time_left.min(POLL_INTERVAL)).await,
            }
        };
        reader.state.settle_for_reader(status == Status::Running);
        let id = folder.id.clone();
        self.blocking(move |service| service.summarize(&folder, &reader.state, status, node.as_deref()))
            .await
            .map_err(|error| error.in_run(&id))
    }
}
