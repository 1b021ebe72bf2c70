//! The run that a report is about: its steps by name, mark, cost and link.

use std::collections::HashMap;

use atlas_core::run::{Ending, RunState, Status, StepId, StepState};
use atlas_core::workflow::{ITEM, Plan};

use super::spend::Spend;
use crate::graph::{Graph, subject_of_artifact};
use crate::render::escaped;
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

    pub fn spend_of(&self, id: &StepId) -> Spend {
        self.spends.get(id).copied().unwrap_or_default()
    }

    /// The innermost step whose failure brought this one down.
    pub fn cause_of(&self, failed: Step<'a>) -> Step<'a> {
        let code = |(_, step): Step<'_>| Some(step.outcome.as_ref()?.failure()?.code);
        let inner =
            self.parts_of(Some(failed.0)).iter().find(|part| code(**part).is_some() && code(**part) == code(failed));
        inner.map_or(failed, |inner| self.cause_of(*inner))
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
            _ if id.pass > 1 => format!("{} (pass {})", id.local_node(), id.pass),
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
