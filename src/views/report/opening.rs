//! What a reader must know first: how the run stands, and what went wrong in it.

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::run::{Ending, FailedCode, Note, RunFailure, Status, StepId};
use atlas_core::text::clip;
use indexmap::IndexSet;

use super::html::{badge, callout, count, facts, lasted, list, moment};
use super::run::{Run, Step};
use super::spend::dollars;
use crate::graph::subject_of_task;
use crate::render::{escaped, inline};
use crate::views::marks::Mark;
use crate::views::savings::saved_usd;
use crate::views::waiting::{awaiting, economy_waits};
use crate::views::warnings::{Cause, cap_overrun, warnings};

const ENTRIES_MAX: usize = 20;
const REASON_CHARS_MAX: usize = 300;

pub fn banner(run: &Run<'_>, damage: &IndexSet<Digest>) -> String {
    let state = run.state;
    let (class, standing) = standing(run);
    let cap = run.plan.cap.map(|cap| format!(" (cap {})", dollars(cap.nanousd))).unwrap_or_default();
    let deciders = state.gates().filter_map(|(_, step, _)| step.answer()?.decided_by.as_deref());
    let deciders = atlas_core::text::list(IndexSet::<&str>::from_iter(deciders));
    let reused = run.reused_count();
    let figures = facts([
        Some(format!("<a href=\"#cost\">{}</a>{cap}", run.spend)),
        saved_usd(run.plan, state)
            .and_then(NanoUsd::from_usd)
            .map(|saved| format!("{} below list price", dollars(saved))),
        Some(count(state.totals.calls, "call")),
        (reused > 0).then(|| format!("{} paid for in earlier runs", count(reused, "step"))),
        Some(lasted(state.running_time)),
        (!deciders.is_empty()).then(|| format!("<a href=\"#decisions\">decided by {}</a>", escaped(&deciders))),
        state
            .gates()
            .filter(|(id, ..)| !id.is_in_item())
            .filter_map(|(_, step, _)| step.answer()?.pick.as_ref())
            .last()
            .map(|pick| format!("picked {}", escaped(pick))),
    ]);
    let damaged =
        damage.iter().take(ENTRIES_MAX).map(|digest| format!("<a href=\"#damaged-{0}\">{0}</a>", digest.short()));
    let damaged = match damage.len() {
        0 => String::new(),
        number => {
            let links = Vec::from_iter(damaged).join(", ");
            callout(
                "danger",
                &format!(
                    "<strong>The record is damaged.</strong> {} changed on disk or went missing: {links}",
                    count(number, "file")
                ),
            )
        }
    };
    format!(
        "<header class=\"masthead\"><h1>{}</h1><p class=\"subject\">{}</p><p><span class=\"badge {class}\">{standing}</span> {figures}</p>\
         <p><small>{} · run {}</small></p></header>{damaged}{}",
        escaped(&state.header.graph),
        escaped(&subject_of_task(&run.artifacts, run.plan)),
        moment(state.started),
        state.header.run_id,
        failing_checks(run) + &news(run),
    )
}

fn standing(run: &Run<'_>) -> (&'static str, &'static str) {
    let is_rejection = |failure: &RunFailure| failure.code == FailedCode::HumanRejected;
    let has_failed = |(_, step): Step<'_>| {
        step.outcome.as_ref().and_then(|outcome| outcome.failure()).is_some_and(|failure| !is_rejection(failure))
    };
    let has_rejection = || run.steps().any(|step| run.mark(step) == Mark::Rejected);
    match (&run.state.ending, run.status) {
        (Some(Ending::Failed { failure, .. }), _) if is_rejection(failure) => ("failed", "Rejected"),
        (_, Status::Failed) => ("failed", "Failed"),
        (_, Status::Done) if run.steps().any(has_failed) => ("degraded", "Partly done"),
        (_, Status::Done) if !run.marks.failing_commands.is_empty() => ("failed", "Done, but a check failed"),
        (_, Status::Done) if has_rejection() => ("degraded", "Done, with a rejection"),
        (_, Status::Done) => ("done", "Done"),
        (_, Status::Cancelled) => ("unfinished", "Cancelled"),
        (_, Status::Paused) => ("unfinished", "Waiting"),
        (_, Status::Running) => ("unfinished", "Running"),
        (_, Status::Interrupted) => ("unfinished", "Interrupted"),
    }
}

