//! Carrying a step from its start, or from wherever the ledger has it, until it finishes or is parked.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Event, Outcome, RunFailure, RunState, StepStart, StepState};
use atlas_core::step::machine::{Action, ParkReason};
use atlas_core::step::task::Task;
use atlas_core::step::{Conclusion, Content, OfferedTool, Supplied, Unprojectable, project, reach, reuse_keys};
use serde_json::json;

use super::active::{ActiveStep, Setback};
use super::breakdown::Breakdown;
use super::context::RunContext;
use super::reuse::Kept;
use super::scope::Step;
use crate::blocking::{blocking, blocking_if_large};
use crate::exec::Permits;
use crate::store::{ArtifactWriter, Artifacts, StoreError, Stored};

pub enum StepEnd {
    Finished(Box<Outcome>),
    Parked(ParkReason),
}

/// `supplied` is needed only if the step has not begun.
pub async fn run_step(context: Arc<RunContext>, step: Step, supplied: Supplied) -> StepEnd {
    let mut active = ActiveStep::new(context.clone(), step);
    active.run(supplied).await.unwrap_or_else(|breakdown| {
        context.break_down(breakdown);
        StepEnd::Parked(ParkReason::Halted)
    })
}

impl ActiveStep {
    async fn run(&mut self, supplied: Supplied) -> Result<StepEnd, Breakdown> {
        // The last attempt's permits outlast it until the next action is known. So a failure that ends the run halts
        // it before a waiting step can take the slot and spend more.
        let mut permits = None;
        let failure = match self.act_until_done(supplied, &mut permits).await {
            Ok(end) => return Ok(end),
            Err(Setback::AskAgain) => return Ok(StepEnd::Parked(ParkReason::Halted)),
            Err(Setback::Breakdown(breakdown)) => return Err(breakdown),
            Err(Setback::Failed(failure)) => failure,
        };
        let Step { id, spec, scope } = &self.step;
        self.context.lose_attempt(id)?;
        let attempts = self.with_state(|state| Some(state.tries().to_vec())).unwrap_or_default();
        let conclusion = Conclusion::failure(spec, id, scope.catch, failure, &attempts);
        Ok(StepEnd::Finished(self.context.conclude(id, conclusion)?.into()))
    }

    async fn act_until_done(
        &mut self,
        mut supplied: Supplied,
        permits: &mut Option<Permits>,
    ) -> Result<StepEnd, Setback> {
        Box::pin(self.check_inherited_start()).await?;
        loop {
            if self.step.spec.work.tools().is_some() {
                Box::pin(self.load_tool_request()).await?;
            }
            if let Some(conclusion) = self.pass_over_own_tool() {
                return Ok(StepEnd::Finished(self.context.conclude(&self.step.id, conclusion)?.into()));
            }
            let acted = match self.next_action() {
                Action::Finish(conclusion) => {
                    return Ok(StepEnd::Finished(self.context.conclude(&self.step.id, *conclusion)?.into()));
                }
                Action::Evaluate => match Box::pin(self.run_script()).await {
                    Ok(conclusion) => {
                        return Ok(StepEnd::Finished(self.context.conclude(&self.step.id, conclusion)?.into()));
                    }
                    Err(setback) => Err(setback),
                },
                Action::ConcludeTool(end) => {
                    let conclusion = Box::pin(self.conclude_own_tool(end)).await?;
                    return Ok(StepEnd::Finished(self.context.conclude(&self.step.id, conclusion)?.into()));
                }
                Action::Park(reason) => return Ok(StepEnd::Parked(reason)),
                Action::Rejoin(_) if self.context.is_leaving() => return Ok(StepEnd::Parked(ParkReason::Halted)),
                Action::Reuse => return Box::pin(self.reuse()).await,
                Action::Begin => Box::pin(self.begin(std::mem::take(&mut supplied))).await,
                action => {
                    *permits = None;
                    self.act(action).await.map(|held| *permits = held)
                }
            };
            match acted {
                Ok(()) | Err(Setback::AskAgain) => {}
                Err(setback) => return Err(setback),
            }
        }
    }

