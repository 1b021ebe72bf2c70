//! What a run has saved against list price.

use atlas_core::money::NanoUsd;
use atlas_core::run::{Call, Cost, RunState};
use atlas_core::workflow::Plan;

/// `None` if it has paid list price.
pub fn saved_usd(plan: &Plan, state: &RunState) -> Option<f64> {
    let list_and_paid = |call: &Call| {
        let binding = plan.models.get(&call.start.model).or_else(|| state.bound.get(&call.start.model))?;
        let end = call.end.as_ref()?;
        // What a provider reports may differ from Atlas's prices for other reasons.
        let (Cost::Known(paid), false) = (end.cost, binding.reports_cost) else { return None };
        Some((binding.price?.list_cost(end.usage.as_ref()?), paid))
    };
    let calls = state.steps.values().flat_map(|step| step.calls()).filter_map(list_and_paid);
    let (list, paid) = calls.fold((NanoUsd::ZERO, NanoUsd::ZERO), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    (list != paid).then(|| list.saturating_sub(paid).usd() - paid.saturating_sub(list).usd())
}
