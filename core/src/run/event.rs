//! The ledger's events. Stored runs must open for ever: add fields with defaults, and remove none.

use std::collections::BTreeMap;

use atlas_provider_sdk::{Billing, Failure, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, Baseline, Change, FailedCode, Gate, Order, ProcessEnd, ProcessStart, RunFailure, RunId, StepId, Workspace,
};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::money::NanoUsd;
use crate::text::clip;
use crate::workflow::{Node, Product};

pub const FORMAT: u32 = 1;
pub const REASON_CHARS_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted(Header),
    /// A new writer took over. The time since the event before does not count as running.
    RunResumed,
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
    /// On disk before the tool is called. It is the next of those that the step's last reply asked for.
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
    ModelSkipped {
        step: StepId,
        model: ModelRef,
        code: SkipCode,
    },
    GateOpened {
        step: StepId,
        #[serde(flatten)]
        gate: Gate,
    },
    GateDecided {
        step: StepId,
        #[serde(flatten)]
        answer: Answer,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepStart {
    /// A hash of what decides the answer. Reuse matches on it.
    pub key: Digest,
    /// The user message, byte for byte.
    pub projection: Digest,
    /// If there are any, the projection is not stored whole: it is these artifacts, joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Digest>,
    pub system: Option<Digest>,
    pub inputs: Vec<InputRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// The definitions of the tools that the model is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Digest>,
    #[serde(default, skip_serializing_if = "Reach::is_empty")]
    pub reach: Reach,
}

/// What a step can read besides its inputs, by name. Reuse matches on this too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// The outputs that `read_artifact` offers it.
    pub outputs: BTreeMap<String, Digest>,
    /// A git history, a folder, or the knowledge base.
    pub outside: BTreeMap<String, Digest>,
}

