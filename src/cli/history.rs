//! Looking back: the list of runs, what they cost, one run's log, and two runs side by side.

use std::time::Duration;

use atlas_core::run::Status;
use atlas_core::text::{self, clip, counted, tail, variant_name};
use jiff::tz::TimeZone;

use super::Front;
use super::terminal::{self, one_line, table};
use super::views::{labelled, status_in_words, usd};
use crate::blocking::in_place;
use crate::error::Result;
use crate::views::{Comparison, CostReport, Difference, LogLine, RunEntry, RunList};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn runs(list: &RunList) -> String {
    let rows = list.runs.iter().map(|run| {
        let [task, folder] = [clip(&run.about.task, 40), tail(&run.about.folder, 40)];
        [
            run.run_id.to_string(),
            status_in_words(run.status, run.partial),
            spent(run),
            clip(&run.graph, 30),
            task,
            folder,
        ]
    });
    table(["RUN", "STATUS", "COST", "WORKFLOW", "TASK", "FOLDER"], rows)
        + &labelled("Unreadable", list.unreadable.iter().map(|run| format!("{}: {}", run.run_id, run.error)))
        + &labelled("Older runs", list.next_cursor.iter().map(|cursor| format!("atlas runs --cursor {cursor}")))
}

/// A call that was cut off counts as the most that it could have cost.
fn spent(run: &RunEntry) -> String {
    match run.cost_usd {
        None if run.accounted_cost_usd > 0.0 => format!("about {}", usd(Some(run.accounted_cost_usd))),
        known => usd(known),
    }
}

pub fn cost(report: &CostReport) -> String {
    let rows = report.rows.iter().map(|row| {
        let doubt = (row.unknown_cost_calls > 0)
            .then(|| format!("{} of unknown cost", counted(row.unknown_cost_calls, "call")));
        let tokens = format!("{}/{}", row.input_tokens, row.output_tokens);
        [clip(&row.name, 60), usd(Some(row.cost_usd)), row.calls.to_string(), tokens, doubt.unwrap_or_default()]
    });
    let since = report.since.as_ref().map(|day| format!(" since {day}")).unwrap_or_default();
    let cap = report.max_cost_usd_per_day.map(|cap| format!(" of a cap of {}", usd(Some(cap)))).unwrap_or_default();
    table([&variant_name(&report.by).to_uppercase(), "COST", "CALLS", "TOKENS IN/OUT", ""], rows)
        + &format!(
            "\nTotal{since}: {}\nToday (UTC): {}{cap}\n",
            usd(Some(report.total_usd)),
            usd(Some(report.today_usd))
        )
        + &labelled("Not counted, since it cannot be read", &report.unreadable)
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut lines = String::new();
    for (label, run) in [("A", &comparison.a), ("B", &comparison.b)] {
        let (status, cost) = (variant_name(&run.status), usd(Some(run.cost_usd)));
        lines += &format!("{label}: {} of {}, {status}, {cost}\n", run.run_id, one_line(&run.graph));
    }
    let sign = if comparison.cost_change_usd < 0.0 { '-' } else { '+' };
    lines += &format!("Cost: {sign}{}\n", usd(Some(comparison.cost_change_usd.abs())));
    if !comparison.given.is_empty() {
        lines += "\nGiven\n";
        lines.extend(comparison.given.iter().map(|one| difference("", one)));
    }
    for node in &comparison.nodes {
        let items =
            node.items_changed.zip(node.items).map(|(changed, all)| format!(", {changed} of {all} items differ"));
        let [before, after] = [node.cost_a_usd, node.cost_b_usd].map(|cost| usd(Some(cost)));
        lines += &format!("\n{}: {before} -> {after}{}\n", node.node, items.unwrap_or_default());
        lines.extend(node.settings.iter().map(|one| difference("", one)));
        lines.extend(node.output.iter().map(|one| difference("output", one)));
        lines.extend((node.output_omitted > 0).then(|| format!("  and {} more; raise --limit\n", node.output_omitted)));
    }
    let same = Some(text::list(&comparison.unchanged_nodes)).filter(|nodes| !nodes.is_empty());
    lines + &labelled("\nThe same", same)
}

/// `whole` names what it is a part of, if it has no item.
fn difference(whole: &str, one: &Difference) -> String {
    let parts = [one.item.as_deref().unwrap_or(whole), &one.field];
    let place = one_line(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": "));
    match &one.diff {
        Some(diff) => format!("  {place}:\n") + &String::from_iter(diff.lines().map(|line| format!("    {line}\n"))),
        None => {
            let [a, b] = [&one.a, &one.b].map(|value| value.as_deref().map_or("(none)".to_owned(), one_line));
            format!("  {place}: {a} -> {b}\n")
        }
    }
}

impl Front {
    /// Following goes on through a gate, and stops once the run has ended or lost its process.
    pub(super) async fn logs(&self, run: &str, follows: bool) -> Result<()> {
        let mut log = self.service.views.log(run)?;
        let zone = TimeZone::system();
        loop {
            let mut written = Ok(());
            let show = |line: LogLine| {
                if written.is_ok() {
                    written = terminal::say(&if self.json {
                        serde_json::json!(line).to_string()
                    } else {
                        log_line(&line, &zone)
                    });
                }
            };
            let status = in_place(u64::MAX, || log.read_on(show))?;
            written?;
            if status == Status::Interrupted {
                terminal::note(&format!("The run is interrupted. Go on with: atlas resume {}", one_line(run)));
            }
            if !follows || !matches!(status, Status::Running | Status::Paused) {
                return Ok(());
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

fn log_line(LogLine { ts, step, subject, text }: &LogLine, zone: &TimeZone) -> String {
    let step = step.as_ref().map(|step| format!("{step} ")).unwrap_or_default();
    let subject = subject.as_ref().map(|subject| format!("({subject}) ")).unwrap_or_default();
    format!("{} {}", zone.to_datetime(*ts).strftime("%H:%M:%S"), one_line(&format!("{step}{subject}{text}")))
}
