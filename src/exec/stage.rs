//! The throwaway folders in which a process runs, and what it changed there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Change, Edits, FailedCode, RunFailure, Workspace};
use atlas_core::step::AgentWork;
use atlas_core::step::task::{AgentFiles, AttemptId, EarlierWork, ProcessExit, ProcessTask};
use atlas_provider_sdk::Activity;

use super::executor::Watcher;
use crate::platform;
use crate::sandbox::{Bubblewrap, Job, Site};
use crate::store::{ArtifactWriter, AtPath, RunFolder, Stored};
use crate::workspace::{self, Rules, SnapshotStore, Tree, WorkspaceError};

/// An agent's folder has a name that the next writer can work out, so that a crash does not lose its edits.
const AGENT_FOLDER_PREFIX: &str = "agent-";
/// Written once a copy is whole. Nothing in a copy is synced, so one from before a restart may be torn.
const BOOT_FILE: &str = "boot";

/// Removes what a killed writer's processes left, but for agents' copies. This blocks.
pub fn clear_scratch(folder: &RunFolder) {
    let scratch = folder.scratch_dir();
    let names: Vec<String> = folder.system.list(&scratch).into_iter().flatten().collect();
    for name in names.iter().filter(|name| !name.starts_with(AGENT_FOLDER_PREFIX)) {
        let _ = folder.system.remove_tree(&scratch.join(name));
    }
}

/// What the owner lets processes use, as it was when this writer began.
#[derive(Clone)]
pub struct Host {
    pub sandbox: Option<Bubblewrap>,
    /// Present if the plan has an agent.
    pub agent_program: Option<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub private: Vec<PathBuf>,
}

/// Where one run's processes work.
pub struct Workshop {
    pub host: Host,
    pub folder: RunFolder,
    pub store: Arc<ArtifactWriter>,
}

impl Workshop {
    fn rules(&self, workdir: &Path) -> Rules {
        Rules::new(workdir, self.host.private.clone())
    }

    fn agent_folder(&self, attempt: &AttemptId) -> PathBuf {
        let name = Digest::of(format!("{}#{}", attempt.step, attempt.index));
        self.folder.scratch_dir().join(format!("{AGENT_FOLDER_PREFIX}{}", &name.to_string()[..20]))
    }

    /// This blocks.
    pub(super) fn freeze(&self, workdir: &Path) -> Result<Baseline, WorkspaceError> {
        let (tree, listing) = SnapshotStore::of(&self.folder, workdir).freeze(&self.rules(workdir))?;
        Ok(workspace::baseline(self.store.put(tree.to_bytes())?, workdir, listing))
    }
}

/// A site that is filled and ready. Dropping it removes its folders, and blocks.
pub(super) struct Stage {
    pub site: Site,
    pub workshop: Arc<Workshop>,
    pub task: ProcessTask,
    watcher: Watcher,
    /// The files that the step began with.
    start: Tree,
    /// What the copy holds of an earlier attempt's work, and the paths that this touched.
    pub earlier: Option<(Edits, Vec<String>)>,
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes when the run ends.
        let _ = platform::remove_tree(&self.site.scratch);
    }
}

impl Stage {
    /// This blocks.
    pub fn set(workshop: Arc<Workshop>, task: ProcessTask, watcher: Watcher) -> Result<Self, WorkspaceError> {
        let earlier_work = task.launch.agent().map(|launch| launch.earlier_work.clone());
        let scratch = match earlier_work {
            Some(_) => workshop.agent_folder(&task.attempt),
            None => workshop.folder.scratch_dir().join(format!("{:016x}", fastrand::u64(..))),
        };
        // A writer may have died while it made this same copy.
        let _ = platform::remove_tree(&scratch);
        let site = Site {
            sandbox: workshop.host.sandbox.clone(),
            has_network: task.has_network,
            scratch,
            original: task.workspace.as_ref().map(|(workspace, _)| PathBuf::from(&workspace.workdir)),
            dependencies: Vec::new(),
        };
        let mut stage = Self { site, workshop, task, watcher, start: Tree::default(), earlier: None };
        let copy = stage.site.copy();
        for folder in [&copy, &stage.site.shared(), &stage.site.scratch.join("tmp")] {
            std::fs::create_dir_all(folder).at(&stage.site.scratch)?;
        }
        let Some((workspace, baseline)) = &stage.task.workspace else { return Ok(stage) };

        let original = Path::new(&workspace.workdir);
        stage.start = Tree::load(&stage.workshop.store.artifacts, workspace.start)?;
        let edits = earlier_work.map(|work| stage.newest_edits(work, &baseline.dependencies)).transpose()?.flatten();
        let edited = edits.as_ref().map(|edits| Tree::load(&stage.workshop.store.artifacts, edits.tree)).transpose()?;
        let files = edited.as_ref().unwrap_or(&stage.start);
        SnapshotStore::of(&stage.workshop.folder, original).copy_out(files, &copy)?;
        stage.site.dependencies = SnapshotStore::make_room(files, &copy, &baseline.dependencies);
        SnapshotStore::make_room(files, &copy, &baseline.empty_folders);
        let touched = || stage.start.differences(files).iter().map(|file| file.path.to_owned()).collect();
        stage.earlier = edits.map(|edits| (edits, touched()));
        // With no sandbox to lend them, only a copy keeps the originals from being written.
        if stage.site.sandbox.is_none() {
            for folder in stage.site.dependencies.iter().filter(|folder| original.join(folder).is_dir()) {
                workspace::move_in(original, &copy, folder).at(&original.join(folder))?;
            }
        }
        let boot_file = stage.site.scratch.join(BOOT_FILE);
        std::fs::write(&boot_file, platform::boot_id().unwrap_or_default()).at(&boot_file)?;
        Ok(stage)
    }

