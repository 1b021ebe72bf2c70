//! Merging changes that were made side by side, three ways and line by line.

use std::collections::{BTreeMap, BTreeSet};

use atlas_core::digest::Digest;
use atlas_core::text;
use similar::{ConflictStyle, TextMerge};

use super::change::Files;
use super::error::Result;
use super::tree::{Difference, Entry, Mode, Tree};

/// How the markers that a merge of items leaves begin.
const MARKERS: [&[u8]; 3] = [b"<<<<<<< item ", b"||||||| before", b">>>>>>> item "];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Version {
    pub mode: Mode,
    pub content: Vec<u8>,
}

impl Version {
    pub fn entry(&self) -> Entry {
        Entry { mode: self.mode, sha256: Digest::of(&self.content) }
    }

    fn has_lines(&self) -> bool {
        self.mode != Mode::Symlink && !self.content.contains(&0)
    }
}

/// One file as both sides have it. With a conflict, text has markers, and anything else is `ours`, or whichever was not removed.
pub(super) struct MergedFile {
    pub version: Option<Version>,
    pub is_conflicted: bool,
}

pub(super) fn merge_file(
    base: Option<Version>,
    [ours, theirs]: [Option<Version>; 2],
    [our_label, their_label]: [&str; 2],
) -> MergedFile {
    let (ours, theirs) = match (ours, theirs) {
        (ours, theirs) if ours == theirs || theirs == base => {
            return MergedFile { version: ours, is_conflicted: false };
        }
        (ours, theirs) if ours == base => return MergedFile { version: theirs, is_conflicted: false },
        (Some(ours), Some(theirs)) if base.iter().chain([&ours, &theirs]).all(Version::has_lines) => (ours, theirs),
        (ours, theirs) => return MergedFile { version: ours.or(theirs), is_conflicted: true },
    };
    let mode = if base.as_ref().is_some_and(|base| base.mode == ours.mode) { theirs.mode } else { ours.mode };
    let base = base.map(|base| base.content).unwrap_or_default();
    let mut merge = TextMerge::from_lines(&base[..], &ours.content[..], &theirs.content[..]);
    merge.conflict_style(ConflictStyle::Diff3).labels("before", our_label, their_label);
    let mut content = Vec::new();
    let _ = merge.to_writer(&mut content);
    MergedFile { version: Some(Version { mode, content }), is_conflicted: merge.is_conflicted() }
}

/// The results of a list's items, which all began with the same files, taken in one by one.
pub struct Merge<'a> {
    start: &'a Tree,
    pub tree: Tree,
    /// By path: the items that have changed it.
    authors: BTreeMap<String, Vec<u32>>,
    conflicted: BTreeSet<String>,
    /// The paths that one item removed and another changed.
    removed: BTreeSet<String>,
}

impl<'a> Merge<'a> {
    pub fn new(start: &'a Tree) -> Self {
        Self {
            start,
            tree: start.clone(),
            authors: BTreeMap::new(),
            conflicted: BTreeSet::new(),
            removed: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, item: u32, result: &Tree, files: &mut impl Files) -> Result<()> {
        let differences = self.start.differences(result);
        for &Difference { path, old, new } in &differences {
            let ours = self.tree.0.get(path).copied();
            let merged =
                if ours == old || ours == new { new } else { self.merge_both(item, path, [old, ours, new], files)? };
            self.tree.set(path, merged);
            self.authors.entry(path.to_owned()).or_default().push(item);
        }
        self.part_files_from_folders();
        Ok(())
    }

    fn merge_both(
        &mut self,
        item: u32,
        path: &str,
        entries: [Option<Entry>; 3],
        files: &mut impl Files,
    ) -> Result<Option<Entry>> {
        let read = |Entry { mode, sha256 }| files.read(path, sha256).map(|content| Version { mode, content });
        let [base, ours, theirs] = entries.map(|entry| entry.map(read).transpose());
        let earlier = self.authors.get(path).into_iter().flatten().map(u32::to_string);
        let labels = [format!("item {}", text::list(earlier)), format!("item {item}")];
        if entries[1..].contains(&None) {
            self.removed.insert(path.to_owned());
        }
        let MergedFile { version, is_conflicted } = merge_file(base?, [ours?, theirs?], [&labels[0], &labels[1]]);
        self.conflicted.extend(is_conflicted.then(|| path.to_owned()));
        version.map(|Version { mode, content }| Ok(Entry { mode, sha256: files.put(content)? })).transpose()
    }

    /// Where one item has made a file and another a folder of the same name, the folder stays.
    fn part_files_from_folders(&mut self) {
        let is_clash = |path: &&String| self.tree.0.contains_key(*path) && self.tree.has_folder(path);
        for path in Vec::from_iter(self.authors.keys().filter(is_clash).cloned()) {
            let inside = format!("{path}/");
            let others = self.authors.iter().filter(|(other, _)| other.starts_with(&inside));
            let others = BTreeSet::from_iter(others.flat_map(|(_, items)| items.clone()));
            self.authors.entry(path.clone()).or_default().extend(others);
            self.tree.set(&path, None);
            self.conflicted.insert(path);
        }
    }

    /// Each file that could not be merged, with the items that changed it.
    pub fn conflicts(&self) -> Vec<String> {
        let describe = |path: &String| {
            let items = BTreeSet::from_iter(self.authors.get(path).into_iter().flatten());
            let removal = if self.removed.contains(path) { "; one removed it" } else { "" };
            format!("{path} (items {}{removal})", text::list(items.into_iter().map(u32::to_string)))
        };
        self.conflicted.iter().map(describe).collect()
    }
}

/// The files that had a merge's markers at `start`, and still have them.
pub fn unresolved([baseline, start, result]: [&Tree; 3], files: &impl Files) -> Result<Vec<String>> {
    let mut marked = Vec::new();
    for Difference { path, old, new } in baseline.differences(start) {
        let has_marker = |entry: Option<Entry>| -> Result<bool> {
            let content = entry.map(|entry| files.read(path, entry.sha256)).transpose()?.unwrap_or_default();
            Ok(content.split(|byte| *byte == b'\n').any(|line| MARKERS.iter().any(|marker| line.starts_with(marker))))
        };
        if has_marker(new)? && has_marker(result.0.get(path).copied())? && !has_marker(old)? {
            marked.push(path.to_owned());
        }
    }
    Ok(marked)
}
