//! The run that a report is about: its steps by name, mark, cost and link.

use std::collections::HashMap;

use atlas_core::run::{Ending, RunState, Status, StepId, StepState};
use atlas_core::step::select;
use atlas_core::workflow::{FormField, ITEM, Plan};

use super::spend::Spend;
use crate::graph::{Graph, subject_of_artifact};
use crate::render::{Log, escaped};
use crate::store::{Artifacts, RunFolder};
use crate::views::marks::{Mark, Marks};

/// Of a longer list, a further item that went well has only its row in the table of items.
pub const ITEMS_DETAILED_MAX: u32 = 1000;

pub type Step<'a> = (&'a StepId, &'a StepState);

pub struct Run<'a> {
    pub graph: &'a Graph,
    pub plan: &'a Plan,
    pub state: &'a RunState,
    pub status: Status,
    pub artifacts: Artifacts,
    pub marks: Marks<'a>,
    pub spend: Spend,
    /// Of each step's own calls and those within it.
    spends: HashMap<StepId, Spend>,
    /// By the step that they are part of. Items that went wrong come first, and the rest keep the list's order.
    parts: HashMap<Option<StepId>, Vec<Step<'a>>>,
}

impl<'a> Run<'a> {
    pub fn new(folder: &RunFolder, graph: &'a Graph, state: &'a RunState, status: Status) -> Self {
        let marks = Marks::of(folder, &graph.plan, state, status);
        let mut spend = Spend::default();
        let mut spends = HashMap::<StepId, Spend>::new();
        let mut parts = HashMap::<_, Vec<Step<'a>>>::new();
        for (id, step) in &state.steps {
            parts.entry(id.parent()).or_default().push((id, step));
            for call in step.calls() {
                spend.add(call);
                id.ancestors().chain([id.clone()]).for_each(|payer| spends.entry(payer).or_default().add(call));
            }
        }
        for siblings in parts.values_mut() {
            siblings
                .sort_by_cached_key(|(id, step)| id.item.map(|item| (marks.mark(id, step).min(Mark::Approved), item)));
        }
        Self { graph, plan: &graph.plan, state, status, artifacts: folder.artifacts(), marks, spend, spends, parts }
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = Step<'a>> + use<'a> {
        self.state.steps.iter().map(|(id, step)| (id, &**step))
    }

    pub fn step(&self, id: &StepId) -> Option<Step<'a>> {
        self.state.steps.get_key_value(id).map(|(id, step)| (id, &**step))
    }

    /// With `None`, the run's own steps.
    pub fn parts_of(&self, whole: Option<&StepId>) -> &[Step<'a>] {
        self.parts.get(&whole.cloned()).map_or(&[], Vec::as_slice)
    }

