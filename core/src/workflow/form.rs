//! A gate's form: reading it, and holding what a person entered to it.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::fields::{Field, Fields};
use super::output_schema::{self, OutputSchema};
use super::reference::{REFERENCE_HINT, Reference};
use crate::problem::Code;
use crate::text::{self, MIB, quote};

/// Of all the values of one decision, as JSON.
pub const VALUES_BYTES_MAX: usize = 4 * MIB;
const FIELDS_MAX: usize = 100;
/// A number with a fraction keeps no more.
const DIGITS_MAX: usize = 15;
const KIND_HINT: &str = "Use `type: string`, `number`, `integer` or `boolean`, or list an `enum`.";

/// By the name of each field, in the order in which they are shown.
pub type Form = IndexMap<String, FormField>;
pub type Values = Map<String, Value>;

/// A JSON Schema for a text, a number, a boolean or an `enum`. Its `title` and `description` are shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FormField {
    /// The input that fills the field in, for the person to edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Reference>,
    #[serde(flatten)]
    pub schema: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldKind {
    Text,
    Number,
    Boolean,
    Choice,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ValueFault {
    pub field: String,
    pub reason: String,
}

impl FormField {
    /// `None` for a schema that no control can show.
    pub fn kind(&self) -> Option<FieldKind> {
        if self.schema.contains_key("enum") {
            return (!self.choices().is_empty()).then_some(FieldKind::Choice);
        }
        let declared = self.schema.get("type")?;
        let types = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
        match Vec::from_iter(types.iter().filter_map(Value::as_str).filter(|name| *name != "null"))[..] {
            ["string"] => Some(FieldKind::Text),
            ["number" | "integer"] => Some(FieldKind::Number),
            ["boolean"] => Some(FieldKind::Boolean),
            _ => None,
        }
    }

    pub fn choices(&self) -> &[Value] {
        self.schema.get("enum").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The value that the text of its `from` stands for, if that is of the field's kind.
    pub fn value_of(&self, text: &str) -> Option<Value> {
        let parsed = || serde_json::from_str::<Value>(text).ok();
        match self.kind()? {
            // That is how a part of a JSON output says that it has nothing.
            FieldKind::Text => (text != "null").then(|| text.into()),
            FieldKind::Number => exact_number(text).ok().map(Value::Number),
            FieldKind::Boolean => parsed().filter(Value::is_boolean),
            FieldKind::Choice => {
                let readings = [Some(Value::from(text.trim())), parsed()];
                readings.into_iter().flatten().find(|reading| self.choices().contains(reading))
            }
        }
    }

    /// A number may come as the text that was typed, which no JSON library on the way has rounded.
    fn check(&self, value: Value) -> Result<Value, String> {
        let value = match (self.kind(), value) {
            (Some(FieldKind::Number), Value::String(typed)) => exact_number(&typed)?.into(),
            (_, value) => value,
        };
        OutputSchema::compile(self.schema.clone().into())?.check(&value)?;
        Ok(value)
    }
}

fn exact_number(typed: &str) -> Result<Number, String> {
    let typed = typed.trim();
    let number: Number =
        typed.parse().map_err(|_| format!("{} is not a plain number such as 1500.25", quote(typed)))?;
    let mantissa = typed.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.replace(['-', '.'], "");
    if number.is_f64() && digits.trim_matches('0').len() > DIGITS_MAX {
        return Err(format!("{} has more than the {DIGITS_MAX} digits that a number keeps", quote(typed)));
    }
    Ok(number)
}

/// The most that a form's values can take as JSON.
pub fn values_bytes_max(form: &Form) -> u64 {
    /// As in `\u0001`.
    const CHAR_BYTES_MAX: u64 = 6;
    const PUNCTUATION_AND_NUMBER_BYTES: u64 = 48;
    let of_field = |(name, field): (&String, &FormField)| {
        let chars = match field.kind() {
            Some(FieldKind::Text) => field.schema.get("maxLength").and_then(Value::as_u64).unwrap_or(u64::MAX),
            _ => field.choices().iter().map(|choice| choice.to_string().len() as u64).max().unwrap_or(0),
        };
        (chars.min(VALUES_BYTES_MAX as u64) + name.len() as u64) * CHAR_BYTES_MAX + PUNCTUATION_AND_NUMBER_BYTES
    };
    form.iter().map(of_field).sum::<u64>().min(VALUES_BYTES_MAX as u64)
}

/// The values in the form's order. Only an approval needs them all.
pub fn check_values(form: &Form, mut given: Values, needs_all: bool) -> Result<Values, ValueFault> {
    let fault = |field: &str, reason: String| ValueFault { field: field.to_owned(), reason };
    if let Some(stray) = given.keys().find(|name| !form.contains_key(*name)) {
        return Err(fault(stray, format!("the form has no such field. {}", text::suggest(stray, form.keys()))));
    }
    let mut values = Values::new();
    for (name, field) in form {
        match given.remove(name) {
            Some(value) => _ = values.insert(name.clone(), field.check(value).map_err(|reason| fault(name, reason))?),
            None if needs_all => return Err(fault(name, "it has no value".to_owned())),
            None => {}
        }
    }
    Ok(values)
}

pub(super) fn read(form: &Field<'_>) -> Form {
    let entries = form.fields().map(Fields::named).unwrap_or_default();
    if entries.len() > FIELDS_MAX {
        let message = format!("the form has {} fields, and the limit is {FIELDS_MAX}", entries.len());
        form.report::<()>(Code::InvalidValue, message, "Give each item a gate of its own, in a sub-workflow.");
    }
    entries.into_iter().filter_map(|(name, entry)| Some((name.to_owned(), read_field(&entry)?))).collect()
}

fn read_field(entry: &Field<'_>) -> Option<FormField> {
    let (mut schema, from) = match entry.yaml.to_json() {
        Value::Null => (Map::new(), None),
        kind @ Value::String(_) => (Map::from_iter([("type".to_owned(), kind)]), None),
        Value::Object(schema) => (schema, entry.fields()?.optional("from")),
        _ => return entry.report(Code::InvalidSchema, "a field is described by a JSON Schema", KIND_HINT),
    };
    schema.shift_remove("from");
    let is_text = schema.get("type").map_or(!schema.contains_key("enum"), |kind| kind == "text");
    if is_text {
        schema.insert("type".to_owned(), "string".into());
    }
    let field = FormField { from: from.and_then(|from| from.parsed(REFERENCE_HINT)), schema };
    if field.kind().is_none() {
        return entry.report(
            Code::InvalidSchema,
            format!("{} is not a field that a form can show", entry.name()),
            KIND_HINT,
        );
    }
    output_schema::check(entry, field.schema.clone().into())?;
    let fault_of = |value: &Value| field.check(value.clone()).err();
    if let Some(reason) = field.schema.get("default").into_iter().chain(field.choices()).find_map(fault_of) {
        let message = format!("{} offers a value that it would refuse: {reason}", entry.name());
        return entry.report(
            Code::InvalidSchema,
            message,
            "Correct its `default` or `enum`; put a text that looks like a number in quotes.",
        );
    }
    Some(field)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn checked(values: Value) -> Result<String, ValueFault> {
        let form = json!({"text": {"type": "string"}, "n": {"type": ["number", "null"], "minimum": 0}, "tone": {"enum": ["dry", 2]}});
        let values =
            check_values(&serde_json::from_value(form).unwrap(), serde_json::from_value(values).unwrap(), true)?;
        Ok(json!(values).to_string())
    }

    #[test]
    fn what_was_typed_is_kept_as_typed_or_refused() {
        assert_eq!(
            checked(json!({"tone": 2, "n": "9007199254740993", "text": " 007\r\n"})).unwrap(),
            r#"{"text":" 007\r\n","n":9007199254740993,"tone":2}"#
        );
        assert!(checked(json!({"text": "", "n": null, "tone": "dry"})).is_ok());
        for (field, value) in [
            ("n", json!("1,500")),
            ("n", json!("0.12345678901234567")),
            ("n", json!("123456789012345678901234567890")),
            ("n", json!(-1)),
            ("text", json!(7)),
            ("tone", json!("2")),
            ("other", json!("x")),
        ] {
            let mut values = json!({"text": "", "n": 1, "tone": "dry"});
            values[field] = value;
            assert_eq!(checked(values).unwrap_err().field, field);
        }
        assert_eq!(checked(json!({"text": "", "n": 1})).unwrap_err().field, "tone");
    }
}
