//! Keeping hold of all that a process starts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions};

/// Connections to the port of `relay` are passed on to its socket.
pub fn prepare(relay: Option<(u16, &Path)>) -> io::Result<()> {
    // Orphans become our children, however they detach themselves.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let Some((port, socket)) = relay.map(|(port, socket)| (port, socket.to_owned())) else { return Ok(()) };
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    std::thread::spawn(move || {
        for (mut inside, mut gateway) in
            listener.incoming().filter_map(|inside| inside.ok().zip(UnixStream::connect(&socket).ok()))
        {
            let (Ok(mut requests), Ok(mut upward)) = (inside.try_clone(), gateway.try_clone()) else { continue };
            std::thread::spawn(move || {
                io::copy(&mut requests, &mut upward).map(drop).and(upward.shutdown(Shutdown::Write))
            });
            std::thread::spawn(move || {
                io::copy(&mut gateway, &mut inside).map(drop).and(inside.shutdown(Shutdown::Both))
            });
        }
    });
    Ok(())
}

pub fn command(program: &OsStr, arguments: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

/// Reaps orphans on the way. A signal is reported as a shell does it.
pub fn wait(child: Child) -> i32 {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == Pid::from_child(&child) => {
                return status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1);
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return 137,
        }
    }
}

pub fn kill_all(leader: u32) {
    let pid = |id: i32| Pid::from_raw(id);
    leader
        .try_into()
        .ok()
        .and_then(pid)
        .into_iter()
        .for_each(|group| _ = rustix::process::kill_process_group(group, Signal::KILL));
    // Each child that dies hands us its own, until there are none.
    loop {
        let killed: Vec<Pid> = children()
            .into_iter()
            .filter_map(pid)
            .filter(|child| rustix::process::kill_process(*child, Signal::KILL).is_ok())
            .collect();
        if killed.is_empty() {
            return;
        }
        killed.into_iter().for_each(|child| _ = rustix::process::waitpid(Some(child), WaitOptions::empty()));
    }
}

/// Empty where there is no `/proc`.
fn children() -> Vec<i32> {
    let own = std::process::id().to_string();
    let child = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        (String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(id)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