impl Reach {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.outside.is_empty()
    }

    /// The step's own key, and then the one that it had in the first release, which did not record `outside`.
    pub fn keys(&self, key: Digest) -> [Digest; 2] {
        let released = Self { outputs: self.outputs.clone(), outside: BTreeMap::new() };
        [self.extend_key(key), released.extend_key(key)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolEnd {
    pub result: Digest,
    pub is_error: bool,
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

impl StepStart {
    pub fn stored_projection(&self) -> StoredText {
        StoredText { whole: self.projection, parts: self.parts.clone() }
    }

    /// The artifacts that hold the projection.
    pub fn stored(&self) -> &[Digest] {
        if self.parts.is_empty() { std::slice::from_ref(&self.projection) } else { &self.parts }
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
    pub change: Option<Change>,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallStart {
    pub model: ModelRef,
    /// The most that the call can cost. Null if the model has no price.
    pub reserved_nanousd: Option<NanoUsd>,
    /// What was added to the projection to say why the last reply was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<String>,
    /// The team's messages that this call is the first to carry, by sequence number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mail: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallEnd {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub usage: Option<Usage>,
    pub cost: Cost,
    /// The reply's text as it came.
    pub reply: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Digest>,
    pub duration_ms: u64,
}

impl CallStart {
    /// With nothing reserved yet.
    pub fn of(model: &ModelRef) -> Self {
        Self { model: model.clone(), reserved_nanousd: None, correction: None, mail: Vec::new() }
    }
}

impl CallEnd {
    /// A call that was reserved and then never left.
    pub fn unsent() -> Self {
        let verdict = Verdict::void("the run was stopped before this began");
        Self { verdict, usage: None, cost: Cost::Known(NanoUsd::ZERO), reply: None, reasoning: None, duration_ms: 0 }
    }

    /// With nothing stored of the reply.
    pub fn billed(verdict: Verdict, billing: Billing, binding: &Binding, start: &CallStart, duration_ms: u64) -> Self {
        let (usage, cost) = match billing {
            Billing::Free => (None, Cost::Known(NanoUsd::ZERO)),
            Billing::Used(usage) => (Some(usage), Cost::of(binding, &usage)),
            Billing::Unknown => (None, Cost::at_bound(start)),
        };
        Self { verdict, usage, cost, reply: None, reasoning: None, duration_ms }
    }

    /// A call whose answer was never seen. It may have been billed, so its reservation counts as spent.
    pub fn unknown(start: &CallStart, reason: &str, duration_ms: u64) -> Self {
        let verdict = Verdict::OutcomeUnknown { reason: reason.to_owned() };
        Self { verdict, usage: None, cost: Cost::at_bound(start), reply: None, reasoning: None, duration_ms }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Accepted(Accepted),
    /// One of an agent's calls, or a model's search, passed back to it. Its work is judged as a whole.
    Relayed,
    /// The artifact holds the calls that the reply asks for, and its signed reasoning.
    WantsTools {
        calls: Digest,
    },
    Rejected {
        #[schemars(with = "String")]
        code: FailedCode,
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after_ms: Option<u64>,
    },
    OutcomeUnknown {
        reason: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub output: Digest,
    /// The `when` values that the reply chose, in lower case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub route: Vec<String>,
    /// Doubts that were not enough to reject the reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    /// The new contents of the files that `change` touches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contents: Vec<Digest>,
    /// Files that were collected after an agent, by the names that nodes consume.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub collected: BTreeMap<String, Digest>,
}

impl Accepted {
    pub fn product(&self, product: Product) -> Option<Digest> {
        match product {
            Product::Output => Some(self.output),
            Product::Diff => Some(self.change.as_ref()?.patch_digest),
            Product::Error | Product::Changes => None,
        }
    }

    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        let change = self.change.iter().flat_map(|change| change.digests());
        [self.output].into_iter().chain(change).chain(self.contents.iter().chain(self.collected.values()).copied())
    }
}

impl Verdict {
    pub fn rejected(code: impl Into<FailedCode>, reason: &str) -> Self {
        Self::Rejected { code: code.into(), reason: clip(reason, REASON_CHARS_MAX), retry_after_ms: None }
    }

    /// For an attempt that Atlas or its machine cut short before it could count. It is made again, and uses up no retry.
    pub fn void(reason: &str) -> Self {
        Self::rejected(FailedCode::Interrupted, reason)
    }

    pub fn of_failure(failure: &Failure) -> Self {
        let reason = clip(&failure.reason, REASON_CHARS_MAX);
        Self::Rejected { code: failure.code.into(), reason, retry_after_ms: failure.retry_after_ms }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "basis", content = "nanousd", rename_all = "snake_case")]
pub enum Cost {
    /// Reported usage at the plan's price, or nothing for a call that cannot have been billed.
    Known(NanoUsd),
    /// The usage or the cost was not reported, so the most that it can be stands in.
    UpperBound(NanoUsd),
    Unpriced,
}

impl Cost {
    pub fn of(binding: &Binding, usage: &Usage) -> Self {
        match (binding.reports_cost, usage.reported_nanousd, binding.price) {
            (true, Some(reported), _) => Self::Known(NanoUsd(reported)),
            (true, None, Some(price)) => Self::UpperBound(price.cost(usage)),
            (false, _, Some(price)) => Self::Known(price.cost(usage)),
            (_, _, None) => Self::Unpriced,
        }
    }

    pub fn at_bound(start: &CallStart) -> Self {
        match start.reserved_nanousd {
            // What can cost at most nothing is known to have cost nothing.
            Some(NanoUsd::ZERO) => Self::Known(NanoUsd::ZERO),
            Some(reserved) => Self::UpperBound(reserved),
            None => Self::Unpriced,
        }
    }

    pub fn accounted(self) -> Option<NanoUsd> {
        match self {
            Self::Known(amount) | Self::UpperBound(amount) => Some(amount),
            Self::Unpriced => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkipCode {
    BreakerOpen,
    ThinkingUnsupported,
}

impl SkipCode {
    pub fn reason(self) -> &'static str {
        match self {
            Self::BreakerOpen => "passed over: it has failed three times running in the last ten minutes",
            Self::ThinkingUnsupported => "passed over: it cannot be asked for this node's `thinking`",
        }
    }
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
