//! Waiting for a run.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::run::{RunState, Status};
use atlas_core::text::non_blank;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use super::Service;
use crate::blocking::OffThread;
use crate::engine::{Activities, Follower, Wake, run_folder};
use crate::error::{Error, Result};
use crate::store::{RunFolder, Stored};
use crate::views::Summary;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A run usually pauses just after it opens a gate, and the caller should hear that.
const GATE_LINGER: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize, JsonSchema)]
pub struct GetArgs {
    /// The run's id, the end of it, or `last`.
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

pub(super) fn wait_time(seconds: f64) -> Result<Duration> {
    if seconds >= 0.0 {
        Ok(atlas_core::step::seconds(seconds))
    } else {
        Err(Error::argument("wait_s cannot be negative", "Give 0 not to wait."))
    }
}

/// Is shown a run again and again while a caller waits for it.
pub type OnProgress<'a> = &'a mut (dyn FnMut(&RunState, &Activities) + Send);

impl Service {
    pub async fn get_run(self: &Arc<Self>, args: GetArgs, on_progress: OnProgress<'_>) -> Result<Summary> {
        let wait = Wait { time: wait_time(args.wait_s.unwrap_or(0.0))?, until: args.until, is_gate_news: false };
        let folder = run_folder(&self.engine.runs, &args.run_id)?;
        self.await_summary(folder, wait, non_blank(&args.node).map(str::to_owned), on_progress).await
    }

    pub(super) async fn await_summary(
        self: &Arc<Self>,
        folder: RunFolder,
        wait: Wait,
        node: Option<String>,
        on_progress: OnProgress<'_>,
    ) -> Result<Summary> {
        let run = folder.clone();
        let summary = async {
            let mut follower = self.engine.blocking(move |engine| engine.follow(&run)).await?;
            follow(&mut follower, wait, on_progress).await?;
            self.engine.forget_if_ended(&follower);
            let summarize = move |service: &Self| {
                follower.view(|state, status| service.views.summarize(&follower.folder, state, status, node.as_deref()))
            };
            self.blocking(summarize).await
        };
        summary.await.map_err(|error| folder.absence().map_or(error, Error::from).in_run(&folder.id))
    }
}

/// Follows the ledger for as long as `wait` says.
async fn follow(follower: &mut Follower, mut wait: Wait, on_progress: OnProgress<'_>) -> Stored<()> {
    let began = Instant::now();
    let gates_known = if wait.is_gate_news { 0 } else { follower.with_state(RunState::gate_count) };
    loop {
        let activities = follower.activities();
        follower.with_state(|state| on_progress(state, &activities));
        if wait.until == Until::Attention && follower.with_state(|state| state.has_unanswered_after(gates_known)) {
            wait.time = wait.time.min(began.elapsed() + GATE_LINGER);
        }
        let status = follower.status();
        let goes_on = status == Status::Running || (status == Status::Paused && wait.until == Until::End);
        let time_left = wait.time.saturating_sub(began.elapsed());
        if goes_on && !time_left.is_zero() {
            follower.advance(Wake::OnStop, time_left.min(POLL_INTERVAL)).await?;
            continue;
        }
        if status != Status::Running {
            follower.writer_gone().await;
        }
        // A line can be read before it is synced, and no result is shown until it is.
        return follower.make_durable().await;
    }
}
