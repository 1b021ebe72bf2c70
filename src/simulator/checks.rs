//! The engine's promises, held against what the vendor and the people saw, and not against the ledger alone.

use std::collections::BTreeMap;

use atlas_core::money::NanoUsd;
use atlas_core::run::{Call, CapOwner, Decision, Ending, FailedCode, RunState, Status, StepId, Totals, Verdict};
use atlas_core::step::task::AttemptId;
use atlas_core::workflow::{CLOSING, Plan};

use super::vendor::Vendor;
use crate::accounts::Accounts;
use crate::step::Abort;
use crate::store::RunFolder;

/// What the engine has told people about a run.
#[derive(Default)]
pub struct Acknowledged {
    pub decisions: BTreeMap<String, Decision>,
    pub is_cancelled: bool,
    pub ending: Option<Status>,
    /// How many steps had finished when the run was last shown.
    pub steps_finished: usize,
}

pub fn nothing_acknowledged_is_lost(told: &Acknowledged, state: &RunState) {
    for (gate_id, decision) in &told.decisions {
        let recorded = state.gate(gate_id).and_then(|(_, _, gate)| gate.answer.as_ref());
        assert_eq!(recorded.map(|(_, answer)| answer.decision), Some(*decision), "the decision at {gate_id} was lost");
    }
    let ending = state.ending.as_ref().map(Status::of_ending);
    assert!(!told.is_cancelled || ending == Some(Status::Cancelled), "a cancel was lost");
    assert!(
        told.ending.is_none() || ending == told.ending,
        "the run was shown as {:?}, and is now {ending:?}",
        told.ending
    );
    assert!(state.finish_order.len() >= told.steps_finished, "steps that were shown as finished were lost");
}

pub fn every_artifact_is_whole(folder: &RunFolder, state: &RunState) {
    for digest in state.steps.values().flat_map(|step| step.artifacts()).chain([state.header.plan]) {
        folder.artifacts().read(digest).unwrap();
    }
}

pub fn the_bill_is_within_every_cap(vendor: &Vendor, plan: &Plan, state: &RunState) {
    assert_eq!(vendor.complaints, Vec::<String>::new());
    let billed_within = |is_within: &dyn Fn(&StepId) -> bool| -> NanoUsd {
        let own =
            vendor.bill.iter().filter(|(attempt, _)| attempt.run == state.header.run_id && is_within(&attempt.step));
        own.map(|(_, cost)| *cost).sum()
    };
    let billed = billed_within(&|_| true);
    let cap = state.cap.or(plan.cap).unwrap().nanousd;
    assert!(billed <= cap, "the vendor billed {} under a cap of {}", billed.0, cap.0);
    assert!(state.totals.known <= billed, "the ledger knows of more than was billed");
    assert!(billed <= state.totals.accounted, "the vendor billed more than the ledger accounts for");
    assert_eq!(state.totals.reserved, NanoUsd::ZERO, "money is still held");
    for id in state.steps.keys() {
        let cap = plan.children.get(&id.node).and_then(|child| NanoUsd::from_usd(child.guards.max_cost_usd?));
        let runs_workflow = state.group(id).is_some_and(|group| group.items.is_none());
        if let Some(cap) = cap.filter(|_| runs_workflow) {
            assert!(
                billed_within(&|step| step.ancestors().any(|outer| outer == *id)) <= cap,
                "{id} passed its own cap"
            );
        }
    }
}

pub fn the_days_bill_is_capped_and_accounted_for(vendor: &Vendor, accounts: &Accounts, cap: NanoUsd) {
    assert_eq!(vendor.complaints, Vec::<String>::new());
    let billed: NanoUsd = vendor.bill.values().copied().sum();
    assert!(billed <= cap, "the vendor billed {billed} under a daily cap of {cap}");
    let statement = accounts.statement(accounts.today()).unwrap();
    let total = statement.totals.into_values().fold(Totals::default(), Totals::plus);
    assert!(total.known <= billed, "the accounts know of more than was billed");
    assert!(billed <= total.accounted, "the vendor billed {billed}, and the accounts hold {}", total.accounted);
}

pub fn has_met_the_daily_cap(state: &RunState) -> bool {
    state.fatal_failure().is_some_and(|(_, failure)| failure.cap_owner.as_deref() == Some(&CapOwner::Day))
}

