//! How many steps each node has, and how large their inputs and outputs can be.

use std::collections::{BTreeMap, HashMap};

use atlas_core::digest::Digest;
use atlas_core::run::COMMENT_CHARS_MAX;
use atlas_core::step::{
    ARTIFACT_BYTES_MAX, CACHED_BYTES_MIN, IMAGE_NAME_BYTES, StepSpec, Work, error_bytes_max, fixed_bytes,
    frame_bytes_max, select,
};
use atlas_core::workflow::{
    Given, OnError, Product, QUERIES_MAX, Read, ReadSource, Reference, Timing, values_bytes_max,
};
use atlas_provider_sdk::REPLY_BYTES_MAX;

use super::forecast::{Fate, Forecast, NodeForecast};
use super::weight::{IMAGE_BYTES_TYPICAL, weight};
use crate::config::Query;
use crate::exec::COMMAND_OUTPUT_BYTES_MAX;
use crate::graph::elements::{as_array, elements};
use crate::graph::lowered::Graph;
use crate::workspace::PATCH_BYTES_MAX;

/// English and Chinese both come to three or four bytes a token.
pub const BYTES_PER_TOKEN_TYPICAL: u64 = 3;
/// The worst case takes a whole reply to average no more than this, which is four times the usual.
const BYTES_PER_TOKEN_MAX: u64 = 16;
pub const OUTPUT_TOKENS_TYPICAL: u32 = 1000;
const FRAME_BYTES_TYPICAL: u64 = 40;
const ERROR_BYTES_TYPICAL: u64 = 400;
/// About a web page's text.
const TOOL_RESULT_BYTES_TYPICAL: u64 = 12_000;
const DIFF_BYTES_TYPICAL: u64 = 6000;
const COMMAND_OUTPUT_BYTES_TYPICAL: u64 = 2000;
const RESULT_BYTES_TYPICAL: u64 = 900;
const ANSWER_BYTES_TYPICAL: u64 = 100;
/// A comment as JSON, in which a character takes up to six bytes, and the name of a pick.
const ANSWER_BYTES_MAX: u64 = 6 * COMMENT_CHARS_MAX as u64 + 256;
/// What an array adds to each item: its index, and its path or its error.
const ENTRY_BYTES: Bytes = Bytes { least: 0, expected: 60, full: 60, most: 8192 };

/// The size of a text under four assumptions.
#[derive(Clone, Copy, Default)]
pub struct Bytes {
    pub least: u64,
    pub expected: u64,
    pub full: u64,
    pub most: u64,
}

impl Bytes {
    pub fn exactly(bytes: u64) -> Self {
        Self { least: bytes, expected: bytes, full: bytes, most: bytes }
    }

    fn usually(typical: u64, most: u64) -> Self {
        Self { least: 0, most, ..Self::exactly(typical) }
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            least: join(self.least, other.least),
            expected: join(self.expected, other.expected),
            full: join(self.full, other.full),
            most: join(self.most, other.most),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

/// The sizes of what a workflow starts with, by name.
pub type GivenSizes = HashMap<String, Bytes>;

/// The steps in one pass of a node.
pub struct Steps {
    pub expected: f64,
    pub most: u64,
    /// Known if the array is.
    item: Option<Bytes>,
}

pub struct Shape<'a> {
    pub graph: &'a Graph,
    pub forecast: &'a Forecast,
    /// By node.
    pub steps: Vec<Steps>,
    children: BTreeMap<usize, Shape<'a>>,
}

/// What a workflow starts with that is known already, by name.
#[derive(Clone)]
struct Known<'a> {
    givens: HashMap<String, &'a Given>,
    artifacts: &'a HashMap<Digest, Vec<u8>>,
}

