//! `atlas resume`.

use atlas_core::problem::Code;
use atlas_core::run::{RunId, RunState, Status};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::args::Resume;
use super::progress::Waits;
use super::run::{FOR_EVER, exit_of, until};
use super::{Exit, Front, terminal, views};
use crate::engine::Activities;
use crate::error::Result;
use crate::platform;
use crate::service::{ResumeArgs, Until};
use crate::views::{ListArgs, Summary};

/// Each holds files open, and a crash may have left hundreds.
const RUNS_AT_ONCE_MAX: usize = 16;
/// Of several runs' exit codes, the first of these that any has stands for all.
const WORST_FIRST: [Exit; 4] = [Exit::Failed, Exit::Cancelled, Exit::Partial, Exit::Paused];

impl Front {
    pub(super) async fn resume(&self, resume: Resume) -> Result<Exit> {
        let Some(run_id) = resume.run else { return self.resume_all(resume.strict).await };
        let out = self.checked_out(&resume.out)?;
        let args = ResumeArgs {
            run_id,
            retry_failed: resume.retry_failed,
            max_cost_usd: resume.max_cost,
            patience_s: resume.patience,
            wait_s: FOR_EVER,
            until: until(),
        };
        self.carry(resume.strict, out, async |on_progress| self.service.resume(args, on_progress).await).await
    }

    /// One run that cannot go on holds up no other. Their outputs stay with the runs.
    async fn resume_all(&self, is_strict: bool) -> Result<Exit> {
        let stop = platform::stop_signal()?;
        let resumed = stream::iter(self.interrupted_runs()?).map(|run_id| self.resume_one_of_many(run_id));
        let ended = resumed.buffer_unordered(RUNS_AT_ONCE_MAX).filter_map(std::future::ready).collect();
        let results: Vec<Result<Summary>> = tokio::select! {
            results = ended => results,
            () = stop => {
                self.service.engine.interrupt_all().await;
                terminal::note("Stopped. `atlas resume --all` goes on from here.");
                return Ok(Exit::Interrupted);
            }
        };
        if self.json {
            let as_json =
                |result: &Result<Summary>| result.as_ref().map_or_else(|error| json!(error), |run| json!(run));
            terminal::json(&json!({"runs": results.iter().map(as_json).collect::<Vec<Value>>()}))?;
        } else if results.is_empty() {
            terminal::note("No run is interrupted.");
        }
        let exit =
            |result: &Result<Summary>| result.as_ref().map_or(Exit::Failed, |run| exit_of(run, is_strict, false));
        let exits: Vec<Exit> = results.iter().map(exit).collect();
        Ok(WORST_FIRST.into_iter().find(|worst| exits.contains(worst)).unwrap_or(Exit::Done))
    }

    /// Oldest first.
    fn interrupted_runs(&self) -> Result<Vec<RunId>> {
        let mut args = ListArgs { status: Some(Status::Interrupted), ..ListArgs::default() };
        let mut runs = Vec::new();
        loop {
            let page = self.service.views.list_runs(&args)?;
            runs.extend(page.runs.into_iter().map(|run| run.run_id));
            args.cursor = page.next_cursor.map(String::from);
            if args.cursor.is_none() {
                runs.reverse();
                return Ok(runs);
            }
        }
    }

    /// `None` if another process has taken it meanwhile.
    async fn resume_one_of_many(&self, run_id: RunId) -> Option<Result<Summary>> {
        terminal::note(&format!("Resuming {run_id}"));
        let args =
            ResumeArgs { run_id: run_id.to_string(), wait_s: FOR_EVER, until: Until::Rest, ..ResumeArgs::default() };
        let mut waits = Waits::default();
        let mut on_progress = |state: &RunState, _: &Activities| {
            waits.news(state).iter().for_each(|line| terminal::note(&format!("{run_id}: {line}")));
        };
        let result = self.service.resume(args, &mut on_progress).await;
        match &result {
            Err(error) if matches!(error.0.code, Code::RunBusy | Code::NotResumable) => return None,
            Err(error) => {
                terminal::note(&format!("Run {run_id} cannot go on: {}\n  help: {}", error.0.error, error.0.next))
            }
            Ok(summary) => terminal::note(&views::verdict(summary)),
        }
        Some(result)
    }
}
