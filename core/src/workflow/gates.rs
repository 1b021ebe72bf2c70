//! The rules for nodes that pass or stop work: gates and commands.

use std::collections::BTreeSet;

use super::reference::{Product, is_id};
use super::spec::{APPROVE, ApprovalMode, CHANGES, END, Edge, FAIL, Node, NodeKind, OnError, PASS, REJECT, Workflow};
use super::topology::Trigger;
use super::{Reference, edge_path, node_path};
use crate::problem::{Code, Problem};
use crate::text::quote;

/// A gate that lists no inputs is shown whatever can lead to it, and every diff upstream. Each is optional, since a branch may be skipped.
pub fn add_default_inputs(workflow: &mut Workflow, gate: usize) {
    let id = &workflow.nodes[gate].id;
    let mut inputs = indexmap::IndexSet::new();
    for edge in workflow.edges.iter().filter(|edge| edge.to == *id && edge.from != *id && is_id(&edge.from)) {
        let Some(source) = workflow.nodes.iter().find(|node| node.id == edge.from) else { continue };
        let products = match Trigger::of(edge) {
            Trigger::Failed | Trigger::Changes => vec![source.other_product()],
            _ if source.on_error == OnError::Continue => vec![Some(Product::Output), Some(Product::Error)],
            _ => vec![Some(Product::Output)],
        };
        inputs.extend(products.into_iter().flatten().map(|product| Reference::product(&source.id, product)));
    }
    let mut upstream = BTreeSet::new();
    let mut unvisited = vec![id];
    while workflow.nodes.iter().any(Node::makes_diff)
        && let Some(next) = unvisited.pop()
    {
        unvisited.extend(
            workflow.edges.iter().filter(|edge| edge.to == *next && upstream.insert(&edge.from)).map(|edge| &edge.from),
        );
    }
    let coders = workflow.nodes.iter().filter(|node| node.makes_diff() && upstream.contains(&node.id));
    inputs.extend(coders.map(|coder| Reference::product(&coder.id, Product::Diff)));
    // A form's source is needed, unless the author has said otherwise.
    inputs.retain(|input| workflow.nodes[gate].form_sources().all(|(_, source)| source != input));
    workflow.nodes[gate].consumes_optional.extend(inputs);
    workflow.nodes[gate].has_default_inputs = true;
}

/// `edges` are those that leave `node`, which may be of any type.
pub fn check_edges(index: usize, node: &Node, edges: &[(usize, &Edge)]) -> Vec<Problem> {
    let id = &node.id;
    let invalid = |edge: usize, message: String, hint: &str| {
        Problem::error(Code::InvalidEdge, edge_path(edge).key("when"), message, hint)
    };
    let find = |wanted: &Trigger| edges.iter().find(|(_, edge)| Trigger::of(edge) == *wanted).map(|(at, _)| *at);
    let mut problems = Vec::new();
    match (node.approval_mode, find(&Trigger::Changes)) {
        (ApprovalMode::Routed, None) => {
            let hint = format!("Add `{{from: {id}, when: {CHANGES}, to: <the node that does the work>}}` to `edges`.");
            let path = node_path(index).key("approval_mode");
            problems.push(Problem::error(Code::InvalidEdge, path, "a request for changes has no edge to follow", hint));
        }
        (ApprovalMode::Binary, Some(edge)) => {
            let hint = if node.kind == NodeKind::Human {
                "Set `approval_mode: routed` on the node."
            } else {
                "Use a value of the node's route field."
            };
            problems.push(invalid(edge, format!("only a routed `human` node has a `{CHANGES}` edge"), hint));
        }
        _ => {}
    }
    let rejections = [Trigger::named(REJECT), Trigger::Default];
    let may_go_back = |edge: &Edge| rejections.contains(&Trigger::of(edge)) && edge.to != END;
    if let Some(edge) = find(&Trigger::Changes).and(find(&Trigger::Exhausted))
        && !edges.iter().any(|(_, edge)| may_go_back(edge))
    {
        let message = "requests for changes do not count towards max_iterations, so they never take this edge";
        let hint = "Remove it. The person ends the loop, by approving or rejecting.";
        problems.push(Problem::warning(Code::InvalidEdge, edge_path(edge).key("when"), message, hint));
    }
    let (good, bad, hint) = match node.kind {
        NodeKind::Human => {
            (APPROVE, REJECT, "Use `approve` or `reject`; or `__changes__`, with `approval_mode: routed`.")
        }
        NodeKind::Command => (PASS, FAIL, "Use `pass`, for exit code 0, or `fail`."),
        _ => return problems,
    };
    let routed: Vec<(usize, Trigger)> =
        edges.iter().map(|(at, edge)| (*at, Trigger::of(edge))).filter(|(_, trigger)| trigger.is_routed()).collect();
    let reported = problems.len();
    for (at, trigger) in &routed {
        if let Trigger::Value(value) = trigger
            && ![good, bad].contains(&value.as_str())
        {
            problems.push(invalid(*at, format!("`{id}` never answers {}", quote(value)), hint));
        }
    }
    let approval = [Trigger::named(good), Trigger::Default, Trigger::Always].iter().find_map(find);
    if let Some((at, _)) = routed.first().filter(|_| approval.is_none() && problems.len() == reported) {
        let hint = format!("Add `{{from: {id}, when: {good}, to: END}}` to `edges`.");
        problems.push(invalid(*at, format!("`{id}` has no edge for `{good}`"), &hint));
    }
    problems
}