/// An array that is not known yet is expected to be as long as last time, or else half as long as it may be.
fn steps(graph: &Graph, spec: &StepSpec, known: &Known<'_>, forecast: &Forecast) -> Steps {
    let last_time = forecast.learnt(&spec.name).items.map(u64::from);
    let unknown =
        |most: u64| Steps { expected: last_time.unwrap_or(most.div_ceil(2)).min(most) as f64, most, item: None };
    let exactly = |count: usize, item| Steps { expected: count as f64, most: count as u64, item };
    let Some(each) = &spec.for_each else {
        return match &spec.work {
            Work::Search(search) if search.queries.is_empty() => unknown(QUERIES_MAX as u64),
            Work::Search(search) => exactly(search.queries.len(), None),
            _ => exactly(1, None),
        };
    };
    let item = |total: u64, count: u64, largest: u64| {
        let most = with_images_at_most(graph, largest);
        Some(Bytes { least: 0, expected: total / count.max(1), full: largest, most })
    };
    let sample = graph.plan.sample.filter(|_| graph.parent.is_empty()).map_or(usize::MAX, |size| size as usize);
    let over =
        known.givens.get(&each.over.target.to_string()).and_then(|given| known.artifacts.get(&given.list_for(each)));
    let over = over.and_then(|bytes| select(String::from_utf8_lossy(bytes), each.over.pointer.as_deref()).ok());
    let array = over.as_deref().map(|over| as_array(each, over));
    let Some(elements) = array.as_deref().and_then(|array| elements(each, array).ok()) else {
        return match forecast.of(&spec.name) {
            NodeForecast { may_start: false, due: due @ 1.., due_item_bytes: (total, largest), kept, .. }
                if graph.parent.is_empty() =>
            {
                exactly(*due as usize + kept.len(), item(*total, *due, *largest))
            }
            _ => {
                let most = u64::from(each.max_items.div_ceil(each.batch.max(1))).min(sample as u64);
                let Some(source) = listed_by(graph, spec).map(|source| steps(graph, source, known, forecast)) else {
                    return unknown(most);
                };
                let most = most.min(source.most.div_ceil(each.batch.max(1).into()));
                Steps {
                    expected: (source.expected / f64::from(each.batch.max(1))).ceil().min(most as f64),
                    most,
                    item: None,
                }
            }
        };
    };
    let batches = elements.chunks(each.batch.max(1) as usize);
    let sizes = Vec::from_iter(batches.map(|batch| batch.iter().map(|one| weight(one.get()) + 2).sum::<u64>()));
    exactly(
        sizes.len().min(sample),
        item(sizes.iter().sum(), sizes.len() as u64, sizes.iter().copied().max().unwrap_or(0)),
    )
}

/// The `for_each` before it whose whole output it goes over, which has an entry for each of that one's steps.
fn listed_by<'a>(graph: &'a Graph, spec: &StepSpec) -> Option<&'a StepSpec> {
    let each = spec.for_each.as_ref().filter(|each| each.split.is_none() && each.over.pointer.is_none())?;
    let reads = &graph.checked.wiring.reads[*graph.checked.topology.index_of.get(&spec.id)?];
    let ReadSource::Node { producer, product: Product::Output, timing: Timing::Upstream } =
        reads.iter().find(|read| read.reference == each.over)?.source
    else {
        return None;
    };
    Some(&*graph.specs[producer]).filter(|source| source.for_each.is_some())
}

/// The most that a text of this weight can count for, if all of it may be images at their dearest.
fn with_images_at_most(graph: &Graph, weight: u64) -> u64 {
    let image_count: u64 = graph.plan.given.values().map(|given| given.images.len() as u64).sum();
    let dearest = graph.plan.models.values().filter_map(|binding| binding.image_tokens_max()).max().unwrap_or(0);
    let surplus = (u64::from(dearest) + IMAGE_NAME_BYTES).saturating_sub(IMAGE_BYTES_TYPICAL);
    weight + image_count.min(weight / IMAGE_BYTES_TYPICAL) * surplus
}

