//! Each step in full: its attempts, what it made and what it was shown.

use std::time::Duration;

use atlas_core::run::{Attempt, StepId};
use atlas_core::workflow::Product;

use super::contents::{Contents, View};
use super::html::{Fold, badge, card, count, facts, grouped, lasted, table};
use super::run::{Run, Step};
use super::spend::Spend;
use crate::render::escaped;
use crate::views::marks::Mark;

/// In a list with more failures than this, the further ones are folded.
const OPEN_PARTS_MAX: usize = 20;

pub fn section(run: &Run<'_>, contents: &mut Contents<'_>) -> String {
    parts(run, contents, None)
}

fn parts(run: &Run<'_>, contents: &mut Contents<'_>, whole: Option<&StepId>) -> String {
    let (rows_only, detailed): (Vec<Step<'_>>, _) =
        run.parts_of(whole).iter().partition(|(id, _)| run.has_only_a_row(id));
    let mut html = String::new();
    let mut opened = 0;
    for part in detailed {
        let is_newest = run.step(&part.0.with_pass(part.0.pass + 1)).is_none();
        let has_failed = is_newest && matches!(run.mark(part), Mark::Failed | Mark::Partial);
        opened += usize::from(has_failed);
        html +=
            &step(run, contents, part, if has_failed && opened <= OPEN_PARTS_MAX { Fold::Open } else { Fold::Closed });
    }
    if !rows_only.is_empty() {
        let more = count(rows_only.len(), "more item");
        html += &format!(
            "<p class=\"content quiet\">{more} went well. Their results are in the table of items, and <code>atlas cat</code> prints their inputs.</p>"
        );
    }
    html
}

fn step(run: &Run<'_>, contents: &mut Contents<'_>, (id, step): Step<'_>, fold: Fold) -> String {
    let result = step.result();
    let spend = run.spend_of(id);
    let about = facts([
        result.as_ref().and_then(|result| Some(result.model.as_ref()?.to_string())),
        result.as_ref().and_then(|result| Some(format!("reused from {}", result.reused_from.as_ref()?))),
        result
            .as_ref()
            .filter(|result| !result.accepted.route.is_empty())
            .map(|result| format!("chose {}", result.accepted.route.join(", "))),
        (spend.totals.calls > 0).then(|| spend.to_string()),
        Some(id.to_string()),
    ]);
    let title =
        format!("{} <strong>{}</strong> <small>{}</small>", badge(run.mark((id, step))), run.name(id), escaped(&about));
    // A link to what lies inside a fold opens the fold.
    let mut body = format!("<div class=\"landing\" id=\"{}\"></div>", run.anchor(id));
    if let Some(reason) = run.reason((id, step)) {
        body += &format!("<p class=\"alert\">{}</p>", escaped(&reason));
    }
    // A list's output only repeats its items'.
    let is_list = step.group.as_ref().is_some_and(|group| group.items.is_some());
    for (name, product) in [
        ("Output", Product::Output),
        ("Diff", Product::Diff),
        ("Unfinished diff", Product::PartialDiff),
        ("Files", Product::Files),
        ("Changes asked for", Product::Changes),
    ] {
        match step.product(product) {
            Some(digest) if is_list => body += &format!("<p class=\"hash\">{name}: SHA-256 {digest}</p>"),
            Some(digest) => body += &contents.card(name, digest, View::Suited, Fold::Open),
            None => {}
        }
    }
    if !step.attempts.is_empty() {
        body += &table(
            &["Attempt", "Verdict", "Time", "Tokens in", "Tokens out", "Cost"],
            step.attempts.iter().map(attempt_row),
        );
    }
    for index in 0..step.attempts.len() {
        body += &attempt_contents(contents, (id, step), index);
    }
    if let Some(start) = &step.start {
        for input in &start.inputs {
            body += &contents.input(&format!("Given {}", escaped(&input.name)), input, Fold::Closed);
        }
        body.extend(start.system.map(|digest| contents.card("System prompt", digest, View::Plain, Fold::Closed)));
        body += &contents.projection(start);
    }
    card(&title, &(body + &parts(run, contents, Some(id))), fold)
}

fn attempt_row(attempt: &Attempt) -> Vec<String> {
    let verdict = match attempt.failure() {
        Some((code, reason)) => format!("{code}: {}", console::strip_ansi_codes(reason)),
        None if attempt.is_open() => "in flight".to_owned(),
        None if attempt.tool_calls().is_some() => "asked for tools".to_owned(),
        None if attempt.model().is_none() => "ran to its end".to_owned(),
        None => "accepted".to_owned(),
    };
    let spend = Spend::of(attempt.calls());
    let time = lasted(Duration::from_millis(attempt.duration_ms()));
    vec![
        escaped(&attempt.author()),
        escaped(&verdict),
        time,
        grouped(spend.totals.input_tokens),
        grouped(spend.totals.output_tokens),
        spend.to_string(),
    ]
}

/// What an attempt gave besides the step's output. Of a step that failed, the last attempt's is in sight.
fn attempt_contents(contents: &mut Contents<'_>, (_, step): Step<'_>, index: usize) -> String {
    let attempt = &step.attempts[index];
    let is_last = index + 1 == step.attempts.len();
    let fold = if is_last && attempt.failure().is_some() { Fold::Open } else { Fold::Closed };
    let output = step.product(Product::Output);
    let mut html = String::new();
    let mut add = |what: &str, digest, view, fold| {
        let title = if step.attempts.len() > 1 { format!("Attempt {}: {what}", index + 1) } else { what.to_owned() };
        if Some(digest) != output {
            html += &contents.card(&title, digest, view, fold);
        }
    };
    if let Attempt::Call(call) = attempt
        && let Some(end) = &call.end
    {
        end.reasoning.into_iter().for_each(|digest| add("Reasoning", digest, View::Suited, fold));
        end.reply.into_iter().for_each(|digest| add("The reply, as it came", digest, View::Plain, fold));
    }
    match (attempt.transcript(), attempt.model()) {
        (Some(digest), Some(_)) => add("The agent’s turns", digest, View::Turns, fold),
        (Some(digest), None) => add("Log", digest, View::Suited, fold),
        (None, _) => {}
    }
    attempt.tool_calls().into_iter().for_each(|digest| add("Tools asked for", digest, View::Suited, Fold::Closed));
    for (name, end) in step.uses_of(index).filter_map(|used| Some((&used.name, used.end?))) {
        let what = if end.is_error { "Error" } else { "Result" };
        add(&format!("{what} of {}", escaped(name)), end.result, View::Plain, Fold::Closed);
    }
    html
}