    /// From the copy that a crash left, if it can be trusted; or else those that were stored.
    fn newest_edits(&self, work: EarlierWork, lent: &[String]) -> Stored<Option<Edits>> {
        let is_whole = |scratch: &PathBuf| {
            std::fs::read_to_string(scratch.join(BOOT_FILE))
                .is_ok_and(|boot| boot == platform::boot_id().unwrap_or_default())
        };
        let left = work.lost.map(|lost| self.workshop.agent_folder(&lost)).filter(is_whole);
        let salvaged = left.map(|scratch| self.edits_in(&Site::copy_in(&scratch), lent)).transpose()?;
        Ok(salvaged.flatten().or(work.edits))
    }

    /// For once this attempt's start, which names the edits that it took, is on disk. This blocks.
    pub fn remove_lost_copy(workshop: &Workshop, work: &EarlierWork) {
        if let Some(lost) = &work.lost {
            let _ = platform::remove_tree(&workshop.agent_folder(lost));
        }
    }

    /// Stores what an agent that did not finish has changed. The process must be dead. This blocks.
    pub fn keep_edits(&self) -> Stored<Option<Edits>> {
        self.edits_in(&self.site.copy(), &self.site.dependencies)
    }

    /// `None` if there are none, or they could not be a change, as a binary file cannot.
    fn edits_in(&self, copy: &Path, lent: &[String]) -> Stored<Option<Edits>> {
        let writes = self.task.launch.agent().is_some_and(|launch| launch.work.writes);
        let Some((workspace, _)) = self.task.workspace.as_ref().filter(|_| writes) else { return Ok(None) };
        let mut contents = Vec::new();
        match self.keep_change(workspace, copy, lent, false, &mut contents) {
            Ok(change) => Ok(Some(Edits { tree: change.result_digest, contents })),
            Err(error) => error.into_failure().map(|_| None),
        }
    }

    /// Writes a file that the process can read.
    pub fn share(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Stored<()> {
        let file = self.site.shared().join(name);
        std::fs::write(&file, bytes).at(&file)
    }

    pub fn command(&self, mut job: Job) -> Stored<Command> {
        job.readable.extend_from_slice(&self.workshop.host.readable);
        job.private.clone_from(&self.workshop.host.private);
        self.site.command(&job).at(&self.site.scratch)
    }

    pub fn tell(&self, what: String) {
        (self.watcher)(&self.task.attempt.step, Activity::Doing(what));
    }

    /// A program that fails while the disk is full has most likely failed because of that. The copy must still be
    /// there, since removing it frees the disk.
    pub fn blame_full_disk(&self, exit: ProcessExit) -> ProcessExit {
        let has_failed = exit != ProcessExit::Code(0)
            && matches!(exit, ProcessExit::Code(_) | ProcessExit::NotStarted | ProcessExit::TimedOut);
        match has_failed.then(|| self.workshop.folder.check_room()) {
            Some(Err(error)) => ProcessExit::Starved(format!("the machine had no room left when it ended: {error}")),
            _ => exit,
        }
    }

    /// Whether the process changed this file of its copy.
    pub fn has_changed(&self, path: &Path) -> bool {
        let path = path.to_str().filter(|_| self.task.workspace.is_some());
        path.is_some_and(|path| workspace::has_changed(&self.start, &self.site.copy(), path))
    }

    /// Stores what an agent changed, as a diff against the baseline, and the files that the owner has collected. The
    /// process must be dead. This blocks.
    pub fn keep_files(&self, work: &AgentWork) -> Result<AgentFiles, WorkspaceError> {
        let mut files = AgentFiles::default();
        if let Some((workspace, _)) = self.task.workspace.as_ref().filter(|_| work.writes) {
            let Site { dependencies, .. } = &self.site;
            let change = self.keep_change(
                workspace,
                &self.site.copy(),
                dependencies,
                work.allow_no_change,
                &mut files.contents,
            )?;
            files.change = Some(change);
        }
        if let Some(rules) = &work.collect {
            for (name, bytes) in workspace::collect(rules, &self.site.copy())? {
                files.collected.insert(name, self.workshop.store.put(bytes)?);
            }
        }
        Ok(files)
    }

    fn keep_change(
        &self,
        workspace: &Workspace,
        copy: &Path,
        lent: &[String],
        allow_no_change: bool,
        contents: &mut Vec<Digest>,
    ) -> Result<Change, WorkspaceError> {
        let store = &self.workshop.store;
        let rules = self.workshop.rules(Path::new(&workspace.workdir));
        let baseline = Tree::load(&store.artifacts, workspace.baseline)?;
        let result = SnapshotStore::read_copy(&rules, copy, &self.start, lent)?;
        if !allow_no_change && (result == self.start || result == baseline) {
            let reason = if result == self.start {
                "it changed no file that is not ignored"
            } else {
                "it only took back its earlier change"
            };
            return Err(WorkspaceError::Refused(RunFailure::new(FailedCode::NoChange, reason)));
        }
        let keep = |content: &[u8]| {
            contents.push(store.put(content)?);
            Ok(())
        };
        let snapshots = SnapshotStore::of(&self.workshop.folder, rules.original());
        let patch = workspace::patch(&snapshots, &baseline, &result, copy, keep)?;
        Ok(Change {
            baseline_digest: workspace.baseline,
            patch_digest: store.put(patch)?,
            result_digest: store.put(result.to_bytes())?,
        })
    }
}
