//! One step's part of a run's state.

use std::time::Duration;

use atlas_provider_sdk::Setting;
use jiff::Timestamp;

use super::event::Event;
use super::gate::{Answer, Gate};
use super::ids::StepId;
use super::tries::{Attempt, Call};
use super::{
    CallEnd, CallStart, Edits, GateState, Outcome, ProcessEnd, StepResult, StepStart, ToolEnd, Totals, Verdict,
};
use crate::digest::Digest;
use crate::model::ModelRef;
use crate::workflow::Product;

#[derive(Clone, Debug)]
pub struct StepState {
    /// `None` for a step that failed before it could be projected.
    pub start: Option<StepStart>,
    pub attempts: Vec<Attempt>,
    /// How many of the attempts came before it was last told to retry. They use up nothing.
    pub forgiven: usize,
    pub tool_uses: Vec<ToolUse>,
    pub gate: Option<Box<GateState>>,
    pub group: Option<Box<Group>>,
    /// See `Event::EditsKept`.
    pub kept_edits: Option<Box<Edits>>,
    pub outcome: Option<Outcome>,
    pub began: Timestamp,
    pub updated: Timestamp,
    /// Places in the ledger, which give an order that no clock can upset.
    pub(super) began_at_event: u64,
    pub(super) ended_at_event: u64,
}

#[derive(Clone, Debug)]
pub struct ToolUse {
    pub name: String,
    /// The index of the attempt that asked for it.
    pub attempt: usize,
    /// How many attempts there were when it began. A search adds one.
    pub attempts_before: usize,
    pub end: Option<ToolEnd>,
    /// It came before its step was last told to retry.
    pub is_forgiven: bool,
}

impl ToolUse {
    /// False only if it is known to have failed with no effect.
    pub fn may_have_acted(&self) -> bool {
        self.end.is_none_or(|end| !end.is_error || end.may_have_acted)
    }
}

/// Of a step that is made of other steps.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// `None` for a sub-workflow.
    pub items: Option<u32>,
    pub sampled_from: Option<u32>,
    pub subject: Option<String>,
    pub succeeded: u32,
    pub failed: u32,
    /// Of every call within it.
    pub totals: Totals,
    /// The run's running time when it began.
    pub began_after: Duration,
}

impl StepState {
    pub(super) fn new(at: Timestamp) -> Self {
        Self {
            start: None,
            attempts: Vec::new(),
            forgiven: 0,
            tool_uses: Vec::new(),
            gate: None,
            group: None,
            kept_edits: None,
            outcome: None,
            began: at,
            updated: at,
            began_at_event: 0,
            ended_at_event: 0,
        }
    }

    /// False for a step that failed before it could, such as one for a file that cannot be read.
    pub fn has_begun(&self) -> bool {
        self.start.is_some() || self.group.is_some()
    }

    /// Only a retry leaves a step so.
    pub(super) fn is_reset(&self) -> bool {
        !self.has_begun() && self.gate.is_none() && self.outcome.is_none()
    }

    /// The attempts that count against its retries.
    pub fn tries(&self) -> &[Attempt] {
        &self.attempts[self.forgiven..]
    }

    /// The calls that have failed since it last got a reply that it kept, newest first.
    pub fn failed_calls(&self) -> impl Iterator<Item = &Call> {
        let calls = self.tries().iter().flat_map(Attempt::calls).rev();
        let ended = calls.filter_map(|call| Some((call, &call.end.as_ref()?.verdict)));
        let counted = ended.filter(|(_, verdict)| !verdict.is_lost_or_void());
        counted.map_while(|(call, verdict)| verdict.rejection().map(|_| call))
    }

    /// The passing failures of its present request to this model, newest first.
    pub fn passing_failures(&self, model: &ModelRef) -> Vec<&Call> {
        let mut failures = Vec::new();
        for call in
            self.failed_calls().filter(|call| call.start.model == *model).take_while(|call| call.passing().is_some())
        {
            failures.push(call);
            // An agent on a subscription is one call, which may have done much before it failed.
            if call.is_answered() {
                break;
            }
        }
        failures
    }

    /// What a model's server has named in refusing this step's requests.
    pub(super) fn refused_settings(&self, model: &ModelRef) -> Vec<Setting> {
        let calls = self.tries().iter().flat_map(Attempt::calls).filter(|call| call.start.model == *model);
        calls.filter_map(Call::refused_setting).collect()
    }

    pub fn open_call(&self) -> Option<&CallStart> {
        self.attempts.last()?.calls().last().filter(|call| call.end.is_none()).map(|call| &call.start)
    }

