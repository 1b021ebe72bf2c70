//! What a caller asks to have run.

use atlas_core::text::non_blank;
use atlas_core::workflow::Overrides;
use schemars::JsonSchema;
use serde::Deserialize;

use super::attachments::Attachment;

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct PlanArgs {
    /// What to work on; nodes consume it as `task`. Required unless no node does, or reuse_from supplies it.
    pub task: Option<String>,
    /// A saved or built-in workflow.
    pub workflow_id: Option<String>,
    /// The workflow's text. It wins over workflow_id.
    pub yaml: Option<String>,
    /// `Provider:model` for every node that names no model. See atlas_list_models.
    pub model: Option<String>,
    /// Node id (`outer/inner` within a sub-workflow) to fields that replace that node's for this run: model, fallback, prompt, system, thinking, max_output_tokens, temperature, seed, timeout_s, retry, max_turns, workdir, run, include, cwd, env, agent, instructions. Null clears a field.
    pub node_overrides: Option<Overrides>,
    /// A value for each of the workflow's declared `inputs`.
    pub inputs: Option<serde_json::Map<String, serde_json::Value>>,
    /// Files, folders or texts that nodes consume by name. One can also supply a declared input.
    pub attachments: Option<Vec<Attachment>>,
    /// A hard cap in US dollars. The lowest of this, the workflow's and the owner's applies.
    pub max_cost_usd: Option<f64>,
    /// Seconds that a model may give no good reply before its steps fail, in place of guards.patience_s. Default 900 for an outage, 21600 for a rate or usage limit.
    pub patience_s: Option<f64>,
    /// An earlier run whose unchanged steps are taken free. The workflow, task, inputs, attachments, models and cap come from it when left out. `last` is this workflow's newest run, if it has one, and reads attached paths afresh.
    pub reuse_from: Option<String>,
    /// Run only this many items of each outermost for_each, spread over the list. The result has `projected_usd` for them all; then run the rest with reuse_from.
    pub sample: Option<u32>,
    /// Wait for a lower price wherever a model has one: half price in OpenAI's and Anthropic's batch APIs, which may take a day, and DeepSeek's cheap hours.
    pub economy: Option<bool>,
    /// With reuse_from: nodes to run again even though nothing about them changed.
    pub rerun: Option<Vec<String>>,
    /// The execution_sha256 of a dry run. The run is refused if anything differs from that preview.
    pub expected_execution_sha256: Option<String>,
    /// Save the inline yaml under this id once the run is done. It never overwrites.
    pub persist_as: Option<String>,
    /// A script's text, for the tool and the command that take one.
    #[serde(skip)]
    pub script: Option<String>,
    #[serde(skip)]
    pub language: Language,
    /// The paths that the earlier run attached are read again.
    #[serde(skip)]
    pub rereads_attachments: bool,
}

/// What the caller takes the text to be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Yaml,
    Script,
    /// Whichever the saved file or the earlier run is.
    Either,
}

impl PlanArgs {
    /// The text of the workflow or script, if it is given inline.
    pub fn inline_text(&self) -> Option<&str> {
        non_blank(&self.script).or(non_blank(&self.yaml))
    }
}
