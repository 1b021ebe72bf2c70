//! Putting the results of a group's steps together as its own output.

use atlas_core::digest::Digest;
use atlas_core::run::{Accepted, FailedCode, Outcome, RunFailure, StepId};
use atlas_core::schedule::Schedule;
use atlas_core::step::{SearchWork, StepSpec, Work, lossy_text, without_binary_data};
use atlas_core::text::MIB;
use atlas_core::workflow::{Product, QUERIES_MAX};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::frame::Frame;
use super::world::{GroupError, World};
use crate::store::ARRAY_BYTES_MAX;
use crate::workspace::KeptFile;

/// About what an entry takes besides its output.
const ENTRY_BYTES: usize = 64;

/// What a list's output says of its steps, besides their results.
#[derive(Default)]
pub struct Labels {
    /// For each step: the `path` of each of its elements that has one, or its query.
    pub by_step: Vec<Vec<String>>,
    /// A rehearsal runs only the first few steps, and the last of those stands for the rest.
    pub taken: u32,
    pub queries_dropped: usize,
    /// Of a sample: each step's index in the whole list.
    pub picked: Option<Vec<u32>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    index: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Labels {
    pub fn index_at(&self, place: u32) -> u32 {
        self.picked.as_ref().map_or(place, |picked| picked[place as usize])
    }

    fn outcome(&self, step: &StepId, place: u32, world: &impl World) -> Option<Outcome> {
        world.outcome(&step.with_item(self.index_at(place.min(self.taken - 1))))
    }

    pub fn gather_array(
        &self,
        spec: &StepSpec,
        step: &StepId,
        output_bytes: usize,
        world: &mut impl World,
    ) -> Result<Accepted, GroupError> {
        let is_batched = spec.for_each.as_ref().is_some_and(|each| each.batch > 1);
        let mut array = Vec::with_capacity((output_bytes + ENTRY_BYTES * self.by_step.len()).min(ARRAY_BYTES_MAX));
        array.push(b'[');
        let mut failed = 0;
        for (index, labels) in (0..).zip(&self.by_step) {
            let outcome = self.outcome(step, index, world);
            let output = product_of(outcome.as_ref(), Product::Output);
            let failure = outcome.as_ref().and_then(Outcome::failure);
            failed += usize::from(failure.is_some());
            let entry = Entry {
                index: self.index_at(index),
                path: labels.first().filter(|_| !is_batched),
                paths: (is_batched && !labels.is_empty()).then_some(labels),
                output: output.map(|digest| embed(digest, spec.gives_json(), world)).transpose()?,
                diff: product_of(outcome.as_ref(), Product::Diff)
                    .map(|diff| world.read(diff))
                    .transpose()?
                    .map(readable_diff),
                error: failure.map(|failure| format!("{}: {}", failure.code, failure.reason)),
            };
            array.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
            let _ = serde_json::to_writer(&mut array, &entry);
            check_size(array.len()).map_err(GroupError::Failure)?;
        }
        array.extend_from_slice(if self.by_step.is_empty() { b"]" } else { b"\n]" });
        let mut notes = Vec::new();
        if failed > 0 {
            notes.push(format!("{failed} of {} items failed, which max_failures allows", self.by_step.len()));
        }
        if self.by_step.is_empty() {
            notes.push("it had no items".to_owned());
        }
        let keeps_files = matches!(&spec.work, Work::Command(command) if !command.outputs.is_empty());
        let files = keeps_files.then(|| self.gather_files(step, world)).transpose()?;
        Ok(Accepted { output: world.put(array)?, notes, files: files.map(Box::new), ..Accepted::default() })
    }

    /// Each item's kept files, in a folder that is named by its index.
    fn gather_files(&self, step: &StepId, world: &mut impl World) -> Result<Digest, GroupError> {
        let mut all = Vec::new();
        for place in 0..self.by_step.len() as u32 {
            let Some(list) = product_of(self.outcome(step, place, world).as_ref(), Product::Files) else { continue };
            let own: Vec<KeptFile> = serde_json::from_slice(&world.read(list)?).unwrap_or_default();
            let index = self.index_at(place);
            all.extend(own.into_iter().map(|file| KeptFile { path: format!("{index}/{}", file.path), ..file }));
        }
        let list = serde_json::to_vec(&all).unwrap_or_default();
        check_size(list.len()).map_err(GroupError::Failure)?;
        Ok(world.put(list)?)
    }

    pub fn gather_results(
        &self,
        search: &SearchWork,
        step: &StepId,
        world: &mut impl World,
    ) -> Result<Accepted, GroupError> {
        let mut results = Vec::<Value>::new();
        for index in 0..self.by_step.len() as u32 {
            if let Some(found) = product_of(self.outcome(step, index, world).as_ref(), Product::Output) {
                results.extend(serde_json::from_slice::<Vec<Value>>(&world.read(found)?).unwrap_or_default());
            }
        }
        let output = json!({
            "backend": search.backend,
            "queries": self.by_step.concat(),
            "truncated_queries": self.queries_dropped,
            "results": results,
        });
        let mut notes = Vec::new();
        if self.by_step.is_empty() {
            notes.push("it had no queries".to_owned());
        }
        if self.queries_dropped > 0 {
            notes.push(format!(
                "only the first {QUERIES_MAX} queries were searched, and {} were not",
                self.queries_dropped
            ));
        }
        Ok(Accepted { output: world.put(output.to_string().into_bytes())?, notes, ..Accepted::default() })
    }
}

fn readable_diff(diff: Vec<u8>) -> String {
    without_binary_data(&lossy_text(diff)).into_owned()
}

fn product_of(outcome: Option<&Outcome>, product: Product) -> Option<Digest> {
    if let Outcome::Succeeded(result) = outcome? { result.accepted.product(product) } else { None }
}

/// `{<ending node>: output}`.
pub fn ending_outputs(
    frame: &Frame<'_>,
    schedule: &Schedule<'_>,
    world: &mut impl World,
) -> Result<Accepted, GroupError> {
    let mut outputs = IndexMap::new();
    for (node, pass) in schedule.last_steps().unwrap_or_default() {
        let spec = &frame.graph.specs[node];
        let output = world.with_state(|state| state.steps.get(&frame.step_id(node, pass))?.product(Product::Output));
        if let Some(digest) = output {
            let embedded = match embed(digest, spec.gives_json() || spec.is_group(), world) {
                Err(GroupError::Failure(_)) if matches!(spec.work, Work::Script | Work::Tool(_)) => {
                    embed(digest, false, world)
                }
                embedded => embedded,
            };
            outputs.insert(&spec.id, embedded?);
        }
    }
    let output = serde_json::to_vec(&outputs).unwrap_or_default();
    check_size(output.len()).map_err(GroupError::Failure)?;
    Ok(Accepted { output: world.put(output)?, ..Accepted::default() })
}

/// An artifact as a JSON value: itself if it is JSON, and otherwise a string.
fn embed(digest: Digest, is_json: bool, world: &impl World) -> Result<Box<RawValue>, GroupError> {
    let text = lossy_text(world.read(digest)?);
    let value = if is_json { RawValue::from_string(text) } else { to_raw_value(&text) };
    value.map_err(|error| {
        GroupError::new(FailedCode::InvalidInput, format!("the artifact {digest} is not JSON: {error}"))
    })
}

pub fn check_size(output_bytes: usize) -> Result<(), RunFailure> {
    if output_bytes + 2 <= ARRAY_BYTES_MAX {
        return Ok(());
    }
    Err(RunFailure::new(
        FailedCode::OutputTooLarge,
        format!("the outputs together pass the limit of {} MiB", ARRAY_BYTES_MAX / MIB),
    ))
}
