//! A run's state: the fold of its events.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, Baseline, Call, CallEnd, Ending, Event, GateState, Group, Header, Note, Outcome, ProcessEnd, RunFailure,
    StepId, StepState, Team, ToolUse, Totals, Verdict,
};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::workflow::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Paused,
    Interrupted,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct RunState {
    pub header: Header,
    pub started: Timestamp,
    /// When the newest event was written.
    pub updated: Timestamp,
    /// In the order in which they began.
    pub steps: IndexMap<StepId, StepState>,
    /// Indices into `steps`, in the order in which they finished.
    pub finish_order: Vec<usize>,
    /// How many times each node was skipped.
    pub skips: BTreeMap<String, u32>,
    /// By folder.
    pub baselines: BTreeMap<String, Baseline>,
    /// A script's labels, and the models that a script or team has bound.
    pub declared: IndexMap<String, Node>,
    pub bound: BTreeMap<ModelRef, Binding>,
    pub notes: Vec<Note>,
    pub team: Team,
    pub totals: Totals,
    /// The id and reason of the first request to cancel.
    pub cancel: Option<(String, String)>,
    pub saved: Option<serde_json::Map<String, serde_json::Value>>,
    pub ending: Option<Ending>,
    /// The last writer left only gates or idle teammates.
    is_paused: bool,
    /// Indices into `steps` of those that opened a gate.
    gate_order: Vec<usize>,
    /// Time with a writer, up to `updated`.
    pub running_time: Duration,
}

/// Zero if the clock was set back.
pub(super) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

impl RunState {
    pub fn new(header: Header, started: Timestamp) -> Self {
        Self {
            header,
            started,
            updated: started,
            steps: IndexMap::new(),
            finish_order: Vec::new(),
            skips: BTreeMap::new(),
            baselines: BTreeMap::new(),
            declared: IndexMap::new(),
            bound: BTreeMap::new(),
            notes: Vec::new(),
            team: Team::default(),
            totals: Totals::default(),
            cancel: None,
            saved: None,
            ending: None,
            is_paused: false,
            gate_order: Vec::new(),
            running_time: Duration::ZERO,
        }
    }

