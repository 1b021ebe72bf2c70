//! Choosing the view that suits a text.

use std::collections::HashSet;
use std::sync::LazyLock;

use atlas_core::digest::Digest;
use regex::Regex;
use serde::Serialize;
use serde_json::value::RawValue;

use super::data::DataView;
use super::diff::{diff, files, is_diff};
use super::log::Log;
use super::prose::prose;
use super::text::plain;

/// Above this a browser would labour, so the text is shown plain, and still whole.
const FORMATTED_BYTES_MAX: usize = 4 * atlas_core::text::MIB;
const LINES_SAMPLED: usize = 200;

static LINE_OF_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"[;{}]\s*$|^\s*(def |class \w+[(:]|import \w|from \S+ import |return\b|#include|//|</?\w+[ >]|[\w.\[\]]+ [+-]?= |[\w.]+\(.*\)$)";
    Regex::new(pattern).expect("a valid pattern")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Markdown,
    Json,
    Diff,
    Log,
    Plain,
}

/// The transcripts of commands that really ran. A model's reply that only looks like one gets no verdict.
pub type Logs = HashSet<Digest>;

pub fn material(text: &str, logs: &Logs) -> (Format, String) {
    let log = |json: &str| {
        let is_real = json.starts_with("{\"verdict\"") && logs.contains(&Digest::of(json));
        Some(Log::parse(Some(json).filter(|_| is_real)?)?.html())
    };
    let structured = || serde_json::from_str::<&RawValue>(text).ok().filter(|json| json.get().starts_with(['{', '[']));
    if let Some(html) = log(text) {
        (Format::Log, html)
    } else if text.len() > FORMATTED_BYTES_MAX {
        (Format::Plain, plain(text))
    } else if is_diff(text) {
        (Format::Diff, diff(text))
    } else if let Some(value) = structured() {
        (Format::Json, DataView { text: &string, special: &log }.show(value, 0))
    } else if is_code(text) {
        (Format::Plain, plain(text))
    } else {
        (Format::Markdown, prose(text))
    }
}

fn string(text: &str) -> String {
    if is_diff(text) {
        files(text)
    } else if is_code(text) {
        plain(text)
    } else {
        prose(text)
    }
}

/// A wrong guess changes only the look: either view shows all that was said.
fn is_code(text: &str) -> bool {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()).take(LINES_SAMPLED));
    let code_lines = lines.iter().filter(|line| LINE_OF_CODE.is_match(line)).count();
    let has_fence = lines.iter().any(|line| line.trim_start().starts_with("```"));
    text.starts_with("#!") || (!has_fence && code_lines >= 2 && 3 * code_lines >= lines.len())
}
