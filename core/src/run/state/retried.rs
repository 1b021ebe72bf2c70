//! Folding a retry into a run's state.

use std::sync::Arc;

use std::collections::BTreeSet;

use super::RunState;
use crate::run::{Outcome, Retry, StepId, StepState};

impl RunState {
    pub(super) fn retry(&mut self, retry: Retry) -> Result<(), &'static str> {
        let Retry { steps, groups, restarted, cap, patience_s } = retry;
        let is_so = |id: &StepId, is_right: fn(&StepState) -> bool| self.step(id).is_some_and(is_right);
        let reopened: BTreeSet<usize> =
            steps.iter().chain(&groups).filter_map(|id| self.steps.get_index_of(id)).collect();
        let is_sound = reopened.len() == steps.len() + groups.len()
            && steps.iter().all(|id| is_so(id, |step| step.outcome.as_ref().and_then(Outcome::failure).is_some()))
            && groups.iter().all(|id| is_so(id, |step| step.group.is_some() && step.result().is_some()))
            && restarted.iter().all(|id| is_so(id, |step| step.gate.is_none() && step.result().is_none()));
        if !is_sound {
            return Err("it retries a step that has not failed");
        }
        for id in steps.iter().chain(&groups) {
            self.reopen(id);
        }
        for id in restarted {
            self.steps.entry(id).and_modify(|step| Arc::make_mut(step).start = None);
        }
        self.finish_order.retain(|index| !reopened.contains(index));
        self.forget_steps_never_begun();
        for step in self.steps.values_mut().filter(|step| step.outcome.is_none()).map(Arc::make_mut) {
            step.forgiven = step.attempts.len() - usize::from(step.open_attempt().is_some());
            step.tool_uses.iter_mut().for_each(|used| used.is_forgiven = true);
            step.group.iter_mut().for_each(|group| group.began_after = self.running_time);
        }
        self.weather.values_mut().for_each(|weather| weather.spell = None);
        // A script says them all again as it is replayed, and may now end otherwise.
        self.notes.clear();
        let is_fatal = |index: &&usize| matches!(self.steps[**index].outcome, Some(Outcome::Failed { .. }));
        self.first_fatal = self.finish_order.iter().find(is_fatal).copied();
        self.retried_after = Some(self.running_time);
        self.cap = cap.or(self.cap);
        self.patience_s = patience_s.or(self.patience_s);
        self.ending = None;
        Ok(())
    }

    fn reopen(&mut self, id: &StepId) {
        let outcome = self.step_mut(id).and_then(|step| step.outcome.take());
        if let Some(list) = id.item.and_then(|_| self.step_mut(&id.parent()?)?.group.as_mut()) {
            let has_failed = outcome.as_ref().and_then(Outcome::failure).is_some();
            let count = if has_failed { &mut list.failed } else { &mut list.succeeded };
            *count = count.saturating_sub(1);
        }
        if let Some(member) = self.team.members.get_mut(&id.node) {
            member.turns_ended = member.turns_ended.min(id.pass.saturating_sub(1));
        }
    }

    /// A step that failed before it could begin leaves nothing.
    fn forget_steps_never_begun(&mut self) {
        let is_kept = |step: &StepState| !step.is_reset() || !step.attempts.is_empty();
        let forgotten: Vec<usize> = (0..self.steps.len()).filter(|&index| !is_kept(&self.steps[index])).collect();
        let moved = |index: usize| index - forgotten.partition_point(|&gone| gone < index);
        for index in self.finish_order.iter_mut().chain(&mut self.answered_gates).chain(self.gates.values_mut()) {
            *index = moved(*index);
        }
        self.open_attempts = self.open_attempts.iter().copied().map(moved).collect();
        self.steps.retain(|_, step| is_kept(step));
    }
}
