//! A step's attempts and their calls, as the events so far have left them.

use atlas_provider_sdk::Setting;
use jiff::Timestamp;

use super::attempt::{CallEnd, CallStart, FailedOutputs, ProcessEnd, SkipCode, Verdict};
use super::failure::FailedCode;
use super::passing::Passing;
use super::process::{Edits, ProcessStart};
use super::totals::Totals;
use crate::digest::Digest;
use crate::model::ModelRef;

/// An `end` is `None` while the work is in flight, or if its writer died.
#[derive(Clone, Debug)]
pub enum Attempt {
    Skipped { model: ModelRef, code: SkipCode },
    Call(Call),
    Process { start: Box<ProcessStart>, calls: Vec<Call>, end: Option<Box<ProcessEnd>> },
}

#[derive(Clone, Debug)]
pub struct Call {
    pub start: CallStart,
    pub end: Option<Box<CallEnd>>,
    /// When it ended; until then, when it began.
    pub updated: Timestamp,
    /// It failed as this request had before, while later requests were answered.
    pub is_singled_out: bool,
    /// The index of the run's batch that it was last put in.
    pub batch: Option<u32>,
}

impl Call {
    pub fn refused_setting(&self) -> Option<Setting> {
        self.end.as_ref()?.refused_setting
    }

    pub fn is_answered(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_answered())
    }

    pub fn passing(&self) -> Option<Passing> {
        self.end.as_ref()?.verdict.passing()
    }
}

impl Attempt {
    /// `None` for a command.
    pub fn model(&self) -> Option<&ModelRef> {
        match self {
            Self::Skipped { model, .. } | Self::Call(Call { start: CallStart { model, .. }, .. }) => Some(model),
            Self::Process { start, .. } => start.model.as_ref(),
        }
    }

    /// What was added to the projection to say why the last reply was rejected.
    pub fn correction(&self) -> Option<&str> {
        match self {
            Self::Skipped { .. } => None,
            Self::Call(call) => call.start.correction.as_deref(),
            Self::Process { start, .. } => start.correction.as_deref(),
        }
    }

    /// Whether Atlas or its machine cut it short before it could count. See `Verdict::void`.
    pub fn is_void(&self) -> bool {
        matches!(self.verdict(), Some(Verdict::Rejected { code: FailedCode::Interrupted, .. }))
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

    pub fn failed_outputs(&self) -> Option<&FailedOutputs> {
        if let Self::Process { end, .. } = self { end.as_ref()?.failed_outputs.as_deref() } else { None }
    }

    /// What it left if it was cut short, or else what it began with.
    pub fn edits(&self) -> impl Iterator<Item = &Edits> {
        let (start, end) =
            if let Self::Process { start, end, .. } = self { (Some(start), end.as_ref()) } else { (None, None) };
        end.and_then(|end| end.edits.as_ref()).into_iter().chain(start.and_then(|start| start.edits.as_ref()))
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

impl Totals {
    pub fn of<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut totals = Self::default();
        for Call { start, end, .. } in calls {
            totals.open(start);
            if let Some(end) = end {
                totals.settle(start, end);
            }
        }
        totals
    }
}
