//! Running the real scheduler on made-up answers, once for each way that each node can end.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use atlas_core::digest::Digest;
use atlas_core::run::{
    Accepted, Baseline, Change, Decision, FailedCode, Outcome, RunFailure, RunState, Status, StepId,
};
use atlas_core::text;
use atlas_core::workflow::{ApprovalMode, DEFAULT, FAIL, NodeKind, PASS, Trigger};
use atlas_provider_sdk::FailureCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::Graph;
use super::imagined::Imagined;
use super::made_up::made_up;
use super::walk::{Ticket, Walk, World};
use crate::step::{StepSpec, Unprojectable, check_report, project};
use crate::store::Stored;

const PATHS_MAX: usize = 100;
/// Over all paths.
const STEPS_MAX: usize = 50_000;
const ITEMS_MAX: usize = 3;
const STEPS_SHOWN_MAX: usize = 40;

#[derive(Default, Serialize, JsonSchema)]
pub struct Rehearsal {
    /// First the usual path. Then each other route value and gate answer, and each node failing.
    pub paths: Vec<RehearsedPath>,
    /// Nodes that no path reached.
    pub never_ran: Vec<String>,
    /// False if it stopped at its bound of 100 paths or 50,000 steps. A for_each is rehearsed on 3 items.
    pub complete: bool,
    pub notes: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct RehearsedPath {
    /// How it differs from the usual path.
    pub when: String,
    /// In the order in which they ended. Only the first 40, and of a sub-workflow with items only the first item.
    pub steps: Vec<StepId>,
    pub status: Status,
    /// The nodes that ended the graph.
    pub outputs: Vec<String>,
    pub failed_code: Option<String>,
    pub failed_node: Option<String>,
    pub failed_error: Option<String>,
}

/// One way for a node's step to end.
#[derive(Clone)]
struct Answer {
    label: String,
    /// `None` is a failure.
    text: Option<String>,
    route: Vec<String>,
    decision: Option<Decision>,
    /// It can only go round a loop.
    goes_back: bool,
    /// It is given on every pass, and not just the first.
    is_always: bool,
}

/// By node: which of its answers it gives, where that is not the first.
type Script<'g> = Vec<(&'g str, usize)>;

pub fn rehearse(graph: &Graph, given: &HashMap<Digest, Vec<u8>>) -> Stored<Rehearsal> {
    let mut rehearsal = Rehearsal::default();
    let nodes = graph.all().into_iter().flat_map(|graph| (0..graph.specs.len()).map(move |node| (graph, node)));
    let answers: BTreeMap<&str, Vec<Answer>> = nodes
        .map(|(graph, node)| (graph.specs[node].name.as_str(), answers(graph, node, &mut rehearsal.notes)))
        .collect();
    let (mut scripts, mut failures, mut ran, mut steps_left) =
        (VecDeque::from([Script::new()]), VecDeque::new(), BTreeSet::new(), STEPS_MAX);
    while rehearsal.paths.len() < PATHS_MAX
        && let Some(script) = scripts.pop_front().or_else(|| failures.pop_front())
    {
        let Some((state, last_steps)) = play(graph, given, &answers, &script, &mut steps_left)? else {
            scripts.push_back(script);
            break;
        };
        // A node's other answers are tried from the first path that reaches it.
        for (name, others) in state
            .steps
            .keys()
            .filter_map(|id| answers.get_key_value(id.node.as_str()))
            .filter(|(name, _)| ran.insert(**name))
        {
            for (index, answer) in others.iter().enumerate().skip(1) {
                if answer.text.is_some() { &mut scripts } else { &mut failures }
                    .push_back([&script[..], &[(*name, index)]].concat());
            }
        }
        let labels = script.iter().map(|(name, index)| format!("{name} {}", answers[name][*index].label));
        let failure = state.fatal_failure();
        rehearsal.paths.push(RehearsedPath {
            when: if script.is_empty() { "all goes well".to_owned() } else { text::list(labels) },
            steps: state
                .finished_steps()
                .map(|(id, _)| id)
                .filter(|id| id.item.is_none() && id.items().all(|item| item == 0))
                .take(STEPS_SHOWN_MAX)
                .cloned()
                .collect(),
            status: if failure.is_some() { Status::Failed } else { Status::Done },
            outputs: last_steps.into_iter().map(|id| id.node).collect(),
            failed_code: failure.map(|(_, failure)| failure.code.to_string()),
            failed_node: failure.map(|(id, _)| id.node.clone()),
            failed_error: failure.map(|(_, failure)| failure.reason.clone()),
        });
    }
    rehearsal.complete = scripts.is_empty() && failures.is_empty();
    rehearsal.never_ran =
        answers.keys().filter(|name| !ran.contains(*name)).take(PATHS_MAX).map(|name| (*name).to_owned()).collect();
    Ok(rehearsal)
}

