//! What a step can read besides its inputs. A result is reused only if all of that is the same too.

use std::collections::BTreeMap;

use super::projection::Supplied;
use super::spec::StepSpec;
use super::work::{ToolLoop, Work};
use crate::digest::Digest;
use crate::run::{Reach, RunState, StepId, Workspace};
use crate::workflow::Product;

/// Hashes of what steps can read on this machine, outside any run.
#[derive(Clone, Debug, Default)]
pub struct Fingerprints {
    /// Of the branches, tags and staged files of each `workdir` that is a git repository.
    pub histories: BTreeMap<String, Digest>,
    /// Of each folder in an agent's `allowed_paths`.
    pub folders: BTreeMap<String, Digest>,
    pub knowledge: Option<Digest>,
}

pub fn reach(spec: &StepSpec, id: &StepId, supplied: &Supplied, run: &RunState, fingerprints: &Fingerprints) -> Reach {
    let mut outside = reach_outside(spec, supplied.workspace.as_ref(), fingerprints).outside;
    if let Some(frozen) = supplied.workspace.as_ref().and_then(|workspace| run.baselines.get(&workspace.workdir)) {
        let included = frozen.included.filter(|_| !spec.copy.settings.include.is_empty());
        outside.extend(included.map(|tree| ("the included files".to_owned(), tree)));
        outside.extend(frozen.surroundings.iter().map(|outer| ("the rest of its repository".to_owned(), outer.tree)));
    }
    Reach {
        outputs: readable_outputs(spec, id, run),
        givens: supplied.readable.iter().filter_map(|(name, input)| Some((name.clone(), input.digest()?))).collect(),
        outside,
    }
}

/// All the reach of a step that has no nodes before it, such as a script's call.
pub fn reach_outside(spec: &StepSpec, workspace: Option<&Workspace>, fingerprints: &Fingerprints) -> Reach {
    let mut outside = BTreeMap::new();
    if let Some(history) = workspace.and_then(|workspace| fingerprints.histories.get(&workspace.workdir)) {
        outside.insert("the git history".to_owned(), *history);
    }
    if let Work::Agent(agent) = &spec.work {
        let folders = agent.allowed_paths.iter().filter_map(|path| fingerprints.folders.get_key_value(path));
        outside.extend(folders.map(|(path, digest)| (path.clone(), *digest)));
    }
    if let Some(knowledge) = fingerprints.knowledge.filter(|_| spec.work.tools().is_some_and(ToolLoop::reads_knowledge))
    {
        outside.insert("the knowledge base".to_owned(), knowledge);
    }
    Reach { outside, ..Reach::default() }
}

/// The newest output of each node that `read_artifact` offers to a step, as they stood when the step began.
pub fn readable_outputs(spec: &StepSpec, id: &StepId, run: &RunState) -> BTreeMap<String, Digest> {
    let Some(tools) = spec.work.tools() else { return BTreeMap::new() };
    let workflow = StepId::ancestors(id).find(|outer| outer.node != id.node);
    let own_place = run.steps.get_index_of(id).unwrap_or(usize::MAX);
    let newest_output = |node: &String| {
        let passes = (1..).map_while(|pass| run.steps.get_full(&StepId::new(workflow.as_ref(), node, pass)));
        let earlier = passes.take_while(|(place, ..)| *place < own_place);
        let output = earlier.filter_map(|(_, _, step)| step.product(Product::Output)).last()?;
        Some((format!("{node}.output"), output))
    };
    tools.readable_nodes.iter().filter_map(newest_output).collect()
}

/// The keys under which an earlier result may stand in for a step, in order of preference.
///
/// Of a step from the first release, nothing says whether what lay outside its run has changed since. A result that was
/// paid for is still taken. A command costs nothing, and runs again.
pub fn reuse_keys(spec: &StepSpec, key: Digest, first_release_key: Option<Digest>, reach: &Reach) -> Vec<Digest> {
    let own = reach.extend_key(key);
    let [_, as_first_released] = reach.keys(first_release_key.unwrap_or(key));
    if spec.work.uses_model() { vec![own, as_first_released] } else { vec![own] }
}
