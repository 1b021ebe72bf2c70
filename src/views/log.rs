//! A run's ledger as lines for a person, one for each thing that happened.

use atlas_core::money::NanoUsd;
use atlas_core::run::{
    Attempt, CallEnd, Ending, Event, Note, Outcome, ProcessEnd, RunState, Status, StepId, ToolEnd, Verdict,
};
use atlas_core::step::ToolCalls;
use atlas_core::text::{self, clip, counted, variant_name};
use jiff::Timestamp;
use serde::Serialize;

use super::Views;
use crate::error::Result;
use crate::graph::subject_of_item;
use crate::store::{Artifacts, LedgerReader, RunFolder};

const QUOTED_CHARS_MAX: usize = 200;

#[derive(Serialize)]
pub struct LogLine {
    pub ts: Timestamp,
    pub step: Option<StepId>,
    /// Of an item: its path, or its first words.
    pub subject: Option<String>,
    pub text: String,
}

pub struct RunLog {
    folder: RunFolder,
    reader: LedgerReader,
    has_begun: bool,
}

impl Views {
    pub fn log(&self, run: &str) -> Result<RunLog> {
        let folder = self.folder(run)?;
        Ok(RunLog { reader: folder.reader()?, folder, has_begun: false })
    }
}

impl RunLog {
    /// Shows what has happened since the last call, and says how the run stands. This blocks.
    pub fn read_on(&mut self, mut show: impl FnMut(LogLine)) -> Result<Status> {
        if !std::mem::replace(&mut self.has_begun, true) {
            let RunState { header, started, .. } = &self.reader.state;
            let text = format!("run {} of {} began", header.run_id, header.graph);
            show(LogLine { ts: *started, step: None, subject: None, text });
        }
        // The lock is probed first: a run that ends in between must not look interrupted.
        let has_writer = self.folder.has_writer()?;
        let artifacts = self.folder.artifacts();
        self.reader.catch_up_with(|state, ts, event| {
            if let Some((step, text)) = describe(&artifacts, state, event) {
                let is_named = matches!(event, Event::StepFinished { .. } | Event::GateOpened { .. });
                let subject = step.filter(|_| is_named).and_then(|id| subject_of_item(&artifacts, state, id));
                show(LogLine { ts, step: step.cloned(), subject, text });
            }
        })?;
        Ok(self.reader.state.status(has_writer))
    }
}

/// `state` is as it was before the event. `None` for what says nothing to a person.
fn describe<'a>(artifacts: &Artifacts, state: &RunState, event: &'a Event) -> Option<(Option<&'a StepId>, String)> {
    let (step, text) = match event {
        Event::GroupStarted { step, items: Some(count), .. } => (step, format!("has {}", counted(count, "item"))),
        Event::CallStarted { step, .. } if is_in_process(state, step) => return None,
        Event::CallStarted { step, start } => (step, format!("calls {}", start.model)),
        Event::CallFinished { step, end } if is_in_process(state, step) && state.step(step)?.is_with_workers() => {
            (step, format!("has its allotment of {} counted as spent", end.cost.accounted()?))
        }
        Event::CallFinished { step, end } => (step, of_call(artifacts, end)),
        Event::ToolStarted { step, name } => (step, format!("calls the tool {name}")),
        Event::ToolFinished { step, end } => (step, of_tool(artifacts, *end)),
        Event::ProcessStarted { step, start } if let Some(remote) = &start.remote => {
            (step, format!("is queued for a worker with the label `{}`", remote.runs_on))
        }
        Event::ProcessStarted { step, start } => (
            step,
            start.model.as_ref().map_or("runs its command".to_owned(), |model| format!("starts an agent on {model}")),
        ),
        Event::WorkerAssigned { step, worker, .. } => (step, format!("is on the worker {worker}")),
        Event::CallsReported { step, calls } if !calls.is_empty() => {
            let cost: NanoUsd = calls.iter().filter_map(|call| call.end.cost.accounted()).sum();
            (step, format!("made {}, for {cost}", counted(calls.len(), "call")))
        }
        Event::AgentActed { step, what } => (step, what.clone()),
        Event::ProcessFinished { step, end: ProcessEnd { verdict, .. } } => (step, rejection(verdict)?),
        Event::ModelSkipped { step, model, code } => (step, format!("passes over {model}: {}", code.reason())),
        Event::GateOpened { step, .. } => (step, "needs a person".to_owned()),
        Event::GateDecided { step, answer } => {
            (step, format!("decided: {} {}", variant_name(&answer.decision), clip(&answer.comment, QUOTED_CHARS_MAX)))
        }
        Event::StepFinished { step, outcome } => (step, of_outcome(outcome)?),
        _ => return Some((None, of_run(state, event)?)),
    };
    Some((Some(step), text))
}

