//! Running a command in its copy.

use std::borrow::Cow;
use std::path::Path;
use std::process::Command;

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::{Confinement, FailedCode, RunFailure};
use atlas_core::step::start_and_end;
use atlas_core::step::task::{CommandLaunch, CommandReport, ProcessExit, ProcessReport};
use atlas_core::text::{self, MIB, tail};
use atlas_core::workflow::{FAIL, PASS, Reference, input_file_faults, input_file_name};
use atlas_provider_sdk::async_trait;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::executor::{Funding, PreparedProcess};
use super::stage::Stage;
use crate::blocking::blocking;
use crate::platform;
use crate::sandbox::{self, Finished, Job, Printed};
use crate::store::{ArtifactWriter, AtPath, Stored};
use crate::timer::TimeLimit;
use crate::workspace::{self, KeptFile, WorkspaceError, is_plain_path};

pub const COMMAND_OUTPUT_BYTES_MAX: usize = 16 * MIB;
/// Of each stream, in an output that cannot hold it whole.
const EXCERPT_BYTES: usize = 256 * 1024;
const INPUTS: &str = "inputs";
const LAST_WORDS_CHARS: usize = 300;

pub(super) struct PreparedCommand {
    stage: Stage,
    launch: CommandLaunch,
    command: Command,
}

impl PreparedCommand {
    /// Inputs arrive as files, so no text is ever part of a command line. This blocks.
    pub fn new(stage: Stage, launch: CommandLaunch) -> Result<Self, WorkspaceError> {
        // Validation refuses these, but a stored plan may be older than that rule.
        let present = || launch.inputs.iter().filter_map(|input| Some((input.name.as_str(), input.sha256?)));
        if let Some((_, reason)) = input_file_faults(present().map(|(name, _)| name)).pop() {
            return Err(WorkspaceError::Refused(RunFailure::new(FailedCode::InvalidInput, reason)));
        }
        let folder = stage.site.shared().join(INPUTS);
        std::fs::create_dir_all(&folder).at(&folder)?;
        let store = &stage.workshop.store;
        for (name, digest) in present() {
            let place = Path::new(INPUTS).join(input_file_name(name));
            let bytes = match name.parse::<Reference>().ok().and_then(|reference| reference.pointer) {
                Some(pointer) => {
                    let part = store
                        .selections
                        .select(digest, &pointer, || store.artifacts.read_text(digest).map(Cow::from))?;
                    part.map(|part| part.text.as_bytes().to_vec()).unwrap_or_default()
                }
                None if launch.file_lists.iter().any(|list| list == name) => {
                    share_kept_files(&stage, &place, digest)?;
                    continue;
                }
                None => store.artifacts.read(digest)?,
            };
            stage.share(place, &bytes)?;
        }
        let command = stage.command(Job {
            argv: launch.argv.iter().map(Into::into).collect(),
            environment: vec![("ATLAS_INPUTS".into(), stage.site.shared_as_seen(INPUTS).into())],
            ..Job::default()
        })?;
        Ok(Self { stage, launch, command })
    }
}

/// Another command's `outputs` arrive as a folder.
fn share_kept_files(stage: &Stage, place: &Path, list: Digest) -> Stored<()> {
    let artifacts = &stage.workshop.store.artifacts;
    let folder = stage.site.shared().join(place);
    std::fs::create_dir_all(&folder).at(&folder)?;
    for kept in artifacts.read_json::<Vec<KeptFile>>(list)?.iter().filter(|kept| is_plain_path(&kept.path)) {
        let file = stage.share(place.join(&kept.path), &artifacts.read(kept.sha256)?)?;
        platform::set_executable(&file, kept.executable).at(&file)?;
    }
    Ok(())
}

#[async_trait]
impl PreparedProcess for PreparedCommand {
    fn confinement(&self) -> Confinement {
        self.stage.site.confinement()
    }

    async fn run(self: Box<Self>, _: Funding, stop: CancellationToken) -> Stored<ProcessReport> {
        let Self { stage, launch, command } = *self;
        stage.tell(&launch.argv.join(" "));
        let finished =
            sandbox::run(command, &stage.site.scratch, &TimeLimit::new(stage.task.timeout), &stop, None).await;
        blocking(move || report(&stage, &launch, &finished)).await
    }
}

