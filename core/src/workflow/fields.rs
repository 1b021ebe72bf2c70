//! Typed access to a YAML tree. A wrong value is reported and reading goes on.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::yaml::{Entry, Kind, Yaml};
use crate::problem::{Code, Path, Problem, Segment};
use crate::text::{self, quote};

/// One value, and the way to it.
#[derive(Clone)]
pub struct Field<'a> {
    pub yaml: &'a Yaml,
    pub path: Path,
    pub problems: &'a RefCell<Vec<Problem>>,
}

/// A mapping. The keys that were asked for are the keys that exist: `finish` reports the rest.
pub struct Fields<'a> {
    parent: Field<'a>,
    entries: &'a [Entry],
    known: Vec<&'static str>,
    refused: Vec<&'static str>,
}

impl<'a> Field<'a> {
    pub fn report<T>(&self, code: Code, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.problems.borrow_mut().push(Problem::error(code, self.path.clone(), message, hint));
        None
    }

    pub fn name(&self) -> String {
        match self.path.0.as_slice() {
            [.., Segment::Key(key)] => quote(key),
            [.., Segment::Key(key), Segment::Index(_)] => format!("each item of {}", quote(key)),
            _ => "the workflow".to_owned(),
        }
    }

    fn expected<T>(&self, what: &str, hint: &str) -> Option<T> {
        let found = match &*self.yaml.value {
            Kind::Scalar { text, .. } if text.trim().is_empty() => "nothing".to_owned(),
            Kind::Scalar { text, .. } => quote(text),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a mapping".to_owned(),
        };
        self.report(Code::InvalidValue, format!("{} must be {what}, not {found}", self.name()), hint)
    }

    fn scalar(&self) -> Option<&'a str> {
        match &*self.yaml.value {
            Kind::Scalar { text, .. } if !self.yaml.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.yaml.is_null() || self.scalar().is_some_and(|text| text.trim().is_empty())
    }

    /// Text that is not blank, exactly as written.
    pub fn text(&self) -> Option<String> {
        match self.scalar().filter(|text| !text.trim().is_empty()) {
            Some(text) => Some(text.to_owned()),
            None => self.expected(
                "text",
                "Write some text; put it in quotes if it starts with `{`, `[` or `#`, or holds `: `.",
            ),
        }
    }

    /// Trimmed text of at most so many characters.
    pub fn label(&self, chars_max: usize) -> Option<String> {
        let text = self.text()?.trim().to_owned();
        match text.chars().count() {
            chars if chars <= chars_max => Some(text),
            chars => self.report(
                Code::InvalidValue,
                format!("{} has {chars} characters, and the limit is {chars_max}", self.name()),
                "Shorten it.",
            ),
        }
    }

    pub fn parsed<T: FromStr<Err = String>>(&self, hint: &str) -> Option<T> {
        self.text()?.trim().parse().map_or_else(|message| self.report(Code::InvalidValue, message, hint), Some)
    }

    /// `None` for `010` too, which some YAML readers take for eight.
    fn digits(&self) -> Option<String> {
        let digits = self.scalar()?.trim().replace('_', "");
        let unsigned = digits.trim_start_matches(['-', '+']).as_bytes();
        (!matches!(unsigned, [b'0', b'0'..=b'9', ..])).then_some(digits)
    }

    fn number_hint(&self, on_spelling: &'static str) -> &'static str {
        if self.digits().is_some_and(|digits| digits.parse::<f64>().is_ok()) {
            "Choose such a number."
        } else {
            on_spelling
        }
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        let parse = |digits: String| digits.strip_suffix(".0").unwrap_or(&digits).parse().ok();
        self.digits().and_then(parse).filter(|number| range.contains(number)).or_else(|| {
            let what = format!("a whole number from {} to {}", range.start(), range.end());
            self.expected(&what, self.number_hint("Write plain digits, with no unit, comma or leading zero."))
        })
    }

    pub fn number(&self, what: &str, is_allowed: impl Fn(f64) -> bool) -> Option<f64> {
        let number = self.digits().and_then(|digits| digits.parse::<f64>().ok());
        number.filter(|number| number.is_finite() && is_allowed(*number)).or_else(|| {
            self.expected(
                what,
                self.number_hint(
                    "Write a plain number such as 0.5, with no unit, currency sign, comma or leading zero.",
                ),
            )
        })
    }

    pub fn positive(&self) -> Option<f64> {
        self.number("a number above 0", |number| number > 0.0)
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.scalar().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on") => Some(true),
            Some("false" | "no" | "off") => Some(false),
            _ => self.expected("true or false", "Write `true` or `false`."),
        }
    }

