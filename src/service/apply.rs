//! Writing an approved change into the folder that it was made for.

use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{Change, RunId, RunState, StepId};
use atlas_core::text::{self, non_blank, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Service;
use crate::blocking::OffThread;
use crate::engine::run_folder;
use crate::error::{Error, Result};
use crate::graph::{ChangeApprovals, Graph, Objection};
use crate::store::{AtPath, RunFolder};
use crate::views::changes;
use crate::workspace::{self, ApplyError, Tree};

const FILES_LISTED_MAX: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct ApplyArgs {
    /// A run in which a person approved a diff.
    pub run_id: String,
    /// The `coding_agent` whose change to apply, as approved_changes names it. Optional if only one is approved.
    pub node: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    pub applied: bool,
    /// The folder already held the change, so nothing was written.
    pub already_applied: bool,
    pub run_id: RunId,
    pub step: StepId,
    pub workdir: String,
    pub patch_sha256: Digest,
    /// The first 200.
    pub files: Vec<String>,
    pub file_count: usize,
    pub next: String,
}

impl Service {
    /// A process that is asked to stop meanwhile finishes this first.
    pub async fn apply(self: &Arc<Self>, args: ApplyArgs) -> Result<Applied> {
        let folder = run_folder(&self.engine.runs, &args.run_id)?;
        let service = self.clone();
        let apply = move |service: &Self| {
            service
                .apply_change(&folder, non_blank(&args.node).map(str::trim))
                .map_err(|error| error.in_run(&folder.id))
        };
        // In a task of its own, so that a caller who gives up does not let the process stop half way.
        let applying = tokio::spawn(async move {
            let _not_while_stopping = service.engine.hold_off_stopping().await;
            service.blocking(apply).await
        });
        applying.await?
    }

    fn apply_change(&self, folder: &RunFolder, node: Option<&str>) -> Result<Applied> {
        let (state, _) = folder.read()?;
        let artifacts = folder.artifacts();
        let graph = Graph::new(folder.plan(&state)?)?;
        let approvals = ChangeApprovals::of(&graph, &state);
        let (step, workdir, change) = newest_change(&state, node, &approvals)?;
        approvals.check(&step, change).map_err(|objection| not_approved(&step, objection))?;
        artifacts.read(change.patch_digest)?;
        let baseline = Tree::load(&artifacts, change.baseline_digest)?;
        let result = Tree::load(&artifacts, change.result_digest)?;
        if !Path::new(&workdir).is_dir() {
            return Err(Error::new(
                Code::MissingWorkdir,
                format!("the folder {workdir} is gone"),
                format!("Put it back, or give `{}.diff` to `git apply` where it is now.", step.node),
            ));
        }
        // Checking the files and writing them must be one act, whichever process does it.
        let lock = self.home().root().join(".apply.lock");
        let _only_applier = std::fs::File::create(&lock).and_then(|file| file.lock().map(|()| file)).at(&lock)?;
        let applied =
            workspace::apply(Path::new(&workdir), &baseline, &result, &artifacts, &self.home().private_paths())
                .map_err(|error| match error {
                    ApplyError::Store(error) => error.into(),
                    ApplyError::Conflicts(conflicts) => Error::new(
                        Code::PatchConflict,
                        format!(
                            "nothing was written, because {workdir} is no longer as the run found it: {}",
                            text::list(conflicts)
                        ),
                        format!(
                            "Take those edits back; or run the workflow again; or merge `{}.diff` by hand.",
                            step.node
                        ),
                    ),
                })?;
        Ok(Applied {
            applied: true,
            already_applied: applied.was_applied,
            run_id: folder.id.clone(),
            step,
            workdir,
            patch_sha256: change.patch_digest,
            file_count: applied.files.len(),
            files: applied.files.into_iter().take(FILES_LISTED_MAX).collect(),
            next: "The files are changed. Nothing has been committed.".to_owned(),
        })
    }
}

fn newest_change(
    state: &RunState,
    node: Option<&str>,
    approvals: &ChangeApprovals<'_>,
) -> Result<(StepId, String, Change)> {
    let changes = changes(state);
    let is_meant =
        |(step, _, change): &&(StepId, String, Change)| changes.len() == 1 || approvals.check(step, *change).is_ok();
    let found = match (node, &Vec::from_iter(changes.values().filter(is_meant))[..]) {
        (Some(node), _) => changes.get(node),
        (None, [only]) => Some(*only),
        (None, _) => None,
    };
    found.cloned().ok_or_else(|| match node {
        _ if changes.is_empty() => Error::new(
            Code::ArtifactNotFound,
            "no `coding_agent` of this run has made a change",
            "See how the run stands with atlas_get_run or `atlas show`.",
        ),
        Some(node) => Error::new(
            Code::UnknownNode,
            format!("{} has made no change in this run", quote(node)),
            text::suggest(node, changes.keys()),
        ),
        None => Error::argument(
            "several nodes made a change",
            format!("Name one as `node`: {}.", text::list(changes.keys())),
        ),
    })
}

fn not_approved(step: &StepId, objection: Objection) -> Error {
    let next = match objection {
        Objection::TurnedDown(_) => "Act on their reason in a new run.".to_owned(),
        Objection::NotPicked(_) => "Apply the one that approved_changes names.".to_owned(),
        Objection::Undecided(_) => "A person decides on the page that `atlas approvals` opens.".to_owned(),
        Objection::GateAhead(_) => {
            "Let the run reach that gate. If the run has ended, start another with reuse_from: the agent's work is free."
                .to_owned()
        }
        Objection::NeverShown => format!(
            "Add a `human` node that consumes `{}.diff`, and run it with reuse_from: the agent's work is free.",
            step.node
        ),
    };
    Error::new(Code::NotApproved, format!("the change of {step} is not approved: {objection}"), next)
}
