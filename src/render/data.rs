//! JSON as fields, lists and tables. Numbers keep their spelling, and a repeated key is not lost.

use std::fmt;

use indexmap::IndexSet;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::json;
use super::text::{cell_class, escaped, in_stretches};

/// Deeper values are shown as indented JSON.
const DEPTH_MAX: usize = 5;
const COLUMNS_MAX: usize = 12;
/// A browser lays a table out all at once, so a long one is shown as several.
const TABLE_ROWS_MAX: usize = 200;

/// An object's members, in order and with repeats.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn members_of(value: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let object = Some(value.get()).filter(|json| json.starts_with('{'))?;
    serde_json::from_str::<Members<'_>>(object).ok().map(|members| members.0).filter(|members| !members.is_empty())
}

fn elements_of(value: &RawValue) -> Option<Vec<&RawValue>> {
    let array = Some(value.get()).filter(|json| json.starts_with('['))?;
    serde_json::from_str::<Vec<&RawValue>>(array).ok().filter(|elements| !elements.is_empty())
}

pub(super) struct DataView<'a> {
    /// Shows the text of a string.
    pub text: &'a dyn Fn(&str) -> String,
    /// Shows an object that has a view of its own.
    pub special: &'a dyn Fn(&str) -> Option<String>,
}

impl DataView<'_> {
    pub fn show(&self, value: &RawValue, depth: usize) -> String {
        if let Some(text) = serde_json::from_str::<String>(value.get()).ok().filter(|text| !text.trim().is_empty()) {
            return (self.text)(&text);
        }
        let structured = || match members_of(value) {
            Some(members) => (self.special)(value.get()).or_else(|| Some(self.fields(&members, depth + 1))),
            None => {
                elements_of(value).map(|all| self.table(&all, depth + 1).unwrap_or_else(|| self.list(&all, depth + 1)))
            }
        };
        let shown = if depth < DEPTH_MAX { structured() } else { None };
        shown.unwrap_or_else(|| json(value.get()))
    }

    fn fields(&self, members: &[(String, &RawValue)], depth: usize) -> String {
        let field = |(key, value): &(String, &RawValue)| {
            format!("<dl class=\"field\"><dt>{}</dt><dd>{}</dd></dl>", escaped(key), self.show(value, depth))
        };
        in_stretches(members.iter().map(field))
    }

    fn list(&self, elements: &[&RawValue], depth: usize) -> String {
        in_stretches(
            elements.iter().map(|element| format!("<div class=\"element\">{}</div>", self.show(element, depth))),
        )
    }

    /// An object's cells. An object within it, such as an item's `output`, gives a cell for each of its own fields.
    fn row<'a>(&self, element: &'a RawValue) -> Option<Vec<(String, &'a RawValue)>> {
        let mut cells = Vec::new();
        for (key, value) in members_of(element).filter(|_| (self.special)(element.get()).is_none())? {
            match members_of(value).filter(|_| (self.special)(value.get()).is_none()) {
                Some(inner) => cells.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value))),
                None => cells.push((key, value)),
            }
        }
        let names = IndexSet::<&String>::from_iter(cells.iter().map(|(name, _)| name));
        (names.len() == cells.len()).then_some(cells)
    }

    fn table(&self, elements: &[&RawValue], depth: usize) -> Option<String> {
        let rows = elements.iter().map(|element| self.row(element)).collect::<Option<Vec<_>>>()?;
        let columns = IndexSet::<&String>::from_iter(rows.iter().flatten().map(|(name, _)| name));
        if rows.len() < 2 || columns.len() > COLUMNS_MAX {
            return None;
        }
        let head = String::from_iter(columns.iter().map(|name| format!("<th class=\"short\">{}</th>", escaped(name))));
        let line = |row: &Vec<(String, &RawValue)>| {
            let cell = |column: &&String| match row.iter().find(|(name, _)| name == *column) {
                Some((_, value)) => {
                    format!("<td class=\"{}\">{}</td>", cell_class(value.get()), self.show(value, depth))
                }
                None => "<td></td>".to_owned(),
            };
            format!("<tr>{}</tr>", String::from_iter(columns.iter().map(cell)))
        };
        let tables = rows.chunks(TABLE_ROWS_MAX).map(|rows| {
            let body = String::from_iter(rows.iter().map(line));
            format!("<div class=\"scrolls\"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>")
        });
        Some(in_stretches(tables))
    }
}