/// One imagined run, and the steps that ended it. `None` if the bound was reached.
fn play(
    graph: &Graph,
    given: &HashMap<Digest, Vec<u8>>,
    answers: &BTreeMap<&str, Vec<Answer>>,
    script: &Script<'_>,
    steps_left: &mut usize,
) -> Stored<Option<(RunState, Vec<StepId>)>> {
    let workdirs = graph.plan.nodes().filter_map(|placed| Some((placed.node.workdir.clone()?, Baseline::default())));
    let (mut walk, mut world, mut answered) = (Walk::new(graph), Imagined::new(given, workdirs), BTreeSet::new());
    world.items_max = ITEMS_MAX;
    let collapses =
        |(name, index): &&(&str, usize)| answers[name][*index].text.is_none() && answers[name][*index].is_always;
    walk.intolerant = script.iter().find(collapses).map(|(name, _)| *name);
    while let Some((ticket, supplied)) = walk.next(&mut world, true)? {
        let Some(left) = steps_left.checked_sub(1) else { return Ok(None) };
        *steps_left = left;
        let (own, is_first) = (&answers[ticket.spec.name.as_str()], answered.insert(ticket.id.node.clone()));
        let scripted = script.iter().find(|(name, _)| *name == ticket.id.node).map(|(_, index)| &own[*index]);
        let outcome = match project(&ticket.spec, &supplied, |digest| world.read(digest)) {
            Ok(_) => outcome(
                graph,
                &ticket,
                scripted.filter(|answer| is_first || answer.is_always).unwrap_or(&own[0]),
                &mut world,
            )?,
            Err(Unprojectable::Failure(failure)) => ticket.failed(failure, &mut world)?,
            Err(Unprojectable::Store(error)) => return Err(error),
        };
        let is_fatal = matches!(outcome, Outcome::Failed { .. });
        world.finish(&mut walk, &ticket, outcome)?;
        if is_fatal {
            break;
        }
    }
    Ok(Some((world.state, walk.last_steps().unwrap_or_default())))
}

fn outcome(graph: &Graph, ticket: &Ticket, answer: &Answer, world: &mut Imagined<'_>) -> Stored<Outcome> {
    let node = &ticket.spec.node;
    let code = match (&answer.text, answer.decision) {
        (None, _) if node.kind == NodeKind::Command => Some(FailedCode::CommandFailed),
        (None, _) => Some(FailureCode::Unavailable.into()),
        (_, Some(Decision::Reject)) if answer.route.is_empty() => Some(FailedCode::HumanRejected),
        _ => None,
    };
    if let Some(code) = code {
        return ticket.failed(RunFailure::new(code, "as rehearsed"), world);
    }
    let output = world.put(answer.text.clone().unwrap_or_default().into_bytes())?;
    if answer.decision == Some(Decision::RequestChanges) {
        return Ok(Outcome::ChangesRequested { changes: output });
    }
    let change = node
        .makes_diff()
        .then(|| Change { baseline_digest: Digest::default(), patch_digest: output, result_digest: output }.into());
    let wanted = graph
        .find(&ticket.spec.name)
        .filter(|_| ticket.spec.collect.is_some())
        .into_iter()
        .flat_map(|(own, _)| own.checked.wiring.reads.iter().flatten());
    let collected = wanted.map(|read| (read.reference.target.to_string(), output)).collect();
    Ok(Outcome::of(Accepted { output, route: answer.route.clone(), change, collected, ..Accepted::default() }))
}

/// The usual one first: that which can leave the node's loop. The last is a failure, unless a person answers.
fn answers(graph: &Graph, node: usize, notes: &mut BTreeSet<String>) -> Vec<Answer> {
    let spec = &graph.specs[node];
    let answer = |label: &str, text: Option<String>, route: Vec<String>| Answer {
        label: label.to_owned(),
        text,
        goes_back: goes_back(graph, node, &route),
        route,
        decision: None,
        is_always: false,
    };
    let listed = |route: Option<&str>| Vec::from_iter(route.map(str::to_owned));
    let mut answers: Vec<Answer> = match spec.node.kind {
        NodeKind::Workflow => Vec::new(),
        NodeKind::Human => {
            let decisions = [
                (Decision::Approve, "is approved"),
                (Decision::Reject, "is rejected"),
                (Decision::RequestChanges, "gets a request for changes"),
            ];
            let offered =
                decisions.into_iter().take(if spec.node.approval_mode == ApprovalMode::Routed { 3 } else { 2 });
            let said = |decision| Some(json!({"decision": decision, "comment": "made up"}).to_string());
            return offered
                .map(|(decision, label)| Answer {
                    decision: Some(decision),
                    ..answer(label, said(decision), listed(spec.gate_route(decision)))
                })
                .collect();
        }
        NodeKind::Command => {
            let ends =
                [(PASS, 0), (FAIL, 1)].into_iter().map(|(word, code)| (word, code, spec.first_route(&[word, DEFAULT])));
            let output =
                |word, code| Some(json!({"verdict": word, "exit_code": code, "stdout": "", "stderr": ""}).to_string());
            ends.filter(|(_, code, route)| *code == 0 || route.is_some())
                .map(|(word, code, route)| answer(&format!("gives {word}"), output(word, code), listed(route)))
                .collect()
        }
        NodeKind::Search => {
            let found = json!([{"query": "made up", "url": "https://example.com/", "title": "made up", "snippet": "made up", "source_id": "s1", "text": "made up", "published": null}]);
            vec![answer("", Some(found.to_string()), Vec::new())]
        }
        _ => replies(spec, notes)
            .into_iter()
            .map(|(label, text, route)| answer(&format!("answers {label}"), Some(text), route))
            .collect(),
    };
    answers.sort_by_key(|answer| answer.goes_back);
    let stubborn: Vec<Answer> = answers
        .iter()
        .skip(1)
        .filter(|answer| answer.goes_back)
        .map(|answer| Answer { label: format!("always {}", answer.label), is_always: true, ..answer.clone() })
        .collect();
    let is_tolerant = spec.node.for_each.as_ref().is_some_and(|each| each.max_failures > 0);
    let failure = answer(if spec.node.for_each.is_some() { "has an item fail" } else { "fails" }, None, Vec::new());
    let collapse =
        is_tolerant.then(|| Answer { is_always: true, ..answer("has too many items fail", None, Vec::new()) });
    answers.into_iter().chain(stubborn).chain([failure]).chain(collapse).collect()
}

