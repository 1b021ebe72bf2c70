//! Filling a stage: the copy, what it is lent, and the repository round it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::{Baseline, FailedCode, RunFailure, Surroundings, Workspace};
use atlas_core::step::task::{Launch, ProcessTask};
use atlas_core::text::{MIB, quote};
use serde_json::json;

use super::Stage;
use crate::exec::executor::Watcher;
use crate::exec::workshop::{Workshop, lend_history};
use crate::sandbox::Site;
use crate::store::AtPath;
use crate::workspace::{self, Repository, SnapshotStore, Tree, WorkspaceError, is_plain_path};

/// A smaller tree is simply copied.
const SHARED_FILES_MIN: usize = 1000;
const SHARED_BYTES_MIN: u64 = 64 * MIB as u64;

type Result<T> = std::result::Result<T, WorkspaceError>;

impl Stage {
    /// This blocks.
    pub fn set(workshop: Arc<Workshop>, task: ProcessTask, watcher: Watcher) -> Result<Self> {
        let mut stage = Self::empty(workshop, task, watcher)?;
        let Some((workspace, baseline)) = stage.task.workspace.clone() else { return Ok(stage) };
        let repository = stage.locate(Path::new(&workspace.workdir), &baseline)?;
        stage.start = stage.tree(workspace.start)?;
        let included = stage.included(&baseline)?;
        stage.lent = baseline.dependencies.iter().chain(included.0.keys()).cloned().collect();

        let edits = stage.newest_edits()?;
        let edited = edits.as_ref().map(|edits| stage.tree(edits.tree)).transpose()?;
        let touched = |files| stage.start.differences(files).iter().map(|file| file.path.to_owned()).collect();
        stage.earlier = edits.zip(edited.as_ref().map(touched));
        if edited.is_none() && stage.should_share() {
            stage.share_files(&workspace, &baseline, &included)?;
        } else {
            let files = edited.as_ref().unwrap_or(&stage.start);
            stage.site.dependencies = stage.write_files(files, &baseline, &included, &stage.site.copy)?;
        }
        stage.check_cwd()?;
        if let Some(surroundings) = &baseline.surroundings {
            stage.surround(surroundings)?;
        }
        if let Some(repository) = repository {
            lend_history(&mut stage.site, &repository).at(&stage.site.scratch)?;
        }
        if stage.site.sandbox.is_none() {
            stage.move_dependencies_in()?;
        }
        stage.mark_whole()?;
        Ok(stage)
    }

    pub fn tree(&self, digest: Digest) -> crate::store::Stored<Tree> {
        Tree::load(&self.workshop.store.artifacts, digest)
    }

    /// The path from the top of its repository to the folder.
    pub fn path_from_top(&self) -> PathBuf {
        let within = self.site.original.as_ref().and_then(|original| original.strip_prefix(&self.site.outer.top).ok());
        within.map(Path::to_owned).unwrap_or_default()
    }

    /// Finds the top of the folder's repository, and so where the copy goes.
    fn locate(&mut self, original: &Path, baseline: &Baseline) -> Result<Option<Repository>> {
        let repository = self.workshop.repository_of(original);
        let frozen_top = baseline.surroundings.as_ref().map(|surroundings| Path::new(&surroundings.top));
        let top = frozen_top.filter(|top| original.starts_with(top)).or(repository.as_ref().map(|found| &*found.top));
        self.site.outer.top = top.unwrap_or(original).to_owned();
        if self.site.sandbox.is_none() && self.site.outer.top != original {
            self.site.copy = Site::whole_in(&self.site.scratch).join(self.path_from_top());
            std::fs::create_dir_all(&self.site.copy).at(&self.site.copy)?;
        }
        Ok(repository.filter(|repository| repository.top == self.site.outer.top))
    }

    /// Of all that any node includes, what this one does.
    fn included(&self, baseline: &Baseline) -> Result<Tree> {
        let globs = Globs::new(&self.task.settings.include);
        let mut included = baseline.included.map(|digest| self.tree(digest)).transpose()?.unwrap_or_default();
        included.0.retain(|path, _| globs.matches(path));
        Ok(included)
    }

