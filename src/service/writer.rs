//! The task that carries one run from its start, or a resume, to its end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::run::{Ending, Event, FailedCode, Outcome, RunFailure, RunId, RunState, StepId};
use atlas_core::workflow::{Node, Plan, PlanKind, served};
use atlas_provider_sdk::Activity;
use tokio_util::sync::CancellationToken;

use super::binder::LiveBinder;
use super::supplies::Supplies;
use super::{Activities, SaveArgs, Service, lock};
use crate::graph::{self, Graph};
use crate::step::{self, Abort, Host, Lane, Rest, Reusable, RunContext};
use crate::store::{Journal, Message, Stored, blocking};
use crate::workspace::Fault;
use crate::{script, team};

const INBOX_INTERVAL: Duration = Duration::from_millis(100);
/// How long a result waits to share the sync of the next step's reservation.
const COMMIT_DELAY: Duration = Duration::from_millis(2);

pub struct Launch {
    pub journal: Journal,
    pub graph: Graph,
    pub lanes: BTreeMap<ModelRef, Arc<Lane>>,
    pub reusable: Reusable,
    pub host: Option<Host>,
}

/// This process's view of a run that it writes.
#[derive(Clone)]
pub struct Handle {
    /// Weak, so that the run's lock is released as soon as its task ends.
    context: Weak<RunContext>,
    pub activities: Arc<Mutex<Activities>>,
    pub stopped: CancellationToken,
}

impl Service {
    pub(super) fn launch(self: &Arc<Self>, launch: Launch) -> RunId {
        let Launch { journal, graph, lanes, reusable, host } = launch;
        let (id, activities) = (journal.folder.id.clone(), Arc::<Mutex<Activities>>::default());
        let seen = activities.clone();
        let watcher: step::Watcher = Arc::new(move |step, activity| {
            let mut seen = lock(&seen);
            // There may be thousands of items, and nobody watches each.
            if !step.is_in_item() || !matches!(activity, Activity::Receiving { .. }) {
                seen.insert(step.clone(), activity);
            }
        });
        let graph = Arc::new(graph);
        let supplies = Arc::new(Supplies::new(self, Some(graph.clone())));
        let context = Arc::new(RunContext::new(journal, &graph.plan, lanes, reusable, host, supplies, watcher));
        let stopped = CancellationToken::new();
        let handle = Handle { context: Arc::downgrade(&context), activities, stopped: stopped.clone() };
        lock(&self.write_failures).remove(&id);
        lock(&self.writers).insert(id.clone(), handle);

        let (service, run_id) = (self.clone(), id.clone());
        self.tracer.follow(&context.journal, stopped.clone());
        let writing = tokio::spawn(self.clone().write(graph, context.clone()));
        // Apart from the writing, so that even a panic there frees the run and wakes those who wait.
        tokio::spawn(async move {
            if let Ok(Err(error)) = writing.await {
                tracing::error!(%run_id, %error, "the run could not be written");
                lock(&service.write_failures).insert(run_id.clone(), error);
            }
            lock(&service.writers).remove(&run_id);
            drop(context);
            stopped.cancel();
        });
        id
    }

    /// Resolves when this process writes no run.
    pub async fn idle(&self) {
        loop {
            let Some(handle) = lock(&self.writers).values().next().cloned() else { return };
            handle.stopped.cancelled().await;
        }
    }

    /// Drops the calls in flight, leaves every run of this process resumable, and names those runs.
    pub async fn interrupt_all(&self) -> Vec<RunId> {
        let _no_new_runs = self.starting.lock().await;
        let handles = lock(&self.writers).clone();
        handles
            .values()
            .filter_map(|handle| handle.context.upgrade())
            .for_each(|context| context.abort(Abort::Interrupted));
        self.idle().await;
        handles.into_keys().collect()
    }