    /// Brief and rare branches are boxed, so that every step in flight need not hold room for them.
    async fn act(&mut self, action: Action) -> Result<Option<Permits>, Setback> {
        if let Action::Attempt(Task::Call(task)) | Action::AwaitBatch(task) = &action
            && self.step.spec.is_cached_on(&task.binding)
        {
            Box::pin(self.find_openings(task)).await?;
        }
        let journal = &self.context.journal;
        let step = self.step.id.clone();
        match action {
            Action::Attempt(Task::Call(task)) => return self.make_call(task).await.map(Some),
            Action::Attempt(Task::Process(task)) if self.step.spec.runs_on.is_some() => {
                return Box::pin(self.run_on_worker(*task)).await.map(Some);
            }
            Action::Attempt(Task::Process(task)) => return Box::pin(self.run_process(*task)).await.map(Some),
            Action::OwnTool(task) => return Box::pin(self.call_own_tool(*task)).await.map(Some),
            Action::Rejoin(task) => return Box::pin(self.rejoin(task)).await.map(Some),
            Action::AwaitBatch(task) => Box::pin(self.await_batch(task)).await?,
            Action::AnnounceCheapHours { model, until } => {
                let is_news = |state: &RunState| state.cheap_hours.get(&model) != Some(&until);
                journal.append_if(is_news, Event::CheapHoursAwaited { model: model.clone(), until })?;
            }
            Action::OpenGate(gate) => journal.append(Event::GateOpened { step, gate })?,
            Action::Skip { model, code } => journal.append(Event::ModelSkipped { step, model, code })?,
            Action::Tool(task) => Box::pin(self.call_tool(&task)).await?,
            Action::BeginTool(name) => self.begin_tool(name)?,
            Action::FinishTool(answer) => Box::pin(self.finish_tool(answer)).await?,
            Action::Announce(awaited) => {
                journal.append(Event::ModelAwaited(awaited))?;
                self.context.news.notify_one();
            }
            Action::Wait(until) => Box::pin(self.nap_until(until)).await?,
            Action::Begin
            | Action::Evaluate
            | Action::ConcludeTool(_)
            | Action::Reuse
            | Action::Park(_)
            | Action::Finish(_) => {}
        }
        Ok(None)
    }

    /// For a step that an earlier writer began: checks that what it was shown is still whole.
    async fn check_inherited_start(&mut self) -> Result<(), Setback> {
        let Some(start) = self.with_state(|state| state.start.clone()) else { return Ok(()) };
        self.look_for_earlier_result(&start, None);
        self.take_up_own_tool(&start)?;
        self.take_up_unfinished_work(&start).await?;
        let artifacts = self.context.journal.folder.artifacts();
        self.shown_bytes = self.context.journal.artifacts.bytes(start.stored().iter().copied());
        Ok(blocking_if_large(self.shown_bytes, move || artifacts.read_projection(&start).map(drop)).await?)
    }

    async fn begin(&mut self, supplied: Supplied) -> Result<(), Setback> {
        let mut tools = Vec::new();
        if let Some(names) = self.step.spec.work.tool_names() {
            let offered = tokio::select! {
                biased;
                () = self.context.halted.cancelled() => return Err(Setback::AskAgain),
                () = self.step.scope.interrupted() => Err(RunFailure::interrupted()),
                offered = self.executor().offer_tools(names) => offered,
            };
            tools = offered.map_err(Setback::Failed)?;
        }
        let artifacts = &self.context.journal.artifacts;
        let input_bytes = supplied.inputs.iter().map(|input| match &input.content {
            Content::Artifact(digest) => artifacts.bytes([*digest]),
            Content::Inline(inline) => inline.text.len() as u64,
            Content::Summary { .. } | Content::Absent(_) => 0,
        });
        let bytes = input_bytes.fold(self.step.spec.prompt.len() as u64, u64::saturating_add);
        let context = self.context.clone();
        let step = self.step.clone();
        let Begun { start, first_release_key, shown_bytes } =
            blocking_if_large(bytes, move || record_start(&context, &step, &supplied, &tools)).await?;
        self.shown_bytes = shown_bytes;
        self.look_for_earlier_result(&start, first_release_key);
        self.take_up_own_tool(&start)?;
        Ok(self.take_up_unfinished_work(&start).await?)
    }

