//! Reading the files and folders that a caller names, and nothing that may hold keys.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use atlas_core::text;
use globset::{GlobBuilder, GlobMatcher};

use super::error::WorkspaceError;
use super::scan::Rules;
use crate::config::Home;
use crate::platform::{RealPath, SYSTEM_FOLDERS, is_marked_hidden};

pub const MISNAMED: &str = "its name is not UTF-8";
pub const OTHER_CASE: &str = "does not match the glob's letter case";

pub struct Listed {
    pub files: Vec<String>,
    /// Each path, and why.
    pub skipped: Vec<(String, &'static str)>,
}

/// Keys live in `config/` and in `/proc`, and whatever is attached can be sent to a vendor.
fn real_path(home: &Home, path: &Path) -> io::Result<PathBuf> {
    let real = path.real_path()?;
    let config = home.config_dir();
    let private = SYSTEM_FOLDERS.iter().map(PathBuf::from).chain([config.join(".env"), config]);
    if let Some(folder) = private.filter_map(|folder| folder.real_path().ok()).find(|folder| real.starts_with(folder)) {
        return Err(io::Error::other(format!("{} may hold keys, so nothing in it can be read", folder.display())));
    }
    Ok(real)
}

pub fn read_file(home: &Home, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
    let real = real_path(home, path)?;
    if real.is_file() {
        text::read_limited(File::open(real)?, bytes_max)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

fn matcher(glob: &str, is_any_case: bool) -> io::Result<GlobMatcher> {
    let pattern = glob.trim().replace('\\', "/");
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).case_insensitive(is_any_case).build();
    Ok(glob.map_err(io::Error::other)?.compile_matcher())
}

/// Or it is in a hidden folder within `root`.
fn is_hidden(root: &Path, name: &str) -> bool {
    let mut lineage = Path::new(name).ancestors().filter(|path| path.file_name().is_some());
    name.split('/').any(|part| part.starts_with('.')) || lineage.any(|path| is_marked_hidden(&root.join(path)))
}

/// Hidden files and symlinks are left out, since that is where secrets hide.
pub fn list_folder(home: &Home, path: &Path, glob: Option<&str>) -> io::Result<Listed> {
    let root = real_path(home, path)?;
    let as_system_matches = glob.map(|glob| matcher(glob, cfg!(windows))).transpose()?;
    let in_any_case = glob.map(|glob| matcher(glob, true)).transpose()?;
    let mut rules = Rules::new(&root, home.private_paths());
    rules.is_for_copy = false;
    let listing = rules.list_original().map_err(|fault| match fault {
        WorkspaceError::Refused(failure) => io::Error::other(failure.reason),
        WorkspaceError::Store(error) => io::Error::other(error),
    })?;
    let misnamed = listing.misnamed.into_iter().map(|path| (path, MISNAMED));
    let ignored = listing.ignored.into_iter().map(|path| (path, "ignored"));
    let mut listed = Listed { files: Vec::new(), skipped: misnamed.chain(ignored).collect() };
    for name in listing.files {
        let is_missed = |glob: &Option<GlobMatcher>| glob.as_ref().is_some_and(|glob| !glob.is_match(&name));
        if is_missed(&as_system_matches) {
            let is_near_miss = !is_missed(&in_any_case) && !is_hidden(&root, &name);
            listed.skipped.push((name, if is_near_miss { OTHER_CASE } else { "does not match the glob" }));
        } else if is_hidden(&root, &name) {
            listed.skipped.push((name, "hidden"));
        } else if root.join(&name).is_symlink() {
            listed.skipped.push((name, "a symlink"));
        } else if name.rsplit('/').next().is_some_and(|name| name.starts_with("~$")) {
            listed.skipped.push((name, "Office's lock on an open file"));
        } else {
            listed.files.push(name);
        }
    }
    Ok(listed)
}
