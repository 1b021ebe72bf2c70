//! What came of the run: the work itself, and not a gate's word about it.

use std::collections::HashSet;

use atlas_core::digest::Digest;
use atlas_core::run::{Change, Decision, InputRecord, Note, StepId};
use atlas_core::workflow::{CLOSING, Product};
use indexmap::IndexMap;
use serde::de::IgnoredAny;

use super::contents::{Contents, View};
use super::html::{Fold, badge, card, edited_badge, fields};
use super::items;
use super::run::{Run, Step};
use crate::graph::{ChangeApprovals, Objection};
use crate::render::escaped;
use crate::views::changes::{changes, is_built_on};
use crate::views::marks::Mark;

/// Those of a longer list are with their items.
const CHANGES_MAX: usize = 20;

struct Results<'a, 'r> {
    run: &'a Run<'r>,
    contents: &'a mut Contents<'r>,
    shown: HashSet<Digest>,
    html: String,
}

pub fn section<'r>(run: &Run<'r>, contents: &mut Contents<'r>) -> String {
    let mut results = Results { run, contents, shown: HashSet::new(), html: String::new() };
    for note in &run.state.notes {
        if let Note::Report { title, sha256, .. } = note {
            results.add(&format!("<strong>{}</strong>", escaped(title)), *sha256, View::Article);
        }
    }
    if let Some(closing) = run.step(&StepId::new(None, CLOSING, 1)).and_then(|(_, step)| step.product(Product::Output))
    {
        results.add(
            "<strong>Summary</strong> <small>written by a model, from the opening of each output</small>",
            closing,
            View::Suited,
        );
    }
    results.changes();
    let endings = Vec::from_iter(run.last_steps().iter().filter_map(|id| run.step(id)));
    endings.iter().for_each(|step| results.ending(*step));
    results.logs();
    if run.last_steps().is_empty() && results.html.is_empty() {
        let mut finished = run.state.finished_steps().rev();
        let furthest = finished.find(|(id, step)| {
            id.is_listed() && step.result().is_some() && step.answer().is_none_or(|answer| answer.values.is_some())
        });
        if let Some(step) = furthest.filter(|(_, step)| step.group.is_none()) {
            results.html += "<p class=\"quiet\">The run has no final result. This is the last thing that it made.</p>";
            results.ending(step);
        }
    }
    results.html
}

impl Results<'_, '_> {
    fn add(&mut self, title: &str, digest: Digest, view: View) {
        if self.shown.insert(digest) {
            self.html += &self.contents.card(title, digest, view, Fold::Open);
        }
    }

    fn title(&self, step: Step<'_>) -> String {
        let mark = Some(self.run.mark(step)).filter(|mark| *mark != Mark::Done);
        format!("<strong>{}</strong> {}", self.run.name(step.0), mark.map(badge).unwrap_or_default())
    }

    fn changes(&mut self) {
        let approvals = ChangeApprovals::of(self.run.graph, self.run.state);
        let judge =
            |(step, workdir, change): (StepId, String, Change)| (approvals.check(&step, change), step, workdir, change);
        let mut judged = Vec::from_iter(changes(self.run.state).into_values().take(CHANGES_MAX).map(judge));
        let steps = Vec::from_iter(judged.iter().map(|(_, step, ..)| step.clone()));
        let is_carried_on =
            |step: &StepId| steps.iter().any(|later| is_built_on(self.run.graph, self.run.state, step, later));
        judged.retain(|(approval, step, ..)| approval.is_ok() || !is_carried_on(step));
        judged.sort_by_key(|(approval, ..)| approval.is_err());
        for (approval, step, workdir, change) in judged {
            let standing = match approval {
                Ok(()) => "<span class=\"badge done\">approved</span>".to_owned(),
                Err(Objection::GateAhead(gate)) if self.run.state.ending.is_some() => {
                    format!(
                        "<span class=\"badge failed\">not approved</span> <small>the run ended before {}</small>",
                        escaped(&gate)
                    )
                }
                Err(objection) => format!(
                    "<span class=\"badge failed\">not approved</span> <small>{}</small>",
                    escaped(&objection.to_string())
                ),
            };
            let title = format!(
                "<strong>The change by {}</strong> {standing} <small>· for {}</small>",
                self.run.name(&step),
                escaped(&workdir)
            );
            self.add(&title, change.patch_digest, View::Suited);
        }
    }

