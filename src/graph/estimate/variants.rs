//! The ways in which a node can end, each with a made-up answer that ends it so.

use std::collections::BTreeSet;

use atlas_core::run::Decision;
use atlas_core::step::{StepSpec, Work, check_report};
use atlas_core::workflow::{DEFAULT, FAIL, ITEM, PASS, Product, Reference, Trigger};
use serde_json::{Value, json};

use super::made_up::made_up;
use crate::graph::lowered::Graph;

/// One way for a node's step to end.
#[derive(Clone)]
pub struct Variant {
    pub label: String,
    /// `None` is a failure.
    pub text: Option<String>,
    pub route: Vec<String>,
    pub decision: Option<Decision>,
    /// It can only go round a loop.
    goes_back: bool,
    /// It is given on every pass, and not just the first.
    pub is_always: bool,
}

/// The usual one first: that which can leave the node's loop. The last is a failure, unless a person answers.
pub fn answers(graph: &Graph, node: usize, notes: &mut BTreeSet<String>) -> Vec<Variant> {
    let spec = &graph.specs[node];
    let answer = |label: &str, text: Option<String>, route: Vec<String>| Variant {
        label: label.to_owned(),
        text,
        goes_back: goes_back(graph, node, &route),
        route,
        decision: None,
        is_always: false,
    };
    let listed = |route: Option<&str>| Vec::from_iter(route.map(str::to_owned));
    let each_route = |text: &str| {
        Vec::from_iter(spec.routes.iter().map(|(trigger, spelling)| {
            let route = if let Trigger::Value(key) = trigger { key.as_str() } else { DEFAULT };
            answer(&format!("gives {spelling}"), Some(text.to_owned()), listed(Some(route)))
        }))
    };
    let mut answers: Vec<Variant> = match &spec.work {
        Work::Workflow(_) => Vec::new(),
        Work::Gate(gate) => {
            let decisions = [
                (Decision::Approve, "is approved"),
                (Decision::Reject, "is rejected"),
                (Decision::RequestChanges, "gets a request for changes"),
            ];
            let offered = decisions.into_iter().take(if gate.may_request_changes { 3 } else { 2 });
            return offered
                .map(|(decision, label)| Variant {
                    decision: Some(decision),
                    ..answer(label, Some(String::new()), listed(spec.gate_route(decision)))
                })
                .collect();
        }
        Work::Command(_) => {
            let ends =
                [(PASS, 0), (FAIL, 1)].into_iter().map(|(word, code)| (word, code, spec.first_route(&[word, DEFAULT])));
            let output = |word, code| {
                Some(
                    json!({"verdict": word, "exit_code": code, "stdout": made_up_stdout(graph, spec), "stderr": ""})
                        .to_string(),
                )
            };
            ends.filter(|(_, code, route)| *code == 0 || route.is_some())
                .map(|(word, code, route)| answer(&format!("gives {word}"), output(word, code), listed(route)))
                .collect()
        }
        // Its code decides the usual path. Each route is also played, with what the code returned.
        Work::Script => [answer("", Some(String::new()), Vec::new())].into_iter().chain(each_route("")).collect(),
        Work::Tool(_) if spec.routes.is_empty() => vec![answer("", Some(made_up_result(graph, spec)), Vec::new())],
        Work::Tool(_) => each_route(&made_up_result(graph, spec)),
        Work::Search(_) => {
            let found = json!([{"query": "made up", "url": "https://example.com/", "title": "made up", "snippet": "made up", "source_id": "s1", "text": "made up", "published": null}]);
            vec![answer("", Some(found.to_string()), Vec::new())]
        }
        Work::Llm(_) | Work::Agent(_) => replies(spec, notes)
            .into_iter()
            .map(|(label, text, route)| answer(&format!("answers {label}"), Some(text), route))
            .collect(),
    };
    answers.sort_by_key(|answer| answer.goes_back);
    let stubborn: Vec<Variant> = answers
        .iter()
        .skip(1)
        .filter(|answer| answer.goes_back)
        .map(|answer| Variant { label: format!("always {}", answer.label), is_always: true, ..answer.clone() })
        .collect();
    let is_tolerant = spec.for_each.as_ref().is_some_and(|each| each.max_failures > 0);
    let failure = answer(if spec.for_each.is_some() { "has an item fail" } else { "fails" }, None, Vec::new());
    let collapse =
        is_tolerant.then(|| Variant { is_always: true, ..answer("has too many items fail", None, Vec::new()) });
    answers.into_iter().chain(stubborn).chain([failure]).chain(collapse).collect()
}