impl<'a> Shape<'a> {
    pub fn root(graph: &'a Graph, forecast: &'a Forecast, artifacts: &HashMap<Digest, Vec<u8>>) -> (Self, GivenSizes) {
        let shown = || graph.plan.given.iter().filter(|(_, given)| !given.summary_only);
        let known = Known { givens: shown().map(|(name, given)| (name.clone(), given)).collect(), artifacts };
        let size = |given: &Given| {
            let weight = given.bytes + given.images.len() as u64 * IMAGE_BYTES_TYPICAL;
            Bytes { least: given.bytes, most: with_images_at_most(graph, weight), ..Bytes::exactly(weight) }
        };
        (Self::of(graph, forecast, &known), shown().map(|(name, given)| (name.clone(), size(given))).collect())
    }

    fn of(graph: &'a Graph, forecast: &'a Forecast, known: &Known<'_>) -> Self {
        let children = graph.children.iter().map(|(&node, child)| {
            let spec = &graph.specs[node];
            let whole =
                spec.work.passed().iter().filter(|(_, passed)| passed.pointer.is_none() && !spec.is_item(passed));
            let givens =
                whole.filter_map(|(name, passed)| Some((name.clone(), *known.givens.get(&passed.target.to_string())?)));
            (node, Self::of(child, forecast, &Known { givens: givens.collect(), artifacts: known.artifacts }))
        });
        Self {
            graph,
            forecast,
            steps: graph.specs.iter().map(|spec| steps(graph, spec, known, forecast)).collect(),
            children: children.collect(),
        }
    }

    /// The workflow that a node runs, and what it starts with.
    pub fn child(&self, node: usize, givens: &GivenSizes) -> Option<(&Self, GivenSizes)> {
        let child = self.children.get(&node)?;
        let defaults = child.graph.checked.workflow.inputs.iter().filter_map(|(name, schema)| {
            Some((name.clone(), Bytes::exactly(schema.get("default")?.to_string().len() as u64)))
        });
        let mut passed: GivenSizes = defaults.collect();
        for (name, reference) in self.graph.specs[node].work.passed() {
            let read = self.graph.checked.wiring.reads[node].iter().find(|read| read.reference == *reference);
            let size = passed.entry(name.clone()).or_default();
            *size = Bytes {
                least: 0,
                ..read.map(|read| self.read_bytes(node, read, givens)).unwrap_or_default().zip(*size, u64::max)
            };
        }
        // Kept under a name that no input can have.
        passed.insert(String::new(), self.feedback_bytes(node).plus(givens.get("").copied().unwrap_or_default()));
        Some((child, passed))
    }

    pub fn request_bytes(&self, node: usize, givens: &GivenSizes) -> Bytes {
        let reads = self.graph.checked.wiring.reads[node].iter().filter(|read| read.is_shown);
        let inputs = reads
            .map(|read| framed(&read.reference, self.read_bytes(node, read, givens)))
            .chain(givens.get("").copied());
        let fixed = fixed_bytes(&self.graph.specs[node]);
        let total = inputs.fold(Bytes::exactly(fixed).plus(self.feedback_bytes(node)), Bytes::plus);
        total.zip(Bytes::exactly(fixed + ARTIFACT_BYTES_MAX as u64), u64::min)
    }

    /// How much of a request is an opening that others have too, and how many have each such opening.
    pub fn shared_bytes(&self, node: usize, givens: &GivenSizes, step_count: f64) -> (u64, f64) {
        let spec = &self.graph.specs[node];
        let sharing = &spec.sharing;
        let bytes_of = |is_shared: &dyn Fn(&Reference) -> bool| -> u64 {
            let reads =
                self.graph.checked.wiring.reads[node].iter().filter(|read| read.is_shown && is_shared(&read.reference));
            reads.map(|read| framed(&read.reference, self.read_bytes(node, read, givens)).expected).sum()
        };
        let own_text = (spec.prompt.len() + spec.work.system().map_or(0, str::len)) as u64;
        let shared = match sharing.with_siblings.last() {
            _ if step_count > 1.0 => (own_text + bytes_of(&|input| sharing.is_constant(input)), step_count),
            Some((_, siblings)) => {
                (bytes_of(&|input| sharing.with_siblings.iter().any(|(one, _)| one == input)), *siblings as f64)
            }
            None => (0, 1.0),
        };
        if shared.0 >= CACHED_BYTES_MIN as u64 { shared } else { (0, 1.0) }
    }

