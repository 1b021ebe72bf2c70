//! All that a person needs in order to decide one gate.

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{
    Change, Decision, Ending, GateState, InputRecord, InputRole, RunId, RunState, Status, StepId, StepStart,
};
use atlas_core::step::select;
use atlas_core::text::{self, quote};
use atlas_core::workflow::{ApprovalMode, Checked, OnError, Product, Reference};
use serde::Serialize;

use super::Views;
use super::summary::{NodeStatus, RunTotals, status_of, totals};
use crate::error::{Error, Result};
use crate::graph::{self, Graph};
use crate::planner::advice;
use crate::store::RunFolder;
use crate::views::summary::node_warnings;

const DEGRADED_LISTED_MAX: usize = 50;

#[derive(Serialize)]
pub struct Dossier {
    pub run_id: RunId,
    pub graph: String,
    pub gate_id: String,
    pub node: String,
    pub pass: u32,
    pub step: StepId,
    pub opened: String,
    pub evidence_sha256: Digest,
    pub projection_sha256: Digest,
    pub can_request_changes: bool,
    /// Why no decision would be taken.
    pub damage: Vec<String>,
    /// The nodes that each decision leads to. A rejection that leads nowhere fails the run.
    pub approve_starts: Vec<String>,
    /// Approval would go round a loop past `max_iterations`.
    pub approve_fails: bool,
    pub approve_leads_on_to: Vec<String>,
    pub changes_start: Vec<String>,
    pub reject_starts: Option<Vec<String>>,
    /// The gate is in a sub-workflow whose failure the run may survive.
    pub fails_only_part: bool,
    /// A script asks, and decides for itself what follows.
    pub is_in_script: bool,
    /// Earlier answers to this node, oldest first.
    pub history: Vec<PastAnswer>,
    pub standing: Standing,
    #[serde(skip)]
    pub question: String,
    #[serde(skip)]
    pub materials: Vec<Material>,
    #[serde(skip)]
    pub checked: Checked,
    /// The gate's place in `checked`, which is the workflow that holds it.
    #[serde(skip)]
    pub index: usize,
    /// By node. `None` for one that has not been reached.
    #[serde(skip)]
    pub statuses: Vec<Option<NodeStatus>>,
}

/// The part that changes while a person reads.
#[derive(Serialize)]
pub struct Standing {
    pub is_open: bool,
    /// Another node has already sent this version back, so its loop goes round again whatever is decided.
    pub is_sent_back: bool,
    /// Grows whenever a step begins or ends.
    pub progress: usize,
    pub answer: Option<PastAnswer>,
    pub status: Status,
    /// Why the run failed, or cannot go on.
    pub troubles: Vec<String>,
    pub totals: RunTotals,
    /// Steps that a fallback answered.
    pub degraded: Vec<Degraded>,
    pub warnings: Vec<String>,
    /// Another gate of the run that is open.
    pub next_gate_id: Option<String>,
}

#[derive(Serialize)]
pub struct PastAnswer {
    pub pass: u32,
    pub decision: Decision,
    pub comment: String,
    pub at: String,
}

#[derive(Serialize)]
pub struct Degraded {
    pub step: StepId,
    pub model: String,
    /// `model: code`, for each attempt before it.
    pub after: Vec<String>,
}

#[derive(Serialize)]
pub struct Material {
    pub name: String,
    /// Null if the input was absent.
    pub sha256: Option<Digest>,
    pub bytes: usize,
    pub is_earlier: bool,
    /// Made since this node was last answered.
    pub is_new: bool,
    pub is_imported: bool,
    /// Who made it, if a step of this run did.
    pub model: Option<String>,
    pub is_damaged: bool,
    /// For a diff: the trees that it lies between, and the folder that it is for.
    pub change: Option<Change>,
    pub workdir: Option<String>,
    /// What the gate was given of it. `None` unless that is text.
    #[serde(skip)]
    pub text: Option<String>,
}

/// One gate of a run, open or not.
struct Found<'a> {
    folder: &'a RunFolder,
    state: &'a RunState,
    status: Status,
    id: &'a StepId,
    start: &'a StepStart,
    gate: &'a GateState,
}

fn past_answer(id: &StepId, gate: &GateState) -> Option<PastAnswer> {
    let (at, answer) = gate.answer.as_ref()?;
    Some(PastAnswer { pass: id.pass, decision: answer.decision, comment: answer.comment.clone(), at: at.to_string() })
}

