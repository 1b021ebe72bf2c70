//! Deciding a step's next attempt from those that it has made. A resumed step decides the same way.

use std::time::Duration;

use atlas_provider_sdk::FailureCode;

use super::spec::StepSpec;
use crate::model::ModelRef;
use crate::run::{Attempt, Call, FailedCode, StepState, Verdict};
use crate::text::clip;

/// Tries after a 429, whatever `retry` says. They cost nothing.
const RATE_LIMIT_RETRIES_MAX: u32 = 3;
/// A vendor that asks for a longer wait has no room for us, and the chain moves on.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(120);
const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(8);
const CORRECTION_CHARS_MAX: usize = 400;
pub const CORRECTION_BYTES_MAX: usize = 4 * CORRECTION_CHARS_MAX + 128;

#[derive(Debug, PartialEq, Eq)]
pub struct Try {
    /// Into the step's chain.
    pub index: usize,
    /// Whether this model has not been tried yet in this step.
    pub is_first: bool,
    /// To be added after the projection.
    pub correction: Option<String>,
    pub delay: Duration,
}

/// `None` when the chain is exhausted.
pub fn next_try(spec: &StepSpec, attempts: &[Attempt]) -> Option<Try> {
    spec.chain.iter().enumerate().find_map(|(index, binding)| {
        let mut next = Try { index, is_first: true, correction: None, delay: Duration::ZERO };
        let mut failures = 0;
        let mut rate_limits = 0;
        for attempt in attempts.iter().filter(|attempt| attempt.model() == Some(&binding.model) && !attempt.is_void()) {
            if matches!(attempt, Attempt::Skipped { .. }) {
                return None;
            }
            next.is_first = false;
            next.delay = Duration::ZERO;
            // Each turn has its own retries.
            if attempt.tool_calls().is_some() {
                failures = 0;
                rate_limits = 0;
                next.correction = None;
            }
            // A call lost in a crash says nothing about the model, so it uses up no retry.
            let Some(Verdict::Rejected { code, reason, retry_after_ms }) = attempt.verdict() else {
                continue;
            };
            let asked = retry_after_ms.map(Duration::from_millis);
            if *code == FailureCode::RateLimited.into() {
                rate_limits += 1;
            } else {
                failures += 1;
                next.delay = if code.is_outage() { pause(asked, failures)? } else { Duration::ZERO };
            }
            let is_spent = failures > spec.retry || rate_limits > RATE_LIMIT_RETRIES_MAX;
            if is_spent || !code.is_retryable() || pause(asked, 1).is_none() {
                return None;
            }
            if matches!(
                code,
                FailedCode::Attempt(FailureCode::SchemaMismatch | FailureCode::NoRoute)
                    | FailedCode::NoChange
                    | FailedCode::BinaryChange
                    | FailedCode::ChangeTooLarge
                    | FailedCode::PermissionDenied
            ) {
                let reason = clip(reason, CORRECTION_CHARS_MAX);
                next.correction =
                    Some(format!("\n\nYour previous reply was rejected: {reason}\nAnswer again, and put that right."));
            }
        }
        Some(next)
    })
}

/// How long to wait after the `count`th failure; `None` if the vendor asked for too long.
fn pause(asked: Option<Duration>, count: u32) -> Option<Duration> {
    let backoff = BACKOFF_FIRST.saturating_mul(1 << count.min(16)).min(BACKOFF_MAX);
    Some(asked.unwrap_or(backoff)).filter(|pause| *pause <= RETRY_AFTER_MAX)
}

/// How long a provider should be left alone, if the step's last call was turned away by its rate limit.
pub fn rate_limit_pause(step: &StepState) -> Option<Duration> {
    let asked_to_wait = |call: &Call| match call.end.as_ref()?.verdict {
        Verdict::Rejected { code: FailedCode::Attempt(FailureCode::RateLimited), retry_after_ms, .. } => {
            Some(retry_after_ms)
        }
        _ => None,
    };
    let calls = step.attempts.iter().rev().flat_map(|attempt| attempt.calls().iter().rev());
    let model = &calls.clone().next()?.start.model;
    let in_a_row: Vec<Option<u64>> =
        calls.take_while(|call| call.start.model == *model).map_while(asked_to_wait).collect();
    pause(in_a_row.first()?.map(Duration::from_millis), in_a_row.len() as u32)
}

/// What a step's last attempt says of its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelSign {
    Working,
    /// The step has given up on it for an outage.
    Down,
}

pub fn model_sign<'a>(spec: &StepSpec, attempts: &'a [Attempt]) -> Option<(&'a ModelRef, ModelSign)> {
    let last = attempts.last()?;
    let model = last.model().filter(|model| spec.chain.iter().any(|binding| binding.model == **model))?;
    let is_given_up = || next_try(spec, attempts).is_none_or(|next| next.is_first);
    match last.verdict()? {
        Verdict::Accepted(_) | Verdict::WantsTools { .. } => Some((model, ModelSign::Working)),
        Verdict::Rejected { code, .. } if code.is_outage() && is_given_up() => Some((model, ModelSign::Down)),
        _ => None,
    }
}
