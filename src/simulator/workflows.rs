//! Random workflows: stages of parallel blocks, each a model, a list, a gate, a loop or a sub-workflow.

use std::collections::{BTreeMap, HashMap};

use atlas_core::digest::Digest;
use atlas_core::model::{Binding, ModelRef};
use atlas_core::money::NanoUsd;
use atlas_core::workflow::{self, Cap, CapSource, Given, Plan, TASK, Workflow, name_within};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::graph::closing_node;

/// Words in a prompt that tell the vendor how to behave.
pub const MAY_BE_REFUSED: &str = "(may be refused)";
pub const MAKES_LIST: &str = "(makes a list)";
pub const JUDGES: &str = "(judges)";

pub const LOOK: &str = "desk__look";
pub const WRITE: &str = "desk__write";

pub const AMPLE_CAP: NanoUsd = NanoUsd(10_000_000_000);

const DEPTH_MAX: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fairness {
    /// Whatever fails for a time gets through in the end, and a cap that binds is raised, so the result may not depend on timing.
    Fair,
    /// Caps bind, time runs out, outages last, and people cancel.
    Hostile,
}

pub struct Job {
    pub plan: Plan,
    pub artifacts: HashMap<Digest, Vec<u8>>,
}

/// What one workflow may hold. A gate is withdrawn when its group fails, which is a race by design, so in a fair world
/// no group has both.
#[derive(Clone, Copy)]
struct Room {
    depth: u32,
    has_gates: bool,
    has_failures: bool,
}

struct Builder<'a> {
    rng: &'a mut Rng,
    fairness: Fairness,
    children: BTreeMap<String, Workflow>,
    nodes_made: u32,
}

#[derive(Default)]
struct Draft {
    name: String,
    nodes: Vec<Value>,
    edges: Vec<Value>,
}

/// The node that a block is entered at, the one that it is left from, and the route that leaves it.
struct Block {
    entry: String,
    exit: String,
    when: Option<&'static str>,
    /// What a later block may read of it.
    products: Vec<String>,
}

pub fn random_job(rng: &mut Rng, fairness: Fairness) -> Job {
    let mut builder = Builder { rng, fairness, children: BTreeMap::new(), nodes_made: 0 };
    let workflow = builder.workflow("", Room { depth: 0, has_gates: true, has_failures: true });
    let Builder { rng, children, .. } = builder;
    let task = format!("Task {}", rng.u32(..)).into_bytes();
    let sha256 = Digest::of(&task);
    let given = Given { sha256, bytes: task.len() as u64, ..Given::default() };
    // A call reserves about a tenth of a cent.
    let is_tight = fairness == Fairness::Hostile || rng.u32(..4) == 0;
    let cap = if is_tight { NanoUsd(rng.u64(500_000..12_000_000)) } else { AMPLE_CAP };
    let patience_s = rng.choice([None, None, Some(0.0), Some(5.0)]).flatten().filter(|_| fairness == Fairness::Hostile);
    let mut plan = Plan {
        closing: closing_node(&workflow),
        workflow,
        children,
        given: [(TASK.to_owned(), given)].into(),
        models: ["A:m", "B:m"].into_iter().map(|model| binding(model, rng.u32(1..5))).collect(),
        cap: Some(Cap { nanousd: cap, set_by: CapSource::Call }),
        patience_s,
        economy: rng.u32(..4) == 0,
        ..Plan::default()
    };
    if rng.u32(..3) == 0 {
        for (_, node) in plan.nodes_mut().filter(|(_, node)| node.uses_model()) {
            node.runs_on = (rng.u32(..4) > 0).then(|| "any".to_owned());
        }
    }
    plan.origin.source = sha256;
    Job { plan, artifacts: [(sha256, task)].into() }
}