/// For each route value: its label, a reply that chooses it, and the route that the real check finds in that reply.
fn replies(spec: &StepSpec, notes: &mut BTreeSet<String>) -> Vec<(String, String, Vec<String>)> {
    let Some(schema) = &spec.schema else {
        return vec![(String::new(), format!("A made-up answer from {}.", spec.node.id), Vec::new())];
    };
    let (base, field) = (made_up(&schema.json), spec.node.route_schema().unwrap_or(&Value::Null));
    let reply_with = |value: Value| {
        let mut reply = base.as_object()?.clone();
        reply.insert(spec.node.route_field.clone(), value);
        let text = Value::Object(reply).to_string();
        let route = check_report(spec, &text).ok()?.route;
        Some((text, route))
    };
    let allowed = || field["enum"].as_array().or(field["items"]["enum"].as_array()).into_iter().flatten().cloned();
    let (mut replies, mut chosen) = (Vec::new(), Vec::new());
    for (trigger, spelling) in &spec.routes {
        let values = allowed()
            .chain([json!(spelling), json!([]), json!("another"), json!(true), json!(false), json!(0)])
            .chain(serde_json::from_str(spelling));
        let found = values.flat_map(|value| [value.clone(), json!([value])]).find_map(|value| {
            let (text, route) = reply_with(value.clone())
                .filter(|(_, route)| route.iter().map(|when| Trigger::named(when)).eq([trigger.clone()]))?;
            chosen.extend(value.as_array().filter(|_| *trigger != Trigger::Default).cloned().unwrap_or_default());
            Some((spelling.clone(), text, route))
        });
        notes.extend(found.is_none().then(|| {
            format!("No answer of `{}` that meets its schema was found for the edge `{spelling}`.", spec.name)
        }));
        replies.extend(found);
    }
    replies.extend(
        reply_with(json!(chosen))
            .filter(|_| chosen.len() > 1)
            .map(|(text, route)| ("with every value".to_owned(), text, route)),
    );
    if replies.is_empty() {
        let unfit = schema.check(&base).err().map(|reason| {
            format!(
                "The made-up answer of `{}` does not meet its schema ({reason}); `examples` in the schema would help.",
                spec.name
            )
        });
        notes.extend(unfit);
        let first = spec.routes.first().map(|(_, spelling)| spelling.clone());
        replies.push((first.clone().unwrap_or_default(), base.to_string(), Vec::from_iter(first)));
    }
    replies
}

/// Whether no way out of the node's loop lies ahead of this route.
fn goes_back(graph: &Graph, node: usize, route: &[String]) -> bool {
    let topology = &graph.checked.topology;
    let Some(inner) = topology.loop_of[node].map(|index| &topology.loops[index]) else { return false };
    let is_exit = |link: usize| {
        topology.links[link].back_of.is_none()
            && topology.links[link].trigger != Trigger::Exhausted
            && topology.links[link].to.is_none_or(|to| !inner.members[to])
    };
    let can_leave = |from: usize| {
        topology
            .ways(from, graph.specs[from].node.on_error)
            .iter()
            .any(|way| way.links.iter().all(|&link| is_exit(link)) && way.trigger != Trigger::Exhausted)
    };
    let mut taken = topology.outgoing[node]
        .iter()
        .copied()
        .filter(|&link| route.iter().any(|when| Trigger::named(when) == topology.links[link].trigger));
    taken.any(|link| {
        !is_exit(link)
            && (topology.links[link].back_of.is_some()
                || !topology
                    .downstream(&Vec::from_iter(topology.links[link].to))
                    .ones()
                    .any(|later| inner.members[later] && can_leave(later)))
    })
}
