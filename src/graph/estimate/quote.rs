//! What a plan is expected to cost, and the most that it can.

use std::collections::HashMap;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::step::budget::reservation;
use atlas_core::step::{CORRECTION_BYTES_MAX, StepSpec, fixed_bytes};
use atlas_core::workflow::{Cap, NodeKind, REJECT, Trigger, Way};
use atlas_provider_sdk::Usage;

use super::forecast::Forecast;
use super::sizes::{BYTES_PER_TOKEN_TYPICAL, Bytes, GivenSizes, OUTPUT_TOKENS_TYPICAL, Shape};
use crate::graph::closing;
use crate::graph::lowered::Graph;

/// With what an average turn holds besides the input: instructions, tools, and the results so far.
const AGENT_TURNS_AND_TOKENS_TYPICAL: (u32, u64) = (8, 20_000);
const TOOL_TURNS_AND_TOKENS_TYPICAL: (u32, u64) = (3, 3_000);

#[derive(Clone, Debug)]
pub struct NodeQuote {
    pub spec: Arc<StepSpec>,
    /// `None` if the node could run and a model that counts is unbound or unpriced.
    pub expected: Option<NanoUsd>,
    pub worst_case: Option<NanoUsd>,
    pub expected_calls: f64,
    pub calls_max: u64,
    pub expected_input_tokens: u64,
    /// The input if every reply before it fills its cap, at the usual bytes per token.
    pub full_input_tokens: u64,
    /// The least that its first call must reserve.
    pub reservation_min: Option<NanoUsd>,
}

/// One quote for each node's own calls, at any depth, leaving out the steps that the forecast keeps. The summary's is last.
pub fn quote(graph: &Graph, forecast: &Forecast, given: &HashMap<Digest, Vec<u8>>) -> Vec<NodeQuote> {
    let (shape, givens) = Shape::root(graph, forecast, given);
    let mut quotes = Vec::new();
    quote_workflow(&shape, &givens, (1.0, 1), &mut quotes);
    quotes.extend(graph.closing.iter().map(|spec| {
        let results = Bytes {
            least: 0,
            most: 4 * closing::RESULTS_CHARS_MAX as u64 + 1024,
            ..Bytes::exactly(200 * graph.specs.len() as u64)
        };
        quote_node(spec, results.plus(Bytes::exactly(fixed_bytes(spec))), 1.0, 1)
    }));
    quotes
}

/// `times` is how often the workflow is expected to run, and how often it can.
fn quote_workflow(shape: &Shape<'_>, givens: &GivenSizes, times: (f64, u64), quotes: &mut Vec<NodeQuote>) {
    let graph = shape.graph;
    let topology = &shape.graph.checked.topology;
    let repeats: Vec<bool> = (0..topology.loops.len()).map(|index| topology.repeats_by_itself(index)).collect();
    let expected_passes = expected_passes(graph, &repeats);
    let limit = u64::from(graph.checked.workflow.guards.iterations());
    for (node, spec) in graph.specs.iter().enumerate() {
        let outlook = shape.forecast.of(&spec.name);
        let steps = &shape.steps[node];
        let passes_max = if topology.enclosing(topology.loop_of[node]).any(|index| repeats[index]) { limit } else { 1 };
        let likely = times.0 * expected_passes[node] * steps.expected;
        let most = times.1.saturating_mul(passes_max).saturating_mul(steps.most);
        let kept = outlook.kept.len() as u64;
        let due = outlook.due;
        let (count, count_max) = match outlook.may_start {
            _ if !spec.work.uses_model() && !spec.work.is_search() => (0.0, 0),
            true => ((likely - kept as f64).max(due as f64), most.saturating_sub(kept).max(due)),
            false => (due as f64, due),
        };
        let quote = quote_node(spec, shape.request_bytes(node, givens), count, count_max);
        quotes.push(if spec.work.turns_max().is_some() && count_max > 0 {
            in_turns(graph.plan.cap, quote)
        } else {
            quote
        });
        if let Some((child, givens)) = shape.child(node, givens) {
            quote_workflow(child, &givens, (likely, most), quotes);
        }
    }
}

/// For one step whose inputs are known.
pub fn quote_once(spec: &Arc<StepSpec>, request_bytes: u64, cap: Option<Cap>) -> NodeQuote {
    let quote = quote_node(spec, Bytes::exactly(request_bytes), 1.0, 1);
    if spec.work.turns_max().is_some() { in_turns(cap, quote) } else { quote }
}

