//! What the run cost, against its cap, by node and by model.

use indexmap::IndexMap;

use super::html::{count, grouped, table};
use super::run::Run;
use super::spend::{Spend, dollars};
use crate::render::escaped;

pub fn section(run: &Run<'_>) -> String {
    let mut by_node = IndexMap::<String, Spend>::new();
    let mut by_model = IndexMap::<String, Spend>::new();
    for (id, step) in run.steps() {
        for call in step.calls() {
            by_node.entry(id.node.clone()).or_default().add(call);
            by_model.entry(call.start.model.to_string()).or_default().add(call);
        }
    }
    format!(
        "<div class=\"panel\">{}{}{}</div>",
        against_cap(run),
        breakdown("Model", by_model),
        breakdown("Node", by_node)
    )
}

fn against_cap(run: &Run<'_>) -> String {
    let Spend { totals, bounded, unpriced } = run.spend;
    let mut html = format!("<p><strong>{}</strong>", run.spend);
    match run.plan.cap {
        Some(cap) => {
            let has_passed = totals.accounted > cap.nanousd;
            let (class, verb) = if has_passed { ("failed", "which passed the") } else { ("done", "against a") };
            let share = (100.0 * totals.accounted.usd() / cap.nanousd.usd()).min(100.0);
            html += &format!(", {verb} cap of {}.</p>", dollars(cap.nanousd));
            html += &format!("<div class=\"track\"><span class=\"{class}\" style=\"width:{share:.1}%\"></span></div>");
        }
        None => html += ", with no cap.</p>",
    }
    let reused = run.reused_count();
    let remarks = [
        (bounded > 0).then(|| {
            format!(
                "This is an upper bound: for {} no usage was reported. {} is known.",
                count(bounded, "call"),
                dollars(totals.known)
            )
        }),
        (unpriced > 0).then(|| {
            format!("Not counted: {} to a model that has no price in config/pricing.json.", count(unpriced, "call"))
        }),
        (reused > 0).then(|| format!("Taken from earlier runs at no cost: {}.", count(reused, "step"))),
    ];
    html + &String::from_iter(remarks.into_iter().flatten().map(|remark| format!("<p class=\"quiet\">{remark}</p>")))
}

fn breakdown(what: &str, mut spends: IndexMap<String, Spend>) -> String {
    if spends.is_empty() {
        return String::new();
    }
    spends.sort_by_cached_key(|_, spend| std::cmp::Reverse(spend.totals.accounted));
    let row = |(name, spend): (String, Spend)| {
        let figures = [spend.totals.calls, spend.totals.input_tokens, spend.totals.output_tokens].map(grouped);
        [escaped(&name)].into_iter().chain(figures).chain([spend.to_string()]).collect()
    };
    format!(
        "<div class=\"breakdown\">{}</div>",
        table(&[what, "Calls", "Tokens in", "Tokens out", "Cost"], spends.into_iter().map(row))
    )
}
