//! Finding the gates that wait for a person.

use std::collections::HashMap;
use std::sync::Mutex;

use atlas_core::digest::Digest;
use atlas_core::run::{RunId, RunState, StepId};
use atlas_core::text::clip;
use atlas_core::workflow::{NodeKind, Plan, PlanKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::blocking::locked;
use crate::engine::Engine;
use crate::error::Result;
use crate::store::{RunFolder, Stored};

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
}

/// What the last look at a run found. The page asks every few seconds, and most runs have not changed.
enum Known {
    /// It has ended, or its plan has no gate.
    Never,
    At {
        ledger_bytes: Option<u64>,
        gates: Vec<OpenGate>,
    },
}

pub(super) fn open_gates(run_id: &RunId, state: &RunState, plan: &Plan) -> Vec<OpenGate> {
    let gates = state.open_gates().map(|(id, step, open)| {
        let node = state.declared.get(&id.node).or_else(|| plan.node(&id.node));
        OpenGate {
            run_id: run_id.clone(),
            gate_id: open.gate.gate_id.clone(),
            node: id.node.clone(),
            evidence_sha256: open.gate.evidence_sha256,
            graph: state.header.graph.clone(),
            question: node.map(|node| clip(node.prompt.trim(), QUESTION_CHARS_MAX)).unwrap_or_default(),
            pass: id.pass,
            step: id.clone(),
            opened: step.began.to_string(),
        }
    });
    gates.collect()
}

#[derive(Default)]
pub(super) struct GateCache(Mutex<HashMap<RunId, Known>>);

impl GateCache {
    pub fn list(&self, engine: &Engine) -> Result<Vec<OpenGate>> {
        let mut cache = locked(&self.0);
        let mut open = Vec::new();
        for folder in engine.runs.all()?.into_iter().rev() {
            let is_current = cache.get(&folder.id).is_some_and(|known| match known {
                Known::Never => true,
                Known::At { ledger_bytes, .. } => *ledger_bytes == folder.ledger().size().ok(),
            });
            if !is_current {
                let Ok(known) = look_at(engine, &folder) else { continue };
                cache.insert(folder.id.clone(), known);
            }
            if let Some(Known::At { gates, .. }) = cache.get(&folder.id) {
                open.extend_from_slice(gates);
            }
        }
        Ok(open)
    }
}

fn look_at(engine: &Engine, folder: &RunFolder) -> Stored<Known> {
    let ledger_bytes = folder.ledger().size().ok();
    let plan = folder.plan(&folder.reader()?.state)?;
    let may_have_gates = matches!(plan.kind, PlanKind::Script { .. }) || plan.has(|node| node.kind == NodeKind::Human);
    if !may_have_gates {
        return Ok(Known::Never);
    }
    engine.follow(folder)?.with_state(|state| {
        let gates = open_gates(&folder.id, state, &plan);
        Ok(if state.ending.is_some() && !state.has_failed() { Known::Never } else { Known::At { ledger_bytes, gates } })
    })
}
