//! Starting and resuming runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::{FORMAT, Header, RunId, Status};
use atlas_core::text::variant_name;
use atlas_core::workflow::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::prepare::{Prepared, graph_of};
use super::reuse::Sources;
use super::runs::{Until, Wait, wait_time};
use super::writer::Launch;
use super::{Error, OnProgress, PlanArgs, Preview, Result, ScriptPreview, Service, Summary, advice, given, host, lock};
use crate::config::Keys;
use crate::step::Lane;
use crate::store::{AtPath, Journal, RunFolder};

/// Hosts drop a tool call at about a minute.
const WAIT_S_DEFAULT: f64 = 50.0;
/// A retry follows its start closely.
const ATTACH_RUNS_SEARCHED: usize = 32;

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

#[derive(Deserialize, JsonSchema)]
pub struct ResumeArgs {
    /// An interrupted run.
    pub run_id: String,
    /// Seconds to wait (default 50). The run goes on afterwards.
    pub wait_s: Option<f64>,
    #[serde(skip)]
    pub until: Until,
}

/// What a writer does about models that this process cannot call, and processes that it may not start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MissingKeys {
    Refuse,
    /// The run goes as far as it can, which may be to its end.
    StopTheirSteps,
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
    pub async fn run(self: &Arc<Self>, args: RunArgs, on_progress: OnProgress<'_>) -> Result<RunResult> {
        let wait = wait_time(args.wait_s.unwrap_or(WAIT_S_DEFAULT))?;
        if args.dry_run || args.rehearse {
            return self.blocking(move |service| service.dry_run(&args.plan, args.rehearse)).await;
        }
        // In a task of its own, so that a caller who gives up cannot leave a run half started.
        let start = tokio::spawn(self.clone().start(args.plan, args.new_run));
        let starting = start.await.map_err(|error| Error::new(Code::Io, error.to_string(), "Try again."))??;
        if args.wait == Some(false) {
            return Ok(RunResult::Starting(starting));
        }
        let mut summary = self
            .await_summary(
                self.folder(starting.run_id.as_str())?,
                Wait { time: wait, until: args.until, is_gate_news: true },
                None,
                on_progress,
            )
            .await?;
        summary.attached = starting.attached.then_some(true);
        summary.warnings.extend(starting.warnings);
        Ok(RunResult::Summary(summary.into()))
    }

    async fn start(self: Arc<Self>, args: PlanArgs, new_run: bool) -> Result<Starting> {
        let prepared = self.blocking(move |service| service.prepare_to_run(&args)).await?;
        let (execution_sha256, warnings) =
            (prepared.graph.plan.execution_sha256(), advice::about_attachments(&prepared));
        let _only_starter = self.starting.lock().await;
        let service = self.clone();
        let attach_or_launch = move || {
            let identical = if new_run { None } else { service.identical_run(&prepared.graph.plan)? };
            identical.map_or_else(
                || Ok((service.launch(service.create_run(prepared)?), false)),
                |run_id| Result::Ok((run_id, true)),
            )
        };
        let (run_id, attached) = crate::store::blocking(attach_or_launch).await?;
        Ok(Starting {
            next: format!("Wait for it with atlas_get_run, run_id `{run_id}` and wait_s 50."),
            run_id,
            status: "starting".to_owned(),
            is_async: true,
            attached,
            execution_sha256,
            warnings,
        })
    }

    /// An editor that restarts has a new server, so the home is searched and not just this process.
    fn identical_run(&self, plan: &Plan) -> Result<Option<RunId>> {
        let execution_sha256 = plan.execution_sha256();
        let is_identical = |folder: &RunFolder| {
            folder.reader().is_ok_and(|reader| reader.state.header.execution_sha256 == execution_sha256)
                && folder.read().is_ok_and(|(state, status)| {
                    matches!(status, Status::Running | Status::Paused)
                        && state.cancel.is_none()
                        && folder.plan(&state).is_ok_and(|other| other.origin.persist_as == plan.origin.persist_as)
                })
        };
        let own =
            lock(&self.writers).keys().map(|id| RunFolder::new(&self.home.runs_dir(), id.clone())).collect::<Vec<_>>();
        let newest = RunFolder::newest(&self.home.runs_dir(), ATTACH_RUNS_SEARCHED)?;
        Ok(newest.into_iter().chain(own).find(is_identical).map(|folder| folder.id))
    }

    fn prepare_to_run(&self, args: &PlanArgs) -> Result<Prepared> {
        let prepared = self.prepare(args)?;
        if !prepared.blockers.is_empty() {
            return Err(Error::of_problems(prepared.blockers));
        }
        check_execution(args, &prepared.graph.plan)?;
        Ok(prepared)
    }

    fn create_run(&self, prepared: Prepared) -> Result<Launch> {
        let Prepared { graph, config, sources, artifacts, .. } = prepared;
        let lanes = self.open_lanes(&graph.plan, &config.keys, MissingKeys::Refuse)?;
        let host = host::open(&graph.plan, &self.home).map_err(Error::of_problems)?;
        let journal = self.create_journal(&graph.plan, artifacts.values())?;
        Ok(Launch { journal, lanes, host, reusable: sources.reusable(&graph.plan.reuse.rerun), graph })
    }

    pub(super) fn create_journal<'a>(
        &self,
        plan: &Plan,
        artifacts: impl Iterator<Item = &'a Vec<u8>>,
    ) -> Result<Journal> {
        let json = serde_json::to_vec(plan).map_err(std::io::Error::from).at(self.home.root())?;
        let folder = RunFolder::create(&self.home.runs_dir())?;
        let header = Header {
            format: FORMAT,
            run_id: folder.id.clone(),
            graph: plan.workflow.name.clone(),
            plan: Digest::of(&json),
            execution_sha256: plan.execution_sha256(),
        };
        let journal = Journal::create(folder.clone(), header, artifacts.map(|bytes| &bytes[..]).chain([&json[..]]));
        // Nothing has been spent, so a run that could not begin leaves nothing.
        Ok(journal.inspect_err(|_| drop(std::fs::remove_dir_all(&folder.path)))?)
    }

    pub async fn resume(self: &Arc<Self>, args: ResumeArgs, on_progress: OnProgress<'_>) -> Result<Summary> {
        let (wait, folder) = (wait_time(args.wait_s.unwrap_or(WAIT_S_DEFAULT))?, self.folder(&args.run_id)?);
        let (service, taken) = (self.clone(), folder.clone());
        let launched =
            crate::store::blocking(move || service.take_up(taken).map(|launch| service.launch(launch))).await;
        launched.map_err(|error| error.in_run(&folder.id))?;
        self.await_summary(folder, Wait { time: wait, until: args.until, is_gate_news: false }, None, on_progress).await
    }

    pub(super) fn take_up(&self, folder: RunFolder) -> Result<Launch> {
        let id = folder.id.clone();
        let busy = || {
            Error::new(
                Code::RunBusy,
                format!("the run `{id}` is already going"),
                "Wait for it with atlas_get_run and wait_s.",
            )
        };
        let journal = Journal::take_over(folder)?.ok_or_else(busy)?;
        let status = journal.with_state(|state| state.status(false));
        if status != Status::Interrupted {
            let message =
                format!("the run `{id}` is {}, and only an interrupted run can be resumed", variant_name(&status));
            let next = match status {
                Status::Paused if journal.with_state(|state| !state.team.members.is_empty()) => {
                    "Its agents are idle. Give one a followup_task.".to_owned()
                }
                Status::Paused => {
                    "It goes on when a person decides its gate, on the page that `atlas approvals` opens.".to_owned()
                }
                _ => format!("Start a new run with reuse_from `{id}`: its finished steps are free."),
            };
            return Err(Error::new(Code::NotResumable, message, next));
        }
        let launch = self.go_on(journal, MissingKeys::Refuse)?;
        super::writer::record_takeover(&launch.journal)?;
        Ok(launch)
    }

    /// Gathers what a new writer needs. It adds nothing to the ledger.
    pub(super) fn go_on(&self, journal: Journal, missing_keys: MissingKeys) -> Result<Launch> {
        journal.folder.check_room()?;
        let graph = graph_of(journal.with_state(|state| journal.folder.plan(state))?)?;
        let lanes = self.open_lanes(&graph.plan, &Keys::load(&self.home)?, missing_keys)?;
        let mut sources = Sources::default();
        self.add_remaining_sources(&mut sources, &graph.plan.reuse.runs)?;
        let host = match host::open(&graph.plan, &self.home) {
            Err(problems) if missing_keys == MissingKeys::Refuse => return Err(Error::of_problems(problems)),
            host => host.unwrap_or_default(),
        };
        // What a killed writer's processes left.
        let _ = crate::platform::remove_tree(&journal.folder.scratch_dir());
        let reusable = journal.with_state(|state| sources.reusable(&graph.plan.reuse.rerun).without_those_in(state));
        Ok(Launch { journal, lanes, host, reusable, graph })
    }

    pub(super) fn open_lanes(
        &self,
        plan: &Plan,
        keys: &Keys,
        missing_keys: MissingKeys,
    ) -> Result<BTreeMap<ModelRef, Arc<Lane>>> {
        let mut lanes = BTreeMap::new();
        for binding in plan.models.values() {
            match self.connect(binding, keys) {
                Ok(connected) => {
                    drop(lanes.insert(binding.model.clone(), self.lanes.open(binding, connected, &self.home)))
                }
                Err(fault) if missing_keys == MissingKeys::Refuse => {
                    return Err(Error::of_problems(vec![fault.at(Path::default())]));
                }
                Err(_) => {}
            }
        }
        Ok(lanes)
    }
}

pub(super) fn check_execution(args: &PlanArgs, plan: &Plan) -> std::result::Result<(), Box<Problem>> {
    if given(&args.expected_execution_sha256)
        .is_none_or(|expected| expected.trim().parse() == Ok(plan.execution_sha256()))
    {
        return Ok(());
    }
    Err(Box::new(Problem::error(
        Code::ExecutionChanged,
        Path::of("expected_execution_sha256"),
        "the workflow, task, inputs, attachments, models, prices or cap differ from those that were previewed",
        "Dry-run it again, check the new quote, and pass the new execution_sha256.",
    )))
}
