//! `export const meta`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use atlas_core::problem::Position;
use atlas_core::run::FailedCode;
use atlas_core::workflow::{SOURCE_BYTES_MAX, Workflow, asked_heading};
use serde_json::{Map, Value};

use super::fault::ScriptFault;
use super::protocol::Delivery;
use super::session::Session;
use super::source::ScriptSource;

/// These describe the script to a reader, and ask for nothing.
const DESCRIPTIVE: [&str; 3] = ["whenToUse", "pattern", "resumable"];
const HEADING: [&str; 4] = ["name", "description", "inputs", "guards"];

pub struct Meta {
    pub heading: Workflow,
    pub(super) phase_models: BTreeMap<String, Value>,
    pub(super) phase_titles: Vec<String>,
    pub(super) promises_report: bool,
    pub(super) ignored: Vec<String>,
}

impl Meta {
    /// Compiles the script, and runs it no further than its `meta`. This blocks.
    pub fn read(text: &str) -> io::Result<Result<Self, ScriptFault>> {
        let wrong = |reason: &str| ScriptFault::new(FailedCode::ScriptError, reason);
        if text.len() > SOURCE_BYTES_MAX {
            return Ok(Err(wrong("the script is larger than 1 MiB; pass large text in `inputs`")));
        }
        if text.contains('\0') {
            return Ok(Err(wrong("the script holds a NUL character; save it as UTF-8")));
        }
        let source = ScriptSource::new(text);
        let start = Delivery::Start { task: String::new(), inputs: Map::new(), is_meta_only: true };
        let stretch = Session::open(&source.function(source.has_meta))?.tell(&start)?;
        Ok(stretch.and_then(|stretch| {
            let end = stretch.end.ok_or_else(|| wrong("`meta` must be a plain value, which waits for nothing"))?;
            let position = source.locate(&end.stack);
            let json = end.what.result(source.is_past_end(&end.stack)).map_err(|fault| fault.at(position))?;
            serde_json::from_str(&json)
                .map_err(|_| wrong("`meta` must be an object"))
                .and_then(Self::of)
                .map_err(|fault| fault.at(position.map(|at| Position { column: 1, ..at })))
        }))
    }

    fn of(mut fields: Map<String, Value>) -> Result<Self, ScriptFault> {
        let heading: Value = HEADING.into_iter().filter_map(|key| fields.shift_remove_entry(key)).collect();
        let phases = fields.shift_remove("phases").unwrap_or_default();
        let phases = || phases.as_array().into_iter().flatten();
        let of_phases = phases()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .filter(|key| !["title", "detail", "model"].contains(&key.as_str()));
        let of_phases = BTreeSet::from_iter(of_phases.map(|key| format!("phases[].{key}")));
        let model_of = |phase: &Value| Some((phase["title"].as_str()?.to_owned(), phase.get("model")?.clone()));
        let is_deliverable_kind = fields
            .shift_remove("outputKind")
            .is_some_and(|kind| kind.as_str().is_some_and(|kind| kind.ends_with("_deliverable")));
        let is_declared =
            fields.shift_remove("deliverable").is_some_and(|promise| !promise.is_null() && promise != false);
        Ok(Self {
            heading: asked_heading(&heading).map_err(|problem| ScriptFault::of_problem(&problem))?,
            phase_models: phases().filter_map(model_of).collect(),
            phase_titles: phases().filter_map(|phase| Some(phase["title"].as_str()?.to_owned())).collect(),
            promises_report: is_declared || is_deliverable_kind,
            ignored: fields
                .into_iter()
                .map(|(key, _)| key)
                .filter(|key| !DESCRIPTIVE.contains(&key.as_str()))
                .chain(of_phases)
                .collect(),
        })
    }
}
