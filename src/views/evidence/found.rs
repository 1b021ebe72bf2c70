//! One gate of a run, open or not.

use atlas_core::run::{Decision, GateState, RunState, Status, StepId, StepStart};
use atlas_core::workflow::Values;
use serde::Serialize;

use crate::graph::Graph;
use crate::store::RunFolder;

pub struct FoundGate<'a> {
    pub folder: &'a RunFolder,
    pub state: &'a RunState,
    pub status: Status,
    pub whole: &'a Graph,
    pub id: &'a StepId,
    pub start: &'a StepStart,
    pub gate: &'a GateState,
}

#[derive(Serialize)]
pub struct PastAnswer {
    pub step: StepId,
    pub pass: u32,
    pub decision: Decision,
    pub comment: String,
    pub values: Option<Values>,
    pub pick: Option<String>,
    pub decided_by: Option<String>,
    pub at: String,
}

impl PastAnswer {
    pub fn of(id: &StepId, gate: &GateState) -> Option<Self> {
        let (at, answer) = gate.answer.as_ref()?;
        Some(Self {
            step: id.clone(),
            pass: id.pass,
            decision: answer.decision,
            comment: answer.comment.clone(),
            values: answer.values.clone(),
            pick: answer.pick.clone(),
            decided_by: answer.decided_by.clone(),
            at: at.to_string(),
        })
    }
}
