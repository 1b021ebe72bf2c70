//! What changed between two runs: in what they were given, in their nodes, in their outputs and in their cost.

mod values;

use std::collections::{BTreeSet, HashMap};

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::run::{Outcome, RunId, RunState, Status, StepId, StepState};
use atlas_core::workflow::{Plan, Product};
use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::values::Difference;
use self::values::{differences, read_value};
use super::Views;
use crate::error::Result;
use crate::graph::subject_of_item;
use crate::store::RunFolder;

const LISTED_DEFAULT: usize = 30;

#[derive(Deserialize, JsonSchema)]
pub struct CompareArgs {
    /// The earlier run: its id, the end of it, or `last`.
    pub run_a: String,
    /// The later run.
    pub run_b: String,
    /// How many differences to list in each node's output. Default 30.
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    pub a: RunCompared,
    pub b: RunCompared,
    pub cost_change_usd: f64,
    /// In the task, the inputs, the attachments, the edges and the guards.
    pub given: Vec<Difference>,
    /// Those in which anything differs.
    pub nodes: Vec<NodeCompared>,
    pub unchanged_nodes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunCompared {
    pub run_id: RunId,
    pub graph: String,
    pub status: Status,
    pub cost_usd: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeCompared {
    pub node: String,
    /// In its prompt, its model and its other fields.
    pub settings: Vec<Difference>,
    /// By item and field. A failed step's output is its error code.
    pub output: Vec<Difference>,
    /// How many more there are than `limit`.
    pub output_omitted: usize,
    /// Of a list: how many of its items differ, and how many the two runs have between them.
    pub items_changed: Option<usize>,
    pub items: Option<usize>,
    pub cost_a_usd: f64,
    pub cost_b_usd: f64,
}

struct Side {
    folder: RunFolder,
    state: RunState,
    status: Status,
    plan: Plan,
}

/// What pairs an item of one run with one of the other, however the list has been reordered. The number tells twins apart.
type ItemKey = (String, usize);

impl Views {
    pub fn compare(&self, args: &CompareArgs) -> Result<Comparison> {
        let (a, b) = (self.side(&args.run_a)?, self.side(&args.run_b)?);
        let names = IndexSet::<String>::from_iter(b.plan.nodes().chain(a.plan.nodes()).map(|placed| placed.name));
        let mut comparison = Comparison {
            cost_change_usd: (b.state.totals.accounted.0 as f64 - a.state.totals.accounted.0 as f64) / 1e9,
            given: compare_given(&a, &b)?,
            a: a.heading(),
            b: b.heading(),
            nodes: Vec::new(),
            unchanged_nodes: Vec::new(),
        };
        for name in names {
            let node = compare_node(&a, &b, name, args.limit.unwrap_or(LISTED_DEFAULT))?;
            if node.settings.is_empty() && node.output.len() + node.output_omitted == 0 {
                comparison.unchanged_nodes.push(node.node);
            } else {
                comparison.nodes.push(node);
            }
        }
        Ok(comparison)
    }

    fn side(&self, run: &str) -> Result<Side> {
        let folder = self.folder(run)?;
        let (state, status) = folder.read()?;
        Ok(Side { plan: folder.plan(&state)?, folder, state, status })
    }
}

fn compare_given(a: &Side, b: &Side) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    for name in BTreeSet::from_iter(a.plan.given.keys().chain(b.plan.given.keys())) {
        let [in_a, in_b] = [a, b].map(|side| side.plan.given.get(name).map(|given| given.sha256));
        if in_a != in_b {
            found.push(Difference::of(name, &a.read(in_a)?, &b.read(in_b)?));
        }
    }
    if !b.plan.kind.is_graph() && a.plan.origin.source != b.plan.origin.source {
        found.push(Difference::of(
            "script",
            &a.read(Some(a.plan.origin.source))?,
            &b.read(Some(b.plan.origin.source))?,
        ));
    }
    let [shape_a, shape_b] =
        [a, b].map(|side| json!({"guards": side.plan.workflow.guards, "edges": side.plan.workflow.edges}));
    Ok(found.into_iter().chain(differences(&shape_a, &shape_b)).collect())
}

fn compare_node(a: &Side, b: &Side, node: String, limit: usize) -> Result<NodeCompared> {
    let settings = match [a, b].map(|side| side.plan.node(&node)) {
        [Some(in_a), Some(in_b)] => differences(&json!(in_a), &json!(in_b)),
        [in_a, in_b] => {
            vec![Difference::of("type", &json!(in_a.map(|own| own.kind)), &json!(in_b.map(|own| own.kind)))]
        }
    };
    let (steps_a, steps_b) = (a.steps(&node), b.steps(&node));
    let keys = IndexSet::<&ItemKey>::from_iter(steps_b.keys().chain(steps_a.keys()));
    let is_list = steps_a.values().chain(steps_b.values()).any(|(id, _)| id.is_in_item()) || keys.len() > 1;
    let mut output = Vec::new();
    let (mut omitted, mut items_changed) = (0, 0);
    for key in &keys {
        let (in_a, in_b) = (steps_a.get(*key), steps_b.get(*key));
        let mut found = Vec::new();
        if in_a.map(|(_, step)| ending(step)) != in_b.map(|(_, step)| ending(step)) {
            found = differences(&a.output(in_a)?, &b.output(in_b)?);
        }
        items_changed += usize::from(!found.is_empty());
        let room = limit.saturating_sub(output.len());
        omitted += found.len().saturating_sub(room);
        let name = || in_b.map(|(id, _)| b.name(id)).or(in_a.map(|(id, _)| a.name(id)));
        output.extend(found.into_iter().take(room).map(|one| Difference { item: is_list.then(name).flatten(), ..one }));
    }
    Ok(NodeCompared {
        settings,
        output,
        output_omitted: omitted,
        items_changed: is_list.then_some(items_changed),
        items: is_list.then_some(keys.len()),
        cost_a_usd: a.cost(&node).usd(),
        cost_b_usd: b.cost(&node).usd(),
        node,
    })
}

/// Enough to tell, without reading anything, that two steps came to the same.
fn ending(step: &StepState) -> (Option<Digest>, Option<Digest>, Option<String>) {
    let failure = step.outcome.as_ref().and_then(Outcome::failure);
    (step.product(Product::Output), step.product(Product::Diff), failure.map(|failure| failure.code.to_string()))
}

impl Side {
    fn heading(&self) -> RunCompared {
        RunCompared {
            run_id: self.folder.id.clone(),
            graph: self.state.header.graph.clone(),
            status: self.status,
            cost_usd: self.state.totals.accounted.usd(),
        }
    }