fn report(stage: &Stage, launch: &CommandLaunch, finished: &Finished) -> Stored<ProcessReport> {
    let exit = stage.blame_full_disk(finished.exit.clone());
    let code = if let ProcessExit::Code(code) = exit { Some(code) } else { None };
    let mut command = CommandReport::default();
    if code.is_some() && !launch.outputs.is_empty() {
        keep_outputs(stage, &launch.outputs, &mut command)?;
    }
    if let Some((_, frozen)) = stage.task.workspace.as_ref().filter(|_| code.is_some_and(|code| code != 0)) {
        let included = Globs::new(&stage.task.settings.include);
        let printed = [&finished.stdout, &finished.stderr].map(|stream| stream.end(MIB as u64)).join("\n");
        let is_lacking = |path: &&String| !included.may_match_within(path) && !stage.start.0.contains_key(*path);
        command.missed = workspace::missed(frozen.left_out.iter().filter(is_lacking), &printed);
    }
    let has_room = exit.starvation().is_none();
    Ok(ProcessReport {
        attempt: stage.task.attempt.clone(),
        exit,
        transcript: has_room.then(|| keep_output(&stage.workshop.store, finished, code, &mut command)).transpose()?,
        last_words: tail(&finished.last_words(), LAST_WORDS_CHARS),
        agent: None,
        edits: None,
        command,
        duration_ms: finished.duration_ms,
    })
}

fn keep_outputs(stage: &Stage, patterns: &[String], report: &mut CommandReport) -> Stored<()> {
    let store = &stage.workshop.store;
    match workspace::keep_outputs(&Globs::new(patterns), &stage.site.copy, store) {
        Ok(kept) => {
            let is_idle = |pattern: &&String| {
                let globs = Globs::new(std::slice::from_ref(*pattern));
                !pattern.starts_with('!') && !kept.iter().any(|file| globs.matches(&file.path))
            };
            let idle = text::list(patterns.iter().filter(is_idle));
            let note = format!("no file matched its `outputs`, which start at the `workdir`: {idle}");
            report.notes.extend((!idle.is_empty()).then_some(note));
            report.contents.extend(kept.iter().map(|file| file.sha256));
            report.files = Some(store.put(json!(kept).to_string())?);
        }
        Err(error) => report.fault = Some(error.into_failure()?),
    }
    Ok(())
}

/// Streams that are too long for the output are artifacts of their own, and it holds their start and end.
fn keep_output(
    store: &ArtifactWriter,
    finished: &Finished,
    code: Option<i32>,
    report: &mut CommandReport,
) -> Stored<Digest> {
    let _turn = finished.turn_to_read();
    let mut output = json!({"verdict": if code == Some(0) { PASS } else { FAIL }, "exit_code": code});
    let streams: [(&str, &Printed); 2] = [("stdout", &finished.stdout), ("stderr", &finished.stderr)];
    if finished.stdout.bytes + finished.stderr.bytes <= COMMAND_OUTPUT_BYTES_MAX as u64 {
        for (name, stream) in streams {
            output[name] = atlas_core::step::lossy_text(stream.read()?).into();
        }
        if let Some(complaint) = &finished.complaint {
            output["stderr"] = complaint.as_str().into();
        }
        if let Some(whole) = Some(output.to_string()).filter(|whole| whole.len() <= COMMAND_OUTPUT_BYTES_MAX) {
            return store.put(whole);
        }
    }
    for (name, stream) in streams {
        let bytes = stream.read()?;
        output[name] = start_and_end(&String::from_utf8_lossy(&bytes), EXCERPT_BYTES).into();
        if bytes.len() > EXCERPT_BYTES && code.is_some() {
            let whole = store.put(bytes)?;
            output[format!("{name}_sha256")] = json!(whole);
            report.contents.push(whole);
            report
                .notes
                .push(format!("its output has only the start and end of its {name}; `{name}_sha256` names the whole"));
        }
    }
    store.put(output.to_string())
}
