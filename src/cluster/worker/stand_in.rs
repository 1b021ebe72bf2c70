//! The folder that stands in on a worker for the user's own: a history of one commit, and the
//! dependencies that `setup` has installed. No path of the coordinator's is ever looked at here.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use atlas_core::digest::Digest;
use atlas_core::run::Baseline;
use atlas_core::step::CopySettings;
use atlas_core::step::task::ProcessTask;
use serde_json::json;

use super::attempt::{Attempt, Mishap};
use super::depot::mark_used;
use super::project::{Project, READY_FILE, names_in};
use crate::blocking::{OffThread, blocking};
use crate::cluster::parcel::Unsound;
use crate::cluster::protocol::Place;
use crate::exec::{StandIn, Workshop};
use crate::platform;
use crate::sandbox::Caches;
use crate::store::AtPath;
use crate::workspace::{Delta, Repository, SnapshotStore, WorkspaceError, keep_dependencies};

impl Attempt<'_> {
    /// Fetches what a task's folder needs, and points the task at the stand-in.
    pub async fn settle_in(
        &self,
        task: &mut ProcessTask,
        workshop: &mut Workshop,
        trees: Vec<(Digest, Delta)>,
        place: Option<Place>,
    ) -> Result<(), Mishap> {
        let Some((workspace, baseline)) = &mut task.workspace else { return Ok(()) };
        let place = place.ok_or(Unsound("its order does not place its folder".to_owned()))?;
        for tree in Vec::from_iter(baseline.artifacts()) {
            self.fetch_tree(tree).await?;
        }
        self.derive_trees(baseline.tree, trees).await?;
        let outer_rules = place.outer_rules.clone();
        let position = json!([place.name, place.within]);
        let key = Digest::of_json(json!([Vec::from_iter(baseline.artifacts()), baseline.commit.is_some(), position]));
        let project = self.project(key, baseline, place).await?;
        let (mut folder, mut installed) =
            self.once(key, async |folder| self.check_out(&project, baseline, folder).await).await?;
        let history = Some(folder.join("git")).filter(|history| history.is_dir());
        let stand_in = |folder: &Path, caches| StandIn {
            repository: history.as_ref().map(|history| Repository::with_history(&project.top_in(folder), history)),
            caches,
            outer_rules: outer_rules.clone(),
        };
        let mut caches = Caches::Users;
        let settings = &task.settings;
        if !settings.setup.is_empty() {
            let is_sandboxed = workshop.host.sandbox.is_some();
            let key = Digest::of_json(json!([
                workspace.workdir,
                position,
                settings,
                project.lock_files(settings),
                is_sandboxed
            ]));
            workshop.stand_in = Some(stand_in(&self.worker.depot.project(key), Caches::Users));
            (folder, installed) =
                self.once(key, async |folder| self.install(&project, workshop, settings, folder).await).await?;
            caches = Caches::Filled(folder.join("caches"));
        }
        workshop.stand_in = Some(stand_in(&folder, caches));

        let top = project.top_in(&folder);
        let within = &project.place.within;
        let (own, outer): (Vec<_>, Vec<_>) = installed.into_iter().partition(|path| path.starts_with(within));
        workspace.workdir =
            within.split_terminator('/').fold(top.clone(), |path, part| path.join(part)).display().to_string();
        baseline.dependencies = own.iter().map(|path| path[within.len()..].to_owned()).collect();
        if let Some(surroundings) = &mut baseline.surroundings {
            surroundings.top = top.display().to_string();
            surroundings.dependencies = outer;
        }
        Ok(())
    }

    async fn project(&self, key: Digest, baseline: &Baseline, place: Place) -> Result<Arc<Project>, Mishap> {
        let mut projects = self.site.projects.lock().await;
        if let Some(project) = projects.get(&key) {
            return Ok(project.clone());
        }
        let snapshots = SnapshotStore::of(&self.site.folder, &self.site.folder.path);
        let baseline = baseline.clone();
        let project =
            self.store.blocking(move |store| Project::read(&baseline, place, &store.artifacts, snapshots)).await??;
        Ok(projects.entry(key).or_insert(project.into()).clone())
    }

    /// The folder that `key` names and what is installed in it. `make` fills it, unless that has been done. Attempts
    /// that wait for a try which fails share its failure.
    async fn once(
        &self,
        key: Digest,
        make: impl AsyncFnOnce(PathBuf) -> Result<Vec<String>, WorkspaceError>,
    ) -> Result<(PathBuf, Vec<String>), WorkspaceError> {
        let asked = Instant::now();
        let turn = self.worker.depot.turn_for(key);
        let mut last_failure = turn.lock().await;
        if let Some((_, failure)) = last_failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(WorkspaceError::Refused(failure.clone()));
        }
        let folder = self.worker.depot.project(key);
        let ready = std::fs::read(folder.join(READY_FILE)).ok().and_then(|list| serde_json::from_slice(&list).ok());
        let installed = match ready {
            Some(installed) => Ok(installed),
            None => {
                let half_made = folder.clone();
                let _ = blocking(move || platform::remove_tree(&half_made)).await;
                make(folder.clone()).await
            }
        };
        if let Err(WorkspaceError::Refused(failure)) = &installed {
            *last_failure = Some((Instant::now(), failure.clone()));
        }
        mark_used(&folder).at(&folder)?;
        Ok((folder, installed?))
    }

    async fn check_out(
        &self,
        project: &Arc<Project>,
        baseline: &Baseline,
        folder: PathBuf,
    ) -> Result<Vec<String>, WorkspaceError> {
        let has_history = baseline.commit.is_some();
        let make = move |project: &Project| {
            if has_history {
                project.make_history(&folder)?;
            }
            project.finish(&folder, &[])?;
            Ok(Vec::new())
        };
        project.blocking(make).await
    }

    /// It sees the folder as the run found it, so that no agent's edit can decide what runs with the network.
    async fn install(
        &self,
        project: &Arc<Project>,
        workshop: &Workshop,
        settings: &CopySettings,
        folder: PathBuf,
    ) -> Result<Vec<String>, WorkspaceError> {
        self.tell(format!("setup: {}", settings.setup.join(" ")));
        (self.worker.log)(&format!("runs the setup of {}", project.place.name));
        let top = project.top_in(&folder);
        let place = top.clone();
        let write = move |project: &Project| {
            std::fs::create_dir_all(place.join(&project.place.within)).at(&place)?;
            project.snapshots.copy_out(&project.all_files, &place)
        };
        project.blocking(write).await?;
        let cwd = format!("{}{}", project.place.within, settings.cwd.as_deref().unwrap_or_default());
        let cwd = Some(cwd.trim_end_matches('/').to_owned()).filter(|cwd| project.all_files.has_folder(cwd));
        workshop.run_setup(settings, &top, cwd, &folder.join("caches")).await?;
        let command = settings.setup.clone();
        let finish = move |project: &Project| {
            let installed = keep_dependencies(&top, &project.all_files, &names_in(&command)).at(&top)?;
            project.finish(&folder, &installed)?;
            Ok(installed)
        };
        project.blocking(finish).await
    }
}
