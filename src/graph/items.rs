//! Taking a `for_each` or a search apart into steps, and keeping count of how they end.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::run::{Accepted, FailedCode, InputRole, Outcome, REASON_CHARS_MAX, RunFailure, StepId, Workspace};
use atlas_core::step::{Content, HashedText, Input, SearchWork, StepSpec, Work};
use atlas_core::text::clip;
use atlas_core::workflow::{ForEach, Product, QUERIES_MAX, Read, Reference};
use serde_json::Value;
use serde_json::value::RawValue;

use super::elements::{Provenance, as_array, elements, spread};
use super::gather::{Labels, check_size};
use super::merged::ListOfAgents;
use super::world::{GroupError, World};
use crate::config::Query;
use crate::step::Step;

const QUERY_CHARS_MAX: usize = 2000;

#[derive(Default)]
pub struct Items {
    /// Each step's own text. It is dropped once the step has begun.
    texts: std::vec::IntoIter<Arc<str>>,
    /// By index: why a folder's file has no text. Its step fails, and costs nothing.
    unreadable: BTreeMap<u32, String>,
    /// How many steps there would be, if only a sample is run.
    pub sampled_from: Option<u32>,
    /// The files that its agents or commands start with.
    pub workspace: Option<Workspace>,
    /// What every step is shown, with a place for its item.
    inputs: Vec<Input>,
    /// At the head of a loop: what each step gave on the earlier pass.
    earlier: Vec<Option<Arc<str>>>,
    is_untrusted: bool,
    labels: Labels,
    failure_count: u32,
    /// Those of the failures that were a person's decision.
    rejection_count: u32,
    lowest_failure: Option<(StepId, RunFailure)>,
    /// Of the outputs and diffs so far. The node's own output will be no smaller.
    output_bytes: u64,
}

/// A string loses its quotes.
fn plain(value: &RawValue) -> Arc<str> {
    serde_json::from_str::<String>(value.get()).map_or_else(|_| value.get().into(), Arc::from)
}

/// Each entry's `output`, in a `for_each` node's own earlier output.
fn own_outputs(whole: &Input, world: &impl World) -> Result<Vec<Option<Arc<str>>>, GroupError> {
    let array = world.text_of(whole)?;
    let entries: Vec<BTreeMap<&str, &RawValue>> = serde_json::from_str(&array.text).unwrap_or_default();
    Ok(entries.iter().map(|entry| entry.get("output").copied().map(plain)).collect())
}

/// The queries of the first input that lists some. An empty list says that there is nothing to search for.
fn listed_queries(inputs: &[Input], world: &impl World) -> Result<Option<Vec<String>>, GroupError> {
    for input in inputs.iter().filter(|input| input.reference != Reference::task()) {
        let value: Value = match world.text_of(input) {
            Err(GroupError::Failure(_)) if input.optional || matches!(input.content, Content::Summary { .. }) => {
                continue;
            }
            text => serde_json::from_str(&text?.text).unwrap_or_default(),
        };
        let array = value.get("queries").unwrap_or(&value).as_array();
        if let Some(array) = array.filter(|array| array.is_empty() || array.iter().any(Value::is_string)) {
            let queries = array.iter().filter_map(Value::as_str).map(str::trim).filter(|query| !query.is_empty());
            return Ok(Some(queries.map(str::to_owned).collect()));
        }
    }
    Ok(None)
}

/// The failure of a group because of one of its steps.
pub fn failure_within(what: &str, cause: &RunFailure) -> RunFailure {
    RunFailure { reason: clip(&format!("{what}: {}", cause.reason), 2 * REASON_CHARS_MAX), ..cause.clone() }
}

impl Items {
    /// `inputs` begins with one for each of `reads`.
    pub fn of(
        spec: &StepSpec,
        reads: &[Read],
        inputs: Vec<Input>,
        sample: Option<u32>,
        world: &impl World,
    ) -> Result<Self, GroupError> {
        match (&spec.for_each, &spec.work) {
            (Some(each), _) => Self::of_array(spec, each, reads, inputs, sample, world),
            (None, Work::Search(search)) => Self::of_search(spec, search, &inputs, world),
            (None, _) => Ok(Self::default()),
        }
    }

