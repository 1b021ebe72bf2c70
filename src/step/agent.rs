//! One attempt by an agent: start the CLI in a copy, meter it, and judge what it left.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::run::{
    Accepted, CallEnd, CallStart, Event, FailedCode, ProcessEnd, ProcessStart, RunFailure, StepStart, Verdict,
};
use atlas_core::text::{self, clip, tail};
use atlas_provider_sdk::{Activity, FailureCode};
use tokio_util::sync::CancellationToken;

use super::chain::Try;
use super::check::check_report;
use super::gateway::Gateway;
use super::lanes::Held;
use super::meter::Meter;
use super::site::Stage;
use super::{Abort, Break, Lane, Step};
use crate::config::agent_cli::{self, Ending, Line, Payment, Report};
use crate::sandbox::{self, End, Exit, Job};
use crate::store::{AtPath, StoreError, Stored, blocking};
use crate::workspace::{self, Fault};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30 * 60);
const INPUT_FILE: &str = "input.json";
const STATE_DIR: &str = "state";
/// An agent on a subscription is not started with less than this left.
const BUDGET_MIN: NanoUsd = NanoUsd(1_000_000);

/// How a process ended.
struct Finished {
    exit: Exit,
    report: Option<Box<Report>>,
    /// Why its last request was not served in full.
    trouble: Option<RunFailure>,
}

