//! The report's small parts. Each takes HTML, and not text.

use std::time::Duration;

use atlas_core::text::{counted, span_of_time};
use atlas_core::workflow::Values;
use jiff::Timestamp;

use crate::render;
use crate::views::marks::Mark;

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    counted(grouped(number.try_into().unwrap_or(u64::MAX)), noun)
}

/// `12,345`.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn lasted(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..10 => format!("{:.1} s", time.as_secs_f64()),
        _ => span_of_time(time),
    }
}

pub fn moment(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn badge(mark: Mark) -> String {
    format!("<span class=\"badge {}\">{}</span>", mark.class(), mark.word())
}

pub fn facts(facts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(facts.into_iter().flatten()).join(" · ")
}

pub fn callout(class: &str, body: &str) -> String {
    format!("<div class=\"callout {class}\">{body}</div>")
}

pub fn list(entries: impl IntoIterator<Item = String>) -> String {
    format!("<ul>{}</ul>", String::from_iter(entries.into_iter().map(|entry| format!("<li>{entry}</li>"))))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Open,
    Closed,
}

pub fn card(title: &str, body: &str, fold: Fold) -> String {
    let open = if fold == Fold::Open { " open" } else { "" };
    format!("<details class=\"material\"{open}><summary>{title}</summary>{body}</details>")
}

/// On a phone each row becomes a block, in which a figure is labelled by its column.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let head = String::from_iter(header.iter().map(|title| format!("<th>{title}</th>")));
    let row = |cells: Vec<String>| {
        let cells = cells.iter().zip(header).map(|(cell, title)| format!("<td data-label=\"{title}\">{cell}</td>"));
        format!("<tr>{}</tr>", String::from_iter(cells))
    };
    let body = String::from_iter(rows.into_iter().map(row));
    format!("<table class=\"figures\"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
}

/// What a person entered in a form.
pub fn fields(values: &Values) -> String {
    let (_, html) = render::material(&serde_json::json!(values).to_string(), &render::Logs::new());
    format!("<div class=\"content json\">{html}</div>")
}

pub fn edited_badge(fields: &[String]) -> String {
    if fields.is_empty() {
        String::new()
    } else {
        format!(" <span class=\"badge next\">edited: {}</span>", render::escaped(&fields.join(", ")))
    }
}
