//! What differs between operating systems in starting a process.

use std::io;
use std::process::Command;

/// Keeps a child out of reach of signals that are meant for this process's group or console.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    {
        const DETACHED_PROCESS: u32 = 0x8;
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        std::os::windows::process::CommandExt::creation_flags(command, DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
    }
    command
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
