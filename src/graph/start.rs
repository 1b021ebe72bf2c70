//! Which files an agent or command starts with.

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId, StepState, Workspace};
use atlas_core::step::{Content, Input, LeftFiles, StepSpec};
use atlas_core::workflow::Product;

use super::lowered::Graph;

/// The files as an agent's step left them: its result, or with `Product::PartialDiff` what it had when it failed.
pub fn left_by(node: usize, id: &StepId, product: Product, state: &RunState) -> Option<LeftFiles> {
    let (place, _, step) = state.steps.get_full(id)?;
    let tree = match product {
        Product::Diff => step.result()?.accepted.change?.result_digest,
        Product::PartialDiff => unfinished_tree(step)?,
        _ => return None,
    };
    Some(LeftFiles { node, place, tree, is_finished: product == Product::Diff })
}

fn unfinished_tree(step: &StepState) -> Option<Digest> {
    let untouched = || Some(step.start.as_ref()?.workspace.as_ref()?.start);
    step.unfinished_edits().map(|edits| edits.tree).or_else(untouched)
}

/// Whether the step at `place` began from these files, or from what other agents had made of them.
pub fn descends_from(state: &RunState, mut place: usize, tree: Digest) -> bool {
    let began_with = |step: &StepState| Some(step.start.as_ref()?.workspace.as_ref()?.start);
    let ended_with = |step: &StepState| {
        let result = step.result().and_then(|result| Some(result.accepted.change?.result_digest));
        result.or_else(|| step.unfinished_edits().map(|edits| edits.tree))
    };
    while let Some((id, step)) = state.steps.get_index(place) {
        // A list's items all begin alike.
        let Some(start) = began_with(step).or_else(|| began_with(state.step(&id.with_item(0))?)) else { break };
        if start == tree {
            return true;
        }
        match (0..place).find(|&earlier| ended_with(&state.steps[earlier]) == Some(start)) {
            Some(earlier) => place = earlier,
            None => return false,
        }
    }
    true
}

/// Whether `newer` takes the place of `older`: it was built on it, or is a later pass of what `older` was built on.
fn supersedes(graph: &Graph, state: &RunState, newer: &LeftFiles, older: &LeftFiles) -> bool {
    let [newer_spec, older_spec] = [newer, older].map(|files| &graph.specs[files.node]);
    let is_later_pass = newer.node == older.node || older_spec.copy.forebears.contains(&newer_spec.id);
    let is_heir =
        || newer_spec.copy.forebears.contains(&older_spec.id) && descends_from(state, newer.place, older.tree);
    newer.place > older.place && (is_later_pass || is_heir())
}

/// An optional diff is absent where another input holds later work of the same line. A gate then shows one change, and not two rivals.
pub fn drop_superseded(graph: &Graph, state: &RunState, inputs: &mut [Input]) {
    let results = Vec::from_iter(inputs.iter().filter_map(|input| Some((input.left?, input.reference.clone()))));
    for input in inputs.iter_mut().filter(|input| input.optional) {
        let newer =
            results.iter().filter(|(other, _)| input.left.is_some_and(|own| supersedes(graph, state, other, &own)));
        if let Some((_, name)) = newer.max_by_key(|(other, _)| other.place) {
            input.content = Content::Absent(format!("{name} is the later state of that work"));
            input.change = None;
            input.left = None;
        }
    }
}

/// For a pass as a whole. `None` if it has no folder, or none of its sources has left anything.
pub fn workspace(graph: &Graph, node: usize, pass: &StepId, inputs: &[Input], state: &RunState) -> Option<Workspace> {
    let spec = &graph.specs[node];
    let workdir = spec.copy.workdir.as_ref()?;
    let frozen = state.baselines.get(workdir)?;
    let reads = graph.checked.wiring.reads[node].iter().zip(inputs);
    let sources = reads.filter(|(read, _)| read.is_workdir).filter_map(|(_, input)| input.left);
    let source = sources.max_by_key(|files| files.is_finished);
    let own = own_line(graph, node, pass, state);
    let start = [source, own].into_iter().flatten().max_by_key(|files| files.place);
    if start.is_none() && !spec.copy.sources.is_empty() {
        return None;
    }
    Some(Workspace {
        workdir: workdir.clone(),
        baseline: frozen.tree,
        dependencies: (!spec.work.is_agent()).then_some(frozen.dependencies_digest),
        start: start.map_or(frozen.tree, |files| files.tree),
    })
}

/// Where an agent's earlier passes have got to: its own newest files, or what later agents made of them, if they made one thing.
fn own_line(graph: &Graph, node: usize, pass: &StepId, state: &RunState) -> Option<LeftFiles> {
    let spec = &graph.specs[node];
    if !spec.work.makes_diff() || pass.pass == 1 || has_rival_items(spec) {
        return None;
    }
    let own_place = state.steps.get_index_of(pass).unwrap_or(usize::MAX);
    let parent = pass.parent();
    let newest = |node: usize, products: &[Product]| {
        let passes = (1..).map(|pass| StepId::new(parent.as_ref(), &graph.specs[node].id, pass));
        let earlier = passes.take_while(|id| state.steps.get_index_of(id).is_some_and(|place| place < own_place));
        earlier.filter_map(|id| products.iter().find_map(|product| left_by(node, &id, *product, state))).last()
    };
    let own = newest(node, &[Product::Diff, Product::PartialDiff])?;
    let heirs = (0..graph.specs.len()).filter(|&heir| graph.specs[heir].copy.forebears.contains(&spec.id));
    let later =
        Vec::from_iter(heirs.filter_map(|heir| newest(heir, &[Product::Diff])).filter(|files| files.place > own.place));
    let tips =
        Vec::from_iter(later.iter().filter(|files| !later.iter().any(|other| supersedes(graph, state, other, files))));
    Some(if let [only] = tips[..] { *only } else { own })
}

fn has_rival_items(spec: &StepSpec) -> bool {
    spec.for_each.is_some() && !spec.copy.must_merge
}

/// Items all start alike, unless they are never merged. Then each goes on from its own last result.
pub fn workspace_of_item(spec: &StepSpec, item: &StepId, shared: &Workspace, state: &RunState) -> Workspace {
    let earlier_passes = (1..item.pass).rev().filter(|_| spec.work.makes_diff() && has_rival_items(spec));
    let mut changes = earlier_passes.filter_map(|pass| state.step(&item.with_pass(pass))?.result()?.accepted.change);
    Workspace { start: changes.next().map_or(shared.start, |change| change.result_digest), ..shared.clone() }
}
