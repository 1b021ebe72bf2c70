//! Putting a run's frozen folders in the store, and saying what else a process needs.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Workspace};
use atlas_core::step::task::{Launch, ProcessTask};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::link::Link;
use super::protocol::{Order, Place, pack_key, to_json, tree_key};
use crate::blocking::{OffThread, blocking};
use crate::exec::{Assignment, Waiter, WorkersError};
use crate::store::{Artifacts, AtPath, RunFolder, Stored};
use crate::workspace::{Delta, KeptFile, OuterRules, SnapshotStore, Tree, WorkspaceError};

pub const PACKS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Uploads {
    /// The trees that are known to be whole in the store. One step uploads while the rest wait here.
    done: tokio::sync::Mutex<HashSet<Digest>>,
}

impl Uploads {
    pub async fn send(
        &self,
        link: &Link,
        waiter: &Waiter<'_>,
        folder: &RunFolder,
        (workspace, baseline): &(Workspace, Baseline),
    ) -> Result<(), WorkersError> {
        let own = [baseline.tree].into_iter().chain(baseline.included).map(|tree| (tree, &workspace.workdir));
        let trees = Vec::from_iter(own.chain(baseline.surroundings.iter().map(|outer| (outer.tree, &outer.top))));
        let mut done = self.done.lock().await;
        for (tree, original) in trees {
            if !done.contains(&tree) {
                send_tree(link, waiter, folder, tree, Path::new(original)).await?;
                done.insert(tree);
            }
        }
        Ok(())
    }

    /// For when a worker may have found something gone from the store.
    pub async fn forget(&self) {
        self.done.lock().await.clear();
    }
}

async fn send_tree(
    link: &Link,
    waiter: &Waiter<'_>,
    folder: &RunFolder,
    tree: Digest,
    original: &Path,
) -> Result<(), WorkersError> {
    let snapshots = Arc::new(SnapshotStore::of(folder, original));
    let artifacts = folder.artifacts();
    let packs = snapshots.blocking(move |snapshots| {
        let packs = snapshots.packs_of(&Tree::load(&artifacts, tree)?);
        Stored::Ok(Vec::from_iter(packs.into_iter().map(|files| (Digest::of(files.to_bytes()), files))))
    });
    let packs = packs.await?;
    // The list goes first, so that `prune` spares the packs that are there already.
    let list = to_json(&Vec::from_iter(packs.iter().map(|(name, _)| name)));
    let key = tree_key(&folder.id, tree);
    link.store.ask(waiter, |store| store.put(&key, list.clone())).await?;
    let sends = Vec::from_iter(packs.into_iter().map(|pack| send_pack(link, waiter, folder, &snapshots, pack)));
    stream::iter(sends).buffer_unordered(PACKS_AT_ONCE).try_collect().await
}

async fn send_pack(
    link: &Link,
    waiter: &Waiter<'_>,
    folder: &RunFolder,
    snapshots: &Arc<SnapshotStore>,
    (name, files): (Digest, Tree),
) -> Result<(), WorkersError> {
    let key = pack_key(name);
    if link.store.ask(waiter, |store| store.has(&key)).await? {
        return Ok(());
    }
    let scratch = folder.scratch_dir();
    let pack = snapshots.blocking(move |snapshots| {
        std::fs::create_dir_all(&scratch).at(&scratch)?;
        let pack = tempfile::tempdir_in(&scratch).at(&scratch)?;
        snapshots.write_pack(&files, &pack.path().join("pack"))?;
        Ok::<_, WorkspaceError>(pack)
    });
    let pack = pack.await?;
    let file = pack.path().join("pack");
    link.store.ask(waiter, |store| store.put_file(&key, &file)).await
}

pub async fn order_for(assignment: Assignment, artifacts: Artifacts) -> Stored<Order> {
    let Assignment::Process { task, .. } = &assignment else {
        return Ok(Order { assignment, artifacts: Vec::new(), trees: Vec::new(), place: None });
    };
    let place = task.workspace.as_ref().map(place_of);
    let task = task.clone();
    let (mut read, trees) =
        blocking(move || Stored::Ok((read_by(&task, &artifacts)?, later_trees(&task, &artifacts)?))).await?;
    read.extend(trees.iter().flat_map(|(_, delta)| delta.contents()));
    Ok(Order { assignment, artifacts: read.into_iter().collect(), trees, place })
}

fn read_by(task: &ProcessTask, artifacts: &Artifacts) -> Stored<BTreeSet<Digest>> {
    let command = match &task.launch {
        Launch::Agent(agent) => return Ok(agent.projection.artifacts().iter().copied().collect()),
        Launch::Command(command) => command,
    };
    let mut read = BTreeSet::new();
    for (name, digest) in command.inputs.iter().filter_map(|input| Some((&input.name, input.sha256?))) {
        read.insert(digest);
        if command.file_lists.contains(name) {
            read.extend(artifacts.read_json::<Vec<KeptFile>>(digest)?.iter().map(|file| file.sha256));
        }
    }
    Ok(read)
}

fn later_trees(task: &ProcessTask, artifacts: &Artifacts) -> Stored<Vec<(Digest, Delta)>> {
    let Some((workspace, _)) = &task.workspace else { return Ok(Vec::new()) };
    let edits = task.launch.agent().and_then(|launch| launch.earlier_work.edits.as_ref());
    let mut trees = BTreeSet::from_iter([workspace.start].into_iter().chain(edits.map(|edits| edits.tree)));
    trees.remove(&workspace.baseline);
    if trees.is_empty() {
        return Ok(Vec::new());
    }
    let baseline = Tree::load(artifacts, workspace.baseline)?;
    trees.into_iter().map(|tree| Ok((tree, Delta::between(&baseline, &Tree::load(artifacts, tree)?)))).collect()
}

fn place_of((workspace, baseline): &(Workspace, Baseline)) -> Place {
    let workdir = Path::new(&workspace.workdir);
    let top = baseline.surroundings.as_ref().map_or(workdir, |outer| Path::new(&outer.top));
    let within = workdir.strip_prefix(top).unwrap_or(Path::new(""));
    Place {
        name: top.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        within: within.iter().map(|part| format!("{}/", part.display())).collect(),
        outer_rules: OuterRules::of(workdir),
    }
}
