//! Which JSON Schemas a server can be asked to enforce.

use atlas_provider_sdk::{Request, StructuredOutput};
use serde_json::Value;

/// Below both vendors' limits on nesting.
const DEPTH_MAX: usize = 5;

/// What a server is asked to hold a reply to.
pub(crate) enum Format<'a> {
    Schema(&'a Value),
    AnyObject,
}

pub(crate) fn format_for(request: &Request, structured: StructuredOutput) -> Option<Format<'_>> {
    let schema = request.output_schema.as_ref()?;
    match structured {
        StructuredOutput::JsonSchema if is_enforceable(schema) => Some(Format::Schema(schema)),
        StructuredOutput::JsonSchema | StructuredOutput::JsonObject => {
            (schema["type"] == "object").then_some(Format::AnyObject)
        }
        StructuredOutput::None => None,
    }
}

/// Whether the schema is in the subset that both protocols' vendors take: an object whose objects are
/// all closed, with every property required, and no constraint but types and listed values. Any other
/// could be refused with 400, and rewriting it would change what its author allows.
fn is_enforceable(schema: &Value) -> bool {
    schema["type"] == "object" && is_plain(schema, DEPTH_MAX)
}

fn is_plain(schema: &Value, depth_left: usize) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_plain_inside = |inner| depth_left > 0 && is_plain(inner, depth_left - 1);
    let (own_keywords, is_sound): (&[&str], _) = match schema["type"].as_str() {
        Some("object") => {
            let is_required =
                |name: &String| schema["required"].as_array().is_some_and(|names| names.iter().any(|one| one == name));
            let is_whole = schema["properties"].as_object().is_some_and(|properties| {
                schema["required"].as_array().map(Vec::len) == Some(properties.len())
                    && properties.iter().all(|(name, inner)| is_required(name) && is_plain_inside(inner))
            });
            (&["properties", "required", "additionalProperties"], is_whole && schema["additionalProperties"] == false)
        }
        Some("array") => (&["items"], is_plain_inside(&schema["items"])),
        Some("string" | "number" | "integer" | "boolean") => (&["enum"], true),
        _ => return false,
    };
    let is_known =
        |keyword: &str| ["type", "title", "description"].contains(&keyword) || own_keywords.contains(&keyword);
    is_sound && keywords.keys().all(|keyword| is_known(keyword))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_closed_and_unconstrained_schemas_are_enforceable() {
        let closed = |inner| json!({"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": false});
        assert!(is_enforceable(&closed(
            json!({"type": "array", "items": closed(json!({"type": "string", "enum": ["x"]}))})
        )));
        let mut optional = closed(json!({"type": "string"}));
        optional["required"] = json!([]);
        for schema in [
            json!({"type": "object", "required": ["a"]}),
            json!({"type": "array", "items": {"type": "string"}}),
            closed(json!({"type": "integer", "minimum": 1})),
            closed(json!({"type": "object", "properties": {}, "required": []})),
            closed(json!({"enum": ["x"]})),
            (0..6).fold(json!({"type": "string"}), |inner, _| closed(inner)),
            optional,
        ] {
            assert!(!is_enforceable(&schema), "{schema}");
        }
    }
}
