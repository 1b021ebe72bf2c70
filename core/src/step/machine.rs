//! What a step does next. The answer depends on the ledger and a few facts alone, so a resumed step decides as the
//! first writer would have.

mod tasks;

use std::time::Duration;

use atlas_provider_sdk::FailureCode;
use jiff::Timestamp;

use super::chain::{Try, tries_left};
use super::conclusion::{Catch, Conclusion};
use super::patience::{Outlook, Patience, Prospect, Wait};
use super::spec::{Saving, StepSpec};
use super::task::{CallTask, ProcessTask, Task, ToolTask};
use super::tool_calls::{ToolAnswer, ToolRequest, ToolStep, next_tool_step};
use super::tool_node::{self, Next};
use super::work::{ToolWork, Work};
use crate::model::{Binding, ModelRef};
use crate::pace::Hindrance;
use crate::run::{
    Attempt, Awaited, Confinement, FailedCode, Gate, GateState, RunFailure, RunState, SkipCode, StepId, StepStart,
    StepState, ToolEnd, Verdict,
};

/// A step that brings down whichever worker takes it must not go on to bring down them all.
const WORKERS_LOST_MAX: usize = 5;

/// What the machine must know that the ledger does not hold.
pub struct Facts<'a> {
    pub now: Timestamp,
    /// The run is stopping, so nothing new may start.
    pub is_halted: bool,
    /// This teammate's turn was told to stop.
    pub is_interrupted: bool,
    /// An earlier run has this step's result.
    pub is_reusable: bool,
    pub may_run_processes: bool,
    pub catch: Catch,
    /// The least running time that any sub-workflow round the step has left.
    pub time_left: Option<Duration>,
    /// For a call whose node sets no limit.
    pub call_timeout: Duration,
    /// `None` for a model that lacks its key.
    pub health: &'a dyn Fn(&ModelRef) -> Option<ModelHealth>,
    /// Why this process sends a model nothing just now, and for how much longer.
    pub closure: &'a dyn Fn(&ModelRef) -> Option<(Hindrance, Duration)>,
    pub patience: Patience,
    /// What the artifacts say of the step's newest request for tools, or of its own tool.
    pub tools: Option<&'a ToolRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelHealth {
    Good,
    /// It has failed so often of late that steps pass it over.
    BreakerOpen,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Project the inputs, and record what the step is shown.
    Begin,
    /// Take the earlier run's result.
    Reuse,
    OpenGate(Gate),
    /// Run the step's code, and finish as `scripts::conclude` says. That is pure and free, so nothing is recorded first.
    Evaluate,
    /// Call a `tool` node's tool. The task lacks the arguments that come from inputs, since those are in artifacts.
    OwnTool(Box<ToolTask>),
    /// Finish as `tool_node::conclude` says of this result.
    ConcludeTool(ToolEnd),
    /// Record that a model is passed over.
    Skip {
        model: ModelRef,
        code: SkipCode,
    },
    /// Admit this task, record its start, and hand it to an executor.
    Attempt(Task),
    /// An earlier writer handed this task to the workers. Wait for the report.
    Rejoin(Task),
    /// This call is reserved, and is in a batch or waits for the next. Wait for its result.
    AwaitBatch(Box<CallTask>),
    /// Record that the step is about to wait until a model costs less.
    AnnounceCheapHours {
        model: ModelRef,
        until: Timestamp,
    },
    /// Record a tool call's start, unless it is there, and hand it to an executor.
    Tool(Box<ToolTask>),
    /// Record the start of a tool call that the step answers itself.
    BeginTool(String),
    FinishTool(ToolAnswer),
    /// Record what the step is about to wait for.
    Announce(Awaited),
    /// Hold nothing until then, and ask again.
    Wait(Timestamp),
    /// Leave the step unfinished. Whoever lifts the reason runs it again.
    Park(ParkReason),
    Finish(Box<Conclusion>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParkReason {
    AtGate,
    Halted,
    MissingKey,
    /// The owner does not let agents or commands run.
    NotAllowed,
}

/// The state of a step that has been projected and has not finished.
#[derive(Clone, Copy)]
struct Machine<'a> {
    spec: &'a StepSpec,
    id: &'a StepId,
    run: &'a RunState,
    step: &'a StepState,
    start: &'a StepStart,
    facts: &'a Facts<'a>,
}

