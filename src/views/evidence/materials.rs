//! What a gate shows, and where each piece comes from.

use atlas_core::digest::Digest;
use atlas_core::run::{Change, InputRecord, InputRole, StepState};
use atlas_core::step::{images_in, select};
use atlas_core::text;
use atlas_core::workflow::{Product, Reference};
use serde::Serialize;

use super::found::FoundGate;
use crate::render::{self, Format, Logs};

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
    pub images: Vec<Digest>,
    /// These three are `None` unless it is text.
    pub format: Option<Format>,
    pub html: Option<String>,
    #[serde(skip)]
    pub text: Option<String>,
}

impl Material {
    pub fn of(found: &FoundGate<'_>, input: &InputRecord, logs: &Logs, damage: &mut Vec<String>) -> Self {
        let artifacts = found.folder.artifacts();
        let known_damage = damage.len();
        let mut read =
            |digest| artifacts.read(digest).map_err(|error| damage.push(format!("{}: {error}", input.name))).ok();
        let bytes = input.sha256.and_then(&mut read);
        let pointer = input.name.parse::<Reference>().ok().and_then(|reference| reference.pointer);
        let text = bytes.as_deref().and_then(text::decode).and_then(|text| select(text, pointer.as_deref()).ok());
        let mut images = images_in(text.as_deref().unwrap_or_default(), &found.whole.plan);
        images.retain(|image| read(*image).is_some());
        let (format, html) = text.as_deref().map(|text| render::material(text, logs)).unzip();

        // To a person, what counts is whether it was made before or after their last answer.
        let (made_at, maker) = maker(found, input).unzip();
        let asked_at = found.state.steps.get_index_of(&found.id.with_pass(found.id.pass - 1));
        let is_new = made_at.zip(asked_at).map(|(made_at, asked_at)| made_at > asked_at);
        let has_earlier_role =
            matches!(input.role, InputRole::Earlier | InputRole::OwnLastOutput | InputRole::Feedback);
        let made_change = made_at.filter(|_| input.change.is_some());
        let workspace = made_change.and_then(|place| found.state.workspace_of(found.state.steps.get_index(place)?.0));
        Self {
            name: input.name.clone(),
            sha256: input.sha256,
            bytes: bytes.as_ref().map_or(0, Vec::len),
            is_earlier: is_new.map_or(has_earlier_role, |is_new| !is_new),
            is_new: is_new == Some(true),
            is_imported: input.role == InputRole::Imported,
            model: maker.and_then(|step| step.result()?.model).map(String::from),
            change: input.change.as_deref().copied(),
            workdir: workspace.map(|workspace| workspace.workdir.clone()),
            is_damaged: damage.len() > known_damage,
            images,
            format,
            html,
            text: text.map(String::from),
        }
    }
}

/// The newest step before the gate that made an input, and its place among the run's steps.
fn maker<'a>(found: &FoundGate<'a>, input: &InputRecord) -> Option<(usize, &'a StepState)> {
    let digest = input.sha256?;
    let producer = input.name.split_once('.').map(|(node, _)| node);
    let earlier = found.state.steps.iter().take(found.state.steps.get_index_of(found.id)?).enumerate();
    earlier.rev().find_map(|(place, (id, step))| {
        let is_named = producer == Some(id.local_node()) && id.parent() == found.id.parent();
        let has_made_it =
            || [Product::Output, Product::Diff].into_iter().any(|made| step.product(made) == Some(digest));
        ((is_named || input.change.is_some()) && has_made_it()).then_some((place, &**step))
    })
}
