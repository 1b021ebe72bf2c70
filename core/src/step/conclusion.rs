//! How a step ends, and the artifact that it leaves if no attempt made one.

use serde_json::{Value, json};

use super::spec::StepSpec;
use crate::digest::Digest;
use crate::run::{
    Accepted, Attempt, Decision, FailedCode, GateOutput, Outcome, REASON_CHARS_MAX, RunFailure, StepId, StepResult,
};
use crate::workflow::OnError;

/// More than one attempt can add to a `<node>.error`: its reason, escaped, and its other fields.
const ERROR_BYTES_PER_ATTEMPT_MAX: u64 = 6 * REASON_CHARS_MAX as u64 + 1024;

/// Which failures of a step leave the run going, whatever its own `on_error` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Catch {
    #[default]
    Nothing,
    /// A step that it is part of deals with them.
    AllButFatal,
    /// The run's work is already done.
    All,
}

impl Catch {
    pub fn catches(self, code: FailedCode) -> bool {
        self == Self::All || (self == Self::AllButFatal && !code.ends_run())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conclusion {
    pub outcome: Outcome,
    /// To be stored before the outcome, which names it.
    pub artifact: Option<String>,
}

impl Conclusion {
    pub fn success(result: StepResult) -> Self {
        Self { outcome: Outcome::Succeeded(result), artifact: None }
    }

    /// A failure ends the run, unless the node or a step that this is part of can go on from it.
    pub fn failure(spec: &StepSpec, id: &StepId, catch: Catch, failure: RunFailure, attempts: &[Attempt]) -> Self {
        if catch.catches(failure.code) || spec.catches(failure.code) {
            Self::caught(id, spec.on_error, failure, attempts)
        } else {
            Self { outcome: Outcome::Failed { failure }, artifact: None }
        }
    }

    /// A failure that leaves a `<node>.error`, and the run going.
    pub fn caught(id: &StepId, on_error: OnError, failure: RunFailure, attempts: &[Attempt]) -> Self {
        let error = json!({
            "node": id.local_node(),
            "iteration": id.pass,
            "on_error": on_error,
            "error_class": failure.code,
            "error": failure.reason,
            "attempts": failed_attempts(attempts),
        });
        let text = error.to_string();
        Self { outcome: Outcome::SoftFailed { error: Digest::of(&text), failure }, artifact: Some(text) }
    }

    /// What a person's answer makes of a gate.
    pub fn of_answer(spec: &StepSpec, id: &StepId, catch: Catch, answer: &GateOutput) -> Self {
        let decision = answer.decision;
        let route = spec.gate_route(decision);
        if decision == Decision::Reject && route.is_none() {
            return Self::failure(spec, id, catch, RunFailure::new(FailedCode::HumanRejected, &answer.comment), &[]);
        }
        let text = json!(answer).to_string();
        let output = Digest::of(&text);
        let outcome = match decision {
            Decision::RequestChanges => Outcome::ChangesRequested { changes: output },
            Decision::Approve | Decision::Reject => {
                Outcome::of(Accepted { output, route: Vec::from_iter(route.map(str::to_owned)), ..Accepted::default() })
            }
        };
        Self { outcome, artifact: Some(text) }
    }
}

/// Crashes and passing failures that were ridden out are left out: they must not change what a later step reads.
fn failed_attempts(attempts: &[Attempt]) -> Vec<Value> {
    let is_passing = |attempt: &Attempt| {
        attempt.verdict().is_some_and(|verdict| verdict.is_lost_or_void() || verdict.passing().is_some())
    };
    let counted: Vec<&Attempt> = attempts.iter().filter(|attempt| !attempt.is_void()).collect();
    let told = counted.iter().enumerate().filter_map(|(index, attempt)| {
        let (code, reason) = attempt.failure()?;
        let is_last_word = counted[index + 1..].iter().all(|later| later.model() != attempt.model());
        (is_last_word || !is_passing(attempt))
            .then(|| json!({"model": attempt.model(), "error_type": code, "reason": reason}))
    });
    told.collect()
}

/// The most that a step's `<node>.error` can hold.
pub fn error_bytes_max(spec: &StepSpec) -> u64 {
    (2 + spec.chain.len() as u64 * (u64::from(spec.retry) + 2)) * ERROR_BYTES_PER_ATTEMPT_MAX
}