pub fn next(spec: &StepSpec, id: &StepId, run: &RunState, facts: &Facts<'_>) -> Action {
    let Some((step, start)) = run.steps.get(id).and_then(|step| Some((step, step.start.as_ref()?))) else {
        return match facts {
            Facts { is_halted: true, .. } => Action::Park(ParkReason::Halted),
            Facts { may_run_processes: false, .. } if spec.work.runs_process() => Action::Park(ParkReason::NotAllowed),
            _ => Action::Begin,
        };
    };
    let action = Machine { spec, id, run, step, start, facts }.decide();
    // A halted run still records what is already known, but starts nothing.
    match action {
        Action::Attempt(_)
        | Action::Evaluate
        | Action::Tool(_)
        | Action::OwnTool(_)
        | Action::BeginTool(_)
        | Action::Announce(_)
        | Action::AnnounceCheapHours { .. }
        | Action::AwaitBatch(_)
        | Action::Wait(_)
            if facts.is_halted =>
        {
            Action::Park(ParkReason::Halted)
        }
        action => action,
    }
}

/// The task of a step's call that is in a batch, for a run that is ending and starts no step.
pub fn batched_task(spec: &StepSpec, id: &StepId, run: &RunState, facts: &Facts<'_>) -> Option<Box<CallTask>> {
    match next(spec, id, run, &Facts { is_halted: false, ..*facts }) {
        Action::AwaitBatch(task) => Some(task),
        _ => None,
    }
}

/// Whether a step may call this model now. A running agent's gateway asks before each of its calls.
pub fn prospect(spec: &StepSpec, id: &StepId, run: &RunState, facts: &Facts<'_>, model: &ModelRef) -> Prospect {
    let Some(step) = run.steps.get(id) else { return Prospect::Ready };
    let Facts { patience, now, .. } = *facts;
    Outlook { run, id, step, model, retry: spec.retry, patience, closure: (facts.closure)(model), now }.prospect()
}

impl<'a> Machine<'a> {
    fn decide(self) -> Action {
        if self.spec.work.is_gate() {
            return self.at_gate();
        }
        if let Some(result) = self.step.result() {
            return Action::Finish(Conclusion::success(result).into());
        }
        if self.step.attempts.is_empty() && self.facts.is_reusable {
            return Action::Reuse;
        }
        if let Some(open) = self.step.open_attempt() {
            return self.rejoin(open);
        }
        if self.facts.time_left == Some(Duration::ZERO) {
            return self.fail(RunFailure::new(FailedCode::RunTimeout, "its workflow has passed its guards.timeout_s"));
        }
        if self.spec.runs_on.is_some() && self.step.workers_lost() >= WORKERS_LOST_MAX {
            let last = self.step.tries().last().and_then(Attempt::failure).map_or("", |(_, reason)| reason);
            let reason = format!("{WORKERS_LOST_MAX} tries in a row were lost. The last time, {last}");
            return self.fail(RunFailure::new(FailedCode::WorkerLost, reason));
        }
        match &self.spec.work {
            Work::Command(command) if is_command_due(self.step.tries().last()) => {
                self.attempt_process(self.command_task(command, self.step.attempts.len()))
            }
            Work::Command(_) => self.give_up(),
            Work::Script => Action::Evaluate,
            Work::Tool(tool) => self.use_own_tool(tool),
            Work::Llm(_) | Work::Agent(_) | Work::Search(_) => self.ask_a_model(),
            // A gate was dealt with above, and a sub-workflow is a group, whose own steps come here in its place.
            Work::Gate(_) | Work::Workflow(_) => self.give_up(),
        }
    }

    /// A gate holds nothing while it waits. The step is simply asked again once the ledger has an answer.
    fn at_gate(self) -> Action {
        match self.step.gate.as_deref() {
            None => Action::OpenGate(Gate::of(&self.run.header, self.id, self.start)),
            Some(GateState { answer: None, .. }) => Action::Park(ParkReason::AtGate),
            Some(GateState { answer: Some((_, answer)), .. }) => {
                Action::Finish(Conclusion::of_answer(self.spec, self.id, self.facts.catch, &answer.output()).into())
            }
        }
    }

    fn use_own_tool(self, work: &ToolWork) -> Action {
        let Some(tool) = self.facts.tools.and_then(|request| request.offered.first()) else {
            return self.fail(RunFailure::new(FailedCode::UnknownTool, format!("there is no tool `{}`", work.name)));
        };
        match tool_node::next(self.step, tool.is_repeatable, self.spec.retry) {
            Next::Call { after } => match (self.backoff_end(after), self.tool_task(0, 0, tool, work.args.clone())) {
                (Some(until), _) => Action::Wait(until),
                (None, task) => task.map_or_else(|| self.give_up(), |task| Action::OwnTool(task.into())),
            },
            Next::Conclude(end) => Action::ConcludeTool(end),
            Next::InDoubt => self.fail(tool_node::in_doubt(&format!("Atlas stopped while `{}` was called", work.name))),
        }
    }

