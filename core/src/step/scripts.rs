//! A `script` node's code and an `llm` node's `check`: what each is given, and what its result means.

use std::borrow::Cow;

use atlas_provider_sdk::FailureCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::check::route;
use super::conclusion::{Catch, Conclusion};
use super::selection::Selections;
use super::spec::StepSpec;
use crate::digest::Digest;
use crate::run::{Accepted, FailedCode, InputRecord, Outcome, RunFailure, StepId};
use crate::text::{MIB, clip};
use crate::workflow::{Reference, TASK};

const RESULT_BYTES_MAX: usize = 64 * MIB;
const REASON_CHARS_MAX: usize = 400;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScriptTask {
    /// The body of a function.
    pub code: String,
    pub inputs: Vec<ScriptInput>,
    /// For a check: the reply.
    pub output: Option<ScriptInput>,
    /// The code is only compiled.
    pub is_syntax_check: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptInput {
    pub name: String,
    /// `None` if it is absent.
    pub text: Option<String>,
    /// It is never parsed, however much it looks like JSON.
    pub is_prose: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptReport {
    /// As JSON.
    Returned(String),
    ReturnedNothing,
    Threw(String),
    OutOfTime,
    OutOfMemory,
}

impl ScriptTask {
    pub fn of<E>(
        spec: &StepSpec,
        records: &[InputRecord],
        selections: &Selections,
        read: impl Fn(Digest) -> Result<String, E>,
    ) -> Result<Self, E> {
        let input = |name: &str, whole: Option<Digest>| {
            let pointer = name.parse::<Reference>().ok().and_then(|reference| reference.pointer);
            let text = match (whole, pointer) {
                (None, _) => None,
                (Some(whole), _) if spec.summarised.contains(&whole) => Some(json!({"sha256": whole}).to_string()),
                (Some(whole), None) => Some(read(whole)?),
                (Some(whole), Some(pointer)) => {
                    let part = selections.select_json(whole, &pointer, || read(whole).map(Cow::from))?;
                    part.ok().map(|part| part.text.to_string())
                }
            };
            Ok(ScriptInput { name: name.to_owned(), text, is_prose: name == TASK })
        };
        let inputs = records.iter().map(|record| input(&record.name, record.sha256)).collect::<Result<Vec<_>, E>>()?;
        Ok(Self { code: spec.work.check().unwrap_or(&spec.prompt).clone(), inputs, ..Self::default() })
    }

    pub fn checking(self, spec: &StepSpec, reply: String) -> Self {
        let output = ScriptInput { name: "output".to_owned(), text: Some(reply), is_prose: spec.schema.is_none() };
        Self { output: Some(output), ..self }
    }
}

impl ScriptReport {
    /// What it returned, as JSON.
    pub fn result(self) -> Result<String, RunFailure> {
        let (code, reason) = match self {
            Self::Returned(json) if json.len() <= RESULT_BYTES_MAX => return Ok(json),
            Self::Returned(_) => {
                (FailedCode::OutputTooLarge, format!("it returned over {} MiB", RESULT_BYTES_MAX / MIB))
            }
            Self::ReturnedNothing => (FailedCode::ScriptError, "it returned nothing; end it with `return`".to_owned()),
            Self::Threw(message) => (FailedCode::ScriptError, clip(&message, REASON_CHARS_MAX)),
            Self::OutOfTime => (FailedCode::ScriptTimeLimit, "it ran out of time".to_owned()),
            Self::OutOfMemory => (FailedCode::ScriptMemoryLimit, "it ran out of memory".to_owned()),
        };
        Err(RunFailure::new(code, reason))
    }

    /// Why a check with this report rejects its reply, if it does.
    pub fn rejection(self) -> Option<String> {
        match self.result() {
            Ok(json) if json == "true" => None,
            Ok(json) => Some(
                serde_json::from_str(&json)
                    .unwrap_or_else(|_| format!("the check returned {}", clip(&json, REASON_CHARS_MAX))),
            ),
            Err(failure) => Some(format!("the check could not judge it: {}", failure.reason)),
        }
    }
}

/// How a `script` node's step ends.
pub fn conclude(spec: &StepSpec, id: &StepId, catch: Catch, report: ScriptReport) -> Conclusion {
    let accept = |json: String| {
        let mut accepted = Accepted::default();
        if spec.schema.is_some() || !spec.routes.is_empty() {
            let value: Value = serde_json::from_str(&json).unwrap_or_default();
            let unfit = |code: FailureCode| move |reason| RunFailure::new(code.into(), reason);
            spec.schema
                .iter()
                .try_for_each(|schema| schema.check(&value))
                .map_err(unfit(FailureCode::SchemaMismatch))?;
            let chosen = if value.is_object() { &value[&spec.route_field] } else { &value };
            accepted.route = route(spec, chosen, &mut accepted.notes).map_err(unfit(FailureCode::NoRoute))?;
        }
        // An item's text keeps its quotes, so that its list can tell "12" from 12.
        let text = serde_json::from_str::<String>(&json).ok().filter(|_| id.item.is_none()).unwrap_or(json);
        Ok(Conclusion {
            outcome: Outcome::of(Accepted { output: Digest::of(&text), ..accepted }),
            artifact: Some(text),
        })
    };
    report.result().and_then(accept).unwrap_or_else(|failure| Conclusion::failure(spec, id, catch, failure, &[]))
}
