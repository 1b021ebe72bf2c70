//! Two trees as a change: their diff, and the artifacts that let it be applied or merged long after its run.

use atlas_core::digest::Digest;
use atlas_core::run::{Change, Edits};
use atlas_core::text;

use super::error::Result;
use super::patch::Patch;
use super::tree::{Entry, Tree};

pub struct Described {
    pub change: Change,
    /// Of each file that differs, before and after.
    pub contents: Vec<Digest>,
    /// For a reviewer.
    pub notes: Vec<String>,
}

impl Described {
    pub fn into_edits(self) -> Edits {
        Edits::of(self.change, self.contents)
    }
}

/// `files` reads a file of either tree, and stores an artifact.
pub fn describe(baseline: (Digest, &Tree), result: &Tree, files: &mut impl Files) -> Result<Described> {
    let (baseline_digest, baseline) = baseline;
    let mut patch = Patch::new();
    let mut contents = Vec::new();
    for file in baseline.differences(result) {
        let read = |entry: Option<Entry>| entry.map(|entry| files.read(file.path, entry.sha256)).transpose();
        let (before, after) = (read(file.old)?, read(file.new)?);
        patch.add(file, before.as_deref().unwrap_or_default(), after.as_deref().unwrap_or_default())?;
        for content in [before, after].into_iter().flatten() {
            contents.push(files.put(content)?);
        }
    }
    let binaries = Some(text::list(&patch.binaries)).filter(|names| !names.is_empty());
    let notes =
        Vec::from_iter(binaries.map(|names| format!("it changes files that are binary, or not UTF-8: {names}")));
    let patch_digest = files.put(patch.text.into_bytes())?;
    let change = Change { baseline_digest, patch_digest, result_digest: files.put(result.to_bytes())? };
    Ok(Described { change, contents, notes })
}

/// Where the contents of trees are kept.
pub trait Files {
    /// Verified against `digest`.
    fn read(&self, path: &str, digest: Digest) -> Result<Vec<u8>>;
    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest>;
}
