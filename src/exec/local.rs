//! The executor that works in this process, and in its children.

use std::path::PathBuf;
use std::sync::Arc;

use atlas_core::model::ModelRef;
use atlas_core::run::{Baseline, FailedCode, RunFailure, StepId};
use atlas_core::step::OfferedTool;
use atlas_core::step::scripts::{ScriptReport, ScriptTask};
use atlas_core::step::task::{CallReport, CallTask, Launch, ProcessTask, Prompt, ToolFault, ToolReport, ToolTask};
use atlas_provider_sdk::{Billing, Failure, FailureCode, Message, Provider, Relayed, Request, Role, async_trait};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::agent::PreparedAgent;
use super::command::PreparedCommand;
use super::executor::{Executor, PreparedProcess, Toolbox, Watcher, offer_all};
use super::gateway::AgentRequest;
use super::lanes::RunLanes;
use super::stage::Stage;
use super::workshop::Workshop;
use crate::blocking::{OffThread, blocking};
use crate::config::Query;
use crate::javascript::Evaluators;
use crate::store::{Artifacts, Stored};
use crate::timer;
use crate::workspace::WorkspaceError;

const WEB_SEARCH_RESULTS: u32 = 5;

pub struct LocalExecutor {
    pub lanes: Arc<RunLanes>,
    pub toolbox: Arc<dyn Toolbox>,
    /// `None` if the plan runs no process, or this one may not.
    pub workshop: Option<Arc<Workshop>>,
    pub watcher: Watcher,
    pub evaluation: Evaluation,
}

/// At most one evaluator for each core.
pub struct Evaluation {
    evaluators: Arc<Evaluators>,
    places: Semaphore,
}

impl Default for Evaluation {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { evaluators: Arc::default(), places: Semaphore::new(cores) }
    }
}

/// Reads the texts of a call's request. This blocks.
pub fn request_of(task: &CallTask, artifacts: &Artifacts) -> Stored<Request> {
    match &task.prompt {
        Prompt::Conversation(conversation) => conversation.request(artifacts),
        Prompt::WebSearch(text) => {
            let query = Query { text, results_max: WEB_SEARCH_RESULTS, domains: &[], collection: None };
            let mut request = Request::default();
            request.messages = vec![Message::new(Role::User, query.to_message())];
            Ok(request)
        }
    }
}

pub async fn send_call(provider: &dyn Provider, task: &CallTask, request: &Request, watcher: &Watcher) -> CallReport {
    let sent = Instant::now();
    let observer = |activity| watcher(&task.attempt.step, activity);
    let result = timer::within(task.timeout, provider.call(request, &observer)).await.unwrap_or_else(|| {
        let reason = format!("no complete reply within {} s; raise the node's timeout_s", task.timeout.as_secs_f64());
        Err(Failure::new(FailureCode::Timeout, Billing::Unknown, reason))
    });
    CallReport { attempt: task.attempt.clone(), result, duration_ms: sent.elapsed().as_millis() as u64 }
}

pub async fn prepare_process(
    workshop: Arc<Workshop>,
    task: ProcessTask,
    watcher: Watcher,
) -> Result<Box<dyn PreparedProcess>, WorkspaceError> {
    blocking(move || {
        let stage = Stage::set(workshop, task.clone(), watcher)?;
        Ok::<Box<dyn PreparedProcess>, _>(match task.launch {
            Launch::Command(launch) => Box::new(PreparedCommand::new(stage, launch)?),
            Launch::Agent(launch) => Box::new(PreparedAgent::new(stage, *launch)?),
        })
    })
    .await
}

impl LocalExecutor {
    fn provider(&self, model: &ModelRef) -> Result<Arc<dyn Provider>, Failure> {
        let missing = || Failure::new(FailureCode::Auth, Billing::Free, format!("{model} has no key here"));
        Ok(self.lanes.get(model).ok_or_else(missing)?.provider.clone())
    }

    fn workshop(&self) -> Result<Arc<Workshop>, WorkspaceError> {
        let refused = || RunFailure::new(FailedCode::NotStarted, "agents and commands may not run here");
        self.workshop.clone().ok_or_else(|| WorkspaceError::Refused(refused()))
    }
}

#[async_trait]
impl Executor for LocalExecutor {
    async fn prepare_call(&self, step: &StepId, model: &ModelRef) -> Result<(), Failure> {
        let observer = |activity| (self.watcher)(step, activity);
        self.provider(model)?.prepare(&model.model, &observer).await
    }

    async fn call(&self, task: &CallTask, request: &Request) -> CallReport {
        match self.provider(&task.binding.model) {
            Ok(provider) => send_call(&*provider, task, request, &self.watcher).await,
            Err(failure) => CallReport { attempt: task.attempt.clone(), result: Err(failure), duration_ms: 0 },
        }
    }

    async fn offer_tools(&self, names: &[String]) -> Result<Vec<OfferedTool>, RunFailure> {
        offer_all(&*self.toolbox, names).await
    }

    async fn call_tool(&self, task: &ToolTask) -> ToolReport {
        timer::within(task.timeout, self.toolbox.call(task)).await.unwrap_or_else(|| {
            let seconds = task.timeout.as_secs_f64();
            let doubt =
                if task.is_repeatable || !task.is_for_model { "" } else { " The call may still have had its effect." };
            Err(ToolFault::in_doubt(format!("There was no result within {seconds} s.{doubt}")))
        })
    }

    async fn evaluate(&self, task: ScriptTask) -> std::io::Result<ScriptReport> {
        let _place = self.evaluation.places.acquire().await;
        self.evaluation.evaluators.blocking(move |evaluators| evaluators.evaluate(&task)).await
    }

    fn runs_processes(&self) -> bool {
        self.workshop.is_some()
    }

    async fn freeze(&self, workdir: &str, include: Vec<String>) -> Result<Baseline, WorkspaceError> {
        let workshop = self.workshop()?;
        let workdir = PathBuf::from(workdir);
        blocking(move || workshop.freeze(&workdir, &include)).await
    }

    async fn prepare_process(&self, task: &ProcessTask) -> Result<Box<dyn PreparedProcess>, WorkspaceError> {
        prepare_process(self.workshop()?, task.clone(), self.watcher.clone()).await
    }

    async fn relay(&self, model: &ModelRef, request: &AgentRequest, output_tokens: u32) -> Result<Relayed, Failure> {
        request.send(&*self.provider(model)?, output_tokens).await
    }
}