fn binding(model: &str, max_concurrency: u32) -> (ModelRef, Binding) {
    let dollar = 1_000_000_000_u64;
    let binding = json!({
        "model": model,
        "endpoint": {"module": "compatible"},
        "price": {"input": dollar, "cached_input": dollar, "cache_write": dollar, "output": 4 * dollar, "per_call": 0, "batch_percent": 50},
        "takes_batches": true,
        "max_output_tokens": 100,
        "max_concurrency": max_concurrency,
        "thinking": "none",
        "takes_tools": true,
    });
    (model.parse().unwrap(), serde_json::from_value(binding).unwrap())
}

impl Builder<'_> {
    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn workflow(&mut self, name: &str, room: Room) -> Workflow {
        let mut draft = Draft { name: name.to_owned(), ..Draft::default() };
        let mut entries = Vec::new();
        let mut before: Vec<Block> = Vec::new();
        for _ in 0..self.rng.u32(1..=3 - room.depth) {
            let readable: Vec<String> = before.iter().flat_map(|block| block.products.clone()).collect();
            let stage: Vec<Block> = (0..self.rng.u32(1..=2)).map(|_| self.block(&mut draft, &readable, room)).collect();
            for block in &stage {
                entries.extend(before.is_empty().then(|| block.entry.clone()));
                for earlier in &before {
                    draft.link(&earlier.exit, earlier.when, &block.entry);
                }
            }
            before = stage;
        }
        for last in before {
            draft.link(&last.exit, last.when, "END");
        }
        let mut guards = json!({"max_iterations": 3, "max_parallelism": self.rng.u32(1..5)});
        if self.fairness == Fairness::Hostile && self.one_in(5) {
            guards["timeout_s"] = json!(self.rng.f64() * 3.0 + 0.01);
        }
        if self.fairness == Fairness::Hostile && room.depth > 0 && self.one_in(3) {
            guards["max_cost_usd"] = json!(f64::from(self.rng.u32(1..5)) / 1000.0);
        }
        let mut source =
            json!({"name": "w", "entry": entries, "nodes": draft.nodes, "edges": draft.edges, "guards": guards});
        if room.depth == 0 && self.one_in(6) {
            source["summary"] = json!({"model": "A:m"});
        }
        let validation = workflow::validate(&source.to_string());
        validation.checked.unwrap_or_else(|| panic!("{source}: {:?}", validation.problems)).workflow
    }

    fn block(&mut self, draft: &mut Draft, readable: &[String], room: Room) -> Block {
        let may_nest = room.depth < DEPTH_MAX;
        let node = match self.rng.u32(..9) {
            5 => self.tool(),
            0 if room.has_gates => self.node("human", readable),
            1 => return self.a_loop(draft, readable, room),
            2 => {
                let each = self.model(readable, room);
                return self.list(draft, each, room);
            }
            3 if may_nest => {
                let each = self.sub_workflow(draft, room);
                return self.list(draft, each, room);
            }
            4 if may_nest => self.sub_workflow(draft, room),
            _ => self.model(readable, room),
        };
        self.single(draft, node, room)
    }

    fn node(&mut self, kind: &str, readable: &[String]) -> Value {
        self.nodes_made += 1;
        let id = format!("n{}", self.nodes_made);
        let mut node = json!({"id": id, "type": kind, "prompt": format!("Work on {id}.")});
        if !readable.is_empty() {
            node["consumes_optional"] = json!(readable);
        }
        node
    }

    fn plain_model(&mut self, readable: &[String], manner: &str) -> Value {
        let mut node = self.node("llm", readable);
        node["prompt"] = json!(format!("{} {manner}", node["prompt"].as_str().unwrap()));
        node["retry"] = json!(if self.fairness == Fairness::Fair { 2 } else { self.rng.u32(..3) });
        let [model, other] = if self.rng.bool() { ["A:m", "B:m"] } else { ["B:m", "A:m"] };
        node["model"] = json!(model);
        // An error names the models that were tried, and which those are depends on the weather.
        if self.one_in(3) && (manner != MAY_BE_REFUSED || self.fairness == Fairness::Hostile) {
            node["fallback"] = json!([other]);
        }
        node
    }

    fn model(&mut self, readable: &[String], room: Room) -> Value {
        let may_be_refused = room.has_failures && self.one_in(3);
        let mut node = self.plain_model(readable, if may_be_refused { MAY_BE_REFUSED } else { "" });
        if !may_be_refused && self.one_in(3) {
            node["tools"] = json!([LOOK, WRITE]);
        }
        node
    }

    /// A crash can leave a write in doubt, so in a fair world a tool only reads.
    fn tool(&mut self) -> Value {
        let mut node = self.node("tool", &[]);
        let words = node.as_object_mut().unwrap().remove("prompt");
        node["tool"] = json!(if self.fairness == Fairness::Fair || self.one_in(4) { LOOK } else { WRITE });
        node["args"] = json!({"words": words});
        node
    }

    fn sub_workflow(&mut self, draft: &Draft, room: Room) -> Value {
        let mut node = self.node("workflow", &[]);
        node.as_object_mut().unwrap().remove("prompt");
        node["workflow"] = json!("inner");
        let mut inner = Room { depth: room.depth + 1, ..room };
        if self.fairness == Fairness::Fair && room.has_gates && room.has_failures {
            inner.has_gates = self.rng.bool();
            inner.has_failures = !inner.has_gates;
        }
        let name = name_within(&draft.name, node["id"].as_str().unwrap());
        let child = self.workflow(&name, inner);
        self.children.insert(name, child);
        node
    }

    fn single(&mut self, draft: &mut Draft, mut node: Value, room: Room) -> Block {
        let id = node["id"].as_str().unwrap().to_owned();
        let mut products = vec![format!("{id}.output")];
        if room.has_failures && node["type"] != "human" && !self.one_in(4) {
            node["on_error"] = json!("continue");
            products.push(format!("{id}.error"));
        }
        draft.nodes.push(node);
        Block { entry: id.clone(), exit: id, when: None, products }
    }

    fn list(&mut self, draft: &mut Draft, mut each: Value, room: Room) -> Block {
        let mut maker = self.plain_model(&[], MAKES_LIST);
        maker["output_schema"] = json!({"type": "array"});
        let entry = maker["id"].as_str().unwrap().to_owned();
        draft.nodes.push(maker);
        each["for_each"] = json!({"over": format!("{entry}.output"), "max_failures": self.rng.u32(..2)});
        if each["type"] == "workflow" {
            each["with"] = json!({"task": "item"});
        }
        let block = self.single(draft, each, room);
        draft.link(&entry, None, &block.entry);
        Block { entry, ..block }
    }

    /// An author, and a model or a person who may send the work back.
    fn a_loop(&mut self, draft: &mut Draft, readable: &[String], room: Room) -> Block {
        let author = self.plain_model(readable, "");
        let entry = author["id"].as_str().unwrap().to_owned();
        let products = vec![format!("{entry}.output")];
        let is_gate = room.has_gates && self.rng.bool();
        let mut judge = if is_gate { self.node("human", &products) } else { self.plain_model(&products, JUDGES) };
        let exit = judge["id"].as_str().unwrap().to_owned();
        if is_gate {
            judge["approval_mode"] = json!("routed");
        } else {
            judge["output_schema"] = json!({"required": ["verdict"]});
        }
        draft.link(&entry, None, &exit);
        draft.link(&exit, Some(if is_gate { "__changes__" } else { "again" }), &entry);
        if !is_gate && (!room.has_failures || self.rng.bool()) {
            draft.link(&exit, Some("__exhausted__"), "END");
        }
        draft.nodes.extend([author, judge]);
        Block { entry, exit, when: (!is_gate).then_some("done"), products }
    }
}

impl Draft {
    fn link(&mut self, from: &str, when: Option<&str>, to: &str) {
        let mut edge = json!({"from": from, "to": to});
        if let Some(when) = when {
            edge["when"] = json!(when);
        }
        self.edges.push(edge);
    }
}
