//! How each step went, as a person would put it. To the engine a failing test or a rejection that an edge takes is a success.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::run::{Change, Decision, RunState, Status, StepId, StepState};
use atlas_core::workflow::{NodeKind, Plan, Product};

use super::summary::{NodeStatus, status_of};
use crate::render::{Log, Logs};
use crate::store::RunFolder;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Failed,
    Rejected,
    SentBack,
    Waiting,
    Unfinished,
    Running,
    /// Some of its items failed.
    Partial,
    Degraded,
    Approved,
    Passed,
    Done,
}

impl Mark {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::SentBack => "sent back",
            Self::Waiting => "waiting",
            Self::Unfinished => "unfinished",
            Self::Running => "running",
            Self::Partial => "partly done",
            Self::Degraded => "by a fallback",
            Self::Approved => "approved",
            Self::Passed => "passed",
            Self::Done => "done",
        }
    }

    /// Its colour, in the style sheets.
    pub fn class(self) -> &'static str {
        match self {
            Self::Failed | Self::Rejected => "failed",
            Self::SentBack | Self::Partial | Self::Degraded => "degraded",
            Self::Waiting | Self::Unfinished | Self::Running => "unfinished",
            Self::Approved | Self::Passed | Self::Done => "done",
        }
    }

    pub fn is_good(self) -> bool {
        self >= Self::Approved
    }
}

pub struct Marks<'a> {
    pub state: &'a RunState,
    status: Status,
    pub logs: Logs,
    /// Of each command that gave an output: whether it passed.
    verdicts: HashMap<&'a StepId, bool>,
}

impl<'a> Marks<'a> {
    pub fn of(folder: &RunFolder, plan: &Plan, state: &'a RunState, status: Status) -> Self {
        let artifacts = folder.artifacts();
        let commands = Vec::from_iter(
            plan.nodes().filter(|placed| placed.node.kind == NodeKind::Command).map(|placed| placed.name),
        );
        let has_passed = |log: Digest| Log::parse(&artifacts.read_text(log).ok()?).map(|log| log.has_passed());
        let mut logs = Logs::new();
        let mut verdicts = HashMap::new();
        for (id, step) in state.steps.iter().filter(|(id, step)| step.group.is_none() && commands.contains(&id.node)) {
            let output = step.product(Product::Output);
            logs.extend(step.attempts.iter().filter_map(|attempt| attempt.transcript()).chain(output));
            verdicts.extend(output.and_then(has_passed).map(|verdict| (id, verdict)));
        }
        Self { state, status, logs, verdicts }
    }

    pub fn mark(&self, id: &StepId, step: &StepState) -> Mark {
        match (step.answer().map(|answer| answer.decision), status_of(step, self.status)) {
            (Some(Decision::Approve), _) => Mark::Approved,
            (Some(Decision::Reject), _) => Mark::Rejected,
            (Some(Decision::RequestChanges), _) => Mark::SentBack,
            (None, NodeStatus::Failed | NodeStatus::SoftFailed) => {
                match step.outcome.as_ref().and_then(|outcome| outcome.failure()) {
                    Some(failure) if failure.code == atlas_core::run::FailedCode::HumanRejected => Mark::Rejected,
                    _ => Mark::Failed,
                }
            }
            (None, NodeStatus::Waiting) => Mark::Waiting,
            (None, NodeStatus::Running) => Mark::Running,
            (None, NodeStatus::Withdrawn | NodeStatus::Unfinished) => Mark::Unfinished,
            (None, NodeStatus::Done | NodeStatus::Skipped) => self.mark_of_success(id, step),
        }
    }

    fn mark_of_success(&self, id: &StepId, step: &StepState) -> Mark {
        match self.verdicts.get(id) {
            Some(true) => Mark::Passed,
            Some(false) => Mark::Failed,
            None if step.group.as_ref().is_some_and(|group| group.failed > 0) => Mark::Partial,
            None if step.result().is_some_and(|result| result.degraded) => Mark::Degraded,
            None => Mark::Done,
        }
    }

    /// The commands that ran on the files of a change, and whether each passed.
    pub fn checks_of(&self, change: Change) -> Vec<(String, bool)> {
        let checks = self.state.steps.iter().filter_map(|(id, step)| {
            let workspace = step.start.as_ref()?.workspace.as_ref()?;
            let is_command =
                step.attempts.last().is_some_and(|attempt| attempt.model().is_none()) || self.verdicts.contains_key(id);
            let has_ended = is_command && step.outcome.is_some() && workspace.start == change.result_digest;
            has_ended.then(|| (id.local_node().to_owned(), self.verdicts.get(id) == Some(&true)))
        });
        indexmap::IndexMap::<_, _>::from_iter(checks).into_iter().collect()
    }
}