    fn ask_a_model(self) -> Action {
        let tries = tries_left(self.spec, self.step.tries(), self.facts.patience);
        if tries.is_empty() {
            return self.give_up();
        }
        if self.facts.is_interrupted {
            return self.fail(RunFailure::interrupted());
        }
        self.next_tool_call().unwrap_or_else(|| self.choose_among(&tries))
    }

    /// The first model that has not been set aside. With none left, whichever will be back soonest.
    fn choose_among(self, tries: &[Try<'_>]) -> Action {
        let mut in_reserve = Vec::new();
        let mut given_up = Vec::new();
        for (index, next) in tries.iter().enumerate() {
            let model = &next.binding.model;
            let Some(health) = (self.facts.health)(model) else { return Action::Park(ParkReason::MissingKey) };
            let prospect = self.prospect(model);
            if let Some(code) = self.reason_to_skip(next, &tries[index + 1..], health, &prospect) {
                return Action::Skip { model: model.clone(), code };
            }
            let wait = match prospect {
                Prospect::Ready => None,
                Prospect::Wait(wait) => Some(wait),
                Prospect::Hopeless(failure) => {
                    given_up.push((model, failure));
                    continue;
                }
            };
            if !next.is_set_aside && !wait.as_ref().is_some_and(|wait| wait.is_prolonged) {
                return self.make(next, wait);
            }
            in_reserve.push((next, wait));
        }
        let soonest = in_reserve.into_iter().min_by_key(|(_, wait)| wait.as_ref().map(|wait| wait.awaited.until));
        if let Some((next, wait)) = soonest {
            return self.make(next, wait);
        }
        let last_to_fail = self.last_failure().and_then(|(model, _)| model);
        let told = given_up.into_iter().rfind(|(model, _)| last_to_fail.is_none_or(|last| last == *model));
        told.map_or_else(|| self.give_up(), |(_, failure)| self.fail(failure))
    }

    fn prospect(self, model: &ModelRef) -> Prospect {
        prospect(self.spec, self.id, self.run, self.facts, model)
    }

    /// The last usable model is never skipped: that could only fail the step.
    fn reason_to_skip(
        self,
        next: &Try<'_>,
        later: &[Try<'_>],
        health: ModelHealth,
        prospect: &Prospect,
    ) -> Option<SkipCode> {
        if !self.spec.can_use(next.binding) {
            return Some(SkipCode::ThinkingUnsupported);
        }
        let sees_enough = |one: &Try<'_>| self.start.images.is_empty() || one.binding.image_tokens_max().is_some();
        if !sees_enough(next) {
            return Some(SkipCode::CannotSee);
        }
        if !next.is_first || !later.iter().any(|other| self.spec.can_use(other.binding) && sees_enough(other)) {
            return None;
        }
        match prospect {
            _ if health == ModelHealth::BreakerOpen => Some(SkipCode::BreakerOpen),
            Prospect::Hopeless(_) | Prospect::Wait(Wait { is_prolonged: true, .. }) => Some(SkipCode::NotAnswering),
            Prospect::Ready | Prospect::Wait(_) => None,
        }
    }

    fn make(self, next: &Try<'_>, wait: Option<Wait>) -> Action {
        if let Some(wait) = wait {
            return self.wait_out(wait);
        }
        if let Some(until) = self.backoff_end(next.delay) {
            return Action::Wait(until);
        }
        if let Some(action) = self.wait_for_cheap_hours(next.binding) {
            return action;
        }
        match self.model_task(next.binding, next.correction.clone(), self.step.attempts.len()) {
            Task::Process(task) => self.attempt_process(*task),
            call @ Task::Call(_) => Action::Attempt(call),
        }
    }

    fn wait_for_cheap_hours(self, binding: &Binding) -> Option<Action> {
        if !self.spec.economy || self.spec.saving_on(binding) != Some(Saving::CheapHours) {
            return None;
        }
        let until = binding.peak_end(self.facts.now)?;
        let is_news = self.run.cheap_hours.get(&binding.model) != Some(&until);
        Some(if is_news {
            Action::AnnounceCheapHours { model: binding.model.clone(), until }
        } else {
            self.wait_until(until)
        })
    }

    fn wait_out(self, Wait { awaited, is_news, .. }: Wait) -> Action {
        if is_news {
            return Action::Announce(awaited);
        }
        self.wait_until(awaited.until)
    }

    fn wait_until(self, until: Timestamp) -> Action {
        let deadline = self.facts.time_left.and_then(|left| self.facts.now.checked_add(left).ok());
        Action::Wait(deadline.map_or(until, |deadline| deadline.min(until)))
    }

    /// A backoff runs from the failure's own time in the ledger, so it neither restarts nor is skipped after a crash.
    fn backoff_end(self, delay: Duration) -> Option<Timestamp> {
        let until = self.step.updated.checked_add(delay).ok()?;
        // A clock that was set back must not stretch the wait.
        (self.step.updated..until).contains(&self.facts.now).then_some(until)
    }

    /// `None` unless the last reply asked for a tool that has no result yet.
    fn next_tool_call(self) -> Option<Action> {
        let action = match next_tool_step(self.step, self.facts.tools?, self.facts.patience)? {
            ToolStep::Begin(name) => Action::BeginTool(name),
            ToolStep::Answer(answer) => Action::FinishTool(answer),
            ToolStep::Search(query) => self.search(query),
            ToolStep::Call { attempt, index, tool, arguments } => {
                Action::Tool(self.tool_task(attempt, index, tool, arguments)?.into())
            }
        };
        Some(action)
    }

    /// A backend that is given up on fails the tool call, and the model goes on without it.
    fn search(self, query: String) -> Action {
        let Some(Task::Call(task)) = self.search_task(query, self.step.attempts.len()) else {
            return Action::Park(ParkReason::MissingKey);
        };
        match self.prospect(&task.binding.model) {
            Prospect::Ready => Action::Attempt(Task::Call(task)),
            Prospect::Wait(wait) => self.wait_out(wait),
            Prospect::Hopeless(failure) => Action::FinishTool(ToolAnswer::failed_search(failure.code, &failure.reason)),
        }
    }

    fn open_search(self, index: usize) -> Option<Task> {
        let ToolStep::Search(query) = next_tool_step(self.step, self.facts.tools?, self.facts.patience)? else {
            return None;
        };
        self.search_task(query, index)
    }

    fn attempt_process(self, task: ProcessTask) -> Action {
        if self.facts.may_run_processes {
            Action::Attempt(Task::Process(task.into()))
        } else {
            Action::Park(ParkReason::NotAllowed)
        }
    }

    /// An attempt is open only if it is in a batch, or outlived the writer that began it. Its task is the one that was made then.
    fn rejoin(self, open: &Attempt) -> Action {
        let index = self.step.attempts.len() - 1;
        let task = match (&self.spec.work, self.spec.chain.iter().find(|binding| Some(&binding.model) == open.model()))
        {
            (Work::Command(command), _) => Some(Task::Process(self.command_task(command, index).into())),
            (_, Some(binding)) => Some(self.model_task(binding, open.correction().map(str::to_owned), index)),
            (_, None) => self.open_search(index),
        };
        match task {
            Some(Task::Call(task)) if self.step.batched_call().is_some() => Action::AwaitBatch(task),
            task => task.map_or(Action::Park(ParkReason::Halted), Action::Rejoin),
        }
    }

    /// How the newest attempt to fail did, and its model.
    fn last_failure(self) -> Option<(Option<&'a ModelRef>, RunFailure)> {
        self.step.tries().iter().rev().find_map(|attempt| {
            let failure = match (attempt.verdict()?, attempt.model()) {
                (Verdict::Rejected { code, reason, .. }, Some(model)) => {
                    RunFailure::new(*code, format!("{model}: {reason}"))
                }
                (Verdict::Rejected { code, reason, .. }, None) => RunFailure::new(*code, reason),
                (Verdict::OutcomeUnknown { reason }, None) => RunFailure::new(
                    FailedCode::OutcomeUnknown,
                    format!("{reason}. It could reach the network, so it is not run a second time"),
                ),
                _ => return None,
            };
            Some((attempt.model(), failure))
        })
    }

    /// Fails as the last attempt did, once there is none left to make.
    fn give_up(self) -> Action {
        let untried = || RunFailure::new(FailureCode::Unavailable.into(), "no model could be tried");
        self.fail(self.last_failure().map_or_else(untried, |(_, failure)| failure))
    }

    fn fail(self, failure: RunFailure) -> Action {
        Action::Finish(Conclusion::failure(self.spec, self.id, self.facts.catch, failure, self.step.tries()).into())
    }
}

/// A command that was lost is run again only if it could not reach past its copy.
fn is_command_due(last: Option<&Attempt>) -> bool {
    let Some(attempt @ Attempt::Process { start, .. }) = last else { return true };
    let was_lost = matches!(attempt.verdict(), Some(Verdict::OutcomeUnknown { .. }));
    // Until a worker has said so, the confinement is only what was expected.
    let is_known = attempt.remote().is_none_or(|remote| remote.worker.is_some());
    attempt.is_void() || (was_lost && is_known && start.confinement == Confinement::Confined)
}

#[cfg(test)]
mod tests;
