//! Who decided what, and on which bytes.

use atlas_core::run::{Answer, Channel, InputRecord, StepId};
use atlas_core::text::clip;
use jiff::Timestamp;

use super::contents::anchor;
use super::html::{badge, edited_badge, fields, list, moment};
use super::run::{Run, Step};
use crate::render::escaped;

const QUESTION_CHARS_MAX: usize = 300;

pub fn section(run: &Run<'_>) -> String {
    let mut answered =
        Vec::from_iter(run.state.gates().filter_map(|(id, step, gate)| Some(((id, step), gate.answer.as_ref()?))));
    answered.sort_by_cached_key(|((id, _), (at, _))| (Vec::from_iter(id.items()), *at));
    answered.into_iter().map(|(step, (at, answer))| record(run, step, *at, answer)).collect()
}

fn record(run: &Run<'_>, (id, step): Step<'_>, at: Timestamp, answer: &Answer) -> String {
    let Channel::Page { browser, .. } = &answer.channel;
    let who = answer.decided_by.clone().unwrap_or_else(|| format!("the browser {browser}"));
    let question = run.plan.node(&id.node).map(|node| clip(node.prompt.trim(), QUESTION_CHARS_MAX)).unwrap_or_default();
    let mut html = format!(
        "<p>{} by <strong>{}</strong> at {} <small>{}</small></p><p class=\"quiet\">{}</p>",
        badge(run.mark((id, step))) + &edited_badge(&run.edited_fields((id, step))),
        escaped(&who),
        run.link(id),
        moment(at),
        escaped(&question)
    );
    if !answer.comment.is_empty() {
        html += &format!("<blockquote>{}</blockquote>", escaped(&answer.comment));
    }
    if let Some(pick) = &answer.pick {
        html += &format!("<p>Picked <strong>{}</strong>.</p>", escaped(pick));
    }
    if let Some(values) = answer.values.as_ref().filter(|values| !values.is_empty()) {
        html += &format!("<details class=\"fold\"><summary>What they entered</summary>{}</details>", fields(values));
    }
    let inputs =
        step.start.iter().flat_map(|start| &start.inputs).filter_map(|input| shown_input(run, id, input, answer));
    let evidence = format!("all the evidence {}", answer.gate.evidence_sha256);
    format!("<div class=\"panel record\">{html}<div class=\"hash\">{}</div></div>", list(inputs.chain([evidence])))
}

fn shown_input(run: &Run<'_>, gate: &StepId, input: &InputRecord, answer: &Answer) -> Option<String> {
    let digest = input.sha256?;
    let name = escaped(&input.name);
    let is_in_report = !input.name.contains('#') && !gate.ancestors().any(|outer| run.has_only_a_row(&outer));
    let name = if is_in_report { format!("<a href=\"#{}\">{name}</a>", anchor(digest)) } else { name };
    let standing = if answer.not_picked.contains(&input.name) { " (not picked)" } else { "" };
    Some(format!("{name}{standing} {digest}"))
}
