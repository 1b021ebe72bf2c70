//! Keeping hold of all that a process starts.

use std::ffi::{OsStr, OsString};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

pub fn prepare(_relay: Option<(u16, &std::path::Path)>) -> std::io::Result<()> {
    crate::windows::own_all_descendants()
}

pub fn command(program: &OsStr, arguments: &[OsString]) -> Command {
    let mut command = Command::new(locate(program));
    let is_cmd = Path::new(program).file_stem().is_some_and(|name| name.eq_ignore_ascii_case("cmd"));
    match arguments {
        // cmd reads its line itself, and would take the usual escape of a quote, `\"`, as it stands.
        [flag, line] if is_cmd && flag.eq_ignore_ascii_case("/c") => {
            let quote = OsStr::new("\"");
            command.arg(flag).raw_arg(OsString::from_iter([quote, line, quote]))
        }
        _ => command.args(arguments),
    };
    command
}

/// Windows itself would find `npm.exe`, and not `npm.cmd`. The current folder comes last, so that nothing in it can stand in for a real program.
fn locate(program: &OsStr) -> PathBuf {
    // An editor may start Atlas without PATHEXT, which lists the endings to try.
    let batch_file = Path::new(program).with_added_extension("cmd");
    let candidates = [program.into(), batch_file, Path::new(".").join(program)];
    candidates.into_iter().find_map(|name| which::which(name).ok()).unwrap_or_else(|| program.into())
}

pub fn wait(mut child: Child) -> i32 {
    child.wait().ok().and_then(|status| status.code()).unwrap_or(1)
}

/// This process is about to exit, and that ends them.
pub fn kill_all(_leader: u32) {}
