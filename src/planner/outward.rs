//! What a plan may send out of this machine, other than to its models; and whether a stranger's text can steer that.

use std::collections::BTreeMap;

use atlas_core::text::{self, clip};
use atlas_core::workflow::{Backend, ENDPOINT, FETCH_URL, Node, NodeKind, POST, ReadSource, WEB_SEARCH, served};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::graph::Graph;

#[derive(Serialize, JsonSchema)]
pub struct OutwardAct {
    pub node: String,
    /// What it does, and to whom. An endpoint is given by its name.
    pub act: String,
    /// When a stranger's words make it matter.
    #[serde(skip)]
    risk: Risk,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Risk {
    /// It goes only to a service that the owner has chosen.
    None,
    /// An address can carry data out, but only a model would put any there.
    IfModelWrites,
    Always,
}

/// Untrusted text that no person has seen since it came in.
#[derive(Clone, PartialEq, Eq)]
struct Taint {
    source: String,
    is_through_model: bool,
}

pub fn acts_of(name: &str, node: &Node) -> Vec<OutwardAct> {
    let literal = |argument| node.args.get(argument).and_then(Value::as_str);
    let of_tool = |tool: &String| match (tool.as_str(), node.tool.is_some()) {
        (POST, true) => {
            Some((format!("posts to the endpoint `{}`", literal(ENDPOINT).unwrap_or_default()), Risk::Always))
        }
        (POST, false) => Some(("lets its model post to any of the owner's endpoints".to_owned(), Risk::Always)),
        (FETCH_URL, true) => Some(match (literal("url"), node.with.get("url")) {
            (_, Some(reference)) => (format!("fetches the address in `{reference}`"), Risk::IfModelWrites),
            (url, None) => (format!("fetches {}", clip(url.unwrap_or_default(), 200)), Risk::None),
        }),
        (FETCH_URL, false) => Some(("lets its model fetch any public address".to_owned(), Risk::IfModelWrites)),
        (WEB_SEARCH, _) => Some(("lets its model search the web".to_owned(), Risk::None)),
        (_, is_own) => served(tool).map(|(server, tool)| {
            let who = if is_own { "calls" } else { "lets its model call" };
            (format!("{who} `{tool}` of the MCP server `{server}`"), Risk::Always)
        }),
    };
    let is_web_search = node.kind == NodeKind::Search && node.backend != Backend::Knowledge;
    let search = is_web_search.then(|| ("searches the web".to_owned(), Risk::None));
    let network = node.allow_web.then(|| ("runs a program that has the network".to_owned(), Risk::Always));
    let what = if node.workdir.is_some() || !node.workdir_from.is_empty() { "inputs and folder" } else { "inputs" };
    let workers = node.runs_on.as_ref().map(|label| {
        (format!("sends its {what} to the cluster's store, for a worker with the label `{label}`"), Risk::None)
    });
    let setup = workers.as_ref().filter(|_| !node.setup.is_empty());
    let setup =
        setup.map(|_| (format!("runs {} there first, with the network", serde_json::json!(node.setup)), Risk::None));
    let acts = node.all_tools().filter_map(of_tool).chain(search).chain(network).chain(workers).chain(setup);
    acts.map(|(act, risk)| OutwardAct { node: name.to_owned(), act, risk }).collect()
}

pub fn acts(graph: &Graph) -> Vec<OutwardAct> {
    graph.plan.nodes().flat_map(|placed| acts_of(&placed.name, placed.node)).collect()
}

pub fn warnings(graph: &Graph) -> Vec<String> {
    let imported = graph.plan.given.iter().filter(|(_, given)| given.is_untrusted);
    let givens = imported.map(|(name, _)| (name.clone(), Taint { source: name.clone(), is_through_model: false }));
    let mut warnings = BTreeMap::new();
    trace(graph, &givens.collect(), &mut warnings);
    warnings.into_values().collect()
}

/// Follows untrusted text through one workflow, and returns what reaches its output.
fn trace(graph: &Graph, givens: &BTreeMap<String, Taint>, warnings: &mut BTreeMap<String, String>) -> Option<Taint> {
    let mut outputs: Vec<Option<Taint>> = vec![None; graph.specs.len()];
    let mut has_spread = true;
    // A loop can carry it back to an earlier node.
    while std::mem::take(&mut has_spread) {
        for &index in &graph.checked.topology.order {
            let output = pass_through(graph, index, &outputs, givens, warnings);
            if rank(&output) > rank(&outputs[index]) {
                outputs[index] = output;
                has_spread = true;
            }
        }
    }
    worst(graph.endings().map(|node| outputs[node].clone()))
}

/// What a node's output holds, given its inputs. It warns of the node's own acts.
fn pass_through(
    graph: &Graph,
    index: usize,
    outputs: &[Option<Taint>],
    givens: &BTreeMap<String, Taint>,
    warnings: &mut BTreeMap<String, String>,
) -> Option<Taint> {
    let node = &graph.checked.workflow.nodes[index];
    let spec = &graph.specs[index];
    let topology = &graph.checked.topology;
    let unless_gated = |from, taint: Option<&Taint>| taint.filter(|_| !is_gated(graph, from, index)).cloned();
    let reads = graph.checked.wiring.reads[index].iter().map(|read| match read.source {
        ReadSource::Node { producer, .. } => (read, unless_gated(Some(producer), outputs[producer].as_ref())),
        ReadSource::Outside if read.is_item(node) => (read, None),
        ReadSource::Outside => (read, unless_gated(None, givens.get(&read.reference.target.to_string()))),
    });
    let reads = Vec::from_iter(reads);
    if let Some(child) = graph.children.get(&index) {
        let passed = spec.work.passed().iter().filter_map(|(name, reference)| {
            let source =
                spec.for_each.as_ref().filter(|_| spec.is_item(reference)).map_or(reference, |each| &each.over);
            Some((name.clone(), reads.iter().find(|(read, _)| read.reference == *source)?.1.clone()?))
        });
        return trace(child, &passed.collect(), warnings);
    }
    let feedback =
        topology.incoming[index].iter().map(|&link| &topology.links[link]).filter(|link| link.back_of.is_some());
    let feedback = feedback.filter_map(|link| link.from).map(|sender| outputs[sender].clone());
    let read = worst(reads.into_iter().map(|(_, taint)| taint).chain(feedback));

    let acts = acts_of(&spec.name, node);
    let only_posts = !node.allow_web && node.kind != NodeKind::Search && node.all_tools().all(|tool| tool == POST);
    let hears_back = !acts.is_empty() && !only_posts;
    let own = hears_back.then(|| Taint { source: spec.name.clone(), is_through_model: false });
    let through_model = |taint: Taint| Taint { is_through_model: taint.is_through_model || node.uses_model(), ..taint };
    // A model acts on what its own tools have told it, too.
    let steering =
        worst([read.clone(), own.clone().filter(|_| node.uses_model() && acts.len() > 1)]).map(through_model);
    if let Some(Taint { source, is_through_model }) = &steering {
        let matters =
            |act: &&OutwardAct| act.risk == Risk::Always || (act.risk == Risk::IfModelWrites && *is_through_model);
        let acts = text::list(acts.iter().filter(matters).map(|act| &act.act));
        let warning = format!(
            "Untrusted text from `{source}` can reach `{}`, which {acts}, with no gate between. Put a `human` node before it if a stranger's words must not steer that.",
            spec.name
        );
        warnings.extend((!acts.is_empty()).then(|| (spec.name.clone(), warning)));
    }
    worst([read, own]).map(through_model).filter(|_| !spec.work.is_gate())
}

fn rank(taint: &Option<Taint>) -> Option<bool> {
    taint.as_ref().map(|taint| taint.is_through_model)
}

/// The first of the worst.
fn worst(taints: impl IntoIterator<Item = Option<Taint>>) -> Option<Taint> {
    taints.into_iter().min_by_key(|taint| std::cmp::Reverse(rank(taint))).flatten()
}

/// Whether every way from `from`, or else from the start, to `to` leads through a gate.
fn is_gated(graph: &Graph, from: Option<usize>, to: usize) -> bool {
    let topology = &graph.checked.topology;
    let mut is_seen = vec![false; graph.specs.len()];
    let mut unvisited = vec![to];
    while let Some(node) = unvisited.pop() {
        for earlier in topology.forward_into(node).map(|link| topology.links[link].from) {
            match earlier {
                _ if earlier == from => return false,
                Some(earlier) if !graph.specs[earlier].work.is_gate() && !is_seen[earlier] => {
                    is_seen[earlier] = true;
                    unvisited.push(earlier);
                }
                _ => {}
            }
        }
    }
    // With no way at all, the text is passed on with nobody asked.
    from.is_none_or(|from| topology.upstream(to).contains(from))
}
