//! The arguments of the tool that runs a script.

use atlas_core::text::non_blank;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::planner::{Attachment, Language, PlanArgs};
use crate::service::RunArgs;

#[derive(Deserialize, JsonSchema)]
pub struct ScriptArgs {
    /// JavaScript: the body of an async function, after an optional `export const meta = {...}`.
    script: Option<String>,
    /// A saved or built-in script, such as review-report, in place of `script`.
    script_id: Option<String>,
    /// The script's `task`.
    task: Option<String>,
    /// `Provider:model` for every agent() that names none. See atlas_list_models.
    model: Option<String>,
    /// The script's `inputs`, by lower-case name.
    inputs: Option<Map<String, Value>>,
    /// Files, folders or texts. Each is added to `inputs`.
    attachments: Option<Vec<Attachment>>,
    /// A hard cap in US dollars. Default: the owner's, usually 5.
    max_cost_usd: Option<f64>,
    /// Seconds that a model may give no good reply before its calls fail. Default 900 for an outage, 21600 for a rate or usage limit.
    patience_s: Option<f64>,
    /// An earlier run whose unchanged calls are taken free. What is left out of this call comes from it.
    reuse_from: Option<String>,
    /// With reuse_from: labels whose calls are made again even if unchanged.
    rerun: Option<Vec<String>>,
    /// The execution_sha256 of a dry run. The run is refused if anything differs from that preview.
    expected_execution_sha256: Option<String>,
    /// Run it free on made-up answers: returns errors with their lines, phases, calls and a quote.
    #[serde(default)]
    dry_run: bool,
    /// Default true: wait for the run to end or open a gate, up to wait_s. False: return its id at once.
    wait: Option<bool>,
    /// Seconds to wait (default 50). The run goes on afterwards.
    wait_s: Option<f64>,
    /// Start another run even if an identical one is still going.
    #[serde(default)]
    new_run: bool,
}

impl ScriptArgs {
    pub fn into_run(self) -> Result<RunArgs> {
        if [&self.script, &self.script_id, &self.reuse_from].into_iter().all(|named| non_blank(named).is_none()) {
            return Err(Error::argument(
                "no script was given",
                "Give its text as `script`, or a `script_id` from atlas_list_workflows.",
            ));
        }
        let Self {
            script,
            script_id: workflow_id,
            task,
            model,
            inputs,
            attachments,
            max_cost_usd,
            patience_s,
            reuse_from,
            rerun,
            expected_execution_sha256,
            dry_run,
            wait,
            wait_s,
            new_run,
        } = self;
        let plan = PlanArgs {
            script,
            workflow_id,
            task,
            model,
            inputs,
            attachments,
            max_cost_usd,
            patience_s,
            reuse_from,
            rerun,
            expected_execution_sha256,
            language: Language::Script,
            ..PlanArgs::default()
        };
        Ok(RunArgs { plan, dry_run, wait, wait_s, new_run, ..RunArgs::default() })
    }
}
