//! What a plan is expected to cost, and the most that it can.

use std::collections::HashMap;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::step::budget::reservation;
use atlas_core::step::{CORRECTION_BYTES_MAX, StepSpec, fixed_bytes};
use atlas_core::workflow::{Cap, NodeKind, REJECT, Trigger, Way};

use super::forecast::Forecast;
use super::learnt::Learnt;
use super::pricing::Calls;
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
    pub with_economy: Option<NanoUsd>,
    pub without_economy: Option<NanoUsd>,
    pub worst_case: Option<NanoUsd>,
    pub expected_calls: f64,
    pub calls_max: u64,
    pub expected_input_tokens: u64,
    /// The input if every reply before it fills its cap, at the usual bytes per token.
    pub full_input_tokens: u64,
    /// The least that its first call must reserve.
    pub reservation_min: Option<NanoUsd>,
    /// What a call of the expected size reserves.
    pub reservation_usual: Option<NanoUsd>,
}

/// How much of a node's work there is.
struct Load {
    bytes: Bytes,
    /// How many of the expected bytes several steps share, and how many steps share each such opening.
    shared: (u64, f64),
    steps: f64,
    steps_max: u64,
    /// How many passes those steps are spread over.
    passes: f64,
    learnt: Learnt,
}

impl Load {
    fn once(bytes: Bytes) -> Self {
        Self { bytes, shared: (0, 1.0), steps: 1.0, steps_max: 1, passes: 1.0, learnt: Learnt::default() }
    }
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
        quote_node(spec, &Load::once(results.plus(Bytes::exactly(fixed_bytes(spec)))), None)
    }));
    quotes
}

/// `times` is how often the workflow is expected to run, and how often it can.
fn quote_workflow(shape: &Shape<'_>, givens: &GivenSizes, times: (f64, u64), quotes: &mut Vec<NodeQuote>) {
    let graph = shape.graph;
    let topology = &shape.graph.checked.topology;
    let repeats: Vec<bool> = (0..topology.loops.len()).map(|index| topology.repeats_by_itself(index)).collect();
    let expected_passes = expected_passes(graph);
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
        let load = Load {
            bytes: shape.request_bytes(node, givens),
            shared: shape.shared_bytes(node, givens, count),
            steps: count,
            steps_max: count_max,
            passes: expected_passes[node],
            learnt: shape.forecast.learnt(&spec.name),
        };
        quotes.push(quote_node(spec, &load, graph.plan.cap));
        if let Some((child, givens)) = shape.child(node, givens) {
            quote_workflow(child, &givens, (likely, most), quotes);
        }
    }
}

/// For one step whose inputs are known.
pub fn quote_once(spec: &Arc<StepSpec>, request_bytes: u64, cap: Option<Cap>) -> NodeQuote {
    quote_node(spec, &Load::once(Bytes::exactly(request_bytes)), cap)
}

/// The calls that a node's steps are expected to make.
fn expected_calls(spec: &StepSpec, load: &Load) -> Calls {
    let Load { bytes, shared: (shared_bytes, sharers), steps, learnt, .. } = *load;
    let bytes_per_token = learnt.bytes_per_token.unwrap_or(BYTES_PER_TOKEN_TYPICAL as f64);
    let tokens = |bytes: u64| (bytes as f64 / bytes_per_token).ceil() as u64;
    let input_tokens = tokens(bytes.expected);
    let Some(turns_max) = spec.work.turns_max() else {
        let output_cap = spec.chain.first().map_or(u32::MAX, |binding| spec.output_cap(binding));
        return Calls {
            count: steps * learnt.calls.unwrap_or(1.0),
            input_tokens,
            output_tokens: learnt.output_tokens.unwrap_or(OUTPUT_TOKENS_TYPICAL.into()).min(output_cap.into()),
            shared_tokens: tokens(shared_bytes).min(input_tokens),
            writers: steps / sharers,
            side_by_side: sharers / load.passes.max(1.0),
            added_tokens: 0,
        };
    };
    let (usual_turns, context_tokens) =
        if spec.work.is_agent() { AGENT_TURNS_AND_TOKENS_TYPICAL } else { TOOL_TURNS_AND_TOKENS_TYPICAL };
    let turns = learnt.calls.unwrap_or(usual_turns.into()).min(turns_max.into());
    let whole = input_tokens + context_tokens;
    let (input_tokens, shared_tokens) =
        learnt.turn_tokens.unwrap_or((whole, (whole as f64 * (turns - 1.0) / turns) as u64));
    Calls {
        count: steps * turns,
        input_tokens,
        output_tokens: learnt.output_tokens.unwrap_or((OUTPUT_TOKENS_TYPICAL / 2).into()),
        shared_tokens,
        writers: 0.0,
        side_by_side: 1.0,
        added_tokens: input_tokens.saturating_sub(shared_tokens),
    }
}