    fn read_bytes(&self, node: usize, read: &Read, givens: &GivenSizes) -> Bytes {
        let reader = &self.graph.specs[node];
        let steps = &self.steps[node];
        if let Some(each) = reader.for_each.as_ref().filter(|_| reader.is_item(&read.reference)) {
            let over = self.graph.checked.wiring.reads[node]
                .iter()
                .find(|read| read.reference == each.over && !reader.is_item(&read.reference));
            let array = over.map(|over| self.read_bytes(node, over, givens)).unwrap_or_default();
            let share = |bytes: u64| bytes / (steps.expected as u64).max(1);
            return steps.item.unwrap_or(Bytes {
                least: 0,
                expected: share(array.expected),
                full: share(array.full),
                most: array.most,
            });
        }
        let given = givens.get(&read.reference.target.to_string()).copied().unwrap_or_default();
        match read.source {
            ReadSource::Outside => given,
            ReadSource::Node { producer, product, .. } => {
                Bytes { least: 0, ..self.product_bytes(producer, product).zip(given, u64::max) }
            }
        }
    }

    fn feedback_bytes(&self, node: usize) -> Bytes {
        let topology = &self.graph.checked.topology;
        let links = topology.incoming[node].iter().map(|&link| &topology.links[link]);
        let senders: std::collections::BTreeSet<usize> =
            links.filter_map(|link| link.from.filter(|_| link.back_of.is_some() && link.feedback)).collect();
        // An item is shown only its own earlier output.
        let own = (!senders.is_empty()).then(|| (node, self.step_bytes(node, Product::Output)));
        let outputs =
            senders.into_iter().map(|sender| (sender, self.product_bytes(sender, Product::Output))).chain(own);
        let sizes = outputs.map(|(sender, output)| {
            let sent = framed(
                &Reference::product(&self.graph.specs[sender].id, Product::Output),
                output.zip(self.product_bytes(sender, Product::Error), u64::max),
            );
            // The first pass has none.
            Bytes { expected: sent.expected / 2, ..sent }
        });
        sizes.fold(Bytes::default(), Bytes::plus)
    }

    fn product_bytes(&self, node: usize, product: Product) -> Bytes {
        let spec = &self.graph.specs[node];
        let steps = &self.steps[node];
        let one = self.step_bytes(node, product);
        if product != Product::Output || (spec.for_each.is_none() && !spec.work.is_search()) {
            return one;
        }
        let diff = if spec.work.makes_diff() { self.step_bytes(node, Product::Diff) } else { Bytes::default() };
        let entry = escaped(one.plus(diff)).plus(ENTRY_BYTES);
        let likely = |bytes: u64| (bytes as f64 * steps.expected) as u64;
        Bytes {
            least: 0,
            expected: likely(entry.expected),
            full: likely(entry.expected),
            most: entry.most.saturating_mul(steps.most),
        }
    }

