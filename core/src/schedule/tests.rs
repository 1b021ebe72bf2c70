//! Seeded properties of the scheduler on random graphs, in every order in which steps can finish.

use std::collections::{BTreeMap, BTreeSet};

use crate::problem::{Code, Problem};
use crate::workflow::{self, Workflow};
use fastrand::Rng;
use serde_json::json;

use super::*;

const GRAPHS: u64 = 6000;
const ORDERS_MAX: usize = 60;

/// Forward edges keep every node reachable; routers and failure branches may also lead back.
fn random_workflow(random: &mut Rng) -> serde_json::Value {
    let count = random.usize(2..9);
    let mut nodes = Vec::new();
    let mut edges = Vec::new();
    let mut reached = BTreeSet::new();
    for from in 0..count {
        let is_router = random.u8(0..5) < 2;
        let on_error =
            ["stop", "stop", "stop", "branch", if is_router { "stop" } else { "continue" }][random.usize(0..5)];
        let mut whens = if is_router { vec![Some("x"), Some("y")] } else { vec![None; random.usize(0..4)] };
        whens.extend((is_router && random.bool()).then(|| Some(["x", "__default__"][random.usize(0..2)])));
        whens.extend((on_error == "branch").then_some(Some("__failed__")));
        let is_gate = !is_router && on_error == "stop" && random.u8(0..3) == 0;
        whens.extend(is_gate.then_some(Some("__changes__")));
        let mut loops_back = false;
        for (index, when) in whens.into_iter().enumerate() {
            let goes_back = if when.is_some() { index != 1 && random.u8(0..5) < 3 } else { random.u8(0..14) == 0 };
            let to = if goes_back { random.usize(0..=from) } else { random.usize(from + 1..=(from + 3).min(count)) };
            reached.extend((to > from).then_some(to));
            loops_back |= goes_back;
            edges.push(json!({"from": format!("n{from}"), "to": if to == count { "END".to_owned() } else { format!("n{to}") }, "when": when}));
        }
        if loops_back && random.u8(0..4) > 0 {
            let to = random.usize(from + 1..=count);
            edges.push(json!({"from": format!("n{from}"), "to": if to == count { "END".to_owned() } else { format!("n{to}") }, "when": "__exhausted__"}));
        }
        let verdict = if random.bool() { json!({"type": "string"}) } else { json!({}) };
        let (kind, mode) = if is_gate { ("human", "routed") } else { ("llm", "binary") };
        nodes.push(json!({"id": format!("n{from}"), "type": kind, "approval_mode": mode, "consumes": ["task"], "prompt": "p", "on_error": on_error,
            "output_schema": {"required": ["verdict"], "properties": {"verdict": verdict}}}));
    }
    for reader in 0..count {
        for key in ["consumes", "consumes_optional"] {
            let producer = if random.u8(0..4) == 0 { random.usize(0..count) } else { random.usize(0..reader.max(1)) };
            let product = match (&nodes[producer], random.bool()) {
                (node, true) if node["on_error"] != "stop" => "error",
                (node, true) if node["type"] == "human" => "changes",
                _ => "output",
            };
            if random.u8(0..3) == 0 {
                nodes[reader][key] = json!([format!("n{producer}.{product}")]);
            }
        }
    }
    let entry: Vec<String> = (0..count).filter(|node| !reached.contains(node)).map(|node| format!("n{node}")).collect();
    json!({"name": "t", "nodes": nodes, "edges": edges, "entry": entry, "guards": {"max_iterations": random.u8(1..5)}})
}

/// How a step ends depends on the step alone, as a model's answer does not depend on timing.
fn ending(graph: &Checked, seed: u64, node: usize, pass: u32) -> Ended {
    let mut random = Rng::with_seed(seed << 16 | (node as u64) << 8 | u64::from(pass));
    let spec = &graph.workflow.nodes[node];
    if spec.on_error != OnError::Stop && random.u8(0..3) == 0 {
        return Ended::Failed;
    }
    if spec.other_product() == Some(Product::Changes) && pass < 3 && random.bool() {
        return Ended::ChangesRequested;
    }
    let routed: Vec<Trigger> = graph.topology.outgoing[node]
        .iter()
        .map(|&link| graph.topology.links[link].trigger.clone())
        .filter(Trigger::is_routed)
        .collect();
    let is_list = spec.route_schema().is_some_and(|schema| schema.get("type").is_none()) && random.u8(0..3) == 0;
    Ended::Succeeded(random.choose_multiple(routed, if is_list { 2 } else { 1 }))
}

#[derive(Debug, Default, PartialEq)]
struct Trace {
    starts: BTreeMap<(usize, u32), Start>,
    skips: BTreeMap<usize, u32>,
    over_limit: BTreeSet<usize>,
    last_steps: Option<Vec<(usize, u32)>>,
}

