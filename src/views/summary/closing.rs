//! What came of a workflow's `summary`.

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{RunState, StepId, StepState};
use atlas_core::text::clip;
use atlas_core::workflow::CLOSING;
use schemars::JsonSchema;
use serde::Serialize;

use super::budget::PART_BYTES_BUDGET;
use crate::store::RunFolder;

#[derive(Serialize, JsonSchema)]
pub struct ClosingSummary {
    pub model: Option<ModelRef>,
    pub sha256: Digest,
    pub path: String,
    pub text: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
    pub note: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ClosingError {
    pub error_type: String,
    pub error: String,
}

fn step(state: &RunState) -> Option<&StepState> {
    state.step(&StepId::new(None, CLOSING, 1))
}

pub fn summary(folder: &RunFolder, state: &RunState) -> Option<ClosingSummary> {
    let result = step(state)?.result()?;
    let totals = step(state)?.totals();
    let artifacts = folder.artifacts();
    let sha256 = result.accepted.output;
    Some(ClosingSummary {
        model: result.model,
        sha256,
        path: artifacts.path_to_show(sha256),
        text: clip(&String::from_utf8_lossy(&artifacts.read(sha256).ok()?), PART_BYTES_BUDGET / 2),
        input_tokens: totals.input_tokens,
        output_tokens: totals.output_tokens,
        cost_usd: totals.cost().map(NanoUsd::usd),
        note: "A model wrote this from the opening of each output. The outputs are the record.".to_owned(),
    })
}

pub fn error(state: &RunState) -> Option<ClosingError> {
    let failure = step(state)?.outcome.as_ref()?.failure()?;
    Some(ClosingError { error_type: failure.code.to_string(), error: failure.reason.clone() })
}
