//! Diffs at one gate that change the same file, so that only one of them can be approved.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use atlas_core::run::{Change, InputRecord, RunState};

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
    pub fn among(inputs: &[InputRecord], state: &RunState, artifacts: &Artifacts) -> Stored<Self> {
        let diffs = inputs.iter().filter_map(|input| {
            let name = input.name.strip_suffix(".diff").unwrap_or(&input.name).to_owned();
            Some(Rival { name, input: input.name.clone(), change: *input.change.as_deref()? })
        });
        let mut diffs = Vec::from_iter(diffs);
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

fn files_of(change: Change, state: &RunState, artifacts: &Artifacts) -> Stored<BTreeSet<PathBuf>> {
    let is_made_here = |result: atlas_core::run::StepResult| result.accepted.change.as_deref() == Some(&change);
    let workdir = state.steps.values().find_map(|step| {
        let workspace = step.start.as_ref()?.workspace.as_ref()?;
        step.result().is_some_and(is_made_here).then_some(workspace.workdir.as_str())
    });
    let baseline = Tree::load(artifacts, change.baseline_digest)?;
    let result = Tree::load(artifacts, change.result_digest)?;
    let folder = Path::new(workdir.unwrap_or_default());
    Ok(baseline.differences(&result).iter().map(|difference| folder.join(difference.path)).collect())
}
