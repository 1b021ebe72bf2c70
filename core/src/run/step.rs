//! One step's part of a run's state.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    CallEnd, CallStart, GateState, Outcome, ProcessEnd, ProcessStart, SkipCode, StepResult, StepStart, ToolEnd, Totals,
    Verdict,
};
use crate::digest::Digest;
use crate::model::ModelRef;
use crate::workflow::Product;

#[derive(Clone, Debug)]
pub struct StepState {
    /// `None` for a step that failed before it could be projected.
    pub start: Option<StepStart>,

    pub attempts: Vec<Attempt>,
    pub tool_uses: Vec<ToolUse>,
    pub gate: Option<GateState>,
    pub group: Option<Box<Group>>,
    pub outcome: Option<Outcome>,
    pub began: Timestamp,
    pub updated: Timestamp,
}

#[derive(Clone, Debug)]
pub struct ToolUse {
    pub name: String,
    /// The index of the attempt that asked for it.
    pub attempt: usize,
    /// How many attempts there were when it began. A search adds one.
    pub attempts_before: usize,
    pub end: Option<ToolEnd>,
}

/// Of a step that is made of other steps.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// `None` for a sub-workflow.
    pub items: Option<u32>,
    pub succeeded: u32,
    pub failed: u32,
    /// Of every call within it.
    pub totals: Totals,
    /// The run's running time when it began.
    pub began_after: Duration,
}

/// An `end` is `None` while the work is in flight, or if its writer died.
#[derive(Clone, Debug)]
pub enum Attempt {
    Skipped { model: ModelRef, code: SkipCode },
    Call(Call),
    Process { start: ProcessStart, calls: Vec<Call>, end: Option<Box<ProcessEnd>> },
}

#[derive(Clone, Debug)]
pub struct Call {
    pub start: CallStart,
    pub end: Option<Box<CallEnd>>,
}

impl Attempt {
    /// `None` for a command.
    pub fn model(&self) -> Option<&ModelRef> {
        match self {
            Self::Skipped { model, .. } | Self::Call(Call { start: CallStart { model, .. }, .. }) => Some(model),
            Self::Process { start, .. } => start.model.as_ref(),
        }
    }

    /// Its model, for people.
    pub fn author(&self) -> String {
        self.model().map_or("command".to_owned(), ToString::to_string)
    }

    pub fn calls(&self) -> &[Call] {
        match self {
            Self::Skipped { .. } => &[],
            Self::Call(call) => std::slice::from_ref(call),
            Self::Process { calls, .. } => calls,
        }
    }

    pub(super) fn last_call_mut(&mut self) -> Option<&mut Call> {
        match self {
            Self::Skipped { .. } => None,
            Self::Call(call) => Some(call),
            Self::Process { calls, .. } => calls.last_mut(),
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::Skipped { .. } => None,
            Self::Call(call) => Some(&call.end.as_ref()?.verdict),
            Self::Process { end, .. } => Some(&end.as_ref()?.verdict),
        }
    }

    pub fn tool_calls(&self) -> Option<Digest> {
        if let Verdict::WantsTools { calls } = self.verdict()? { Some(*calls) } else { None }
    }

    pub fn is_open(&self) -> bool {
        self.verdict().is_none() && !matches!(self, Self::Skipped { .. })
    }

    pub fn transcript(&self) -> Option<Digest> {
        if let Self::Process { end, .. } = self { end.as_ref()?.transcript } else { None }
    }

    pub fn duration_ms(&self) -> u64 {
        match self {
            Self::Skipped { .. } => 0,
            Self::Call(call) => call.end.as_ref().map_or(0, |end| end.duration_ms),
            Self::Process { end, .. } => end.as_ref().map_or(0, |end| end.duration_ms),
        }
    }

    /// The code and reason, unless it was accepted or is still open.
    pub fn failure(&self) -> Option<(String, &str)> {
        if let Self::Skipped { code, .. } = self {
            return Some((crate::text::variant_name(code), code.reason()));
        }
        match self.verdict()? {
            Verdict::Accepted(_) | Verdict::Relayed | Verdict::WantsTools { .. } => None,
            Verdict::Rejected { code, reason, .. } => Some((code.to_string(), reason)),
            Verdict::OutcomeUnknown { reason } => Some(("outcome_unknown".to_owned(), reason)),
        }
    }
}

impl StepState {
    pub(super) fn new(at: Timestamp) -> Self {
        Self {
            start: None,
            attempts: Vec::new(),
            tool_uses: Vec::new(),
            gate: None,
            group: None,
            outcome: None,
            began: at,
            updated: at,
        }
    }

    pub fn open_call(&self) -> Option<&CallStart> {
        self.attempts.last()?.calls().last().filter(|call| call.end.is_none()).map(|call| &call.start)
    }

    /// The tool uses that one attempt asked for, as far as they have begun.
    pub fn uses_of(&self, attempt: usize) -> impl Iterator<Item = &ToolUse> {
        self.tool_uses.iter().filter(move |used| used.attempt == attempt)
    }

    pub fn open_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.is_open())
    }

    /// An accepted reply is a result even if the run stopped before the step was marked finished.
    pub fn result(&self) -> Option<StepResult> {
        if let Some(Outcome::Succeeded(result)) = &self.outcome {
            return Some(result.clone());
        }
        let (first, last) = (self.attempts.first()?, self.attempts.last()?);
        let Verdict::Accepted(accepted) = last.verdict()? else { return None };
        let degraded = first.model() != last.model();
        Some(StepResult { accepted: accepted.clone(), model: last.model().cloned(), degraded, reused_from: None })
    }

    pub fn product(&self, product: Product) -> Option<Digest> {
        match (product, &self.outcome) {
            (Product::Output | Product::Diff, _) => self.result()?.accepted.product(product),
            (Product::Error, Some(Outcome::SoftFailed { error, .. })) => Some(*error),
            (Product::Changes, Some(Outcome::ChangesRequested { changes })) => Some(*changes),
            _ => None,
        }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.attempts.iter().flat_map(Attempt::calls)
    }

    /// Of its own calls, or of those within it.
    pub fn totals(&self) -> Totals {
        self.group.as_ref().map_or_else(|| Totals::of(self.calls()), |group| group.totals)
    }

    pub fn duration(&self) -> Duration {
        super::state::elapsed(self.began, self.updated)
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
        shown
            .chain(replies)
            .chain(self.attempts.iter().map(Attempt::transcript))
            .chain(self.attempts.iter().map(Attempt::tool_calls))
            .chain(self.tool_uses.iter().map(|used| Some(used.end?.result)))
            .chain(others)
            .flatten()
            .chain(accepted)
    }
}
