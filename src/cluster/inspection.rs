//! What a worker returns is hostile until it has passed through here.
//!
//! A worker can lie about its work, as a model can. It cannot make a diff that differs from the files which would be
//! applied, name a path outside the folder, or put a digest in the ledger whose bytes are not there.

use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::run::{FailedCode, REASON_CHARS_MAX, RunFailure};
use atlas_core::step::task::{AgentLaunch, CommandReport, Launch, ProcessExit, ProcessReport, ProcessTask};
use atlas_core::text::clip;
use atlas_core::workflow::{FAIL, PASS};
use serde_json::Value;

use super::parcel::Unsound;
use crate::store::{ArtifactWriter, RunFolder, Stored};
use crate::workspace::{self, Delta, Described, Files, KeptFile, SnapshotStore, Tree, WorkspaceError, is_plain_path};

const NOTES_MAX: usize = 50;

enum Flaw {
    Unsound(&'static str),
    Workspace(WorkspaceError),
}

impl<E: Into<WorkspaceError>> From<E> for Flaw {
    fn from(error: E) -> Self {
        Self::Workspace(error.into())
    }
}

fn require(is_so: bool, otherwise: &'static str) -> Result<(), Flaw> {
    if is_so { Ok(()) } else { Err(Flaw::Unsound(otherwise)) }
}

pub struct Inspection<'a> {
    pub task: &'a ProcessTask,
    pub folder: &'a RunFolder,
    /// It has every artifact that the report names.
    pub store: &'a ArtifactWriter,
}

impl Inspection<'_> {
    /// The report as the judge may have it. This blocks.
    pub fn pass(&self, mut report: ProcessReport, result: Option<Delta>) -> Stored<Result<ProcessReport, Unsound>> {
        report.edits = None;
        let checked = match &self.task.launch {
            Launch::Command(_) => self.check_command(&report),
            Launch::Agent(launch) => self.complete_agent(launch, &mut report, result),
        };
        match checked {
            Ok(()) => {
                clip_all(&mut report.command.notes);
                clip_all(&mut report.command.missed);
                Ok(Ok(report))
            }
            Err(Flaw::Unsound(reason)) => Ok(Err(Unsound(reason.to_owned()))),
            Err(Flaw::Workspace(error)) => Ok(Err(Unsound(error.into_failure()?.reason))),
        }
    }

    fn check_command(&self, report: &ProcessReport) -> Result<(), Flaw> {
        let artifacts = &self.store.artifacts;
        if let Some((ProcessExit::Code(code), output)) = report.transcript.map(|output| (&report.exit, output)) {
            let output: Value = artifacts.read_json(output)?;
            let agrees = output["exit_code"] == *code && output["verdict"] == if *code == 0 { PASS } else { FAIL };
            require(agrees, "the command's output disagrees with its exit code")?;
        }
        let CommandReport { files, contents, .. } = &report.command;
        let contents = std::collections::HashSet::<&Digest>::from_iter(contents);
        for file in files.map(|list| artifacts.read_json::<Vec<KeptFile>>(list)).transpose()?.unwrap_or_default() {
            require(is_plain_path(&file.path), "a kept file's path leads out of its folder")?;
            require(contents.contains(&file.sha256), "a kept file's content is missing")?;
            let is_own_text = file.text.is_none_or(|text| Digest::of(text) == file.sha256);
            require(is_own_text, "a kept file's text differs from its content")?;
        }
        Ok(())
    }

    fn complete_agent(
        &self,
        launch: &AgentLaunch,
        report: &mut ProcessReport,
        result: Option<Delta>,
    ) -> Result<(), Flaw> {
        report.command = CommandReport::default();
        let workspace = self.task.workspace.as_ref().filter(|_| launch.work.writes).map(|(workspace, _)| workspace);
        let mut described = None;
        if let Some((workspace, delta)) = workspace.zip(result) {
            let baseline = Tree::load(&self.store.artifacts, workspace.baseline)?;
            let result =
                delta.applied_to(&baseline).ok_or(Flaw::Unsound("a changed file's path leads out of the folder"))?;
            let snapshots = SnapshotStore::of(self.folder, Path::new(&workspace.workdir));
            let files = &mut OwnFiles { snapshots, store: self.store };
            described = Some(workspace::describe((workspace.baseline, &baseline), &result, files)?);
        }
        let change = described.as_ref().map(|described| described.change);
        let is_untouched =
            change.zip(workspace).is_none_or(|(change, workspace)| change.result_digest == workspace.start);
        if let Some(agent) = &mut report.agent {
            clip_all(&mut agent.deflected);
            if let Ok(files) = &mut agent.files {
                let is_collected = |name: &String| workspace::may_be_collected(launch.work.collect.as_ref(), name);
                require(files.collected.keys().all(is_collected), "it collected a file that no rule names")?;
                clip_all(&mut files.notes);
                files.change = change;
                files.contents = described.as_ref().map(|described| described.contents.clone()).unwrap_or_default();
                let is_excused = launch.work.allow_no_change && change.is_some();
                if workspace.is_some() && is_untouched && !is_excused {
                    agent.files = Err(RunFailure::new(FailedCode::NoChange, "it changed no file that is not ignored"));
                }
            }
        }
        report.edits = described.filter(|_| !is_untouched).map(Described::into_edits);
        Ok(())
    }
}

fn clip_all(notes: &mut Vec<String>) {
    *notes = notes.iter().take(NOTES_MAX).map(|note| clip(note, 4 * REASON_CHARS_MAX)).collect();
}

struct OwnFiles<'a> {
    snapshots: SnapshotStore,
    store: &'a ArtifactWriter,
}

impl Files for OwnFiles<'_> {
    fn read(&self, path: &str, digest: Digest) -> Result<Vec<u8>, WorkspaceError> {
        self.snapshots.content(path, digest)
    }

    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest, WorkspaceError> {
        Ok(self.store.put(bytes)?)
    }
}
