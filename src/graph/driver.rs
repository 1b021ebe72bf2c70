//! Running the steps that the walk says are due.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Awaited, Event, FailedCode, Outcome, RunFailure, RunState, StepId};
use atlas_core::step::{Selections, StepSpec};
use atlas_core::workflow::served;
use jiff::SignedDuration;

use super::closing;
use super::lowered::Graph;
use super::walk::{Ticket, Walk};
use super::world::World;
use crate::blocking::{blocking, in_place};
use crate::step::{
    Abort, BATCH_ITEMS_MAX, Breakdown, RunContext, RunningSteps, Step, StepEnd, StepEvent, StopReason, run_step,
};
use crate::store::Stored;

const BATCHES_AT_ONCE: usize = 4;
const WAIT_LONG: SignedDuration = SignedDuration::from_secs(5);

struct LiveWorld<'a> {
    context: &'a RunContext,
    skips_recorded: &'a mut BTreeMap<String, u32>,
}

impl World for LiveWorld<'_> {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        self.context.journal.with_state(look)
    }

    fn record(&mut self, event: Event) -> Stored<()> {
        match &event {
            Event::NodeSkipped { node } if let Some(count @ 1..) = self.skips_recorded.get_mut(node) => {
                *count -= 1;
                return Ok(());
            }
            Event::StepFinished { outcome: Outcome::Failed { .. }, .. } if self.context.is_halted() => return Ok(()),
            Event::StepFinished { outcome: Outcome::Failed { .. }, .. } => self.context.halt(),
            _ => {}
        }
        self.context.journal.append(event)
    }

    fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        in_place(self.size(digest), || self.context.journal.artifacts.artifacts.read(digest))
    }

    fn size(&self, digest: Digest) -> u64 {
        self.context.journal.artifacts.size(digest).unwrap_or(0)
    }

    fn put(&mut self, bytes: Vec<u8>) -> Stored<Digest> {
        in_place(bytes.len() as u64, || self.context.journal.artifacts.put(bytes))
    }

    fn selections(&self) -> &Selections {
        &self.context.journal.artifacts.selections
    }

    fn items_max(&self) -> usize {
        usize::MAX
    }
}

/// It holds nothing of a writer, so after a pause the next writer of this process can go on with it.
pub struct GraphDriver<'g> {
    graph: &'g Graph,
    walk: Walk<'g>,
    running: RunningSteps<Ticket>,
    /// A resume skips the same nodes again, and must not record that twice.
    skips_recorded: BTreeMap<String, u32>,
    /// Its steps may wait for hours.
    has_economy: bool,
}

impl<'g> GraphDriver<'g> {
    pub fn new(graph: &'g Graph, context: &RunContext) -> Self {
        let mut walk = Walk::new(graph);
        // Enough items are made ready to keep every slot busy, and no more, so that memory does not grow with their number.
        walk.window = 2 * graph.checked.workflow.guards.parallelism() as usize;
        let specs = Vec::from_iter(graph.all().into_iter().flat_map(|graph| &graph.specs));
        if specs.iter().any(|spec| spec.chain.iter().any(|binding| spec.is_batched_on(binding))) {
            walk.window = walk.window.max(BATCHES_AT_ONCE * BATCH_ITEMS_MAX);
        }
        let has_economy = specs.iter().any(|spec| spec.economy);
        let skips_recorded = context.journal.with_state(|state| state.skips.clone());
        Self { graph, walk, running: RunningSteps::default(), skips_recorded, has_economy }
    }

