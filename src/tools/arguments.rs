//! Reading a tool's arguments as models really send them.

use atlas_core::text::{self, clip, quote};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::schema::Object;
use crate::error::{Error, Result};

const NEXT: &str = "Correct the argument, as the tool's input schema describes it.";

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct NoArgs {}

/// Null means absent, and a value sent as JSON inside a string is unwrapped. An unknown name is
/// refused: ignoring a misspelt `dry_run` or `max_cost_usd` would spend money.
pub fn parse<T: DeserializeOwned>(mut arguments: Object, schema: &Object) -> Result<T> {
    let known = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    arguments.retain(|_, value| !value.is_null());
    for (name, value) in &mut arguments {
        let Some(expected) = known.get(name) else {
            return Err(Error::argument(
                format!("there is no argument {}", quote(name)),
                text::suggest(name, known.keys()),
            ));
        };
        let wanted = expected["type"].as_str().unwrap_or_default();
        coerce(value, wanted);
        if !value.is_null() && !has_type(value, wanted) {
            return Err(Error::argument(
                format!("`{name}` must be of type {wanted}, not {}", clip(&value.to_string(), 80)),
                NEXT,
            ));
        }
    }
    arguments.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        let place = if error.path().iter().len() == 0 { String::new() } else { format!("`{}`: ", error.path()) };
        Error::argument(clip(&format!("{place}{}", error.inner()), 300), NEXT)
    })
}

fn coerce(value: &mut Value, wanted: &str) {
    match &*value {
        Value::Number(number) if wanted == "string" => *value = number.to_string().into(),
        Value::String(text) if wanted != "string" => {
            let unwrapped = match text.trim() {
                "" => Ok(Value::Null),
                word if wanted == "boolean" => serde_json::from_str(&word.to_lowercase()),
                json => serde_json::from_str(json),
            };
            if let Ok(unwrapped) = unwrapped {
                *value = unwrapped;
            }
        }
        _ => {}
    }
    if let Some(whole) = value.as_f64().filter(|number| wanted == "integer" && value.is_f64() && number.fract() == 0.0)
    {
        *value = (whole as i64).into();
    }
}

fn has_type(value: &Value, wanted: &str) -> bool {
    match wanted {
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}
