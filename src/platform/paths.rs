//! Paths as people type them, and what each system allows of them.

use std::io;
use std::path::{Component, Path, PathBuf};

pub const CLOSE_THE_FILE: &str = "Close the program that has the file open, such as Excel, then try again.";
pub const MEND_THE_NAME: &str = r#"On Windows a name cannot hold any of `<>:"|?*`. If you put a folder in quotes, leave out its last `\`, which escapes the closing quote."#;

pub trait RealPath {
    /// With no symlink in it. On Windows it does not start with `\\?\`, which many programs refuse, unless it must.
    fn real_path(&self) -> io::Result<PathBuf>;

    /// One spelling for all the ways to name a place. As much of the path as exists is made real.
    fn real_as_far_as_it_exists(&self) -> PathBuf;
}

impl RealPath for Path {
    fn real_path(&self) -> io::Result<PathBuf> {
        dunce::canonicalize(self)
    }

    fn real_as_far_as_it_exists(&self) -> PathBuf {
        let resolve = |start: &Path| {
            let rest = self.strip_prefix(start).ok()?;
            Some(start.real_path().ok()?.components().chain(rest.components()).collect())
        };
        self.ancestors().find_map(resolve).unwrap_or_else(|| self.to_owned())
    }
}

/// Windows leaves the quotes in `set NAME="C:\a b"`, and passes the argument `"C:\a b\"` as `C:\a b"`. No name there can hold one.
pub fn without_stray_quotes(path: &Path) -> PathBuf {
    let Some(unclosed) = path.to_str().filter(|_| cfg!(windows)).and_then(|text| text.strip_suffix('"')) else {
        return path.to_owned();
    };
    match unclosed.strip_prefix('"') {
        Some(quoted) => quoted.into(),
        None => format!("{unclosed}\\").into(),
    }
}

/// Windows would refuse such a name or, with `:`, write a hidden part of another file.
pub fn has_forbidden_name(path: &Path) -> bool {
    const FORBIDDEN: [char; 7] = ['<', '>', ':', '"', '|', '?', '*'];
    let is_forbidden = |part| matches!(part, Component::Normal(name) if name.to_string_lossy().contains(FORBIDDEN));
    cfg!(windows) && path.components().any(is_forbidden)
}

/// Whether Windows refused a file because another program has it open.
pub fn is_in_use(error: &io::Error) -> bool {
    const SHARING_VIOLATION: i32 = 32;
    const LOCK_VIOLATION: i32 = 33;
    cfg!(windows) && matches!(error.raw_os_error(), Some(SHARING_VIOLATION | LOCK_VIOLATION))
}

/// Windows cannot replace a file that another program holds so.
pub fn is_held_open(file: &Path) -> bool {
    cfg!(windows) && std::fs::File::options().write(true).open(file).is_err_and(|error| is_in_use(&error))
}

/// What to do about an error whose own words do not say.
pub fn remedy(error: &io::Error) -> Option<&'static str> {
    let is_misnamed = cfg!(windows) && error.kind() == io::ErrorKind::InvalidFilename;
    is_in_use(error).then_some(CLOSE_THE_FILE).or(is_misnamed.then_some(MEND_THE_NAME))
}

/// Windows hides a file or folder by an attribute, where other systems do by a dot.
#[cfg(windows)]
pub fn is_marked_hidden(path: &Path) -> bool {
    use std::os::windows::fs::MetadataExt;
    const HIDDEN: u32 = 2;
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_attributes() & HIDDEN != 0)
}

#[cfg(not(windows))]
pub fn is_marked_hidden(_path: &Path) -> bool {
    false
}
