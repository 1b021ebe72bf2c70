//! Carrying a change over to files that are no longer as its run found them.

use std::collections::HashMap;
use std::path::Path;

use atlas_core::digest::Digest;

use super::apply::ApplyError;
use super::merge::{MergedFile, Version, merge_file};
use super::tree::{Difference, Entry, Tree};
use crate::store::{Artifacts, Stored};

/// A change, as it stands against what is there now.
pub struct Rebased {
    pub baseline: Tree,
    pub result: Tree,
    /// The files that hold both the change and other edits, which no test has seen together.
    pub merged: Vec<String>,
    contents: HashMap<Digest, Vec<u8>>,
    artifacts: Artifacts,
}

impl Rebased {
    pub fn unchanged(baseline: Tree, result: Tree, artifacts: Artifacts) -> Self {
        Self { baseline, result, merged: Vec::new(), contents: HashMap::new(), artifacts }
    }

    pub fn content(&self, digest: Digest) -> Stored<Vec<u8>> {
        self.contents.get(&digest).cloned().map_or_else(|| self.artifacts.read(digest), Ok)
    }

    /// Whatever is not a file here is left for `apply` to judge.
    pub fn onto_folder(self, folder: &Path) -> Result<Self, ApplyError> {
        self.onto(|path| {
            let mut content = Vec::new();
            let entry = Entry::read(&folder.join(path), &mut content).ok()??;
            Some(Version { mode: entry.mode, content })
        })
    }

    pub(super) fn onto(self, current: impl Fn(&str) -> Option<Version>) -> Result<Self, ApplyError> {
        let mut rebased = Self::unchanged(self.baseline.clone(), self.result.clone(), self.artifacts.clone());
        let mut conflicts = Vec::new();
        for Difference { path, old, new } in self.baseline.differences(&self.result) {
            let ours = current(path);
            let found = ours.as_ref().map(Version::entry);
            if found == old || found == new {
                continue;
            }
            let version = |Entry { mode, sha256 }| self.artifacts.read(sha256).map(|content| Version { mode, content });
            let Ok(base) = old.map(version).transpose() else {
                conflicts.push(format!("{path} has changed, and the run does not hold it as it was"));
                continue;
            };
            let theirs = new.map(version).transpose()?;
            let MergedFile { version, is_conflicted } = merge_file(base, [ours, theirs], ["", ""]);
            if is_conflicted {
                conflicts.push(format!("{path} has changed in the same place"));
                continue;
            }
            rebased.baseline.set(path, found);
            rebased.result.set(path, version.as_ref().map(Version::entry));
            rebased.contents.extend(version.map(|version| (Digest::of(&version.content), version.content)));
            rebased.merged.push(path.to_owned());
        }
        if conflicts.is_empty() { Ok(rebased) } else { Err(ApplyError::Conflicts(conflicts)) }
    }
}