    fn of_array(
        spec: &StepSpec,
        each: &ForEach,
        reads: &[Read],
        mut inputs: Vec<Input>,
        sample: Option<u32>,
        world: &impl World,
    ) -> Result<Self, GroupError> {
        let over = inputs.iter().find(|input| input.reference == each.over);
        let is_untrusted = over.is_some_and(|over| over.is_untrusted);
        let as_rows =
            over.and_then(|over| Some(over.holding(Content::Artifact(over.rows.filter(|_| each.takes_rows())?))));
        let array = match as_rows.as_ref().or(over).map(|over| (world.text_of(over), over.optional)) {
            // An array that may be absent then has no items.
            Some((Err(GroupError::Failure(_)), true)) | None => "[]".into(),
            Some((text, _)) => text?.text,
        };
        // A node that names its whole earlier output is shown that.
        for input in inputs.iter_mut().take(reads.len()).filter(|input| input.role == InputRole::OwnLastOutput) {
            input.role = InputRole::Earlier;
        }
        // A list that the loop itself makes has other items by now.
        let is_remade = |input: &Input| !matches!(input.role, InputRole::Current | InputRole::Imported);
        let is_same_list = !inputs.iter().any(|input| input.reference == each.over && is_remade(input));
        let own = inputs.iter().find(|input| input.role == InputRole::OwnLastOutput && is_same_list);
        let earlier = own.map(|own| own_outputs(own, world)).transpose()?.unwrap_or_default();

        // In a sub-workflow the list itself may be called `item`. Each step is still shown its own.
        let is_the_list = |read: &Read| read.reference == each.over && !spec.is_item(&read.reference);
        let is_shown = |read: &Read| read.is_shown && (!is_the_list(read) || spec.shows_list);
        let shown = inputs.into_iter().enumerate().filter(|(index, _)| reads.get(*index).is_none_or(is_shown));
        let inputs: Vec<Input> = shown.map(|(_, input)| input).collect();
        // What would fail every item fails the node, once.
        for input in inputs.iter().filter(|input| !input.optional && !spec.is_item(&input.reference)) {
            if matches!(input.content, Content::Absent(_)) {
                world.text_of(input)?;
            }
        }

        let array = as_array(each, &array);
        let elements = elements(each, &array).map_err(GroupError::Failure)?;
        let mut batches = Vec::from_iter(elements.chunks(each.batch.max(1) as usize));
        let picked = sample.and_then(|size| spread(batches.len(), size));
        let sampled_from = picked.as_ref().map(|_| batches.len() as u32);
        if let Some(picked) = &picked {
            batches = picked.iter().map(|index| batches[*index as usize]).collect();
        }
        let text_of = |batch: &&[&RawValue]| match batch {
            [one] if each.batch == 1 => plain(one),
            _ => format!("[{}]", batch.iter().map(|one| one.get()).collect::<Vec<_>>().join(",\n")).into(),
        };
        let texts: Vec<Arc<str>> = batches.iter().take(world.items_max()).map(text_of).collect();
        let mut labels = Labels { picked, taken: texts.len() as u32, ..Labels::default() };
        let mut unreadable = BTreeMap::new();
        for (place, batch) in (0..).zip(batches) {
            let files = Vec::from_iter(batch.iter().map(|one| Provenance::of(one)));
            if let [Provenance { path: Some(path), unreadable: Some(reason) }] = &files[..] {
                unreadable.insert(labels.index_at(place), format!("{path} cannot be read, as {reason}"));
            }
            labels.by_step.push(files.into_iter().filter_map(|file| file.path).collect());
        }
        Ok(Self {
            texts: texts.into_iter(),
            unreadable,
            sampled_from,
            inputs,
            earlier,
            is_untrusted,
            labels,
            ..Self::default()
        })
    }

    fn of_search(
        spec: &StepSpec,
        search: &SearchWork,
        inputs: &[Input],
        world: &impl World,
    ) -> Result<Self, GroupError> {
        let listed =
            if search.queries.is_empty() { listed_queries(inputs, world)? } else { Some(search.queries.clone()) };
        let mut queries = listed.unwrap_or_else(|| vec![spec.prompt.trim().to_owned()]);
        let queries_dropped = queries.split_off(queries.len().min(QUERIES_MAX)).len();
        if queries.iter().any(|query| query.chars().count() > QUERY_CHARS_MAX) {
            return Err(GroupError::new(
                FailedCode::InputTooLarge,
                format!("a query is over {QUERY_CHARS_MAX} characters"),
            ));
        }
        let message = |text: &String| {
            let collection = search.collection.as_deref();
            Query { text, results_max: search.results_max, domains: &search.allowed_domains, collection }
                .to_message()
                .into()
        };
        let texts: Vec<Arc<str>> = queries.iter().map(message).collect();
        let labels = queries.into_iter().map(|query| vec![query]).collect();
        Ok(Self {
            labels: Labels { by_step: labels, taken: texts.len() as u32, queries_dropped, picked: None },
            texts: texts.into_iter(),
            inputs: vec![Input::new(Reference::given("query"), Content::Absent(String::new()))],
            ..Self::default()
        })
    }

