//! Deleting from the store what only deleted runs needed.

use std::collections::HashSet;
use std::io::Write;

use atlas_cluster::{Fault, Store};
use atlas_core::digest::Digest;
use atlas_core::run::RunId;

use super::link::Link;
use super::parcel::PARCEL_BYTES_MAX;
use super::protocol::{PACKS, TREES, pack_key, run_folder, trees_folder};
use crate::config::{Config, Home};

/// In the home: the deleted runs that the store has not been told of yet.
const OWED_FILE: &str = "unpruned.txt";

/// If this fails, the next call deals with these runs too.
pub async fn prune_store(home: &Home, deleted: &[RunId]) -> Result<(), String> {
    let (config, _) = Config::load_what_reads(home);
    if config.settings.cluster.is_none() {
        return Ok(());
    }
    let file = home.root().join(OWED_FILE);
    let lines = String::from_iter(deleted.iter().map(|run| format!("{run}\n")));
    let noted = std::fs::File::options()
        .create(true)
        .append(true)
        .open(&file)
        .and_then(|mut owed| owed.write_all(lines.as_bytes()));
    let owed =
        noted.and_then(|()| std::fs::read_to_string(&file)).map_err(|error| format!("{}: {error}", file.display()))?;
    let runs = Vec::from_iter(owed.lines().filter_map(|line| line.parse::<RunId>().ok()));
    if !runs.is_empty() {
        let link = Link::open(&config).map_err(|fault| fault.reason)?;
        delete(&*link.store.client, &runs).await.map_err(|fault| link.store.explain(&fault))?;
    }
    std::fs::remove_file(&file).map_err(|error| format!("{}: {error}", file.display()))
}

/// Other homes may share the store. If one comes to want a pack as it goes, its worker says so, and it is sent again.
async fn delete(store: &dyn Store, runs: &[RunId]) -> Result<(), Fault> {
    for folder in runs.iter().flat_map(|run| [run_folder(run), trees_folder(run)]) {
        store.delete(store.list(&folder).await?).await?;
    }
    let mut unwanted = HashSet::<String>::from_iter(store.list(PACKS).await?);
    for tree in store.list(TREES).await? {
        let list = store.get(&tree, PARCEL_BYTES_MAX).await?.unwrap_or_default();
        for name in serde_json::from_slice::<Vec<Digest>>(&list).unwrap_or_default() {
            unwanted.remove(&pack_key(name));
        }
    }
    store.delete(unwanted.into_iter().collect()).await
}
