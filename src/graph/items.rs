//! Taking a `for_each` or a search apart into steps, and putting their results together.

use std::borrow::Cow;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Accepted, FailedCode, InputRole, Outcome, RunFailure, StepId};
use atlas_core::text::{MIB, clip};
use atlas_core::workflow::{ForEach, Node, NodeKind, Product, QUERIES_MAX, Read, Reference};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::frame::is_item;
use super::walk::{Unmet, World};
use crate::config::Query;
use crate::step::{Content, Input, holds_search_results, select};
use crate::store::ARRAY_BYTES_MAX;

pub const RESULTS_DEFAULT: u32 = 5;
const QUERY_CHARS_MAX: usize = 2000;

pub struct Items {
    /// Each step's own text. It is dropped once the step has begun.
    texts: std::vec::IntoIter<Arc<str>>,
    /// For each step: the `path` of each of its elements that has one, or its query.
    labels: Vec<Vec<String>>,
    /// What every step is shown, with a place for its item.
    inputs: Vec<Input>,
    /// At the head of a loop: what each step gave on the earlier pass.
    earlier: Vec<Option<Arc<str>>>,
    /// A rehearsal runs only the first few steps, and the last of those stands for the rest.
    taken: u32,
    is_untrusted: bool,
    queries_dropped: usize,
}

/// The part of an input that its reference names, and whether that came from a search.
pub fn text_of(input: &Input, world: &impl World) -> Result<(String, bool), Unmet> {
    let missing = |reason: &str| {
        Unmet::new(FailedCode::MissingInput, format!("the input `{}` is missing: {reason}", input.reference))
    };
    let whole = match &input.content {
        Content::Artifact(digest) => String::from_utf8(world.read(*digest)?).map_err(|_| missing("it is not text"))?,
        Content::Inline(text) => text.to_string(),
        Content::Summary { .. } => return Err(missing("only its size and hash are to be shown")),
        Content::Absent(reason) => return Err(missing(reason)),
    };
    let is_untrusted = input.is_untrusted || holds_search_results(&whole);
    Ok((
        select(Cow::from(whole), input.reference.pointer.as_deref()).map_err(|reason| missing(&reason))?.into_owned(),
        is_untrusted,
    ))
}

/// The elements of an array, each spelled as it was.
pub fn elements<'a>(each: &ForEach, array: &'a str) -> Result<Vec<&'a RawValue>, RunFailure> {
    let not_array = |_| {
        RunFailure::new(
            FailedCode::InvalidInput,
            format!("`{}` is not a JSON array: it starts {}", each.over, json!(clip(array.trim(), 60))),
        )
    };
    let elements: Vec<&RawValue> = serde_json::from_str(array).map_err(not_array)?;
    if elements.len() > each.max_items as usize {
        return Err(RunFailure::new(
            FailedCode::TooManyItems,
            format!("`{}` has {} items, and max_items is {}", each.over, elements.len(), each.max_items),
        ));
    }
    Ok(elements)
}

fn path_of(element: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct WithPath {
        path: String,
    }
    Some(serde_json::from_str::<WithPath>(element.get()).ok().filter(|_| element.get().starts_with('{'))?.path)
}

/// A string loses its quotes.
fn plain(value: &RawValue) -> Arc<str> {
    serde_json::from_str::<String>(value.get()).map_or_else(|_| value.get().into(), Arc::from)
}

/// Each entry's `output`, in a `for_each` node's own earlier output.
fn own_outputs(whole: &Input, world: &impl World) -> Result<Vec<Option<Arc<str>>>, Unmet> {
    let (array, _) = text_of(whole, world)?;
    let entries: Vec<std::collections::BTreeMap<&str, &RawValue>> = serde_json::from_str(&array).unwrap_or_default();
    Ok(entries.iter().map(|entry| entry.get("output").copied().map(plain)).collect())
}

