//! Turning an executor's report into a verdict. Executors only say what happened; whether it was a success is decided here.

use std::time::Duration;

use atlas_provider_sdk::agent::Ending as AgentEnding;
use atlas_provider_sdk::{FailureCode, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::check::{CheckedReply, check, check_report, check_tool_calls};
use super::conversation::ToolCalls;
use super::spec::StepSpec;
use super::task::{
    AgentFiles, AgentReport, CallReport, CallTask, CommandReport, Launch, ProcessExit, ProcessReport, ProcessTask,
    Prompt,
};
use super::work::AgentWork;
use crate::digest::Digest;
use crate::model::{Adjustment, Tense};
use crate::run::{
    Accepted, CallEnd, CallStart, Confinement, FailedCode, FailedOutputs, ProcessEnd, RunFailure, Verdict,
};
use crate::text::{self, clip, quote};
use crate::workflow::{DEFAULT, FAIL, PASS};

const REPORT_CHARS_QUOTED: usize = 150;

/// Stores a text, and gives its digest.
pub type Put<'a, E> = &'a dyn Fn(&str) -> Result<Digest, E>;

/// A call's verdict and cost. Its reply is stored, accepted or not.
pub fn judge_call<E>(
    spec: &StepSpec,
    task: &CallTask,
    request: &Request,
    start: &CallStart,
    report: &CallReport,
    put: Put<'_, E>,
) -> Result<CallEnd, E> {
    let keep = |text: &str| (!text.is_empty()).then(|| put(text)).transpose();
    let (verdict, billing, reply, reasoning) = match &report.result {
        Err(failure) => {
            let came =
                failure.body.as_deref().filter(|_| failure.partial_text.is_empty()).unwrap_or(&failure.partial_text);
            (Verdict::of_failure(failure), failure.billing, keep(came)?, None)
        }
        Ok(reply) => {
            let whole = keep(&reply.text)?;
            let verdict = match &task.prompt {
                Prompt::Conversation(sent) => judge_reply(spec, request, &sent.adjustments, reply, whole, put)?,
                Prompt::WebSearch(_) => Verdict::Relayed,
            };
            (verdict, reply.usage.into(), whole, keep(&reply.reasoning)?)
        }
    };
    let refused_setting = report.result.as_ref().err().and_then(|failure| failure.refused_setting);
    Ok(CallEnd {
        reply,
        reasoning,
        refused_setting,
        ..CallEnd::billed(verdict, billing, &task.binding, start, report.duration_ms)
    })
}

/// `whole` holds the reply's text.
fn judge_reply<E>(
    spec: &StepSpec,
    request: &Request,
    adjustments: &[Adjustment],
    reply: &Reply,
    whole: Option<Digest>,
    put: Put<'_, E>,
) -> Result<Verdict, E> {
    if !reply.tool_calls.is_empty() {
        if let Err((code, reason)) = check_tool_calls(request, reply) {
            return Ok(Verdict::rejected(code, &reason));
        }
        let calls = json!(ToolCalls::of(reply, request.messages.len()));
        return Ok(Verdict::WantsTools { calls: put(&calls.to_string())? });
    }
    match check(spec, request, reply) {
        Ok(CheckedReply { output, route, mut notes }) => {
            for note in adjustments.iter().map(|adjustment| adjustment.describe(Tense::Past)) {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
            let output = whole.filter(|_| output.len() == reply.text.len()).map_or_else(|| put(output), Ok)?;
            Ok(Verdict::Accepted(Accepted { output, route, notes, ..Accepted::default() }))
        }
        Err((code, reason)) => Ok(Verdict::rejected(code, &reason)),
    }
}

/// What the runner knows of a process that its executor does not.
pub struct Circumstances {
    pub confinement: Confinement,
    /// Why Atlas stopped it, if it did.
    pub stop_reason: &'static str,
    /// Why the last request of an agent was not served in full.
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trouble {
    /// A passing failure, which the step can wait out with no process running.
    Weather(FailureCode, String),
    Failure(RunFailure),
}

pub fn judge_process<E>(
    spec: &StepSpec,
    task: &ProcessTask,
    report: ProcessReport,
    circumstances: Circumstances,
    put: Put<'_, E>,
) -> Result<ProcessEnd, E> {
    let verdict = match (&task.launch, &report.exit) {
        // It did run, and may have acted beyond its copy, so it must not simply be run again.
        (Launch::Command(_), ProcessExit::Starved(reason)) if circumstances.confinement != Confinement::Confined => {
            Verdict::OutcomeUnknown { reason: reason.clone() }
        }
        (_, exit) if let Some(reason) = exit.starvation() => Verdict::void(reason),
        (Launch::Command(command), _) => judge_command(spec, &command.argv, task.timeout, &report, &circumstances),
        (Launch::Agent(agent), _) => judge_agent(spec, &agent.work, &report, circumstances, put)?,
    };
    let edits = report.edits.filter(|_| !matches!(verdict, Verdict::Accepted(_)));
    let CommandReport { files, contents, .. } = report.command;
    let failed_outputs =
        files.filter(|_| verdict.rejection().is_some()).map(|files| FailedOutputs { files, contents }.into());
    Ok(ProcessEnd {
        verdict,
        failed_outputs,
        transcript: report.transcript,
        edits,
        next_allotment_nanousd: None,
        duration_ms: report.duration_ms,
    })
}

fn judge_command(
    spec: &StepSpec,
    argv: &[String],
    timeout: Duration,
    report: &ProcessReport,
    circumstances: &Circumstances,
) -> Verdict {
    let program = quote(argv.first().map_or("", String::as_str));
    let last_words = &report.last_words;
    let CommandReport { files, contents, notes, missed, fault } = &report.command;
    let want = (!missed.is_empty())
        .then(|| format!("it seems to need {}, which git ignores; `include` would copy that in", text::list(missed)));
    let (code, reason) = match (&report.exit, report.transcript) {
        (ProcessExit::Stopped, _) => return Verdict::OutcomeUnknown { reason: circumstances.stop_reason.to_owned() },
        (ProcessExit::NotStarted, _) => {
            (FailedCode::NotStarted, format!("{program} could not be started: {last_words}"))
        }
        (ProcessExit::TimedOut | ProcessExit::HungAfterResult, _) => (
            FailureCode::Timeout.into(),
            format!("{program} did not end within {} s; raise the node's timeout_s", timeout.as_secs_f64()),
        ),
        (ProcessExit::Code(_), _) if let Some(fault) = fault => (fault.code, fault.reason.clone()),
        (ProcessExit::Code(_), _)
            if spec.work.is_baseline()
                && let Some(want) = &want =>
        {
            (FailedCode::FileLeftOut, format!("{program} fails on the untouched copy, and {want}"))
        }
        (ProcessExit::Code(code), Some(output)) => {
            let route = spec.first_route(&[if *code == 0 { PASS } else { FAIL }, DEFAULT]);
            if *code == 0 || route.is_some() || (spec.work.is_baseline() && spec.routes.is_empty()) {
                let warning = circumstances.confinement.warning().map(str::to_owned);
                return Verdict::Accepted(Accepted {
                    output,
                    route: Vec::from_iter(route.map(str::to_owned)),
                    notes: notes.iter().cloned().chain(want).chain(warning).collect(),
                    files: files.map(Box::new),
                    contents: contents.clone(),
                    ..Accepted::default()
                });
            }
            let want = want.map(|want| format!(", and {want}")).unwrap_or_default();
            (FailedCode::CommandFailed, format!("{program} exited with code {code}{want}: {last_words}"))
        }
        _ => (FailureCode::OutputTruncated.into(), format!("{program} printed more than 128 MiB; have it print less")),
    };
    Verdict::rejected(code, &reason)
}

/// The agent's word for it is never enough.
fn judge_agent<E>(
    spec: &StepSpec,
    work: &AgentWork,
    report: &ProcessReport,
    circumstances: Circumstances,
    put: Put<'_, E>,
) -> Result<Verdict, E> {
    let stderr = &report.last_words;
    let ending = report.agent.as_ref().map(|agent| agent.ending);
    let is_ours = |trouble: &RunFailure| !matches!(trouble.code, FailedCode::Attempt(_));
    let trouble = match circumstances.trouble {
        Some(Trouble::Weather(code, reason)) if ending != Some(AgentEnding::Completed) => {
            return Ok(Verdict::passing_failure(code, &reason, None));
        }
        Some(Trouble::Failure(failure)) => Some(failure),
        Some(Trouble::Weather(..)) | None => None,
    };
    let (code, reason): (FailedCode, String) = match (&report.exit, &report.agent, trouble) {
        (ProcessExit::Code(0) | ProcessExit::HungAfterResult, Some(agent), _)
            if ending == Some(AgentEnding::Completed) =>
        {
            match check_agent(spec, agent, circumstances.confinement) {
                Ok((output, accepted)) => return Ok(Verdict::Accepted(Accepted { output: put(output)?, ..accepted })),
                Err(RunFailure { code: FailedCode::ArtifactDamaged, reason, .. }) => {
                    (FailedCode::ArtifactDamaged, reason)
                }
                Err(RunFailure { code, reason, .. }) => {
                    (code, format!("{reason}. It said: {}", clip(agent.text.trim(), REPORT_CHARS_QUOTED)))
                }
            }
        }
        (_, _, Some(trouble)) if is_ours(&trouble) => (trouble.code, trouble.reason),
        (ProcessExit::Stopped, ..) => {
            return Ok(Verdict::OutcomeUnknown { reason: circumstances.stop_reason.to_owned() });
        }
        (ProcessExit::NotStarted, ..) => (FailedCode::NotStarted, format!("the agent could not be started: {stderr}")),
        (ProcessExit::TimedOut, ..) => {
            (FailureCode::Timeout.into(), "it gave no result in time; raise the node's timeout_s".to_owned())
        }
        (ProcessExit::Flooded, ..) => {
            (FailureCode::OutputTruncated.into(), "the agent printed more than 128 MiB".to_owned())
        }
        (_, _, Some(trouble)) => (trouble.code, trouble.reason),
        _ if ending == Some(AgentEnding::OutOfTurns) => {
            (FailedCode::MaxTurns, format!("it had not finished after {} turns", work.turns_max))
        }
        _ if ending == Some(AgentEnding::OutOfBudget) => {
            (FailedCode::BudgetExceeded, "it used up its share of what was left under the cap".to_owned())
        }
        (_, Some(agent), None) if let Some(verdict) = agent.passing_failure() => return Ok(verdict),
        (_, Some(agent), None) if let AgentEnding::Failed(code) = agent.ending => (code.into(), agent.text.clone()),
        (ProcessExit::Code(code), None, None) => {
            (FailureCode::BadResponse.into(), format!("the agent exited with code {code} and no result: {stderr}"))
        }
        _ => {
            (FailureCode::BadResponse.into(), format!("the agent reported success, but exited with an error: {stderr}"))
        }
    };
    Ok(Verdict::rejected(code, &reason))
}

/// The output of an agent that says it finished, and the rest of its result.
fn check_agent<'a>(
    spec: &StepSpec,
    agent: &'a AgentReport,
    confinement: Confinement,
) -> Result<(&'a str, Accepted), RunFailure> {
    let refusal = |denials: &[String]| format!("it was refused {}", text::list(denials));
    if !agent.blocked.is_empty() {
        return Err(RunFailure::new(FailedCode::PermissionDenied, refusal(&agent.blocked)));
    }
    let CheckedReply { output, route, mut notes } =
        check_report(spec, &agent.text).map_err(|(code, reason)| RunFailure::new(code.into(), reason))?;
    notes.extend(confinement.warning().map(str::to_owned));
    if !agent.deflected.is_empty() {
        notes.push(refusal(&agent.deflected));
    }
    let AgentFiles { change, contents, notes: of_change, collected } = agent.files.clone()?;
    notes.extend(of_change);
    Ok((output, Accepted { route, notes, change: change.map(Box::new), contents, collected, ..Accepted::default() }))
}