/// `choose` picks which of so many running steps finishes next.
fn simulate(graph: &Checked, seed: u64, mut choose: impl FnMut(usize) -> usize) -> Trace {
    let mut schedule = Schedule::new(graph);
    let mut trace = Trace::default();
    let mut running = Vec::new();
    let mut finished = BTreeSet::new();
    loop {
        while let Some(decision) = schedule.next_move() {
            match decision {
                Move::Start(start) => {
                    let read = start
                        .supplies
                        .iter()
                        .filter_map(|supply| if let Supply::Made(made) = supply { Some(made) } else { None });
                    assert!(
                        read.chain(&start.feedback).all(|made| finished.contains(&(made.node, made.pass))),
                        "read before it was made"
                    );
                    assert!(running.iter().all(|(node, _)| *node != start.node), "a node runs beside itself");
                    running.push((start.node, start.pass));
                    assert!(trace.starts.insert((start.node, start.pass), start).is_none());
                }
                Move::Skip { node } => *trace.skips.entry(node).or_default() += 1,
                Move::OverLimit { node, .. } => assert!(trace.over_limit.insert(node)),
            }
        }
        if running.is_empty() {
            return Trace { last_steps: schedule.last_steps(), ..trace };
        }
        let (node, pass) = running.remove(choose(running.len()));
        finished.insert((node, pass));
        schedule.settle(node, &ending(graph, seed, node, pass));
    }
}

/// Walks the tree of finishing orders. Returns whether it got through all of them.
fn for_each_order(graph: &Checked, seed: u64, mut visit: impl FnMut(Trace)) -> bool {
    let mut choices: Vec<(usize, usize)> = Vec::new();
    for _ in 0..ORDERS_MAX {
        let mut depth = 0;
        visit(simulate(graph, seed, |count| {
            choices.extend((depth == choices.len()).then_some((0, count)));
            depth += 1;
            choices[depth - 1].0
        }));
        while choices.pop_if(|(chosen, count)| *chosen + 1 == *count).is_some() {}
        let Some((chosen, _)) = choices.last_mut() else { return true };
        *chosen += 1;
    }
    let mut random = Rng::with_seed(seed);
    for _ in 0..ORDERS_MAX {
        visit(simulate(graph, seed, |count| random.usize(..count)));
    }
    false
}

/// The rules once more, as a plain recursive walk with no concurrency: each node is visited once
/// in each pass of its loop, and runs if an edge into it has fired.
struct Reference<'a> {
    graph: &'a Checked,
    seed: u64,
    passes: Vec<u32>,
    counted: Vec<u32>,
    /// The gates that have asked for changes in the current pass.
    reworking: BTreeSet<usize>,
    skips: BTreeMap<usize, u32>,
}

impl Reference<'_> {
    /// Takes the nodes that edges have led to, and returns those outside `scope` (or its head) that edges lead to next.
    fn pass(&mut self, scope: Option<usize>, mut due: BTreeSet<usize>) -> Option<BTreeSet<usize>> {
        let topology = &self.graph.topology;
        for &node in &topology.order {
            let Some(inner) = topology.loop_of[node]
                .filter(|&inner| topology.loops[inner].head == node && topology.loops[inner].parent == scope)
            else {
                if topology.loop_of[node] == scope {
                    self.visit(node, &mut due)?;
                }
                continue;
            };
            let mut entered: BTreeSet<usize> =
                due.extract_if(.., |&member| topology.loops[inner].members[member]).collect();
            loop {
                let mut next = self.pass(Some(inner), entered)?;
                if !next.contains(&node) {
                    due.append(&mut next);
                    break;
                }
                let members = &topology.loops[inner].members;
                if self.reworking.extract_if(.., |&gate| members[gate]).count() > 0 {
                    for member in members.ones() {
                        self.counted[member] = 0;
                    }
                }
                entered = [node].into();
            }
        }
        Some(due)
    }

    fn visit(&mut self, node: usize, due: &mut BTreeSet<usize>) -> Option<()> {
        let topology = &self.graph.topology;
        let limit = self.graph.workflow.guards.iterations();
        if !due.remove(&node) {
            *self.skips.entry(node).or_default() += 1;
            return Some(());
        }
        self.counted[node] = Some(self.counted[node] + 1).filter(|count| *count <= limit)?;
        self.passes[node] += 1;
        let triggers = match ending(self.graph, self.seed, node, self.passes[node]) {
            Ended::Succeeded(route) => [route, vec![Trigger::Always]].concat(),
            Ended::Failed if self.graph.workflow.nodes[node].on_error == OnError::Continue => vec![Trigger::Always],
            Ended::Failed => vec![Trigger::Failed],
            Ended::ChangesRequested => {
                self.reworking.insert(node);
                vec![Trigger::Changes]
            }
        };
        let links = || topology.outgoing[node].iter().map(|&link| &topology.links[link]);
        for (link, to) in
            links().filter(|link| triggers.contains(&link.trigger)).filter_map(|link| Some((link, link.to?)))
        {
            let leads_here = |&gate: &usize| {
                link.back_of.is_some_and(|index| topology.loops[index].members[gate])
                    && topology.downstream(&[gate])[node]
            };
            let is_spent =
                self.counted[to] >= limit && link.trigger != Trigger::Changes && !self.reworking.iter().any(leads_here);
            let instead: Vec<_> = links().filter(|link| link.trigger == Trigger::Exhausted && is_spent).collect();
            due.extend(instead.iter().filter_map(|link| link.to).chain(instead.is_empty().then_some(to)));
        }
        Some(())
    }
}

