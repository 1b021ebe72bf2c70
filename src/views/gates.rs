//! Finding the gates that wait for a person.

use std::collections::HashMap;
use std::sync::Mutex;

use atlas_core::digest::Digest;
use atlas_core::run::{RunId, RunState, Status, StepId};
use atlas_core::text::clip;
use atlas_core::workflow::{NodeKind, Plan, PlanKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::blocking::locked;
use crate::engine::Engine;
use crate::error::Result;
use crate::graph::{subject_of_artifact, subject_of_task};
use crate::store::{Artifacts, RunFolder, Stored};

const QUESTION_CHARS_MAX: usize = 300;

#[derive(Clone, Serialize, JsonSchema)]
pub struct OpenGate {
    pub run_id: RunId,
    pub gate_id: String,
    pub node: String,
    pub evidence_sha256: Digest,
    /// The workflow's name.
    pub graph: String,
    /// Its first 300 characters.
    pub question: String,
    pub pass: u32,
    /// Tells apart the gates of a for_each.
    pub step: StepId,
    pub opened: String,
    /// Its item's path or first words; else the task's.
    pub subject: String,
}

#[derive(Default, Serialize)]
pub struct Inbox {
    /// By run, oldest first, and then by item.
    pub gates: Vec<OpenGate>,
    /// Runs in which a person has decided something, and which have neither ended nor come to rest at a gate.
    pub runs: Vec<UnfinishedRun>,
}

#[derive(Clone, Serialize)]
pub struct UnfinishedRun {
    pub run_id: RunId,
    pub graph: String,
    /// No process is carrying it on.
    pub needs_resuming: bool,
}

/// Names what each gate of a run is about.
pub(super) struct Subjects<'a> {
    artifacts: &'a Artifacts,
    state: &'a RunState,
    is_script: bool,
    of_task: String,
}

impl<'a> Subjects<'a> {
    pub fn of(artifacts: &'a Artifacts, plan: &Plan, state: &'a RunState) -> Self {
        Self { artifacts, state, is_script: !plan.kind.is_graph(), of_task: subject_of_task(artifacts, plan) }
    }

    pub fn at(&self, gate: &StepId) -> String {
        // A script has no items. What it shows first is what tells its gates apart.
        let of_first_material = || {
            let start = self.state.step(gate).filter(|_| self.is_script)?.start.as_ref()?;
            subject_of_artifact(self.artifacts, start.inputs.first()?.sha256?)
        };
        self.state.subject(gate).or_else(of_first_material).unwrap_or_else(|| self.of_task.clone())
    }
}

/// By item, whichever finished first.
pub(super) fn inbox_order(gate: &StepId) -> (Vec<u32>, &StepId) {
    (gate.items().collect(), gate)
}

/// What the last look at a run found. The page asks every few seconds, and most runs have not changed.
enum Known {
    /// It has ended, or its plan has no gate.
    Never,
    At {
        ledger_bytes: Option<u64>,
        gates: Vec<OpenGate>,
        unfinished: Option<UnfinishedRun>,
    },
}

pub(super) fn open_gates(folder: &RunFolder, state: &RunState, plan: &Plan) -> Vec<OpenGate> {
    let mut gates = Vec::from_iter(state.open_gates());
    if gates.is_empty() {
        return Vec::new();
    }
    gates.sort_by_cached_key(|(id, ..)| inbox_order(id));
    let artifacts = folder.artifacts();
    let subjects = Subjects::of(&artifacts, plan, state);
    let gates = gates.into_iter().map(|(id, step, open)| {
        let node = state.declared.get(&id.node).or_else(|| plan.node(&id.node));
        OpenGate {
            run_id: folder.id.clone(),
            gate_id: open.gate.gate_id.clone(),
            node: id.node.clone(),
            evidence_sha256: open.gate.evidence_sha256,
            graph: state.header.graph.clone(),
            question: node.map(|node| clip(node.prompt.trim(), QUESTION_CHARS_MAX)).unwrap_or_default(),
            pass: id.pass,
            step: id.clone(),
            opened: step.began.to_string(),
            subject: subjects.at(id),
        }
    });
    gates.collect()
}

#[derive(Default)]
pub(super) struct GateCache(Mutex<HashMap<RunId, Known>>);

impl GateCache {
    pub fn list(&self, engine: &Engine) -> Result<Inbox> {
        let mut cache = locked(&self.0);
        let mut inbox = Inbox::default();
        for folder in engine.runs.all()?.into_iter().rev() {
            let is_current = cache.get(&folder.id).is_some_and(|known| match known {
                Known::Never => true,
                Known::At { ledger_bytes, .. } => *ledger_bytes == folder.ledger().size().ok(),
            });
            if !is_current {
                let Ok(known) = look_at(engine, &folder) else { continue };
                cache.insert(folder.id.clone(), known);
            }
            if let Some(Known::At { gates, unfinished, .. }) = cache.get(&folder.id) {
                inbox.gates.extend_from_slice(gates);
                // A writer that dies leaves the ledger as it was, so this is asked afresh each time.
                let needs_resuming = || matches!(folder.has_writer(), Ok(false));
                inbox
                    .runs
                    .extend(unfinished.clone().map(|run| UnfinishedRun { needs_resuming: needs_resuming(), ..run }));
            }
        }
        Ok(inbox)
    }
}

fn look_at(engine: &Engine, folder: &RunFolder) -> Stored<Known> {
    let ledger_bytes = folder.ledger().size().ok();
    let plan = folder.first_plan()?;
    let may_have_gates = matches!(plan.kind, PlanKind::Script { .. }) || plan.has(|node| node.kind == NodeKind::Human);
    if !may_have_gates {
        return Ok(Known::Never);
    }
    engine.follow(folder)?.with_state(|state| {
        if state.ending.is_some() && !state.has_failed() {
            return Ok(Known::Never);
        }
        let is_under_way = state.status(true) == Status::Running && state.answered_after(0).next().is_some();
        let run = UnfinishedRun { run_id: folder.id.clone(), graph: state.header.graph.clone(), needs_resuming: false };
        Ok(Known::At { ledger_bytes, gates: open_gates(folder, state, &plan), unfinished: is_under_way.then_some(run) })
    })
}
