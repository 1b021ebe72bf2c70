//! The process between Atlas and a child.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc;

use crate::children;
use crate::limits::{self, Limits};
use crate::system::{detach, is_exhaustion};

/// The hidden command that runs a supervisor.
pub const SUPERVISE: &str = "supervise";
/// The first line of its output. Without it, the supervisor itself, or the sandbox round it, did not start.
pub(crate) const READY: &[u8] = b"\0ready\n";
/// All of the output if the child could not be started. Standard error says why.
pub const NOT_STARTED: &[u8] = b"\0not started\n";
/// As `NOT_STARTED`, if that was for want of files, processes or memory.
pub const STARVED: &[u8] = b"\0starved\n";

/// The child's standard input.
#[derive(Clone, Debug, Default)]
pub enum Input {
    #[default]
    Nothing,
    File(PathBuf),
    /// Whatever the owner writes to the lifeline.
    Lifeline,
}

/// What follows Atlas's own path, up to the child's. Connections to the loopback port of `relay` go to its socket.
pub fn arguments(input: &Input, relay: Option<(u16, &Path)>, limits: Option<Limits>) -> Vec<OsString> {
    let mut arguments = vec![SUPERVISE.into()];
    match input {
        Input::Nothing => {}
        Input::File(file) => arguments.extend(["--input".into(), file.into()]),
        Input::Lifeline => arguments.push("--pass-input".into()),
    }
    if let Some((port, socket)) = relay {
        arguments.extend(["--relay-port".into(), port.to_string().into(), "--relay".into(), socket.into()]);
    }
    if let Some(Limits { memory_mib, processes }) = limits {
        arguments.extend(["--limits".into(), memory_mib.to_string().into(), processes.to_string().into()]);
    }
    arguments.push("--".into());
    arguments
}

/// Runs the child until it or the lifeline ends, and then kills all that it started.
pub fn supervise(argv: &[OsString], input: &Input, relay: Option<(u16, &Path)>, limits: Option<Limits>) -> ! {
    say(READY);
    limits.into_iter().for_each(limits::enforce);
    let mut child = start(argv, input, relay).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{}: {error}", argv.first().cloned().unwrap_or_default().display());
        say(if is_exhaustion(&error) { STARVED } else { NOT_STARTED });
        std::process::exit(127)
    });
    let id = child.id();
    let child_input = child.stdin.take();
    std::thread::spawn(move || {
        read_lifeline(child_input);
        children::kill_all(id);
        std::process::exit(137)
    });
    let code = children::wait(child);
    children::kill_all(id);
    std::process::exit(code)
}

fn say(line: &[u8]) {
    let _ = io::stdout().write_all(line).and_then(|()| io::stdout().flush());
}

fn start(argv: &[OsString], input: &Input, relay: Option<(u16, &Path)>) -> io::Result<Child> {
    let (program, arguments) = argv.split_first().ok_or_else(|| io::Error::other("there is no program"))?;
    children::prepare(relay)?;
    let input = match input {
        Input::Nothing => Stdio::null(),
        Input::File(file) => File::open(file)?.into(),
        Input::Lifeline => Stdio::piped(),
    };
    detach(children::command(program, arguments).stdin(input)).spawn()
}

/// Returns when the lifeline closes. Another thread does the writing, so a child that has stopped reading cannot hide that.
fn read_lifeline(child_input: Option<ChildStdin>) {
    let (sender, pieces) = mpsc::channel::<Vec<u8>>();
    if let Some(mut child_input) = child_input {
        std::thread::spawn(move || pieces.iter().try_for_each(|piece| child_input.write_all(&piece)));
    }
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        let _ = sender.send(buffer[..count].to_vec());
    }
}
