//! Hashes of what a process can read beside its copy, so that reuse notices when that changes.

use std::path::Path;

use atlas_core::digest::Digest;
use serde_json::json;

use super::repository::{Repository, git};

/// `None` unless the folder is part of a git repository, and git is there to read it.
pub fn history_fingerprint(workdir: &Path) -> Option<Digest> {
    let Repository { top, own, shared } = Repository::of(workdir)?;
    // Git lists these, and not the files in `.git`, because `git status` and `git gc` rewrite those and change nothing.
    let listings = [&["show-ref", "--head"][..], &["symbolic-ref", "--quiet", "HEAD"], &["ls-files", "--stage", "-z"]];
    let mut listed = Vec::new();
    for arguments in listings {
        listed.push(Digest::of(git(&top).args(arguments).output().ok()?.stdout));
    }
    // Names such as `ORIG_HEAD` and `@{-1}` are read from these files.
    let notes = [own.join("ORIG_HEAD"), own.join("MERGE_HEAD"), own.join("logs/HEAD"), shared.join("logs/refs/stash")];
    listed.extend(notes.map(|file| Digest::of(std::fs::read(file).unwrap_or_default())));
    Some(Digest::of_json(json!(listed)))
}

/// Of the names, sizes and times of the files that git would not ignore. A folder that is only read may be too large to hash.
pub fn folder_fingerprint(folder: &Path) -> Digest {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false).filter_entry(|entry| entry.file_name() != ".git").sort_by_file_name(Ord::cmp);
    let files = walk.build().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(|metadata| !metadata.is_dir())?;
        Some(format!("{:?} {} {:?}", entry.path(), metadata.len(), metadata.modified().ok()))
    });
    files.fold(Digest::default(), |so_far, file| Digest::of(format!("{so_far}{file}")))
}