fn quote_node(spec: &Arc<StepSpec>, load: &Load, cap: Option<Cap>) -> NodeQuote {
    let Load { bytes, steps_max, .. } = *load;
    let tries = u64::from(spec.retry) + 1;
    let usable: Vec<_> = spec.chain.iter().filter(|binding| spec.can_use(binding)).collect();
    let primary = spec.chain.first().filter(|_| spec.is_fully_bound);
    let calls = expected_calls(spec, load);
    // Every try of every model is taken to fail without usage, and so to be accounted at its reservation.
    let can_be_corrected = spec.schema.is_some() || spec.work.check().is_some();
    let correction = if can_be_corrected && tries > 1 { CORRECTION_BYTES_MAX as u64 } else { 0 };
    let worst_step: Option<NanoUsd> = (usable.iter())
        .map(|binding| {
            Some(reservation(&binding.price?, bytes.most + correction, spec.output_cap(binding)).times(tries))
        })
        .sum();
    let worst_case = match spec.work.turns_max() {
        None => worst_step.filter(|_| spec.is_fully_bound).map(|amount| amount.times(steps_max)),
        // An agent, or a model with tools, makes many calls whose sizes nobody knows, so only the cap bounds it.
        Some(_) => primary.and_then(|binding| binding.price).and(cap).map(|cap| cap.nanousd),
    };
    let unless_idle = |amount: Option<NanoUsd>| if steps_max == 0 { Some(NanoUsd::ZERO) } else { amount };
    let expected = |has_economy| unless_idle(primary.and_then(|binding| calls.cost(spec, binding, has_economy)));
    // An agent's calls are cut to fit what is left.
    let reserved_for = |bytes| {
        let binding = primary.filter(|_| !spec.work.is_agent())?;
        let price = binding.price.map(|price| if spec.is_batched_on(binding) { price.in_batch() } else { price })?;
        Some(reservation(&price, bytes, spec.output_cap(binding)))
    };
    let calls_per_step = tries * usable.len().max(1) as u64 * u64::from(spec.work.turns_max().unwrap_or(1));
    NodeQuote {
        spec: spec.clone(),
        expected: expected(spec.economy),
        with_economy: expected(spec.may_have_economy),
        without_economy: expected(false),
        worst_case: unless_idle(worst_case),
        expected_calls: calls.count,
        calls_max: steps_max.saturating_mul(calls_per_step),
        expected_input_tokens: bytes.expected.div_ceil(BYTES_PER_TOKEN_TYPICAL),
        full_input_tokens: bytes.full.div_ceil(BYTES_PER_TOKEN_TYPICAL),
        reservation_min: reserved_for(bytes.least),
        reservation_usual: reserved_for(bytes.expected),
    }
}

/// How often each node runs if nothing fails, people approve, each route is equally likely, and a loop that can
/// stop early does so half way.
fn expected_passes(graph: &Graph) -> Vec<f64> {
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
        let rounds = topology
            .enclosing(topology.loop_of[node])
            .find(|&index| topology.repeats_by_choice(index))
            .map_or(1.0, |index| {
                let mut members = topology.loops[index].members.ones();
                if members.any(|member| !graph.specs[member].routes.is_empty()) { (1.0 + limit) / 2.0 } else { limit }
            });
        passes[node] = chance * rounds;
    }
    passes
}