/// Why it has no result, or not yet.
fn news(run: &Run<'_>) -> String {
    let state = run.state;
    let id = &state.header.run_id;
    let mut html = match (&state.ending, &state.cancel) {
        (Some(Ending::Failed { node, failure }), _) => callout("danger", &failure_news(run, node.as_deref(), failure)),
        (_, Some((_, reason))) => {
            callout("warning", &format!("<strong>It was cancelled.</strong> {}", escaped(reason)))
        }
        _ if run.status == Status::Interrupted => callout(
            "warning",
            &format!("<strong>It was interrupted.</strong> To go on: <code>atlas resume {id}</code>"),
        ),
        _ => String::new(),
    };
    let questions = state.open_gates().take(ENTRIES_MAX).map(|(gate, ..)| {
        let question = run.plan.node(&gate.node).map(|node| clip(node.prompt.trim(), REASON_CHARS_MAX));
        format!("{}: {}", run.link(gate), escaped(&question.unwrap_or_default()))
    });
    if let open @ 1.. = state.open_gates().count() {
        let title = format!(
            "<strong>It is waiting for a person, at {}.</strong> To decide: <code>atlas approvals</code>",
            count(open, "gate")
        );
        html += &callout("warning", &(title + &list(questions)));
    }
    for awaited in state.waiting(jiff::Timestamp::now()).filter(|_| run.status == Status::Running) {
        html += &callout("warning", &format!("It is waiting for {}.", escaped(&awaiting(awaited))));
    }
    for wait in economy_waits(state, jiff::Timestamp::now()) {
        html += &callout("warning", &format!("It is waiting for {}.", escaped(&wait)));
    }
    if let Some(size) = run.plan.sample {
        html += &callout("warning", &format!("This was a sample: only {} of each list.", count(size, "item")));
    }
    html
}

fn failure_news(run: &Run<'_>, node: Option<&str>, failure: &RunFailure) -> String {
    let of_node = || run.steps().rev().find(|(id, _)| Some(id.node.as_str()) == node && id.item.is_none());
    let uncaught = failure.uncaught_call.as_deref().or(run.state.fatal_failure().map(|(id, _)| id));
    let culprit = uncaught.and_then(|id| run.step(id)).or_else(of_node).map(|step| run.cause_of(step));
    let place = culprit.map(|(id, _)| format!(" at {}", run.link(id))).unwrap_or_default();
    if let Some(answer) =
        culprit.and_then(|(_, step)| step.answer()).filter(|_| failure.code == FailedCode::HumanRejected)
    {
        let who = escaped(answer.decided_by.as_deref().unwrap_or("A person"));
        return format!(
            "<strong>{who} rejected it{place}.</strong><blockquote>{}</blockquote>",
            escaped(&answer.comment)
        );
    }
    let id = &run.state.header.run_id;
    let command = if failure.is_mended_in_place() {
        format!("atlas resume {id} --retry-failed")
    } else {
        format!("atlas run --reuse-from {id}")
    };
    format!(
        "<strong>It failed{place}</strong> <code>{}</code><blockquote>{}</blockquote><p>Fix: {}. Then: <code>{command}</code></p>",
        failure.code,
        inline(&console::strip_ansi_codes(&failure.reason)),
        inline(&failure.repair()),
    )
}

/// To a reader, tests that still fail are what broke, whatever the engine then stopped for.
fn failing_checks(run: &Run<'_>) -> String {
    let sentence = |id: &&StepId| {
        let tries = if id.pass > 1 { format!("still failed after {} tries", id.pass) } else { "failed".to_owned() };
        let complaint = run.step(id).and_then(|(_, step)| run.complaint_of(step));
        let complaint = complaint.map(|line| format!(" <code>{}</code>", escaped(&line))).unwrap_or_default();
        format!(
            "<p><strong><a href=\"#{}\">{}</a> {tries}.</strong>{complaint}</p>",
            run.anchor(id),
            run.name(&id.with_pass(1))
        )
    };
    let failing = &run.marks.failing_commands;
    if failing.is_empty() {
        String::new()
    } else {
        callout("danger", &String::from_iter(failing.iter().take(ENTRIES_MAX / 4).map(sentence)))
    }
}

pub fn problems(run: &Run<'_>) -> String {
    let mut troubled =
        Vec::from_iter(run.steps().filter(|step| run.mark(*step) <= Mark::Rejected && run.cause_of(*step).0 == step.0));
    troubled.sort_by_cached_key(|(id, _)| Vec::from_iter(id.items()));
    let entry = |&(id, step): &Step<'_>| {
        let reason = run.reason((id, step)).unwrap_or_default();
        format!("{} {} {}", badge(run.mark((id, step))), run.link(id), escaped(&clip(&reason, REASON_CHARS_MAX)))
    };
    let mut entries = Vec::from_iter(troubled.iter().take(ENTRIES_MAX).map(entry));
    if let more @ 1.. = troubled.len().saturating_sub(ENTRIES_MAX) {
        entries.push(format!("And {more} more, which come first among their items."));
    }
    let doubts = warnings(run.state)
        .into_iter()
        .filter(|warning| !matches!(warning.cause, Cause::Failed { .. } | Cause::Rejected { .. }));
    entries.extend(doubts.map(|warning| {
        let links = Vec::from_iter(warning.steps.iter().take(ENTRIES_MAX / 4).map(|id| run.link(id)));
        let more = warning.steps.len() - links.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        format!(
            "<span class=\"badge degraded\">note</span> {}{more} {}.",
            links.join(", "),
            escaped(&warning.cause.to_string())
        )
    }));
    for note in &run.state.notes {
        if let Note::Warning { text } = note {
            entries.push(format!("<span class=\"badge degraded\">script</span> {}", escaped(text)));
        }
    }
    if let Some(words) = cap_overrun(run.plan, run.state) {
        entries.insert(0, format!("<span class=\"badge failed\">cost</span> {words}"));
    }
    if entries.is_empty() { String::new() } else { format!("<div class=\"panel problems\">{}</div>", list(entries)) }
}
