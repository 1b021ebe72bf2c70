//! Getting a task's trees onto this machine: the packs that it lacks, and then what later steps have changed.

use std::path::Path;

use atlas_core::digest::Digest;
use futures_util::{StreamExt, stream};

use super::attempt::{Attempt, Mishap};
use super::depot::mark_used;
use crate::blocking::{OffThread, blocking};
use crate::cluster::parcel::{PARCEL_BYTES_MAX, Unsound};
use crate::cluster::protocol::{pack_key, tree_key};
use crate::cluster::upload::PACKS_AT_ONCE;
use crate::store::{ArtifactWriter, AtPath, Stored};
use crate::workspace::{Delta, SnapshotStore, Tree, accept_pack, is_accepted};

/// A frozen folder holds at most 2 GiB.
const PACK_BYTES_MAX: u64 = 3 << 30;

fn gone(what: &str, name: Digest) -> Unsound {
    Unsound(format!("the {what} {} is missing from the store, or has changed", name.short()))
}

/// This blocks.
fn keep_tree(store: &ArtifactWriter, files: Option<Tree>, name: Digest) -> Result<(), Mishap> {
    let bytes = files.map(|files| files.to_bytes()).filter(|bytes| Digest::of(bytes) == name);
    Ok(store.put(bytes.ok_or_else(|| gone("tree", name))?).map(drop)?)
}

impl Attempt<'_> {
    /// A run has a frozen tree's list only once it has all of its files.
    pub async fn fetch_tree(&self, tree: Digest) -> Result<(), Mishap> {
        let turn = self.worker.depot.turn_for(tree);
        let _turn = turn.lock().await;
        if self.store.size(tree).is_some() {
            return Ok(());
        }
        let key = tree_key(&self.id.run, tree);
        let list = self.worker.link.store.ask(self.waiter, |store| store.get(&key, PARCEL_BYTES_MAX)).await?;
        let names: Vec<Digest> =
            list.and_then(|list| serde_json::from_slice(&list).ok()).ok_or_else(|| gone("tree", tree))?;
        let fetches = Vec::from_iter(names.iter().map(|&name| self.fetch_pack(name)));
        // All are tried, so that one more upload mends all that are damaged.
        let fetched: Vec<_> = stream::iter(fetches).buffer_unordered(PACKS_AT_ONCE).collect().await;
        fetched.into_iter().collect::<Result<(), _>>()?;
        let snapshots = SnapshotStore::of(&self.site.folder, &self.site.folder.path);
        let packs = Vec::from_iter(names.into_iter().map(|name| self.worker.depot.pack(name)));
        self.store
            .blocking(move |store| {
                let mut files = Tree::default();
                for pack in packs {
                    files.0.extend(snapshots.add_pack(&pack).at(&pack)?.0);
                }
                keep_tree(store, Some(files), tree)
            })
            .await
    }

    async fn fetch_pack(&self, name: Digest) -> Result<(), Mishap> {
        let turn = self.worker.depot.turn_for(Digest::of(pack_key(name)));
        let _turn = turn.lock().await;
        let pack = self.worker.depot.pack(name);
        mark_used(pack.parent().unwrap_or(Path::new(""))).at(&pack)?;
        if is_accepted(&pack) {
            return Ok(());
        }
        let key = pack_key(name);
        let store = &self.worker.link.store;
        let is_there = store.ask(self.waiter, |store| store.get_file(&key, PACK_BYTES_MAX, &pack)).await?;
        let checked: Stored<bool> = blocking(move || Ok(is_there && accept_pack(&pack, name).at(&pack)?)).await;
        if checked? {
            return Ok(());
        }
        // The coordinator then sends it again.
        store.ask(self.waiter, |store| store.delete(vec![key.clone()])).await?;
        Err(gone("pack", name).into())
    }

    pub async fn derive_trees(&self, baseline: Digest, mut trees: Vec<(Digest, Delta)>) -> Result<(), Mishap> {
        trees.retain(|(tree, _)| self.store.size(*tree).is_none());
        if trees.is_empty() {
            return Ok(());
        }
        let derive = move |store: &ArtifactWriter| {
            let baseline = Tree::load(&store.artifacts, baseline)?;
            trees.into_iter().try_for_each(|(tree, delta)| keep_tree(store, delta.applied_to(&baseline), tree))
        };
        self.store.blocking(derive).await
    }
}
