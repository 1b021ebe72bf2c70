//! Folding calls into the run's totals, and into what it knows of each model.

use atlas_provider_sdk::Setting;
use jiff::Timestamp;

use super::RunState;
use crate::model::ModelRef;
use crate::run::weather::Moment;
use crate::run::{CallEnd, CallStart, StepId, Totals};

impl RunState {
    pub(super) fn start_call(&mut self, id: &StepId, at: Timestamp, start: CallStart) -> Result<(), &'static str> {
        self.change(id, at, |state| state.start_call(at, start.clone()))?;
        self.count(id, |totals| totals.open(&start));
        if let Some(member) = self.team.members.get_mut(&id.node) {
            member.unread.retain(|sequence| !start.mail.contains(sequence));
        }
        Ok(())
    }

    pub(super) fn finish_call(&mut self, id: &StepId, now: Moment, end: CallEnd) -> Result<(), &'static str> {
        let step = self.steps.get(id).ok_or("its step never started")?;
        let start = step.open_call().cloned().ok_or("no call is open")?;
        let failed_before =
            if end.verdict.passing().is_some() { step.passing_failures(&start.model) } else { Vec::new() };
        let weather = self.weather.entry(start.model.clone()).or_default();
        let is_singled_out = weather.note_call(now, step.updated, &end, &failed_before);
        // Only an answer shows that the setting was to blame, and not something else about that one request.
        if end.is_answered() && !step.refused_settings(&start.model).is_empty() {
            let settings = self.refused_settings(id, &start.model);
            self.settings_left_out.entry(id.node.clone()).or_default().insert(start.model.clone(), settings);
        }
        self.count(id, |totals| totals.settle(&start, &end));
        self.leave_batch(id);
        self.change(id, now.at, |state| state.finish_call(now.at, end, is_singled_out)).map(drop)
    }

    /// What a step leaves out of its requests to a model: what it was refused itself, and what its node has learnt.
    pub fn refused_settings(&self, id: &StepId, model: &ModelRef) -> Vec<Setting> {
        let learnt = self.settings_left_out.get(&id.node).and_then(|by_model| by_model.get(model));
        let mut settings = learnt.cloned().unwrap_or_default();
        for own in self.steps.get(id).map(|step| step.refused_settings(model)).unwrap_or_default() {
            if !settings.contains(&own) {
                settings.push(own);
            }
        }
        settings
    }

    /// A call counts towards the run, and towards each step that it is within.
    pub(super) fn count(&mut self, step: &StepId, add: impl Fn(&mut Totals)) {
        add(&mut self.totals);
        for id in step.ancestors() {
            if let Some(group) = self.step_mut(&id).and_then(|step| step.group.as_mut()) {
                add(&mut group.totals);
            }
        }
    }
}
