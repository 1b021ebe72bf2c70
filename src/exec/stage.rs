//! The throwaway folders in which a process runs.

mod fill;
mod keep;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use atlas_core::run::Edits;
use atlas_core::step::task::{ProcessExit, ProcessTask};
use atlas_provider_sdk::Activity;

use super::executor::Watcher;
use super::workshop::{Layer, Workshop};
use crate::platform;
use crate::sandbox::{self, Caches, Job, Outer, Site};
use crate::store::{AtPath, Stored};
use crate::workspace::{SnapshotStore, Tree};

const ACTIVITY_CHARS_MAX: usize = 120;

/// A site that is filled and ready. Dropping it removes its folders, and blocks.
pub(super) struct Stage {
    pub site: Site,
    pub workshop: Arc<Workshop>,
    pub task: ProcessTask,
    watcher: Watcher,
    pub snapshots: SnapshotStore,
    /// The files that the step began with.
    pub start: Tree,
    /// The paths in the copy that are lent or included, and so no part of a change.
    lent: BTreeSet<String>,
    /// What the copy holds of an earlier attempt's work, and the paths that this touched.
    pub earlier: Option<(Edits, Vec<String>)>,
    layers: Vec<Arc<Layer>>,
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes when the run ends.
        let _ = platform::remove_tree(&self.site.scratch);
    }
}

impl Stage {
    /// With its folders made, and empty. This blocks.
    fn empty(workshop: Arc<Workshop>, task: ProcessTask, watcher: Watcher) -> Stored<Self> {
        let is_agent = task.launch.agent().is_some();
        let scratch = if is_agent { workshop.agent_folder(&task.attempt) } else { workshop.new_folder() };
        // A writer may have died while it made this same copy.
        let _ = platform::remove_tree(&scratch);
        let original = task.workspace.as_ref().map(|(workspace, _)| PathBuf::from(&workspace.workdir));
        let snapshots = SnapshotStore::of(&workshop.folder, original.as_deref().unwrap_or(&scratch));
        let site = Site {
            sandbox: workshop.host.sandbox.clone(),
            limits: workshop.host.limits,
            has_network: task.has_network,
            copy: scratch.join("copy"),
            scratch,
            base: None,
            original,
            dependencies: Vec::new(),
            cwd: task.settings.cwd.clone(),
            outer: Outer::default(),
            caches: workshop.stand_in.as_ref().map_or(Caches::Users, |stand_in| stand_in.caches.clone()),
        };
        let stage = Self {
            site,
            workshop,
            task,
            watcher,
            snapshots,
            start: Tree::default(),
            lent: BTreeSet::new(),
            earlier: None,
            layers: Vec::new(),
        };
        stage.site.make_folders().at(&stage.site.scratch)?;
        Ok(stage)
    }

    /// Writes a file that the process can read.
    pub fn share(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Stored<PathBuf> {
        let file = self.site.shared().join(name);
        file.parent().into_iter().try_for_each(std::fs::create_dir_all).at(&file)?;
        std::fs::write(&file, bytes).at(&file)?;
        Ok(file)
    }

    pub fn command(&self, job: Job) -> Stored<Command> {
        sandbox::command(&self.site, &self.workshop.equipped(job, &self.task.settings)).at(&self.site.scratch)
    }

    pub fn tell(&self, what: &str) {
        (self.watcher)(&self.task.attempt.step, Activity::Doing(atlas_core::text::clip(what, ACTIVITY_CHARS_MAX)));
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
}
