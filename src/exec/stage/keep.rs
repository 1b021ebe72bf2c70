//! Storing what an agent has changed in its copy, whether it finished, failed or was lost in a crash.

use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::run::{Edits, FailedCode, RunFailure, Workspace};
use atlas_core::step::AgentWork;
use atlas_core::step::task::{AgentFiles, EarlierWork};
use atlas_core::text;

use super::Stage;
use crate::exec::workshop::Workshop;
use crate::platform;
use crate::sandbox::Site;
use crate::store::{ArtifactWriter, AtPath, Stored};
use crate::workspace::{self, Described, Files, WorkingCopy, WorkspaceError};

/// Written once a copy is whole. Nothing in a copy is synced, so one from before a restart may be torn.
const BOOT_FILE: &str = "boot";

type Result<T> = std::result::Result<T, WorkspaceError>;

struct CopyFiles<'a> {
    copy: WorkingCopy<'a>,
    store: &'a ArtifactWriter,
}

impl Files for CopyFiles<'_> {
    fn read(&self, path: &str, digest: Digest) -> Result<Vec<u8>> {
        self.copy.content(path, digest)
    }

    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest> {
        Ok(self.store.put(bytes)?)
    }
}

/// What a copy holds, as a change against the baseline.
struct Found {
    described: Described,
    is_untouched: bool,
    /// Why it would not do as a finished result.
    flaw: Option<RunFailure>,
}

impl Stage {
    pub(super) fn mark_whole(&self) -> Stored<()> {
        let boot_file = self.site.scratch.join(BOOT_FILE);
        std::fs::write(&boot_file, platform::boot_id().unwrap_or_default()).at(&boot_file)
    }

    /// From the copy that a crash left, if it can be trusted; or else those that were stored.
    pub(super) fn newest_edits(&self) -> Stored<Option<Edits>> {
        let Some(work) = self.task.launch.agent().map(|launch| &launch.earlier_work) else { return Ok(None) };
        let is_whole = |scratch: &std::path::PathBuf| {
            let boot = std::fs::read_to_string(scratch.join(BOOT_FILE));
            boot.is_ok_and(|boot| boot == platform::boot_id().unwrap_or_default())
        };
        let left = work.lost.as_ref().map(|lost| self.workshop.agent_folder(lost)).filter(is_whole);
        let salvaged = left.map(|scratch| self.edits_in(&scratch)).transpose()?;
        Ok(salvaged.flatten().or_else(|| work.edits.clone()))
    }

    /// For once this attempt's start, which names the edits that it took, is on disk. This blocks.
    pub fn remove_lost_copy(workshop: &Workshop, work: &EarlierWork) {
        if let Some(lost) = &work.lost {
            let _ = platform::remove_tree(&workshop.agent_folder(lost));
        }
    }

    /// Stores what an agent that did not finish has changed. The process must be dead. This blocks.
    pub fn keep_edits(&self) -> Stored<Option<Edits>> {
        self.edits_in(&self.site.scratch)
    }

    /// Stores what an agent that says it finished has changed, and the files that the owner has collected. It also gives
    /// the change as edits, in case the attempt is rejected. The process must be dead. This blocks.
    pub fn keep_files(&self, work: &AgentWork) -> Stored<(std::result::Result<AgentFiles, RunFailure>, Option<Edits>)> {
        let mut files = AgentFiles::default();
        let mut edits = None;
        match self.written_workspace().map(|workspace| self.examine(workspace, &self.site.scratch)) {
            Some(Ok(Found { described: Described { change, contents, notes }, is_untouched, flaw })) => {
                edits = (!is_untouched).then(|| Edits::of(change, contents.clone()));
                if let Some(flaw) = flaw.filter(|flaw| !(work.allow_no_change && flaw.code == FailedCode::NoChange)) {
                    return Ok((Err(flaw), edits));
                }
                files = AgentFiles { change: Some(change), contents, notes, ..files };
            }
            Some(Err(error)) => return Ok((Err(error.into_failure()?), None)),
            None => {}
        }
        match work.collect.as_ref().map(|rules| workspace::collect(rules, &self.site.copy)).transpose() {
            Ok(collected) => {
                for (name, bytes) in collected.into_iter().flatten() {
                    files.collected.insert(name, self.workshop.store.put(bytes)?);
                }
                Ok((Ok(files), edits))
            }
            Err(error) => Ok((Err(error.into_failure()?), edits)),
        }
    }

