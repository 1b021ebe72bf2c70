//! The results of earlier runs that a new run may take for free.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::{Mutex, PoisonError};

use atlas_core::digest::Digest;
use atlas_core::model::search_model;
use atlas_core::run::{Edits, Outcome, RunId, RunState, StepId, StepResult, StepStart, StepState, ToolUse};
use atlas_core::step::{StepSpec, readable_outputs};
use atlas_core::workflow::{Backend, is_within};

use crate::store::{Artifacts, RunFolder};

#[derive(Default)]
pub struct Reusable {
    by_key: HashMap<Digest, Twins>,
    /// What agents that did not finish had done, and where that is stored.
    unfinished: HashMap<Assignment, (Edits, Artifacts)>,
    /// The runs in which a `tool` node's call may have had its effect and left no result, by its key and by its step.
    doubtful_keys: HashMap<Digest, Doubt>,
    doubtful_steps: HashMap<StepId, Doubt>,
}

#[derive(Clone)]
pub struct Doubt {
    pub run: RunId,
    /// That run failed for it. One that was only interrupted has told nobody.
    pub was_reported: bool,
}

/// A step, what it was told and the files that it began with. Edits are worth going on from even with another model or a new commit.
#[derive(PartialEq, Eq, Hash)]
struct Assignment {
    step: StepId,
    projection: Digest,
    files: Option<Digest>,
}

impl Assignment {
    fn of(step: &StepId, start: &StepStart) -> Self {
        Self {
            step: step.clone(),
            projection: start.projection,
            files: start.workspace.as_ref().map(|files| files.start),
        }
    }
}

/// The steps that had one key, in order of id. Each result is given out once, so that samples stay distinct.
#[derive(Default)]
struct Twins {
    places: HashMap<StepId, usize>,
    /// `None` for a step that failed.
    results: Vec<Option<Kept>>,
    taken: Mutex<Taken>,
}

#[derive(Clone)]
pub struct Kept {
    pub result: StepResult,
    /// Where its output is stored.
    pub artifacts: Artifacts,
    /// Its place in the order in which its run's steps finished.
    pub rank: usize,
}

#[derive(Default)]
struct Taken {
    places: BTreeSet<usize>,
    /// A step that asks again gets the same.
    by_step: HashMap<StepId, usize>,
    /// Nothing before this place is left.
    spent_to: usize,
}

