//! One execution of a workflow: turning what the scheduler says that a step reads into artifacts.

use std::collections::{BTreeMap, HashSet};

use atlas_core::digest::Digest;
use atlas_core::run::{Accepted, FailedCode, InputRole, RunState, StepId};
use atlas_core::schedule::{Absence, Made, Start, Supply};
use atlas_core::step::{Content, HashedText, Input, Log, StepSpec, Work};
use atlas_core::workflow::{Given, NOW, Product, Read, Reference, Target, conform};
use jiff::tz::Offset;

use super::lowered::Graph;
use super::start::{drop_superseded, left_by};
use super::world::{GroupError, World};
use crate::step::Step;

pub struct Frame<'g> {
    pub graph: &'g Graph,
    /// The step that runs it. `None` for the root.
    pub parent: Option<StepId>,
    /// What it starts with, by the names that its nodes consume.
    givens: BTreeMap<String, Input>,
    /// What sent that step round a loop again. The first steps here are shown it.
    feedback: Vec<Input>,
}

/// The inputs that have been held to their schemas. Thousands of items may each pass the same large one.
#[derive(Default)]
pub struct CheckedInputs(HashSet<(String, String, Digest)>);

fn accepted(state: &RunState, step: &StepId) -> Option<Accepted> {
    Some(state.steps.get(step)?.result()?.accepted)
}

impl<'g> Frame<'g> {
    pub fn root(graph: &'g Graph) -> Self {
        let givens = graph.plan.given.iter().map(|(name, given)| {
            let Given { sha256, bytes, original, rows, is_untrusted, .. } = *given;
            let role = if given.imported_from.is_some() { InputRole::Imported } else { InputRole::Current };
            let content =
                if given.summary_only { Content::Summary { sha256, bytes } } else { Content::Artifact(sha256) };
            (name.clone(), Input { role, is_untrusted, original, rows, ..Input::new(Reference::given(name), content) })
        });
        Self { graph, parent: None, givens: givens.collect(), feedback: Vec::new() }
    }

    /// The frame of the workflow that `step` runs, with each input held to its schema.
    pub fn child(
        graph: &'g Graph,
        step: &Step,
        mut inputs: Vec<Input>,
        checked: &mut CheckedInputs,
        world: &impl World,
    ) -> Result<Self, GroupError> {
        let mut givens = BTreeMap::new();
        let declared = &graph.checked.workflow.inputs;
        for (name, reference) in step.spec.work.passed() {
            let Some(input) = inputs.iter().find(|input| input.reference == *reference) else { continue };
            let wants_rows =
                reference.pointer.is_none() && declared.get(name).is_some_and(|schema| schema["type"] == "array");
            let as_rows = input.rows.filter(|_| wants_rows).map(|rows| input.holding(Content::Artifact(rows)));
            let input = as_rows.as_ref().unwrap_or(input);
            let mut given = Input { role: InputRole::Current, left: None, ..input.clone() };
            let identity = input.digest().map(|whole| (step.spec.name.clone(), name.clone(), whole));
            let is_checked = identity.as_ref().is_some_and(|identity| checked.0.contains(identity));
            let schema = declared.get(name).filter(|_| !is_checked);
            if identity.is_none() || reference.pointer.is_some() || schema.is_some() {
                let part = match world.text_of(input) {
                    Err(GroupError::Failure(_)) if input.optional => continue,
                    part => part?,
                };
                if let Some(Err(reason)) = schema.map(|schema| conform(schema, (*part.text).into())) {
                    let reason = format!("`{reference}` does not fit the input `{name}`: {reason}");
                    return Err(GroupError::new(FailedCode::InvalidInput, reason));
                }
                checked.0.extend(identity.filter(|_| !step.spec.is_item(reference)));
                if reference.pointer.is_some() {
                    given = given.holding(Content::Inline(part));
                }
            }
            givens.insert(name.clone(), given);
        }
        for (name, schema) in declared {
            if !givens.contains_key(name)
                && let Some(Ok(text)) = schema.get("default").map(|value| conform(schema, value.clone()))
            {
                givens.insert(name.clone(), Input::new(Reference::given(name), Content::Inline(HashedText::new(text))));
            }
        }
        let is_passed = |input: &Input| step.spec.work.passed().iter().any(|(_, passed)| *passed == input.reference);
        inputs
            .retain(|input| matches!(input.role, InputRole::Feedback | InputRole::OwnLastOutput) && !is_passed(input));
        Ok(Self { graph, parent: Some(step.id.clone()), givens, feedback: inputs })
    }