impl Views {
    pub fn dossier(&self, run_id: &str, gate_id: &str) -> Result<Dossier> {
        self.with_gate(run_id, gate_id, |found| self.dossier_of(found))
    }

    fn dossier_of(&self, found: Found<'_>) -> Result<Dossier> {
        let Found { folder, state, status, id, start, gate } = found;
        let whole = Graph::new(folder.plan(state)?)?;
        let (graph, index) = whole.find(&id.node).ok_or_else(|| no_gate(&gate.gate.gate_id))?;
        let topology = &graph.checked.topology;
        let nodes = &graph.checked.workflow.nodes;
        let mut damage = Vec::from_iter(folder.artifacts().read_projection(start).err().map(|error| error.to_string()));
        let materials = start.inputs.iter().map(|input| material(&found, input, &mut damage)).collect();
        let names = |indices: &[usize]| indices.iter().map(|&node| nodes[node].id.clone()).collect::<Vec<_>>();
        let starts_of = |answer| graph::outlook(graph, state, id, answer).starts;
        let approval = starts_of(Decision::Approve);
        let starts = approval.clone().unwrap_or_default();
        let later: Vec<usize> = topology.downstream(&starts).ones().filter(|node| !starts.contains(node)).collect();
        let statuses = graph.specs.iter().map(|spec| {
            let newest =
                (1..).map_while(|pass| state.steps.get(&StepId::new(id.parent().as_ref(), &spec.id, pass))).last();
            newest
                .map(|step| status_of(step, status))
                .or((state.skips.contains_key(&spec.name) && !id.is_in_item()).then_some(NodeStatus::Skipped))
        });
        let earlier = state.gates().filter(|(other, ..)| other.with_pass(id.pass) == *id && other.pass < id.pass);
        Ok(Dossier {
            run_id: folder.id.clone(),
            graph: state.header.graph.clone(),
            gate_id: gate.gate.gate_id.clone(),
            node: id.node.clone(),
            pass: id.pass,
            opened: state.steps.get(id).map_or(state.started, |step| step.began).to_string(),
            evidence_sha256: gate.gate.evidence_sha256,
            projection_sha256: start.projection,
            can_request_changes: nodes[index].approval_mode == ApprovalMode::Routed,
            damage,
            approve_starts: names(&starts),
            approve_fails: approval.is_none(),
            approve_leads_on_to: names(&later),
            changes_start: names(&starts_of(Decision::RequestChanges).unwrap_or_default()),
            reject_starts: starts_of(Decision::Reject).map(|nodes| names(&nodes)),
            fails_only_part: id.ancestors().any(|outer| {
                graph.plan.node(&outer.node).is_some_and(|node| {
                    node.on_error != OnError::Stop || node.for_each.as_ref().is_some_and(|each| each.max_failures > 0)
                })
            }),
            is_in_script: !graph.plan.kind.is_graph(),
            history: earlier.filter_map(|(id, _, gate)| past_answer(id, gate)).collect(),
            standing: self.standing_of(&found, &whole),
            question: nodes[index].prompt.clone(),
            materials,
            statuses: statuses.collect(),
            checked: graph.checked.clone(),
            index,
            step: id.clone(),
        })
    }

    pub fn standing(&self, run_id: &str, gate_id: &str) -> Result<Standing> {
        self.with_gate(run_id, gate_id, |found| {
            Ok(self.standing_of(&found, &Graph::new(found.folder.plan(found.state)?)?))
        })
    }

    /// The bytes of a gate's projection or of one of its inputs, and of nothing else.
    pub fn evidence_bytes(&self, run_id: &str, gate_id: &str, sha256: &str) -> Result<Vec<u8>> {
        let (folder, start) =
            self.with_gate(run_id, gate_id, |found| Ok((found.folder.clone(), found.start.clone())))?;
        if sha256.parse() == Ok(start.projection) {
            return Ok(folder.artifacts().read_projection(&start)?);
        }
        let mut digests = start.inputs.iter().filter_map(|input| input.sha256);
        let digest = digests.find(|digest| sha256.parse() == Ok(*digest)).ok_or_else(|| {
            Error::new(
                Code::ArtifactNotFound,
                "that artifact is not part of this gate's evidence",
                "Load the gate again.",
            )
        })?;
        Ok(folder.artifacts().read(digest)?)
    }

