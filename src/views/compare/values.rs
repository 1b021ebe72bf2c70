//! The differences between two values, field by field.

use std::time::Duration;

use atlas_core::step::lossy_text;
use atlas_core::text::clip;
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

/// A longer value is shown as a diff of its lines.
const SHORT_CHARS_MAX: usize = 200;
const DIFF_CHARS_MAX: usize = 4000;
const SEARCH_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
pub struct Difference {
    /// Its path, or its first words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// Such as `totals.net`. Empty for the whole value.
    pub field: String,
    /// A short value in each run. It is left out where that run has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub b: Option<String>,
    /// In place of those: the start of a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Difference {
    pub(super) fn of(field: &str, a: &Value, b: &Value) -> Self {
        // As texts, `12` and `"12"` would look the same.
        let is_mixed = a.is_string() != b.is_string() && !a.is_null() && !b.is_null();
        let [a, b] = [a, b].map(|value| match value {
            Value::Null => None,
            Value::String(text) if !is_mixed => Some(text.clone()),
            _ if value.to_string().len() > SHORT_CHARS_MAX => Some(format!("{value:#}")),
            _ => Some(value.to_string()),
        });
        let is_short = |text: &String| text.chars().count() <= SHORT_CHARS_MAX && !text.trim_end().contains('\n');
        let whole = Self { item: None, field: field.to_owned(), a: None, b: None, diff: None };
        if a.iter().chain(&b).all(is_short) {
            return Self { a, b, ..whole };
        }
        let [a, b] = [a, b].map(Option::unwrap_or_default);
        let lines = TextDiff::configure().timeout(SEARCH_TIME_MAX).diff_lines(&a, &b);
        let diff = lines.unified_diff().context_radius(1).missing_newline_hint(false).to_string();
        Self { diff: Some(clip(&diff, DIFF_CHARS_MAX)), ..whole }
    }
}

/// An artifact as JSON if it is that, and otherwise as a text.
pub(super) fn read_value(bytes: Vec<u8>) -> Value {
    serde_json::from_slice(&bytes).unwrap_or_else(|_| lossy_text(bytes).into())
}

pub(super) fn differences(a: &Value, b: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    collect("", a, b, &mut found);
    found
}

/// Lists of one length are compared place by place. Any others would seem to differ everywhere after an insertion.
fn collect(field: &str, a: &Value, b: &Value, found: &mut Vec<Difference>) {
    let within =
        |part: &dyn std::fmt::Display| if field.is_empty() { part.to_string() } else { format!("{field}.{part}") };
    match (a, b) {
        _ if a == b => {}
        (Value::Object(in_a), Value::Object(in_b)) => {
            for name in IndexSet::<&String>::from_iter(in_b.keys().chain(in_a.keys())) {
                collect(&within(name), &a[name], &b[name], found);
            }
        }
        (Value::Array(in_a), Value::Array(in_b)) if in_a.len() == in_b.len() => {
            for (place, (a, b)) in in_a.iter().zip(in_b).enumerate() {
                collect(&within(&place), a, b, found);
            }
        }
        _ => found.push(Difference::of(field, a, b)),
    }
}