impl Items {
    /// `inputs` begins with one for each of `reads`.
    pub fn of(node: &Node, reads: &[Read], mut inputs: Vec<Input>, world: &impl World) -> Result<Self, Unmet> {
        let Some(each) = &node.for_each else { return Self::of_search(node, &inputs, world) };
        // An array that may be absent then has no items.
        let (array, is_untrusted) = match inputs
            .iter()
            .find(|input| input.reference == each.over)
            .map(|over| (text_of(over, world), over.optional))
        {
            Some((Err(Unmet::Failure(_)), true)) | None => ("[]".to_owned(), false),
            Some((text, _)) => text?,
        };
        // A node that names its whole earlier output is shown that. A list that the loop itself makes has other items by now.
        inputs
            .iter_mut()
            .take(reads.len())
            .filter(|input| input.role == InputRole::OwnLastOutput)
            .for_each(|input| input.role = InputRole::Earlier);
        let is_same_list = inputs.iter().all(|input| {
            input.reference != each.over || matches!(input.role, InputRole::Current | InputRole::Imported)
        });
        let own = inputs.iter().find(|input| input.role == InputRole::OwnLastOutput && is_same_list);
        let earlier = own.map(|own| own_outputs(own, world)).transpose()?.unwrap_or_default();
        let is_shown = |(index, _): &(usize, Input)| {
            reads
                .get(*index)
                .is_none_or(|read| read.is_shown && (read.reference != each.over || node.consumes.contains(&each.over)))
        };
        let inputs: Vec<Input> = inputs.into_iter().enumerate().filter(is_shown).map(|(_, input)| input).collect();
        // What would fail every item fails the node, once.
        let shared = inputs.iter().filter(|input| !input.optional && !is_item(node, &input.reference));
        shared
            .filter(|input| matches!(input.content, Content::Absent(_)))
            .try_for_each(|input| text_of(input, world).map(drop))?;

        let elements = elements(each, &array).map_err(Unmet::Failure)?;
        let batches = elements.chunks(each.batch.max(1) as usize);
        let (mut texts, labels): (Vec<Arc<str>>, _) = batches
            .map(|batch| {
                let text = match batch {
                    [one] if each.batch == 1 => plain(one),
                    _ => format!("[{}]", batch.iter().map(|one| one.get()).collect::<Vec<_>>().join(",\n")).into(),
                };
                (text, batch.iter().filter_map(|one| path_of(one)).collect())
            })
            .unzip();
        texts.truncate(world.items_max());
        Ok(Self {
            taken: texts.len() as u32,
            texts: texts.into_iter(),
            labels,
            inputs,
            earlier,
            is_untrusted,
            queries_dropped: 0,
        })
    }

    fn of_search(node: &Node, inputs: &[Input], world: &impl World) -> Result<Self, Unmet> {
        let mut listed = Some(node.queries.clone()).filter(|queries| !queries.is_empty());
        for input in inputs.iter().filter(|input| input.reference != Reference::task()) {
            if listed.is_some() {
                break;
            }
            let value: Value = match text_of(input, world) {
                Err(Unmet::Failure(_)) if input.optional || matches!(input.content, Content::Summary { .. }) => {
                    continue;
                }
                text => serde_json::from_str(&text?.0).unwrap_or_default(),
            };
            // An empty list says that there is nothing to search for.
            let array = value
                .get("queries")
                .unwrap_or(&value)
                .as_array()
                .filter(|array| array.is_empty() || array.iter().any(Value::is_string));
            listed = array.map(|array| {
                array
                    .iter()
                    .filter_map(Value::as_str)
                    .map(str::trim)
                    .filter(|query| !query.is_empty())
                    .map(str::to_owned)
                    .collect()
            });
        }
        let mut queries = listed.unwrap_or_else(|| vec![node.prompt.trim().to_owned()]);
        let queries_dropped = queries.split_off(queries.len().min(QUERIES_MAX)).len();
        if queries.iter().any(|query| query.chars().count() > QUERY_CHARS_MAX) {
            return Err(Unmet::new(FailedCode::InputTooLarge, format!("a query is over {QUERY_CHARS_MAX} characters")));
        }
        let message = |text| {
            Query {
                text,
                results_max: node.max_results.unwrap_or(RESULTS_DEFAULT),
                domains: &node.allowed_domains,
                collection: node.collection.as_deref(),
            }
            .to_message()
            .into()
        };
        let texts: Vec<Arc<str>> = queries.iter().map(|query| message(query)).collect();
        let inputs = vec![Input::new(Reference::given("query"), Content::Absent(String::new()))];
        Ok(Self {
            taken: texts.len() as u32,
            earlier: Vec::new(),
            texts: texts.into_iter(),
            labels: queries.into_iter().map(|query| vec![query]).collect(),
            inputs,
            is_untrusted: false,
            queries_dropped,
        })
    }

