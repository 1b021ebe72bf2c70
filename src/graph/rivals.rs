//! Diffs at one gate that change the same file, so that only one of them can be approved.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use atlas_core::run::{Change, InputRecord, RunState, StepId};

use crate::store::{Artifacts, Stored};
use crate::workspace::Tree;

pub struct Rival {
    /// What a decision's `pick` calls it: its node, or the name under which a sub-workflow was given it.
    pub name: String,
    pub input: String,
    pub change: Change,
}

/// Empty unless the person must choose.
pub struct Rivals(pub Vec<Rival>);

impl Rivals {
    /// A diff that has lost at another gate is out of the contest.
    pub fn among(gate: &StepId, inputs: &[InputRecord], state: &RunState, artifacts: &Artifacts) -> Stored<Self> {
        let diffs = inputs.iter().filter_map(|input| {
            let name = input.name.strip_suffix(".diff").unwrap_or(&input.name).to_owned();
            Some(Rival { name, input: input.name.clone(), change: *input.change.as_deref()? })
        });
        let mut diffs = Vec::from_iter(diffs);
        if diffs.len() > 1 {
            let losers = losers(state, |other| other.node != gate.node);
            diffs.retain(|diff| !losers.contains(&diff.change));
        }
        let changes = HashSet::<Change>::from_iter(diffs.iter().map(|diff| diff.change));
        let mut by_file = HashMap::<PathBuf, Vec<Change>>::new();
        for &change in changes.iter().filter(|_| changes.len() > 1) {
            for file in files_of(change, state, artifacts)? {
                by_file.entry(file).or_default().push(change);
            }
        }
        let contested =
            HashSet::<Change>::from_iter(by_file.into_values().filter(|sharers| sharers.len() > 1).flatten());
        diffs.retain(|diff| contested.contains(&diff.change));
        Ok(Self(diffs))
    }

    /// The inputs that lose to `pick`. `None` if that names no rival.
    pub fn beaten_by(&self, pick: &str) -> Option<Vec<String>> {
        let winner = self.0.iter().find(|rival| rival.name == pick)?;
        Some(self.0.iter().filter(|rival| rival.change != winner.change).map(|rival| rival.input.clone()).collect())
    }
}

/// The changes that were passed over, at the gates that count.
pub fn losers(state: &RunState, counts: impl Fn(&StepId) -> bool) -> HashSet<Change> {
    let answered =
        state.gates().filter(|(id, ..)| counts(id)).filter_map(|(_, step, _)| step.start.as_ref().zip(step.answer()));
    let lost = answered
        .flat_map(|(start, answer)| start.inputs.iter().filter(|input| answer.not_picked.contains(&input.name)));
    lost.filter_map(|input| input.change.as_deref().copied()).collect()
}

fn files_of(change: Change, state: &RunState, artifacts: &Artifacts) -> Stored<BTreeSet<PathBuf>> {
    let is_made_here = |result: atlas_core::run::StepResult| result.accepted.change.as_deref() == Some(&change);
    let maker = state.steps.iter().find(|(_, step)| step.result().is_some_and(is_made_here));
    let workdir = maker.and_then(|(id, _)| Some(state.workspace_of(id)?.workdir.as_str()));
    let baseline = Tree::load(artifacts, change.baseline_digest)?;
    let result = Tree::load(artifacts, change.result_digest)?;
    let folder = Path::new(workdir.unwrap_or_default());
    Ok(baseline.differences(&result).iter().map(|difference| folder.join(difference.path)).collect())
}
