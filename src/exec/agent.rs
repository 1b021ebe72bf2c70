//! Running an agent in its copy, and gathering what it left.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use atlas_core::run::{Confinement, Edits, RunFailure};
use atlas_core::step::lossy_text;
use atlas_core::step::task::{AgentFiles, AgentLaunch, AgentReport, CommandReport, ProcessExit, ProcessReport};
use atlas_core::text::tail;
use atlas_provider_sdk::agent::{self, Agent, Denial, Ending, Line, Payment, Turn};
use atlas_provider_sdk::async_trait;
use tokio_util::sync::CancellationToken;

use super::briefing::briefing;
use super::executor::{Funding, PreparedProcess};
use super::gateway::{Gateway, Terms};
use super::stage::Stage;
use crate::blocking::blocking;
use crate::config;
use crate::sandbox::{self, Finished, Job};
use crate::store::{AtPath, Stored};
use crate::timer::TimeLimit;
use crate::workspace::WorkspaceError;

const INPUT_FILE: &str = "input.json";
const STATE_DIR: &str = "state";
const LAST_WORDS_CHARS: usize = 300;

pub(super) struct PreparedAgent {
    stage: Stage,
    launch: AgentLaunch,
    agent: &'static dyn Agent,
}

impl PreparedAgent {
    /// This blocks.
    pub fn new(stage: Stage, launch: AgentLaunch) -> Result<Self, WorkspaceError> {
        let agent = config::agent(launch.work.kind);
        let mut prompt = lossy_text(stage.workshop.store.artifacts.read_joined(&launch.projection)?);
        prompt += &briefing(&stage, &launch)?;
        prompt.extend(launch.correction.as_deref());
        stage.share(INPUT_FILE, &agent.input(&prompt))?;
        std::fs::create_dir(stage.site.shared().join(STATE_DIR)).at(&stage.site.scratch)?;
        Ok(Self { stage, launch, agent })
    }

    fn job(&self, payment: Payment<'_>) -> Stored<Job> {
        let AgentLaunch { work, binding, output_tokens_max, .. } = &self.launch;
        let site = &self.stage.site;
        let readable: Vec<PathBuf> = work.allowed_paths.iter().map(PathBuf::from).collect();
        let rest_of_project = Some(site.top_as_seen()).filter(|top| *top != site.cwd_as_seen());
        let is_confined = site.sandbox.is_some();
        let job = agent::Job {
            model: binding.name_for_agent(),
            may_write: work.writes,
            // Only a sandbox can throw away all that a reviewer's shell writes.
            may_run_programs: work.writes || (work.runs_programs && is_confined),
            may_browse: work.allow_web,
            is_confined,
            turns_max: work.turns_max,
            output_tokens_max: *output_tokens_max,
            folder: &site.cwd_as_seen(),
            readable: &Vec::from_iter(readable.iter().cloned().chain(rest_of_project)),
            state_dir: (is_confined || !binding.is_subscription()).then(|| site.shared_as_seen(STATE_DIR)),
            payment,
        };
        for (name, text) in self.agent.state_files(&job) {
            self.stage.share(Path::new(STATE_DIR).join(name), text.as_bytes())?;
        }
        let program = self.stage.workshop.host.agent_programs.get(&work.kind);
        let login = self.agent.login_file().filter(|_| binding.is_subscription());
        Ok(Job {
            argv: program.into_iter().map(Into::into).chain(self.agent.arguments(&job)).collect(),
            environment: self.agent.environment(&job),
            input: Some(INPUT_FILE),
            login: login.and_then(|file| Some((file.clone(), Path::new(STATE_DIR).join(file.file_name()?)))),
            readable,
            ..Job::default()
        })
    }

