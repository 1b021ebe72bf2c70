//! One execution of a workflow: turning what the scheduler says that a step reads into artifacts.

use std::collections::BTreeMap;

use atlas_core::run::{Accepted, FailedCode, InputRole, RunState, StepId, Workspace};
use atlas_core::workflow::{Given, ITEM, Node, Product, Reference, TASK, Target, conform};

use super::Graph;
use super::items::text_of;
use super::schedule::{Absence, Made, Start, Supply};
use super::walk::{Unmet, World};
use crate::step::{Content, Input, Supplied};

pub struct Frame<'g> {
    pub graph: &'g Graph,
    /// The step that runs it. `None` for the root.
    pub parent: Option<StepId>,
    /// What it starts with, by the names that its nodes consume.
    givens: BTreeMap<String, Input>,
    /// What sent that step round a loop again. The first steps here are shown it.
    feedback: Vec<Input>,
}

pub fn is_item(node: &Node, reference: &Reference) -> bool {
    node.for_each.is_some() && matches!(&reference.target, Target::Given(name) if name == ITEM)
}

/// All that a `workflow` node passes in: its `with`, and the task and its item unless `with` replaces them.
pub fn passed(node: &Node) -> impl Iterator<Item = (String, Reference)> {
    let implied =
        [TASK].into_iter().chain(node.for_each.as_ref().map(|_| ITEM)).filter(|name| !node.with.contains_key(*name));
    node.with.clone().into_iter().chain(implied.map(|name| (name.to_owned(), Reference::given(name))))
}

fn accepted(state: &RunState, step: &StepId) -> Option<Accepted> {
    Some(state.steps.get(step)?.result()?.accepted)
}

impl<'g> Frame<'g> {
    pub fn root(graph: &'g Graph) -> Self {
        let givens = graph.plan.given.iter().map(|(name, given)| {
            let Given { sha256, bytes, .. } = *given;
            let role = if given.imported_from.is_some() { InputRole::Imported } else { InputRole::Current };
            let content =
                if given.summary_only { Content::Summary { sha256, bytes } } else { Content::Artifact(sha256) };
            (name.clone(), Input { role, ..Input::new(Reference::given(name), content) })
        });
        Self { graph, parent: None, givens: givens.collect(), feedback: Vec::new() }
    }

    /// The frame of the workflow that `node` runs as `step`, with each input held to its schema.
    pub fn child(
        graph: &'g Graph,
        step: &StepId,
        node: &Node,
        mut inputs: Vec<Input>,
        world: &impl World,
    ) -> Result<Self, Unmet> {
        let mut givens = BTreeMap::new();
        let declared = &graph.checked.workflow.inputs;
        for (name, reference) in passed(node) {
            let Some(input) = inputs.iter().find(|input| input.reference == reference) else { continue };
            let mut given = Input { role: InputRole::Current, ..input.clone() };
            if matches!(input.content, Content::Absent(_))
                || reference.pointer.is_some()
                || declared.contains_key(&name)
            {
                let (text, is_untrusted) = match text_of(input, world) {
                    Err(Unmet::Failure(_)) if input.optional => continue,
                    text => text?,
                };
                let unfit = |reason| {
                    Unmet::new(
                        FailedCode::InvalidInput,
                        format!("`{reference}` does not fit the input `{name}`: {reason}"),
                    )
                };
                declared.get(&name).map(|schema| conform(schema, text.as_str().into())).transpose().map_err(unfit)?;
                if reference.pointer.is_some() {
                    (given.content, given.is_untrusted) = (Content::Inline(text.into()), is_untrusted);
                }
            }
            givens.insert(name, given);
        }
        for (name, schema) in declared {
            let default = schema.get("default").and_then(|value| conform(schema, value.clone()).ok());
            default.into_iter().for_each(|text| {
                _ = givens
                    .entry(name.clone())
                    .or_insert(Input::new(Reference::given(name), Content::Inline(text.into())))
            });
        }
        inputs.retain(|input| {
            matches!(input.role, InputRole::Feedback | InputRole::OwnLastOutput)
                && !node.with.values().any(|passed| *passed == input.reference)
        });
        Ok(Self { graph, parent: Some(step.clone()), givens, feedback: inputs })
    }

    pub fn step_id(&self, node: usize, pass: u32) -> StepId {
        StepId::new(self.parent.as_ref(), &self.graph.checked.workflow.nodes[node].id, pass)
    }