/// Graphs whose only errors, if any, are inputs said never to be there: the tests put that to the proof.
fn graphs() -> impl Iterator<Item = (u64, Checked, Vec<Problem>)> {
    (0..GRAPHS).filter_map(|seed| {
        let json = random_workflow(&mut Rng::with_seed(seed));
        let problems = workflow::validate(&json.to_string()).problems;
        let is_usable = problems.iter().all(|problem| !problem.is_error() || problem.code == Code::InputNeverAvailable);
        is_usable
            .then(|| (seed, Checked::trusting(serde_json::from_value::<Workflow>(json).unwrap()).unwrap(), problems))
    })
}

#[test]
fn every_order_ends_runs_each_join_once_a_pass_and_reads_the_same() {
    let mut seen = BTreeMap::<&str, u32>::new();
    for (seed, graph, _) in graphs() {
        let first = simulate(&graph, seed, |_| 0);
        assert_eq!(first.last_steps.is_some(), first.over_limit.is_empty(), "seed {seed}: stuck");
        let is_exhaustive = for_each_order(&graph, seed, |trace| assert_eq!(trace, first, "seed {seed}"));

        let topology = &graph.topology;
        let passes = vec![0; topology.order.len()];
        let counted = vec![0; topology.order.len()];
        let mut reference =
            Reference { graph: &graph, seed, passes, counted, reworking: BTreeSet::new(), skips: BTreeMap::new() };
        let entries = topology.entry_links().filter_map(|link| topology.links[link].to).collect();
        assert_eq!(reference.pass(None, entries).is_some(), first.last_steps.is_some(), "seed {seed}");
        if first.last_steps.is_some() {
            let steps = reference
                .passes
                .iter()
                .enumerate()
                .flat_map(|(node, &passes)| (1..=passes).map(move |pass| (node, pass)));
            assert_eq!(
                (steps.collect::<Vec<_>>(), &reference.skips),
                (first.starts.keys().copied().collect(), &first.skips),
                "seed {seed}"
            );
        }

        let repeats = |is_it: &dyn Fn(usize) -> bool| first.starts.keys().any(|&(node, pass)| pass > 1 && is_it(node));
        let supplies = || first.starts.values().flat_map(|start| &start.supplies);
        for (feature, is_present) in [
            ("every order", is_exhaustive),
            ("a nested loop that repeats", repeats(&|node| topology.enclosing(topology.loop_of[node]).count() > 1)),
            ("a join that repeats", repeats(&|node| topology.forward_into(node).count() > 1)),
            (
                "an earlier artifact",
                supplies().any(|supply| matches!(supply, Supply::Made(Made { role: InputRole::Earlier, .. }))),
            ),
            ("a failed input", supplies().any(|supply| *supply == Supply::Absent(Absence::Failed))),
            ("restarted counts", first.starts.keys().any(|&(_, pass)| pass > graph.workflow.guards.iterations())),
            ("a run over the limit", !first.over_limit.is_empty()),
        ] {
            *seen.entry(feature).or_default() += u32::from(is_present);
        }
    }
    assert!(seen.values().all(|count| *count >= 20), "the generator has gone thin: {seen:?}");
}

#[test]
fn what_validation_says_about_an_input_holds_when_the_graph_runs() {
    let mut sure = 0;
    let mut never = 0;
    for (seed, graph, problems) in graphs() {
        for start in (0..4).flat_map(|variant| simulate(&graph, seed * 4 + variant, |_| 0).starts.into_values()) {
            for (read, supply) in graph.wiring.reads[start.node].iter().zip(&start.supplies) {
                let is_absent = matches!(supply, Supply::Absent(_));
                match problems.iter().find(|problem| problem.path == read.path) {
                    None if !read.optional => {
                        assert!(!is_absent, "seed {seed}: {} was missing with no warning", read.path);
                        sure += 1;
                    }
                    Some(problem)
                        if problem.is_error() && (start.pass == 1 || !problem.message.contains("first pass")) =>
                    {
                        assert!(is_absent, "seed {seed}: {problem}");
                        never += 1;
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(sure > 1000 && never > 1000, "{sure} {never}");
}