/// Whatever crashes, a batch is found again, so none of its calls is given up for lost.
pub fn no_batch_is_lost(state: &RunState) {
    for (id, step) in &state.steps {
        let is_lost =
            |call: &&Call| call.end.as_ref().is_none_or(|end| matches!(end.verdict, Verdict::OutcomeUnknown { .. }));
        assert!(!step.calls().filter(is_lost).any(|call| call.start.is_batched), "{id} lost a call in a batch");
    }
}

pub fn no_finished_call_is_repeated(vendor: &Vendor, state: &RunState) {
    for attempt in vendor.bill.keys().filter(|attempt| attempt.run == state.header.run_id) {
        let recorded = state.steps.get(&attempt.step).and_then(|step| step.attempts.get(..=attempt.index));
        let (_, earlier) =
            recorded.and_then(<[_]>::split_last).unwrap_or_else(|| panic!("{attempt:?} is not in the ledger"));
        let was_finished = earlier.iter().any(|earlier| matches!(earlier.verdict(), Some(Verdict::Accepted(_))));
        assert!(!was_finished, "{attempt:?} came after an accepted reply");
    }
}

/// For two runs of one job in a fair world. A run that fails stops wherever its other steps happen to be.
pub fn same_reads(one: &RunState, other: &RunState) {
    for (id, step) in &one.steps {
        let shown = |step: &atlas_core::run::StepState| step.start.as_ref().map(|start| (start.projection, start.key));
        if let (Some(here), Some(there)) = (shown(step), other.step(id).and_then(shown)) {
            assert_eq!(here, there, "{id} was shown other bytes");
        }
    }
    match (&one.ending, &other.ending) {
        (Some(Ending::Done { last_steps }), Some(Ending::Done { last_steps: others })) => {
            assert_eq!(last_steps, others);
            for id in last_steps {
                let left = |state: &RunState| state.steps[id].result().map(|result| result.accepted.output);
                assert_eq!(left(one), left(other), "{id} gave another output");
            }
        }
        (Some(Ending::Failed { failure, .. }), Some(Ending::Failed { .. })) => {
            assert_ne!(failure.code, FailedCode::ArtifactDamaged);
        }
        (one, other) => panic!("one run ended as {one:?}, and the other as {other:?}"),
    }
}

pub fn paid_only_for_new_work(earlier: &RunState, again: &RunState) {
    for (id, step) in again.steps.iter().filter(|(id, _)| id.node != CLOSING) {
        let had_result = earlier.steps.get(id).is_some_and(|step| step.result().is_some());
        assert!(!had_result || step.attempts.is_empty(), "{id} was paid for again");
    }
}

/// A live writer knows whether a call that it drops has left.
pub fn no_unsent_call_is_charged(vendor: &Vendor, state: &RunState) {
    for (id, step) in &state.steps {
        for (index, attempt) in step.attempts.iter().enumerate() {
            let was_dropped = matches!(attempt.verdict(), Some(Verdict::OutcomeUnknown { reason }) if reason == Abort::Interrupted.reason() || reason == Abort::Cancelled.reason() || reason == Abort::TimedOut.reason());
            let attempt_id = AttemptId { run: state.header.run_id.clone(), step: id.clone(), index };
            assert!(
                !was_dropped || vendor.bill.contains_key(&attempt_id),
                "{attempt_id:?} is charged, and was never sent"
            );
        }
    }
}

/// Even across a crash. Only a person's retry may come sooner.
pub fn every_named_wait_is_kept(state: &RunState) {
    for (id, step) in &state.steps {
        let calls: Vec<_> = step.tries().iter().flat_map(|attempt| attempt.calls()).collect();
        for (index, call) in calls.iter().enumerate() {
            let Some(asked) = call.end.as_ref().and_then(|end| end.verdict.asked_wait()) else { continue };
            let next = calls[index + 1..].iter().find(|later| later.start.model == call.start.model);
            assert!(next.is_none_or(|next| next.updated >= call.updated + asked), "{id} did not wait {asked:?}");
        }
    }
}

pub fn the_weather_failed_nothing(state: &RunState) {
    use atlas_provider_sdk::FailureCode::{RateLimited, StreamCut, Unavailable};
    for (id, step) in &state.steps {
        let failure = step.outcome.as_ref().and_then(|outcome| outcome.failure());
        let is_weather = failure
            .is_some_and(|failure| matches!(failure.code, FailedCode::Attempt(RateLimited | Unavailable | StreamCut)));
        assert!(!is_weather, "{id} failed with {failure:?}");
    }
}