    async fn write(self: Arc<Self>, graph: Arc<Graph>, context: Arc<RunContext>) -> Stored<()> {
        let journal = &context.journal;
        let limit = graph.plan.workflow.guards.timeout_s.map_or(Duration::MAX, step::seconds);
        let time_left = limit.saturating_sub(journal.with_state(|state| state.running_time));
        // What an earlier writer had decided holds before any step can start.
        if journal.with_state(|state| state.fatal_failure().is_some()) {
            context.halt();
        }
        if time_left.is_zero() {
            context.abort(Abort::TimedOut);
        }
        take_messages(&context);
        let announce_gates = || self.announce_gates(journal);
        let rest = tokio::select! {
            rest = self.drive(&graph, &context) => rest?,
            never = keep_house(&context, time_left, announce_gates) => match never {},
        };
        if let Some(Abort::Storage(error)) = context.abort_reason() {
            journal.commit().await?;
            return Err(error.clone());
        }
        let timed_out = matches!(context.abort_reason(), Some(Abort::TimedOut)).then_some(limit);
        let is_paused = matches!(rest, Rest::Paused);
        let Some(ending) = journal.with_state(|state| ending(state, rest, timed_out)) else {
            if is_paused {
                self.persist(&graph.plan, journal).await?;
                journal.append(Event::RunPaused)?;
            }
            return journal.commit().await.map(|()| announce_gates());
        };
        if matches!(ending, Ending::Done { .. }) {
            self.persist(&graph.plan, journal).await?;
        }
        finish(journal, ending).await
    }

    async fn drive(self: &Arc<Self>, graph: &Graph, context: &Arc<RunContext>) -> Stored<Rest> {
        let binder = Arc::new(LiveBinder::new(self, &graph.plan, context));
        match graph.plan.kind {
            PlanKind::Script { .. } => script::drive(&graph.plan, context, binder).await,
            PlanKind::Team => team::drive(context, binder).await,
            PlanKind::Graph => match make_ready(graph, context).await? {
                None => graph::drive(graph, context).await,
                Some((name, failure)) => {
                    let step = StepId::new(None, name.split('/').next().unwrap_or_default(), 1);
                    let event = Event::StepFinished { step, outcome: Outcome::Failed { failure } };
                    context.journal.append_if(|state| state.fatal_failure().is_none(), event).map(|_| Rest::Stopped)
                }
            },
        }
    }

    fn announce_gates(&self, journal: &Journal) {
        let first = journal.with_state(|state| state.open_gates().next().map(|(_, _, open)| open.gate.gate_id.clone()));
        if let Some((page, gate_id)) = self.page.get().zip(first) {
            page.gate_is_open(&journal.folder.id, &gate_id);
        }
    }

    /// A save that fails is reported with the run, and does not fail it.
    async fn persist(self: &Arc<Self>, plan: &Plan, journal: &Journal) -> Stored<()> {
        let Some(workflow_id) =
            plan.origin.persist_as.clone().filter(|_| journal.with_state(|state| state.saved.is_none()))
        else {
            return Ok(());
        };
        let (artifacts, source) = (journal.folder.artifacts(), plan.origin.source);
        let save = self.blocking(move |service| {
            let yaml = String::from_utf8_lossy(&artifacts.read(source)?).into_owned();
            service.save_workflow(&SaveArgs { workflow_id, yaml, expected_sha256: None })
        });
        match save.await.map_or_else(serde_json::to_value, serde_json::to_value) {
            Ok(serde_json::Value::Object(result)) => journal.append(Event::WorkflowSaved { result }),
            _ => Ok(()),
        }
    }
}

/// Before any step starts, folders are frozen and MCP servers are asked for their tools: all steps then see the
/// same files, and a bad folder or tool name costs nothing. Returns the first node that cannot run.
async fn make_ready(graph: &Graph, context: &Arc<RunContext>) -> Stored<Option<(String, RunFailure)>> {
    let is_new = context.journal.with_state(|state| state.steps.is_empty());
    let needs = |node: &Node| {
        (
            node.workdir.clone(),
            Vec::from_iter(node.tools.iter().filter(|tool| is_new && served(tool).is_some()).cloned()),
        )
    };
    for (name, (workdir, tools)) in Vec::from_iter(graph.plan.nodes().map(|placed| (placed.name, needs(placed.node)))) {
        if let Some(workdir) = workdir {
            let shared = context.clone();
            match blocking(move || step::freeze(&shared, workdir)).await {
                Ok(()) => {}
                Err(Fault::Store(error)) => return Err(error),
                Err(Fault::Refused(failure)) => return Ok(Some((name, failure))),
            }
        }
        tokio::select! {
            biased;
            offered = step::offer(&*context.supplier, &tools) => if let Err(failure) = offered { return Ok(Some((name, failure))) },
            () = context.aborted() => break,
        }
    }
    Ok(None)
}

