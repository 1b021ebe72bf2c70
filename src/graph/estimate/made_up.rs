//! Making up a value that meets a JSON Schema. The caller checks that it does.

use atlas_core::run::{Decision, GateOutput};
use atlas_core::step::Work;
use serde_json::{Map, Value, json};

use super::sizes::{BYTES_PER_TOKEN_TYPICAL, OUTPUT_TOKENS_TYPICAL};

const DEPTH_MAX: usize = 12;
const ITEMS_USUAL: u64 = 2;
/// Bounds what a schema's minimums can ask for.
const VALUES_MAX: u64 = 20_000;

/// Only what the schema requires, so that relying on anything else shows.
pub fn made_up(schema: &Value) -> Value {
    Maker { root: schema, left: VALUES_MAX }.value(schema, 0, 0)
}

/// What a person might answer at a gate.
pub fn made_up_answer(gate: &Work, decision: Decision, comment: &str) -> GateOutput {
    let filled = |form: &atlas_core::workflow::Form| {
        let fields = form.iter().filter(|_| decision == Decision::Approve);
        fields.map(|(name, field)| (name.clone(), made_up(&field.schema.clone().into()))).collect()
    };
    GateOutput { decision, comment: comment.to_owned(), values: gate.form().map(filled), pick: None }
}

/// As long as a usual reply, so that whatever is built from it has a usual size.
pub fn made_up_text(output_cap: Option<u32>) -> String {
    const SENTENCE: &str = "A made-up answer. ";
    let bytes = u64::from(OUTPUT_TOKENS_TYPICAL.min(output_cap.unwrap_or(u32::MAX))) * BYTES_PER_TOKEN_TYPICAL;
    SENTENCE.repeat((bytes as usize).div_ceil(SENTENCE.len())).trim_end().to_owned()
}

struct Maker<'a> {
    root: &'a Value,
    left: u64,
}

impl Maker<'_> {
    /// The schema with its reference, its `allOf` and its first alternative folded in.
    fn flat(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut flat = schema.as_object().cloned().unwrap_or_default();
        let root = self.root;
        let target = schema["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
        let first = ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].get(0));
        for part in target.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()).chain(first) {
            if depth > DEPTH_MAX || self.left == 0 {
                break;
            }
            self.left -= 1;
            for (keyword, value) in self.flat(part, depth + 1) {
                match (flat.entry(keyword).or_insert(value.clone()), value) {
                    (Value::Array(own), Value::Array(more)) if *own != more => own.extend(more),
                    (Value::Object(own), Value::Object(more)) => own.extend(more),
                    _ => {}
                }
            }
        }
        flat
    }

    /// `nth` tells the elements of an array apart.
    fn value(&mut self, schema: &Value, depth: usize, nth: u64) -> Value {
        if depth > DEPTH_MAX || self.left == 0 {
            return Value::Null;
        }
        self.left -= 1;
        let schema = Value::Object(self.flat(schema, depth));
        let pick = |keyword: &str| {
            schema[keyword]
                .as_array()
                .filter(|listed| !listed.is_empty())
                .map(|listed| &listed[nth as usize % listed.len()])
        };
        if let Some(value) = schema.get("const").or(pick("enum")).or(pick("examples")).or(schema.get("default")) {
            return value.clone();
        }
        let count = |keyword: &str| schema[keyword].as_u64().map(|count| count.min(VALUES_MAX));
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let implied = if has(&["required", "properties"]) {
            "object"
        } else if has(&["items", "minItems"]) {
            "array"
        } else if has(&["minimum", "maximum"]) {
            "number"
        } else {
            "string"
        };
        match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or(implied) {
            "object" => {
                let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                Value::Object(
                    names
                        .map(|name| (name.to_owned(), self.value(&schema["properties"][name], depth + 1, nth)))
                        .collect(),
                )
            }
            "array" => {
                let usual = if depth < DEPTH_MAX / 2 {
                    ITEMS_USUAL.min(schema["items"]["enum"].as_array().map_or(u64::MAX, |listed| listed.len() as u64))
                } else {
                    0
                };
                let length =
                    usual.min(count("maxItems").unwrap_or(u64::MAX)).max(count("minItems").unwrap_or(0)).min(self.left);
                (0..length)
                    .map(|nth| {
                        self.value(schema["prefixItems"].get(nth as usize).unwrap_or(&schema["items"]), depth + 1, nth)
                    })
                    .collect()
            }
            kind @ ("integer" | "number") => number(&schema, kind == "integer", nth),
            "boolean" => true.into(),
            "null" => Value::Null,
            _ => {
                let text = match schema["format"].as_str() {
                    Some("date") => "2000-01-01".to_owned(),
                    Some("date-time") => "2000-01-01T00:00:00Z".to_owned(),
                    Some("email") => "someone@example.com".to_owned(),
                    Some("uri") => "https://example.com/".to_owned(),
                    _ => format!("{} made up", nth + 1),
                };
                let text = format!("{text:x<width$}", width = count("minLength").unwrap_or(0) as usize);
                text.chars().take(count("maxLength").unwrap_or(u64::MAX) as usize).collect::<String>().into()
            }
        }
    }
}

fn number(schema: &Value, is_whole: bool, nth: u64) -> Value {
    let bound = |keyword: &str| schema[keyword].as_f64();
    let wanted = match (bound("minimum").or(bound("exclusiveMinimum")), bound("maximum").or(bound("exclusiveMaximum")))
    {
        (Some(low), Some(high)) => f64::midpoint(low, high),
        (Some(low), None) => low + 1.0 + nth as f64,
        (None, Some(high)) => high - 1.0 - nth as f64,
        (None, None) => 1.0 + nth as f64,
    };
    let number = bound("multipleOf").or(is_whole.then_some(1.0)).map_or(wanted, |step| (wanted / step).ceil() * step);
    if number.fract() == 0.0 { json!(number as i64) } else { json!(number) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_made_up_meets_the_schemas_that_people_write() {
        let schemas = [
            json!({"required": ["a", "b"], "properties": {"b": {"type": "integer", "minimum": 3, "maximum": 4}}, "additionalProperties": {}}),
            json!({"type": "array", "minItems": 3, "uniqueItems": true, "items": {"type": "string", "minLength": 20, "maxLength": 30}}),
            json!({"type": "array", "uniqueItems": true, "items": {"enum": ["only"]}}),
            json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}),
            json!({"type": ["integer", "null"], "multipleOf": 5, "minimum": 1}),
            json!({"allOf": [{"required": ["a"]}, {"required": ["b"], "properties": {"b": {"const": 7}}}]}),
            json!({"oneOf": [{"type": "boolean"}, {"type": "string"}]}),
            json!({"$ref": "#/$defs/tree", "$defs": {"tree": {"type": "object", "required": ["kids"], "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}}}),
        ];
        for schema in schemas {
            let value = made_up(&schema);
            assert!(jsonschema::is_valid(&schema, &value), "{value} for {schema}");
        }
    }

    #[test]
    fn a_schema_that_never_ends_or_asks_for_millions_gets_something_small() {
        let endless = json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}, {"$ref": "#"}, {"$ref": "#"}]});
        let huge = json!({"minItems": 1_000_000, "items": {"minItems": 1_000_000}});
        assert!([endless, huge].iter().all(|schema| made_up(schema).to_string().len() < 1_000_000));
    }
}
