//! A run as one HTML file that needs nothing else and runs no script.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::run::{Attempt, Ending, RunId, RunState, Status, StepId, StepState, Totals};
use atlas_core::text::{self, MIB, clip, variant_name};
use atlas_core::workflow::Product;

use super::Views;
use super::summary::status_of;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::render::{self, escaped};
use crate::store::{Artifacts, Stored};
use crate::views::summary::node_warnings;

/// Past this a browser would labour, so further artifacts are shown by their hash alone.
const CONTENT_BYTES_MAX: usize = 64 * MIB;
const TIMELINE_ROWS_MAX: usize = 400;

pub struct Report {
    pub run_id: RunId,
    pub html: String,
}

struct Writer<'a> {
    html: String,
    state: &'a RunState,
    status: Status,
    artifacts: Artifacts,
    /// Each artifact's content is there once, and linked to after that.
    shown: HashSet<Digest>,
}

impl Views {
    pub fn report(&self, run_id: &str) -> Result<Report> {
        let folder = self.folder(run_id)?;
        let read = || {
            let (state, status) = folder.read()?;
            Result::Ok((Graph::new(folder.plan(&state)?)?, state, status))
        };
        let (graph, state, status) = read().map_err(|error: Error| error.in_run(&folder.id))?;
        let mut writer =
            Writer { html: String::new(), state: &state, status, artifacts: folder.artifacts(), shown: HashSet::new() };
        writer.opening();
        writer.pictures(&graph);
        writer.timeline();
        writer.costs();
        writer.add("<h2>Steps</h2>");
        for (id, step) in &state.steps {
            writer.step(id, step);
        }
        writer.add("<h2>The workflow</h2>");
        writer.artifact("source", graph.plan.origin.source, Show::Plain);
        Ok(Report { html: render::document(&format!("Run {}", folder.id), &writer.html), run_id: folder.id })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Show {
    Open,
    Folded,
    Plain,
}

fn cost(totals: &Totals) -> String {
    match totals.cost() {
        Some(cost) => cost.to_string(),
        None if totals.accounted == NanoUsd::ZERO => "unknown".to_owned(),
        None => format!("{} accounted for", totals.accounted),
    }
}

fn figures(totals: &Totals) -> [String; 4] {
    [totals.calls.to_string(), totals.input_tokens.to_string(), totals.output_tokens.to_string(), cost(totals)]
}

impl Writer<'_> {
    fn add(&mut self, html: &str) {
        self.html.push_str(html);
    }

    fn table(&mut self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let row = |tag: &str, cells: Vec<String>| {
            cells.iter().fold("<tr>".to_owned(), |row, cell| row + &format!("<{tag}>{}</{tag}>", escaped(cell)))
                + "</tr>"
        };
        let body: String = rows.into_iter().map(|cells| row("td", cells)).collect();
        self.add(&format!(
            "<div class=\"figures\"><table>{}{body}</table></div>",
            row("th", header.iter().map(|title| (*title).to_owned()).collect())
        ));
    }

    fn opening(&mut self) {
        let state = self.state;
        let title = escaped(&self.state.header.graph);
        let facts = [
            variant_name(&self.status),
            cost(&state.totals),
            format!("{} calls", state.totals.calls),
            format!("{:.1} s running", state.running_time.as_secs_f64()),
            state.started.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
        ];
        let _ = write!(
            self.html,
            "<h1>{title}</h1><p class=\"facts\"><span>{1}</span><small>{0}</small></p>",
            escaped(state.header.run_id.as_str()),
            facts.join(" · ")
        );
        if let Some(Ending::Failed { node, failure }) = &state.ending {
            self.add(&format!(
                "<div class=\"callout danger\"><strong>{} {}</strong> {}</div>",
                escaped(node.as_deref().unwrap_or_default()),
                failure.code,
                escaped(&failure.reason)
            ));
        }
        for warning in node_warnings(state, true).iter() {
            self.add(&format!("<div class=\"callout warning\">{}</div>", escaped(warning)));
        }
        if let Some(Ending::Done { last_steps }) = &state.ending {
            let outputs = last_steps
                .iter()
                .filter_map(|id| Some((format!("{}.output", id.node), state.steps.get(id)?.product(Product::Output)?)));
            for (name, digest) in outputs {
                self.artifact(&name, digest, Show::Open);
            }
        }
    }

    fn pictures(&mut self, whole: &Graph) {
        let passes = self.state.steps.iter().filter(|(id, _)| id.item.is_none());
        let newest: BTreeMap<StepId, _> =
            passes.map(|(id, step)| (id.with_pass(0), status_of(step, self.status))).collect();
        // A node that several items run is drawn as the worst of them.
        let mut statuses = BTreeMap::new();
        for (id, status) in &newest {
            statuses.entry(id.node.as_str()).and_modify(|worst| *worst = status.min(*worst)).or_insert(status);
        }
        for graph in whole.all().into_iter().filter(|graph| graph.plan.kind.is_graph()) {
            let unrun =
                |name: &String| if self.state.skips.contains_key(name) { "skipped" } else { "later" }.to_owned();
            let class_of = |node: usize| {
                statuses
                    .get(graph.specs[node].name.as_str())
                    .map_or_else(|| unrun(&graph.specs[node].name), variant_name)
            };
            let (svg, left_out) = render::graph(&graph.checked, 0, class_of);
            let title =
                if graph.parent.is_empty() { "Graph".to_owned() } else { format!("Within {}", escaped(&graph.parent)) };
            let rest = if left_out > 0 {
                format!("<small>{left_out} more nodes are not drawn.</small>")
            } else {
                String::new()
            };
            self.add(&format!("<h2>{title}</h2><div class=\"panel\"><div class=\"drawing\">{svg}</div>{rest}</div>"));
        }
    }

    fn timeline(&mut self) {
        const ROW: usize = 18;
        let state = self.state;
        let is_crowded = state.steps.len() > TIMELINE_ROWS_MAX / 8;
        let rows: Vec<_> =
            state.steps.iter().filter(|(id, _)| !(is_crowded && id.is_in_item())).take(TIMELINE_ROWS_MAX).collect();
        let seconds = |at: jiff::Timestamp| at.duration_since(state.started).as_secs_f64().max(0.0);
        let whole = seconds(state.updated).max(0.001);
        let mut bars = String::new();
        for (row, (id, step)) in rows.iter().enumerate() {
            let lasted =
                seconds(if step.outcome.is_some() { step.updated } else { state.updated }) - seconds(step.began);
            let y = row * ROW;
            let x = 230.0 + 680.0 * seconds(step.began) / whole;
            let width = (680.0 * lasted / whole).max(2.0);
            let _ = write!(
                bars,
                "<g class=\"node {}\"><text y=\"{middle}\">{}</text><rect x=\"{x:.1}\" y=\"{}\" width=\"{width:.1}\" height=\"12\" rx=\"2\"/><text x=\"{:.1}\" y=\"{middle}\">{:.2} s</text></g>",
                variant_name(&status_of(step, self.status)),
                escaped(&clip(&id.to_string(), 32)),
                y + 3,
                x + width + 6.0,
                lasted,
                middle = y + ROW / 2,
            );
        }
        let rest = if rows.len() < state.steps.len() {
            format!("<small>{} more steps, such as items, are listed below.</small>", state.steps.len() - rows.len())
        } else {
            String::new()
        };
        self.add(&format!("<h2>Timeline</h2><div class=\"panel figures\"><svg class=\"timeline\" viewBox=\"0 0 1000 {}\" role=\"img\">{bars}</svg>{rest}</div>", rows.len() * ROW));
    }

    fn costs(&mut self) {
        let (mut by_node, mut by_model) =
            (indexmap::IndexMap::<String, Totals>::new(), indexmap::IndexMap::<String, Totals>::new());
        for (id, call) in self.state.steps.iter().flat_map(|(id, step)| step.calls().map(move |call| (id, call))) {
            for totals in
                [by_node.entry(id.node.clone()).or_default(), by_model.entry(call.start.model.to_string()).or_default()]
            {
                *totals = totals.plus(Totals::of([call]));
            }
        }
        for (what, rows) in [("node", by_node), ("model", by_model)] {
            self.add(&format!("<h2>Cost by {what}</h2><div class=\"panel\">"));
            let rows = rows.into_iter().chain([("all".to_owned(), self.state.totals)]);
            self.table(
                &[what, "calls", "tokens in", "tokens out", "cost"],
                rows.map(|(name, totals)| [name].into_iter().chain(figures(&totals)).collect()),
            );
            self.add("</div>");
        }
    }

    fn step(&mut self, id: &StepId, step: &StepState) {
        let status = variant_name(&status_of(step, self.status));
        let result = step.result();
        let answer = step
            .gate
            .as_ref()
            .and_then(|gate| gate.answer.as_ref())
            .map(|(at, answer)| format!("{} at {at}", variant_name(&answer.decision)));
        let reused = result.as_ref().and_then(|result| Some(format!("reused from {}", result.reused_from.as_ref()?)));
        let facts = [
            Some(status.clone()),
            result.and_then(|result| result.model).map(String::from),
            answer,
            reused,
            Some(cost(&step.totals())),
        ];
        self.add(&format!(
            "<details class=\"material {status}\"><summary><strong>{}</strong> <small>{}</small></summary>",
            escaped(&id.to_string()),
            escaped(&Vec::from_iter(facts.into_iter().flatten()).join(" · "))
        ));
        if let Some(failure) = step.outcome.as_ref().and_then(|outcome| outcome.failure()) {
            self.add(&format!("<p class=\"alert\">{}: {}</p>", failure.code, escaped(&failure.reason)));
        }
        let row = |attempt: &Attempt| {
            let verdict = attempt.failure().map(|(code, reason)| format!("{code}: {reason}")).unwrap_or(
                if attempt.is_open() {
                    "in flight"
                } else if attempt.tool_calls().is_some() {
                    "asked for tools"
                } else {
                    "accepted"
                }
                .to_owned(),
            );
            [attempt.author(), verdict, format!("{:.2} s", attempt.duration_ms() as f64 / 1000.0)]
                .into_iter()
                .chain(figures(&Totals::of(attempt.calls())))
                .collect()
        };
        if !step.attempts.is_empty() {
            self.table(
                &["attempt", "verdict", "time", "calls", "tokens in", "tokens out", "cost"],
                step.attempts.iter().map(row),
            );
        }
        if let Some(start) = &step.start {
            for (name, digest) in start.inputs.iter().filter_map(|input| Some((&input.name, input.sha256?))) {
                self.artifact(name, digest, Show::Folded);
            }
            if let Some(digest) = start.system {
                self.artifact("system", digest, Show::Plain);
            }
            self.content("input, exactly as sent", start.projection, Show::Plain, |artifacts| {
                artifacts.read_projection(start)
            });
        }
        for (number, attempt) in (1..).zip(&step.attempts) {
            let rejected = attempt
                .calls()
                .iter()
                .filter(|_| attempt.failure().is_some())
                .filter_map(|call| call.end.as_ref()?.reply);
            for digest in rejected.chain(attempt.transcript()) {
                self.artifact(&format!("what attempt {number} gave"), digest, Show::Plain);
            }
            if let Some(digest) = attempt.tool_calls() {
                self.artifact(&format!("what attempt {number} asked for"), digest, Show::Folded);
            }
            for (name, end) in step.uses_of(number - 1).filter_map(|used| Some((&used.name, used.end?))) {
                self.artifact(
                    &format!("{} of {name}", if end.is_error { "error" } else { "result" }),
                    end.result,
                    Show::Plain,
                );
            }
        }
        for (name, product) in [
            ("output", Product::Output),
            ("diff", Product::Diff),
            ("changes", Product::Changes),
            ("error", Product::Error),
        ] {
            if let Some(digest) = step.product(product) {
                self.artifact(name, digest, Show::Open);
            }
        }
        self.add("</details>");
    }

    fn artifact(&mut self, name: &str, digest: Digest, show: Show) {
        self.content(name, digest, show, |artifacts| artifacts.read(digest));
    }

    fn content(&mut self, name: &str, digest: Digest, show: Show, read: impl FnOnce(&Artifacts) -> Stored<Vec<u8>>) {
        let name = escaped(name);
        let anchor = digest.short();
        if !self.shown.insert(digest) {
            return self.add(&format!("<p class=\"hash\"><a href=\"#{anchor}\">{name}</a> SHA-256 {digest}</p>"));
        }
        let note = |class: &str, words: &str| format!("<p id=\"{anchor}\" class=\"content {class}\">{words}</p>");
        let body = match read(&self.artifacts).as_deref().map(text::decode) {
            Err(_) => note("alert", "This has changed on disk, or is missing."),
            Ok(None) => note("quiet", "This is not text."),
            Ok(Some(text)) if self.html.len() + text.len() > CONTENT_BYTES_MAX => {
                note("quiet", "Left out to keep this file small. <code>atlas cat</code> prints it by its hash.")
            }
            Ok(Some(text)) => {
                let (format, html) = if show == Show::Plain {
                    (render::Format::Plain, render::plain(&text))
                } else {
                    render::artifact(&text)
                };
                format!("<div id=\"{anchor}\" class=\"content {}\">{html}</div>", variant_name(&format))
            }
        };
        let open = if show == Show::Open { " open" } else { "" };
        self.add(&format!("<details class=\"material\"{open}><summary><strong>{name}</strong></summary>{body}<p class=\"hash\">SHA-256 {digest}</p></details>"));
    }
}
