//! Landing a change in its folder or on a branch, and what to tell the caller if that fails.

use std::path::{Path, PathBuf};

use atlas_core::problem::Code;
use atlas_core::run::StepId;
use atlas_core::text::{list, quote};

use crate::error::{Error, Result};
use crate::workspace::{self, ApplyError, Commit, CommitError, Committed, Rebased};

pub(super) struct Landing<'a> {
    pub step: &'a StepId,
    pub workdir: &'a str,
    pub may_merge: bool,
}

pub(super) struct Landed {
    pub was_there: bool,
    pub commit: Option<String>,
    pub warnings: Vec<String>,
}

impl Landing<'_> {
    pub fn in_folder(&self, change: Rebased, private: &[PathBuf]) -> Result<Landed> {
        let folder = Path::new(self.workdir);
        let change =
            if self.may_merge { change.onto_folder(folder).map_err(|error| self.explain(error))? } else { change };
        let applied =
            workspace::apply(folder, &change.baseline, &change.result, &|digest| change.content(digest), private);
        let was_there = applied.map_err(|error| self.explain(error))?.was_applied;
        Ok(Landed { was_there, commit: None, warnings: Vec::from_iter(untested(&change.merged)) })
    }

    pub fn on_branch(&self, change: Rebased, branch: &str, base: Option<&str>, message: &str) -> Result<Landed> {
        let commit = Commit { folder: Path::new(self.workdir), branch, message, base, may_merge: self.may_merge };
        let Committed { id, was_there, merged, kept_apart, moved_on } =
            commit.make(change).map_err(|error| self.explain_commit(error, branch))?;
        let apart = (!kept_apart.is_empty()).then(|| {
            format!("The run saw uncommitted work that is not on the branch, so test it there: {}.", list(&kept_apart))
        });
        let later = (!moved_on.is_empty()).then(|| {
            format!("The branch starts at today's HEAD, and was not tested with its commits to {}.", list(&moved_on))
        });
        let warnings = [untested(&merged), apart, later].into_iter().flatten().collect();
        Ok(Landed { was_there, commit: Some(id), warnings })
    }

    fn explain(&self, error: ApplyError) -> Error {
        let conflicts = match error {
            ApplyError::Store(error) => return error.into(),
            ApplyError::Conflicts(conflicts) => list(conflicts),
        };
        let message =
            format!("nothing was written, because {} is no longer as the run found it: {conflicts}", self.workdir);
        let next = if self.may_merge {
            format!("Take those edits back; or run the workflow again; or merge `{}.diff` by hand.", self.step.node)
        } else {
            "Merge it with three_way (--3way); or commit it on a `branch` (--branch); or run the workflow again."
                .to_owned()
        };
        Error::new(Code::PatchConflict, message, next)
    }

    fn explain_commit(&self, error: CommitError, branch: &str) -> Error {
        let without_branch = "Apply it without `branch`, and commit it yourself.";
        match error {
            CommitError::NoRepository => Error::argument(
                format!("{} is not in a git repository that has a commit", self.workdir),
                without_branch,
            ),
            CommitError::BadName => {
                Error::argument(format!("{} cannot be a branch's name", quote(branch)), "Write it like fix/rounding.")
            }
            CommitError::BranchExists => {
                Error::argument(format!("the branch {} exists, with other work", quote(branch)), "Give a new name.")
            }
            CommitError::InSubmodule(path) => Error::new(
                Code::PatchConflict,
                format!("the change reaches into the submodule {}", quote(&path)),
                without_branch,
            ),
            CommitError::Uncommitted(paths) => Error::new(
                Code::PatchConflict,
                format!("nothing was committed, because the change builds on uncommitted work in {}", list(paths)),
                "Commit that work first; or use three_way (--3way), which commits the change without it.",
            ),
            CommitError::Unmerged(ApplyError::Conflicts(conflicts)) => Error::new(
                Code::PatchConflict,
                format!("nothing was committed, because HEAD differs from what the run saw: {}", list(conflicts)),
                "If the run saw uncommitted work in those files, commit it and apply again. Otherwise run the workflow again.",
            ),
            CommitError::Unmerged(error) => self.explain(error),
            CommitError::Git(said) => {
                Error::new(Code::Io, format!("git failed: {said}"), "Mend what it names, and apply again.")
            }
        }
    }
}

fn untested(merged: &[String]) -> Option<String> {
    (!merged.is_empty())
        .then(|| format!("It was merged with other edits to {}, and the result was not tested.", list(merged)))
}
