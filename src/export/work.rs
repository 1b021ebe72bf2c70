//! The work within an output: what a person approved in a form, and nothing that a person rejected.

use std::collections::{HashMap, HashSet};

use atlas_core::problem::Code;
use atlas_core::run::{Answer, Decision, RunState, StepId};
use atlas_core::workflow::{FieldKind, NodeKind, Plan, Reference, Target, name_within};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

use super::cells::{self, Json};
use super::unfinished::outermost_list;
use crate::error::Error;

#[derive(Clone)]
pub struct Work {
    pub value: Json,
    source: Source,
}

#[derive(Clone, PartialEq)]
enum Source {
    /// With the name of its text field, if it has just one.
    Form(Option<String>),
    /// A gate that only says yes or no.
    Verdict,
    Workflow,
    Other,
}

impl Work {
    fn of(value: &RawValue) -> Self {
        Self { value: value.to_owned(), source: Source::Other }
    }

    /// The text of a file that holds it: a string, or a form's only text.
    pub fn text(&self) -> Option<String> {
        self.typed_text().or_else(|| cells::text(&self.value))
    }

    /// It is written byte for byte.
    pub fn typed_text(&self) -> Option<String> {
        let Source::Form(Some(field)) = &self.source else { return None };
        cells::text(cells::fields(&self.value)?.get(field)?)
    }

    /// The warning for a file that holds only `typed_text`.
    pub fn left_out(&self) -> Option<String> {
        let Source::Form(Some(field)) = &self.source else { return None };
        let has_more = cells::fields(&self.value)?.len() > 1;
        has_more.then(|| format!("Only the form's `{field}` is written. A table or .json has its other fields too."))
    }
}

/// A node, within the items that these indices name.
type Place = (Vec<u32>, String);

/// What a run's gates have made of its nodes' outputs.
#[derive(Default)]
pub struct Judgements {
    sources: HashMap<String, Source>,
    lists: HashSet<String>,
    /// The gates whose last answer is a rejection, and the outputs that they showed; with the reason.
    rejected: HashMap<Place, String>,
    /// By the outermost list's node, and the item's index there.
    rejected_items: HashMap<(String, u32), String>,
    /// The drafts that filled in an approved form; with its gate.
    replaced: HashMap<Place, String>,
}

fn reason_of(answer: &Answer) -> String {
    let name = answer.decided_by.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    format!("human_rejected: {name}{}", answer.comment)
}

impl Judgements {
    pub fn of(state: &RunState, plan: &Plan) -> Self {
        let mut judgements = Self::default();
        for placed in plan.nodes() {
            let form = &placed.node.form;
            let mut texts = form.iter().filter(|(_, field)| field.kind() == Some(FieldKind::Text));
            let source = match placed.node.kind {
                NodeKind::Human if form.is_empty() => Source::Verdict,
                NodeKind::Human => {
                    Source::Form(texts.next().filter(|_| texts.next().is_none()).map(|(name, _)| name.clone()))
                }
                _ if placed.node.workflow.is_some() => Source::Workflow,
                _ => Source::Other,
            };
            judgements.lists.extend(placed.node.for_each.as_ref().map(|_| placed.name.clone()));
            judgements.sources.insert(placed.name, source);
        }
        let newest = HashMap::<Place, _>::from_iter(state.gates().map(|(id, step, _)| (place_of(id), (id, step))));
        for (id, step) in newest.into_values() {
            let (Some(answer), Some(start), Some(gate)) = (step.answer(), &step.start, plan.node(&id.node)) else {
                continue;
            };
            let outer = id.node.rsplit_once('/').map_or("", |(outer, _)| outer);
            let maker = |input: &Reference| match &input.target {
                Target::Node { id: maker, .. } => Some((id.items().collect(), name_within(outer, maker))),
                _ => None,
            };
            if answer.decision == Decision::Approve {
                let drafts = gate.form_sources().filter_map(|(_, from)| maker(from));
                judgements.replaced.extend(drafts.map(|draft| (draft, id.node.clone())));
            } else {
                let shown = start.inputs.iter().filter_map(|input| maker(&input.name.parse().ok()?));
                judgements.rejected.extend(shown.chain([place_of(id)]).map(|place| (place, reason_of(answer))));
                let item = outermost_list(id).map(|list| list.node).zip(id.items().next());
                judgements.rejected_items.extend(item.map(|item| (item, reason_of(answer))));
            }
        }
        judgements
    }

