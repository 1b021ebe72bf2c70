//! A question to a person, and the answer.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Header, StepId, StepStart};
use crate::digest::Digest;
use crate::workflow::Values;

pub const COMMENT_CHARS_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gate {
    pub gate_id: String,
    pub evidence_sha256: Digest,
}

impl Gate {
    /// The evidence covers the run, its plan, the step, the projection and every input; so an answer
    /// fits one gate only, even when another shows the same bytes.
    pub fn of(header: &Header, step: &StepId, start: &StepStart) -> Self {
        let evidence_sha256 =
            Digest::of_json(json!([header.run_id, header.plan, step, start.projection, start.inputs]));
        Self { gate_id: format!("{}-{}", step.node.replace('/', "."), evidence_sha256.short()), evidence_sha256 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject,
    RequestChanges,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    #[serde(flatten)]
    pub gate: Gate,
    pub decision: Decision,
    pub comment: String,
    /// Present if the gate has a form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<Values>,
    /// Whose diff was chosen, of several that change one file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pick: Option<String>,
    /// The inputs that hold the other rival diffs. The approval does not cover them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_picked: Vec<String>,
    /// The name that the browser was paired under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    pub channel: Channel,
    /// Tells this answer from an identical one sent at the same moment.
    pub request_id: String,
}

/// The part of an answer that later steps read.
#[derive(Clone, Debug, Serialize)]
pub struct GateOutput {
    pub decision: Decision,
    pub comment: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Values>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<String>,
}

impl Answer {
    pub fn output(&self) -> GateOutput {
        let Self { decision, comment, values, pick, .. } = self.clone();
        GateOutput { decision, comment, values, pick }
    }
}

/// The way by which an answer came.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Channel {
    Page {
        /// The command that served the page.
        server: String,
        /// Names the paired browser: the start of its cookie's SHA-256.
        browser: String,
    },
}

#[derive(Clone, Debug)]
pub struct GateState {
    pub gate: Gate,
    pub answer: Option<(Timestamp, Answer)>,
}
