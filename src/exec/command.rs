//! Running a command in its copy.

use std::borrow::Cow;
use std::path::Path;
use std::process::Command;

use atlas_core::run::{Confinement, FailedCode, InputRecord, RunFailure};
use atlas_core::step::task::{ProcessExit, ProcessReport};
use atlas_core::text::{MIB, tail};
use atlas_core::workflow::{FAIL, PASS, Reference, input_file_faults, input_file_name};
use atlas_provider_sdk::async_trait;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::executor::{Funding, PreparedProcess};
use super::stage::Stage;
use crate::blocking::blocking;
use crate::sandbox::{self, Finished, Job};
use crate::store::{AtPath, Stored};
use crate::timer::TimeLimit;
use crate::workspace::WorkspaceError;

pub const COMMAND_OUTPUT_BYTES_MAX: usize = 16 * MIB;
const INPUTS: &str = "inputs";
const LAST_WORDS_CHARS: usize = 300;

pub(super) struct PreparedCommand {
    stage: Stage,
    argv: Vec<String>,
    command: Command,
}

impl PreparedCommand {
    /// Inputs arrive as files, so no text is ever part of a command line. This blocks.
    pub fn new(stage: Stage, argv: Vec<String>, inputs: &[InputRecord]) -> Result<Self, WorkspaceError> {
        // Validation refuses these, but a stored plan may be older than that rule.
        let present = || inputs.iter().filter_map(|input| Some((input.name.as_str(), input.sha256?)));
        if let Some((_, reason)) = input_file_faults(present().map(|(name, _)| name)).pop() {
            return Err(WorkspaceError::Refused(RunFailure::new(FailedCode::InvalidInput, reason)));
        }
        let folder = stage.site.shared().join(INPUTS);
        std::fs::create_dir_all(&folder).at(&folder)?;
        let store = &stage.workshop.store;
        for (name, digest) in present() {
            let bytes = match name.parse::<Reference>().ok().and_then(|reference| reference.pointer) {
                Some(pointer) => {
                    let part = store
                        .selections
                        .select(digest, &pointer, || store.artifacts.read_text(digest).map(Cow::from))?;
                    part.map(|part| part.text.as_bytes().to_vec()).unwrap_or_default()
                }
                None => store.artifacts.read(digest)?,
            };
            stage.share(Path::new(INPUTS).join(input_file_name(name)), &bytes)?;
        }
        let command = stage.command(Job {
            argv: argv.iter().map(Into::into).collect(),
            environment: vec![("ATLAS_INPUTS".into(), stage.site.shared_as_seen(INPUTS).into())],
            ..Job::default()
        })?;
        Ok(Self { stage, argv, command })
    }
}

#[async_trait]
impl PreparedProcess for PreparedCommand {
    fn confinement(&self) -> Confinement {
        self.stage.site.confinement()
    }

    async fn run(self: Box<Self>, _: Funding, stop: CancellationToken) -> Stored<ProcessReport> {
        let Self { stage, argv, command } = *self;
        stage.tell(argv.join(" "));
        let finished = sandbox::run(command, &TimeLimit::new(stage.task.timeout), &stop, |_| false).await;
        blocking(move || report(stage, finished)).await
    }
}

fn report(stage: Stage, finished: Finished) -> Stored<ProcessReport> {
    let exit = stage.blame_full_disk(finished.exit);
    let attempt = stage.task.attempt.clone();
    let store = stage.workshop.store.clone();
    drop(stage);

    let stdout = String::from_utf8_lossy(&finished.stdout);
    let stderr = String::from_utf8_lossy(&finished.stderr);
    let code = if let ProcessExit::Code(code) = exit { Some(code) } else { None };
    let verdict = if code == Some(0) { PASS } else { FAIL };
    let output = json!({"verdict": verdict, "exit_code": code, "stdout": stdout, "stderr": stderr}).to_string();
    let is_kept = output.len() <= COMMAND_OUTPUT_BYTES_MAX && exit.starvation().is_none();
    Ok(ProcessReport {
        attempt,
        exit,
        transcript: is_kept.then(|| store.put(output)).transpose()?,
        last_words: tail(if stderr.trim().is_empty() { stdout.trim() } else { stderr.trim() }, LAST_WORDS_CHARS),
        agent: None,
        edits: None,
        duration_ms: finished.duration_ms,
    })
}
