//! Doing what an order asks, by this machine's own rules and with its own keys.

use std::sync::Arc;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Path, Problem};
use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::task::{AgentFiles, CallReport, CallTask, Launch, ProcessReport, ProcessTask};
use atlas_core::workflow::{Node, NodeKind};
use atlas_provider_sdk::Request;

use super::Worker;
use super::attempt::{Attempt, Mishap};
use crate::blocking::OffThread;
use crate::cluster::protocol::{Host, Order, Outcome, is_harmless};
use crate::config::{self, Config, connect};
use crate::exec::{
    self, Allotment, Assignment, Funding, Lane, Permits, Spending, Workshop, prepare_process, send_call,
};
use crate::planner::host;
use crate::sandbox;
use crate::store::{Artifacts, Stored};
use crate::workspace::{Delta, Tree, WorkspaceError};

fn refused(reason: String) -> WorkspaceError {
    WorkspaceError::Refused(RunFailure::new(FailedCode::WorkerRefused, reason))
}

fn refusal(problem: &Problem) -> WorkspaceError {
    refused(format!("{}. {}", problem.message, problem.hint))
}

impl Worker {
    /// Only the model's name and price are the coordinator's. An address of its choosing must never get this machine's key.
    /// This blocks.
    fn own_model(&self, asked: &Binding) -> Result<(Binding, Arc<Lane>), WorkspaceError> {
        let config = Config::load(&self.home).map_err(|problem| refusal(&problem))?;
        let bound = config.bind(&asked.model).and_then(|own| Ok((connect(&own, &config.keys, &self.home)?, own)));
        let (connected, own) = bound.map_err(|fault| refusal(&fault.at(Path::default())))?;
        let lane = self.lanes.open(&own, connected, Some(&self.home));
        Ok((Binding { price: asked.price, reports_cost: asked.reports_cost, ..own }, lane))
    }

    /// This blocks.
    fn own_host(&self, task: &ProcessTask) -> Result<exec::Host, WorkspaceError> {
        let node = |kind| Node { kind, ..Node::new(String::new()) };
        let agent =
            task.launch.agent().map(|launch| Node { agent: Some(launch.work.kind), ..node(NodeKind::CodingAgent) });
        let command = (agent.is_none() || !task.settings.setup.is_empty()).then(|| node(NodeKind::Command));
        let nodes = Vec::from_iter(agent.iter().chain(&command).map(|node| (node, Path::default())));
        host::open_for(&nodes, &self.home).map_err(|problems| refusal(&problems[0]))
    }
}

