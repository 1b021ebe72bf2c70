//! A JSON value as a cell. Each keeps its spelling, so a long id or a price's last zero is not lost.

use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

pub type Json = Box<RawValue>;

pub enum Cell<'a> {
    Empty,
    Boolean(bool),
    /// As it was spelled.
    Number(&'a str),
    /// A string, or a list or object as JSON.
    Text(String),
}

impl<'a> Cell<'a> {
    pub fn of(value: &'a RawValue) -> Self {
        match value.get() {
            "null" => Self::Empty,
            "true" => Self::Boolean(true),
            "false" => Self::Boolean(false),
            json if json.starts_with(['"', '[', '{']) => {
                Self::Text(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
            }
            number => Self::Number(number),
        }
    }

    pub fn into_text(self) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Boolean(is_true) => is_true.to_string(),
            Self::Number(number) => number.to_owned(),
            Self::Text(text) => text,
        }
    }
}

pub fn string(text: &str) -> Json {
    to_raw_value(text).unwrap_or_default()
}

/// An artifact's text as a value: itself if it is JSON, and otherwise a string.
pub fn value_of(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_else(|_| string(text))
}

pub fn fields(value: &RawValue) -> Option<IndexMap<String, &RawValue>> {
    value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok())?
}

pub fn list(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

pub fn text(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

/// On one line. JSON has no line break within a string, so nothing else changes.
pub fn one_line(value: &RawValue) -> String {
    value.get().lines().map(str::trim).collect()
}