    /// The error says why this event cannot follow those before it.
    pub fn apply(&mut self, at: Timestamp, event: Event) -> Result<(), &'static str> {
        if self.ending.is_some() {
            return Err("it comes after the run's end");
        }
        if event != Event::RunResumed {
            self.running_time += elapsed(self.updated, at);
        }
        (self.updated, self.is_paused) = (at, event == Event::RunPaused);
        match event {
            Event::RunStarted(_) => return Err("the run starts twice"),
            Event::RunResumed | Event::RunPaused => {}
            Event::GateOpened { step, gate } => {
                if idle_step(&mut self.steps, &step, at)?.gate.replace(GateState { gate, answer: None }).is_some() {
                    return Err("a gate opens twice");
                }
                self.gate_order.extend(self.steps.get_index_of(&step));
            }
            Event::GateDecided { step, answer } => match &mut idle_step(&mut self.steps, &step, at)?.gate {
                Some(GateState { gate, answer: slot @ None }) if *gate == answer.gate => *slot = Some((at, answer)),
                _ => return Err("no gate with that evidence is open"),
            },
            Event::StepStarted { step, start } => {
                let state = StepState { start: Some(start), ..StepState::new(at) };
                if self.steps.insert(step, state).is_some() {
                    return Err("a step starts twice");
                }
            }
            Event::GroupStarted { step, items } => {
                let group = Group { items, began_after: self.running_time, ..Group::default() };
                if self.steps.insert(step, StepState { group: Some(group.into()), ..StepState::new(at) }).is_some() {
                    return Err("a step starts twice");
                }
            }
            Event::ToolStarted { step, name } => {
                let state = idle_step(&mut self.steps, &step, at)?;
                let attempt = state
                    .attempts
                    .iter()
                    .rposition(|attempt| attempt.tool_calls().is_some())
                    .ok_or("no reply asked for a tool")?;
                state.tool_uses.push(ToolUse { name, attempt, attempts_before: state.attempts.len(), end: None });
            }
            Event::ToolFinished { step, end: finished } => {
                match idle_step(&mut self.steps, &step, at)?.tool_uses.last_mut() {
                    Some(ToolUse { end: end @ None, .. }) => *end = Some(finished),
                    _ => return Err("no tool is in use"),
                }
            }
            Event::NodeDeclared { node } => _ = self.declared.insert(node.id.clone(), *node),
            Event::ModelBound { binding } => _ = self.bound.entry(binding.model.clone()).or_insert(*binding),
            Event::Noted(note) => self.notes.push(note),
            Event::TeamOrdered(order) => self.team.apply(at, *order)?,
            Event::WorkspaceFrozen { workdir, baseline } => {
                if self.baselines.insert(workdir, baseline).is_some() {
                    return Err("a folder is frozen twice");
                }
            }
            Event::ProcessStarted { step, start } => {
                idle_step(&mut self.steps, &step, at)?.attempts.push(Attempt::Process {
                    start,
                    calls: Vec::new(),
                    end: None,
                });
            }
            Event::ProcessFinished { step, end: finished } => {
                let state = self
                    .steps
                    .get_mut(&step)
                    .filter(|state| state.open_call().is_none())
                    .ok_or("its step never started, or has a call open")?;
                let Some(Attempt::Process { end: end @ None, .. }) = state.attempts.last_mut() else {
                    return Err("no process is running");
                };
                (*end, state.updated) = (Some(Box::new(finished)), at);
            }
            Event::CallStarted { step, start } => {
                self.count(&step, |totals| totals.open(&start));
                if let Some(member) = self.team.members.get_mut(&step.node) {
                    member.unread.retain(|sequence| !start.mail.contains(sequence));
                }
                let call = Call { start, end: None };
                match self
                    .steps
                    .get_mut(&step)
                    .filter(|state| state.open_call().is_none())
                    .and_then(|state| state.attempts.last_mut())
                {
                    Some(Attempt::Process { calls, end: None, .. }) => calls.push(call),
                    _ => idle_step(&mut self.steps, &step, at)?.attempts.push(Attempt::Call(call)),
                }
            }
            Event::ModelSkipped { step, model, code } => {
                idle_step(&mut self.steps, &step, at)?.attempts.push(Attempt::Skipped { model, code });
            }
            Event::CallFinished { step, end: finished } => {
                let state = self.steps.get_mut(&step).ok_or("its step never started")?;
                let Some(Call { start, end: end @ None }) = state.attempts.last_mut().and_then(Attempt::last_call_mut)
                else {
                    return Err("no call is open");
                };
                let start = start.clone();
                (*end, state.updated) = (Some(Box::new(finished.clone())), at);
                self.count(&step, |totals| totals.settle(&start, &finished));
            }
            Event::StepFinished { step, outcome } => {
                if let Some(group) = step.item.and_then(|_| self.steps.get_mut(&step.parent()?)?.group.as_mut()) {
                    *if outcome.failure().is_some() { &mut group.failed } else { &mut group.succeeded } += 1;
                }
                if let Some(member) = self.team.members.get_mut(&step.node) {
                    member.turns_ended = step.pass.min(member.last_turn());
                }
                let entry = self.steps.entry(step.clone());
                self.finish_order.push(entry.index());
                entry.or_insert_with(|| StepState::new(at));
                idle_step(&mut self.steps, &step, at)?.outcome = Some(outcome);
            }
            Event::NodeSkipped { node } => *self.skips.entry(node).or_default() += 1,
            Event::CancelRequested { request_id, reason } => {
                self.cancel.get_or_insert((request_id, reason));
            }
            Event::WorkflowSaved { result } => self.saved = Some(result),
            Event::RunFinished(ending) => self.ending = Some(ending),
        }
        Ok(())
    }

    /// A call counts towards the run, and towards each step that it is within.
    fn count(&mut self, step: &StepId, add: impl Fn(&mut Totals)) {
        add(&mut self.totals);
        for id in step.ancestors() {
            self.steps
                .get_mut(&id)
                .and_then(|step| step.group.as_mut())
                .into_iter()
                .for_each(|group| add(&mut group.totals));
        }
    }

    pub fn group(&self, step: &StepId) -> Option<&Group> {
        self.steps.get(step)?.group.as_deref()
    }

    /// Whether a step that this one is part of has ended without it.
    pub fn is_abandoned(&self, step: &StepId) -> bool {
        step.ancestors().any(|id| self.steps.get(&id).is_some_and(|group| group.outcome.is_some()))
    }

    pub fn status(&self, has_writer: bool) -> Status {
        match self.ending {
            Some(Ending::Done { .. }) => Status::Done,
            Some(Ending::Failed { .. }) => Status::Failed,
            Some(Ending::Cancelled) => Status::Cancelled,
            None if self.is_paused => Status::Paused,
            None if has_writer => Status::Running,
            None => Status::Interrupted,
        }
    }

    /// The events that close the calls and processes which died with their writer.
    pub fn lost_calls(&self) -> Vec<Event> {
        let open = self.steps.iter().filter_map(|(id, step)| Some((id, step.open_call()?)));
        let reason = "Atlas stopped during the call, so the vendor may have billed it";
        let calls =
            open.map(|(id, start)| Event::CallFinished { step: id.clone(), end: CallEnd::unknown(start, reason, 0) });
        let running =
            self.steps.iter().filter(|(_, step)| matches!(step.open_attempt(), Some(Attempt::Process { .. })));
        let verdict = Verdict::OutcomeUnknown { reason: "Atlas stopped while it ran".to_owned() };
        let end = ProcessEnd { verdict, transcript: None, duration_ms: 0 };
        calls.chain(running.map(|(id, _)| Event::ProcessFinished { step: id.clone(), end: end.clone() })).collect()
    }

    /// The status for a reader. With no writer, a call still open is lost, and is shown as a resume will record it.
    pub fn settle_for_reader(&mut self, has_writer: bool) -> Status {
        let status = self.status(has_writer);
        if status == Status::Interrupted {
            self.lost_calls().into_iter().for_each(|event| _ = self.apply(self.updated, event));
        }
        status
    }

    pub fn finished_steps(&self) -> impl DoubleEndedIterator<Item = (&StepId, &StepState)> {
        self.finish_order.iter().filter_map(|&index| self.steps.get_index(index))
    }

    /// Every gate that the run has opened, oldest first.
    pub fn gates(&self) -> impl Iterator<Item = (&StepId, &StepState, &GateState)> {
        let steps = self.gate_order.iter().filter_map(|&index| self.steps.get_index(index));
        steps.filter_map(|(id, step)| Some((id, step, step.gate.as_ref()?)))
    }

    /// The gates that can still be decided. A run that is ending has withdrawn them all.
    pub fn open_gates(&self) -> impl Iterator<Item = (&StepId, &StepState, &GateState)> {
        let is_going = !self.gate_order.is_empty() && self.is_going();
        self.gates().filter(move |(id, _, gate)| is_going && gate.answer.is_none() && !self.is_abandoned(id))
    }

    /// Each of a script's reports, by name.
    pub fn reports(&self) -> impl Iterator<Item = (&String, Digest)> {
        self.notes
            .iter()
            .filter_map(|note| if let Note::Report { name, sha256, .. } = note { Some((name, *sha256)) } else { None })
    }

    /// It has not ended, and is not about to.
    pub fn is_going(&self) -> bool {
        self.ending.is_none() && self.cancel.is_none() && self.fatal_failure().is_none()
    }

    /// The first failure that ends the run.
    pub fn fatal_failure(&self) -> Option<(&StepId, &RunFailure)> {
        self.finished_steps().find_map(|(id, step)| match &step.outcome {
            Some(Outcome::Failed { failure }) => Some((id, failure)),
            _ => None,
        })
    }

    /// A node's steps, oldest first, its items among them.
    pub fn passes<'a>(&'a self, node: &'a str) -> impl DoubleEndedIterator<Item = (&'a StepId, &'a StepState)> {
        self.steps.iter().filter(move |(id, _)| id.node == node)
    }
}

/// A step that has begun, has not finished, and has no attempt in flight.
fn idle_step<'a>(
    steps: &'a mut IndexMap<StepId, StepState>,
    id: &StepId,
    at: Timestamp,
) -> Result<&'a mut StepState, &'static str> {
    let step = steps.get_mut(id).ok_or("its step never started")?;
    if step.outcome.is_some() || step.open_attempt().is_some() {
        return Err("its step has finished, or has an attempt open");
    }
    step.updated = at;
    Ok(step)
}