    /// Runs the graph until nothing is in flight. Steps that the ledger already holds are not run again.
    pub async fn drive(&mut self, context: &Arc<RunContext>) -> Result<StopReason, Breakdown> {
        if let Some((name, failure)) = make_ready(self.graph, context).await? {
            let step = StepId::new(None, name.split('/').next().unwrap_or_default(), 1);
            let event = Event::StepFinished { step, outcome: Outcome::Failed { failure } };
            context.journal.append_if(|state| state.fatal_failure().is_none(), event)?;
            return Ok(StopReason::Stopped);
        }
        let mut world = LiveWorld { context, skips_recorded: &mut self.skips_recorded };
        loop {
            let now = context.journal.folder.system.now();
            let is_long = |awaited: &Awaited| now.duration_until(awaited.until) > WAIT_LONG;
            self.walk.is_waiting =
                self.has_economy || context.journal.with_state(|state| state.waiting(now).any(is_long));
            while let Some((ticket, supplied)) = self.walk.next(&mut world, context.is_halted())? {
                self.running.start(context, ticket.step.clone(), supplied, ticket);
            }
            match self.running.next(context).await? {
                StepEvent::Ended(ticket, outcome) => self.walk.settle(&ticket, &outcome, &world),
                StepEvent::Woken => {}
                StepEvent::Idle => break,
            }
        }
        let Some(last_steps) = self.walk.last_steps() else { return Ok(self.running.stop_reason(context)) };
        let is_summed_up = sum_up(self.graph, context).await?;
        Ok(if is_summed_up { StopReason::Finished(last_steps) } else { StopReason::Stopped })
    }
}

/// Runs the closing summary, if there is one. Returns false if it is left for a resume.
async fn sum_up(graph: &Graph, context: &Arc<RunContext>) -> Stored<bool> {
    let is_unfinished = |step: &Step| {
        context.journal.with_state(|run| run.steps.get(&step.id).is_none_or(|state| state.outcome.is_none()))
    };
    let Some(step) = closing::step(graph).filter(is_unfinished) else { return Ok(true) };
    let outputs = context.journal.with_state(|state| closing::outputs(graph, state));
    let artifacts = context.journal.folder.artifacts();
    let supplied = blocking(move || closing::supplied(&artifacts, &outputs)).await;
    match (run_step(context.clone(), step.clone(), supplied).await, context.abort_reason()) {
        (StepEnd::Finished(_), _) => Ok(true),
        // The work is done, and only its summary is late.
        (StepEnd::Parked(_), Some(Abort::TimedOut)) => {
            let failure =
                RunFailure::new(FailedCode::RunTimeout, "the run passed guards.timeout_s before it was summed up");
            context.conclude(&step.id, step.failing(failure)).map(|_| true)
        }
        (StepEnd::Parked(_), _) => Ok(false),
    }
}

/// Before any step starts, folders are frozen and MCP servers are asked for their tools: all steps then see the
/// same files, and a bad folder or tool name costs nothing. Returns the first node that cannot run.
async fn make_ready(graph: &Graph, context: &RunContext) -> Stored<Option<(String, RunFailure)>> {
    let executor = &context.equipment.executor;
    let journal = &context.journal;
    let is_new = journal.with_state(|state| state.steps.is_empty());
    let is_unfrozen = |workdir: &&String| journal.with_state(|state| !state.baselines.contains_key(*workdir));
    let specs: Vec<&Arc<StepSpec>> = graph.all().into_iter().flat_map(|graph| &graph.specs).collect();
    let mut includes = graph.plan.workdirs();
    for spec in specs {
        if let Some(workdir) = spec.copy.workdir.as_ref().filter(is_unfrozen).filter(|_| executor.runs_processes()) {
            match executor.freeze(workdir, includes.remove(workdir).unwrap_or_default()).await {
                Ok(baseline) => journal.append(Event::WorkspaceFrozen { workdir: workdir.to_owned(), baseline })?,
                Err(error) => return Ok(Some((spec.name.clone(), error.into_failure()?))),
            }
        }
        let Some(tools) = spec.work.tools().filter(|_| is_new) else { continue };
        let of_servers: Vec<String> = tools.names.iter().filter(|name| served(name).is_some()).cloned().collect();
        tokio::select! {
            biased;
            offered = executor.offer_tools(&of_servers) => if let Err(failure) = offered {
                return Ok(Some((spec.name.clone(), failure)));
            },
            () = context.aborted() => break,
        }
    }
    Ok(None)
}