    /// One of an enum's variants, by its serde name.
    pub fn choice<T: DeserializeOwned + JsonSchema>(&self) -> Option<T> {
        let word = self.text()?;
        serde_json::from_value(word.trim().to_lowercase().into()).ok().or_else(|| {
            let schema = schemars::schema_for!(T);
            let names = schema.get("enum").and_then(|names| names.as_array()).into_iter().flatten();
            let hint = text::suggest(&word, names.filter_map(|name| name.as_str()));
            self.report(Code::InvalidValue, format!("{} cannot be {}", self.name(), quote(&word)), hint)
        })
    }

    /// A program's argument: any scalar, as it was spelled.
    pub fn argument(&self) -> Option<String> {
        match &*self.yaml.value {
            Kind::Scalar { text, .. } if !text.contains('\0') => Some(text.to_string()),
            _ => self.expected("text", "Put it in quotes."),
        }
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        self.list().or_else(|| self.expected("a list", "Start each item on its own line with `- `, or write `[a, b]`."))
    }

    /// Reports nothing.
    pub fn list(&self) -> Option<Vec<Self>> {
        let Kind::List(items) = &*self.yaml.value else { return None };
        let field = |(index, yaml)| Self { yaml, path: self.path.index(index), problems: self.problems };
        Some(items.iter().enumerate().map(field).collect())
    }

    /// A list, where a lone word stands for a list of one.
    pub fn words(&self) -> Vec<Self> {
        if self.scalar().is_some() { vec![self.clone()] } else { self.items().unwrap_or_default() }
    }

    pub fn non_empty(&self, items: Vec<Self>, hint: &str) -> Vec<Self> {
        if matches!(&*self.yaml.value, Kind::List(items) if items.is_empty()) {
            self.report::<()>(Code::InvalidValue, format!("{} must not be empty", self.name()), hint);
        }
        items
    }

    pub fn fields(&self) -> Option<Fields<'a>> {
        match &*self.yaml.value {
            Kind::Map(entries) => {
                Some(Fields { parent: self.clone(), entries, known: Vec::new(), refused: Vec::new() })
            }
            _ => self.expected("a mapping", "Write `key: value` lines, with an ASCII colon and a space after it."),
        }
    }
}

impl<'a> Fields<'a> {
    /// The field if its key is there, even with a null value.
    pub fn present(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.retain(|earlier| *earlier != key);
        self.known.push(key);
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        Some(Field { yaml: &entry.value, path: self.parent.path.key(key), problems: self.parent.problems })
    }

    /// A null value counts as absent.
    pub fn optional(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.present(key).filter(|field| !field.yaml.is_null())
    }

    pub fn required(&mut self, key: &'static str, hint: &str) -> Option<Field<'a>> {
        self.present(key).or_else(|| {
            let path = self.parent.path.key(key);
            self.parent.problems.borrow_mut().push(Problem::error(
                Code::MissingField,
                path,
                format!("`{key}` is missing"),
                hint,
            ));
            None
        })
    }

    /// Reports `key`, if it has a value, with a reason better than "unknown".
    pub fn refuse(&mut self, key: &'static str, code: Code, reason: &str, hint: &str) {
        if let Some(field) = self.optional(key) {
            field.report::<()>(code, format!("`{key}` {reason}"), hint);
        }
        self.unlist_last();
    }

    /// Every entry, for a mapping whose keys are the author's own.
    pub fn named(self) -> Vec<(&'a str, Field<'a>)> {
        let field = |entry: &'a Entry| Field {
            yaml: &entry.value,
            path: self.parent.path.key(&entry.key),
            problems: self.parent.problems,
        };
        self.entries.iter().map(|entry| (entry.key.as_str(), field(entry))).collect()
    }

    pub fn was_asked_for(&self, key: &str) -> bool {
        self.known.contains(&key) || self.refused.contains(&key)
    }

    /// Keeps the key last asked for out of suggestions.
    pub fn unlist_last(&mut self) {
        self.refused.extend(self.known.pop());
    }

    pub fn finish(self) {
        for entry in self.entries.iter().filter(|entry| !self.was_asked_for(&entry.key)) {
            let message = format!("{} is not a field here", quote(&entry.key));
            let hint = if entry.value.is_null() && entry.key.contains(' ') {
                "Inside `{ }` a comma ends a value: put text that holds one in quotes.".to_owned()
            } else {
                text::suggest(&entry.key, &self.known)
            };
            let path = self.parent.path.key(&entry.key);
            self.parent.problems.borrow_mut().push(Problem::error(Code::UnknownField, path, message, hint));
        }
    }
}
