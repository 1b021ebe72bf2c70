//! What a run and a step begin with.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::RunId;
use super::process::{Change, Workspace};
use crate::digest::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    pub format: u32,
    pub run_id: RunId,
    /// The workflow's name.
    pub graph: String,
    /// The artifact that holds the plan.
    pub plan: Digest,
    pub execution_sha256: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepStart {
    /// A hash of what decides the answer. Reuse matches on it.
    pub key: Digest,
    /// The user message, byte for byte.
    pub projection: Digest,
    /// If there are any, the projection is not stored whole: it is these artifacts, joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Digest>,
    /// What the projection calls `[image 1]`, and so on.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub images: Box<[Digest]>,
    pub system: Option<Digest>,
    pub inputs: Vec<InputRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Box<Workspace>>,
    /// The definitions of the tools that the model is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Digest>,
    #[serde(default, skip_serializing_if = "Reach::is_empty")]
    pub reach: Reach,
    /// In a loop: how much of the projection the next pass will have too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasting_bytes: Option<u32>,
}

impl StepStart {
    pub fn stored_projection(&self) -> StoredText {
        StoredText { whole: self.projection, parts: self.parts.clone() }
    }

    /// The artifacts that hold the projection.
    pub fn stored(&self) -> &[Digest] {
        if self.parts.is_empty() { std::slice::from_ref(&self.projection) } else { &self.parts }
    }
}

/// What a step can read besides its inputs, by name. Reuse matches on this too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// The outputs that `read_artifact` offers it.
    pub outputs: BTreeMap<String, Digest>,
    /// The task and inputs of the sub-workflow that it is in, which `read_artifact` offers too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub givens: BTreeMap<String, Digest>,
    /// A git history, a folder, or the knowledge base.
    pub outside: BTreeMap<String, Digest>,
}

impl Reach {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.givens.is_empty() && self.outside.is_empty()
    }

    /// The step's own key, and then the one that it had in the first release, which knew only of `outputs`.
    pub fn keys(&self, key: Digest) -> [Digest; 2] {
        let only_outputs = Self { outputs: self.outputs.clone(), ..Self::default() };
        [self.extend_key(key), only_outputs.extend_key(key)]
    }

    /// A step that can read nothing more keeps its key.
    pub fn extend_key(&self, key: Digest) -> Digest {
        if self.is_empty() { key } else { Digest::of_json(serde_json::json!([key, self])) }
    }
}

/// A text that is stored whole, or as parts to be joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredText {
    pub whole: Digest,
    pub parts: Vec<Digest>,
}

impl StoredText {
    pub fn artifacts(&self) -> &[Digest] {
        if self.parts.is_empty() { std::slice::from_ref(&self.whole) } else { &self.parts }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InputRecord {
    pub name: String,
    /// The whole artifact, even if a pointer chose a part. Null if the input was absent.
    pub sha256: Option<Digest>,
    pub role: InputRole,
    /// Present for a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputRole {
    Current,
    Earlier,
    Imported,
    OwnLastOutput,
    Feedback,
}
