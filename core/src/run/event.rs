//! The ledger's events. Stored runs must open for ever: add fields with defaults, and remove none.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attempt::{Accepted, CallEnd, CallStart, ProcessEnd, SkipCode};
use super::start::{Header, StepStart};
use super::{
    Answer, Awaited, Baseline, Confinement, Edits, Gate, Order, ProcessStart, ReportedCall, RunFailure, RunId, StepId,
};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::workflow::{Cap, Node};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted(Header),
    /// A new writer took over. The time since the event before does not count as running.
    RunResumed,
    /// A new writer took over, to try failed steps again. Only this can follow a run's end, and only a failed one's.
    RunRetried(Box<Retry>),
    StepStarted {
        step: StepId,
        #[serde(flatten)]
        start: StepStart,
    },
    /// A step that is made of other steps: items, queries, or those of a sub-workflow.
    GroupStarted {
        step: StepId,
        /// Null for a sub-workflow.
        items: Option<u32>,
        /// How many there would be, if only a sample is run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sampled_from: Option<u32>,
        /// Of an item that runs a sub-workflow: its path, or its first words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subject: Option<String>,
    },
    /// On disk before the request is sent.
    CallStarted {
        step: StepId,
        #[serde(flatten)]
        start: CallStart,
    },
    /// The cost, the verdict and the reply together, so that no crash parts paying from having.
    CallFinished {
        step: StepId,
        #[serde(flatten)]
        end: CallEnd,
    },
    /// On disk before the vendor is asked to create it. The open calls of these steps are its items.
    BatchOpened {
        batch: String,
        steps: Vec<StepId>,
    },
    BatchCreated {
        batch: String,
        /// The vendor's.
        id: String,
    },
    /// Steps with `economy` are waiting until this model costs less. This is only for those who watch.
    CheapHoursAwaited {
        model: ModelRef,
        #[schemars(with = "String")]
        until: jiff::Timestamp,
    },
    /// On disk before the tool is called. It is the next of those that the step's last reply asked for, or a `tool` node's own.
    ToolStarted {
        step: StepId,
        name: String,
    },
    ToolFinished {
        step: StepId,
        #[serde(flatten)]
        end: ToolEnd,
    },
    /// A script has used a new label. Only a gate's prompt is kept here.
    NodeDeclared {
        node: Box<Node>,
    },
    /// A script or team has named a model that the plan lacks. It keeps this binding to the end.
    ModelBound {
        binding: Box<Binding>,
    },
    Noted(Note),
    TeamOrdered(Box<Order>),
    WorkspaceFrozen {
        workdir: String,
        #[serde(flatten)]
        baseline: Baseline,
    },
    /// On disk before the agent or command starts. An agent's calls follow.
    ProcessStarted {
        step: StepId,
        #[serde(flatten)]
        start: ProcessStart,
    },
    ProcessFinished {
        step: StepId,
        #[serde(flatten)]
        end: ProcessEnd,
    },
    /// A worker has taken the step's open attempt.
    WorkerAssigned {
        step: StepId,
        worker: String,
        /// Of a process, in place of the one that its start expected.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        confinement: Option<Confinement>,
    },
    /// An agent on a worker has ended. Its one open call was its allotment, and these take that call's place.
    CallsReported {
        step: StepId,
        calls: Vec<ReportedCall>,
    },
    /// Steps are waiting for Temporal, the store or a worker. This is only for those who watch.
    ClusterAwaited {
        what: String,
        /// Null once the wait is over.
        reason: Option<String>,
    },
    /// A tool that a running agent has called, in a few words. This is only for those who watch.
    AgentActed {
        step: StepId,
        what: String,
    },
    /// Unfinished work that no attempt here made: an earlier run's, to go on from, or what a failed list's items come to together.
    EditsKept {
        step: StepId,
        edits: Box<Edits>,
    },
    ModelSkipped {
        step: StepId,
        model: ModelRef,
        code: SkipCode,
    },
    /// Steps are waiting out a passing failure. This is for those who watch, and for counting the time.
    ModelAwaited(Awaited),
    GateOpened {
        step: StepId,
        #[serde(flatten)]
        gate: Gate,
    },
    GateDecided {
        step: StepId,
        #[serde(flatten)]
        answer: Box<Answer>,
    },
    /// Only gates or idle teammates remain, so the run needs no process.
    RunPaused,
    StepFinished {
        step: StepId,
        #[serde(flatten)]
        outcome: Outcome,
    },
    /// No edge into the node fired in this pass.
    NodeSkipped {
        node: String,
    },
    CancelRequested {
        request_id: String,
        reason: String,
    },
    /// What came of `persist_as`: the result of the save.
    WorkflowSaved {
        result: serde_json::Map<String, serde_json::Value>,
    },
    RunFinished(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolEnd {
    pub result: Digest,
    pub is_error: bool,
    /// It failed in a way that leaves open whether it had its effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_acted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Retry {
    /// These failed. They lose their outcomes, and keep all that they did.
    pub steps: Vec<StepId>,
    /// These succeeded in spite of some of those, and are gathered again.
    pub groups: Vec<StepId>,
    /// These may have been shown one of the failures, and got nowhere. They begin again.
    pub restarted: Vec<StepId>,
    /// From here on.
    pub cap: Option<Cap>,
    pub patience_s: Option<f64>,
}

/// What a script says besides its calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Note {
    Phase {
        title: String,
    },
    Log {
        text: String,
    },
    Warning {
        text: String,
    },
    /// `name` is also a copy's, in the run's folder.
    Report {
        name: String,
        title: String,
        sha256: Digest,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(StepResult),
    /// It failed, and `on_error` or a step that it is part of lets the run go on.
    SoftFailed {
        error: Digest,
        failure: RunFailure,
    },
    /// A person sent the work back.
    ChangesRequested {
        changes: Digest,
    },
    Failed {
        failure: RunFailure,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    #[serde(flatten)]
    pub accepted: Accepted,
    /// Null for a step that no model answered.
    pub model: Option<ModelRef>,
    /// A fallback answered.
    pub degraded: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
}

impl Outcome {
    /// The success of a step that no model answered.
    pub fn of(accepted: Accepted) -> Self {
        Self::Succeeded(StepResult { accepted, model: None, degraded: false, reused_from: None })
    }

    pub fn failure(&self) -> Option<&RunFailure> {
        match self {
            Self::SoftFailed { failure, .. } | Self::Failed { failure } => Some(failure),
            Self::Succeeded(_) | Self::ChangesRequested { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Ending {
    /// `last_steps` are the steps that ended the graph.
    Done {
        last_steps: Vec<StepId>,
    },
    Failed {
        node: Option<String>,
        failure: RunFailure,
    },
    Cancelled,
}
