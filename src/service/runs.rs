//! Previewing, starting and resuming runs.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Retry, RunId, RunState};
use atlas_core::workflow::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Service;
use super::waiting::{OnProgress, Until, Wait, wait_time};
use crate::blocking::OffThread;
use crate::engine::{NewRun, Started, run_folder};
use crate::error::{Error, Result};
use crate::planner::{PlanArgs, Planner, advice, call_patience};
use crate::store::RunFolder;
use crate::views::{Preview, ScriptPreview, Summary};

/// Hosts drop a tool call at about a minute.
const WAIT_S_DEFAULT: f64 = 50.0;

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct RunArgs {
    #[serde(flatten)]
    pub plan: PlanArgs,
    /// Preview instead of running, as atlas_dry_run_workflow does.
    #[serde(default)]
    pub dry_run: bool,
    /// Preview, and also run the graph free on made-up answers: once for each route value and gate answer, and once with each node failing. `rehearsal` shows how each path ends.
    #[serde(default)]
    pub rehearse: bool,
    /// Default true: wait for the run to end or open a gate, up to wait_s. False: return its id at once.
    pub wait: Option<bool>,
    /// Seconds to wait (default 50). The run goes on afterwards.
    pub wait_s: Option<f64>,
    /// Start another run even if an identical one is still going.
    #[serde(default)]
    pub new_run: bool,
    #[serde(skip)]
    pub until: Until,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct ResumeArgs {
    /// An interrupted run, or with retry_failed a failed one.
    pub run_id: String,
    /// Try its failed steps again, in place. Calls, tool results, decisions and an agent's edits are kept.
    #[serde(default)]
    pub retry_failed: bool,
    /// With retry_failed: a new cap on the whole run, in US dollars, counting what it has spent. The owner's ceiling still applies.
    pub max_cost_usd: Option<f64>,
    /// With retry_failed: seconds that a model may give no good reply, from here on.
    pub patience_s: Option<f64>,
    /// Seconds to wait (default 50). The run goes on afterwards.
    pub wait_s: Option<f64>,
    #[serde(skip)]
    pub until: Until,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum RunResult {
    Preview(Box<Preview>),
    ScriptPreview(Box<ScriptPreview>),
    Starting(Starting),
    Summary(Box<Summary>),
}

#[derive(Serialize, JsonSchema)]
pub struct Starting {
    pub run_id: RunId,
    pub status: String,
    #[serde(rename = "async")]
    pub is_async: bool,
    /// An identical run was already going, and this is it.
    pub attached: bool,
    pub execution_sha256: Digest,
    pub warnings: Vec<String>,
    pub next: String,
}

impl Service {
    pub async fn dry_run(self: &Arc<Self>, args: PlanArgs, rehearses: bool) -> Result<RunResult> {
        let previewed = self.blocking(move |service| {
            let prepared = service.planner.prepare(&args)?;
            let result = match prepared.program.graph() {
                Some(graph) => RunResult::Preview(service.views.preview(&args, &prepared, graph, rehearses)?.into()),
                None => RunResult::ScriptPreview(service.views.preview_script(&args, &prepared)?.into()),
            };
            Result::Ok((result, prepared))
        });
        let (mut result, prepared) = previewed.await?;
        if let RunResult::Preview(preview) = &mut result {
            super::workers::add_workers(preview, prepared.plan(), &prepared.config).await;
        }
        Ok(result)
    }

    pub async fn run(self: &Arc<Self>, args: RunArgs, on_progress: OnProgress<'_>) -> Result<RunResult> {
        let wait =
            Wait { time: wait_time(args.wait_s.unwrap_or(WAIT_S_DEFAULT))?, until: args.until, is_gate_news: true };
        if args.dry_run || args.rehearse {
            return self.dry_run(args.plan, args.rehearse).await;
        }
        // In a task of its own: a caller who gives up has still asked for the run.
        let starting = tokio::spawn(self.clone().start(args.plan, args.new_run)).await??;
        if args.wait == Some(false) {
            return Ok(RunResult::Starting(starting));
        }
        let mut summary = self.await_summary(self.engine.runs.folder(starting.run_id), wait, None, on_progress).await?;
        summary.attached = starting.attached.then_some(true);
        summary.warnings.extend(starting.warnings);
        Ok(RunResult::Summary(summary.into()))
    }

    async fn start(self: Arc<Self>, args: PlanArgs, is_new_run: bool) -> Result<Starting> {
        let prepare = move |planner: &Planner| {
            let prepared = planner.prepare_to_run(&args)?;
            Result::Ok((advice::about_attachments(&prepared), prepared.into_run()))
        };
        let (warnings, run) = self.planner.blocking(prepare).await?;
        let execution_sha256 = run.execution_sha256;
        let Started { run_id, is_attached } = self.engine.start(NewRun { may_attach: !is_new_run, ..run }).await?;
        Ok(Starting {
            next: format!("Wait for it with atlas_get_run, run_id `{run_id}` and wait_s 50."),
            run_id,
            status: "starting".to_owned(),
            is_async: true,
            attached: is_attached,
            execution_sha256,
            warnings,
        })
    }

    pub async fn resume(self: &Arc<Self>, args: ResumeArgs, on_progress: OnProgress<'_>) -> Result<Summary> {
        let wait =
            Wait { time: wait_time(args.wait_s.unwrap_or(WAIT_S_DEFAULT))?, until: args.until, is_gate_news: false };
        let folder = run_folder(&self.engine.runs, &args.run_id)?;
        self.take_up(&folder, &args).await.map_err(|error| error.in_run(&folder.id))?;
        self.await_summary(folder, wait, None, on_progress).await
    }

    async fn take_up(&self, folder: &RunFolder, args: &ResumeArgs) -> Result<()> {
        let max_cost_usd = args.max_cost_usd;
        let patience_s = call_patience(args.patience_s)?;
        if args.retry_failed {
            let planner = self.planner.clone();
            let amend = move |plan: &Plan, state: &RunState, retry: &mut Retry| {
                planner.check_same_set_up(plan, state)?;
                retry.cap = planner.cap_for_retry(plan, state.totals.accounted, max_cost_usd)?;
                retry.patience_s = patience_s;
                Ok(())
            };
            return self.engine.retry_failed(folder, amend).await;
        }
        if max_cost_usd.or(patience_s).is_some() {
            return Err(Error::argument(
                "max_cost_usd and patience_s need retry_failed",
                "Add retry_failed, or leave them out.",
            ));
        }
        let run = folder.clone();
        self.engine.blocking(move |engine| engine.resume(&run)).await
    }
}