fn is_in_process(state: &RunState, id: &StepId) -> bool {
    matches!(state.step(id).and_then(|step| step.open_attempt()), Some(Attempt::Process { .. }))
}

fn of_run(state: &RunState, event: &Event) -> Option<String> {
    Some(match event {
        Event::RunResumed => "goes on".to_owned(),
        Event::RunRetried(retry) => format!("tries {} again", counted(retry.steps.len(), "failed step")),
        Event::RunPaused => "is paused".to_owned(),
        Event::ModelAwaited(wait) => format!("waits for {} ({}) until {:.0}", wait.model, wait.reason, wait.until),
        Event::BatchOpened { steps, .. } => format!("sends a batch of {}", steps.len()),
        Event::BatchCreated { id, .. } => format!("waits for the batch {id}"),
        Event::CheapHoursAwaited { model, until } => format!("waits for the cheap hours of {model}, until {until:.0}"),
        Event::ClusterAwaited { what, reason: Some(reason) } => format!("waits for {what}: {reason}"),
        Event::ClusterAwaited { what, reason: None } => format!("waits no longer for {what}"),
        Event::NodeSkipped { node } => format!("skips {node}"),
        Event::Noted(Note::Phase { title: text } | Note::Log { text } | Note::Warning { text }) => text.clone(),
        Event::CancelRequested { reason, .. } => format!("is told to stop. {reason}"),
        Event::RunFinished(Ending::Failed { failure, .. }) => {
            format!("failed with {}: {}", failure.code, failure.reason)
        }
        Event::RunFinished(ending) => {
            let bound = if state.totals.accounted > state.totals.known { "at most " } else { "" };
            format!("is {}, and cost {bound}{}", variant_name(&Status::of_ending(ending)), state.totals.accounted)
        }
        _ => return None,
    })
}

fn rejection(verdict: &Verdict) -> Option<String> {
    match verdict {
        Verdict::Rejected { code, reason, .. } => Some(format!("{code}: {reason}")),
        Verdict::OutcomeUnknown { reason } => Some(format!("outcome_unknown: {reason}")),
        Verdict::Accepted(_) | Verdict::Relayed | Verdict::WantsTools { .. } => None,
    }
}

fn of_call(artifacts: &Artifacts, end: &CallEnd) -> String {
    let what = match &end.verdict {
        Verdict::WantsTools { calls } => {
            let calls = artifacts.read_json::<ToolCalls>(*calls).map(|asked| asked.calls).unwrap_or_default();
            let calls = calls.iter().map(|call| format!("{} {}", call.name, clip(&call.arguments, QUOTED_CHARS_MAX)));
            format!("the model asks for {}", text::list(calls))
        }
        verdict => rejection(verdict).unwrap_or("the model answered".to_owned()),
    };
    let tokens = end.usage.map(|usage| format!(", {} tokens in, {} out", usage.input_tokens, usage.output_tokens));
    let cost = end.cost.accounted().map(|cost| format!(", {cost}"));
    format!(
        "{what} ({:.1} s{}{})",
        end.duration_ms as f64 / 1000.0,
        tokens.unwrap_or_default(),
        cost.unwrap_or_default()
    )
}

fn of_tool(artifacts: &Artifacts, end: ToolEnd) -> String {
    if !end.is_error {
        return "the tool answered".to_owned();
    }
    format!("the tool failed: {}", clip(&artifacts.read_text(end.result).unwrap_or_default(), QUOTED_CHARS_MAX))
}

fn of_outcome(outcome: &Outcome) -> Option<String> {
    Some(match outcome {
        Outcome::Succeeded(result) => match (&result.reused_from, &result.accepted.route[..]) {
            (Some(run), _) => format!("is reused from {run}"),
            (None, []) => "is done".to_owned(),
            (None, route) => format!("is done, and takes the route {}", route.join(" + ")),
        },
        Outcome::SoftFailed { failure, .. } | Outcome::Failed { failure } => {
            format!("failed with {}: {}", failure.code, failure.reason)
        }
        Outcome::ChangesRequested { .. } => return None,
    })
}
