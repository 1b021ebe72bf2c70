//! Taking a person's decision, whichever process has the run, or none.

use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::run::{Answer, COMMENT_CHARS_MAX, Channel, Decision, Gate, RunId, RunState};
use atlas_core::step::images_in;
use atlas_core::text::{self, MIB, non_blank, quote, variant_name};
use atlas_core::workflow::{ApprovalMode, Form, VALUES_BYTES_MAX, ValueFault, Values, check_values};
use serde::{Deserialize, Serialize};

use super::Engine;
use super::follower::Follower;
use super::lookup::run_folder;
use super::mailbox::new_request_id;
use crate::blocking::OffThread;
use crate::error::{Error, Result};
use crate::graph::Rivals;
use crate::store::Letter;

#[derive(Deserialize)]
pub struct DecideArgs {
    pub gate_id: String,
    pub evidence_sha256: String,
    pub decision: Decision,
    pub comment: Option<String>,
    pub values: Option<Values>,
    pub pick: Option<String>,
}

/// Who sends a decision, and how.
pub struct Decider {
    pub name: Option<String>,
    pub channel: Channel,
}

#[derive(Serialize)]
pub struct Decided {
    pub run_id: RunId,
    pub gate_id: String,
    pub decision: Decision,
}

impl Engine {
    /// Returns once the decision is on disk. If the run had no writer, this process carries it on.
    pub async fn decide(self: &Arc<Self>, run_id: &str, args: DecideArgs, decider: Decider) -> Result<Decided> {
        let folder = run_folder(&self.runs, run_id)?;
        let decided = Decided { run_id: folder.id.clone(), gate_id: args.gate_id.clone(), decision: args.decision };
        let run = folder.clone();
        let checked = self.blocking(move |engine| check(&engine.follow(&run)?, args, decider)).await;
        let answer = checked.map_err(|error| error.in_run(&folder.id))?;
        let letter = Letter::Decide { answer: answer.clone().into(), expires: self.expiry() };
        self.deliver(&folder, letter, move |state: &RunState| Ok(is_recorded(state, &answer)?.then_some(()))).await?;
        Ok(decided)
    }
}

/// Whether the ledger holds this very answer. It is an error if it never can.
fn is_recorded(state: &RunState, answer: &Answer) -> Result<bool> {
    let gate_id = &answer.gate.gate_id;
    let recorded = state.gate(gate_id).and_then(|(_, _, gate)| gate.answer.as_ref());
    let is_own = recorded.is_some_and(|(_, recorded)| recorded == answer);
    if is_own || state.open_gate(gate_id).is_some_and(|(_, _, open)| open.gate == answer.gate) {
        return Ok(is_own);
    }
    Err(not_open(state, &answer.gate.gate_id))
}

fn not_open(state: &RunState, gate_id: &str) -> Error {
    let message = match state.gate(gate_id).map(|(_, _, known)| &known.answer) {
        Some(Some((at, answer))) => {
            format!("this gate was already decided: {}, at {at}", variant_name(&answer.decision))
        }
        Some(None) => "this gate was withdrawn, because its run failed or was cancelled".to_owned(),
        None => format!("the run has no gate {}", quote(gate_id)),
    };
    Error::new(Code::GateNotOpen, message, "Go back to the list of open gates.")
}

/// Reads every byte of the evidence again, and holds it to the digest that the person saw.
fn check(run: &Follower, args: DecideArgs, decider: Decider) -> Result<Answer> {
    let comment = args.comment.unwrap_or_default().trim().to_owned();
    if comment.is_empty() && args.decision != Decision::Approve {
        return Err(Error::argument(
            "a rejection, or a request for changes, needs a reason",
            "Write one as the comment.",
        ));
    }
    if comment.chars().count() > COMMENT_CHARS_MAX {
        return Err(Error::argument(format!("the comment is over {COMMENT_CHARS_MAX} characters"), "Shorten it."));
    }
    let folder = &run.folder;
    let (id, start, recorded, gate) = run.with_state(|state| {
        let open = state.open_gate(&args.gate_id).and_then(|(id, step, open)| Some((id, step.start.as_ref()?, open)));
        let (id, start, open) = open.ok_or_else(|| not_open(state, &args.gate_id))?;
        Result::Ok((id.clone(), start.clone(), open.gate.clone(), Gate::of(&state.header, id, start)))
    })?;
    if gate != recorded || args.evidence_sha256.trim().parse() != Ok(gate.evidence_sha256) {
        return Err(Error::new(
            Code::StaleEvidence,
            "that is not the evidence of this gate",
            "Load the gate again, and decide on what it shows.",
        ));
    }
    let trees = start.inputs.iter().filter_map(|input| input.change.as_deref()).flat_map(|change| change.digests());
    let plan = run.with_state(|state| folder.plan(state))?;
    let artifacts = folder.artifacts();
    for digest in start.inputs.iter().filter_map(|input| input.sha256) {
        let text = artifacts.read_text(digest)?;
        images_in(&text, &plan).into_iter().try_for_each(|image| artifacts.read(image).map(drop))?;
    }
    for digest in trees {
        artifacts.read(digest)?;
    }
    artifacts.read_projection(&start)?;
    let node = plan.node(&id.node).ok_or_else(|| run.with_state(|state| not_open(state, &gate.gate_id)))?;
    let decision = args.decision;
    if decision == Decision::RequestChanges && node.approval_mode != ApprovalMode::Routed {
        return Err(Error::argument(
            "this gate has no way to request changes",
            "Approve it, or reject it with a reason.",
        ));
    }
    let values = checked_values(&node.form, args.values.unwrap_or_default(), decision)?;
    let pick = non_blank(&args.pick).map(str::to_owned);
    let rivals = run.with_state(|state| Rivals::among(&id, &start.inputs, state, &artifacts))?;
    let beaten = beaten_rivals(&rivals, pick.as_deref(), decision)?;
    Ok(Answer {
        gate,
        decision,
        comment,
        values,
        pick,
        not_picked: if decision == Decision::Approve { beaten } else { Vec::new() },
        decided_by: decider.name,
        channel: decider.channel,
        request_id: new_request_id(),
    })
}

/// `None` for a gate with no form.
fn checked_values(form: &Form, given: Values, decision: Decision) -> Result<Option<Values>> {
    if serde_json::to_vec(&given).map_or(0, |json| json.len()) > VALUES_BYTES_MAX {
        let message = format!("the form's values are over {} MiB", VALUES_BYTES_MAX / MIB);
        return Err(Error::argument(message, "Shorten them."));
    }
    let values = check_values(form, given, decision == Decision::Approve).map_err(|ValueFault { field, reason }| {
        Error::argument(format!("{}: {reason}", quote(&field)), "Correct that field.").with("field", field)
    })?;
    Ok((!form.is_empty()).then_some(values))
}

fn beaten_rivals(rivals: &Rivals, pick: Option<&str>, decision: Decision) -> Result<Vec<String>> {
    let names = text::list(rivals.0.iter().map(|rival| &rival.name));
    let next = format!("Send one of these as `pick`: {names}.");
    match pick {
        None if rivals.0.is_empty() || decision != Decision::Approve => Ok(Vec::new()),
        None => Err(Error::argument("this gate shows rival diffs of one file, so an approval must pick one", next)),
        Some(_) if rivals.0.is_empty() => Err(Error::argument("this gate shows no rival diffs", "Leave `pick` out.")),
        Some(pick) => {
            rivals.beaten_by(pick).ok_or_else(|| Error::argument(format!("{} is not a rival here", quote(pick)), next))
        }
    }
}