    /// The tool uses that one attempt asked for, as far as they have begun.
    pub fn uses_of(&self, attempt: usize) -> impl Iterator<Item = &ToolUse> {
        self.tool_uses.iter().filter(move |used| used.attempt == attempt)
    }

    /// A gate's answer.
    pub fn answer(&self) -> Option<&Answer> {
        Some(&self.gate.as_ref()?.answer.as_ref()?.1)
    }

    pub fn open_tool_use(&self) -> Option<&ToolUse> {
        self.tool_uses.last().filter(|used| used.end.is_none())
    }

    /// The index of the newest attempt that asked for tools, and the artifact that holds its calls.
    pub fn last_tool_calls(&self) -> Option<(usize, Digest)> {
        self.attempts.iter().enumerate().rev().find_map(|(index, attempt)| Some((index, attempt.tool_calls()?)))
    }

    /// The events that close its attempt in flight, when nobody can say what became of it.
    pub fn lose_attempt(&self, id: &StepId) -> Vec<Event> {
        let mut events = Vec::from_iter(self.lose_call(id));
        if matches!(self.open_attempt(), Some(Attempt::Process { .. })) {
            let verdict = Verdict::OutcomeUnknown { reason: "Atlas stopped while it ran".to_owned() };
            events.push(Event::ProcessFinished { step: id.clone(), end: ProcessEnd::unreported(verdict) });
        }
        events
    }

    fn lose_call(&self, id: &StepId) -> Option<Event> {
        let end = match self.batched_call() {
            Some(Call { batch: None, .. }) => CallEnd::unsent(),
            Some(call) => {
                CallEnd::unknown(&call.start, "its batch gave no results, so the vendor may have billed it", 0)
            }
            None => CallEnd::unknown(
                self.open_call()?,
                "Atlas stopped during the call, so the vendor may have billed it",
                0,
            ),
        };
        Some(Event::CallFinished { step: id.clone(), end })
    }

    pub fn open_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.is_open())
    }

    /// An accepted reply is a result even if the run stopped before the step was marked finished.
    pub fn result(&self) -> Option<StepResult> {
        if let Some(Outcome::Succeeded(result)) = &self.outcome {
            return Some(result.clone());
        }
        let first = self.attempts.first()?;
        let last = self.attempts.last()?;
        let Verdict::Accepted(accepted) = last.verdict()? else { return None };
        let degraded = first.model() != last.model();
        Some(StepResult { accepted: accepted.clone(), model: last.model().cloned(), degraded, reused_from: None })
    }

    /// The list of the files that its command kept, whether it succeeded or not.
    pub fn kept_files(&self) -> Option<Digest> {
        self.product(Product::Files).or_else(|| Some(self.attempts.last()?.failed_outputs()?.files))
    }

    pub fn product(&self, product: Product) -> Option<Digest> {
        match (product, &self.outcome) {
            (Product::Output | Product::Diff | Product::Files, _) => self.result()?.accepted.product(product),
            (Product::PartialDiff, _) => self.unfinished_edits()?.patch,
            (Product::Error, Some(Outcome::SoftFailed { error, .. })) => Some(*error),
            (Product::Changes, Some(Outcome::ChangesRequested { changes })) => Some(*changes),
            _ => None,
        }
    }

    /// The newest files of an agent that has not succeeded.
    pub fn unfinished_edits(&self) -> Option<&Edits> {
        let own = self.attempts.iter().rev().find_map(|attempt| attempt.edits().next());
        own.or(self.kept_edits.as_deref()).filter(|_| self.result().is_none())
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.attempts.iter().flat_map(Attempt::calls)
    }

    /// Of its own calls, or of those within it.
    pub fn totals(&self) -> Totals {
        self.group.as_ref().map_or_else(|| Totals::of(self.calls()), |group| group.totals)
    }

    pub fn duration(&self) -> Duration {
        elapsed(self.began, self.updated)
    }

    /// Every artifact that the step's events name.
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        let shown = self.start.iter().flat_map(|start| {
            start
                .inputs
                .iter()
                .map(|input| input.sha256)
                .chain(start.stored().iter().copied().map(Some))
                .chain([start.system, start.tools])
        });
        let replies = self.calls().filter_map(|call| call.end.as_ref()).flat_map(|end| [end.reply, end.reasoning]);
        let others = [Product::Error, Product::Changes].map(|product| self.product(product));
        let accepted: Vec<Digest> = self.result().iter().flat_map(|result| result.accepted.artifacts()).collect();
        let edits = self.attempts.iter().flat_map(Attempt::edits).chain(self.kept_edits.as_deref());
        let failed_outputs = self.attempts.iter().filter_map(Attempt::failed_outputs);
        shown
            .chain(replies)
            .chain(self.attempts.iter().map(Attempt::transcript))
            .chain(self.attempts.iter().map(Attempt::tool_calls))
            .chain(self.tool_uses.iter().map(|used| Some(used.end?.result)))
            .chain(others)
            .flatten()
            .chain(accepted)
            .chain(edits.flat_map(Edits::artifacts))
            .chain(failed_outputs.flat_map(|outputs| outputs.contents.iter().chain([&outputs.files]).copied()))
    }
}

