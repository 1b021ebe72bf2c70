//! Why a step or a run failed.

use std::fmt;

use atlas_provider_sdk::FailureCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::StepId;
use crate::workflow::CapSource;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunFailure {
    #[schemars(with = "String")]
    pub code: FailedCode,
    pub reason: String,
    /// For `budget_exceeded`: whose cap it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap_owner: Option<Box<CapOwner>>,
    /// For a script's failure: the failed call that it did not catch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncaught_call: Option<Box<StepId>>,
    /// For `outcome_unknown`: it was a `tool` node's act, which no retry makes again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapOwner {
    Run(CapSource),
    /// The workflow that this step runs.
    SubWorkflow(StepId),
    /// Over all that the home spends in a day.
    Day,
}

/// Where the cap can be changed.
impl fmt::Display for CapOwner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(source) => formatter.write_str(source.place()),
            Self::Day => formatter.write_str("max_cost_usd_per_day in the owner's settings.json"),
            Self::SubWorkflow(step) => write!(formatter, "guards.max_cost_usd of the workflow that {step} runs"),
        }
    }
}

impl RunFailure {
    pub fn new(code: FailedCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), cap_owner: None, uncaught_call: None, is_final: false }
    }

    pub fn interrupted() -> Self {
        Self::new(FailedCode::Interrupted, "the turn was told to stop")
    }

    /// What to change before the run is tried again.
    pub fn repair(&self) -> String {
        match self.cap_owner.as_deref() {
            Some(day @ CapOwner::Day) => format!("Wait until midnight UTC, or have the owner raise {day}"),
            Some(owner) => format!("Raise {owner} or lower max_output_tokens"),
            None if self.is_final => {
                "Find out whether the tool had its effect, and only if it did not, name its node in rerun".to_owned()
            }
            None => self.code.repair().to_owned(),
        }
    }

    /// Whether a higher cap on the run itself would let it go on.
    pub fn wants_higher_cap(&self) -> bool {
        self.code == FailedCode::BudgetExceeded && self.cap_owner.as_deref() != Some(&CapOwner::Day)
    }

    /// Whether its repair lies outside the plan, so that the same run can then go on.
    pub fn is_mended_in_place(&self) -> bool {
        use FailureCode::{Auth, OutOfCredit, RateLimited, StreamCut, Unavailable};
        match self.code {
            FailedCode::BudgetExceeded => !matches!(self.cap_owner.as_deref(), Some(CapOwner::SubWorkflow(_))),
            FailedCode::Attempt(code) => matches!(code, RateLimited | Unavailable | StreamCut | Auth | OutOfCredit),
            FailedCode::OutcomeUnknown => !self.is_final,
            FailedCode::WorkerRefused | FailedCode::WorkerLost | FailedCode::SetupFailed => true,
            code => matches!(code, FailedCode::WorkspaceFailed | FailedCode::ToolUnavailable | FailedCode::ToolFailed),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailedCode {
    MissingInput,
    InputTooLarge,
    InvalidInput,
    TooManyItems,
    OutputTooLarge,
    ArtifactDamaged,
    MaxIterations,
    RunTimeout,
    BudgetExceeded,
    HumanRejected,
    WorkspaceFailed,
    NoChange,
    /// Only stored runs have this.
    BinaryChange,
    ChangeTooLarge,
    MaxTurns,
    PermissionDenied,
    CommandFailed,
    NotStarted,
    OutcomeUnknown,
    UnknownTool,
    ToolUnavailable,
    Interrupted,
    ScriptError,
    ScriptTimeLimit,
    ScriptMemoryLimit,
    ScriptStalled,
    TooManyCalls,
    Blocked,
    NoDeliverable,
    CheckFailed,
    CannotSee,
    MergeConflict,
    FileLeftOut,
    ToolFailed,
    WorkerRefused,
    WorkerLost,
    SetupFailed,
    /// Every model failed; this is how the last one did.
    #[serde(untagged)]
    Attempt(FailureCode),
}

impl FailedCode {
    /// Whether another attempt on the same model could go differently.
    pub fn is_retryable(self) -> bool {
        match self {
            Self::Attempt(code) => code.is_retryable(),
            Self::CheckFailed
            | Self::NoChange
            | Self::MergeConflict
            | Self::ChangeTooLarge
            | Self::MaxTurns
            | Self::PermissionDenied => true,
            _ => false,
        }
    }

    /// Nothing lets a run go on after these.
    pub fn ends_run(self) -> bool {
        matches!(self, Self::BudgetExceeded | Self::ArtifactDamaged)
    }

    /// What to change before the run is tried again.
    pub fn repair(self) -> &'static str {
        match self {
            Self::BudgetExceeded => "Raise the cap or lower max_output_tokens",
            Self::MaxIterations => {
                "Raise guards.max_iterations (--set guards.max_iterations=N), or add a `when: __exhausted__` edge from the node whose edge goes back round the loop"
            }
            Self::MissingInput => "List that input in consumes_optional",
            Self::InputTooLarge => "Have the node consume less, or take its input apart with for_each",
            Self::InvalidInput => "Give the node that makes that input an output_schema which fits",
            Self::TooManyItems => "Raise for_each.max_items",
            Self::OutputTooLarge => "Lower the node's max_output_tokens, give it fewer items, or narrow its `outputs`",
            Self::HumanRejected => "Act on the person's reason",
            Self::RunTimeout => "Raise guards.timeout_s",
            Self::ArtifactDamaged => "Name the node that made the artifact in rerun",
            Self::NoChange => "Say more exactly what to change, or set allow_no_change",
            Self::MaxTurns => "Raise the node's max_turns; an agent's edits are kept, and it goes on from them",
            Self::CommandFailed => {
                "Read its `.transcript`. To go on after a failure, add a `when: fail` edge, or under for_each set max_failures"
            }
            Self::NotStarted => {
                "Check the program's name; one in an unusual place needs readable_paths in agents.json, and a project's own tool on a worker needs `setup`"
            }
            Self::OutcomeUnknown => "Find out whether the command had its effect",
            Self::UnknownTool => "Correct the tool's name",
            Self::ToolUnavailable => "Check its entry under mcp_servers or endpoints in settings.json",
            Self::ToolFailed => "Remove the cause that the tool names",
            Self::WorkerRefused => "Mend that worker's own set-up, or choose another label in `runs_on`",
            Self::WorkerLost => "Look in the workers' logs for what ends them, such as a want of memory or disk",
            Self::SetupFailed => "Correct the node's `setup`, or give the worker what that needs",
            Self::ScriptError => "Correct the script",
            Self::ScriptTimeLimit => "Look for an endless loop, or a regular expression with nested repeats",
            Self::ScriptMemoryLimit => "Look for an array or string that grows without end, or attach less",
            Self::ScriptStalled => "Wait only for agent(), gate() and what is built from them",
            Self::TooManyCalls => "Bound the script's loops, or use a workflow's for_each",
            Self::Blocked => "Act on the script's reason",
            Self::NoDeliverable => "Call report() on every path that succeeds",
            Self::CheckFailed => "Correct the prompt or the check, or give the node `retry` or a stronger `fallback`",
            Self::CannotSee => {
                "Choose a model that sees images, or give this one image_tokens_max in capabilities.json"
            }
            Self::WorkspaceFailed => "Mend the folder or file that the error names",
            Self::BinaryChange => "Nothing needs to change: a diff can now hold such a file",
            Self::MergeConflict => {
                "Give each item files of its own; or set `on_error: branch`, with a `__failed__` edge to an agent whose workdir_from is this node"
            }
            Self::FileLeftOut => {
                "Add that file to the `include` of the agent that `baseline_of` tests (--set AGENT.include=PATH)"
            }
            Self::ChangeTooLarge => "Split the task, and have .gitignore cover what the agent builds",
            Self::PermissionDenied => "Give the node what it was refused, or tell the agent to do without",
            Self::Interrupted => "Give it a followup_task",
            Self::Attempt(code) => repair_of_attempt(code),
        }
    }

    pub fn is_outage(self) -> bool {
        matches!(self, Self::Attempt(code) if code.is_outage())
    }
}

fn repair_of_attempt(code: FailureCode) -> &'static str {
    match code {
        FailureCode::RateLimited => "Wait for the vendor's limit to lift, or have it raised",
        FailureCode::StreamCut => "Wait until the connection is steady, or give the node `retry`",
        FailureCode::Unavailable => "Check the provider's address, or wait until the vendor answers again",
        FailureCode::Auth => {
            "Put a key that the vendor accepts in config/.env, or log its program in (`atlas doctor` shows which key is used)"
        }
        FailureCode::OutOfCredit => "Top up the account",
        FailureCode::RequestTooLarge => {
            "Have the node consume less, lower its max_output_tokens, or choose a model with a higher rate limit"
        }
        FailureCode::BadRequest => {
            "Correct the model's name, the provider's address, or the setting or input that the vendor names"
        }
        FailureCode::BadResponse => "Check the provider's base URL, or give the node `retry` or a `fallback`",
        FailureCode::Timeout => "Raise the node's timeout_s, or give it less to do",
        FailureCode::OutputTruncated => {
            "Raise the node's max_output_tokens, or ask for less; for_each.split cuts a long text up"
        }
        FailureCode::InputTruncated => "Have the node consume less, or choose a model with a longer context",
        _ => "Make the prompt plainer, or give the node `retry`, a `fallback` or (under for_each) `max_failures`",
    }
}

impl From<FailureCode> for FailedCode {
    fn from(code: FailureCode) -> Self {
        Self::Attempt(code)
    }
}

impl fmt::Display for FailedCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
