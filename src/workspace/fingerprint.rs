//! Hashes of what a process can read beside its copy, so that reuse notices when that changes.

use std::path::Path;

use atlas_core::digest::Digest;
use serde_json::json;

/// `None` unless the folder is a git repository, and git is there to read it.
pub fn history_fingerprint(workdir: &Path) -> Option<Digest> {
    let git_dir = workdir.join(".git");
    if !git_dir.join("config").is_file() {
        return None;
    }
    // Git lists these, and not the files in `.git`, because `git status` and `git gc` rewrite those and change nothing.
    let listings = [&["show-ref", "--head"][..], &["symbolic-ref", "--quiet", "HEAD"], &["ls-files", "--stage", "-z"]];
    let mut listed = Vec::new();
    for arguments in listings {
        let mut git = std::process::Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(workdir);
        // The monitor is the one setting that would have these commands run a program.
        git.arg("--git-dir").arg(&git_dir).args(["-c", "core.fsmonitor=false"]).args(arguments);
        listed.push(Digest::of(git.output().ok()?.stdout));
    }
    // Names such as `ORIG_HEAD` and `@{-1}` are read from these files.
    let notes = ["ORIG_HEAD", "MERGE_HEAD", "logs/HEAD", "logs/refs/stash"].map(|name| git_dir.join(name));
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