    /// What one step of a node leaves.
    fn step_bytes(&self, node: usize, product: Product) -> Bytes {
        let spec = &self.graph.specs[node];
        let outlook = self.forecast.of(&self.graph.specs[node].name);
        let cap = spec
            .chain
            .iter()
            .map(|binding| spec.output_cap(binding))
            .max()
            .or(spec.max_output_tokens)
            .unwrap_or(OUTPUT_TOKENS_TYPICAL);

        let fresh = match (product, &spec.work) {
            (Product::Output, _) if let Some(child) = self.children.get(&node) => {
                let topology = &child.graph.checked.topology;
                let endings = (0..child.steps.len()).map(|inner| {
                    let is_last = topology.outgoing[inner].iter().all(|&link| topology.links[link].to.is_none());
                    let bytes = escaped(child.product_bytes(inner, Product::Output))
                        .plus(Bytes::usually(FRAME_BYTES_TYPICAL, 256));
                    if is_last { bytes } else { Bytes::usually(0, bytes.most) }
                });
                endings.fold(Bytes::default(), Bytes::plus)
            }
            _ if matches!(outlook.fate(), Fate::Settled) => Bytes::default(),
            (Product::Output | Product::Changes, Work::Gate(gate)) => {
                let drafts = gate.form.values().filter(|field| field.from.is_some()).count() as u64;
                let typical =
                    ANSWER_BYTES_TYPICAL + drafts * u64::from(OUTPUT_TOKENS_TYPICAL) * BYTES_PER_TOKEN_TYPICAL;
                let most = ANSWER_BYTES_MAX + values_bytes_max(&gate.form);
                Bytes::usually(typical.min(most), most)
            }
            (Product::Output, Work::Command(_)) => {
                Bytes::usually(COMMAND_OUTPUT_BYTES_TYPICAL, COMMAND_OUTPUT_BYTES_MAX as u64)
            }
            (Product::Output, Work::Script) => Bytes::usually(COMMAND_OUTPUT_BYTES_TYPICAL, ARTIFACT_BYTES_MAX as u64),
            (Product::Output, Work::Tool(_)) => Bytes::usually(TOOL_RESULT_BYTES_TYPICAL, ARTIFACT_BYTES_MAX as u64),
            (Product::Output, Work::Search(search)) => {
                let results = u64::from(search.results_max);
                Bytes::usually(results * RESULT_BYTES_TYPICAL, results * Query::RESULT_BYTES_MAX)
            }
            (Product::Output, Work::Llm(_) | Work::Agent(_) | Work::Workflow(_)) => Bytes {
                least: 0,
                expected: u64::from(cap.min(OUTPUT_TOKENS_TYPICAL)) * BYTES_PER_TOKEN_TYPICAL,
                full: u64::from(cap) * BYTES_PER_TOKEN_TYPICAL,
                most: (u64::from(cap) * BYTES_PER_TOKEN_MAX).min(REPLY_BYTES_MAX as u64),
            },
            (Product::Diff | Product::PartialDiff, _) => Bytes::usually(DIFF_BYTES_TYPICAL, PATCH_BYTES_MAX as u64),
            (Product::Files, _) => Bytes::usually(COMMAND_OUTPUT_BYTES_TYPICAL, ARTIFACT_BYTES_MAX as u64),
            (Product::Error, _) if spec.on_error != OnError::Stop => {
                Bytes::usually(ERROR_BYTES_TYPICAL, error_bytes_max(spec))
            }
            (Product::Error | Product::Changes, _) => Bytes::default(),
        };
        let last_time = self.forecast.learnt(&spec.name).output_bytes.filter(|_| product == Product::Output);
        let fresh = last_time.map_or(fresh, |bytes| Bytes { expected: bytes.min(fresh.most), ..fresh });
        let kept = if matches!(product, Product::Output | Product::Diff | Product::Files) {
            outlook.kept_output_bytes
        } else {
            0
        };
        let with_kept = fresh.zip(Bytes::exactly(kept), u64::max);
        // The largest that was kept says less of the average than the last run does.
        let expected = last_time.filter(|_| fresh.most > 0).map_or(with_kept.expected, |_| fresh.expected);
        Bytes { least: 0, expected, ..with_kept }
    }
}

fn framed(reference: &Reference, content: Bytes) -> Bytes {
    let least = if reference.pointer.is_some() { 0 } else { content.least };
    Bytes { least, ..content }.plus(Bytes::usually(FRAME_BYTES_TYPICAL, frame_bytes_max(reference)))
}

/// As a JSON string, in which every quote and line break doubles.
fn escaped(text: Bytes) -> Bytes {
    Bytes { most: text.most.saturating_mul(2), ..text }
}