    /// An agent goes on from where the same step got to in an earlier run. If that cannot be read, it starts afresh.
    async fn take_up_unfinished_work(&self, start: &StepStart) -> Stored<()> {
        let Step { id, spec, .. } = &self.step;
        let is_new = |state: &StepState| Some(state.attempts.is_empty() && state.kept_edits.is_none());
        if !spec.work.makes_diff() || self.kept.is_some() || self.with_state(is_new) != Some(true) {
            return Ok(());
        }
        let Some((edits, source)) = self.context.reusable.unfinished(id, start).cloned() else { return Ok(()) };
        let journal = &self.context.journal;
        let store = journal.artifacts.clone();
        let digests = Vec::from_iter(edits.artifacts());
        match blocking(move || copy_artifacts(&digests, &source, &store)).await {
            Err(StoreError::ArtifactDamaged { .. }) => Ok(()),
            copied => copied.and_then(|()| journal.append(Event::EditsKept { step: id.clone(), edits: edits.into() })),
        }
    }

    fn look_for_earlier_result(&mut self, start: &StepStart, first_release_key: Option<Digest>) {
        let Step { id, spec, .. } = &self.step;
        let is_untried =
            self.with_state(|state| Some(state.attempts.is_empty() && state.tool_uses.is_empty())) == Some(true);
        if is_untried && !self.context.reusable.is_empty() {
            self.kept =
                self.context.reusable.take(&reuse_keys(spec, start.key, first_release_key, &start.reach), id).cloned();
        }
    }

    async fn reuse(&mut self) -> Result<StepEnd, Setback> {
        let Kept { result, artifacts: source, .. } = self.kept.take().ok_or(Setback::AskAgain)?;
        let store = self.context.journal.artifacts.clone();
        let digests: Vec<Digest> = result.accepted.artifacts().collect();
        blocking(move || copy_artifacts(&digests, &source, &store)).await?;
        Ok(StepEnd::Finished(self.context.conclude(&self.step.id, Conclusion::success(result))?.into()))
    }
}

/// This blocks.
fn copy_artifacts(digests: &[Digest], source: &Artifacts, store: &ArtifactWriter) -> Stored<()> {
    digests.iter().try_for_each(|digest| store.put(source.read(*digest)?).map(drop))
}

struct Begun {
    start: StepStart,
    /// The key that the first release had for it.
    first_release_key: Option<Digest>,
    shown_bytes: u64,
}

/// Projects a step's inputs, and stores all that it is shown. This blocks.
fn record_start(
    context: &RunContext,
    step: &Step,
    supplied: &Supplied,
    tools: &[OfferedTool],
) -> Result<Begun, Setback> {
    let Step { id, spec, .. } = step;
    let store = &context.journal.artifacts;
    let projected = project(spec, supplied, &store.selections, |digest| store.artifacts.read(digest));
    let projection = projected.map_err(|error| match error {
        Unprojectable::Failure(failure) => Setback::Failed(failure),
        Unprojectable::Read(error) => error.into(),
    })?;
    for input in supplied.inputs.iter().chain(supplied.readable.iter().map(|(_, input)| input)) {
        if let Content::Inline(text) = &input.content {
            store.put_hashed(text)?;
        }
    }
    // Many items may be shown the same large input, which as a part of its own is stored once.
    let parts = if id.is_in_item() { projection.parts() } else { vec![&*projection.text] };
    let parts = parts.into_iter().map(|part| store.put(part)).collect::<Stored<Vec<_>>>()?;
    let (whole, parts) =
        if let [whole] = parts[..] { (whole, Vec::new()) } else { (Digest::of(&projection.text), parts) };
    let start = StepStart {
        key: projection.key,
        system: spec.work.system().map(|text| store.put(text)).transpose()?,
        projection: whole,
        parts,
        images: projection.images.into(),
        inputs: projection.inputs,
        lasting_bytes: projection.lasting_bytes,
        tools: spec.work.tool_names().map(|_| store.put(json!(tools).to_string())).transpose()?,
        reach: context.journal.with_state(|run| reach(spec, id, supplied, run, &context.equipment.fingerprints)),
        workspace: supplied.workspace.clone().map(Box::new),
    };
    context.journal.append(Event::StepStarted { step: id.clone(), start: start.clone() })?;
    Ok(Begun { start, first_release_key: projection.first_release_key, shown_bytes: projection.text.len() as u64 })
}
