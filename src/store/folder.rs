//! `runs/<run id>/`.

use std::path::PathBuf;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{RunId, RunState, Status, Tally};
use atlas_core::workflow::Plan;

use super::artifacts::Artifacts;
use super::carried::CarriedTexts;
use super::checkpoint::read_tally;
use super::error::{AtPath, StoreError, Stored};
use super::inbox::Inbox;
use super::ledger::Ledger;
use super::reader::LedgerReader;
use super::system::System;

const ROOM_BYTES_MIN: usize = 256 * 1024;

#[derive(Clone)]
pub struct RunFolder {
    pub id: RunId,
    pub path: PathBuf,
    pub system: Arc<dyn System>,
    pub(super) carried: CarriedTexts,
}

impl RunFolder {
    /// One that lies outside `runs/`.
    pub fn at(id: RunId, path: PathBuf, system: Arc<dyn System>) -> Self {
        Self { id, path, system, carried: CarriedTexts::default() }
    }

    pub fn ledger(&self) -> Ledger {
        Ledger { path: self.path.join("events.jsonl"), system: self.system.clone() }
    }

    pub fn artifacts(&self) -> Artifacts {
        Artifacts { folder: self.path.join("artifacts"), ledger: self.ledger(), carried: self.carried.clone() }
    }

    pub fn inbox(&self) -> Inbox {
        Inbox { folder: self.path.join("inbox"), system: self.system.clone() }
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

    /// Says where the change with this diff was written. That comes after the run's end, and so is not in its ledger.
    pub fn applied_note(&self, diff: Digest) -> PathBuf {
        self.path.join(format!("applied-{}.txt", diff.short()))
    }

    /// A reader that has seen the first event only.
    pub fn reader(&self) -> Stored<LedgerReader> {
        LedgerReader::open(self.ledger(), &self.id)
    }

    /// `NotFound` if the run is gone. That explains any other error in reading a run that was pruned meanwhile.
    pub fn absence(&self) -> Option<StoreError> {
        self.reader().err().filter(|error| matches!(error, StoreError::NotFound(_)))
    }

    pub fn has_writer(&self) -> Stored<bool> {
        self.system.has_writer(&self.path).at(&self.path)
    }

    pub fn read(&self) -> Stored<(RunState, Status)> {
        let mut reader = self.reader()?;
        // The lock is probed first: a run that ends in between must not look interrupted.
        let has_writer = self.has_writer()?;
        reader.catch_up().map_err(|error| self.absence().unwrap_or(error))?;
        let status = reader.state.settle_for_reader(has_writer);
        Ok((reader.state, status))
    }

    /// Takes about the same time however long the ledger is.
    pub fn tally(&self) -> Stored<Tally> {
        read_tally(&self.ledger(), &self.id)
    }

    /// Fails unless there is room for some replies. Paying for one that cannot be kept would be paying twice.
    pub fn check_room(&self) -> Stored<()> {
        self.system.check_room(&self.path, ROOM_BYTES_MIN).at(&self.path)
    }

    /// As it was when the run began. This reads only the first event.
    pub fn first_plan(&self) -> Stored<Plan> {
        self.plan(&self.reader()?.state)
    }

    /// With the nodes and models that a script or team has added so far.
    pub fn plan(&self, state: &RunState) -> Stored<Plan> {
        let mut plan: Plan = self.artifacts().read_json(state.header.plan)?;
        let members = state.team.members.values().map(|member| &member.node);
        plan.workflow.nodes.extend(state.declared.values().chain(members).cloned());
        plan.models.extend(state.bound.clone());
        plan.cap = state.cap.or(plan.cap);
        Ok(plan)
    }

    /// Removes the ledger, after which the folder is no run. Returns false if the run has a writer, or has grown past `bytes`.
    pub fn remove_ledger(&self, bytes: u64) -> Stored<bool> {
        let Some(_writer) = self.system.try_become_writer(&self.path).at(&self.path)? else { return Ok(false) };
        if self.ledger().size()? != bytes {
            return Ok(false);
        }
        self.system.remove_file(&self.ledger().path).at(&self.path)?;
        Ok(true)
    }

    pub fn remove(&self) -> Stored<()> {
        self.system.remove_tree(&self.path).at(&self.path)
    }
}