    fn cost(&self, node: &str) -> NanoUsd {
        self.state.passes(node).filter(|(id, _)| id.item.is_none()).map(|(_, step)| step.totals().accounted).sum()
    }

    fn read(&self, digest: Option<Digest>) -> Result<Value> {
        Ok(digest.map(|digest| self.folder.artifacts().read(digest)).transpose()?.map_or(Value::Null, read_value))
    }

    fn output(&self, step: Option<&(&StepId, &StepState)>) -> Result<Value> {
        match step.map(|(_, step)| ending(step)) {
            Some((_, _, Some(code))) => Ok(format!("(failed with {code})").into()),
            Some((output, diff @ Some(_), _)) => Ok(json!({"report": self.read(output)?, "diff": self.read(diff)?})),
            ending => self.read(ending.and_then(|(output, ..)| output)),
        }
    }

    fn name(&self, id: &StepId) -> String {
        subject_of_item(&self.folder.artifacts(), &self.state, id).unwrap_or_else(|| id.to_string())
    }

    /// A node's last pass, or that pass's items. Of a script, every call that has the label. Steps within another node's
    /// items are left to that node's own output.
    fn steps<'a>(&'a self, node: &'a str) -> IndexMap<ItemKey, (&'a StepId, &'a StepState)> {
        let mut passes = self.state.passes(node).filter(|(id, _)| !id.is_in_item());
        if !self.plan.kind.is_graph() {
            return passes.map(|(id, step)| ((String::new(), id.pass as usize), (id, step))).collect();
        }
        let Some((pass, step)) = passes.next_back() else { return IndexMap::new() };
        if self.plan.node(node).is_none_or(|own| own.for_each.is_none()) {
            return IndexMap::from([((String::new(), 0), (pass, step))]);
        }
        let mut items = Vec::from_iter(
            self.state.passes(node).filter(|(id, _)| id.item.is_some() && id.parent().as_ref() == Some(pass)),
        );
        items.sort_by_key(|(id, _)| id.item);
        let mut twins = HashMap::<String, usize>::new();
        let keyed = items.into_iter().map(|(id, step)| {
            let name = self.name(id);
            let count = twins.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            ((name, *count), (id, step))
        });
        keyed.collect()
    }
}
