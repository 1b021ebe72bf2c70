//! A workflow's named inputs: declaring them, and holding values to their schemas.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fields::{Field, Fields};
use super::{OutputSchema, TASK, is_attachment_name, output_schema};
use crate::problem::Code;
use crate::text::quote;

pub fn read(field: &Field<'_>) -> BTreeMap<String, Value> {
    let declared = field.fields().map(Fields::named).unwrap_or_default().into_iter().map(|(name, field)| {
        if !is_attachment_name(name) || name == TASK {
            let hint = "Use 2 to 64 lower-case letters, digits, `_`, `.` and `-`. `task` is always there, and is not declared.";
            field.report::<()>(Code::InvalidValue, format!("{} cannot be an input's name", quote(name)), hint);
        }
        let schema = match field.yaml.to_json() {
            Value::String(kind) => field.report(Code::InvalidSchema, "an input is described by a JSON Schema", format!("Write `{name}: {{type: {}}}`.", crate::text::clip(&kind, 20))),
            Value::Null => None,
            Value::Object(keywords) if keywords.is_empty() => None,
            _ => output_schema::read(&field),
        };
        let schema = schema.unwrap_or_else(|| serde_json::json!({}));
        if let Some(Err(reason)) = schema.get("default").map(|default| conform(&schema, default.clone())) {
            field.report::<()>(Code::InvalidSchema, format!("the default of `{name}` does not meet its schema: {reason}"), "Correct one of them.");
        }
        (name.to_owned(), schema)
    });
    declared.collect()
}

/// The artifact for a value: a string as it is, and anything else as JSON. Text that the schema refuses is tried as JSON.
pub fn conform(schema: &Value, value: Value) -> Result<String, String> {
    let schema = OutputSchema::compile(schema.clone())?;
    match (schema.check(&value), value) {
        (Ok(()), Value::String(text)) => Ok(text),
        (Ok(()), value) => Ok(value.to_string()),
        (Err(reason), Value::String(text)) => match serde_json::from_str::<Value>(&text) {
            Ok(parsed) if !parsed.is_string() => schema.check(&parsed).map(|()| text),
            _ => Err(reason),
        },
        (Err(reason), _) => Err(reason),
    }
}

/// The other way: the value that an artifact stands for.
pub fn input_value(schema: Option<&Value>, text: String) -> Value {
    let text = Value::String(text);
    let refuses = schema
        .and_then(|schema| OutputSchema::compile(schema.clone()).ok())
        .is_some_and(|schema| schema.check(&text).is_err());
    text.as_str().filter(|_| refuses).and_then(|json| serde_json::from_str(json).ok()).unwrap_or(text)
}
