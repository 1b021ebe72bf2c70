//! Running an agent in its copy, and gathering what it left.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use atlas_core::run::{Confinement, Edits};
use atlas_core::step::lossy_text;
use atlas_core::step::task::{AgentLaunch, AgentReport, ProcessExit, ProcessReport};
use atlas_core::text::{clip, list, tail};
use atlas_provider_sdk::agent::{self, Denial, Ending, Line, Payment};
use atlas_provider_sdk::async_trait;
use tokio_util::sync::CancellationToken;

use super::executor::{Funding, PreparedProcess};
use super::gateway::{Gateway, Terms};
use super::stage::Stage;
use crate::blocking::blocking;
use crate::config::AGENT;
use crate::sandbox::{self, Finished, Job};
use crate::store::{AtPath, Stored};
use crate::timer::TimeLimit;

const INPUT_FILE: &str = "input.json";
const STATE_DIR: &str = "state";
const ACTIVITY_CHARS_MAX: usize = 120;
const LAST_WORDS_CHARS: usize = 300;

pub(super) struct PreparedAgent {
    stage: Stage,
    launch: AgentLaunch,
}

impl PreparedAgent {
    /// This blocks.
    pub fn new(stage: Stage, launch: AgentLaunch) -> Stored<Self> {
        let mut prompt = lossy_text(stage.workshop.store.artifacts.read_joined(&launch.projection)?);
        prompt.extend(launch.correction.as_deref());
        if let Some((_, paths)) = &stage.earlier {
            prompt += &format!(
                "\n\nWork on this task was interrupted part of the way, and its edits are already in the folder: {}. \
                 Read them, and go on from there.",
                list(paths)
            );
        }
        stage.share(INPUT_FILE, &AGENT.input(&prompt))?;
        std::fs::create_dir(stage.site.shared().join(STATE_DIR)).at(&stage.site.scratch)?;
        Ok(Self { stage, launch })
    }

    fn job(&self, payment: Payment<'_>) -> Job {
        let AgentLaunch { work, binding, output_tokens_max, .. } = &self.launch;
        let readable: Vec<PathBuf> = work.allowed_paths.iter().map(PathBuf::from).collect();
        let is_confined = self.stage.site.sandbox.is_some();
        let job = agent::Job {
            model: binding.name_for_agent(),
            may_write: work.writes,
            may_browse: work.allow_web,
            is_confined,
            turns_max: work.turns_max,
            output_tokens_max: *output_tokens_max,
            readable: &readable,
            state_dir: (is_confined || !binding.is_subscription()).then(|| self.stage.site.shared_as_seen(STATE_DIR)),
            payment,
        };
        let login = AGENT.login_file().filter(|_| binding.is_subscription());
        Job {
            argv: self.stage.workshop.host.agent_program.iter().map(Into::into).chain(AGENT.arguments(&job)).collect(),
            environment: AGENT.environment(&job),
            input: Some(INPUT_FILE),
            login: login.and_then(|file| Some((file.clone(), Path::new(STATE_DIR).join(file.file_name()?)))),
            readable,
            ..Job::default()
        }
    }

    /// The agent's command, and the gateway that it is pointed at.
    async fn command(&self, funding: Funding, time_limit: &TimeLimit) -> Stored<(Command, Option<Gateway>)> {
        let (job, gateway) = match funding {
            Funding::Metered(meter) => {
                let terms = Terms {
                    protocol: AGENT.protocol(),
                    model: self.launch.binding.name_for_agent().to_owned(),
                    may_browse: self.launch.work.allow_web,
                    meter,
                    time_limit: time_limit.clone(),
                };
                let gateway = Gateway::open(&self.stage.site, terms).await.at(&self.stage.site.scratch)?;
                let job = self.job(Payment::Gateway { url: &gateway.url, token: &gateway.token });
                (Job { uses_gateway_socket: gateway.is_on_socket, ..job }, Some(gateway))
            }
            Funding::Subscription(budget) => (self.job(Payment::Subscription { budget_usd: budget.usd() }), None),
            Funding::Nothing => (self.job(Payment::Subscription { budget_usd: 0.0 }), None),
        };
        Ok((self.stage.command(job)?, gateway))
    }

