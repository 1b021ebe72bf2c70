//! What an earlier run of a workflow shows of its sizes.

use std::collections::HashMap;

use atlas_core::run::{RunState, StepState};
use atlas_core::step::StepSpec;

use crate::store::Artifacts;

/// Enough for an average.
const STEPS_READ_MAX: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Learnt {
    /// Of an average call, reasoning included.
    pub output_tokens: Option<u64>,
    /// Of an average step's output.
    pub output_bytes: Option<u64>,
    pub bytes_per_token: Option<f64>,
    /// For each step: with its retries, or its turns.
    pub calls: Option<f64>,
    /// Of an average call of a node that takes turns, and the part of that which was read from a cache.
    pub turn_tokens: Option<(u64, u64)>,
    /// How many steps its list had, or would have had but for a sample.
    pub items: Option<u32>,
}

/// By node. `spec_of` gives a node only if its steps then were of the kind that they will be now.
pub fn learn<'a>(
    state: &RunState,
    artifacts: &Artifacts,
    spec_of: impl Fn(&str) -> Option<&'a StepSpec>,
) -> HashMap<String, Learnt> {
    let mut steps = HashMap::<&str, Vec<&StepState>>::new();
    let mut items = HashMap::new();
    for (id, step) in &state.steps {
        let own = steps.entry(&id.node).or_default();
        if let Some(count) = step.group.as_ref().and_then(|group| group.sampled_from.or(group.items)) {
            items.insert(id.node.as_str(), count);
        } else if step.group.is_none() && own.len() < STEPS_READ_MAX && step.result().is_some() {
            own.push(step);
        }
    }
    let of_node = |(name, steps): (&str, Vec<&StepState>)| {
        let learnt = of_steps(spec_of(name)?, &steps, artifacts);
        Some((name.to_owned(), Learnt { items: items.get(name).copied(), ..learnt }))
    };
    steps.into_iter().filter_map(of_node).collect()
}

fn of_steps(spec: &StepSpec, steps: &[&StepState], artifacts: &Artifacts) -> Learnt {
    let usages = |step: &StepState| Vec::from_iter(step.calls().filter_map(|call| call.end.as_ref()?.usage));
    let paid = Vec::from_iter(steps.iter().map(|step| (*step, usages(step))).filter(|(_, usages)| !usages.is_empty()));
    let calls = || paid.iter().flat_map(|(_, usages)| usages);
    let mut shown_bytes = 0;
    let mut shown_tokens = 0;
    for (step, usages) in paid.iter().filter(|_| spec.work.turns_max().is_none()) {
        if let Some(start) = step.start.as_ref().filter(|start| start.images.is_empty()) {
            shown_bytes +=
                start.stored().iter().chain(&start.system).filter_map(|part| artifacts.size(*part)).sum::<u64>();
            shown_tokens = usages[0].input_tokens.saturating_add(shown_tokens);
        }
    }
    let turn_tokens =
        mean(calls().map(|usage| usage.input_tokens)).zip(mean(calls().map(|usage| usage.cached_input_tokens)));
    Learnt {
        output_tokens: mean(calls().map(|usage| usage.output_tokens)),
        output_bytes: mean(steps.iter().filter_map(|step| artifacts.size(step.result()?.accepted.output))),
        bytes_per_token: (shown_bytes > 0 && shown_tokens > 0).then(|| shown_bytes as f64 / shown_tokens as f64),
        calls: (!paid.is_empty()).then(|| calls().count() as f64 / paid.len() as f64),
        turn_tokens: turn_tokens.filter(|_| spec.work.turns_max().is_some()),
        items: None,
    }
}

fn mean(values: impl Iterator<Item = u64>) -> Option<u64> {
    let (sum, count) = values.fold((0u64, 0), |(sum, count), value| (sum.saturating_add(value), count + 1));
    sum.checked_div(count)
}
