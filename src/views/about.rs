//! What tells one run of a workflow from another: its task, and the folder that it worked on.

use atlas_core::workflow::Plan;
use schemars::JsonSchema;
use serde::Serialize;

use crate::graph::subject_of_task;
use crate::store::RunFolder;

#[derive(Default, Serialize, JsonSchema)]
pub struct About {
    /// Its first words.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub task: String,
    /// Its first `workdir`, or else its first attached path.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub folder: String,
}

impl About {
    pub fn of(run: &RunFolder, plan: &Plan) -> Self {
        Self { task: subject_of_task(&run.artifacts(), plan), folder: paths(plan).next().unwrap_or_default() }
    }
}

pub(super) fn paths(plan: &Plan) -> impl Iterator<Item = String> {
    let attached = plan.attached_paths().map(|path| path.display().to_string());
    plan.workdirs().into_keys().cloned().chain(attached)
}