    /// The agent's command, and the gateway that it is pointed at.
    async fn command(&self, funding: Funding, time_limit: &TimeLimit) -> Stored<(Command, Option<Gateway>)> {
        let (job, gateway) = match funding {
            Funding::Metered(meter) => {
                let terms = Terms {
                    protocol: self.agent.protocol(),
                    model: self.launch.binding.name_for_agent().to_owned(),
                    may_browse: self.launch.work.allow_web,
                    meter,
                    time_limit: time_limit.clone(),
                };
                let gateway = Gateway::open(&self.stage.site, terms).await.at(&self.stage.site.scratch)?;
                let job = self.job(Payment::Gateway { url: &gateway.url, token: &gateway.token })?;
                (Job { uses_gateway_socket: gateway.is_on_socket, ..job }, Some(gateway))
            }
            Funding::Subscription(budget) => (self.job(Payment::Subscription { budget_usd: budget.usd() })?, None),
            Funding::Nothing => (self.job(Payment::Subscription { budget_usd: 0.0 })?, None),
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
        let exit = self.stage.blame_full_disk(finished.exit.clone());
        let has_exited_well = matches!(exit, ProcessExit::Code(0) | ProcessExit::HungAfterResult);
        let claims_success =
            has_exited_well && result.as_ref().is_some_and(|result| result.ending == Ending::Completed);
        let has_room = exit.starvation().is_none();
        let (files, edits) = if claims_success {
            self.stage.keep_files(&self.launch.work)?
        } else {
            (Ok(AgentFiles::default()), has_room.then(|| self.stage.keep_edits()).transpose()?.flatten())
        };
        let _turn = finished.turn_to_read();
        let is_kept = finished.stdout.bytes > 0 && has_room;
        let errors = finished.complaint.clone().unwrap_or_else(|| finished.stderr.end(4 * LAST_WORDS_CHARS as u64));
        Ok(ProcessReport {
            attempt: self.stage.task.attempt.clone(),
            exit,
            transcript: is_kept.then(|| self.stage.workshop.store.put(finished.stdout.read()?)).transpose()?,
            last_words: tail(errors.trim(), LAST_WORDS_CHARS),
            agent: result.map(|result| self.examine(*result, files, limit_reset)),
            edits,
            command: CommandReport::default(),
            duration_ms: finished.duration_ms,
        })
    }

    fn examine(
        &self,
        result: agent::Report,
        files: Result<AgentFiles, RunFailure>,
        limit_reset: Option<SystemTime>,
    ) -> AgentReport {
        let (deflected, blocked): (Vec<_>, Vec<_>) = result.denials.iter().partition(|denial| self.is_harmless(denial));
        let named = |denials: Vec<&Denial>| {
            denials.iter().map(|denial| format!("{} {}", denial.tool, denial.subject)).collect()
        };
        let until_reset = limit_reset.and_then(|reset| reset.duration_since(SystemTime::now()).ok());
        AgentReport {
            blocked: named(blocked),
            deflected: named(deflected),
            ending: result.ending,
            text: result.text,
            usage: result.usage,
            retry_after_ms: until_reset.map(|left| left.as_millis() as u64 + 1),
            files,
        }
    }

    /// Being kept inside its folder is no failure, and nor is a refusal that it got round. Being kept from its work is.
    fn is_harmless(&self, denial: &Denial) -> bool {
        let Some(path) = &denial.path else { return false };
        let copy = self.stage.site.copy_as_seen();
        let whole = self.stage.site.cwd_as_seen().join(path);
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
        let mut last_turn = None;
        let mut listen = |line: &[u8]| {
            match self.agent.read_line(line) {
                Line::ToolUse(what) => {
                    last_turn = None;
                    self.stage.tell(&what);
                }
                Line::Result(mut report) => {
                    if let Some(Turn::Said(words)) = last_turn.take().filter(|_| report.text.is_empty()) {
                        report.text = words;
                    }
                    result = Some(report);
                }
                Line::Other => {
                    limit_reset = self.agent.limit_reset(line).or(limit_reset);
                    last_turn = self.agent.turns(line).pop().or(last_turn.take());
                }
            }
            result.is_some()
        };
        let finished = sandbox::run(command, &self.stage.site.scratch, &time_limit, &stop, Some(&mut listen)).await;
        // Nobody is left to read a reply, so a call in flight is dropped now and not after the copy has been read.
        drop(gateway);
        stop.cancel();
        blocking(move || self.report(finished, result, limit_reset)).await
    }
}
