//! HTML from text that nobody vouches for. What comes out holds no script, style or image, and no words of ours.

mod diff;
mod document;
mod graph;
mod json;
mod markdown;

use std::fmt::Write;

use serde::Serialize;

pub use document::{document, report};
pub use graph::graph;
pub use markdown::markdown;

/// Above this a browser would labour, so the text is shown plain, and still whole.
const FORMATTED_BYTES_MAX: usize = 4 * atlas_core::text::MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Markdown,
    Json,
    Diff,
    Plain,
}

/// Shows an artifact in the way that its content suggests.
pub fn artifact(text: &str) -> (Format, String) {
    let is_json =
        || text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    if text.len() > FORMATTED_BYTES_MAX || text.starts_with("#!") {
        (Format::Plain, plain(text))
    } else if diff::is_diff(text) {
        (Format::Diff, diff::diff(text))
    } else if is_json() {
        (Format::Json, json::json(text))
    } else {
        (Format::Markdown, markdown(text))
    }
}

pub fn plain(text: &str) -> String {
    format!("<pre>{}</pre>", escaped(text))
}

/// Text for an element's content. Characters that hide or reorder text are spelled out, so that none can mislead a reader.
pub fn escaped(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '&' => html.push_str("&amp;"),
            '"' => html.push_str("&quot;"),
            '\r' if chars.peek() == Some(&'\n') => {}
            c if is_unseen(c) => _ = write!(html, "<span class=\"unseen\">U+{:04X}</span>", u32::from(c)),
            c => html.push(c),
        }
    }
    html
}

/// The joiners U+200C and U+200D are left alone: emoji and several scripts need them.
fn is_unseen(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests;
