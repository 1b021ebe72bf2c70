//! The work within an output. Of a gate's form, that is what a person approved, and nothing else.

use atlas_core::problem::Code;
use atlas_core::run::{Decision, RunState, StepId};
use atlas_core::workflow::{Plan, Product};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cells;
use crate::error::Error;

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub value: &'a RawValue,
    pub is_form: bool,
}

impl Work<'_> {
    /// The text of a file that holds it: a string, or a form's only text.
    pub fn text(&self) -> Option<String> {
        let only_text = || {
            let mut texts = cells::fields(self.value)?.into_values().filter_map(cells::text);
            texts.next().filter(|_| self.is_form && texts.next().is_none())
        };
        cells::text(self.value).or_else(only_text)
    }
}

/// `answer` is a gate's output. The error is the person's reason.
pub fn approved_values(answer: &RawValue) -> Result<Work<'_>, String> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        decision: Decision,
        comment: String,
        #[serde(borrow)]
        values: &'a RawValue,
    }
    let Answer { decision, comment, values } = serde_json::from_str(answer.get()).map_err(|error| error.to_string())?;
    match decision {
        Decision::Approve => Ok(Work { value: values, is_form: true }),
        Decision::Reject | Decision::RequestChanges => Err(format!("human_rejected: {comment}")),
    }
}

pub fn not_approved(reason: String) -> Error {
    Error::new(Code::NotApproved, format!("nothing was approved ({reason})"), "Act on their reason in a new run.")
}

/// What people made of a step's output, if that was not to approve it as it is.
pub fn objections(state: &RunState, plan: &Plan, step: &StepId) -> Vec<String> {
    let output = state.step(step).and_then(|step| step.product(Product::Output));
    let objection = |(id, gate, _): (&StepId, &atlas_core::run::StepState, _)| {
        let shown = Vec::from_iter(gate.start.as_ref()?.inputs.iter().filter(|input| input.sha256 == output));
        let is_shown = |name: String| shown.iter().any(|input| input.name == name);
        let fills_form = plan.node(&id.node)?.form_sources().any(|(_, from)| is_shown(from.to_string()));
        match gate.answer().filter(|_| !shown.is_empty() && !id.is_in_item())?.decision {
            Decision::Approve => {
                fills_form.then(|| format!("This is the draft. What a person approved is the output of `{}`.", id.node))
            }
            Decision::Reject | Decision::RequestChanges => Some(format!("A person turned this down at {id}.")),
        }
    };
    state.gates().filter_map(objection).collect()
}
