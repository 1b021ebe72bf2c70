//! The throwaway folders in which a process runs, and what it changed there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Change, FailedCode, RunFailure, Workspace};
use atlas_core::step::AgentWork;
use atlas_core::step::task::{AgentFiles, ProcessExit, ProcessTask};
use atlas_provider_sdk::Activity;

use super::executor::Watcher;
use crate::platform;
use crate::sandbox::{Bubblewrap, Job, Site};
use crate::store::{ArtifactWriter, AtPath, RunFolder, Stored};
use crate::workspace::{self, Rules, SnapshotStore, Tree, WorkspaceError};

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
    /// The files that the copy began with.
    start: Tree,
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
        let site = Site {
            sandbox: workshop.host.sandbox.clone(),
            has_network: task.has_network,
            scratch: workshop.folder.scratch_dir().join(format!("{:016x}", fastrand::u64(..))),
            original: task.workspace.as_ref().map(|(workspace, _)| PathBuf::from(&workspace.workdir)),
            dependencies: Vec::new(),
        };
        let mut stage = Self { site, workshop, task, watcher, start: Tree::default() };
        let copy = stage.site.copy();
        for folder in [&copy, &stage.site.shared(), &stage.site.scratch.join("tmp")] {
            std::fs::create_dir_all(folder).at(&stage.site.scratch)?;
        }
        let Some((workspace, baseline)) = &stage.task.workspace else { return Ok(stage) };

        let original = Path::new(&workspace.workdir);
        stage.start = Tree::load(&stage.workshop.store.artifacts, workspace.start)?;
        SnapshotStore::of(&stage.workshop.folder, original).copy_out(&stage.start, &copy)?;
        stage.site.dependencies = SnapshotStore::make_room(&stage.start, &copy, &baseline.dependencies);
        SnapshotStore::make_room(&stage.start, &copy, &baseline.empty_folders);
        // With no sandbox to lend them, only a copy keeps the originals from being written.
        if stage.site.sandbox.is_none() {
            for folder in stage.site.dependencies.iter().filter(|folder| original.join(folder).is_dir()) {
                workspace::move_in(original, &copy, folder).at(&original.join(folder))?;
            }
        }
        Ok(stage)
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
            files.change = Some(self.keep_change(workspace, work.allow_no_change, &mut files.contents)?);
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
        allow_no_change: bool,
        contents: &mut Vec<Digest>,
    ) -> Result<Change, WorkspaceError> {
        let store = &self.workshop.store;
        let copy = self.site.copy();
        let rules = self.workshop.rules(Path::new(&workspace.workdir));
        let baseline = Tree::load(&store.artifacts, workspace.baseline)?;
        let result = SnapshotStore::read_copy(&rules, &copy, &self.start, &self.site.dependencies)?;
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
        let patch = workspace::patch(&snapshots, &baseline, &result, &copy, keep)?;
        Ok(Change {
            baseline_digest: workspace.baseline,
            patch_digest: store.put(patch)?,
            result_digest: store.put(result.to_bytes())?,
        })
    }
}
