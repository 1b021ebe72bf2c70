//! All that a person needs in order to decide one gate.

mod form;
mod found;
mod materials;
mod standing;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{Decision, RunId, Status, StepId, StepStart, StepState};
use atlas_core::step::images_in;
use atlas_core::text::quote;
use atlas_core::workflow::ApprovalMode;
use serde::Serialize;

use self::form::ShownField;
use self::found::{FoundGate, PastAnswer};
use self::materials::Material;
pub use self::standing::Standing;
use super::Views;
use super::gates::Subjects;
use super::marks::{Mark, Marks};
use super::progress::GraphProgress;
use crate::error::{Error, Result};
use crate::graph::{Effect, Graph, Outlook, Rivals};
use crate::render::{self, Progress, Scope, Shape};

#[derive(Serialize)]
pub struct Dossier {
    pub run_id: RunId,
    pub graph: String,
    pub gate_id: String,
    pub node: String,
    pub pass: u32,
    pub step: StepId,
    pub subject: String,
    pub opened: String,
    pub evidence_sha256: Digest,
    pub projection_sha256: Digest,
    pub can_request_changes: bool,
    /// Why no decision would be taken.
    pub damage: Vec<String>,
    /// The nodes that each decision leads to. A rejection that leads nowhere is a failure.
    pub approve_starts: Vec<String>,
    pub changes_start: Vec<String>,
    pub reject_starts: Option<Vec<String>>,
    /// A script asks, and decides for itself what follows.
    pub is_in_script: bool,
    /// Earlier answers to this node, oldest first.
    pub history: Vec<PastAnswer>,
    /// What was decided on the same material in a run that this one reuses.
    pub earlier_run_answer: Option<PastAnswer>,
    pub standing: Standing,
    pub question_html: String,
    pub materials: Vec<Material>,
    pub form: Vec<ShownField>,
    /// An approval must pick one of these, if there are any.
    pub rivals: Vec<ShownRival>,
    #[serde(flatten)]
    pub picture: Picture,
}

#[derive(Serialize)]
pub struct ShownRival {
    pub name: String,
    pub material: String,
    /// The commands that ran on its files, and whether each passed.
    pub checks: Vec<(String, bool)>,
}

#[derive(Serialize)]
pub struct Picture {
    pub graph_svg: String,
    pub nodes_left_out: usize,
}

impl Views {
    pub fn dossier(&self, run_id: &str, gate_id: &str) -> Result<Dossier> {
        self.with_gate(run_id, gate_id, |found| self.dossier_of(found))
    }

    pub fn standing(&self, run_id: &str, gate_id: &str) -> Result<Standing> {
        self.with_gate(run_id, gate_id, |found| Ok(self.standing_of(found)))
    }

    pub fn picture(&self, run_id: &str, gate_id: &str) -> Result<Picture> {
        self.with_gate(run_id, gate_id, |found| {
            picture(found, &Marks::of(found.folder, &found.whole.plan, found.state, found.status))
        })
    }

    /// The bytes of a gate's projection, of one of its inputs or of an image in one, and of nothing else.
    pub fn evidence_bytes(&self, run_id: &str, gate_id: &str, sha256: &str) -> Result<Vec<u8>> {
        // Files are read after the run's state is let go, which its writer may be waiting for.
        let (artifacts, plan, start) = self.with_gate(run_id, gate_id, |found| {
            Ok((found.folder.artifacts(), found.whole.plan.clone(), found.start.clone()))
        })?;
        let inputs = || start.inputs.iter().filter_map(|input| input.sha256);
        let is_pictured = |image: &Digest| {
            let texts = inputs().filter_map(|digest| artifacts.read_text(digest).ok());
            texts.flat_map(|text| images_in(&text, &plan)).any(|shown| shown == *image)
        };
        match sha256.parse::<Digest>() {
            Ok(digest) if digest == start.projection => Ok(artifacts.read_projection(&start)?),
            Ok(digest) if inputs().any(|input| input == digest) || is_pictured(&digest) => Ok(artifacts.read(digest)?),
            _ => Err(Error::new(
                Code::ArtifactNotFound,
                "that artifact is not part of this gate's evidence",
                "Load the gate again.",
            )),
        }
    }

