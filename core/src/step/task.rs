//! What the machine asks of an executor, and what an executor reports back.
//!
//! Both can be serialised, and name bytes by digest, so an executor need not be in this process.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_provider_sdk::agent::Ending as AgentEnding;
use atlas_provider_sdk::{Billing, Failure, Reply, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::conversation::Conversation;
use super::copy::CopySettings;
use super::work::AgentWork;
use crate::digest::Digest;
use crate::model::Binding;
use crate::run::{
    Baseline, Change, Confinement, Edits, FailedCode, InputRecord, ProcessStart, RunFailure, RunId, StepId, StoredText,
    Verdict, Workspace,
};

/// Names one try at a step, the same way for every writer of its run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub run: RunId,
    pub step: StepId,
    /// Its place among the step's attempts, from 0.
    pub index: usize,
}

/// Work that is an attempt of its own in the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Call(Box<CallTask>),
    Process(Box<ProcessTask>),
}

impl Task {
    pub fn attempt(&self) -> &AttemptId {
        match self {
            Self::Call(task) => &task.attempt,
            Self::Process(task) => &task.attempt,
        }
    }
}

/// One paid request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallTask {
    pub attempt: AttemptId,
    pub binding: Binding,
    pub prompt: Prompt,
    /// For the whole call, so that keep-alives cannot extend it. One in a batch has none.
    pub timeout: Duration,
    pub is_batched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Prompt {
    /// The step's own work.
    Conversation(Box<Conversation>),
    /// A query that the step's model has made.
    WebSearch(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallReport {
    pub attempt: AttemptId,
    pub result: Result<Reply, Failure>,
    pub duration_ms: u64,
}

/// One of the tool calls that a reply asked for, or a `tool` node's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolTask {
    /// The attempt whose reply asked for it.
    pub attempt: AttemptId,
    /// Its place among that reply's calls.
    pub index: usize,
    pub name: String,
    pub arguments: Map<String, Value>,
    /// It may be called again if a crash lost its result.
    pub is_repeatable: bool,
    /// A model reads its result, and so is given it in pages and with a warning.
    pub is_for_model: bool,
    /// For `read_artifact`: what the step may read, by name.
    pub readable: BTreeMap<String, Digest>,
    /// For `read_artifact`: the step's own earlier tool results, which it may read by hash.
    pub own_results: Vec<Digest>,
    pub timeout: Duration,
}

impl ToolTask {
    /// The same when the call is repeated after a crash.
    pub fn use_id(&self) -> String {
        format!("{}#{}.{}", self.attempt.step, self.attempt.index, self.index)
    }
}

/// A tool's result, or its failure, in words.
pub type ToolReport = Result<String, ToolFault>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolFault {
    pub words: String,
    /// No answer came that says whether it had its effect.
    pub may_have_acted: bool,
}

impl ToolFault {
    pub fn plain(words: impl Into<String>) -> Self {
        Self { words: words.into(), may_have_acted: false }
    }

    pub fn in_doubt(words: impl Into<String>) -> Self {
        Self { words: words.into(), may_have_acted: true }
    }
}

/// One run of a program in a throwaway copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessTask {
    pub attempt: AttemptId,
    pub launch: Launch,
    /// The files that it starts with, and the frozen folder that they come from.
    pub workspace: Option<(Workspace, Baseline)>,
    pub settings: CopySettings,
    /// Other processes may be at work on the same files.
    pub has_company: bool,
    pub has_network: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Launch {
    Command(CommandLaunch),
    Agent(Box<AgentLaunch>),
}

impl Launch {
    pub fn agent(&self) -> Option<&AgentLaunch> {
        if let Self::Agent(launch) = self { Some(launch) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandLaunch {
    pub argv: Vec<String>,
    pub inputs: Vec<InputRecord>,
    /// The names of the inputs that list the files which other commands kept.
    pub file_lists: Vec<String>,
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentLaunch {
    pub work: AgentWork,
    pub binding: Binding,
    pub projection: StoredText,
    /// Follows the projection, and says why the last report was rejected.
    pub correction: Option<String>,
    pub earlier_work: EarlierWork,
    pub output_tokens_max: u32,
}

/// What an agent goes on from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierWork {
    /// An attempt that a crash ended. If its executor still has its copy, that is newer than `edits`.
    pub lost: Option<AttemptId>,
    pub edits: Option<Edits>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessReport {
    pub attempt: AttemptId,
    pub exit: ProcessExit,
    /// A command's output, or all that an agent printed.
    pub transcript: Option<Digest>,
    /// The end of what it printed, for a message.
    pub last_words: String,
    /// Present if an agent got as far as its result.
    pub agent: Option<AgentReport>,
    /// What an agent changed, in case it is not accepted.
    pub edits: Option<Edits>,
    pub command: CommandReport,
    pub duration_ms: u64,
}

impl ProcessStart {
    pub fn of(task: &ProcessTask, confinement: Confinement, edits: Option<Edits>) -> Self {
        let launch = task.launch.agent();
        Self {
            model: launch.map(|launch| launch.binding.model.clone()),
            confinement,
            correction: launch.and_then(|launch| launch.correction.clone()),
            edits,
            remote: None,
        }
    }
}

impl ProcessReport {
    /// An agent on the user's own login is one call, which ended so.
    pub fn as_one_call(&self) -> (Verdict, Billing) {
        let usage = self.agent.as_ref().and_then(|agent| agent.usage);
        match self.exit {
            ProcessExit::NotStarted | ProcessExit::Unstartable(_) => {
                (Verdict::rejected(FailedCode::NotStarted, "it never started"), Billing::Free)
            }
            // With no usage, it was turned away at its first request.
            _ if let Some(verdict) = self.agent.as_ref().and_then(AgentReport::passing_failure) => {
                (verdict, usage.map_or(Billing::Free, Billing::Used))
            }
            _ => (Verdict::Relayed, usage.into()),
        }
    }
}

/// Empty for an agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommandReport {
    /// The list of the files that its `outputs` matched.
    pub files: Option<Digest>,
    /// Those files, and any stream that was too long for its output.
    pub contents: Vec<Digest>,
    pub notes: Vec<String>,
    /// Ignored files that its copy lacked, and that it seems to have failed for want of.
    pub missed: Vec<String>,
    /// Why its files could not be kept.
    pub fault: Option<RunFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessExit {
    Code(i32),
    /// Its last line came, and it did not exit.
    HungAfterResult,
    TimedOut,
    /// Atlas stopped it.
    Stopped,
    /// It printed more than can be kept.
    Flooded,
    /// The program or the sandbox could not be started, and `last_words` says why.
    NotStarted,
    /// The machine had no files, processes or memory to start it with.
    Unstartable(String),
    /// It failed while the disk was full.
    Starved(String),
}

impl ProcessExit {
    /// What the machine lacked, if that is why it ended. Such an end says nothing about the work.
    pub fn starvation(&self) -> Option<&str> {
        if let Self::Unstartable(reason) | Self::Starved(reason) = self { Some(reason) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentReport {
    pub ending: AgentEnding,
    pub text: String,
    pub usage: Option<Usage>,
    /// How long until the usage limit that stopped it resets.
    pub retry_after_ms: Option<u64>,
    /// What it was refused that kept it from its work.
    pub blocked: Vec<String>,
    /// What it was refused that lay outside its folder, or that it got round.
    pub deflected: Vec<String>,
    /// What it left in its copy. Empty unless it says that it finished.
    pub files: Result<AgentFiles, RunFailure>,
}

impl AgentReport {
    /// If the vendor's weather ended it.
    pub fn passing_failure(&self) -> Option<Verdict> {
        let AgentEnding::Failed(code) = self.ending else { return None };
        Some(Verdict::passing_failure(code, &self.text, self.retry_after_ms))
            .filter(|verdict| verdict.passing().is_some())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentFiles {
    pub change: Option<Change>,
    /// The contents of the files that `change` touches.
    pub contents: Vec<Digest>,
    /// What a reviewer should know of `change`.
    pub notes: Vec<String>,
    pub collected: BTreeMap<String, Digest>,
}