    pub fn last_steps(&self) -> &'a [StepId] {
        if let Some(Ending::Done { last_steps }) = &self.state.ending { last_steps } else { &[] }
    }

    pub fn mark(&self, (id, step): Step<'_>) -> Mark {
        self.marks.mark(id, step)
    }

    pub fn reused_count(&self) -> usize {
        self.steps().filter(|(_, step)| step.result().is_some_and(|result| result.reused_from.is_some())).count()
    }

    pub fn spend_of(&self, id: &StepId) -> Spend {
        self.spends.get(id).copied().unwrap_or_default()
    }

    /// The innermost step that is to blame for how this one went.
    pub fn cause_of(&self, whole: Step<'a>) -> Step<'a> {
        let failure_of = |(_, step): Step<'a>| step.outcome.as_ref()?.failure();
        let Some(failure) = failure_of(whole) else {
            return self.marks.spoiler_of(whole.0).and_then(|id| self.step(id)).unwrap_or(whole);
        };
        // Several parts may have failed alike. The reason names the one that brought the whole down.
        let named =
            self.parts_of(Some(whole.0)).iter().filter(|part| failure_of(**part).is_some()).filter_map(|part| {
                let name = part.0.to_string();
                Some((failure.reason.find(&name)?, std::cmp::Reverse(name.len()), *part))
            });
        named.min_by_key(|(place, length, _)| (*place, *length)).map_or(whole, |(.., part)| self.cause_of(part))
    }

    /// The fields of an answered form that differ from the drafts that filled them in.
    pub fn edited_fields(&self, (id, step): Step<'_>) -> Vec<String> {
        let is_edited = |name: &String, field: &FormField| {
            let from = field.from.as_ref()?;
            let input = step.start.as_ref()?.inputs.iter().find(|input| input.name == from.to_string())?;
            let draft = select(self.artifacts.read_text(input.sha256?).ok()?.into(), from.pointer.as_deref()).ok()?;
            Some(field.value_of(&draft).as_ref() != Some(step.answer()?.values.as_ref()?.get(name)?))
        };
        let form = self.plan.node(&id.node).into_iter().flat_map(|gate| &gate.form);
        form.filter(|(name, field)| is_edited(name, field) == Some(true)).map(|(name, _)| name.clone()).collect()
    }

    /// The first line that says what failed, in a command's log.
    pub fn complaint_of(&self, step: &StepState) -> Option<String> {
        let log = self.marks.log_of(step)?;
        Log::parse(&self.artifacts.read_text(log).ok()?)?.complaints().into_iter().next()
    }

    /// Why a step went wrong, as text: the person's reason, its failure, or what a failing command said.
    pub fn reason(&self, (id, step): Step<'_>) -> Option<String> {
        match (self.mark((id, step)), step.answer(), step.outcome.as_ref()?.failure()) {
            (Mark::Approved, ..) => None,
            (_, Some(answer), _) => {
                Some(format!("{}: “{}”", answer.decided_by.as_deref().unwrap_or("a person"), answer.comment))
            }
            (_, None, Some(failure)) => {
                Some(format!("{}: {}", failure.code, console::strip_ansi_codes(&failure.reason)))
            }
            (Mark::Failed, None, None) if step.group.is_none() => {
                Some(self.complaint_of(step).unwrap_or_else(|| "its exit code was not 0".to_owned()))
            }
            _ => None,
        }
    }

    /// An item's path or first words, or a search's query.
    pub fn item_name(&self, (id, step): Step<'_>) -> String {
        let of_input = || {
            let is_item = |name: &str| matches!(name.split('#').next(), Some(ITEM | "query"));
            let input = step.start.as_ref()?.inputs.iter().find(|input| is_item(&input.name))?;
            subject_of_artifact(&self.artifacts, input.sha256?)
        };
        let subject = step.group.as_ref().and_then(|group| group.subject.clone()).or_else(of_input);
        subject.unwrap_or_else(|| format!("item {}", u64::from(id.item.unwrap_or_default()) + 1))
    }

    /// As HTML: `review (pass 2)`, or `notes › 2024/march.pdf`.
    pub fn name(&self, id: &StepId) -> String {
        let own = match self.step(id) {
            Some(item) if id.item.is_some() => self.item_name(item),
            // A pass that was one too many never began.
            Some((_, step)) if id.pass > 1 && step.has_begun() => {
                format!("{} (pass {})", id.local_node(), id.pass)
            }
            _ => id.local_node().to_owned(),
        };
        id.parent().map(|parent| self.name(&parent) + " › ").unwrap_or_default() + &escaped(&own)
    }

    pub fn has_only_a_row(&self, id: &StepId) -> bool {
        let is_in_long_list = || id.parent().and_then(|list| self.state.group(&list)?.items) > Some(ITEMS_DETAILED_MAX);
        id.item >= Some(ITEMS_DETAILED_MAX)
            && is_in_long_list()
            && self.step(id).is_some_and(|item| self.mark(item).is_good())
    }

    pub fn anchor(&self, id: &StepId) -> String {
        let row = id.ancestors().filter(|outer| self.has_only_a_row(outer)).last();
        format!("step-{}", self.state.steps.get_index_of(row.as_ref().unwrap_or(id)).unwrap_or_default())
    }

    pub fn link(&self, id: &StepId) -> String {
        format!("<a href=\"#{}\">{}</a>", self.anchor(id), self.name(id))
    }
}