/// Nothing, unless a `for_each` goes over it.
fn made_up_stdout(graph: &Graph, command: &StepSpec) -> String {
    made_up_list(graph, command).map(|list| list.to_string()).unwrap_or_default()
}

/// Its schema's example, or else a value with each part that other nodes ask of it.
fn made_up_result(graph: &Graph, tool: &StepSpec) -> String {
    if let Some(schema) = &tool.schema {
        return made_up(&schema.json).to_string();
    }
    let own = Reference::product(&tool.id, Product::Output).target;
    let mut result = json!("made up");
    for (spec, reads) in graph.specs.iter().zip(&graph.checked.wiring.reads).filter(|_| tool.for_each.is_none()) {
        for reference in reads.iter().map(|read| &read.reference).filter(|reference| reference.target == own) {
            let is_list = spec.for_each.as_ref().is_some_and(|each| each.over == *reference && each.split.is_none());
            let list = made_up_list(graph, tool).filter(|_| is_list);
            put_at(&mut result, reference.pointer.as_deref().unwrap_or_default(), list);
        }
    }
    result.to_string()
}

/// A list whose items have each field that is asked of them. `None` if no `for_each` goes over the node's output.
fn made_up_list(graph: &Graph, maker: &StepSpec) -> Option<Value> {
    let own = Reference::product(&maker.id, Product::Output).target;
    let goes_over_it = |node: &usize| graph.specs[*node].for_each.as_ref().is_some_and(|each| each.over.target == own);
    let mut lists = (0..graph.specs.len()).filter(goes_over_it).peekable();
    lists.peek()?;
    let mut item = json!("made up");
    for pointer in lists.flat_map(|node| parts_asked(graph, node, ITEM)) {
        put_at(&mut item, &pointer, None);
    }
    Some(json!([item, item]))
}

/// The pointers with which a node, or the workflow that it runs, reads what it knows as `name`.
fn parts_asked(graph: &Graph, node: usize, name: &str) -> Vec<String> {
    let target = Reference::given(name).target;
    let reads = graph.checked.wiring.reads[node].iter().map(|read| &read.reference);
    let mut pointers =
        Vec::from_iter(reads.filter(|read| read.target == target).filter_map(|read| read.pointer.clone()));
    let Some(child) = graph.children.get(&node) else { return pointers };
    for (inner_name, passed) in graph.specs[node].work.passed().iter().filter(|(_, passed)| passed.target == target) {
        let within = (0..child.specs.len()).flat_map(|inner| parts_asked(child, inner, inner_name));
        pointers.extend(within.map(|pointer| passed.pointer.clone().unwrap_or_default() + &pointer));
    }
    pointers
}

/// With no `part`, whatever is there already will do.
fn put_at(mut place: &mut Value, pointer: &str, part: Option<Value>) {
    for field in pointer.split('/').skip(1) {
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[field];
    }
    if part.is_some() || place.is_null() {
        *place = part.unwrap_or(json!("made up"));
    }
}

/// For each route value: its label, a reply that chooses it, and the route that the real check finds in that reply.
fn replies(spec: &StepSpec, notes: &mut BTreeSet<String>) -> Vec<(String, String, Vec<String>)> {
    let Some(schema) = &spec.schema else {
        return vec![(String::new(), format!("A made-up answer from {}.", spec.id), Vec::new())];
    };
    let base = made_up(&schema.json);
    let field = spec.route_schema().unwrap_or(&Value::Null);
    let reply_with = |value: Value| {
        let mut reply = base.as_object()?.clone();
        reply.insert(spec.route_field.clone(), value);
        let text = Value::Object(reply).to_string();
        let route = check_report(spec, &text).ok()?.route;
        Some((text, route))
    };
    let allowed = || field["enum"].as_array().or(field["items"]["enum"].as_array()).into_iter().flatten().cloned();
    // For the default edge of a route on a number: the ends of its range, and the neighbours of each value that has an edge.
    let numbers = || {
        let marks = spec.route_values().filter_map(|spelling| spelling.parse::<i64>().ok());
        let neighbours = marks.flat_map(|mark| [mark.saturating_sub(1), mark.saturating_add(1)]).map(Value::from);
        [&base[&spec.route_field], &field["minimum"], &field["maximum"]].map(Value::clone).into_iter().chain(neighbours)
    };
    let mut replies = Vec::new();
    let mut chosen = Vec::new();
    for (trigger, spelling) in &spec.routes {
        let values = allowed()
            .chain([json!(spelling), json!([]), json!("another"), json!(true), json!(false), json!(0)])
            .chain(serde_json::from_str(spelling))
            .chain(numbers());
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
            .ways(from, graph.specs[from].on_error)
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
