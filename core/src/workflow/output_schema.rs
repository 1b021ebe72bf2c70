//! A node's `output_schema`: reading it, and holding replies to it.

use jsonschema::Validator;
use serde_json::Value;

use super::fields::Field;
use crate::problem::{Code, Problem};
use crate::text::{self, clip, quote};

/// The keywords that people mean to write, to catch a misspelling that would check nothing.
const KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema additionalItems \
    additionalProperties allOf anyOf const contains contentEncoding contentMediaType default definitions \
    dependencies dependentRequired dependentSchemas deprecated description else enum examples exclusiveMaximum \
    exclusiveMinimum format if items maxContains maxItems maxLength maxProperties maximum minContains minItems \
    minLength minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties \
    propertyNames readOnly required then title type unevaluatedItems unevaluatedProperties uniqueItems writeOnly";
const FAULTS_SHOWN_MAX: usize = 3;

#[derive(Debug)]
pub struct OutputSchema {
    pub json: Value,
    validator: Validator,
}

impl OutputSchema {
    /// References to other documents are refused: a schema never causes a fetch.
    pub fn compile(json: Value) -> Result<Self, String> {
        match jsonschema::options().offline().build(&json) {
            Ok(validator) => Ok(Self { json, validator }),
            Err(error) => Err(describe(&error)),
        }
    }

    /// The error says what is wrong, in words for the model and the user alike.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let faults: Vec<String> =
            self.validator.iter_errors(value).take(FAULTS_SHOWN_MAX).map(|error| describe(&error)).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    // The full message opens with the offending value, which may be the whole reply.
    let full = error.to_string();
    let message = if full.len() <= 160 { full } else { clip(&error.masked().to_string(), 160) };
    match error.instance_path().as_str() {
        "" => message,
        place => format!("at {}: {message}", clip(place, 60)),
    }
}

pub(super) fn read(field: &Field<'_>) -> Option<Value> {
    field.fields()?;
    check(field, field.yaml.to_json())
}

/// `json` is the schema that `field` stands for.
pub(super) fn check(field: &Field<'_>, mut json: Value) -> Option<Value> {
    let keywords = json.as_object_mut()?;
    if keywords.is_empty() {
        return field.report(
            Code::InvalidSchema,
            "the schema is empty",
            "Write `required: [field, ...]` or a JSON Schema, or remove it.",
        );
    }
    let mut is_sound = true;
    for key in
        keywords.keys().filter(|key| !key.starts_with("x-") && !KEYWORDS.split_whitespace().any(|known| known == *key))
    {
        let suggestion = text::suggest(key, KEYWORDS.split_whitespace());
        let hint = if suggestion.starts_with("Did") {
            suggestion
        } else {
            "Describe an object's fields under `properties`.".to_owned()
        };
        let message = format!("{} is not a JSON Schema keyword, so it would check nothing", quote(key));
        field.problems.borrow_mut().push(Problem::error(Code::InvalidSchema, field.path.key(key), message, hint));
        is_sound = false;
    }
    // Without a type, `required` and `properties` would let any string or number pass.
    if keywords.contains_key("required") || keywords.contains_key("properties") {
        keywords.entry("type").or_insert("object".into());
    }
    match OutputSchema::compile(json) {
        Ok(schema) => is_sound.then_some(schema.json),
        Err(reason) => field.report(
            Code::InvalidSchema,
            format!("{} is not a valid JSON Schema: {reason}", field.name()),
            "The short form is `required: [field, ...]`. A `$ref` may only point inside the schema.",
        ),
    }
}