    pub fn rejection_of(&self, step: &StepId) -> Option<&String> {
        self.rejected.get(&place_of(step))
    }

    /// The gate whose form holds what a person made of this draft.
    pub fn replacement_of(&self, step: &StepId) -> Option<&String> {
        self.replaced.get(&place_of(step))
    }

    /// An item's error, in the person's words if it is their rejection.
    pub fn explain(&self, list: &str, item: u32, error: String) -> String {
        let reason = self.rejected_items.get(&(list.to_owned(), item));
        reason.filter(|_| error.starts_with("human_rejected")).cloned().unwrap_or(error)
    }

    /// What there is to write of one output, or of one item's. The error says why there is nothing.
    pub fn work_in(&self, node: &str, items: &[u32], output: &RawValue) -> Result<Work, String> {
        match self.sources.get(node) {
            Some(Source::Workflow) => self.work_in_endings(node, items, output),
            Some(source @ Source::Form(_)) => {
                let answer = cells::fields(output).unwrap_or_default();
                let is_approved = answer.get("decision").is_some_and(|decision| decision.get() == "\"approve\"");
                let values = answer.get("values").filter(|_| is_approved).ok_or("human_rejected")?;
                Ok(Work { source: source.clone(), ..Work::of(values) })
            }
            Some(Source::Verdict) => Ok(Work { source: Source::Verdict, ..Work::of(output) }),
            Some(Source::Other) | None => Ok(Work::of(output)),
        }
    }

    /// A workflow with one ending stands for that ending. A draft gives way to its form, and a bare approval to any work.
    fn work_in_endings(&self, node: &str, items: &[u32], output: &RawValue) -> Result<Work, String> {
        let mut works = IndexMap::new();
        for (id, output) in cells::fields(output).unwrap_or_default() {
            let place = (items.to_vec(), name_within(node, &id));
            if let Some(reason) = self.rejected.get(&place) {
                return Err(reason.clone());
            }
            let work = if self.lists.contains(&place.1) {
                self.work_in_list(&place.1, items, output)
            } else {
                self.work_in(&place.1, items, output)?
            };
            works.insert(id, (work, self.replaced.contains_key(&place)));
        }
        works.retain(|_, (_, is_replaced)| !*is_replaced);
        if works.values().any(|(work, _)| work.source != Source::Verdict) {
            works.retain(|_, (work, _)| work.source != Source::Verdict);
        }
        if works.len() == 1 {
            return Ok(works[0].0.clone());
        }
        let values = IndexMap::<_, _>::from_iter(works.iter().map(|(id, (work, _))| (id, &work.value)));
        Ok(Work::of(&to_raw_value(&values).unwrap_or_default()))
    }

    /// The list as it is, with the work of each entry in place of its output.
    fn work_in_list(&self, node: &str, items: &[u32], list: &RawValue) -> Work {
        let judged = |entry: &RawValue| {
            let mut fields: IndexMap<String, Json> = serde_json::from_str(entry.get()).ok()?;
            let index: u32 = fields.get("index")?.get().parse().ok()?;
            let output = fields.shift_remove("output")?;
            match self.work_in(node, &[items, &[index]].concat(), &output) {
                Ok(work) => fields.insert("output".to_owned(), work.value),
                Err(reason) => fields.insert("error".to_owned(), cells::string(&reason)),
            };
            to_raw_value(&fields).ok()
        };
        let entries = cells::list(list)
            .unwrap_or_default()
            .into_iter()
            .map(|entry| judged(entry).unwrap_or_else(|| entry.to_owned()));
        Work::of(&to_raw_value(&Vec::from_iter(entries)).unwrap_or_default())
    }
}

fn place_of(step: &StepId) -> Place {
    (step.items().collect(), step.node.clone())
}

pub fn not_approved(reason: String) -> Error {
    Error::new(Code::NotApproved, format!("nothing was approved ({reason})"), "Act on their reason in a new run.")
}
