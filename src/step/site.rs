//! The throwaway folders in which a step's process runs, and what it changed there.

use std::path::{Path, PathBuf};
use std::process::Command;

use atlas_core::run::{Accepted, Change, Event, FailedCode, RunFailure, StepStart, Workspace};
use atlas_core::workflow::Node;

use super::{Break, RunContext};
use crate::platform;
use crate::sandbox::{Bubblewrap, Job, Site};
use crate::store::{AtPath, Stored};
use crate::workspace::{self, Fault, Rules, Shelf, Tree};

/// What the owner lets processes use, as it was when this writer began.
#[derive(Clone)]
pub struct Host {
    pub sandbox: Option<Bubblewrap>,
    /// Present if the plan has an agent.
    pub agent_program: Option<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub private: Vec<PathBuf>,
}

/// Freezes a folder, unless the run has already. This blocks.
pub fn freeze(context: &RunContext, workdir: String) -> Result<(), Fault> {
    let journal = &context.journal;
    let Some(host) =
        context.host.as_ref().filter(|_| journal.with_state(|state| !state.baselines.contains_key(&workdir)))
    else {
        return Ok(());
    };
    let (tree, listing) = Shelf::of(&journal.folder, Path::new(&workdir))
        .freeze(&Rules::new(Path::new(&workdir), host.private.clone()))?;
    let baseline = workspace::baseline(journal.put(&tree.to_bytes())?, Path::new(&workdir), listing);
    Ok(journal.append(Event::WorkspaceFrozen { workdir, baseline })?)
}

/// A site that is filled and ready. Dropping it removes its folders, and blocks.
pub(super) struct Stage {
    pub site: Site,
    pub host: Host,
    workspace: Option<(Workspace, Tree)>,
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes when the run ends.
        let _ = platform::remove_tree(&self.site.scratch);
    }
}

impl Stage {
    /// This blocks.
    pub fn set(context: &RunContext, start: &StepStart, has_network: bool) -> Result<Self, Break> {
        let (journal, host) = (&context.journal, context.host.clone().ok_or(Break::Halted)?);
        let site = Site {
            sandbox: host.sandbox.clone(),
            has_network,
            scratch: journal.folder.scratch_dir().join(format!("{:016x}", fastrand::u64(..))),
            original: start.workspace.as_ref().map(|workspace| PathBuf::from(&workspace.workdir)),
            dependencies: Vec::new(),
        };
        let mut stage = Self { site, host, workspace: None };
        let (copy, scratch) = (stage.site.copy(), &stage.site.scratch);
        [&copy, &stage.site.shared(), &scratch.join("tmp")]
            .into_iter()
            .try_for_each(std::fs::create_dir_all)
            .at(scratch)?;
        let Some(workspace) = &start.workspace else { return Ok(stage) };

        let (tree, original) =
            (Tree::load(&journal.folder.artifacts(), workspace.start)?, Path::new(&workspace.workdir));
        Shelf::of(&journal.folder, original).copy_out(&tree, &copy)?;
        let baseline = journal.with_state(|state| state.baselines.get(&workspace.workdir).cloned()).unwrap_or_default();
        stage.site.dependencies = Shelf::make_room(&tree, &copy, &baseline.dependencies);
        Shelf::make_room(&tree, &copy, &baseline.empty_folders);
        // With no sandbox to lend them, only a copy keeps the originals from being written.
        for folder in stage
            .site
            .dependencies
            .iter()
            .filter(|folder| stage.site.sandbox.is_none() && original.join(folder).is_dir())
        {
            workspace::move_in(original, &copy, folder).at(&original.join(folder))?;
        }
        stage.workspace = Some((workspace.clone(), tree));
        Ok(stage)
    }

    /// Writes a file that the process can read, and returns its path as the process sees it.
    pub fn share(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Stored<PathBuf> {
        let file = self.site.shared().join(&name);
        file.parent()
            .into_iter()
            .try_for_each(std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&file, bytes))
            .at(&file)?;
        Ok(self.site.shared_as_seen(name))
    }

    pub fn command(&self, mut job: Job) -> Stored<Command> {
        job.readable.extend_from_slice(&self.host.readable);
        job.private.clone_from(&self.host.private);
        self.site.command(&job).at(&self.site.scratch)
    }

    /// Whether the process changed this file of its copy.
    pub fn has_changed(&self, path: &Path) -> bool {
        let Some((path, (_, start))) = path.to_str().zip(self.workspace.as_ref()) else { return false };
        workspace::has_changed(start, &self.site.copy(), path)
    }

    /// Stores what an agent changed, as a diff against the baseline. The process must be dead. This blocks.
    pub fn keep_change(&self, context: &RunContext, node: &Node, accepted: &mut Accepted) -> Result<(), Fault> {
        let Some((workspace, start)) = self.workspace.as_ref().filter(|_| node.makes_diff()) else { return Ok(()) };
        let (journal, copy) = (&context.journal, self.site.copy());
        let rules = Rules::new(Path::new(&workspace.workdir), self.host.private.clone());
        let baseline = Tree::load(&journal.folder.artifacts(), workspace.baseline)?;
        let result = Shelf::read_copy(&rules, &copy, start, &self.site.dependencies)?;
        if !node.allow_no_change && (result == *start || result == baseline) {
            let reason = if result == *start {
                "it changed no file that is not ignored"
            } else {
                "it only took back its earlier change"
            };
            return Err(Fault::Refused(RunFailure::new(FailedCode::NoChange, reason)));
        }
        let keep = |content: &[u8]| Ok(journal.put(content).map(|digest| accepted.contents.push(digest))?);
        let patch = workspace::patch(&Shelf::of(&journal.folder, rules.original()), &baseline, &result, &copy, keep)?;
        let (patch_digest, result_digest) = (journal.put(patch.as_bytes())?, journal.put(&result.to_bytes())?);
        accepted.change = Some(Change { baseline_digest: workspace.baseline, patch_digest, result_digest }.into());
        Ok(())
    }
}
