//! How each step went, as a person would put it. To the engine a failing test or a rejection that an edge takes is a success.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::run::{Change, Decision, FailedCode, RunState, Status, StepId, StepState};
use atlas_core::workflow::{NodeKind, Plan, Product};

use super::status::{NodeStatus, status_of};
use crate::graph::losers;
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
    /// The commands whose last run failed, though the run went on. Those that tested a rival which then lost are left out.
    pub failing_commands: Vec<&'a StepId>,
    /// For a step that is made of others: the worst thing left standing within it.
    blemishes: HashMap<StepId, (Mark, &'a StepId)>,
}

impl<'a> Marks<'a> {
    pub fn of(folder: &RunFolder, plan: &Plan, state: &'a RunState, status: Status) -> Self {
        let artifacts = folder.artifacts();
        let commands = Vec::from_iter(
            plan.nodes().filter(|placed| placed.node.kind == NodeKind::Command).map(|placed| placed.name),
        );
        let is_baseline = |id: &StepId| plan.node(&id.node).is_some_and(|node| node.baseline_of.is_some());
        let has_passed = |log: Digest| Log::parse(&artifacts.read_text(log).ok()?).map(|log| log.has_passed());
        let mut logs = Logs::new();
        let mut verdicts = HashMap::new();
        for (id, step) in state.steps.iter().filter(|(id, step)| step.group.is_none() && commands.contains(&id.node)) {
            let output = step.product(Product::Output);
            logs.extend(step.attempts.iter().filter_map(|attempt| attempt.transcript()).chain(output));
            // How the tests stood before any change is no blemish on it.
            verdicts.extend(output.filter(|_| !is_baseline(id)).and_then(has_passed).map(|verdict| (id, verdict)));
        }
        let mut marks = Self { state, status, logs, verdicts, failing_commands: Vec::new(), blemishes: HashMap::new() };
        marks.find_blemishes();
        marks
    }

    fn find_blemishes(&mut self) {
        let state = self.state;
        let losers = Vec::from_iter(losers(state, |_| true).into_iter().map(|change| change.result_digest));
        let has_later_pass = |id: StepId| id.item.is_none() && state.steps.contains_key(&id.with_pass(id.pass + 1));
        for (id, step) in state.steps.iter().filter(|(_, step)| step.group.is_none()) {
            let mark = self.mark(id, step);
            if mark > Mark::Rejected && mark != Mark::Degraded {
                continue;
            }
            let files = step.start.as_ref().and_then(|start| start.workspace.as_ref());
            if files.is_some_and(|files| losers.contains(&files.start))
                || id.ancestors().chain([id.clone()]).any(has_later_pass)
            {
                continue;
            }
            self.failing_commands.extend((self.verdicts.get(id) == Some(&false)).then_some(id));
            // A failure that `on_error` bore spoils only a part, and so does any one item of a list.
            let mut mark = if mark == Mark::Failed && step.result().is_none() { Mark::Partial } else { mark };
            for whole in id.ancestors() {
                if state.group(&whole).is_some_and(|group| group.items.is_some()) {
                    mark = mark.max(Mark::Partial);
                }
                self.blemishes.entry(whole).and_modify(|worst| *worst = (mark, id).min(*worst)).or_insert((mark, id));
            }
        }
    }

    /// The step that a sub-workflow has its mark from, if it ran to its end but its work was failed or rejected.
    pub fn spoiler_of(&self, id: &StepId) -> Option<&'a StepId> {
        self.blemishes.get(id).filter(|(mark, _)| *mark <= Mark::Rejected).map(|(_, spoiler)| *spoiler)
    }

    pub fn mark(&self, id: &StepId, step: &StepState) -> Mark {
        match (step.answer().map(|answer| answer.decision), status_of(step, self.status)) {
            (Some(Decision::Approve), _) => Mark::Approved,
            (Some(Decision::Reject), _) => Mark::Rejected,
            (Some(Decision::RequestChanges), _) => Mark::SentBack,
            (None, NodeStatus::Failed | NodeStatus::SoftFailed) => {
                match step.outcome.as_ref().and_then(|outcome| outcome.failure()) {
                    Some(failure) if failure.code == FailedCode::HumanRejected => Mark::Rejected,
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
            None => self.blemishes.get(id).map_or(Mark::Done, |(mark, _)| *mark),
        }
    }

    /// What a step last printed, if it is a command.
    pub fn log_of(&self, step: &StepState) -> Option<Digest> {
        let printed = step.product(Product::Output).or_else(|| step.attempts.last()?.transcript());
        printed.filter(|digest| self.logs.contains(digest))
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