impl Step {
    /// Runs the agent once, and records it.
    pub(super) async fn run_agent<'a>(
        &'a self,
        lane: &'a Lane,
        next: Try,
        start: &StepStart,
    ) -> Result<Held<'a>, Break> {
        let (context, binding) = (&self.context, &self.spec.chain[next.index]);
        let enter = async {
            tokio::time::sleep(next.delay).await;
            if binding.is_subscription() {
                lane.enter(Some(&context.slots)).await
            } else {
                Ok(Held::slot(&context.slots).await)
            }
        };
        let held = context.halted.run_until_cancelled(enter).await.ok_or(Break::Halted)??;

        let (step, start, correction) = (self.clone(), start.clone(), next.correction.clone().unwrap_or_default());
        let has_network = self.spec.node.allow_web || binding.is_subscription();
        let stage = blocking(move || {
            let stage = Stage::set(&step.context, &start, has_network)?;
            let projection = step.context.journal.folder.artifacts().read_projection(&start)?;
            stage.share(
                INPUT_FILE,
                &agent_cli::input(&(String::from_utf8_lossy(&projection).into_owned() + &correction)),
            )?;
            std::fs::create_dir(stage.site.shared().join(STATE_DIR)).at(&stage.site.scratch)?;
            Ok::<_, Break>(stage)
        })
        .await?;
        if context.is_halted() {
            return Err(Break::Halted);
        }
        let start = ProcessStart {
            model: Some(binding.model.clone()),
            confinement: stage.site.confinement(),
            correction: next.correction,
        };
        context.journal.append(Event::ProcessStarted { step: self.id.clone(), start })?;
        context.journal.commit().await?;

        let began = Instant::now();
        let finished = if binding.is_subscription() {
            self.run_on_subscription(&stage, binding).await?
        } else {
            self.run_metered(&stage, binding, lane).await?
        };
        let (step, duration_ms) = (self.clone(), began.elapsed().as_millis() as u64);
        let end = blocking(move || {
            let printed = &finished.exit.stdout;
            let transcript = (!printed.is_empty()).then(|| step.context.journal.put(printed)).transpose()?;
            Stored::Ok(ProcessEnd { verdict: step.judge_agent(&stage, finished)?, transcript, duration_ms })
        })
        .await?;
        context.journal.append(Event::ProcessFinished { step: self.id.clone(), end })?;
        Ok(held)
    }

    async fn run_metered(&self, stage: &Stage, binding: &Binding, lane: &Lane) -> Stored<Finished> {
        let mut gateway = Gateway::open(&stage.site).await.at(&stage.site.scratch)?;
        let payment = Payment::Gateway { url: &gateway.url, token: &gateway.token };
        let command = stage
            .command(Job { uses_gateway_socket: gateway.is_on_socket, ..self.agent_job(stage, binding, payment) })?;
        let stop = self.context.aborted.child_token();
        let meter = Meter { step: self, lane, binding, stop: &stop };
        // Whichever ends first stops the other.
        let (finished, trouble) =
            tokio::join!(async { (stop.drop_guard_ref(), self.watch(command, &stop).await).1 }, async {
                (stop.drop_guard_ref(), meter.serve(&mut gateway.requests).await).1
            },);
        Ok(Finished { trouble: trouble?, ..finished })
    }

    /// The whole attempt is one call. It holds half of what is left, so that other steps can go on beside it.
    async fn run_on_subscription(&self, stage: &Stage, binding: &Binding) -> Stored<Finished> {
        let context = &self.context;
        let (start, budget) = loop {
            let has_room = context.halted.run_until_cancelled(self.wait_for_room(BUDGET_MIN)).await;
            if has_room != Some(true) {
                let exit = Exit { end: End::Stopped, stdout: Vec::new(), stderr: Vec::new() };
                return Ok(Finished {
                    exit,
                    report: None,
                    trouble: has_room.map(|_| self.over_budget(&binding.model, 0, BUDGET_MIN)),
                });
            }
            let room = self.room();
            let start = CallStart {
                mail: Vec::new(),
                model: binding.model.clone(),
                reserved_nanousd: Some(NanoUsd(room.0 / 2)),
                correction: None,
            };
            if room >= BUDGET_MIN && self.try_reserve(&start)? {
                break (start, room);
            }
        };
        context.journal.commit().await?;
        let (began, command) = (
            Instant::now(),
            stage.command(self.agent_job(stage, binding, Payment::Subscription { budget_usd: budget.usd() }))?,
        );
        let finished = self.watch(command, &context.aborted).await;
        let (usage, duration_ms) =
            (finished.report.as_ref().and_then(|report| report.usage), began.elapsed().as_millis() as u64);
        let end = match finished.exit.end {
            End::NotStarted => CallEnd::billed(
                Verdict::rejected(FailedCode::NotStarted, "it never started"),
                atlas_provider_sdk::Billing::Free,
                binding,
                &start,
                duration_ms,
            ),
            _ => CallEnd::billed(Verdict::Relayed, usage.into(), binding, &start, duration_ms),
        };
        self.settle(end).map(|()| finished)
    }

    fn agent_job(&self, stage: &Stage, binding: &Binding, payment: Payment<'_>) -> Job {
        let node = &self.spec.node;
        let (readable, is_confined) =
            (Vec::from_iter(node.allowed_paths.iter().map(PathBuf::from)), stage.site.sandbox.is_some());
        let job = agent_cli::Job {
            model: &binding.model.model,
            may_write: node.makes_diff(),
            may_browse: node.allow_web,
            is_confined,
            turns_max: node.turns(),
            output_tokens_max: self.spec.output_cap(binding),
            readable: &readable,
            state_dir: (is_confined || !binding.is_subscription()).then(|| stage.site.shared_as_seen(STATE_DIR)),
            payment,
        };
        let login = agent_cli::users_state_dir().filter(|_| binding.is_subscription());
        Job {
            argv: stage.host.agent_program.iter().map(Into::into).chain(job.arguments()).collect(),
            environment: job.environment(),
            input: Some(INPUT_FILE),
            login: login
                .map(|folder| (folder.join(agent_cli::LOGIN_FILE), Path::new(STATE_DIR).join(agent_cli::LOGIN_FILE))),
            readable,
            ..Job::default()
        }
    }

    async fn watch(&self, command: Command, stop: &CancellationToken) -> Finished {
        let (mut report, tell) =
            (None, |what: &str| (self.context.watcher)(&self.id, Activity::Doing(clip(what, 120))));
        tell("starting");
        let exit = sandbox::run(command, self.time_limit(TIMEOUT_DEFAULT), stop, |line| {
            match agent_cli::read_line(line) {
                Line::ToolUse(what) => tell(&what),
                Line::Result(result) => report = Some(result),
                Line::Other => {}
            }
            report.is_some()
        })
        .await;
        Finished { exit, report, trouble: None }
    }

    /// The agent's word for it is never enough. This blocks.
    fn judge_agent(&self, stage: &Stage, Finished { exit, report, trouble }: Finished) -> Stored<Verdict> {
        let stderr = tail(String::from_utf8_lossy(&exit.stderr).trim(), 300);
        let is_ours = |trouble: &RunFailure| !matches!(trouble.code, FailedCode::Attempt(_));
        let (code, reason): (FailedCode, String) = match (exit.end, report, trouble) {
            (End::Code(0) | End::HungAfterResult, Some(report), _) if report.ending == Ending::Completed => {
                match self.accept(stage, &report) {
                    Ok(accepted) => return Ok(Verdict::Accepted(accepted)),
                    Err(Fault::Refused(failure)) => {
                        (failure.code, format!("{}. It said: {}", failure.reason, clip(report.text.trim(), 150)))
                    }
                    Err(Fault::Store(damage @ StoreError::ArtifactDamaged { .. })) => {
                        (FailedCode::ArtifactDamaged, damage.to_string())
                    }
                    Err(Fault::Store(error)) => return Err(error),
                }
            }
            (_, _, Some(trouble)) if is_ours(&trouble) => (trouble.code, trouble.reason),
            (End::Stopped, ..) => {
                let reason = self.context.abort_reason().map_or("the run failed at another step", Abort::reason);
                return Ok(Verdict::OutcomeUnknown { reason: reason.to_owned() });
            }
            (End::NotStarted, ..) => (FailedCode::NotStarted, format!("the agent could not be started: {stderr}")),
            (End::TimedOut, ..) => {
                (FailureCode::Timeout.into(), "it gave no result in time; raise the node's timeout_s".to_owned())
            }
            (End::Flooded, ..) => {
                (FailureCode::OutputTruncated.into(), "the agent printed more than 16 MiB".to_owned())
            }
            (_, _, Some(trouble)) => (trouble.code, trouble.reason),
            (_, Some(report), None) if report.ending == Ending::OutOfTurns => {
                (FailedCode::MaxTurns, format!("it had not finished after {} turns", self.spec.node.turns()))
            }
            (_, Some(report), None) if report.ending == Ending::OutOfBudget => {
                (FailedCode::BudgetExceeded, "it used up what was left under the cap".to_owned())
            }
            (_, Some(report), None) if let Ending::Failed(code) = report.ending => (code.into(), report.text),
            (End::Code(code), None, None) => {
                (FailureCode::BadResponse.into(), format!("the agent exited with code {code} and no result: {stderr}"))
            }
            (..) => (
                FailureCode::BadResponse.into(),
                format!("the agent reported success, but exited with an error: {stderr}"),
            ),
        };
        // A rate limit is tried again for free, which the turns before it were not.
        let code = if code == FailureCode::RateLimited.into() { FailureCode::Unavailable.into() } else { code };
        Ok(Verdict::rejected(code, &reason))
    }

    fn accept(&self, stage: &Stage, report: &Report) -> Result<Accepted, Fault> {
        let (journal, copy) = (&self.context.journal, stage.site.copy_as_seen());
        let refuse = |code, reason| Fault::Refused(RunFailure::new(code, reason));
        // Being kept inside its folder is no failure, and nor is a refusal that it got round. Being kept from its work is.
        let is_harmless = |path: &PathBuf| {
            let inside = copy
                .join(path)
                .strip_prefix(&copy)
                .ok()
                .filter(|rest| rest.components().all(|part| part.as_os_str() != ".."))
                .map(Path::to_owned);
            inside.is_none_or(|path| stage.has_changed(&path))
        };
        let (harmless, harmful): (Vec<_>, Vec<_>) =
            report.denials.iter().partition(|denial| denial.path.as_ref().is_some_and(is_harmless));
        let names = |denials: Vec<&agent_cli::Denial>| {
            text::list(denials.iter().map(|denial| format!("{} {}", denial.tool, denial.subject)))
        };
        if !harmful.is_empty() {
            return Err(refuse(FailedCode::PermissionDenied, format!("it was refused {}", names(harmful))));
        }
        let answer = check_report(&self.spec, &report.text).map_err(|(code, reason)| refuse(code.into(), reason))?;
        let mut accepted = Accepted {
            output: journal.put(answer.output.as_bytes())?,
            route: answer.route,
            notes: answer.notes,
            ..Accepted::default()
        };
        accepted.notes.extend(stage.site.confinement().warning().map(str::to_owned));
        accepted.notes.extend((!harmless.is_empty()).then(|| format!("it was refused {}", names(harmless))));
        stage.keep_change(&self.context, &self.spec.node, &mut accepted)?;
        for (name, bytes) in self
            .spec
            .collect
            .iter()
            .map(|rules| workspace::collect(rules, &stage.site.copy()))
            .next()
            .transpose()?
            .unwrap_or_default()
        {
            accepted.collected.insert(name, journal.put(&bytes)?);
        }
        Ok(accepted)
    }
}
