//! What differs between operating systems in starting a process.

use std::io;
#[cfg(windows)]
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};

#[cfg(windows)]
use windows_sys::Win32::System::Threading::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

/// With a hidden console of its own. With none, each console program that it started would open a window.
#[cfg(windows)]
const DETACHED: u32 = CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP;

/// Keeps a child out of reach of signals that are meant for this process's group or console.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    command.creation_flags(DETACHED);
    command
}

/// Starts a detached process that is to outlive this one. An editor on Windows ends its servers by their job, so this
/// leaves the job where that is allowed.
pub fn spawn_free(command: &mut Command) -> io::Result<Child> {
    #[cfg(windows)]
    if let Ok(child) = command.creation_flags(DETACHED | CREATE_BREAKAWAY_FROM_JOB).spawn() {
        return Ok(child);
    }
    detach(command).spawn()
}

/// On Windows every child would get this process's own streams besides those that it is given, and whoever reads them
/// would wait for that child too.
pub fn keep_streams_from_children() {
    #[cfg(windows)]
    crate::windows::keep_streams_from_children();
}

/// This program's file. After an upgrade that is the new one, where Linux would name the old one as deleted.
pub fn own_program() -> io::Result<std::path::PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), Into::into))
}

/// Whether the machine is out of disk space, open files, processes or memory. The same act may work later.
pub fn is_exhaustion(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
    is_out_of_files(error) || matches!(error.kind(), OutOfMemory | QuotaExceeded | StorageFull | WouldBlock)
}

#[cfg(unix)]
pub fn is_out_of_files(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

#[cfg(not(unix))]
pub fn is_out_of_files(_error: &io::Error) -> bool {
    false
}
