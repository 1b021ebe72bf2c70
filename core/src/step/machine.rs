//! What a step does next. The answer depends on the ledger and a few facts alone, so a resumed step decides as the
//! first writer would have.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_provider_sdk::FailureCode;
use jiff::Timestamp;

use super::chain::{Try, next_try};
use super::conclusion::{Catch, Conclusion};
use super::conversation::Conversation;
use super::reach::readable_outputs;
use super::spec::StepSpec;
use super::task::{AgentLaunch, AttemptId, CallTask, Launch, ProcessTask, Prompt, Task, ToolTask};
use super::tool_calls::{ToolAnswer, ToolRequest, ToolStep, next_tool_step};
use super::work::{CommandWork, Work};
use crate::model::{Binding, ModelRef};
use crate::run::{
    Attempt, Confinement, FailedCode, Gate, GateState, RunFailure, RunState, SkipCode, StepId, StepStart, StepState,
    Verdict, Workspace,
};
use crate::workflow::READ_ARTIFACT;

const SEARCH_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const TOOL_TIMEOUT_DEFAULT: Duration = Duration::from_secs(120);
const COMMAND_TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);
const AGENT_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30 * 60);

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
    /// What the artifacts say of the step's newest request for tools.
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
    /// Record that a model is passed over.
    Skip {
        model: ModelRef,
        code: SkipCode,
    },
    /// Admit this task, record its start, and hand it to an executor.
    Attempt(Task),
    /// An earlier writer handed this task over, and its executor still has it. Wait for the report.
    Rejoin(Task),
    /// Record a tool call's start, unless it is there, and hand it to an executor.
    Tool(Box<ToolTask>),
    /// Record the start of a tool call that the step answers itself.
    BeginTool(String),
    FinishTool(ToolAnswer),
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
        Action::Attempt(_) | Action::Tool(_) | Action::BeginTool(_) | Action::Wait(_) if facts.is_halted => {
            Action::Park(ParkReason::Halted)
        }
        action => action,
    }
}