    pub fn count(&self) -> u32 {
        self.labels.len() as u32
    }

    pub fn have_all_begun(&self) -> bool {
        self.texts.len() == 0
    }

    /// The next step's index and inputs.
    pub fn next(&mut self, node: &Node) -> Option<(u32, Vec<Input>)> {
        let (index, text) = (self.taken - self.texts.len() as u32, self.texts.next()?);
        let mut inputs = self.inputs.clone();
        for input in inputs.iter_mut().filter(|input| node.kind == NodeKind::Search || is_item(node, &input.reference))
        {
            (input.content, input.is_untrusted, input.change) =
                (Content::Inline(text.clone()), self.is_untrusted, None);
        }
        inputs.retain_mut(|input| {
            let own = || self.earlier.get(index as usize)?.clone();
            input.role != InputRole::OwnLastOutput || own().map(|text| input.content = Content::Inline(text)).is_some()
        });
        Some((index, inputs))
    }

    /// The node's output, once every step has ended.
    pub fn gather(&self, node: &Node, step: &StepId, world: &mut impl World) -> Result<Accepted, Unmet> {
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
            diff: Option<Box<RawValue>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<String>,
        }
        let is_batched = node.for_each.as_ref().is_some_and(|each| each.batch > 1);
        let (mut array, mut results, mut failed) = (b"[".to_vec(), Vec::<Value>::new(), 0);
        for (index, labels) in (0..).zip(&self.labels) {
            let outcome = world.outcome(&step.with_item(index.min(self.taken - 1)));
            let made = |product, is_json| match &outcome {
                Some(Outcome::Succeeded(result)) => {
                    result.accepted.product(product).map(|digest| embed(digest, is_json, world)).transpose()
                }
                _ => Ok(None),
            };
            let (output, diff) = (made(Product::Output, node.gives_json())?, made(Product::Diff, false)?);
            if node.kind == NodeKind::Search {
                results.extend(
                    output.and_then(|found| serde_json::from_str::<Vec<Value>>(found.get()).ok()).unwrap_or_default(),
                );
                continue;
            }
            let error = outcome
                .as_ref()
                .and_then(Outcome::failure)
                .map(|failure| format!("{}: {}", failure.code, failure.reason));
            failed += usize::from(error.is_some());
            let entry = Entry {
                index,
                path: labels.first().filter(|_| !is_batched),
                paths: (is_batched && !labels.is_empty()).then_some(labels),
                output,
                diff,
                error,
            };
            array.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
            let _ = serde_json::to_writer(&mut array, &entry);
            check_size(&array)?;
        }
        array.extend_from_slice(if self.labels.is_empty() { b"]" } else { b"\n]" });
        if node.kind == NodeKind::Search {
            array = json!({"backend": node.backend, "queries": self.labels.concat(), "truncated_queries": self.queries_dropped, "results": results}).to_string().into_bytes();
        }
        let notes = [
            (failed > 0).then(|| format!("{failed} of {} items failed, which max_failures allows", self.count())),
            self.labels
                .is_empty()
                .then(|| format!("it had no {}", if node.kind == NodeKind::Search { "queries" } else { "items" })),
            (self.queries_dropped > 0).then(|| {
                format!("only the first {QUERIES_MAX} queries were searched, and {} were not", self.queries_dropped)
            }),
        ];
        Ok(Accepted { output: world.put(array)?, notes: notes.into_iter().flatten().collect(), ..Accepted::default() })
    }
}

/// An artifact as a JSON value: itself if it is JSON, and otherwise a string.
pub fn embed(digest: Digest, is_json: bool, world: &impl World) -> Result<Box<RawValue>, Unmet> {
    let text = String::from_utf8_lossy(&world.read(digest)?).into_owned();
    let value = if is_json { RawValue::from_string(text) } else { to_raw_value(&text) };
    value.map_err(|error| Unmet::new(FailedCode::InvalidInput, format!("the artifact {digest} is not JSON: {error}")))
}

pub fn check_size(output: &[u8]) -> Result<(), Unmet> {
    let reason = || format!("the outputs together pass the limit of {} MiB", ARRAY_BYTES_MAX / MIB);
    if output.len() + 2 > ARRAY_BYTES_MAX { Err(Unmet::new(FailedCode::OutputTooLarge, reason())) } else { Ok(()) }
}