/// An agent, or a model with tools, makes many calls whose sizes nobody knows, so only the cap bounds it.
fn in_turns(cap: Option<Cap>, once: NodeQuote) -> NodeQuote {
    let spec = once.spec.clone();
    let cap = cap.map(|cap| cap.nanousd);
    let (turns, context_tokens) =
        if spec.work.is_agent() { AGENT_TURNS_AND_TOKENS_TYPICAL } else { TOOL_TURNS_AND_TOKENS_TYPICAL };
    let turns = spec.work.turns_max().unwrap_or(1).min(turns);
    let mut turn = Usage::new(once.expected_input_tokens + context_tokens, (OUTPUT_TOKENS_TYPICAL / 2).into());
    turn.cached_input_tokens = turn.input_tokens * u64::from(turns - 1) / u64::from(turns);
    let expected_calls = once.expected_calls * f64::from(turns);
    let price = once.expected.and(spec.chain.first()).and_then(|binding| binding.price);
    NodeQuote {
        expected: price.map(|price| NanoUsd((price.cost(&turn).0 as f64 * expected_calls).round() as u64)),
        worst_case: price.and(cap),
        expected_calls,
        calls_max: once.calls_max.saturating_mul(spec.work.turns_max().unwrap_or(1).into()),
        // An agent's calls are cut to fit what is left.
        reservation_min: once.reservation_min.filter(|_| !spec.work.is_agent()),
        ..once
    }
}

fn quote_node(spec: &Arc<StepSpec>, bytes: Bytes, passes: f64, passes_max: u64) -> NodeQuote {
    let tries = u64::from(spec.retry) + 1;
    let usable: Vec<_> = spec.chain.iter().filter(|binding| spec.can_use(binding)).collect();
    let is_bound = spec.is_fully_bound;
    let primary =
        spec.chain.first().filter(|_| is_bound).and_then(|binding| Some((binding.price?, spec.output_cap(binding))));
    let expected_input_tokens = bytes.expected.div_ceil(BYTES_PER_TOKEN_TYPICAL);
    let expected = primary.map(|(price, cap)| {
        let once = price.cost(&Usage::new(expected_input_tokens, cap.min(OUTPUT_TOKENS_TYPICAL).into()));
        NanoUsd((once.0 as f64 * passes).round() as u64)
    });
    // Every try of every model is taken to fail without usage, and so to be accounted at its reservation.
    let can_be_corrected = spec.schema.is_some() || spec.work.check().is_some();
    let correction = if can_be_corrected && tries > 1 { CORRECTION_BYTES_MAX as u64 } else { 0 };
    let worst_pass: Option<NanoUsd> = (usable.iter())
        .map(|binding| {
            Some(reservation(&binding.price?, bytes.most + correction, spec.output_cap(binding)).times(tries))
        })
        .sum();
    let unless_idle = |amount: Option<NanoUsd>| if passes_max == 0 { Some(NanoUsd::ZERO) } else { amount };
    NodeQuote {
        spec: spec.clone(),
        expected: unless_idle(expected),
        worst_case: unless_idle(worst_pass.filter(|_| is_bound).map(|amount| amount.times(passes_max))),
        expected_calls: passes,
        calls_max: passes_max.saturating_mul(tries * usable.len().max(1) as u64),
        expected_input_tokens,
        full_input_tokens: bytes.full.div_ceil(BYTES_PER_TOKEN_TYPICAL),
        reservation_min: primary.map(|(price, cap)| reservation(&price, bytes.least, cap)),
    }
}

/// How often each node runs if nothing fails, people approve, each route is equally likely, and a loop that can
/// stop early does so half way.
fn expected_passes(graph: &Graph, repeats: &[bool]) -> Vec<f64> {
    let topology = &graph.checked.topology;
    let workflow = &graph.checked.workflow;
    let limit = f64::from(workflow.guards.iterations());
    let mut link_chance: Vec<f64> = topology.links.iter().map(|link| f64::from(link.from.is_none())).collect();
    let mut passes = vec![0.0; workflow.nodes.len()];
    for &node in &topology.order {
        let chance = topology.forward_into(node).map(|link| link_chance[link]).sum::<f64>().min(1.0);
        let ways = topology.ways(node, workflow.nodes[node].on_error);
        let is_routed = ways.iter().any(|way| way.trigger.is_routed());
        let is_rejection =
            |way: &Way| workflow.nodes[node].kind == NodeKind::Human && way.trigger == Trigger::named(REJECT);
        let usual: Vec<_> = ways
            .iter()
            .filter(|way| match way.trigger {
                Trigger::Failed | Trigger::Changes => false,
                Trigger::Exhausted => !is_routed,
                _ => !is_rejection(way),
            })
            .collect();
        // A loop is left in the end, so the ways out of it share all of the chance.
        let leaves = |link: usize| {
            topology.loops_apart(node, topology.links[link].to).next().is_some()
                && topology.links[link].back_of.is_none()
        };
        let exits = usual.iter().filter(|way| way.links.iter().any(|&link| leaves(link))).count();
        for &link in usual.iter().flat_map(|way| &way.links) {
            let shared_by = if leaves(link) {
                exits
            } else if is_routed {
                usual.len()
            } else {
                1
            };
            link_chance[link] = chance / shared_by as f64;
        }
        let rounds = topology.enclosing(topology.loop_of[node]).find(|&index| repeats[index]).map_or(1.0, |index| {
            let mut members = topology.loops[index].members.ones();
            if members.any(|member| !graph.specs[member].routes.is_empty()) { (1.0 + limit) / 2.0 } else { limit }
        });
        passes[node] = chance * rounds;
    }
    passes
}
