//! Writing an approved change into the real folder: all of it, or none.

use std::io;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;

use super::tree::{Difference, Entry, Mode, Tree};
use crate::platform;
use crate::store::{AtPath, StoreError, Stored};

const STAGING_PREFIX: &str = ".atlas-apply-";

pub struct AppliedFiles {
    /// Every file was as the change leaves it, so nothing was written.
    pub was_applied: bool,
}

#[derive(Debug)]
pub enum ApplyError {
    /// Each path, with what is wrong with it.
    Conflicts(Vec<String>),
    Store(StoreError),
}

impl From<StoreError> for ApplyError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// How to take back one thing that was done.
enum Undo {
    Restore { backup: PathBuf, target: PathBuf },
    RemoveFile(PathBuf),
    RemoveFolder(PathBuf),
}

/// A file that is already as the change leaves it is passed over, so an apply that was killed can be run again.
pub fn apply(
    folder: &Path,
    baseline: &Tree,
    result: &Tree,
    content: &dyn Fn(Digest) -> Stored<Vec<u8>>,
    private: &[PathBuf],
) -> Result<AppliedFiles, ApplyError> {
    let differences = baseline.differences(result);
    let mut due = Vec::new();
    let mut conflicts = Vec::new();
    for difference in &differences {
        match current(folder, difference.path, (baseline, result), private) {
            Ok(found) if found == difference.new => {}
            Ok(found) if found == difference.old => due.push(*difference),
            Ok(_) => conflicts.push(format!("{} has changed", difference.path)),
            Err(fault) => conflicts.push(format!("{} {fault}", difference.path)),
        }
    }
    if !conflicts.is_empty() {
        return Err(ApplyError::Conflicts(conflicts));
    }
    if !due.is_empty() {
        write_all(folder, &due, content)?;
    }
    remove_stale_staging(folder);
    Ok(AppliedFiles { was_applied: due.is_empty() })
}

/// Removes what an apply that was killed left behind. Its backups matter only until the whole change is in place.
fn remove_stale_staging(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

/// What is at a path now, looked at without passing through a symlink.
fn current(
    folder: &Path,
    path: &str,
    (baseline, result): (&Tree, &Tree),
    private: &[PathBuf],
) -> Result<Option<Entry>, String> {
    let target = folder.join(path);
    if private.iter().any(|private| target.starts_with(private)) {
        return Err("is where keys or runs are kept".to_owned());
    }
    for parent in path.match_indices('/').map(|(at, _)| &path[..at]) {
        match folder.join(parent).symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            // The change itself turns that file into a folder, or the reverse, and it is checked under its own name.
            Ok(_) if baseline.0.contains_key(parent) || result.0.contains_key(parent) => return Ok(None),
            Ok(_) => return Err(format!("lies behind `{parent}`, which is not a real folder")),
            Err(_) => return Ok(None),
        }
    }
    if result.0.contains_key(path) && target.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let inside = ignore::WalkBuilder::new(&target)
            .standard_filters(false)
            .build()
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        let mut names = inside.filter_map(|entry| {
            Some(entry.path().strip_prefix(folder).ok()?.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
        });
        if let Some(other) = names.find(|name| !baseline.0.contains_key(name)) {
            return Err(format!("is to become a file, but holds {other}"));
        }
    }
    match Entry::read(&target, io::sink()) {
        Ok(None) if !baseline.has_folder(path) && !result.has_folder(path) => Err("is not a file".to_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map_err(|error| format!("cannot be read: {error}")),
    }
}

/// Everything is written beside the folder's files first, so that what remains is renames, each of which can be undone.
fn write_all(
    folder: &Path,
    due: &[Difference<'_>],
    content: &dyn Fn(Digest) -> Stored<Vec<u8>>,
) -> Result<(), StoreError> {
    let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(folder).at(folder)?;
    let staged = |kind: &str, index: usize| staging.path().join(format!("{kind}-{index}"));
    for (index, Difference { path, old, new }) in due.iter().enumerate() {
        let Some(new) = new else { continue };
        let content = content(new.sha256)?;
        let file = staged("new", index);
        let write = || {
            if new.mode == Mode::Symlink {
                return platform::symlink(&String::from_utf8_lossy(&content), &file);
            }
            let mut handle = std::fs::File::create(&file)?;
            io::Write::write_all(&mut handle, &content).and_then(|()| handle.sync_data())?;
            platform::adopt_owner(&file, &folder.join(path));
            if old.is_some_and(|old| old.mode != Mode::Symlink) {
                handle.set_permissions(folder.join(path).metadata()?.permissions())?;
            }
            platform::set_executable(&file, new.mode == Mode::Executable)
        };
        write().at(&folder.join(path))?;
    }

    let mut undo = Vec::new();
    let (removals, writes): (Vec<_>, Vec<_>) =
        due.iter().enumerate().partition(|(_, difference)| difference.new.is_none());
    let done = removals.into_iter().chain(writes).try_for_each(|(index, difference)| {
        swap_in(folder, difference, &staged("old", index), &staged("new", index), &mut undo)
            .at(&folder.join(difference.path))
    });
    if done.is_err() && undo.into_iter().rev().map(take_back).fold(false, |failed, undone| failed | undone.is_err()) {
        let message =
            "the patch failed half way and could not all be taken back; the old files are in this folder".to_owned();
        return Err(StoreError::Io { path: staging.keep(), message, remedy: None });
    }
    done
}

fn swap_in(
    folder: &Path,
    difference: &Difference<'_>,
    backup: &Path,
    new: &Path,
    undo: &mut Vec<Undo>,
) -> io::Result<()> {
    let target = folder.join(difference.path);
    let parents = || target.ancestors().skip(1).take_while(|parent| *parent != folder);
    let restore = Undo::Restore { backup: backup.to_owned(), target: target.clone() };
    if difference.new.is_none() {
        std::fs::rename(&target, backup)?;
        undo.push(restore);
        // As git does, and so that a file can take an emptied folder's name.
        parents().take_while(|parent| std::fs::remove_dir(parent).is_ok()).for_each(drop);
        return Ok(());
    }
    if difference.old.is_some() {
        // With a second link as the backup, the file is never absent. Not every file system has them.
        std::fs::hard_link(&target, backup).or_else(|_| std::fs::rename(&target, backup))?;
        undo.push(restore);
        return std::fs::rename(new, &target);
    }
    for parent in parents().collect::<Vec<_>>().into_iter().rev() {
        // Checked again here: where case is ignored, a symlink that was just written can answer to another name.
        if !parent.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            std::fs::create_dir(parent)?;
            if let Some(outer) = parent.parent() {
                platform::adopt_owner(parent, outer);
            }
            undo.push(Undo::RemoveFolder(parent.to_owned()));
        }
    }
    std::fs::rename(new, &target).map(|()| undo.push(Undo::RemoveFile(target)))
}

fn take_back(undo: Undo) -> io::Result<()> {
    match undo {
        Undo::Restore { backup, target } => target
            .parent()
            .into_iter()
            .try_for_each(std::fs::create_dir_all)
            .and_then(|()| std::fs::rename(backup, &target)),
        Undo::RemoveFile(file) => std::fs::remove_file(file),
        Undo::RemoveFolder(folder) => std::fs::remove_dir(folder),
    }
}
