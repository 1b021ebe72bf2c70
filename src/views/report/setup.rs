//! What the run began with, and what its script logged.

use atlas_core::run::Note;
use atlas_core::workflow::TASK;

use super::contents::{Contents, View};
use super::html::{Fold, card, fields};
use super::run::Run;
use crate::render::{self, escaped};

const OPEN_TASK_BYTES_MAX: u64 = 4096;

pub fn section(run: &Run<'_>, contents: &mut Contents<'_>) -> String {
    let mut html = String::new();
    for (name, given) in &run.plan.given {
        let title = format!("<strong>{}</strong>", escaped(name));
        html += &if given.summary_only {
            card(
                &title,
                &format!("<p class=\"hash\">Only its name, size and hash were shown. SHA-256 {}</p>", given.sha256),
                Fold::Closed,
            )
        } else {
            let is_brief_task = name == TASK && given.bytes <= OPEN_TASK_BYTES_MAX;
            contents.card(&title, given.sha256, View::Suited, if is_brief_task { Fold::Open } else { Fold::Closed })
        };
    }
    if !run.plan.origin.overrides.is_empty() {
        html += &card("<strong>Overrides</strong>", &fields(&run.plan.origin.overrides), Fold::Open);
    }
    html + &contents.card("<strong>The workflow</strong>", run.plan.origin.source, View::Plain, Fold::Closed)
}

pub fn script_log(run: &Run<'_>) -> String {
    let lines = run.state.notes.iter().filter_map(|note| match note {
        Note::Phase { title } => Some(format!("== {title}\n")),
        Note::Log { text } => Some(format!("{text}\n")),
        Note::Warning { .. } | Note::Report { .. } => None,
    });
    match String::from_iter(lines) {
        log if log.is_empty() => log,
        log => format!("<div class=\"panel\">{}</div>", render::plain(&log)),
    }
}
