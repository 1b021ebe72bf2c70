//! The default `max_items` guards against a list that a model makes up. It is lifted where the length is known, and so is quoted.

use std::collections::HashMap;

use atlas_core::digest::Digest;
use atlas_core::workflow::{ForEach, ITEMS_MAX, Plan, Target, name_within};
use serde::de::IgnoredAny;

use crate::graph::as_array;

/// A list may be made from an earlier pass of itself.
const CHAIN_MAX: usize = 16;

pub fn lift_default_limits(plan: &mut Plan, artifacts: &HashMap<Digest, Vec<u8>>) {
    let lifted = |name: &str, each: &ForEach| {
        let (_, source) = plan.passed_down(outer_of(name), &each.over)?;
        let given = plan.given.get(&source.target.to_string());
        let is_attached = given.is_some_and(|given| given.kind.is_none() && given.imported_from.is_none());
        let is_table = given.is_some_and(|given| given.rows.is_some());
        let is_lifted = matches!(source.target, Target::Node { .. }) || each.split.is_some() || is_attached || is_table;
        let count = is_lifted.then(|| length(plan, artifacts, name, each, CHAIN_MAX))??;
        Some(each.max_items.max(count.min(ITEMS_MAX as usize) as u32))
    };
    let limits = plan.nodes().filter_map(|placed| {
        let each = placed.node.for_each.as_ref().filter(|each| each.has_default_max_items)?;
        Some((placed.name.clone(), lifted(&placed.name, each)?))
    });
    let limits = HashMap::<String, u32>::from_iter(limits);
    let children = plan.children.iter_mut().map(|(name, child)| (name.as_str(), child));
    for (outer, workflow) in children.chain([("", &mut plan.workflow)]) {
        for node in &mut workflow.nodes {
            if let Some((each, limit)) = node.for_each.as_mut().zip(limits.get(&name_within(outer, &node.id))) {
                each.max_items = *limit;
            }
        }
    }
}

fn outer_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(outer, _)| outer)
}

/// How many elements the node `name` goes over, if they are given, or are the steps of a list whose length is known.
fn length(
    plan: &Plan,
    artifacts: &HashMap<Digest, Vec<u8>>,
    name: &str,
    each: &ForEach,
    depth: usize,
) -> Option<usize> {
    let (outer, source) = plan.passed_down(outer_of(name), &each.over).filter(|_| each.over.pointer.is_none())?;
    match &source.target {
        Target::Given(given) => {
            let text = str::from_utf8(artifacts.get(&plan.given.get(given)?.list_for(each))?).ok()?;
            Some(serde_json::from_str::<Vec<IgnoredAny>>(&as_array(each, text)).ok()?.len())
        }
        Target::Node { id, .. } => {
            let name = name_within(outer, id);
            let earlier = plan.node(&name)?.for_each.as_ref().filter(|_| each.split.is_none())?;
            Some(
                length(plan, artifacts, &name, earlier, depth.checked_sub(1)?)?.div_ceil(earlier.batch.max(1) as usize),
            )
        }
    }
}
