//! Finding the change that a person approved, and landing it.

use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{Change, RunId, RunState, StepId};
use atlas_core::text::{self, non_blank, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Service;
use super::landing::Landing;
use crate::blocking::OffThread;
use crate::engine::run_folder;
use crate::error::{Error, Result};
use crate::graph::{ChangeApprovals, Graph, Objection, subject_of_task};
use crate::store::{AtPath, RunFolder};
use crate::views::{changes, is_built_on};
use crate::workspace::{Rebased, Tree};

const FILES_LISTED_MAX: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct ApplyArgs {
    /// A run in which a person approved a diff.
    pub run_id: String,
    /// The `coding_agent` whose change to apply, as approved_changes names it. Optional if only one is approved.
    pub node: Option<String>,
    /// Commit it on a new branch of this name, and leave the working tree alone.
    pub branch: Option<String>,
    /// Merge it into files that have changed since the run began. The result has not been tested.
    #[serde(default, alias = "3way")]
    pub three_way: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Ways in which the result differs from what the run tested.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub warnings: Vec<String>,
    pub next: String,
}

impl Service {
    /// A process that is asked to stop meanwhile finishes this first.
    pub async fn apply(self: &Arc<Self>, args: ApplyArgs) -> Result<Applied> {
        let folder = run_folder(&self.engine.runs, &args.run_id)?;
        let service = self.clone();
        let apply =
            move |service: &Self| service.apply_change(&folder, &args).map_err(|error| error.in_run(&folder.id));
        // In a task of its own, so that a caller who gives up does not let the process stop half way.
        let applying = tokio::spawn(async move {
            let _not_while_stopping = service.engine.hold_off_stopping().await;
            service.blocking(apply).await
        });
        applying.await?
    }

    fn apply_change(&self, folder: &RunFolder, args: &ApplyArgs) -> Result<Applied> {
        let (state, _) = folder.read()?;
        let artifacts = folder.artifacts();
        let graph = Graph::new(folder.plan(&state)?)?;
        let approvals = ChangeApprovals::of(&graph, &state);
        let (step, workdir, change) = newest_change(&graph, &state, non_blank(&args.node).map(str::trim), &approvals)?;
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
        let files = Vec::from_iter(baseline.differences(&result).iter().map(|file| file.path.to_owned()));
        let trees = Rebased::unchanged(baseline, result, artifacts.clone());
        let landing = Landing { step: &step, workdir: &workdir, may_merge: args.three_way };
        // Checking the files and writing them must be one act, whichever process does it.
        let lock = self.home().root().join(".apply.lock");
        let _only_applier = std::fs::File::create(&lock).and_then(|file| file.lock().map(|()| file)).at(&lock)?;
        let branch = args.branch.as_deref().map(str::trim);
        let landed = match branch {
            Some(branch) => {
                let base = state.baselines.get(&workdir).and_then(|frozen| frozen.commit.as_deref());
                let subject = subject_of_task(&artifacts, &graph.plan);
                landing.on_branch(trees, branch, base, &commit_message(&subject, &state, &step, change))?
            }
            None => landing.in_folder(trees, &self.home().private_paths())?,
        };
        let place = branch.map_or_else(|| format!("in {workdir}"), |branch| format!("on the branch {branch}"));
        // The change has landed, and the note only saves advice to apply it.
        let _ = std::fs::write(folder.applied_note(change.patch_digest), place);
        Ok(Applied {
            applied: true,
            already_applied: landed.was_there,
            run_id: folder.id.clone(),
            patch_sha256: change.patch_digest,
            file_count: files.len(),
            files: files.into_iter().take(FILES_LISTED_MAX).collect(),
            next: match branch {
                Some(_) => "The change is committed on that branch. The working tree is as it was.",
                None => "The files are changed. Nothing has been committed.",
            }
            .to_owned(),
            branch: branch.map(str::to_owned),
            commit: landed.commit,
            warnings: landed.warnings,
            step,
            workdir,
        })
    }
}

fn commit_message(subject: &str, state: &RunState, step: &StepId, change: Change) -> String {
    let subject = subject.replace(char::is_control, " ");
    let subject = if subject.trim().is_empty() { &state.header.graph.replace(char::is_control, " ") } else { &subject };
    let run = &state.header.run_id;
    format!("{subject}\n\nAtlas-Run: {run}\nAtlas-Step: {step}\nAtlas-Diff-SHA256: {}\n", change.patch_digest)
}

fn newest_change(
    graph: &Graph,
    state: &RunState,
    node: Option<&str>,
    approvals: &ChangeApprovals<'_>,
) -> Result<(StepId, String, Change)> {
    let changes = changes(state);
    let mut meant = Vec::from_iter(changes.values().filter(|(step, _, change)| approvals.check(step, *change).is_ok()));
    if meant.is_empty() {
        meant.extend(changes.values());
    }
    // The end of a chain holds the work of all before it.
    let steps = Vec::from_iter(meant.iter().map(|(step, ..)| step));
    meant.retain(|(step, ..)| !steps.iter().any(|later| is_built_on(graph, state, step, later)));
    let found = match (node, &meant[..]) {
        // Progress names a step with its pass, as `code@1`.
        (Some(node), _) => changes.get(node).or_else(|| changes.values().find(|(step, ..)| step.to_string() == node)),
        (None, [only]) => Some(*only),
        (None, _) => None,
    };
    found.cloned().ok_or_else(|| match node {
        _ if changes.is_empty() => Error::new(
            Code::ArtifactNotFound,
            "no `coding_agent` of this run has made a change and finished",
            "See how the run stands with atlas_get_run or `atlas show`. What a failed agent left is in `<node>.partial_diff`.",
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
