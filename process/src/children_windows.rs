//! Keeping hold of all that a process starts.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Child;

pub fn prepare(_relay: Option<(u16, &std::path::Path)>) -> std::io::Result<()> {
    crate::windows::own_all_descendants()
}

/// Windows itself would find `npm.exe`, and not `npm.cmd`.
pub fn locate(program: &OsStr) -> PathBuf {
    // An editor may start Atlas without PATHEXT, which lists the endings to try.
    let batch_file = Path::new(program).with_added_extension("cmd");
    which::which(program).or_else(|_| which::which(batch_file)).unwrap_or_else(|_| program.into())
}

pub fn wait(mut child: Child) -> i32 {
    child.wait().ok().and_then(|status| status.code()).unwrap_or(1)
}

/// This process is about to exit, and that ends them.
pub fn kill_all(_leader: u32) {}
