//! What the whole of a job would cost, going by a sample of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{RunState, StepId, StepState};
use atlas_core::workflow::{Plan, Reference, Target, name_within};
use atlas_provider_sdk::Usage;

/// A list may be made from an earlier pass of itself.
const DEPTH_MAX: usize = 16;

/// Each list's cost for each item that it paid for, times all its items; and what the other steps cost.
/// `None` if a cost is unknown, or a list paid for nothing because all was reused.
pub fn projected(plan: &Plan, state: &RunState) -> Option<NanoUsd> {
    let mut total = state.totals.cost()?.0 as f64;
    for (id, step) in state.steps.iter().filter(|(id, _)| !id.is_in_item()) {
        let Some(group) = &step.group else { continue };
        let whole = f64::from(group.items.unwrap_or(0)) * growth(plan, state, id, DEPTH_MAX);
        let within = || state.steps.iter().filter(|(inner, _)| inner.ancestors().any(|outer| outer == *id));
        let has_reused = || {
            within().any(|(_, step)| {
                step.result().is_some_and(|result| result.reused_from.is_some() && result.model.is_some())
            })
        };
        let paid = within().filter(|(inner, step)| inner.node == id.node && step.totals().calls > 0).count();
        match paid {
            _ if group.items.is_none() => {}
            0 if has_reused() => return None,
            0 => {}
            paid => {
                let recurring = group.totals.known.saturating_sub(cost_of_warming(plan, within()));
                total += recurring.0 as f64 * (whole / paid as f64 - 1.0);
            }
        }
    }
    Some(NanoUsd(total.round() as u64))
}

/// What the first calls of a list paid over those that followed them into the cache. The other items will not pay that.
fn cost_of_warming<'a>(plan: &Plan, steps: impl Iterator<Item = (&'a StepId, &'a Arc<StepState>)>) -> NanoUsd {
    let mut first_calls = BTreeMap::<_, Vec<Usage>>::new();
    for (id, step) in steps {
        if let Some((model, usage)) = step.calls().find_map(|call| Some((&call.start.model, call.end.as_ref()?.usage?)))
        {
            first_calls.entry((&id.node, model)).or_default().push(usage);
        }
    }
    let of_node = |((_, model), usages): ((&String, &ModelRef), Vec<Usage>)| {
        let price = plan.models.get(model)?.price?;
        let warm = usages
            .iter()
            .filter(|usage| usage.cached_input_tokens > 0)
            .min_by_key(|usage| usage.cached_input_tokens)?;
        let mut cold = usages.iter().filter(|usage| usage.cached_input_tokens == 0);
        let (Some(cold), None) = (cold.next(), cold.next()) else { return None };
        let mut as_warm = *cold;
        as_warm.cached_input_tokens = warm.cached_input_tokens;
        as_warm.cache_write_tokens = cold.cache_write_tokens.saturating_sub(warm.cached_input_tokens);
        as_warm.batched = warm.batched;
        Some(price.cost(cold).saturating_sub(price.cost(&as_warm)))
    };
    first_calls.into_iter().filter_map(of_node).sum()
}

/// How many times longer a list would be with no sample: by its own sampling, and by that of the lists that it is made from.
fn growth(plan: &Plan, state: &RunState, id: &StepId, depth: usize) -> f64 {
    let Some(node) = plan.node(&id.node).filter(|_| depth > 0) else { return 1.0 };
    let sizes = state.group(id).and_then(|group| group.sampled_from.zip(group.items));
    let own = sizes.map_or(1.0, |(whole, taken)| f64::from(whole) / f64::from(taken));
    let sources: Vec<&Reference> = match &node.for_each {
        Some(each) => vec![&each.over],
        // A model's reply is about as long however much it read.
        None if node.uses_model() => Vec::new(),
        None => node.consumes.iter().chain(node.with.values()).collect(),
    };
    let of_source = |source: &Reference| {
        let Target::Node { id: producer, .. } = &source.target else { return None };
        let name = name_within(id.node.rsplit_once('/').map_or("", |(outer, _)| outer), producer);
        let (step, _) = state.passes(&name).rev().find(|(step, _)| step.item.is_none())?;
        Some(growth(plan, state, step, depth - 1))
    };
    own * sources.into_iter().filter_map(of_source).fold(1.0, f64::max)
}