impl Machine<'_> {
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
        match &self.spec.work {
            Work::Command(command) if is_command_due(self.step.attempts.last()) => {
                self.attempt_process(self.command_task(command, self.step.attempts.len()))
            }
            Work::Command(_) => self.give_up(),
            Work::Llm(_) | Work::Agent(_) | Work::Search(_) => self.ask_a_model(),
            // A gate was dealt with above, and a sub-workflow is a group, whose own steps come here in its place.
            Work::Gate(_) | Work::Workflow(_) => self.give_up(),
        }
    }

    /// A gate holds nothing while it waits. The step is simply asked again once the ledger has an answer.
    fn at_gate(self) -> Action {
        match &self.step.gate {
            None => Action::OpenGate(Gate::of(&self.run.header, self.id, self.start)),
            Some(GateState { answer: None, .. }) => Action::Park(ParkReason::AtGate),
            Some(GateState { answer: Some((_, answer)), .. }) => {
                let conclusion =
                    Conclusion::of_answer(self.spec, self.id, self.facts.catch, answer.decision, &answer.comment);
                Action::Finish(conclusion.into())
            }
        }
    }

    fn ask_a_model(self) -> Action {
        let Some(next) = next_try(self.spec, &self.step.attempts) else { return self.give_up() };
        if self.facts.is_interrupted {
            return self.fail(RunFailure::interrupted());
        }
        if let Some(action) = self.next_tool_call() {
            return action;
        }
        let binding = &self.spec.chain[next.index];
        let Some(health) = (self.facts.health)(&binding.model) else { return Action::Park(ParkReason::MissingKey) };
        if let Some(code) = self.reason_to_skip(&next, health) {
            return Action::Skip { model: binding.model.clone(), code };
        }
        if let Some(until) = self.backoff_end(next.delay) {
            return Action::Wait(until);
        }
        match self.model_task(binding, next.correction, self.step.attempts.len()) {
            Task::Process(task) => self.attempt_process(*task),
            call @ Task::Call(_) => Action::Attempt(call),
        }
    }

    /// The last usable model is tried even with its breaker open: skipping it could only fail the step.
    fn reason_to_skip(self, next: &Try, health: ModelHealth) -> Option<SkipCode> {
        let (binding, later) = self.spec.chain[next.index..].split_first()?;
        if !self.spec.can_use(binding) {
            return Some(SkipCode::ThinkingUnsupported);
        }
        let has_alternative = later.iter().any(|other| self.spec.can_use(other));
        (next.is_first && has_alternative && health == ModelHealth::BreakerOpen).then_some(SkipCode::BreakerOpen)
    }

    /// A backoff runs from the failure's own time in the ledger, so it neither restarts nor is skipped after a crash.
    fn backoff_end(self, delay: Duration) -> Option<Timestamp> {
        let until = self.step.updated.checked_add(delay).ok()?;
        // A clock that was set back must not stretch the wait.
        (self.step.updated..until).contains(&self.facts.now).then_some(until)
    }

    /// `None` unless the last reply asked for a tool that has no result yet.
    fn next_tool_call(self) -> Option<Action> {
        let action = match next_tool_step(self.step, self.facts.tools?)? {
            ToolStep::Begin(name) => Action::BeginTool(name),
            ToolStep::Answer(answer) => Action::FinishTool(answer),
            ToolStep::Search(query) => match self.search_task(query, self.step.attempts.len()) {
                Some(task) => Action::Attempt(task),
                None => Action::Park(ParkReason::MissingKey),
            },
            ToolStep::Call { attempt, index, tool, arguments } => {
                let mut task = ToolTask {
                    attempt: self.attempt_id(attempt),
                    index,
                    name: tool.tool.name.clone(),
                    arguments,
                    is_repeatable: tool.is_repeatable,
                    readable: BTreeMap::new(),
                    own_results: Vec::new(),
                    timeout: self.time_limit(TOOL_TIMEOUT_DEFAULT),
                };
                if task.name == READ_ARTIFACT {
                    task.readable = self.spec.work.tools()?.readable_givens.clone();
                    task.readable.extend(self.start.reach.givens.clone());
                    task.readable.extend(readable_outputs(self.spec, self.id, self.run));
                    let passes = (1..=self.id.pass).filter_map(|pass| self.run.steps.get(&self.id.with_pass(pass)));
                    let uses = passes.flat_map(|step| &step.tool_uses);
                    task.own_results = uses.filter_map(|used| Some(used.end?.result)).collect();
                }
                Action::Tool(task.into())
            }
        };
        Some(action)
    }

    fn open_search(self, index: usize) -> Option<Task> {
        let ToolStep::Search(query) = next_tool_step(self.step, self.facts.tools?)? else { return None };
        self.search_task(query, index)
    }

    /// `None` if the backend lacks its key.
    fn search_task(self, query: String, index: usize) -> Option<Task> {
        let searcher = self.spec.work.tools()?.searcher.as_ref()?;
        (self.facts.health)(&searcher.model)?;
        Some(self.call_task(searcher, Prompt::WebSearch(query), SEARCH_TIMEOUT_DEFAULT, index))
    }

    fn attempt_process(self, task: ProcessTask) -> Action {
        if self.facts.may_run_processes {
            Action::Attempt(Task::Process(task.into()))
        } else {
            Action::Park(ParkReason::NotAllowed)
        }
    }

    /// An attempt is open only if it outlived the writer that began it. Its task is the one that that writer made.
    fn rejoin(self, open: &Attempt) -> Action {
        let index = self.step.attempts.len() - 1;
        let task = match (&self.spec.work, self.spec.chain.iter().find(|binding| Some(&binding.model) == open.model()))
        {
            (Work::Command(command), _) => Some(Task::Process(self.command_task(command, index).into())),
            (_, Some(binding)) => Some(self.model_task(binding, open.correction().map(str::to_owned), index)),
            (_, None) => self.open_search(index),
        };
        task.map_or(Action::Park(ParkReason::Halted), Action::Rejoin)
    }

    fn model_task(self, binding: &Binding, correction: Option<String>, index: usize) -> Task {
        if let Work::Agent(agent) = &self.spec.work {
            let launch = AgentLaunch {
                work: agent.clone(),
                binding: binding.clone(),
                projection: self.start.stored_projection(),
                correction,
                output_tokens_max: self.spec.output_cap(binding),
            };
            let has_network = agent.allow_web || binding.is_subscription();
            let task = self.process_task(Launch::Agent(launch.into()), has_network, AGENT_TIMEOUT_DEFAULT, index);
            return Task::Process(task.into());
        }
        let conversation = Conversation::fold(self.spec, self.id, self.run, binding, correction);
        let timeout = if self.spec.work.is_search() { SEARCH_TIMEOUT_DEFAULT } else { self.facts.call_timeout };
        self.call_task(binding, Prompt::Conversation(conversation.into()), timeout, index)
    }

    fn call_task(self, binding: &Binding, prompt: Prompt, default_timeout: Duration, index: usize) -> Task {
        let task = CallTask {
            attempt: self.attempt_id(index),
            binding: binding.clone(),
            prompt,
            timeout: self.time_limit(default_timeout),
        };
        Task::Call(task.into())
    }

    fn command_task(self, command: &CommandWork, index: usize) -> ProcessTask {
        let launch = Launch::Command { argv: command.argv.clone(), inputs: self.start.inputs.clone() };
        self.process_task(launch, command.allow_web, COMMAND_TIMEOUT_DEFAULT, index)
    }

    fn process_task(self, launch: Launch, has_network: bool, default_timeout: Duration, index: usize) -> ProcessTask {
        let with_baseline = |workspace: &Workspace| {
            (workspace.clone(), self.run.baselines.get(&workspace.workdir).cloned().unwrap_or_default())
        };
        ProcessTask {
            attempt: self.attempt_id(index),
            launch,
            workspace: self.start.workspace.as_ref().map(with_baseline),
            has_network,
            timeout: self.time_limit(default_timeout),
        }
    }

    fn attempt_id(self, index: usize) -> AttemptId {
        AttemptId { run: self.run.header.run_id.clone(), step: self.id.clone(), index }
    }

    /// A step's own limit, or less if a sub-workflow that it is in has less left.
    fn time_limit(self, default: Duration) -> Duration {
        self.spec.timeout.unwrap_or(default).min(self.facts.time_left.unwrap_or(Duration::MAX))
    }

    /// Fails as the last attempt did, once there is none left to make.
    fn give_up(self) -> Action {
        let last = self.step.attempts.iter().rev().find_map(|attempt| match (attempt.verdict()?, attempt.model()) {
            (Verdict::Rejected { code, reason, .. }, Some(model)) => Some((*code, format!("{model}: {reason}"))),
            (Verdict::Rejected { code, reason, .. }, None) => Some((*code, reason.clone())),
            (Verdict::OutcomeUnknown { reason }, None) => Some((
                FailedCode::OutcomeUnknown,
                format!("{reason}. It could reach the network, so it is not run a second time"),
            )),
            _ => None,
        });
        let (code, reason) = last.unwrap_or((FailureCode::Unavailable.into(), "no model could be tried".to_owned()));
        self.fail(RunFailure::new(code, reason))
    }

    fn fail(self, failure: RunFailure) -> Action {
        Action::Finish(Conclusion::failure(self.spec, self.id, self.facts.catch, failure, &self.step.attempts).into())
    }
}

/// A command that was lost is run again only if it could not reach past its copy.
fn is_command_due(last: Option<&Attempt>) -> bool {
    let Some(attempt @ Attempt::Process { start, .. }) = last else { return true };
    let was_lost = matches!(attempt.verdict(), Some(Verdict::OutcomeUnknown { .. }));
    attempt.is_void() || (was_lost && start.confinement == Confinement::Confined)
}

#[cfg(test)]
mod tests;
