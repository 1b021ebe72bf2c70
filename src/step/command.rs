//! A step that runs a program in a throwaway copy.

use std::path::Path;
use std::time::{Duration, Instant};

use atlas_core::run::{
    Accepted, Attempt, Confinement, Event, FailedCode, InputRecord, ProcessEnd, ProcessStart, StepStart, Verdict,
};
use atlas_core::text::{self, MIB, tail};
use atlas_core::workflow::{DEFAULT, FAIL, PASS, Reference};
use atlas_provider_sdk::{Activity, FailureCode};
use serde_json::json;

use super::lanes::Held;
use super::site::Stage;
use super::{Abort, Break, Step, select};
use crate::sandbox::{self, End, Exit, Job};
use crate::store::{AtPath, Stored, blocking};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);
pub const OUTPUT_BYTES_MAX: usize = 16 * MIB;
const INPUTS: &str = "inputs";
const TAIL_CHARS: usize = 300;

/// A command that was lost is run again only if it could not reach past its copy.
pub fn is_due(last: Option<&Attempt>) -> bool {
    match last {
        Some(attempt @ Attempt::Process { start, .. }) => {
            matches!(attempt.verdict(), Some(Verdict::OutcomeUnknown { .. }))
                && start.confinement == Confinement::Confined
        }
        _ => true,
    }
}

impl Step {
    /// Runs the command once, and records it.
    pub(super) async fn run_command(&self, start: &StepStart) -> Result<Held<'_>, Break> {
        let (context, node) = (&self.context, &self.spec.node);
        let held = context.halted.run_until_cancelled(Held::slot(&context.slots)).await.ok_or(Break::Halted)?;
        let (step, start) = (self.clone(), start.clone());
        let (stage, command) = blocking(move || {
            let stage = Stage::set(&step.context, &start, step.spec.node.allow_web)?;
            let command = stage.command(step.job(&stage, &start.inputs)?)?;
            Ok::<_, Break>((stage, command))
        })
        .await?;
        if context.is_halted() {
            return Err(Break::Halted);
        }
        let confinement = stage.site.confinement();
        let start = ProcessStart { model: None, confinement, correction: None };
        context.journal.append(Event::ProcessStarted { step: self.id.clone(), start })?;
        context.journal.commit().await?;

        (context.watcher)(&self.id, Activity::Doing(node.run.join(" ")));
        let (began, limit) = (Instant::now(), self.time_limit(TIMEOUT_DEFAULT));
        let exit = sandbox::run(command, limit, &context.aborted, |_| false).await;
        let (step, duration_ms) = (self.clone(), began.elapsed().as_millis() as u64);
        let end = blocking(move || {
            drop(stage);
            step.judge_command(&exit, confinement, limit, duration_ms)
        })
        .await?;
        context.journal.append(Event::ProcessFinished { step: self.id.clone(), end })?;
        Ok(held)
    }

    /// Inputs arrive as files, so no text is ever part of a command line.
    fn job(&self, stage: &Stage, inputs: &[InputRecord]) -> Stored<Job> {
        let folder = stage.site.shared().join(INPUTS);
        std::fs::create_dir_all(&folder).at(&folder)?;
        for (name, digest) in inputs.iter().filter_map(|input| Some((&input.name, input.sha256?))) {
            let bytes = self.context.journal.folder.artifacts().read(digest)?;
            let pointer = name.parse::<Reference>().ok().and_then(|reference| reference.pointer);
            let part = pointer.and_then(|pointer| select(String::from_utf8_lossy(&bytes), Some(&pointer)).ok());
            stage.share(
                Path::new(INPUTS).join(name.replace(['/', '\\'], "_")),
                part.as_deref().map_or(&bytes, str::as_bytes),
            )?;
        }
        Ok(Job {
            argv: self.spec.node.run.iter().map(Into::into).collect(),
            environment: vec![("ATLAS_INPUTS".into(), stage.site.shared_as_seen(INPUTS).into())],
            ..Job::default()
        })
    }

    fn judge_command(
        &self,
        exit: &Exit,
        confinement: Confinement,
        limit: Duration,
        duration_ms: u64,
    ) -> Stored<ProcessEnd> {
        let (stdout, stderr) = (String::from_utf8_lossy(&exit.stdout), String::from_utf8_lossy(&exit.stderr));
        let code = if let End::Code(code) = exit.end { Some(code) } else { None };
        let word = if code == Some(0) { PASS } else { FAIL };
        let output = json!({"verdict": word, "exit_code": code, "stdout": stdout, "stderr": stderr}).to_string();
        let transcript =
            (output.len() <= OUTPUT_BYTES_MAX).then(|| self.context.journal.put(output.as_bytes())).transpose()?;
        let last_words = tail(if stderr.trim().is_empty() { stdout.trim() } else { stderr.trim() }, TAIL_CHARS);
        let (program, route) = (
            text::quote(self.spec.node.run.first().map_or("", String::as_str)),
            self.spec.first_route(&[word, DEFAULT]),
        );
        let verdict = match (exit.end, transcript) {
            (End::Stopped, _) => {
                Verdict::OutcomeUnknown { reason: self.context.abort_reason().map_or("", Abort::reason).to_owned() }
            }
            (End::NotStarted, _) => {
                Verdict::rejected(FailedCode::NotStarted, &format!("{program} could not be started: {last_words}"))
            }
            (End::TimedOut | End::HungAfterResult, _) => Verdict::rejected(
                FailureCode::Timeout,
                &format!("{program} did not end within {} s; raise the node's timeout_s", limit.as_secs_f64()),
            ),
            (End::Flooded, _) | (_, None) => Verdict::rejected(
                FailureCode::OutputTruncated,
                &format!("{program} printed more than 16 MiB; have it print less"),
            ),
            (End::Code(code), _) if code != 0 && route.is_none() => Verdict::rejected(
                FailedCode::CommandFailed,
                &format!("{program} exited with code {code}: {last_words}"),
            ),
            (End::Code(_), Some(output)) => Verdict::Accepted(Accepted {
                output,
                route: route.map(str::to_owned).into_iter().collect(),
                notes: confinement.warning().map(str::to_owned).into_iter().collect(),
                ..Accepted::default()
            }),
        };
        Ok(ProcessEnd { verdict, transcript, duration_ms })
    }
}