    fn with_gate<T>(&self, run_id: &str, gate_id: &str, look: impl FnOnce(&FoundGate<'_>) -> Result<T>) -> Result<T> {
        let folder = &self.folder(run_id)?;
        self.engine.follow(folder)?.view(|state, status| {
            let opened = state.gate(gate_id).and_then(|(id, step, gate)| Some((id, step.start.as_ref()?, gate)));
            let (id, start, gate) = opened.ok_or_else(|| no_gate(gate_id))?;
            let whole = &Graph::new(folder.plan(state)?)?;
            look(&FoundGate { folder, state, status, whole, id, start, gate })
        })
    }

    fn standing_of(&self, found: &FoundGate<'_>) -> Standing {
        let blockers = match found.status {
            Status::Interrupted => self.resume_blockers(&found.folder.id, &found.whole.plan),
            _ => Vec::new(),
        };
        Standing::of(found, &blockers)
    }

    fn answer_in_reused_run(&self, found: &FoundGate<'_>) -> Option<PastAnswer> {
        found.whole.plan.reuse.runs.iter().find_map(|run_id| {
            self.engine.follow(&self.folder(run_id).ok()?).ok()?.with_state(|state| {
                let shows_the_same = |start: &StepStart| start.projection == found.start.projection;
                let same = state.gates().filter(|(id, step, _)| {
                    id.node == found.id.node && step.start.as_ref().is_some_and(shows_the_same)
                });
                // Of items that read alike, the one in the same place.
                let answers = same.filter_map(|(id, _, gate)| PastAnswer::of(id, gate));
                answers.max_by_key(|answer| answer.step == *found.id)
            })
        })
    }

    fn dossier_of(&self, found: &FoundGate<'_>) -> Result<Dossier> {
        let FoundGate { folder, state, status, whole, id, start, gate } = *found;
        let node = whole.plan.node(&id.node).ok_or_else(|| no_gate(&gate.gate.gate_id))?;
        let artifacts = folder.artifacts();
        let marks = Marks::of(folder, &whole.plan, state, status);
        let mut damage = Vec::from_iter(artifacts.read_projection(start).err().map(|error| error.to_string()));
        let materials =
            Vec::from_iter(start.inputs.iter().map(|input| Material::of(found, input, &marks.logs, &mut damage)));
        let rivals =
            Rivals::among(id, &start.inputs, state, &artifacts).map_err(|error| damage.push(error.to_string()));
        let rivals = rivals.into_iter().flat_map(|rivals| rivals.0).map(|rival| ShownRival {
            checks: marks.checks_of(rival.change),
            name: rival.name,
            material: rival.input,
        });
        let standing = self.standing_of(found);
        let starts = |effect: &Effect| effect.starts().map(<[String]>::to_vec);
        let earlier = state.gates().filter(|(other, ..)| other.with_pass(id.pass) == *id && other.pass < id.pass);
        let values_at = |pass| state.step(&id.with_pass(pass)).and_then(StepState::answer)?.values.as_ref();
        let earlier_run_answer = self.answer_in_reused_run(found);
        let approved_before = earlier_run_answer.as_ref().filter(|answer| answer.decision == Decision::Approve);
        let entered = values_at(id.pass).or(approved_before.and_then(|answer| answer.values.as_ref()));
        let form = form::fields(&node.form, &materials, entered, values_at(id.pass - 1));
        Ok(Dossier {
            run_id: folder.id.clone(),
            graph: state.header.graph.clone(),
            gate_id: gate.gate.gate_id.clone(),
            node: id.node.clone(),
            pass: id.pass,
            step: id.clone(),
            subject: Subjects::of(&artifacts, &whole.plan, state).at(id),
            opened: state.steps.get(id).map_or(state.started, |step| step.began).to_string(),
            evidence_sha256: gate.gate.evidence_sha256,
            projection_sha256: start.projection,
            can_request_changes: node.approval_mode == ApprovalMode::Routed,
            approve_starts: starts(&standing.effects.approve).unwrap_or_default(),
            changes_start: starts(&standing.effects.request_changes).unwrap_or_default(),
            reject_starts: starts(&standing.effects.reject),
            is_in_script: !whole.plan.kind.is_graph(),
            history: earlier.filter_map(|(id, _, gate)| PastAnswer::of(id, gate)).collect(),
            question_html: render::prose(&node.prompt),
            form,
            earlier_run_answer,
            rivals: rivals.collect(),
            picture: picture(found, &marks)?,
            damage,
            standing,
            materials,
        })
    }
}

/// The gate's own workflow, with the gate and what an approval would start picked out.
fn picture(found: &FoundGate<'_>, marks: &Marks<'_>) -> Result<Picture> {
    struct AtGate<'a> {
        progress: GraphProgress<'a>,
        gate: usize,
        next: &'a [String],
    }
    impl Progress for AtGate<'_> {
        fn shape(&self, node: usize) -> Shape {
            let class = match self.progress.mark(node) {
                Some(Mark::Waiting) if node == self.gate => "this",
                _ if self.next.contains(&self.progress.graph.specs[node].id) => "next",
                _ => self.progress.class(node),
            };
            Shape { class, note: String::new(), anchor: None }
        }

        fn is_taken(&self, edge: usize) -> bool {
            self.progress.is_taken(edge)
        }
    }
    let (graph, gate) = found.whole.find(&found.id.node).ok_or_else(|| no_gate(&found.gate.gate.gate_id))?;
    let parent = found.id.parent();
    let is_alongside = |id: &StepId| id.item.is_none() && id.items().eq(found.id.items()) && id.parent() == parent;
    let approval = Outlook { whole: found.whole, state: found.state, gate: found.id }.effect(Decision::Approve);
    let is_open = found.state.open_gate(&found.gate.gate.gate_id).is_some();
    let next = approval.starts().filter(|_| is_open).unwrap_or_default();
    let at_gate = AtGate { progress: GraphProgress::of(graph, marks, is_alongside), gate, next };
    let (graph_svg, nodes_left_out) = render::graph(&graph.checked, Scope::Around(gate), &at_gate);
    Ok(Picture { graph_svg, nodes_left_out })
}

fn no_gate(gate_id: &str) -> Error {
    Error::new(
        Code::ArtifactNotFound,
        format!("the run has no gate {}", quote(gate_id)),
        "Go back to the list of open gates.",
    )
}
