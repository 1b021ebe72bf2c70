//! What a run that looks fine might otherwise hide.

use std::collections::BTreeMap;
use std::fmt;

use atlas_core::run::{Decision, FailedCode, Outcome, RunState, StepId, StepState, Verdict};
use atlas_core::text::{self, clip};
use atlas_core::workflow::{CLOSING, Plan};
use atlas_provider_sdk::FailureCode;
use indexmap::IndexMap;
use serde::Serialize;

use crate::graph::name_of_step;
use crate::store::Artifacts;

const ITEMS_NAMED_MAX: usize = 20;
const KINDS_MAX: usize = 10;
const REASON_CHARS_MAX: usize = 300;

#[derive(Serialize)]
pub struct Warning {
    /// Empty if it is about the whole run.
    pub steps: Vec<StepId>,
    #[serde(flatten)]
    pub cause: Cause,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// A bad key or an empty account that the run went on from. Only the owner can mend it.
    Account {
        model: String,
        code: String,
        repair: &'static str,
    },
    Rejected {
        subject: Option<String>,
        by: Option<String>,
        reason: String,
    },
    /// With no code, the node's own `on_error` bore it.
    Failed {
        code: Option<String>,
    },
    Fallback,
    /// A doubt that was recorded with an accepted result.
    Note {
        text: String,
    },
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account { model, code, repair } => write!(formatter, "{model} failed with {code}. {repair}"),
            Self::Rejected { subject, by, reason } => {
                let subject =
                    subject.as_ref().map(|subject| format!("{} was ", text::quote(subject))).unwrap_or_default();
                write!(formatter, "{subject}rejected by {}, who said “{reason}”", by.as_deref().unwrap_or("a person"))
            }
            Self::Failed { code: Some(code) } => write!(formatter, "it failed with {code}"),
            Self::Failed { code: None } => formatter.write_str("it failed, and on_error let the run go on"),
            Self::Fallback => formatter.write_str("a fallback model answered"),
            Self::Note { text } => formatter.write_str(text),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.steps.is_empty() {
            write!(formatter, "{}: ", text::list(self.steps.iter().map(ToString::to_string)))?;
        }
        write!(formatter, "{}.", self.cause)
    }
}

impl Warning {
    /// As it is displayed, but with what each failed item was about.
    pub fn naming_items(&self, artifacts: &Artifacts, state: &RunState) -> String {
        if !matches!(self.cause, Cause::Failed { .. }) {
            return self.to_string();
        }
        let name = |id: &StepId| match state.step(id) {
            _ if !id.is_in_item() => id.to_string(),
            // A file that could not be read never began, and its failure names it.
            Some(step @ StepState { outcome: Some(Outcome::SoftFailed { failure, .. }), .. }) if !step.has_begun() => {
                format!("{id} ({})", clip(&failure.reason, REASON_CHARS_MAX))
            }
            _ => name_of_step(artifacts, state, id),
        };
        let mut names = Vec::from_iter(self.steps.iter().take(ITEMS_NAMED_MAX).map(name));
        if self.steps.len() > names.len() {
            names.push(format!("and {} more", self.steps.len() - names.len()));
        }
        format!("{}: {}.", names.join(", "), self.cause)
    }

    /// Whether it belongs on a gate's page, which tells of fallbacks and decisions by itself, and not of other items.
    pub fn concerns(&self, gate: &StepId) -> bool {
        let is_near = |step: &StepId| step.items().zip(gate.items()).all(|(own, other)| own == other);
        match self.cause {
            Cause::Fallback | Cause::Rejected { .. } => false,
            _ => self.steps.is_empty() || self.steps.iter().any(is_near),
        }
    }
}

pub fn warnings(state: &RunState) -> Vec<Warning> {
    let mut steps_by_cause = IndexMap::<Cause, Vec<StepId>>::new();
    for (id, step) in state.finished_steps() {
        for cause in causes(state, id, step) {
            steps_by_cause.entry(cause).or_default().push(id.clone());
        }
    }
    // Each rejection has its own reason, so many of them must not crowd the rest out.
    let (rejections, others): (Vec<_>, Vec<_>) =
        steps_by_cause.into_iter().partition(|(cause, _)| matches!(cause, Cause::Rejected { .. }));
    let of_steps = rejections.into_iter().take(KINDS_MAX).chain(others.into_iter().take(KINDS_MAX));
    account_warnings(state).chain(of_steps.map(|(cause, steps)| Warning { steps, cause })).collect()
}

fn causes(state: &RunState, id: &StepId, step: &StepState) -> Vec<Cause> {
    if let Some(answer) = step.answer().filter(|answer| answer.decision == Decision::Reject) {
        return vec![Cause::Rejected {
            subject: state.subject(id),
            by: answer.decided_by.clone(),
            reason: clip(&answer.comment, REASON_CHARS_MAX),
        }];
    }
    match &step.outcome {
        // The gate has said so.
        Some(Outcome::SoftFailed { failure, .. }) if failure.code == FailedCode::HumanRejected => Vec::new(),
        Some(Outcome::SoftFailed { failure, .. }) => {
            let is_borne_by_another = id.node == CLOSING || id.parent().is_some() || !state.bound.is_empty();
            vec![Cause::Failed { code: is_borne_by_another.then(|| failure.code.to_string()) }]
        }
        Some(Outcome::Succeeded(result)) => {
            let notes = result.accepted.notes.iter().map(|text| Cause::Note { text: text.clone() });
            result.degraded.then_some(Cause::Fallback).into_iter().chain(notes).collect()
        }
        _ => Vec::new(),
    }
}

fn account_warnings(state: &RunState) -> impl Iterator<Item = Warning> {
    let mut by_model = BTreeMap::new();
    for attempt in state.steps.values().flat_map(|step| step.tries()).filter(|_| !state.has_failed()) {
        let rejection = attempt.model().zip(attempt.verdict().and_then(Verdict::rejection));
        if let Some((model, (code @ FailedCode::Attempt(FailureCode::Auth | FailureCode::OutOfCredit), _))) = rejection
        {
            by_model.insert(model, code);
        }
    }
    by_model.into_iter().map(|(model, code)| Warning {
        steps: Vec::new(),
        cause: Cause::Account { model: model.to_string(), code: code.to_string(), repair: code.repair() },
    })
}

pub fn cap_overrun(plan: &Plan, state: &RunState) -> Option<String> {
    let spent = state.totals.accounted;
    let cap = plan.cap.map(|cap| cap.nanousd).filter(|cap| spent > *cap)?;
    Some(format!("The cost, {spent}, passed the cap of {cap}: a vendor reported more than was reserved."))
}
