//! Auditing a run: its chain, every artifact, and its money.

use std::collections::BTreeSet;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::run::{CallEnd, CallStart, Cost, Event, Fit, Gate, GateState, RunId, RunState, Status, Verdict};
use atlas_core::text::counted;
use atlas_core::workflow::Plan;
use serde::Serialize;

use super::Views;
use super::read::all_digests;
use crate::error::{Error, Result};
use crate::store::{RunFolder, StoreError};

#[derive(Serialize)]
pub struct Verified {
    pub run_id: RunId,
    pub ok: bool,
    pub status: Option<Status>,
    pub events: u64,
    pub artifacts: usize,
    pub calls: u64,
    pub accounted_cost_usd: f64,
    pub faults: Vec<String>,
    /// What is unusual, but no fault of the record.
    pub notes: Vec<String>,
}

impl Views {
    pub fn verify(&self, run_id: &str) -> Result<Verified> {
        let folder = self.folder(run_id)?;
        let mut report = Verified {
            run_id: folder.id.clone(),
            ok: false,
            status: None,
            events: 0,
            artifacts: 0,
            calls: 0,
            accounted_cost_usd: 0.0,
            faults: Vec::new(),
            notes: Vec::new(),
        };
        match audit(&folder, &mut report) {
            Err(damage @ (StoreError::LedgerDamaged { .. } | StoreError::ArtifactDamaged { .. })) => {
                report.faults.push(damage.to_string())
            }
            result => result.map_err(|error| Error::from(error).in_run(&folder.id))?,
        }
        report.ok = report.faults.is_empty();
        Ok(report)
    }
}

fn audit(folder: &RunFolder, report: &mut Verified) -> std::result::Result<(), StoreError> {
    let mut reader = folder.reader()?;
    let plan = folder.plan(&reader.state)?;
    let has_writer = folder.has_writer()?;
    // Lines before a damaged one are still audited.
    let read = reader.catch_up_with(|state, _, event| report.faults.extend(money_fault(&plan, state, event)));
    let status = reader.state.settle_for_reader(has_writer);
    let state = &reader.state;
    let digests: BTreeSet<_> = all_digests(state, &plan).collect();
    report.faults.extend(
        digests.iter().filter_map(|&digest| folder.artifacts().read(digest).err()).map(|error| error.to_string()),
    );
    let joined = state
        .steps
        .values()
        .filter_map(|step| step.start.as_ref())
        .filter(|start| !start.parts.is_empty() && report.faults.is_empty());
    let broken = joined.filter_map(|start| folder.artifacts().read_projection(start).err()).next();
    report.faults.extend(broken.map(|error| error.to_string()));
    report.events = reader.events();
    report.artifacts = digests.len();
    report.calls = state.totals.calls;
    report.accounted_cost_usd = state.totals.accounted.usd();
    read?;

    report.status = Some(status);
    for (id, step, GateState { gate, .. }) in state.gates() {
        if step.start.as_ref().is_none_or(|start| Gate::of(&state.header, id, start) != *gate) {
            report.faults.push(format!("the evidence of {id} is not the digest of what that step was shown"));
        }
    }
    let open_calls = state.steps.values().filter(|step| step.open_call().is_some()).count();
    match (state.ending.is_some(), reader.has_torn_line()?) {
        (true, true) => report.faults.push("bytes follow the run's last event".to_owned()),
        (true, _) if open_calls > 0 => {
            report.faults.push(format!("the run ended with {} never settled", counted(open_calls, "call")))
        }
        (false, true) if !has_writer => {
            report.notes.push("the last line was never finished; a resume drops it".to_owned())
        }
        _ => {}
    }
    if let Some(cap) = state.cap.or(plan.cap).filter(|cap| state.totals.accounted > cap.nanousd) {
        report.notes.push(format!(
            "a vendor reported more usage than was reserved, which took the cost past the cap of {}",
            cap.nanousd
        ));
    }
    Ok(())
}

/// `state` is the run just before `event`.
fn money_fault(plan: &Plan, state: &RunState, event: &Event) -> Option<String> {
    let bindings = || plan.models.values().chain(state.bound.values());
    let wrong_cost =
        |step| format!("the cost recorded for a call of {step} does not follow from its usage and the plan's price");
    match event {
        Event::CallStarted { step, start } => {
            let inner = step.ancestors().filter_map(|id| {
                let totals = state.group(&id).filter(|group| group.items.is_none())?.totals;
                Some((NanoUsd::from_usd(plan.children.get(&id.node)?.guards.max_cost_usd?)?, totals))
            });
            let mut caps = state.cap.or(plan.cap).map(|cap| (cap.nanousd, state.totals)).into_iter().chain(inner);
            let (cap, _) = caps.find(|(cap, totals)| {
                start.reserved_nanousd.is_none_or(|reserved| totals.fit(reserved, *cap) != Fit::Now)
            })?;
            Some(format!("a call of {step} started without room under the cap of {cap}"))
        }
        Event::CallFinished { step, end } => {
            (!is_cost_right(bindings(), state.steps.get(step)?.open_call()?, end)).then(|| wrong_cost(step))
        }
        Event::CallsReported { step, calls } => {
            let allotment = state.steps.get(step)?.open_call()?;
            let mut left = allotment.reserved_nanousd;
            calls.iter().find_map(|call| {
                if call.reserved_nanousd > left {
                    return Some(format!("a call of {step} started without room in its allotment"));
                }
                left = left.map(|left| left.saturating_sub(call.end.cost.accounted().unwrap_or_default()));
                (!is_cost_right(bindings(), &call.start(allotment), &call.end)).then(|| wrong_cost(step))
            })
        }
        _ => None,
    }
}

fn is_cost_right<'a>(mut bindings: impl Iterator<Item = &'a Binding>, start: &CallStart, end: &CallEnd) -> bool {
    let Some(binding) = bindings.find(|binding| binding.model == start.model) else { return false };
    match end.usage {
        Some(usage) => end.cost == Cost::of(binding, &usage),
        // Only a call that was turned away can be free.
        None => {
            end.cost == Cost::at_bound(start)
                || (end.cost == Cost::Known(NanoUsd::ZERO) && matches!(end.verdict, Verdict::Rejected { .. }))
        }
    }
}