/// Zero if the clock was set back.
pub(super) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// The changes that events make. Each says why it is impossible, or is made whole.
impl StepState {
    fn check_idle(&self) -> Result<(), &'static str> {
        let is_idle = self.outcome.is_none() && self.open_attempt().is_none();
        if is_idle { Ok(()) } else { Err("its step has finished, or has an attempt open") }
    }

    pub(super) fn open_gate(&mut self, gate: Gate) -> Result<(), &'static str> {
        self.check_idle()?;
        if self.gate.is_some() {
            return Err("a gate opens twice");
        }
        self.gate = Some(GateState { gate, answer: None }.into());
        Ok(())
    }

    pub(super) fn answer_gate(&mut self, at: Timestamp, answer: Answer) -> Result<(), &'static str> {
        self.check_idle()?;
        let open = self.gate.as_mut().filter(|state| state.answer.is_none() && state.gate == answer.gate);
        open.ok_or("no gate with that evidence is open")?.answer = Some((at, answer));
        Ok(())
    }

    pub(super) fn keep_edits(&mut self, edits: Box<Edits>) -> Result<(), &'static str> {
        self.check_idle()?;
        self.kept_edits = Some(edits);
        Ok(())
    }

    pub(super) fn start_tool(&mut self, name: String) -> Result<(), &'static str> {
        self.check_idle()?;
        if self.open_tool_use().is_some() {
            return Err("a tool is in use");
        }
        // A `tool` node's step has no attempts.
        let asked_by = self.last_tool_calls().map(|(attempt, _)| attempt);
        let attempt = asked_by.or(self.attempts.is_empty().then_some(0)).ok_or("no reply asked for a tool")?;
        let attempts_before = self.attempts.len();
        self.tool_uses.push(ToolUse { name, attempt, attempts_before, end: None, is_forgiven: false });
        Ok(())
    }

    pub(super) fn finish_tool(&mut self, end: ToolEnd) -> Result<(), &'static str> {
        self.check_idle()?;
        self.tool_uses.last_mut().filter(|used| used.end.is_none()).ok_or("no tool is in use")?.end = Some(end);
        Ok(())
    }

    pub(super) fn add_attempt(&mut self, attempt: Attempt) -> Result<(), &'static str> {
        self.check_idle()?;
        // Most steps make only one, and a run may have a hundred thousand steps.
        if self.attempts.is_empty() {
            self.attempts.reserve_exact(1);
        }
        self.attempts.push(attempt);
        Ok(())
    }

    pub(super) fn finish_process(&mut self, finished: ProcessEnd) -> Result<(), &'static str> {
        if self.open_call().is_some() {
            return Err("its step has a call open");
        }
        let Some(Attempt::Process { end: end @ None, .. }) = self.attempts.last_mut() else {
            return Err("no process is running");
        };
        *end = Some(finished.into());
        Ok(())
    }

    /// A call that starts while a process runs is that agent's. Any other is an attempt of its own.
    pub(super) fn start_call(&mut self, at: Timestamp, start: CallStart) -> Result<(), &'static str> {
        let call = Call { start, end: None, updated: at, is_singled_out: false, batch: None };
        let has_open_call = self.open_call().is_some();
        match self.attempts.last_mut() {
            Some(Attempt::Process { calls, end: None, .. }) if !has_open_call => calls.push(call),
            _ => self.add_attempt(Attempt::Call(call))?,
        }
        Ok(())
    }

    pub(super) fn finish_call(
        &mut self,
        at: Timestamp,
        end: CallEnd,
        is_singled_out: bool,
    ) -> Result<(), &'static str> {
        let last = self.attempts.last_mut().and_then(Attempt::last_call_mut);
        let open = last.filter(|call| call.end.is_none()).ok_or("no call is open")?;
        open.end = Some(end.into());
        open.updated = at;
        open.is_singled_out = is_singled_out;
        Ok(())
    }

    pub(super) fn finish(&mut self, outcome: Outcome) -> Result<(), &'static str> {
        self.check_idle()?;
        self.outcome = Some(outcome);
        Ok(())
    }
}