    /// This blocks.
    fn report(
        self,
        finished: Finished,
        result: Option<Box<agent::Report>>,
        limit_reset: Option<SystemTime>,
    ) -> Stored<ProcessReport> {
        let exit = self.stage.blame_full_disk(finished.exit);
        let has_exited_well = matches!(exit, ProcessExit::Code(0) | ProcessExit::HungAfterResult);
        let claims_success =
            has_exited_well && result.as_ref().is_some_and(|result| result.ending == Ending::Completed);
        let agent = result.map(|result| self.examine(*result, claims_success, limit_reset)).transpose()?;
        let may_go_on = !claims_success && exit.starvation().is_none();
        let is_kept = !finished.stdout.is_empty() && exit.starvation().is_none();
        Ok(ProcessReport {
            attempt: self.stage.task.attempt.clone(),
            exit,
            transcript: is_kept.then(|| self.stage.workshop.store.put(&finished.stdout)).transpose()?,
            last_words: tail(String::from_utf8_lossy(&finished.stderr).trim(), LAST_WORDS_CHARS),
            agent,
            edits: if may_go_on { self.stage.keep_edits()? } else { None },
            duration_ms: finished.duration_ms,
        })
    }

    fn examine(
        &self,
        result: agent::Report,
        claims_success: bool,
        limit_reset: Option<SystemTime>,
    ) -> Stored<AgentReport> {
        let (deflected, blocked): (Vec<_>, Vec<_>) = result.denials.iter().partition(|denial| self.is_harmless(denial));
        let named = |denials: Vec<&Denial>| {
            denials.iter().map(|denial| format!("{} {}", denial.tool, denial.subject)).collect()
        };
        let until_reset = limit_reset.and_then(|reset| reset.duration_since(SystemTime::now()).ok());
        let files = match claims_success.then(|| self.stage.keep_files(&self.launch.work)).transpose() {
            Ok(files) => Ok(files.unwrap_or_default()),
            Err(error) => Err(error.into_failure()?),
        };
        Ok(AgentReport {
            blocked: named(blocked),
            deflected: named(deflected),
            ending: result.ending,
            text: result.text,
            usage: result.usage,
            retry_after_ms: until_reset.map(|left| left.as_millis() as u64 + 1),
            files,
        })
    }

    /// Being kept inside its folder is no failure, and nor is a refusal that it got round. Being kept from its work is.
    fn is_harmless(&self, denial: &Denial) -> bool {
        let Some(path) = &denial.path else { return false };
        let copy = self.stage.site.copy_as_seen();
        let whole = copy.join(path);
        let inside =
            whole.strip_prefix(&copy).ok().filter(|rest| rest.components().all(|part| part.as_os_str() != ".."));
        inside.is_none_or(|path| self.stage.has_changed(path))
    }
}

#[async_trait]
impl PreparedProcess for PreparedAgent {
    fn confinement(&self) -> Confinement {
        self.stage.site.confinement()
    }

    fn earlier_edits(&self) -> Option<Edits> {
        self.stage.earlier.as_ref().map(|(edits, _)| edits.clone())
    }

    async fn run(self: Box<Self>, funding: Funding, stop: CancellationToken) -> Stored<ProcessReport> {
        let (workshop, earlier_work) = (self.stage.workshop.clone(), self.launch.earlier_work.clone());
        blocking(move || Stage::remove_lost_copy(&workshop, &earlier_work)).await;
        let time_limit = TimeLimit::new(self.stage.task.timeout);
        let (command, gateway) = self.command(funding, &time_limit).await?;
        let mut result = None;
        let mut limit_reset = None;
        self.stage.tell("starting".to_owned());
        let finished = sandbox::run(command, &time_limit, &stop, |line| {
            match AGENT.read_line(line) {
                Line::ToolUse(what) => self.stage.tell(clip(&what, ACTIVITY_CHARS_MAX)),
                Line::Result(report) => result = Some(report),
                Line::Other => limit_reset = AGENT.limit_reset(line).or(limit_reset),
            }
            result.is_some()
        })
        .await;
        // Nobody is left to read a reply, so a call in flight is dropped now and not after the copy has been read.
        drop(gateway);
        stop.cancel();
        blocking(move || self.report(finished, result, limit_reset)).await
    }
}
