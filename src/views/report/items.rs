//! The items of each list, by name, with those that went wrong first.

use atlas_core::run::{Decision, StepId};
use atlas_core::workflow::{NodeKind, Product, Values};

use super::contents::Contents;
use super::html::{Fold, badge, card, count, edited_badge, fields, grouped, table};
use super::run::{Run, Step};
use crate::render::escaped;
use crate::views::marks::Mark;

/// A browser lays a table out all at once, so a long list is several tables.
const TABLE_ROWS_MAX: usize = 200;

pub fn is_list(run: &Run<'_>, (id, step): Step<'_>) -> bool {
    let has_items = step.group.as_ref().is_some_and(|group| group.items.is_some());
    has_items && run.plan.node(&id.node).is_some_and(|node| node.kind != NodeKind::Search)
}

/// A list that is the run's result has its table there, and not again here.
pub fn section<'r>(run: &Run<'r>, contents: &mut Contents<'r>) -> String {
    let lists = run.steps().filter(|step| is_list(run, *step) && !step.0.is_in_item());
    lists.map(|(id, _)| list(run, contents, id)).collect()
}

pub fn list(run: &Run<'_>, contents: &mut Contents<'_>, id: &StepId) -> String {
    if !contents.tabled.insert(id.clone()) {
        return String::new();
    }
    let items = run.parts_of(Some(id));
    let total = run.state.group(id).and_then(|group| group.items).unwrap_or_default();
    let mut tally = std::collections::BTreeMap::<Mark, u64>::new();
    items.iter().for_each(|item| *tally.entry(run.mark(*item)).or_default() += 1);
    let mut counts =
        Vec::from_iter(tally.into_iter().map(|(mark, number)| format!("{} {}", grouped(number), mark.word())));
    counts.extend(
        Some(u64::from(total).saturating_sub(items.len() as u64))
            .filter(|left| *left > 0)
            .map(|left| format!("{} not begun", grouped(left))),
    );
    let title =
        format!("<strong>{}</strong> <small>{}: {}</small>", run.name(id), count(total, "item"), counts.join(", "));
    let tables = items.chunks(TABLE_ROWS_MAX).map(|items| {
        let rows = items.iter().map(|item| row(run, contents, *item));
        let length = if total as usize > TABLE_ROWS_MAX { " stretch" } else { "" };
        format!("<div class=\"items{length}\">{}</div>", table(&["Item", "Status", "Result", "Cost"], rows))
    });
    card(&title, &String::from_iter(tables), Fold::Open)
}

fn row<'a>(run: &Run<'a>, contents: &mut Contents<'_>, item: Step<'a>) -> Vec<String> {
    let id = item.0;
    let cause = run.cause_of(item);
    let name = escaped(&run.item_name(item));
    let name = if run.has_only_a_row(id) {
        format!("<span id=\"{}\">{name}</span>", run.anchor(id))
    } else {
        format!("<a href=\"#{}\">{name}</a>", run.anchor(cause.0))
    };
    let spend = Some(run.spend_of(id)).filter(|spend| spend.totals.calls > 0);
    vec![
        name,
        badge(run.mark(item)),
        outcome(run, contents, item, cause),
        spend.map(|spend| spend.to_string()).unwrap_or_default(),
    ]
}

fn outcome(run: &Run<'_>, contents: &mut Contents<'_>, (id, step): Step<'_>, cause: Step<'_>) -> String {
    if let Some(reason) = run.reason(cause) {
        return format!("<span class=\"reason\">{}</span>", escaped(&reason));
    }
    if let Some((gate, values)) = approved_form(run, id) {
        return fields(values) + &edited_badge(&run.edited_fields(gate));
    }
    [Product::Output, Product::Diff]
        .into_iter()
        .filter_map(|made| step.product(made))
        .map(|digest| contents.cell(digest))
        .collect()
}

/// A sub-workflow that ends in a form has made what the person approved there.
fn approved_form<'a>(run: &Run<'a>, whole: &StepId) -> Option<(Step<'a>, &'a Values)> {
    let &(id, last) = run.parts_of(Some(whole)).last().filter(|(id, _)| id.item.is_none())?;
    let Some(answer) = last.answer() else { return approved_form(run, id) };
    Some(((id, last), answer.values.as_ref().filter(|_| answer.decision == Decision::Approve)?))
}