/// `None` leaves the run paused or interrupted.
fn ending(state: &RunState, rest: Rest, timed_out: Option<Duration>) -> Option<Ending> {
    if state.cancel.is_some() {
        return Some(Ending::Cancelled);
    }
    let failed = state
        .fatal_failure()
        .map(|(step, failure)| Ending::Failed { node: Some(step.node.clone()), failure: failure.clone() });
    let late = timed_out.map(|limit| Ending::Failed {
        node: state.steps.iter().find(|(_, step)| step.outcome.is_none()).map(|(id, _)| id.node.clone()),
        failure: RunFailure::new(
            FailedCode::RunTimeout,
            format!("the run passed guards.timeout_s, {} s", limit.as_secs_f64()),
        ),
    });
    let done = if let Rest::Finished(last_steps) = rest { Some(Ending::Done { last_steps }) } else { None };
    failed.or(done).or(late)
}

pub(super) async fn finish(journal: &Journal, ending: Ending) -> Stored<()> {
    // Copies go before the end is recorded, so that a crash cannot leave them for ever. What they led to is on disk by then.
    let work_dir = journal.folder.work_dir();
    if work_dir.exists() {
        journal.commit().await?;
        let _ = blocking(move || crate::platform::remove_tree(&work_dir)).await;
    }
    journal.append(Event::RunFinished(ending))?;
    journal.commit().await?;
    let inbox = journal.folder.inbox();
    blocking(move || inbox.clear()).await;
    Ok(())
}

/// Marks a new writer, and closes the calls that died with the last one.
pub(super) fn record_takeover(journal: &Journal) -> Stored<()> {
    let lost = journal.with_state(RunState::lost_calls);
    [Event::RunResumed].into_iter().chain(lost).try_for_each(|event| journal.append(event))
}

/// Records the first request to cancel, the first answer to each gate, and each order that is new and allowed.
/// The sender has checked an answer's evidence, and finds out for itself why a message was passed over.
pub(super) fn accept(journal: &Journal, message: Message) -> Stored<()> {
    match message {
        Message::Cancel { request_id, reason } => {
            journal.append_if(|state| state.cancel.is_none(), Event::CancelRequested { request_id, reason }).map(drop)
        }
        Message::Decide { expires, .. } | Message::Order { expires, .. } if jiff::Timestamp::now() >= expires => Ok(()),
        Message::Decide { answer, .. } => {
            let step = journal.with_state(|state| {
                state.open_gates().find(|(_, _, open)| open.gate == answer.gate).map(|(id, ..)| id.clone())
            });
            step.map_or(Ok(()), |step| journal.append(Event::GateDecided { step, answer }))
        }
        Message::Order { order, .. } => {
            let is_allowed = |state: &RunState| {
                state.is_going()
                    && !state.team.receipts.contains_key(&order.request_id)
                    && state.team.check(&order).is_ok()
            };
            journal.append_if(is_allowed, Event::TeamOrdered(order.clone())).map(drop)
        }
    }
}

/// Returns whether the run is to be cancelled.
pub(super) fn accept_messages(journal: &Journal) -> Stored<bool> {
    journal.folder.inbox().messages().into_iter().try_for_each(|message| accept(journal, message))?;
    Ok(journal.with_state(|state| state.cancel.is_some()))
}

fn take_messages(context: &RunContext) {
    match accept_messages(&context.journal) {
        Ok(false) => context.decided.notify_one(),
        Ok(true) => context.abort(Abort::Cancelled),
        Err(error) => context.abort(Abort::Storage(error)),
    }
}

/// Beside the steps: commits what no reservation has, reads the inbox, and keeps the run's deadline.
async fn keep_house(context: &RunContext, time_left: Duration, announce_gates: impl Fn()) -> Infallible {
    let commit = async {
        loop {
            if let Err(error) = context.journal.commit_leftovers(COMMIT_DELAY).await {
                return context.abort(Abort::Storage(error));
            }
        }
    };
    let listen = async {
        while context.abort_reason().is_none() {
            tokio::time::sleep(INBOX_INTERVAL).await;
            take_messages(context);
            announce_gates();
        }
    };
    let deadline = async {
        tokio::time::sleep(time_left).await;
        context.abort(Abort::TimedOut);
    };
    tokio::join!(commit, listen, deadline);
    std::future::pending().await
}
