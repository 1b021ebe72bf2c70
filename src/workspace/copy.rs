//! Reading what a process has left in its copy.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::FailedCode;
use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_core::text::MIB;

use super::binary::as_text;
use super::error::{Result, refuse};
use super::patch::{PATCH_BYTES_MAX, Patch};
use super::scan::{Rules, Walked};
use super::snapshots::{SnapshotStore, content_at, hash_all};
use super::tree::{Difference, Entry, Tree, is_plain_path};
use crate::platform;

const BINARY_BYTES_MAX: u64 = 8 * MIB as u64;

/// The process must be dead.
pub struct WorkingCopy<'a> {
    pub folder: PathBuf,
    /// The folder is the top layer of an overlay, and so holds only what has changed.
    pub is_layer: bool,
    /// The files that its step began with.
    pub start: &'a Tree,
    /// What it was lent or given besides, which is no part of any change.
    pub lent: &'a BTreeSet<String>,
    pub snapshots: &'a SnapshotStore,
}

impl WorkingCopy<'_> {
    /// Its files; and those that cannot be in a change, each with the reason. They stay as they were, so that one odd
    /// file does not cost the rest.
    pub fn read(&self, rules: Rules) -> Result<(Tree, Vec<String>)> {
        let rules = rules.for_result();
        self.scan(&rules).or_else(|_| {
            // A test may have left a file or folder that even its owner cannot read.
            let _ = platform::make_readable(&self.folder);
            self.scan(&rules)
        })
    }

    fn scan(&self, rules: &Rules) -> Result<(Tree, Vec<String>)> {
        let mut result = if self.is_layer { self.uncovered() } else { Tree::default() };
        let unchanged_rules = |path: &str| self.snapshots.content(path, result.0.get(path)?.sha256).ok();
        let tracked = &self.start.0.keys().cloned().collect();
        let walked = Walked { root: &self.folder, tracked, skipped: self.lent, unchanged_rules: &unchanged_rules };
        let listing = rules.list(&walked)?;
        let mut left_out =
            Vec::from_iter(listing.misnamed.iter().map(|path| format!("{path} (its name is not UTF-8)")));
        result.0.extend(hash_all(&self.folder, &listing.files)?.0);

        let differences = self.start.differences(&result);
        let odd = differences.iter().filter_map(|file| Some((file.path.to_owned(), file.old, self.oddity(file)?)));
        for (path, old, reason) in Vec::from_iter(odd) {
            result.set(&path, old);
            left_out.push(format!("{path} ({reason})"));
        }
        if !left_out.is_empty() && !result.is_sound() {
            return refuse(
                FailedCode::ChangeTooLarge,
                "a file that is too large for a diff has traded places with a folder",
            );
        }
        Ok((result, left_out))
    }

    fn oddity(&self, change: &Difference<'_>) -> Option<&'static str> {
        let file = self.folder.join(change.path);
        let new_bytes = change.new.and_then(|_| file.symlink_metadata().ok()).map_or(0, |found| found.len());
        let old_bytes = change.old.and_then(|old| self.snapshots.size(old.sha256)).unwrap_or(0);
        if new_bytes.max(old_bytes) > ARTIFACT_BYTES_MAX as u64 {
            return Some("over 32 MiB");
        }
        // A diff adds one mark to a line, so it is at most twice the size of its two sides.
        if 2 * (new_bytes + old_bytes) <= PATCH_BYTES_MAX as u64 {
            return None;
        }
        let read = |entry: Option<Entry>| entry.and_then(|entry| self.content(change.path, entry.sha256).ok());
        let [before, after] = [change.old, change.new].map(|entry| read(entry).unwrap_or_default());
        if new_bytes > BINARY_BYTES_MAX && as_text(&after).is_none() {
            return Some("binary, and over 8 MiB");
        }
        Patch::new().add(*change, &before, &after).err().map(|_| "its own diff is over 4 MiB")
    }

    /// The starting files that still show through the layer. Anything in it but a folder covers its own path and all
    /// below, as does a folder that was removed and made again.
    fn uncovered(&self) -> Tree {
        let mut covering = HashSet::new();
        let mut folders = vec![String::new()];
        while let Some(prefix) = folders.pop() {
            for entry in std::fs::read_dir(self.folder.join(&prefix)).into_iter().flatten().flatten() {
                let Ok(name) = entry.file_name().into_string() else { continue };
                let path = format!("{prefix}{name}");
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if is_folder && self.start.has_folder(&path) && !platform::is_opaque(&entry.path()) {
                    folders.push(path + "/");
                } else {
                    covering.insert(path);
                }
            }
        }
        let is_covered = |path: &str| {
            covering.contains(path) || path.match_indices('/').any(|(at, _)| covering.contains(&path[..at]))
        };
        Tree(
            self.start
                .0
                .iter()
                .filter(|(path, _)| !is_covered(path))
                .map(|(path, entry)| (path.clone(), *entry))
                .collect(),
        )
    }

    /// The content of a file of `read`'s tree, or of any tree that the run has stored.
    pub fn content(&self, path: &str, digest: Digest) -> Result<Vec<u8>> {
        let own = self.is_reachable(path).then(|| content_at(&self.folder.join(path), digest)).flatten();
        own.map_or_else(|| self.snapshots.content(path, digest), Ok)
    }

    pub fn has_changed(&self, path: &Path) -> bool {
        let Some(path) = path.to_str().filter(|path| self.is_reachable(path)) else { return false };
        match Entry::read(&self.folder.join(path), io::sink()) {
            Err(_) if self.is_layer => false,
            found => found.ok().flatten() != self.start.0.get(path).copied(),
        }
    }

    fn is_reachable(&self, path: &str) -> bool {
        is_plain_path(path) && path.match_indices('/').all(|(at, _)| !self.folder.join(&path[..at]).is_symlink())
    }
}
