//! Finding the gates that wait for a person, and the address at which they are answered.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{RunId, RunState, StepId};
use atlas_core::text::clip;
use atlas_core::workflow::{NodeKind, Plan, PlanKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Result, Service, lock};
use crate::store::{RunFolder, Stored};

pub const PORT_DEFAULT: u16 = 8321;
const QUESTION_CHARS_MAX: usize = 300;

/// The approval page of this process.
pub trait Page: Send + Sync {
    /// Its origin. It starts to serve, if it has not yet.
    fn origin(&self) -> Option<String>;

    /// Called again and again while a run of this process has an open gate.
    fn gate_is_open(&self, run_id: &RunId, gate_id: &str);
}

/// Where the page shows a gate. Both ids are plain ASCII.
pub fn gate_path(run_id: &RunId, gate_id: &str) -> String {
    format!("/#/{run_id}/{gate_id}")
}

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
pub(super) enum Known {
    /// It has ended, or its plan has no gate.
    Never,
    At {
        ledger_bytes: Option<u64>,
        gates: Vec<OpenGate>,
    },
}

pub(super) fn open_gates(run_id: &RunId, state: &RunState, plan: &Plan) -> Vec<OpenGate> {
    let gates = state.open_gates().map(|(id, step, open)| {
        let node = plan.node(&id.node);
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

impl Service {
    pub fn set_page(&self, page: Arc<dyn Page>) {
        self.page.get_or_init(|| page);
    }

    pub fn has_page(&self) -> bool {
        self.page.get().is_some()
    }

    /// A process with no page of its own gives the address that `atlas approvals` would usually have.
    pub fn approval_url(&self, run_id: &RunId, gate_id: &str) -> String {
        let origin = self.page.get().and_then(|page| page.origin());
        origin.unwrap_or_else(|| format!("http://127.0.0.1:{PORT_DEFAULT}")) + &gate_path(run_id, gate_id)
    }

    /// Every open gate in the home, oldest run first. A run that cannot be read has none that could be decided.
    pub fn list_gates(&self) -> Result<Vec<OpenGate>> {
        let (mut cache, mut open) = (lock(&self.gate_cache), Vec::new());
        for folder in RunFolder::all(&self.home.runs_dir())?.into_iter().rev() {
            let is_current = cache.get(&folder.id).is_some_and(|known| match known {
                Known::Never => true,
                Known::At { ledger_bytes, .. } => *ledger_bytes == folder.ledger_bytes(),
            });
            if !is_current {
                let Ok(known) = look_at(&folder) else { continue };
                cache.insert(folder.id.clone(), known);
            }
            if let Some(Known::At { gates, .. }) = cache.get(&folder.id) {
                open.extend_from_slice(gates);
            }
        }
        Ok(open)
    }
}

fn look_at(folder: &RunFolder) -> Stored<Known> {
    let (ledger_bytes, mut reader) = (folder.ledger_bytes(), folder.reader()?);
    let plan = folder.plan(&reader.state)?;
    let is_script = matches!(plan.kind, PlanKind::Script { .. });
    if !is_script && !plan.has(|node| node.kind == NodeKind::Human) {
        return Ok(Known::Never);
    }
    reader.catch_up()?;
    let plan = if is_script { folder.plan(&reader.state)? } else { plan };
    let gates = open_gates(&folder.id, &reader.state, &plan);
    Ok(if reader.state.ending.is_some() { Known::Never } else { Known::At { ledger_bytes, gates } })
}
