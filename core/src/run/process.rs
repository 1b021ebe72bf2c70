//! What the ledger says of agents, commands and the folders that they work in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::model::ModelRef;

/// A folder as it was when the run began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// The artifact that lists its files and their hashes.
    pub tree: Digest,
    /// Ignored folders, such as `node_modules`, that a copy is lent.
    pub dependencies: Vec<String>,
    /// Of the names and sizes of the files in them.
    #[serde(default)]
    pub dependencies_digest: Digest,
    #[serde(default)]
    pub empty_folders: Vec<String>,
    /// The list of the ignored files that some node's `include` matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub included: Option<Digest>,
    /// Ignored files and folders that look needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// What its repository had checked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surroundings: Option<Box<Surroundings>>,
}

/// The rest of the repository that a folder is a part of. A copy can read it, and cannot change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Surroundings {
    pub top: String,
    pub tree: Digest,
    pub dependencies: Vec<String>,
}

impl Baseline {
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        [self.tree].into_iter().chain(self.included).chain(self.surroundings.as_ref().map(|outer| outer.tree))
    }
}

/// The files that a step starts with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Workspace {
    pub workdir: String,
    pub baseline: Digest,
    /// The baseline, or an earlier step's result.
    pub start: Digest,
    /// For a command, whose verdict depends on what is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Digest>,
}

/// What an agent did: two trees, and the diff between them. Each is an artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub baseline_digest: Digest,
    pub patch_digest: Digest,
    pub result_digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    Confined,
    SharedNetwork,
    Unconfined,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessStart {
    /// Null for a command.
    pub model: Option<ModelRef>,
    pub confinement: Confinement,
    /// What was added to the projection to say why the last report was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<String>,
    /// What an earlier attempt had done, which this one goes on from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    /// Present if a worker is to run it. An agent's one call is then its allotment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Remote>>,
}

/// The files of an agent that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Edits {
    /// The artifact that lists them all.
    pub tree: Digest,
    /// The contents of those that differ from the baseline.
    pub contents: Vec<Digest>,
    /// Their diff against the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Digest>,
}

impl Edits {
    pub fn of(change: Change, contents: Vec<Digest>) -> Self {
        Self { tree: change.result_digest, contents, patch: Some(change.patch_digest) }
    }

    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        self.contents.iter().copied().chain([self.tree]).chain(self.patch)
    }
}

impl Change {
    pub fn digests(self) -> [Digest; 3] {
        [self.baseline_digest, self.patch_digest, self.result_digest]
    }
}

impl Confinement {
    /// What a person should be told, unless it is fully confined.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            Self::Confined => None,
            Self::SharedNetwork => Some("shares this machine's network, loopback included"),
            Self::Unconfined => Some("unconfined, with all of your files and network in reach"),
        }
    }
}

/// Of an attempt that a worker makes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remote {
    /// The label of the workers that may take it.
    pub runs_on: String,
    /// The one that did. See `Event::WorkerAssigned`.
    #[serde(skip)]
    pub worker: Option<String>,
}

impl Remote {
    pub fn on(label: Option<&String>) -> Option<Box<Self>> {
        Some(Self { runs_on: label?.clone(), worker: None }.into())
    }
}