    /// Whether the process changed this file of its copy.
    pub fn has_changed(&self, path: &Path) -> bool {
        self.task.workspace.is_some() && self.copy_in(&self.site.scratch).has_changed(path)
    }

    fn written_workspace(&self) -> Option<&Workspace> {
        let writes = self.task.launch.agent().is_some_and(|launch| launch.work.writes);
        self.task.workspace.as_ref().filter(|_| writes).map(|(workspace, _)| workspace)
    }

    /// This attempt's copy, or the one that an earlier attempt had in the same place of its own folder.
    fn copy_in(&self, scratch: &Path) -> WorkingCopy<'_> {
        WorkingCopy {
            folder: scratch.join(self.site.copy.strip_prefix(&self.site.scratch).unwrap_or(&self.site.copy)),
            is_layer: Site::overlay_in(scratch).exists(),
            start: &self.start,
            lent: &self.lent,
            snapshots: &self.snapshots,
        }
    }

    /// `None` if there are none, or they are too large to be a change.
    fn edits_in(&self, scratch: &Path) -> Stored<Option<Edits>> {
        match self.written_workspace().map(|workspace| self.examine(workspace, scratch)).transpose() {
            Ok(found) => Ok(found.filter(|found| !found.is_untouched).map(|found| found.described.into_edits())),
            Err(error) => error.into_failure().map(|_| None),
        }
    }

    /// The files round the copy that the process has changed or added. New folders, such as a build's, are passed over.
    fn changed_outside(&self) -> Stored<Vec<String>> {
        let surroundings = self.task.workspace.as_ref().and_then(|(_, baseline)| baseline.surroundings.as_ref());
        let Some((surroundings, [layer, _])) = surroundings.zip(self.site.outer.changes.as_ref()) else {
            return Ok(Vec::new());
        };
        let known = self.tree(surroundings.tree)?;
        let mut changed = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(prefix) = folders.pop() {
            for entry in std::fs::read_dir(layer.join(&prefix)).into_iter().flatten().flatten() {
                let path = format!("{prefix}{}", entry.file_name().display());
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    changed.push(path);
                } else if known.has_folder(&path) {
                    folders.push(path + "/");
                }
            }
        }
        changed.sort();
        Ok(changed)
    }

    fn examine(&self, workspace: &Workspace, scratch: &Path) -> Result<Found> {
        let baseline = self.tree(workspace.baseline)?;
        let mut files = CopyFiles { copy: self.copy_in(scratch), store: &self.workshop.store };
        let (result, left_out) = files.copy.read(self.workshop.rules(Path::new(&workspace.workdir)))?;
        let mut described = workspace::describe((workspace.baseline, &baseline), &result, &mut files)?;
        let omission =
            (!left_out.is_empty()).then(|| format!("these are left out of its change: {}", text::list(left_out)));
        described.notes.extend(omission.clone());
        let outside = text::list(self.changed_outside()?);
        let note = format!("its edits outside its `workdir` are not in its change: {outside}");
        described.notes.extend((!outside.is_empty()).then_some(note));

        let is_untouched = result == self.start;
        let marked = workspace::unresolved([&baseline, &self.start, &result], &files)?;
        let flaw = if !marked.is_empty() {
            Some(RunFailure::new(
                FailedCode::MergeConflict,
                format!("it left conflict markers in {}", text::list(marked)),
            ))
        } else if is_untouched {
            let omission = omission.map(|omission| format!(", and {omission}")).unwrap_or_default();
            Some(RunFailure::new(FailedCode::NoChange, format!("it changed no file that is not ignored{omission}")))
        } else {
            (result == baseline).then(|| RunFailure::new(FailedCode::NoChange, "it only took back the earlier change"))
        };
        Ok(Found { described, is_untouched, flaw })
    }
}
