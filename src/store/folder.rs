//! `runs/<run id>/`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atlas_core::run::{RunId, RunState, Status};
use atlas_core::workflow::Plan;

use super::inbox::Inbox;
use super::ledger::LEDGER_NAME;
use super::lock::{self, WriterLock};
use super::{Artifacts, AtPath, LedgerReader, Stored};
use crate::platform;

const ROOM_BYTES_MIN: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct RunFolder {
    pub id: RunId,
    pub path: PathBuf,
}

impl RunFolder {
    pub fn new(runs_dir: &Path, id: RunId) -> Self {
        Self { path: runs_dir.join(id.as_str()), id }
    }

    /// Makes an empty folder under a fresh id.
    pub fn create(runs_dir: &Path) -> Stored<Self> {
        std::fs::create_dir_all(runs_dir).at(runs_dir)?;
        loop {
            let folder = Self::new(runs_dir, RunId::at(&jiff::ZonedDateTime::now(), fastrand::u8(..)));
            match std::fs::create_dir(&folder.path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => {
                    created.and_then(|()| platform::sync_folder(runs_dir)).at(runs_dir)?;
                    return Ok(folder);
                }
            }
        }
    }

    /// Whatever is named like a run, newest first.
    pub fn all(runs_dir: &Path) -> Stored<Vec<Self>> {
        Self::newest(runs_dir, usize::MAX)
    }

    /// The first `count` of `all`, in memory that does not grow with the rest.
    pub fn newest(runs_dir: &Path, count: usize) -> Stored<Vec<Self>> {
        let entries = match std::fs::read_dir(runs_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.at(runs_dir)?,
        };
        let mut ids = BTreeSet::<RunId>::new();
        for id in entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            ids.insert(id);
            if ids.len() > count {
                ids.pop_first();
            }
        }
        Ok(ids.into_iter().rev().map(|id| Self::new(runs_dir, id)).collect())
    }

    pub(super) fn ledger_path(&self) -> PathBuf {
        self.path.join(LEDGER_NAME)
    }

    pub fn artifacts(&self) -> Artifacts {
        Artifacts(self.path.join("artifacts"))
    }

    /// Frozen files and working copies, which last only until the run ends.
    pub fn work_dir(&self) -> PathBuf {
        self.path.join("work")
    }

    /// The part of `work_dir` that a process's end, or a new writer, has no more use for.
    pub fn scratch_dir(&self) -> PathBuf {
        self.work_dir().join("scratch")
    }

    /// Where a copy of a script's report lies, under a name that a browser opens. `None` unless `name` is one of those.
    pub fn report_path(&self, name: &str) -> Option<PathBuf> {
        name.strip_prefix("report-")?.strip_suffix(".html")?.parse::<u32>().ok().map(|_| self.path.join(name))
    }

    pub fn inbox(&self) -> Inbox {
        Inbox(self.path.join("inbox"))
    }

    /// A reader that has seen the first event only.
    pub fn reader(&self) -> Stored<LedgerReader> {
        LedgerReader::open(self.ledger_path(), &self.id)
    }

    /// Changes whenever an event is added.
    pub fn ledger_bytes(&self) -> Option<u64> {
        Some(self.ledger_path().metadata().ok()?.len())
    }

    pub fn has_writer(&self) -> Stored<bool> {
        lock::has_writer(&self.path)
    }

    pub fn read(&self) -> Stored<(RunState, Status)> {
        let mut reader = self.reader()?;
        // The lock is probed first: a run that ends in between must not look interrupted.
        let has_writer = self.has_writer()?;
        reader.catch_up()?;
        let status = reader.state.settle_for_reader(has_writer);
        Ok((reader.state, status))
    }

    /// Fails unless there is room for some replies. Paying for one that cannot be kept would be paying twice.
    pub fn check_room(&self) -> Stored<()> {
        let probe = || {
            let mut file = tempfile::tempfile_in(&self.path)?;
            file.write_all(&vec![1; ROOM_BYTES_MIN])?;
            file.sync_data()
        };
        probe().at(&self.path)
    }

    /// With the nodes and models that a script or team has added so far.
    pub fn plan(&self, state: &RunState) -> Stored<Plan> {
        let mut plan: Plan = self.artifacts().read_json(state.header.plan)?;
        plan.workflow
            .nodes
            .extend(state.declared.values().chain(state.team.members.values().map(|member| &member.node)).cloned());
        plan.models.extend(state.bound.clone());
        Ok(plan)
    }

    /// Returns false if the run has a writer. The ledger goes first, so a half-deleted run is no run.
    pub fn delete(&self) -> Stored<bool> {
        let Some(lock) = WriterLock::try_take(&self.path)? else { return Ok(false) };
        std::fs::remove_file(self.ledger_path()).at(&self.path)?;
        drop(lock);
        platform::remove_tree(&self.path).at(&self.path)?;
        Ok(true)
    }
}