    pub fn count(&self) -> u32 {
        self.labels.by_step.len() as u32
    }

    /// `None` once every step has begun.
    pub fn next_index(&self) -> Option<u32> {
        let left = self.texts.len() as u32;
        (left > 0).then(|| self.labels.index_at(self.labels.taken - left))
    }

    /// The inputs of the step at `next_index`.
    pub fn next(&mut self, spec: &StepSpec) -> Option<Vec<Input>> {
        let unreadable = self.unreadable.get(&self.next_index()?);
        let earlier = self.earlier.get(self.labels.taken as usize - self.texts.len()).cloned().flatten();
        let item = HashedText::new(self.texts.next()?);
        let for_step = |input: &Input| {
            if spec.work.is_search() || spec.is_item(&input.reference) {
                let content = unreadable.cloned().map_or_else(|| Content::Inline(item.clone()), Content::Absent);
                let optional = input.optional && unreadable.is_none();
                Some(Input { optional, is_untrusted: self.is_untrusted, change: None, ..input.holding(content) })
            } else if input.role == InputRole::OwnLastOutput {
                Some(Input { content: Content::Inline(HashedText::new(earlier.clone()?)), ..input.clone() })
            } else {
                Some(input.clone())
            }
        };
        Some(self.inputs.iter().filter_map(for_step).collect())
    }

    /// Takes note of how one of its steps ended.
    pub fn note(&mut self, step: &Step, outcome: &Outcome, world: &impl World) {
        if let Outcome::Succeeded(result) = outcome {
            let products = [Product::Output, Product::Diff].map(|product| result.accepted.product(product));
            self.output_bytes += products.into_iter().flatten().map(|digest| world.size(digest)).sum::<u64>();
        }
        if let Some(failure) = outcome.failure() {
            self.failure_count += 1;
            self.rejection_count += u32::from(failure.code == FailedCode::HumanRejected);
            if self.lowest_failure.as_ref().is_none_or(|(lowest, _)| step.id.item < lowest.item) {
                self.lowest_failure = Some((step.id.clone(), failure.clone()));
            }
        }
    }

    pub fn is_overflowing(&self) -> bool {
        check_size(self.output_bytes as usize).is_err()
    }

    /// Why the node fails, if it is certain to; and the index of the item to blame.
    pub fn failure(&self, spec: &StepSpec, is_intolerant: bool) -> Option<(u32, RunFailure)> {
        let allowed = spec.for_each.as_ref().map(|each| each.max_failures);
        let is_too_many = is_intolerant || self.failure_count > allowed.unwrap_or(0);
        let is_nothing_done = self.failure_count == self.count() && self.rejection_count < self.failure_count;
        let Some((id, cause)) = self.lowest_failure.as_ref().filter(|_| is_too_many || is_nothing_done) else {
            return check_size(self.output_bytes as usize).err().map(|failure| (u32::MAX, failure));
        };
        let place = (0..self.count()).position(|place| Some(self.labels.index_at(place)) == id.item);
        let path = place.and_then(|place| self.labels.by_step[place].first());
        let item = path.map_or_else(|| id.to_string(), |path| format!("{id} ({path})"));
        let what = match allowed {
            Some(_) if !is_too_many => format!("every item failed, such as {item}"),
            Some(allowed) => format!("more items failed than max_failures allows ({allowed}), such as {item}"),
            None => format!("the query {id} failed"),
        };
        Some((id.item?, failure_within(&what, cause)))
    }

    /// The node's result, once every step has ended or it has failed.
    pub fn finish(
        &self,
        own: &Step,
        failure: Option<RunFailure>,
        world: &mut impl World,
    ) -> Result<Accepted, GroupError> {
        let Step { id, spec, .. } = own;
        let gathered = match (failure, &spec.work) {
            (Some(failure), _) => Err(GroupError::Failure(failure)),
            (None, Work::Search(search)) => self.labels.gather_results(search, id, world),
            (None, _) => self.labels.gather_array(spec, id, self.output_bytes as usize, world),
        };
        let Some(start) = self.workspace.as_ref().filter(|_| spec.work.makes_diff()) else { return gathered };
        let items = (0..self.count()).map(|place| self.labels.index_at(place)).collect();
        ListOfAgents { spec, id, start, items }.finish(gathered, world)
    }
}