impl Attempt<'_> {
    pub async fn work(&self, Order { assignment, trees, place, .. }: Order) -> Result<Outcome, Mishap> {
        let (task, allotment, is_patient) = match assignment {
            Assignment::Call { task, request } => return Ok(Outcome::Called(self.call(&task, &request).await?.into())),
            Assignment::Process { task, allotment, is_patient } => (*task, allotment, is_patient),
        };
        let (mut task, host, lane) = self.worker.blocking(|worker| worker.adopt(task)).await?;
        let confinement = sandbox::confinement(host.sandbox.as_ref(), task.has_network);
        self.agree(Host { worker: self.worker.member.name.clone(), confinement: Some(confinement) });
        let mut workshop = Workshop::new(host, self.site.folder.clone(), self.store.clone());
        workshop.layers = self.site.layers.clone();
        self.unless_stopped(self.settle_in(&mut task, &mut workshop, trees, place)).await?;
        let (mut report, spending) = self.run(&task, workshop, lane, (allotment, is_patient)).await?;
        let result = self
            .store
            .blocking(move |store| take_result(&task, &mut report, &store.artifacts).map(|result| (report, result)));
        let (report, result) = result.await?;
        Ok(Outcome::Ran { report: report.into(), spending, result })
    }

    async fn call(&self, task: &CallTask, request: &Request) -> Result<CallReport, Mishap> {
        let asked = task.binding.clone();
        let (_, lane) = self.worker.blocking(move |worker| worker.own_model(&asked)).await?;
        self.agree(Host { worker: self.worker.member.name.clone(), confinement: None });
        let ready = self.unless_stopped(async {
            let permits = Permits::take(&self.worker.lanes.dispatcher, Some(&lane), &[]).await?;
            Ok((permits, lane.provider.prepare(&task.binding.model.model, &|_| ()).await))
        });
        let (_permits, readiness) = ready.await?;
        if let Err(failure) = readiness {
            return Ok(CallReport { attempt: self.id.clone(), result: Err(failure), duration_ms: 0 });
        }
        self.get_leave_to_act().await?;
        let sent = self.stop.run_until_cancelled(send_call(&*lane.provider, task, request, &self.watcher)).await;
        sent.ok_or_else(|| Mishap::Unfit("it was stopped during the call".to_owned()))
    }

    async fn run(
        &self,
        task: &ProcessTask,
        workshop: Workshop,
        lane: Option<Arc<Lane>>,
        (allotment, is_patient): (Option<NanoUsd>, bool),
    ) -> Result<(ProcessReport, Spending), Mishap> {
        let needs_leave = !is_harmless(task, workshop.host.sandbox.is_some());
        let process = prepare_process(workshop.into(), task.clone(), self.watcher.clone()).await?;
        if needs_leave {
            self.get_leave_to_act().await?;
        } else if self.stop.is_cancelled() {
            return Err(Mishap::CalledOff);
        }
        // An agent cancels its token when it ends, which must not look like a stop.
        let stop = self.stop.child_token();
        let Some((launch, lane)) = task.launch.agent().zip(lane.as_deref()) else {
            return Ok((process.run(Funding::Nothing, stop).await?, Spending::default()));
        };
        let dispatcher = &self.worker.lanes.dispatcher;
        let allotment = Allotment {
            launch,
            left: allotment,
            is_patient,
            dispatcher,
            lane,
            stop: &stop,
            spending: Spending::default(),
        };
        Ok(allotment.run(process).await?)
    }
}

impl Worker {
    /// The task as this machine will have it. This blocks.
    fn adopt(&self, mut task: ProcessTask) -> Result<(ProcessTask, exec::Host, Option<Arc<Lane>>), WorkspaceError> {
        let host = self.own_host(&task)?;
        let Launch::Agent(launch) = &mut task.launch else { return Ok((task, host, None)) };
        let (binding, lane) = self.own_model(&launch.binding)?;
        let own_variables = config::agent(launch.work.kind).own_variables();
        if let Some(name) =
            task.settings.env.keys().find(|name| own_variables.iter().any(|start| name.starts_with(start)))
        {
            return Err(refused(format!("`{name}` would steer the agent itself")));
        }
        // A login's limit on spending is soft, and the run has been promised a hard one.
        if binding.is_subscription() && !launch.binding.is_subscription() {
            return Err(refused(format!(
                "{} has no key, and the run does not expect a login to be used",
                binding.model.provider
            )));
        }
        task.has_network = launch.work.allow_web || binding.is_subscription();
        launch.binding = binding;
        // Those are paths and copies of the coordinator's machine.
        launch.work.allowed_paths.clear();
        launch.earlier_work.lost = None;
        Ok((task, host, Some(lane)))
    }
}

/// Takes the change and the edits out of a report, and gives the files that they are of. This blocks.
fn take_result(task: &ProcessTask, report: &mut ProcessReport, artifacts: &Artifacts) -> Stored<Option<Delta>> {
    let files = report.agent.as_mut().and_then(|agent| agent.files.as_mut().ok());
    let change = files.and_then(|AgentFiles { change, contents, .. }| {
        contents.clear();
        change.take()
    });
    let tree = report.edits.take().map(|edits| edits.tree).or(change.map(|change| change.result_digest));
    let Some((tree, (workspace, _))) = tree.zip(task.workspace.as_ref()) else { return Ok(None) };
    Ok(Some(Delta::between(&Tree::load(artifacts, workspace.baseline)?, &Tree::load(artifacts, tree)?)))
}
