//! What a script has said besides its calls.

use atlas_core::digest::Digest;
use atlas_core::run::{Note, RunState};
use schemars::JsonSchema;
use serde::Serialize;

use super::budget::{PART_BYTES_BUDGET, within};
use crate::store::RunFolder;

#[derive(Serialize, JsonSchema)]
pub struct ScriptSummary {
    /// The newest.
    pub phase: Option<String>,
    pub log: Vec<String>,
    pub reports: Vec<ScriptReport>,
}

#[derive(Serialize, JsonSchema)]
pub struct ScriptReport {
    /// atlas_read_artifact takes it.
    pub name: String,
    pub title: String,
    pub sha256: Digest,
    /// An HTML file to open in a browser.
    pub path: String,
}

pub fn summary(
    folder: &RunFolder,
    state: &RunState,
    omitted: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> ScriptSummary {
    let mut phase = None;
    let mut lines = Vec::new();
    let mut doubts = Vec::new();
    let mut reports = Vec::new();
    for note in state.notes.iter().cloned() {
        match note {
            Note::Phase { title } => phase = Some(title),
            Note::Log { text } => lines.push(text),
            Note::Warning { text } => doubts.push(text),
            Note::Report { name, title, sha256 } => {
                let copy = folder.report_path(&name).map(|path| path.display().to_string());
                let path = copy.unwrap_or_else(|| folder.artifacts().path_to_show(sha256));
                reports.push(ScriptReport { name, title, sha256, path });
            }
        }
    }
    warnings.extend(within(PART_BYTES_BUDGET, doubts.len(), doubts.into_iter(), "of the script's warnings", omitted));
    let mut log = within(
        PART_BYTES_BUDGET,
        lines.len(),
        lines.into_iter().rev(),
        "log lines, the oldest; the run's events.jsonl has all",
        omitted,
    );
    log.reverse();
    ScriptSummary { phase, log, reports }
}
