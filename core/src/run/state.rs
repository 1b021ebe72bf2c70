//! A run's state: the fold of its events.

mod batches;
mod calls;
mod files;
mod gates;
mod remote;
mod retried;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use atlas_provider_sdk::Setting;
use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::step::elapsed;
use super::weather::Moment;
use super::{
    Attempt, Awaited, Baseline, Ending, Event, GateState, Group, Header, Note, Outcome, RunFailure, StepId, StepState,
    Team, Totals, Weather,
};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::workflow::{Cap, ITEMS_MAX, Node};

pub use batches::Batch;

const LONG_WAIT: Duration = Duration::from_secs(10);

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

impl Status {
    pub fn of_ending(ending: &Ending) -> Self {
        match ending {
            Ending::Done { .. } => Self::Done,
            Ending::Failed { .. } => Self::Failed,
            Ending::Cancelled => Self::Cancelled,
        }
    }
}

/// A gate, with the step that opened it.
pub type GateAt<'a> = (&'a StepId, &'a StepState, &'a GateState);

#[derive(Clone, Debug)]
pub struct RunState {
    pub header: Header,
    pub started: Timestamp,
    /// When the newest event was written.
    pub updated: Timestamp,
    /// In the order in which they began.
    pub steps: IndexMap<StepId, Arc<StepState>>,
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
    /// What each running agent did last.
    pub doing: BTreeMap<StepId, String>,
    pub team: Team,
    /// By Atlas's own name for each.
    pub batches: IndexMap<String, Batch>,
    /// When each model that steps have waited for gets cheaper.
    pub cheap_hours: BTreeMap<ModelRef, Timestamp>,
    /// The parts of the cluster that steps are waiting for, each with the reason.
    pub cluster_waits: BTreeMap<String, String>,
    /// A worker has taken one of its attempts, so the cluster's addresses are right.
    pub has_reached_workers: bool,
    pub totals: Totals,
    pub weather: BTreeMap<ModelRef, Weather>,
    /// By node: the settings without which a model answered, having refused them.
    settings_left_out: BTreeMap<String, BTreeMap<ModelRef, Vec<Setting>>>,
    /// What retries have set, in place of the plan's.
    pub cap: Option<Cap>,
    pub patience_s: Option<f64>,
    /// The id and reason of the first request to cancel.
    pub cancel: Option<(String, String)>,
    pub saved: Option<serde_json::Map<String, serde_json::Value>>,
    pub ending: Option<Ending>,
    /// The last writer left only gates or idle teammates.
    is_paused: bool,
    /// These hold indices into `steps`, so that no question about gates or attempts has to look at every step.
    gates: IndexMap<String, usize>,
    unanswered_gates: BTreeSet<usize>,
    answered_gates: Vec<usize>,
    open_attempts: BTreeSet<usize>,
    first_fatal: Option<usize>,
    events: u64,
    /// Time with a writer, up to `updated`.
    pub running_time: Duration,
    /// The running time at the newest retry, from which a timeout counts.
    pub retried_after: Option<Duration>,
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
            doing: BTreeMap::new(),
            team: Team::default(),
            batches: IndexMap::new(),
            cheap_hours: BTreeMap::new(),
            cluster_waits: BTreeMap::new(),
            has_reached_workers: false,
            totals: Totals::default(),
            weather: BTreeMap::new(),
            settings_left_out: BTreeMap::new(),
            cap: None,
            patience_s: None,
            events: 0,
            cancel: None,
            saved: None,
            ending: None,
            is_paused: false,
            gates: IndexMap::new(),
            unanswered_gates: BTreeSet::new(),
            answered_gates: Vec::new(),
            open_attempts: BTreeSet::new(),
            first_fatal: None,
            running_time: Duration::ZERO,
            retried_after: None,
        }
    }

    /// The error says why this event cannot follow those before it. The state is then as it was.
    pub fn apply(&mut self, at: Timestamp, event: Event) -> Result<(), &'static str> {
        let is_retry = matches!(event, Event::RunRetried(_));
        if self.ending.is_some() && !(is_retry && self.has_failed()) {
            return Err("it comes after the run's end");
        }
        let is_paused = matches!(event, Event::RunPaused);
        let ran_for =
            if is_retry || matches!(event, Event::RunResumed) { Duration::ZERO } else { elapsed(self.updated, at) };
        let running_time = self.running_time + ran_for;
        self.fold(at, running_time, event)?;
        self.events += 1;
        self.updated = at;
        self.running_time = running_time;
        self.is_paused = is_paused;
        Ok(())
    }

    /// Every arm makes its checks before its first change.
    fn fold(&mut self, at: Timestamp, running_time: Duration, event: Event) -> Result<(), &'static str> {
        match event {
            Event::RunStarted(_) => return Err("the run starts twice"),
            Event::RunResumed | Event::RunPaused => self.cluster_waits.clear(),
            Event::RunRetried(retry) => {
                self.retry(*retry)?;
                self.cluster_waits.clear();
            }
            Event::ModelAwaited(awaited) => {
                self.weather.entry(awaited.model.clone()).or_default().note_wait(Moment { at, running_time }, awaited);
            }
            Event::StepStarted { step, start } => {
                self.begin(step, StepState { start: Some(start), ..StepState::new(at) })?
            }
            Event::GroupStarted { step, items, sampled_from, subject } => {
                // Growing by doubling would leave much unused.
                self.steps.reserve(items.unwrap_or(0).min(ITEMS_MAX) as usize);
                let group = Group { items, sampled_from, subject, began_after: running_time, ..Group::default() };
                self.begin(step, StepState { group: Some(group.into()), ..StepState::new(at) })?;
            }
            Event::GateOpened { step, gate } => {
                let gate_id = gate.gate_id.clone();
                let index = self.change(&step, at, |state| state.open_gate(gate))?;
                self.unanswered_gates.insert(self.gates.insert_full(gate_id, index).0);
            }
            Event::GateDecided { step, answer } => {
                let place = self.gates.get_index_of(&answer.gate.gate_id);
                let index = self.change(&step, at, |state| state.answer_gate(at, *answer))?;
                self.answered_gates.push(index);
                self.unanswered_gates.remove(&place.unwrap_or(usize::MAX));
            }
            Event::ToolStarted { step, name } => _ = self.change(&step, at, |state| state.start_tool(name))?,
            Event::ToolFinished { step, end } => _ = self.change(&step, at, |state| state.finish_tool(end))?,
            Event::ProcessStarted { step, start } => {
                self.change(&step, at, |state| {
                    state.add_attempt(Attempt::Process { start: start.into(), calls: Vec::new(), end: None })
                })?;
            }
            Event::ProcessFinished { step, end } => {
                self.change(&step, at, |state| state.finish_process(end))?;
                self.doing.remove(&step);
            }
            Event::AgentActed { step, what } => _ = self.doing.insert(step, what),
            Event::EditsKept { step, edits } => _ = self.change(&step, at, |state| state.keep_edits(edits))?,
            Event::ModelSkipped { step, model, code } => {
                self.change(&step, at, |state| state.add_attempt(Attempt::Skipped { model, code }))?;
            }
            Event::CallStarted { step, start } => self.start_call(&step, at, start)?,
            Event::WorkerAssigned { step, worker, confinement } => {
                self.assign_worker(&step, at, worker, confinement)?
            }
            Event::CallsReported { step, calls } => self.settle_allotment(&step, Moment { at, running_time }, calls)?,
            Event::ClusterAwaited { what, reason: Some(reason) } => _ = self.cluster_waits.insert(what, reason),
            Event::ClusterAwaited { what, reason: None } => _ = self.cluster_waits.remove(&what),
            Event::CallFinished { step, end } => self.finish_call(&step, Moment { at, running_time }, end)?,
            Event::BatchOpened { batch, steps } => self.open_batch(at, batch, &steps)?,
            Event::BatchCreated { batch, id } => {
                self.batches.get_mut(&batch).ok_or("no such batch has opened")?.id = Some(id)
            }
            Event::CheapHoursAwaited { model, until } => _ = self.cheap_hours.insert(model, until),
            Event::StepFinished { step, outcome } => self.finish(&step, at, outcome)?,
            Event::NodeDeclared { node } => _ = self.declared.insert(node.id.clone(), *node),
            Event::ModelBound { binding } => _ = self.bound.entry(binding.model.clone()).or_insert(*binding),
            Event::Noted(note) => self.notes.push(note),
            Event::TeamOrdered(order) => self.team.apply(at, *order)?,
            Event::WorkspaceFrozen { workdir, .. } if self.baselines.contains_key(&workdir) => {
                return Err("a folder is frozen twice");
            }
            Event::WorkspaceFrozen { workdir, baseline } => _ = self.baselines.insert(workdir, baseline),
            Event::NodeSkipped { node } => *self.skips.entry(node).or_default() += 1,
            Event::CancelRequested { request_id, reason } => _ = self.cancel.get_or_insert((request_id, reason)),
            Event::WorkflowSaved { result } => self.saved = Some(result),
            Event::RunFinished(ending) => self.ending = Some(ending),
        }
        Ok(())
    }

    fn begin(&mut self, id: StepId, step: StepState) -> Result<(), &'static str> {
        let earlier = self.step_mut(&id);
        if earlier.as_ref().is_some_and(|earlier| !earlier.is_reset()) {
            return Err("a step starts twice");
        }
        // One that a retry restarted keeps the record of its calls.
        let attempts = earlier.map(|earlier| std::mem::take(&mut earlier.attempts)).unwrap_or_default();
        let step = StepState { forgiven: attempts.len(), attempts, began_at_event: self.events, ..step };
        self.steps.insert(id, step.into());
        Ok(())
    }

    pub fn step(&self, id: &StepId) -> Option<&StepState> {
        self.steps.get(id).map(Arc::as_ref)
    }

    fn step_at(&self, index: usize) -> Option<(&StepId, &StepState)> {
        self.steps.get_index(index).map(|(id, step)| (id, &**step))
    }

    fn step_mut(&mut self, id: &StepId) -> Option<&mut StepState> {
        self.steps.get_mut(id).map(Arc::make_mut)
    }

    pub fn last_finished(&self) -> Option<&Arc<StepState>> {
        Some(&self.steps[*self.finish_order.last()?])
    }

    /// For a reader that wants only outputs: forgets how the step that finished last was done, if it is part of a list.
    pub fn forget_last_items_work(&mut self) {
        let last = self.finish_order.last().and_then(|&index| self.steps.get_index_mut(index));
        if let Some((_, step)) =
            last.filter(|(id, step)| id.is_in_item() && step.gate.is_none() && step.result().is_some())
        {
            let step = Arc::make_mut(step);
            step.start = None;
            step.attempts = Vec::new();
        }
    }

    /// Takes another fold's copy of the step that the last event finished, so that a long list is in memory only once.
    pub fn share_last_finished(&mut self, others: &mut VecDeque<Arc<StepState>>) {
        let Some(own) = self.finish_order.last().map(|&index| &mut self.steps[index]) else { return };
        while let Some(other) = others.pop_front_if(|other| other.ended_at_event <= own.ended_at_event) {
            if other.ended_at_event == own.ended_at_event {
                *own = other;
            }
        }
    }

    /// Changes one step, and gives its index.
    fn change(
        &mut self,
        id: &StepId,
        at: Timestamp,
        change: impl FnOnce(&mut StepState) -> Result<(), &'static str>,
    ) -> Result<usize, &'static str> {
        let (index, _, step) = self.steps.get_full_mut(id).ok_or("its step never started")?;
        let step = Arc::make_mut(step);
        change(step)?;
        step.updated = at;
        if step.open_attempt().is_some() {
            self.open_attempts.insert(index);
        } else {
            self.open_attempts.remove(&index);
        }
        Ok(index)
    }

    fn finish(&mut self, id: &StepId, at: Timestamp, outcome: Outcome) -> Result<(), &'static str> {
        let has_failed = outcome.failure().is_some();
        let is_fatal = matches!(outcome, Outcome::Failed { .. });
        // A step may fail before it could begin. A new step refuses no outcome, so adding it first is safe.
        self.steps.entry(id.clone()).or_insert_with(|| StepState::new(at).into());
        let index = self.change(id, at, |step| step.finish(outcome))?;
        Arc::make_mut(&mut self.steps[index]).ended_at_event = self.events;
        self.finish_order.push(index);
        if is_fatal {
            self.first_fatal.get_or_insert(index);
        }
        if let Some(list) = id.item.and_then(|_| self.step_mut(&id.parent()?)?.group.as_mut()) {
            let count = if has_failed { &mut list.failed } else { &mut list.succeeded };
            *count += 1;
        }
        if let Some(member) = self.team.members.get_mut(&id.node) {
            member.turns_ended = id.pass.min(member.last_turn());
        }
        Ok(())
    }

    pub fn group(&self, step: &StepId) -> Option<&Group> {
        self.steps.get(step)?.group.as_deref()
    }

    /// What the items that a step is or lies in are about, outermost first.
    pub fn subject(&self, step: &StepId) -> Option<String> {
        let lineage = [step.clone()].into_iter().chain(step.ancestors());
        let subjects = lineage.filter_map(|id| self.group(&id)?.subject.clone());
        subjects.reduce(|inner, outer| format!("{outer} › {inner}"))
    }

    /// Whether a step that this one is part of has ended without it.
    pub fn is_abandoned(&self, step: &StepId) -> bool {
        step.ancestors().any(|id| self.steps.get(&id).is_some_and(|group| group.outcome.is_some()))
    }

    pub fn status(&self, has_writer: bool) -> Status {
        match &self.ending {
            Some(ending) => Status::of_ending(ending),
            None if self.is_paused => Status::Paused,
            None if has_writer => Status::Running,
            None => Status::Interrupted,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ending, Some(Ending::Failed { .. }))
    }

    /// It is done, and went on from some failure on the way.
    pub fn is_partial(&self) -> bool {
        let has_failure = |step: &StepState| step.outcome.as_ref().and_then(Outcome::failure).is_some();
        matches!(self.ending, Some(Ending::Done { .. })) && self.steps.values().map(Arc::as_ref).any(has_failure)
    }

    /// The models that its steps are waiting for. One stays for a moment after its time, while it is being tried.
    pub fn waiting(&self, now: Timestamp) -> impl Iterator<Item = &Awaited> {
        let awaited = self.weather.values().filter_map(|weather| weather.spell.as_ref()?.awaited.as_ref());
        awaited.filter(move |awaited| self.is_going() && elapsed(awaited.until, now) < Duration::from_secs(1))
    }

    /// A wait that is long enough for a person to be told of it, and when its cause began.
    pub fn long_wait(&self) -> Option<(&Awaited, Timestamp)> {
        let spells = self.weather.values().filter_map(|weather| weather.spell.as_ref());
        let mut waits = spells.filter_map(|spell| Some((spell.awaited.as_ref()?, spell.began)));
        waits.find(|(awaited, began)| self.is_going() && elapsed(*began, awaited.until) >= LONG_WAIT)
    }

    /// The steps that have a call or a process in flight, or had when their writer died.
    pub fn steps_in_flight(&self) -> impl Iterator<Item = (&StepId, &StepState)> {
        self.open_attempts.iter().filter_map(|&index| self.step_at(index))
    }

    /// The events that close every attempt in flight as lost.
    pub fn lose_all_attempts(&self) -> Vec<Event> {
        self.steps_in_flight().flat_map(|(id, step)| step.lose_attempt(id)).collect()
    }

    /// How long the run has had a writer, counting the present one up to `now`.
    pub fn running_time_at(&self, now: Timestamp) -> Duration {
        self.running_time + elapsed(self.updated, now)
    }

    /// The status for a reader. With no writer, a call still open is lost unless it outlives one, and is shown as a resume will record it.
    pub fn settle_for_reader(&mut self, has_writer: bool) -> Status {
        let status = self.status(has_writer);
        if status == Status::Interrupted {
            let lost = self.steps_in_flight().filter(|(_, step)| !step.outlives_writer());
            for event in Vec::from_iter(lost.flat_map(|(id, step)| step.lose_attempt(id))) {
                let _ = self.apply(self.updated, event);
            }
        }
        status
    }

    pub fn finished_steps(&self) -> impl DoubleEndedIterator<Item = (&StepId, &StepState)> {
        self.finish_order.iter().filter_map(|&index| self.step_at(index))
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
        let (id, step) = self.steps.get_index(self.first_fatal?)?;
        Some((id, step.outcome.as_ref()?.failure()?))
    }

    /// A node's steps, oldest first, its items among them.
    pub fn passes<'a>(&'a self, node: &'a str) -> impl DoubleEndedIterator<Item = (&'a StepId, &'a StepState)> {
        self.steps.iter().filter(move |(id, _)| id.node == node).map(|(id, step)| (id, &**step))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_that_is_refused_changes_nothing() {
        let none = Digest::default();
        let header = json!({"format": 1, "run_id": "r", "graph": "w", "plan": none, "execution_sha256": none});
        let mut state = RunState::new(serde_json::from_value(header).unwrap(), Timestamp::UNIX_EPOCH);
        let node = Node::new("a".to_owned());
        let events = [
            json!({"type": "team_ordered", "request_id": "1", "by": "main", "target": "a", "command": "spawn", "node": node, "message": "m"}),
            json!({"type": "group_started", "step": "a@1", "items": 1}),
            json!({"type": "workspace_frozen", "workdir": "w", "tree": none, "dependencies": []}),
            json!({"type": "step_started", "step": "a@1[0]", "key": none, "projection": none, "inputs": []}),
            json!({"type": "gate_opened", "step": "a@1[0]", "gate_id": "g", "evidence_sha256": none}),
            json!({"type": "call_started", "step": "a@1[0]", "model": "A:m", "reserved_nanousd": 5}),
            json!({"type": "call_finished", "step": "a@1[0]", "verdict": "relayed", "cost": {"basis": "unpriced"}, "duration_ms": 1}),
            json!({"type": "step_finished", "step": "a@1[0]", "outcome": "changes_requested", "changes": none}),
        ];
        for (second, event) in (1..).zip(events) {
            let event: Event = serde_json::from_value(event).unwrap();
            state.apply(Timestamp::from_second(second).unwrap(), event.clone()).unwrap();
            let before = format!("{state:?}");
            assert!(state.apply(Timestamp::from_second(99).unwrap(), event.clone()).is_err(), "{event:?}");
            assert_eq!(format!("{state:?}"), before, "{event:?}");
        }
    }
}
