//! Deciding a step's next attempt from those that it has made. A resumed step decides the same way.

use std::time::Duration;

use atlas_provider_sdk::FailureCode;

use super::patience::{Patience, backoff};
use super::spec::StepSpec;
use crate::model::{Binding, ModelRef};
use crate::pace::PAUSE_MAX;
use crate::run::{Attempt, FailedCode, Passing, SkipCode, Verdict};
use crate::text::clip;

/// Tries after a 429 before the chain moves on, whatever `retry` says. They cost nothing.
const RATE_LIMIT_RETRIES_MAX: u32 = 3;
const CORRECTION_CHARS_MAX: usize = 400;
pub const CORRECTION_BYTES_MAX: usize = 4 * CORRECTION_CHARS_MAX + 128;

/// What a step may still ask of one model of its chain.
#[derive(Debug)]
pub struct Try<'a> {
    pub binding: &'a Binding,
    /// Whether this model has not been tried yet in this step.
    pub is_first: bool,
    /// Passing failures have sent the chain on past it. It is tried again if no other model is left.
    pub is_set_aside: bool,
    /// To be added after the projection.
    pub correction: Option<String>,
    /// After a failure that is not a passing one.
    pub delay: Duration,
}

/// The models that are not used up, in the chain's order.
pub fn tries_left<'a>(spec: &'a StepSpec, attempts: &[Attempt], patience: Patience) -> Vec<Try<'a>> {
    spec.chain.iter().filter_map(|binding| try_left(spec, binding, attempts, !patience.is_none())).collect()
}

fn try_left<'a>(spec: &StepSpec, binding: &'a Binding, attempts: &[Attempt], is_patient: bool) -> Option<Try<'a>> {
    let mut next = Try { binding, is_first: true, is_set_aside: false, correction: None, delay: Duration::ZERO };
    let mut counts = FailureCounts::default();
    let mut left_out = Vec::new();
    for attempt in attempts.iter().filter(|attempt| attempt.model() == Some(&binding.model) && !attempt.is_void()) {
        next.is_first = false;
        next.delay = Duration::ZERO;
        // Each turn has its own retries.
        if attempt.tool_calls().is_some() {
            counts = FailureCounts::default();
            next.correction = None;
        }
        next.is_set_aside = match (attempt, attempt.verdict()) {
            (Attempt::Skipped { code: SkipCode::ThinkingUnsupported | SkipCode::CannotSee, .. }, _) => return None,
            (Attempt::Skipped { .. }, _) => true,
            // The next request leaves that setting out, so it is no repeat, and uses up no retry.
            (Attempt::Call(call), _)
                if let Some(setting) = call.refused_setting().filter(|setting| !left_out.contains(setting)) =>
            {
                left_out.push(setting);
                false
            }
            (_, Some(verdict @ Verdict::Rejected { code, reason, .. })) => {
                let is_wait_long = verdict.asked_wait().is_some_and(|asked| asked > PAUSE_MAX);
                let is_agent = matches!(attempt, Attempt::Process { .. });
                match verdict.passing() {
                    // An agent's turns before its 429 were paid for.
                    Some(Passing::Limit) if !is_agent => {
                        counts.limits += 1;
                        counts.limits > RATE_LIMIT_RETRIES_MAX || is_wait_long
                    }
                    Some(_) if is_patient => {
                        counts.outages += 1;
                        counts.outages > spec.retry || is_wait_long
                    }
                    passing => {
                        counts.faults += 1;
                        if counts.faults > spec.retry || !code.is_retryable() || is_wait_long {
                            return None;
                        }
                        if code.is_outage() && passing.is_none() {
                            next.delay = verdict.asked_wait().unwrap_or(backoff(counts.faults));
                        }
                        next.correction = correction(*code, reason).or(next.correction);
                        false
                    }
                }
            }
            // A call lost in a crash says nothing about the model, so it uses up no retry.
            _ => false,
        };
    }
    (is_patient || !next.is_set_aside).then_some(next)
}

#[derive(Default)]
struct FailureCounts {
    limits: u32,
    outages: u32,
    /// Those that use up `retry`.
    faults: u32,
}

/// For a fault that the model could put right if it were told.
fn correction(code: FailedCode, reason: &str) -> Option<String> {
    let can_be_told = matches!(
        code,
        FailedCode::Attempt(FailureCode::SchemaMismatch | FailureCode::NoRoute)
            | FailedCode::CheckFailed
            | FailedCode::NoChange
            | FailedCode::MergeConflict
            | FailedCode::ChangeTooLarge
            | FailedCode::PermissionDenied
    );
    let reason = clip(reason, CORRECTION_CHARS_MAX);
    can_be_told.then(|| format!("\n\nYour previous reply was rejected: {reason}\nAnswer again, and put that right."))
}

/// What a step's last attempt says of its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelSign {
    Working,
    /// An outage has sent the step's chain on past it.
    Down,
}

pub fn model_sign<'a>(spec: &StepSpec, attempts: &'a [Attempt]) -> Option<(&'a ModelRef, ModelSign)> {
    let last = attempts.last()?;
    let binding = spec.chain.iter().find(|binding| Some(&binding.model) == last.model())?;
    let model = last.model()?;
    let is_given_up = || try_left(spec, binding, attempts, false).is_none();
    match last.verdict()? {
        Verdict::Accepted(_) | Verdict::WantsTools { .. } => Some((model, ModelSign::Working)),
        Verdict::Rejected { code, .. } if code.is_outage() && is_given_up() => Some((model, ModelSign::Down)),
        _ => None,
    }
}