    /// What `read_artifact` offers in a sub-workflow. The root's are part of each step's spec.
    pub fn readable(&self) -> Vec<(String, Input)> {
        let has_text = |input: &Input| matches!(input.content, Content::Artifact(_) | Content::Inline(_));
        let givens = self.givens.iter().filter(|(_, input)| self.parent.is_some() && has_text(input));
        givens.map(|(name, input)| (name.clone(), input.clone())).collect()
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
            let left = left_by(made.node, &id, made.product, state);
            let content = match digest {
                Some(digest) => Content::Artifact(digest),
                // An agent that failed before it changed anything.
                None if left.is_some() => Content::Inline(HashedText::new("")),
                None => Content::Absent("its step left nothing".to_owned()),
            };
            let is_output = made.product == Product::Output;
            let is_untrusted = is_output && self.graph.yields_untrusted_text(made.node);
            let maker = &self.graph.specs[made.node];
            let is_command = is_output && matches!(maker.work, Work::Command(_)) && maker.for_each.is_none();
            let log = is_command.then(|| if is_test(maker, made.role) { Log::OfTests } else { Log::IfFailed });
            Input { role: made.role, change, left, log, is_untrusted, ..Input::new(reference, content) }
        };
        let reads = checked.wiring.reads[start.node].iter().zip(&start.supplies).map(|(read, supply)| {
            let reference = read.reference.clone();
            let name = read.reference.target.to_string();
            let input = match (supply, self.givens.get(&name)) {
                (Supply::Made(made), _) => of_step(reference, made),
                (_, Some(given)) => Input { reference, ..given.clone() },
                (Supply::Absent(absence), None) => {
                    Input::new(reference, Content::Absent(explain(&read.reference.target, *absence)))
                }
                (Supply::Outside, None) if name == NOW => Input::new(reference, self.start_time(state)),
                (Supply::Outside, None) => Input::new(reference, self.collected(start.node, &name, state)),
            };
            Input { optional: read.optional, ..input }
        });
        let mut inputs: Vec<Input> = reads.collect();
        drop_superseded(self.graph, state, &mut inputs);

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

    /// In the local time of whoever started the run, as `2026-03-14T07:00:00+01:00`.
    fn start_time(&self, state: &RunState) -> Content {
        let offset = self.graph.plan.origin.utc_offset_s.and_then(|seconds| Offset::from_seconds(seconds).ok());
        Content::Inline(HashedText::new(format!(
            "{:.0}",
            self.graph.plan.origin.now.unwrap_or(state.started).display_with_offset(offset.unwrap_or(Offset::UTC))
        )))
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

/// Whether a command tests code, or sent work back. What another prints may be data that a later step needs whole.
fn is_test(spec: &StepSpec, role: InputRole) -> bool {
    !spec.copy.sources.is_empty() || spec.work.is_baseline() || role == InputRole::Feedback
}

/// What a step that is no group is given of its inputs. A command gets an attached document as the file that it was.
pub fn shown(spec: &StepSpec, reads: &[Read], mut inputs: Vec<Input>) -> Vec<Input> {
    for input in
        inputs.iter_mut().filter(|input| matches!(spec.work, Work::Command(_)) && input.reference.pointer.is_none())
    {
        if let Some((sha256, bytes)) = input.original {
            input.content = Content::Summary { sha256, bytes };
        }
    }
    for in_copy in reads.iter().filter(|read| read.is_workdir && !read.is_shown) {
        inputs.retain(|input| input.reference != in_copy.reference);
    }
    inputs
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
