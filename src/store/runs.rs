//! `runs/`: making, finding and ordering the folders of runs.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use atlas_core::run::RunId;

use super::carried::{CarriedTexts, RecentIndexes};
use super::error::{AtPath, Stored};
use super::folder::RunFolder;
use super::lock::CLAIM_FILE;
use super::system::{Lock, System};

#[derive(Clone)]
pub struct Runs {
    path: PathBuf,
    pub system: Arc<dyn System>,
    indexes: RecentIndexes,
}

/// While it is held, no other process starts a run or deletes one.
pub struct RunsLock {
    _lock: Lock,
}

impl Runs {
    pub fn new(path: PathBuf, system: Arc<dyn System>) -> Self {
        Self { path, system, indexes: RecentIndexes::default() }
    }

    pub fn folder(&self, id: RunId) -> RunFolder {
        let carried = CarriedTexts::new(self.indexes.clone());
        RunFolder { path: self.path.join(id.as_str()), id, system: self.system.clone(), carried }
    }

    /// Another folder of the same home.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    pub fn lock(&self) -> Stored<RunsLock> {
        self.system.create_folder(&self.path).at(&self.path)?;
        let file = self.path.with_file_name(".runs.lock");
        Ok(RunsLock { _lock: self.system.lock(&file).at(&file)? })
    }

    /// Makes an empty folder whose id sorts after `others`, which are the newest there are.
    pub fn create(&self, _: &RunsLock, others: &[RunFolder]) -> Stored<RunFolder> {
        let now = jiff::ZonedDateTime::new(self.system.now(), jiff::tz::TimeZone::system());
        let folder = self.folder(RunId::at(&now, fastrand::u8(..)).after(others.iter().map(|other| &other.id)));
        self.system.create_folder(&folder.path).at(&self.path)?;
        self.system.sync_folder(&self.path).at(&self.path)?;
        Ok(folder)
    }

    /// Whatever is named like a run, newest first.
    pub fn all(&self) -> Stored<Vec<RunFolder>> {
        self.newest(usize::MAX)
    }

    /// The first `count` of `all`, in memory that does not grow with the rest.
    pub fn newest(&self, count: usize) -> Stored<Vec<RunFolder>> {
        let names = match self.system.list(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            names => names.at(&self.path)?,
        };
        let mut ids = BTreeSet::<RunId>::new();
        for id in names.filter_map(|name| name.parse().ok()) {
            ids.insert(id);
            if ids.len() > count {
                ids.pop_first();
            }
        }
        Ok(ids.into_iter().rev().map(|id| self.folder(id)).collect())
    }

    /// Removes what a kill left of a run that was being made or deleted. Any other folder is left alone.
    pub fn sweep(&self, _: &RunsLock, folder: &RunFolder) {
        let is_ours = |names: Vec<String>| names.is_empty() || names.iter().any(|name| name == CLAIM_FILE);
        let has_no_ledger = folder.absence().is_some();
        if has_no_ledger
            && self.system.list(&folder.path).is_ok_and(|names| is_ours(names.collect()))
            && folder.has_writer().is_ok_and(|has_writer| !has_writer)
        {
            let _ = self.system.remove_tree(&folder.path);
        }
    }
}
