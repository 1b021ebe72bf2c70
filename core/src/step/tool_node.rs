//! A `tool` node's step: whether its tool is called, with which arguments, and what the result means.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::conclusion::{Catch, Conclusion};
use super::scripts::{self, ScriptInput, ScriptReport};
use super::spec::StepSpec;
use super::work::ToolWork;
use crate::run::{FailedCode, REASON_CHARS_MAX, RunFailure, RunId, StepId, StepState, ToolEnd};
use crate::text::clip;
use crate::workflow::Reference;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Call {
        after: Duration,
    },
    Conclude(ToolEnd),
    /// A crash lost the result of an act.
    InDoubt,
}

/// A tool that is not `is_repeatable` is called again only if it is known to have had no effect, and a person asks.
pub(super) fn next(step: &StepState, is_repeatable: bool, retry: u32) -> Next {
    let at_once = Next::Call { after: Duration::ZERO };
    let Some(last) = step.tool_uses.last() else { return at_once };
    let tries = step.tool_uses.iter().filter(|used| !used.is_forgiven).count() as u32;
    match last.end {
        None if is_repeatable => at_once,
        None => Next::InDoubt,
        Some(_) if last.is_forgiven && (is_repeatable || !last.may_have_acted()) => at_once,
        Some(end) if end.is_error && is_repeatable && tries <= retry => {
            Next::Call { after: Duration::from_secs(1 << tries.min(6)) / 2 }
        }
        Some(end) => Next::Conclude(end),
    }
}

pub fn in_doubt(what_happened: &str) -> RunFailure {
    let reason = format!("{what_happened}. It may have had its effect, so it is not called a second time");
    RunFailure { is_final: true, ..RunFailure::new(FailedCode::OutcomeUnknown, reason) }
}

/// The result of a call that is not made, because `run` may have made it.
pub fn passed_over(spec: &StepSpec, id: &StepId, catch: Catch, run: &RunId) -> Conclusion {
    scripts::conclude(spec, id, catch, ScriptReport::Returned(json!({"outcome": "unknown", "run_id": run}).to_string()))
}

/// `args`, with each input of `with` put in its place. One that is absent is left out. `schema` is the tool's own.
pub fn arguments(work: &ToolWork, inputs: &[ScriptInput], schema: &Value) -> Map<String, Value> {
    let mut arguments = Value::Object(work.args.clone());
    for (name, reference) in &work.with {
        let input = inputs.iter().find(|input| input.name == reference.to_string());
        let Some(text) = input.and_then(|input| input.text.as_deref()) else { continue };
        let is_own_name = schema["properties"].get(name).is_some();
        let path = if is_own_name { vec![name.as_str()] } else { Vec::from_iter(name.split('.')) };
        let mut place = &mut arguments;
        let mut wanted = schema;
        for field in path {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[field];
            wanted = &wanted["properties"][field];
        }
        *place = as_wanted(text, reference, wanted);
    }
    if let Value::Object(arguments) = arguments { arguments } else { Map::new() }
}

/// An artifact is text, so the tool's schema says whether `12` is a number. Where it is silent, only an object or a list is parsed.
fn as_wanted(text: &str, reference: &Reference, wanted: &Value) -> Value {
    let choices = wanted["anyOf"].as_array().into_iter().flatten().chain([wanted]);
    let types = Vec::from_iter(choices.flat_map(|choice| match &choice["type"] {
        Value::Array(several) => Vec::from_iter(several.iter().filter_map(Value::as_str)),
        one => Vec::from_iter(one.as_str()),
    }));
    let is_part = reference.pointer.is_some();
    let Ok(parsed) = serde_json::from_str::<Value>(text) else { return text.into() };
    let takes_text = types.contains(&"string");
    let is_kept = match &parsed {
        Value::String(_) => is_part,
        Value::Object(_) => !takes_text || types.contains(&"object"),
        Value::Array(_) => !takes_text || types.contains(&"array"),
        _ if types.is_empty() => is_part,
        Value::Null => is_part || !takes_text,
        _ => !takes_text || (is_part && types.iter().any(|kind| ["integer", "number", "boolean"].contains(kind))),
    };
    if is_kept { parsed } else { text.into() }
}

/// `text` is the artifact that `end` names. A result is judged as a script's is.
pub fn conclude(
    spec: &StepSpec,
    id: &StepId,
    catch: Catch,
    end: ToolEnd,
    is_repeatable: bool,
    text: String,
) -> Conclusion {
    if end.is_error {
        let name = spec.work.own_tool().map_or("", |tool| &tool.name);
        let said = format!("`{name}`: {}", clip(text.trim_end().trim_end_matches('.'), 2 * REASON_CHARS_MAX));
        let failure = if end.may_have_acted && !is_repeatable {
            in_doubt(&said)
        } else {
            RunFailure::new(FailedCode::ToolFailed, said)
        };
        return Conclusion::failure(spec, id, catch, failure, &[]);
    }
    let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
    scripts::conclude(spec, id, catch, ScriptReport::Returned(if is_json { text } else { json!(text).to_string() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_takes_the_type_that_the_tool_asks_for() {
        let nullable_text = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
        for (reference, text, wanted, expected) in [
            ("a.output", "12", json!({"type": "integer"}), json!(12)),
            ("a.output", "12", json!({"type": "string"}), json!("12")),
            ("a.output", "12", json!({}), json!("12")),
            ("a.output", "[1]", json!({}), json!([1])),
            ("a.output", "[1]", nullable_text.clone(), json!("[1]")),
            ("a.output", r#""quoted""#, json!({}), json!(r#""quoted""#)),
            ("a.output", "Dear all", json!({"type": "object"}), json!("Dear all")),
            ("a.output#/n", "12", json!({}), json!(12)),
            ("a.output#/n", "12", nullable_text.clone(), json!("12")),
            ("a.output#/n", "null", nullable_text, json!(null)),
            ("a.output#/n", r#""12""#, json!({}), json!("12")),
        ] {
            assert_eq!(as_wanted(text, &reference.parse().unwrap(), &wanted), expected, "{reference} {text} {wanted}");
        }
    }
}
