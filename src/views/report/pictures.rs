//! The graph with how each node went, and the timeline.

use std::ops::Range;

use jiff::Timestamp;

use super::html::{count, facts, grouped, lasted};
use super::run::{Run, Step};
use crate::render::{self, Progress, Scope, Shape, escaped};
use crate::views::marks::Mark;
use crate::views::progress::GraphProgress;

const TIMELINE_ROWS_MAX: usize = 400;

struct Drawn<'a> {
    run: &'a Run<'a>,
    progress: GraphProgress<'a>,
}

impl Progress for Drawn<'_> {
    fn shape(&self, node: usize) -> Shape {
        let telling = self.progress.telling_step(node);
        let passes = || self.progress.steps(node).iter().filter(|(id, _)| id.item.is_none());
        let pass_count = passes().filter(|(_, step)| step.has_begun()).map(|(id, _)| id.pass).max().unwrap_or_default();
        let items = passes().next_back().and_then(|(_, step)| {
            let group = step.group.as_ref()?;
            Some(format!("{} of {}", grouped(group.succeeded.into()), count(group.items?, "item")))
        });
        let note = facts([
            telling
                .map(|(_, mark)| mark)
                .filter(|mark| !matches!(mark, Mark::Done | Mark::Partial))
                .map(|mark| mark.word().to_owned()),
            items,
            (pass_count > 1).then(|| format!("{pass_count} passes")),
        ]);
        Shape { class: self.progress.class(node), note, anchor: telling.map(|(id, _)| self.run.anchor(id)) }
    }

    fn is_taken(&self, edge: usize) -> bool {
        self.progress.is_taken(edge)
    }
}

pub fn graphs(run: &Run<'_>) -> String {
    let graphs = run.graph.all().into_iter().filter(|_| run.plan.kind.is_graph()).map(|graph| {
        let drawn = Drawn { run, progress: GraphProgress::of(graph, &run.marks, |_| true) };
        let (svg, _) = render::graph(&graph.checked, Scope::Whole, &drawn);
        let title =
            if graph.parent.is_empty() { String::new() } else { format!("<h3>Within {}</h3>", escaped(&graph.parent)) };
        format!("<div class=\"panel\">{title}<div class=\"drawing\">{svg}</div></div>")
    });
    graphs.collect()
}

/// A clock that runs only while some step works, so that a day's wait for a person does not flatten the rest.
struct WorkClock {
    /// In order and apart, each with the seconds of work before it.
    spells: Vec<(Range<Timestamp>, f64)>,
}

impl WorkClock {
    fn of(mut spans: Vec<Range<Timestamp>>) -> Self {
        spans.sort_by_key(|span| span.start);
        let mut clock = Self { spells: Vec::new() };
        for span in spans {
            match clock.spells.last_mut() {
                Some((last, _)) if span.start <= last.end => last.end = last.end.max(span.end),
                _ => clock.spells.push((span.clone(), clock.at(span.start))),
            }
        }
        clock
    }

    fn at(&self, moment: Timestamp) -> f64 {
        let begun = &self.spells[..self.spells.partition_point(|(spell, _)| spell.start <= moment)];
        begun
            .last()
            .map_or(0.0, |(spell, before)| before + moment.min(spell.end).duration_since(spell.start).as_secs_f64())
    }
}

pub fn timeline(run: &Run<'_>) -> String {
    let span = |(_, step): Step<'_>| {
        step.began..if step.outcome.is_some() { step.updated } else { run.state.updated }.max(step.began)
    };
    let working = run.steps().filter(|(_, step)| step.gate.is_none() && step.group.is_none());
    let clock = WorkClock::of(working.map(span).collect());
    let whole = clock.at(run.state.updated).max(0.001);
    let listed = Vec::from_iter(run.steps().filter(|(id, _)| !id.is_in_item()));
    let row = |&(id, step): &Step<'_>| {
        let Range { start, end } = span((id, step));
        let is_gate = step.gate.is_some();
        let worked = if is_gate { 0.0 } else { (clock.at(end) - clock.at(start)).max(0.0) };
        let time = if is_gate {
            format!("waited {}", lasted(step.duration()))
        } else {
            lasted(std::time::Duration::from_secs_f64(worked))
        };
        let place = format!("margin-left:{:.1}%;width:{:.1}%", 99.0 * clock.at(start) / whole, 99.0 * worked / whole);
        let bar = format!(
            "<div class=\"track\"><span class=\"{}\" style=\"{place}\"></span></div>",
            run.mark((id, step)).class()
        );
        format!("<div>{}</div>{bar}<small>{time}</small>", run.link(id))
    };
    let rest = match listed.len().saturating_sub(TIMELINE_ROWS_MAX) {
        0 => String::new(),
        more => format!("<p class=\"quiet\">{} follow, under Steps.</p>", count(more, "more step")),
    };
    match String::from_iter(listed.iter().take(TIMELINE_ROWS_MAX).map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("<div class=\"panel\"><div class=\"timeline\">{rows}</div>{rest}</div>"),
    }
}
