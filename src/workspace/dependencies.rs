//! The ignored folders that a project needs in order to run.

use std::io;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::text::MIB;

use super::scan::DEPENDENCY_FOLDERS;
use super::tree::Tree;
use crate::platform::{self, RealPath};

/// Tools write these as they run, so they say nothing of what is installed.
const CACHES: [&str; 4] = ["__pycache__", ".cache", ".vite", ".vitest"];

/// All that a folder holds but its caches, in order. Symlinks are not followed.
pub(super) fn contents(folder: &Path) -> impl Iterator<Item = ignore::DirEntry> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| !CACHES.iter().any(|cache| entry.file_name() == *cache));
    walk.build().flatten().skip(1)
}

/// Changes when a package is added, removed or replaced.
pub(super) fn fingerprint(original: &Path, folders: &[String]) -> Digest {
    let files = folders.iter().flat_map(|folder| contents(&original.join(folder)).collect::<Vec<_>>());
    let lines = files.filter_map(|entry| {
        Some(format!(
            "{:?} {}\n",
            entry.path().strip_prefix(original).ok()?,
            entry.metadata().ok().filter(|found| !found.is_dir())?.len()
        ))
    });
    Digest::of(lines.collect::<String>())
}

/// Copies a dependency folder into a copy of its project, for use with no sandbox. A virtual environment names
/// itself and its project by full paths, which would run, and write to, the original.
pub fn move_in(original: &Path, copy: &Path, folder: &Path) -> io::Result<()> {
    let from = original.join(folder);
    let to = copy.join(folder);
    let moves: [(PathBuf, &Path); 2] = [(from.real_path()?, &to), (original.to_owned(), copy)];
    let relocate = |text: &str| {
        let (old, new) = moves
            .iter()
            .find(|(old, _)| !old.starts_with(original) && text.contains(&*old.to_string_lossy()))
            .unwrap_or(&moves[1]);
        let old = old.to_string_lossy();
        let new = new.to_string_lossy();
        let continues_name = |rest: &str| rest.starts_with(|next: char| next.is_alphanumeric() || "-_.".contains(next));
        let mut parts = text.split(&*old);
        parts.next().unwrap_or_default().to_owned()
            + &parts.map(|rest| format!("{}{rest}", if continues_name(rest) { &old } else { &new })).collect::<String>()
    };
    std::fs::create_dir_all(&to)?;
    for entry in contents(&from) {
        let source = entry.path();
        let metadata = entry.path().symlink_metadata()?;
        let target = to.join(source.strip_prefix(&from).unwrap_or(source));
        let name = entry.file_name().to_string_lossy();
        let names_paths = source.parent().is_some_and(|parent| parent.ends_with("bin"))
            || name.starts_with("__editable__")
            || name.ends_with(".pth")
            || name.ends_with(".egg-link");
        if metadata.is_dir() {
            std::fs::create_dir(target)?;
        } else if metadata.is_symlink() {
            platform::symlink(&relocate(&source.read_link()?.to_string_lossy()), &target)?;
        } else if let Some(text) = (names_paths && metadata.is_file() && metadata.len() < MIB as u64)
            .then(|| std::fs::read_to_string(source).ok())
            .flatten()
        {
            std::fs::write(&target, relocate(&text))
                .and_then(|()| std::fs::set_permissions(&target, metadata.permissions()))?;
        } else if metadata.is_file() {
            std::fs::copy(source, target)?;
        }
    }
    Ok(())
}

/// Of a folder that held `files` before something was installed in it, keeps only the new folders of dependencies,
/// and those that are `named`, and lists them. A build of the untouched source would let a broken change pass its tests.
/// No symlink stays outside those folders, so none can lead a later sandbox's mounts astray.
pub fn keep_dependencies(top: &Path, files: &Tree, named: &[&str]) -> io::Result<Vec<String>> {
    let mut new_folders = Vec::new();
    let mut folders = vec![String::new()];
    while let Some(prefix) = folders.pop() {
        for entry in std::fs::read_dir(top.join(&prefix))? {
            let entry = entry?;
            let name = entry.file_name().into_string().ok();
            let is_wanted = entry.path().join("pyvenv.cfg").is_file()
                || name.as_deref().is_some_and(|name| DEPENDENCY_FOLDERS.contains(&name) || named.contains(&name));
            match name.map(|name| format!("{prefix}{name}")) {
                _ if !entry.file_type()?.is_dir() => std::fs::remove_file(entry.path())?,
                Some(path) if files.has_folder(&path) => folders.push(path + "/"),
                Some(path) if is_wanted && files.has_room_for(&path) => new_folders.push(path),
                _ => platform::remove_tree(&entry.path())?,
            }
        }
    }
    new_folders.sort_unstable();
    Ok(new_folders)
}
