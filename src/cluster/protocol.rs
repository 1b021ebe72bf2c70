//! What a coordinator and a worker say to each other, and where in the store they put it.
//!
//! ```text
//! coordinator   puts an Order, and starts an activity with a Ticket
//! worker        gets ready; puts a Record with no outcome; beats once; acts; puts it again with one; gives a Receipt
//! ```
//!
//! A worker acts only after that beat is taken. So once an activity has closed, no record means that it never acted.
//! The one exception is a command that `is_harmless`, which needs neither the first record nor the beat.

use atlas_core::digest::Digest;
use atlas_core::run::{Confinement, RunFailure, RunId};
use atlas_core::step::task::{AttemptId, CallReport, ProcessReport, ProcessTask};
use serde::{Deserialize, Serialize};

use crate::exec::{Assignment, Spending};
use crate::workspace::{Delta, OuterRules};

/// A worker that skipped a setting which it does not know would do the wrong work, so both sides must be the same Atlas.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Temporal allows a thousand.
const ACTIVITY_ID_BYTES_MAX: usize = 900;
pub const TREES: &str = "trees";
pub const PACKS: &str = "packs";

/// An activity's input.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub version: String,
    pub run: RunId,
    pub order: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub assignment: Assignment,
    /// All that it reads, but for frozen files.
    pub artifacts: Vec<Digest>,
    /// The trees that it needs besides the frozen ones, each as it differs from the baseline.
    pub trees: Vec<(Digest, Delta)>,
    pub place: Option<Place>,
}

/// Where a task's folder lies in its project, in words that every system can use.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Of the project's top folder.
    pub name: String,
    /// The path from there. Empty, or ending in `/`.
    pub within: String,
    pub outer_rules: OuterRules,
}

/// What comes with each beat.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub beats: u64,
    /// Present once the worker has agreed to the work.
    pub host: Option<Host>,
    /// The last few of its acts, and how many there have been.
    pub acts: Vec<String>,
    pub act_count: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub worker: String,
    /// Of a process.
    pub confinement: Option<Confinement>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub host: Host,
    pub outcome: Option<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Called(Box<CallReport>),
    Ran {
        /// It names no change and no edits: the coordinator works those out from `result`.
        report: Box<ProcessReport>,
        spending: Spending,
        /// The files that a writing agent left, as they differ from the baseline.
        result: Option<Delta>,
    },
    Refused(RunFailure),
}

/// An activity's result.
#[derive(Serialize, Deserialize)]
pub enum Receipt {
    Recorded(Digest),
    /// It had no free slot after all, or was stopping.
    HandedBack,
    /// Its disk, or its link to the store, failed it.
    Unfit(String),
    OtherVersion(String),
}

impl Outcome {
    /// What the worker's machine lacked, if that is why its process ended.
    pub fn starvation(&self) -> Option<&str> {
        if let Self::Ran { report, .. } = self { report.exit.starvation() } else { None }
    }

    pub fn artifacts(&self) -> Vec<Digest> {
        let Self::Ran { report, result, .. } = self else { return Vec::new() };
        let files = report.agent.iter().filter_map(|agent| agent.files.as_ref().ok());
        let collected = files.flat_map(|files| files.collected.values());
        let listed = report.transcript.iter().chain(&report.command.files).chain(&report.command.contents);
        listed.chain(collected).copied().chain(result.iter().flat_map(Delta::contents)).collect()
    }
}

/// Whether it can spend nothing and change nothing outside its copy.
pub fn is_harmless(task: &ProcessTask, is_sandboxed: bool) -> bool {
    is_sandboxed && task.launch.agent().is_none() && !task.has_network
}

pub fn queue_of(label: &str) -> String {
    format!("atlas.{label}")
}

pub fn activity_id(attempt: &AttemptId) -> String {
    let id = format!("{}/{}#{}", attempt.run, attempt.step, attempt.index);
    if id.len() <= ACTIVITY_ID_BYTES_MAX { id } else { format!("{}/{}", attempt.run, Digest::of(id)) }
}

pub fn run_folder(run: &RunId) -> String {
    format!("runs/{run}")
}

/// It is there before any attempt is handed over, so a store that lacks it is not the run's.
pub fn marker_key(run: &RunId) -> String {
    format!("{}/marker", run_folder(run))
}

pub fn blob_key(run: &RunId, digest: Digest) -> String {
    format!("{}/{digest}", run_folder(run))
}

pub fn record_key(attempt: &AttemptId) -> String {
    format!("{}/record-{}", run_folder(&attempt.run), Digest::of(activity_id(attempt)))
}

/// Each run lists the packs of its own trees, and a pack stays as long as any run lists it.
pub fn trees_folder(run: &RunId) -> String {
    format!("{TREES}/{run}")
}

pub fn tree_key(run: &RunId, tree: Digest) -> String {
    format!("{}/{tree}", trees_folder(run))
}

pub fn pack_key(name: Digest) -> String {
    format!("{PACKS}/{name}")
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
