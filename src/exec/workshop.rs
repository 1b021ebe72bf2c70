//! Where one run's processes work: what the owner lets them use, and the folders that they share.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::Baseline;
use atlas_core::step::CopySettings;
use atlas_core::step::task::AttemptId;
use atlas_core::workflow::AgentKind;
use atlas_process::Limits;

use crate::blocking::locked;
use crate::platform;
use crate::sandbox::{Bubblewrap, Caches, Job, Site};
use crate::store::{ArtifactWriter, AtPath, RunFolder};
use crate::workspace::{self, OuterRules, Repository, Rules, SnapshotStore, WorkspaceError};

/// An agent's folder has a name that the next writer can work out, so that a crash does not lose its edits.
const AGENT_FOLDER_PREFIX: &str = "agent-";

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
    pub limits: Limits,
    /// Those that the plan uses.
    pub agent_programs: BTreeMap<AgentKind, PathBuf>,
    pub readable: Vec<PathBuf>,
    pub private: Vec<PathBuf>,
}

pub struct Workshop {
    pub host: Host,
    pub folder: RunFolder,
    pub store: Arc<ArtifactWriter>,
    pub layers: Arc<Layers>,
    /// Present on a worker, where a task's folder is not the user's own.
    pub stand_in: Option<StandIn>,
}

#[derive(Default)]
pub struct Layers {
    /// By the hash of what each holds.
    in_use: Mutex<HashMap<Digest, Weak<Layer>>>,
    can_be_kept: OnceLock<bool>,
}

/// What a worker lends a copy in place of what the user's machine would.
pub struct StandIn {
    pub repository: Option<Repository>,
    pub caches: Caches,
    pub outer_rules: OuterRules,
}

/// Files that several processes see and none can write. The last to let go removes them, and blocks.
pub(super) struct Layer(pub PathBuf);

impl Drop for Layer {
    fn drop(&mut self) {
        let _ = platform::remove_tree(&self.0);
    }
}

impl Workshop {
    pub fn new(host: Host, folder: RunFolder, store: Arc<ArtifactWriter>) -> Self {
        Self { host, folder, store, layers: Arc::default(), stand_in: None }
    }

    pub(super) fn repository_of(&self, workdir: &Path) -> Option<Repository> {
        self.stand_in.as_ref().map_or_else(|| Repository::of(workdir), |stand_in| stand_in.repository.clone())
    }

    /// With what the owner lets every job read, and the node's own variables.
    pub(super) fn equipped(&self, mut job: Job, settings: &CopySettings) -> Job {
        job.readable.extend_from_slice(&self.host.readable);
        job.private.clone_from(&self.host.private);
        job.variables.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
        job
    }

    pub(super) fn rules(&self, workdir: &Path) -> Rules {
        let private = self.host.private.clone();
        match &self.stand_in {
            Some(stand_in) => Rules::with_outer(workdir, &stand_in.outer_rules, private),
            None => Rules::new(workdir, private),
        }
    }

    pub(super) fn agent_folder(&self, attempt: &AttemptId) -> PathBuf {
        let name = Digest::of(format!("{}#{}", attempt.step, attempt.index));
        self.folder.scratch_dir().join(format!("{AGENT_FOLDER_PREFIX}{}", &name.to_string()[..20]))
    }

    pub(super) fn new_folder(&self) -> PathBuf {
        self.folder.scratch_dir().join(format!("{:016x}", fastrand::u64(..)))
    }

    /// This blocks.
    pub(super) fn freeze(&self, workdir: &Path, include: &[String]) -> Result<Baseline, WorkspaceError> {
        let snapshots = SnapshotStore::of(&self.folder, workdir);
        workspace::freeze(&self.rules(workdir), &Globs::new(include), &snapshots, &self.store)
    }

    /// The layer that `key` names, which `fill` makes if nobody is using it. This blocks.
    pub(super) fn layer(
        &self,
        key: Digest,
        fill: impl FnOnce(&Path) -> Result<(), WorkspaceError>,
    ) -> Result<Arc<Layer>, WorkspaceError> {
        let mut layers = locked(&self.layers.in_use);
        if let Some(layer) = layers.get(&key).and_then(Weak::upgrade) {
            return Ok(layer);
        }
        let layer = Arc::new(Layer(self.new_folder()));
        std::fs::create_dir_all(&layer.0).at(&layer.0)?;
        fill(&layer.0)?;
        layers.insert(key, Arc::downgrade(&layer));
        Ok(layer)
    }

    /// This blocks.
    pub(super) fn can_keep_layers(&self) -> bool {
        let probe = |sandbox: &Bubblewrap| sandbox.can_keep_layer_in(&Layer(self.new_folder()).0);
        *self.layers.can_be_kept.get_or_init(|| self.host.sandbox.as_ref().is_some_and(probe))
    }
}

/// Gives a process a git folder of its own, which borrows this repository's objects. This blocks.
pub(super) fn lend_history(site: &mut Site, repository: &Repository) -> std::io::Result<()> {
    let (folder, objects) = site.git_folder(&repository.objects());
    site.outer.objects = Some((repository.objects(), repository.alternates()));
    repository.copy_to(&folder, &objects)
}