    /// An overlay cannot rename a folder of the shared files in one act, which a few tools mind. So only a large tree
    /// that others are likely to be using is shared. Files that are kept by a pattern are looked for in a whole copy.
    fn should_share(&self) -> bool {
        let keeps_files = match &self.task.launch {
            Launch::Command(command) => !command.outputs.is_empty(),
            Launch::Agent(agent) => agent.work.collect.is_some(),
        };
        let is_large =
            || self.start.0.len() >= SHARED_FILES_MIN || self.snapshots.bytes(&self.start) >= SHARED_BYTES_MIN;
        self.task.has_company && !keeps_files && is_large() && self.workshop.can_keep_layers()
    }

    fn share_files(&mut self, workspace: &Workspace, baseline: &Baseline, included: &Tree) -> Result<()> {
        let key = Digest::of_json(json!([workspace.workdir, workspace.start, self.task.settings.include]));
        let layer =
            self.workshop.layer(key, |folder| self.write_files(&self.start, baseline, included, folder).map(drop))?;
        self.site.dependencies =
            Vec::from_iter(baseline.dependencies.iter().filter(|path| self.start.has_room_for(path)).cloned());
        let overlay = Site::overlay_in(&self.site.scratch);
        std::fs::create_dir(&overlay).at(&overlay)?;
        self.site.base = Some(layer.0.clone());
        self.layers.push(layer);
        Ok(())
    }

    /// Returns the dependency folders that there was room for.
    fn write_files(&self, files: &Tree, baseline: &Baseline, included: &Tree, folder: &Path) -> Result<Vec<String>> {
        self.snapshots.copy_out(files, folder)?;
        let mut included = included.clone();
        included.0.retain(|path, _| files.has_room_for(path));
        self.snapshots.copy_out(&included, folder)?;
        let dependencies = SnapshotStore::make_room(files, folder, &baseline.dependencies);
        SnapshotStore::make_room(files, folder, &baseline.empty_folders);
        Ok(dependencies)
    }

    fn check_cwd(&self) -> Result<()> {
        let files = self.site.base.as_ref().unwrap_or(&self.site.copy);
        match self.site.cwd.as_ref().filter(|cwd| !is_plain_path(cwd) || !files.join(cwd).is_dir()) {
            Some(cwd) => {
                let reason = format!("its `cwd` is {}, and the copy has no such folder", quote(cwd));
                Err(WorkspaceError::Refused(RunFailure::new(FailedCode::WorkspaceFailed, reason)))
            }
            None => Ok(()),
        }
    }

    fn surround(&mut self, surroundings: &Surroundings) -> Result<()> {
        let files = self.tree(surroundings.tree)?;
        let own_place = self.path_from_top();
        let snapshots = SnapshotStore::of(&self.workshop.folder, &self.site.outer.top);
        let fill = |folder: &Path| {
            // These come first, so that no symlink among the files can stand in their way.
            [&*own_place, Path::new(".git")]
                .iter()
                .try_for_each(|place| std::fs::create_dir_all(folder.join(place)))
                .at(folder)?;
            snapshots.copy_out(&files, folder)?;
            SnapshotStore::make_room(&files, folder, &surroundings.dependencies);
            Ok(())
        };
        if self.site.sandbox.is_some() {
            let layer = self.workshop.layer(Digest::of_json(json!([surroundings, own_place])), fill)?;
            self.site.outer.files = Some(layer.0.clone());
            self.layers.push(layer);
            if self.workshop.can_keep_layers() {
                let folders = ["outer", "outer-overlay"].map(|name| self.site.scratch.join(name));
                folders.iter().try_for_each(std::fs::create_dir).at(&self.site.scratch)?;
                self.site.outer.changes = Some(folders);
            }
        } else {
            fill(&self.site.top_as_seen())?;
        }
        self.site.outer.dependencies =
            surroundings.dependencies.iter().filter(|path| files.has_room_for(path)).cloned().collect();
        Ok(())
    }

    /// With no sandbox to lend them, only a copy keeps the originals from being written.
    fn move_dependencies_in(&self) -> Result<()> {
        let top = &self.site.outer.top;
        let own = self.site.dependencies.iter().map(|folder| self.path_from_top().join(folder));
        let folders = own.chain(self.site.outer.dependencies.iter().map(PathBuf::from));
        for folder in folders.filter(|folder| top.join(folder).is_dir()) {
            workspace::move_in(top, &self.site.top_as_seen(), &folder).at(&top.join(&folder))?;
        }
        Ok(())
    }
}
