//! The rules that make sure that a loop ends.

use super::edge_path;
use super::read::Draft;
use super::topology::{Topology, Trigger};
use crate::problem::{Code, Problem};
use crate::text;

pub fn check(draft: &Draft, topology: &Topology, problems: &mut Vec<Problem>) {
    let nodes = &draft.workflow.nodes;
    if let Some(first) = topology.loops.first().filter(|_| !draft.has_iterations) {
        let message = format!("the loop through `{}` has no bound", nodes[first.head].id);
        let hint = "Add `guards: {max_iterations: 3}`: the number of times that any one node may run.";
        problems.push(Problem::error(Code::UnboundedLoop, topology.inner_edge_path(&first.members), message, hint));
    }

    for (index, this) in topology.loops.iter().enumerate() {
        // A node can stop if some way of ending sends nothing round again, nor to a node that must.
        let mut can_stop = vec![false; nodes.len()];
        for &node in topology.order.iter().rev().filter(|&&node| this.members[node]) {
            let is_clear = |&link: &usize| {
                let link = &topology.links[link];
                link.to.is_none_or(|to| {
                    !this.members[to] || (link.back_of != Some(index) && (link.back_of.is_some() || can_stop[to]))
                })
            };
            can_stop[node] = draft.doubtful_nodes.contains(&node)
                || topology.ways(node, nodes[node].on_error).iter().any(|way| way.links.iter().all(is_clear));
        }
        if !can_stop[this.head] {
            let message = format!("the loop through `{}` always goes round again", nodes[this.head].id);
            let hint = "Put a `when` on the edge that goes back, and add one that leaves. For a fixed number of rounds, leave with `when: __exhausted__`.";
            problems.push(Problem::error(Code::EndlessLoop, topology.inner_edge_path(&this.members), message, hint));
        }
    }

    for (index, link) in topology.links.iter().enumerate() {
        let Some(from) = link.from else { continue };
        if link.trigger == Trigger::Exhausted && topology.loop_of[from].is_none() {
            let message = format!("`{}` is in no loop, so this edge never fires", nodes[from].id);
            let hint = "Put `__exhausted__` on the node whose edge goes back round the loop.";
            problems.push(Problem::error(Code::InvalidEdge, edge_path(index).key("when"), message, hint));
        }
        // Only a loop's head can have run more often than the node that leads to it.
        let leads_to_head = |&other: &usize| {
            let other = &topology.links[other];
            other.trigger != Trigger::Exhausted
                && (other.back_of.is_some()
                    || other.to.is_some_and(|to| topology.loops_apart(to, Some(from)).next().is_some()))
        };
        if let Some(inner) = topology.loop_of[from].map(|inner| &topology.loops[inner])
            && link.trigger == Trigger::Exhausted
            && !topology.outgoing[from].iter().any(leads_to_head)
        {
            let back = topology.incoming[inner.head]
                .iter()
                .map(|&other| &topology.links[other])
                .filter(|other| other.back_of.is_some());
            let senders = text::list(back.filter_map(|other| Some(&nodes[other.from?].id)));
            let message =
                format!("no edge from `{}` goes back round the loop, so this edge never fires", nodes[from].id);
            problems.push(Problem::warning(
                Code::InvalidEdge,
                edge_path(index).key("when"),
                message,
                format!("Start it from: {senders}."),
            ));
        }
        if !link.feedback && link.back_of.is_none() && link.trigger != Trigger::Changes {
            let hint = "Remove it, or move it to the edge that goes back to the loop's head.";
            problems.push(Problem::warning(
                Code::InvalidEdge,
                edge_path(index).key("feedback"),
                "`feedback` has no effect on this edge",
                hint,
            ));
        }
    }
}