    /// What each command last printed.
    fn logs(&mut self) {
        let listed = self.run.steps().filter(|(id, _)| id.is_listed());
        let logs = listed.filter_map(|(id, step)| Some((&id.node, ((id, step), self.run.marks.log_of(step)?))));
        for (step, log) in IndexMap::<_, _>::from_iter(logs).into_values() {
            let node = self.run.plan.node(&step.0.node);
            let command = node.map(|node| node.run.join(" ")).unwrap_or_default();
            let coder = node
                .filter(|node| !node.workdir_from.is_empty())
                .map(|node| format!("on the change by {}", escaped(&node.workdir_from.join(" or "))))
                .or_else(|| node?.baseline_of.as_ref().map(|_| "before any change".to_owned()));
            let title = format!(
                "{} <code>{}</code> <small>{}</small>",
                self.title(step),
                escaped(&command),
                coder.unwrap_or_default()
            );
            // Two rivals' tests may print the very same, and each is shown.
            self.html += &self.contents.card(&title, log, View::Suited, Fold::Open);
        }
    }

    fn ending(&mut self, (id, step): Step<'_>) {
        if step.gate.is_some() {
            self.decided_work((id, step));
        } else if items::is_list(self.run, (id, step)) {
            self.html += &items::list(self.run, self.contents, id);
        } else if step.group.as_ref().is_some_and(|group| group.items.is_none()) {
            self.endings_within(id, step.product(Product::Output));
        } else if let Some(output) =
            step.product(Product::Output).filter(|output| !self.run.marks.logs.contains(output))
        {
            self.add(&self.title((id, step)), output, View::Suited);
        }
    }

    /// A sub-workflow's output is an object with a key for each node that ended it.
    fn endings_within(&mut self, whole: &StepId, output: Option<Digest>) {
        let endings =
            output.and_then(|output| self.run.artifacts.read_json::<IndexMap<String, IgnoredAny>>(output).ok());
        for name in endings.unwrap_or_default().into_keys() {
            if let Some(step) = self.run.parts_of(Some(whole)).iter().rfind(|(id, _)| id.local_node() == name) {
                self.ending(*step);
            }
        }
    }

    /// What the person approved in a form; else what earlier steps had made for them to judge.
    fn decided_work(&mut self, (id, step): Step<'_>) {
        let Some(answer) = step.answer() else { return };
        let by = answer.decided_by.as_deref().map(|name| format!("by {}", escaped(name))).unwrap_or_default();
        let verdict = format!("{} <small>{by}</small>", badge(self.run.mark((id, step))));
        if let Some(values) = answer.values.as_ref().filter(|_| answer.decision == Decision::Approve) {
            let title = format!(
                "<strong>{}</strong> {verdict}{}",
                self.run.name(id),
                edited_badge(&self.run.edited_fields((id, step)))
            );
            self.html += &card(&title, &fields(values), Fold::Open);
            return;
        }
        let is_work = |input: &&InputRecord| {
            !self.run.plan.given.contains_key(&input.name) && !answer.not_picked.contains(&input.name)
        };
        for input in Vec::from_iter(step.start.iter().flat_map(|start| &start.inputs).filter(is_work)) {
            let is_new = |digest| {
                !self.run.marks.logs.contains(&digest) && (input.name.contains('#') || self.shown.insert(digest))
            };
            if input.sha256.is_some_and(is_new) {
                self.html += &self.contents.input(
                    &format!("<strong>{}</strong> {verdict}", escaped(&input.name)),
                    input,
                    Fold::Open,
                );
            }
        }
    }
}