    fn with_gate<T>(&self, run_id: &str, gate_id: &str, look: impl FnOnce(Found<'_>) -> Result<T>) -> Result<T> {
        let folder = &self.folder(run_id)?;
        self.engine.follow(folder)?.view(|state, status| {
            let found = state.gate(gate_id).and_then(|(id, step, gate)| {
                Some(Found { folder, state, status, id, start: step.start.as_ref()?, gate })
            });
            look(found.ok_or_else(|| no_gate(gate_id))?)
        })
    }

    fn standing_of(&self, found: &Found<'_>, graph: &Graph) -> Standing {
        let plan = &graph.plan;
        let Found { folder, state, status, id, gate, .. } = *found;
        let degraded = state.finished_steps().filter_map(|(id, step)| {
            let model = step.result().filter(|result| result.degraded)?.model?.to_string();
            let after = step
                .attempts
                .iter()
                .filter_map(|attempt| Some(format!("{}: {}", attempt.author(), attempt.failure()?.0)));
            Some(Degraded { step: id.clone(), model, after: after.collect() })
        });
        let degraded = degraded.take(DEGRADED_LISTED_MAX);
        Standing {
            is_open: state.open_gate(&gate.gate.gate_id).is_some(),
            is_sent_back: graph
                .find(&id.node)
                .is_some_and(|(own, _)| graph::outlook(own, state, id, Decision::Approve).is_sent_back),
            progress: state.steps.len() + state.finish_order.len(),
            answer: past_answer(id, gate),
            status,
            troubles: match (&state.ending, status) {
                (Some(Ending::Failed { node, failure }), _) if node.as_ref() != Some(&id.node) => {
                    vec![format!("{}: {}", failure.code, failure.reason)]
                }
                (_, Status::Interrupted) => {
                    self.resume_blockers(&folder.id, plan).iter().map(advice::sentence).collect()
                }
                _ => Vec::new(),
            },
            totals: totals(plan, state),
            degraded: degraded.collect(),
            warnings: node_warnings(state, false),
            next_gate_id: state
                .open_gates()
                .find(|(open, ..)| *open != id)
                .map(|(_, _, open)| open.gate.gate_id.clone()),
        }
    }
}

fn no_gate(gate_id: &str) -> Error {
    Error::new(
        Code::ArtifactNotFound,
        format!("the run has no gate {}", quote(gate_id)),
        "Go back to the list of open gates.",
    )
}

fn material(found: &Found<'_>, input: &InputRecord, damage: &mut Vec<String>) -> Material {
    let read = input.sha256.map(|digest| found.folder.artifacts().read(digest)).transpose();
    let is_damaged = read.is_err();
    let bytes = read.map_err(|error| damage.push(format!("{}: {error}", input.name))).ok().flatten();
    let pointer = input.name.parse::<Reference>().ok().and_then(|reference| reference.pointer);
    let text = bytes.as_deref().and_then(text::decode).and_then(|text| select(text, pointer.as_deref()).ok());
    // To a person, what counts is whether it was made before or after their last answer.
    let place = |pass| found.state.steps.get_index_of(&found.id.with_pass(pass));
    let maker = found
        .state
        .steps
        .iter()
        .take(place(found.id.pass).unwrap_or_default())
        .enumerate()
        .filter(|(_, (id, _))| {
            input.change.is_some()
                || (input.name.starts_with(&format!("{}.", id.local_node())) && id.parent() == found.id.parent())
        })
        .rev()
        .map(|(index, (_, step))| (index, step))
        .find(|(_, step)| {
            input.sha256.is_some()
                && [Product::Output, Product::Diff].into_iter().any(|product| step.product(product) == input.sha256)
        });
    let is_new = maker.zip(place(found.id.pass - 1)).map(|((made, _), asked)| made > asked);
    let maker = maker.map(|(_, step)| step);
    Material {
        name: input.name.clone(),
        sha256: input.sha256,
        bytes: bytes.as_ref().map_or(0, Vec::len),
        is_earlier: is_new.map_or(
            matches!(input.role, InputRole::Earlier | InputRole::OwnLastOutput | InputRole::Feedback),
            |is_new| !is_new,
        ),
        is_new: is_new == Some(true),
        is_imported: input.role == InputRole::Imported,
        model: maker.and_then(|step| step.result()?.model).map(String::from),
        change: input.change.as_deref().copied(),
        workdir: maker.filter(|_| input.change.is_some()).and_then(|step| Some(step.start.clone()?.workspace?.workdir)),
        is_damaged,
        text: text.map(String::from),
    }
}
