//! Tool schemas in the plain dialect that every client and model vendor accepts.
//!
//! Some clients hide a tool, or the whole server, over a `$ref`, a `true` schema, a combinator at
//! the root or an unknown `format`; some vendors refuse a nullable argument.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub type Object = Map<String, Value>;

pub fn of_arguments<T: JsonSchema>() -> Object {
    generate::<T>(SchemaSettings::draft2020_12().for_deserialize(), false)
}

pub fn of_result<T: JsonSchema>() -> Object {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize(), true)
}

/// One object that fits several results: all their fields, and as required only the common ones.
pub fn any_of(results: impl IntoIterator<Item = Object>) -> Object {
    let merged = results.into_iter().reduce(|mut merged, mut other| {
        if let (Some(Value::Array(required)), Some(Value::Array(also))) =
            (merged.get_mut("required"), other.get("required"))
        {
            required.retain(|name| also.contains(name));
        }
        if let (Some(Value::Object(fields)), Some(Value::Object(more))) =
            (merged.get_mut("properties"), other.remove("properties"))
        {
            for (name, schema) in more {
                let field = fields.entry(name).or_insert_with(|| schema.clone());
                // A field that two results share takes the looser form.
                if schema["type"].is_array() || (field.get("enum").is_some() && schema.get("enum").is_none()) {
                    *field = schema;
                }
            }
        }
        merged
    });
    merged.unwrap_or_default()
}

/// Another server's schema as one plain object, which is all that vendors take at the root. The second result is the
/// part that this leaves out, for the model to be told of. The server still checks the arguments itself.
pub fn with_plain_root(mut root: Object) -> (Object, Option<Value>) {
    let keywords = ["anyOf", "oneOf", "allOf", "not", "enum", "$ref"];
    let taken: Object = keywords.into_iter().filter_map(|keyword| root.shift_remove_entry(keyword)).collect();
    let whole = Value::Object(root.clone());
    let resolve = |part: &Value| match part["$ref"].as_str().and_then(|path| whole.pointer(path.strip_prefix('#')?)) {
        Some(target) => target.clone(),
        None => part.clone(),
    };
    let listed = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| taken.get(keyword)?.as_array()).flatten();
    let referred = taken.get("$ref").map(|path| json!({"$ref": path}));
    let mut fields = root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let own_names: Vec<String> = fields.keys().cloned().collect();
    for part in listed.chain(&referred).map(resolve) {
        for (name, schema) in
            part["properties"].as_object().into_iter().flatten().filter(|(name, _)| !own_names.contains(name))
        {
            let field = fields.entry(name).or_insert_with(|| schema.clone());
            if field != schema {
                *field = json!({"anyOf": [field, schema]});
            }
        }
    }
    root.insert("type".to_owned(), "object".into());
    root.insert("properties".to_owned(), fields.into());
    (root, (!taken.is_empty()).then(|| taken.into()))
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings, keeps_null: bool) -> Object {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    normalise(&mut schema, keeps_null);
    let mut root = schema.as_object().cloned().unwrap_or_default();
    root.remove("description");
    root.entry("properties").or_insert_with(|| json!({}));
    root
}

fn normalise(schema: &mut Value, keeps_null: bool) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "title" | "format" => false,
        // `true` is what leaving these out means anyway.
        "additionalProperties" | "items" => *value != true,
        "default" => !value.is_null(),
        _ => true,
    });
    if !keeps_null {
        for keyword in ["type", "enum"] {
            if let Some(Value::Array(choices)) = keywords.get_mut(keyword) {
                choices.retain(|choice| !choice.is_null() && choice != "null");
            }
        }
        if let Some([only]) = keywords.get("type").and_then(Value::as_array).map(Vec::as_slice) {
            keywords.insert("type".to_owned(), only.clone());
        }
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| normalise(field, keeps_null)),
            ("anyOf" | "oneOf" | "allOf", Value::Array(choices)) => {
                choices.iter_mut().for_each(|choice| normalise(choice, keeps_null))
            }
            ("items" | "additionalProperties", inner) => normalise(inner, keeps_null),
            _ => {}
        }
    }
}