    /// One for each of the node's reads, then any feedback.
    pub fn inputs(&self, start: &Start, state: &RunState) -> Vec<Input> {
        let Graph { checked, .. } = self.graph;
        let of_step = |reference: Reference, made: &Made| {
            let id = self.step_id(made.node, made.pass);
            let digest = state.steps.get(&id).and_then(|step| step.product(made.product));
            let change = (made.product == Product::Diff).then(|| Some(*accepted(state, &id)?.change?)).flatten();
            let content = digest.map_or_else(|| Content::Absent("its step left nothing".to_owned()), Content::Artifact);
            Input { role: made.role, change, ..Input::new(reference, content) }
        };
        let reads = checked.wiring.reads[start.node].iter().zip(&start.supplies).map(|(read, supply)| {
            let (reference, name) = (read.reference.clone(), read.reference.target.to_string());
            let input = match (supply, self.givens.get(&name)) {
                (Supply::Made(made), _) => of_step(reference, made),
                (_, Some(given)) => Input { reference, ..given.clone() },
                (Supply::Absent(absence), None) => {
                    Input::new(reference, Content::Absent(explain(&read.reference.target, *absence)))
                }
                (Supply::Outside, None) => Input::new(reference, self.collected(start.node, &name, state)),
            };
            Input { optional: read.optional, ..input }
        });
        let mut inputs: Vec<Input> = reads.collect();

        // What the head also asked for by name is shown once, as feedback.
        for made in &start.feedback {
            let reference = Reference::product(&checked.workflow.nodes[made.node].id, made.product);
            match inputs.iter_mut().find(|input| input.reference == reference) {
                Some(input) if input.role == InputRole::Earlier => input.role = made.role,
                Some(_) => {}
                None => inputs.push(of_step(reference, made)),
            }
        }
        if start.pass == 1
            && checked.topology.forward_into(start.node).any(|link| checked.topology.links[link].from.is_none())
        {
            inputs.extend_from_slice(&self.feedback);
        }
        inputs
    }

    /// The newest file of that name from the nearest agent upstream. Those have all settled, so timing plays no part.
    fn collected(&self, reader: usize, name: &str, state: &RunState) -> Content {
        let found = self.graph.collectors(reader, name).find_map(|agent| {
            let passes = (1..).map(|pass| self.step_id(agent, pass)).take_while(|step| state.steps.contains_key(step));
            passes.filter_map(|step| accepted(state, &step)).last()?.collected.get(name).copied()
        });
        found.map_or_else(|| Content::Absent("it was not given to this run".to_owned()), Content::Artifact)
    }
}

/// A later pass of an agent goes on from its own last result, and a command from the result whose diff it reads.
pub fn supplied(graph: &Graph, node: &Node, step: &StepId, inputs: Vec<Input>, state: &RunState) -> Supplied {
    let workspace = || {
        let (workdir, change) = match &node.workdir_from {
            Some(coder) => {
                let diff = inputs.iter().find(|input| input.reference == Reference::product(coder, Product::Diff))?;
                (&graph.specs[*graph.checked.topology.index_of.get(coder)?].node.workdir, Some(diff.change?))
            }
            None if node.makes_diff() => (
                &node.workdir,
                (1..step.pass).rev().find_map(|pass| Some(*accepted(state, &step.with_pass(pass))?.change?)),
            ),
            None => (&node.workdir, None),
        };
        let frozen = state.baselines.get(workdir.as_ref()?)?;
        let (baseline, dependencies) = (frozen.tree, (!node.is_agent()).then_some(frozen.dependencies_digest));
        Some(Workspace {
            workdir: workdir.clone()?,
            baseline,
            dependencies,
            start: change.map_or(baseline, |change| change.result_digest),
        })
    };
    Supplied { workspace: workspace(), inputs }
}

fn explain(target: &Target, absence: Absence) -> String {
    let (Target::Node { id, .. } | Target::Given(id)) = target;
    match absence {
        Absence::Skipped => format!("{id} was skipped"),
        Absence::Failed => format!("{id} failed"),
        Absence::Succeeded if matches!(target, Target::Node { product: Product::Changes, .. }) => {
            format!("{id} asked for no changes")
        }
        Absence::Succeeded => format!("{id} did not fail"),
        Absence::SentBack => format!("{id} asked for changes"),
        Absence::NotYetRun => format!("{id} has not produced it yet"),
    }
}