impl Reusable {
    /// Offers a run's results, except those of some nodes and people's answers. A result that was added earlier wins.
    ///
    /// `spec_of` finds a node of that run. The first release did not record the outputs that a step could read, so they
    /// are worked out from its ledger.
    pub fn add<'a>(
        &mut self,
        folder: &RunFolder,
        state: &RunState,
        spec_of: impl Fn(&str) -> Option<&'a StepSpec>,
        except: &BTreeSet<&String>,
    ) {
        let is_offered = |(id, step): &(&StepId, &Arc<StepState>)| step.gate.is_none() && !is_named(id, except);
        let key_of = |id: &StepId, start: &StepStart| {
            let mut reach = start.reach.clone();
            if let Some(spec) = start.tools.filter(|_| reach.is_empty()).and_then(|_| spec_of(&id.node)) {
                reach.outputs = readable_outputs(spec, id, state);
            }
            reach.extend_key(start.key)
        };
        let offered = state.steps.iter().filter(is_offered);
        let mut steps: Vec<_> =
            offered.filter_map(|(id, step)| Some((key_of(id, step.start.as_ref()?), id, step))).collect();
        steps.sort_unstable_by_key(|(key, id, _)| (*key, *id));
        let ranks: HashMap<&StepId, usize> = state.finished_steps().map(|(id, _)| id).zip(0..).collect();
        // The knowledge base is free to ask again, and may have changed.
        let is_lasting = |result: &StepResult| result.model != Some(search_model(&Backend::Knowledge));
        for (place, (key, id, step)) in
            steps.chunk_by(|one, next| one.0 == next.0).flat_map(|twins| twins.iter().enumerate())
        {
            if let Some((edits, start)) = step.unfinished_edits().zip(step.start.as_ref()) {
                self.unfinished.entry(Assignment::of(id, start)).or_insert_with(|| (edits.clone(), folder.artifacts()));
            }
            let twins = self.by_key.entry(*key).or_default();
            if place == twins.results.len() {
                twins.places.entry((*id).clone()).or_insert(place);
                twins.results.push(None);
            }
            let result = step.result().filter(is_lasting).map(|result| Kept {
                result: StepResult { reused_from: Some(folder.id.clone()), ..result },
                artifacts: folder.artifacts(),
                rank: ranks.get(id).copied().unwrap_or(usize::MAX),
            });
            twins.results[place] = twins.results[place].take().or(result);
        }
    }

    /// Notes a run's calls that may have had their effect and left no result. One that was added earlier wins.
    pub fn add_doubts<'a>(&mut self, folder: &RunFolder, steps: impl Iterator<Item = (&'a StepId, &'a StepState)>) {
        for (id, step) in steps {
            let Some(start) = &step.start else { continue };
            let doubt = Doubt { run: folder.id.clone(), was_reported: has_failed_in_doubt(step) };
            self.doubtful_keys.entry(start.reach.extend_key(start.key)).or_insert_with(|| doubt.clone());
            self.doubtful_steps.entry(id.clone()).or_insert(doubt);
        }
    }

    /// Withdraws what an earlier writer of the new run has taken.
    pub fn without_those_in(self, state: &RunState) -> Self {
        let is_reused = |step: &StepState| step.result().is_some_and(|result| result.reused_from.is_some());
        for (id, step) in state.finished_steps().filter(|(_, step)| is_reused(step)) {
            if let Some(start) = &step.start {
                self.take(&start.reach.keys(start.key), id);
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn unfinished(&self, step: &StepId, start: &StepStart) -> Option<&(Edits, Artifacts)> {
        self.unfinished.get(&Assignment::of(step, start))
    }

    pub fn doubt_of_act(&self, start: &StepStart) -> Option<&Doubt> {
        self.doubtful_keys.get(&start.reach.extend_key(start.key))
    }

    pub fn doubt_of_step(&self, step: &StepId) -> Option<&Doubt> {
        self.doubtful_steps.get(step)
    }

    /// A step takes its own earlier result if it has one, so that the order in which twins begin does not matter.
    pub fn take(&self, keys: &[Digest], step: &StepId) -> Option<&Kept> {
        let twins = keys.iter().find_map(|key| self.by_key.get(key))?;
        let mut taken = twins.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&place) = taken.by_step.get(step) {
            return twins.results.get(place)?.as_ref();
        }
        let place = match twins.places.get(step).filter(|place| !taken.places.contains(place)) {
            Some(&own) => own,
            None => {
                let is_left = |place: &usize| twins.results[*place].is_some() && !taken.places.contains(place);
                taken.spent_to = (taken.spent_to..twins.results.len()).find(is_left).unwrap_or(twins.results.len());
                taken.spent_to
            }
        };
        taken.places.insert(place);
        taken.by_step.insert(step.clone(), place);
        twins.results.get(place)?.as_ref()
    }
}

pub fn is_named(step: &StepId, nodes: &BTreeSet<&String>) -> bool {
    nodes.iter().any(|node| is_within(&step.node, node))
}

/// Whether a `tool` node's call may have had its effect, and left no result.
pub fn is_in_doubt(step: &StepState) -> bool {
    let has_called = step.attempts.is_empty() && step.tool_uses.iter().any(ToolUse::may_have_acted);
    step.group.is_none() && step.result().is_none() && (has_failed_in_doubt(step) || has_called)
}

fn has_failed_in_doubt(step: &StepState) -> bool {
    step.outcome.as_ref().and_then(Outcome::failure).is_some_and(|failure| failure.is_final)
}
