//! The engine's end of one interpreter process. Everything here blocks.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use atlas_core::run::FailedCode;
use atlas_core::text::{MIB, clip};
use serde::Serialize;

use super::Fault;
use super::interpreter::{INTERPRET, MEMORY_BYTES_MAX, STRETCH_MAX, TIME_MAX};
use super::protocol::{End, Stretch, Told};
use crate::platform;

const MESSAGE_CHARS_MAX: usize = 1000;

pub struct Session {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Session {
    pub fn open(function: &str) -> io::Result<Self> {
        let mut command = Command::new(platform::own_program()?);
        // Detached, so that Ctrl-C interrupts the run and does not look like the script's own death.
        let mut child = platform::detach(command.arg(INTERPRET))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let replies = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let mut session = Self { child, replies };
        session.send(&function).map(|()| session)
    }

    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }

    /// The outer error is the machine's, such as a process that was killed. The inner one is the script's.
    pub fn tell(&mut self, told: &Told) -> io::Result<Result<Stretch, Fault>> {
        let mut line = String::new();
        self.send(told)?;
        self.replies.read_line(&mut line)?;
        if !line.ends_with('\n') {
            return Err(io::Error::other(format!("the script's interpreter stopped: {}", self.child.wait()?)));
        }
        let unreadable = |error| {
            Fault::new(FailedCode::ScriptError, format!("the script passed on a value that Atlas cannot read: {error}"))
        };
        Ok(serde_json::from_str(&line).map_err(unreadable))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl End {
    pub fn result(self, is_past_end: bool) -> Result<String, Fault> {
        let out_of_memory =
            || (FailedCode::ScriptMemoryLimit, format!("the script needs more than {} MiB", MEMORY_BYTES_MAX / MIB));
        let (code, reason) = match self {
            Self::Finished { text } => return Ok(text),
            Self::Blocked { reason } => (FailedCode::Blocked, reason),
            Self::OutOfTime => (
                FailedCode::ScriptTimeLimit,
                format!(
                    "the script computed for {} s without waiting for a call, or {} s in all",
                    STRETCH_MAX.as_secs(),
                    TIME_MAX.as_secs()
                ),
            ),
            Self::OutOfMemory => out_of_memory(),
            // `null` is what QuickJS throws when it has no room for an error.
            Self::Threw { message, .. } if message == "null" || message.starts_with("InternalError: out of memory") => {
                out_of_memory()
            }
            Self::Threw { message, .. } if message.starts_with("SyntaxError: unsupported keyword: export") => (
                FailedCode::ScriptError,
                "only `export const meta = {...}` can be exported, as the first statement".to_owned(),
            ),
            // The bracket is the one that closes the function round the script.
            Self::Threw { message, .. } if is_past_end && message.starts_with("SyntaxError") => {
                (FailedCode::ScriptError, "the script ends with a bracket, quote or comment still open".to_owned())
            }
            Self::Threw { message, .. } => (FailedCode::ScriptError, message),
        };
        Err(Fault {
            is_certain: reason.starts_with("ReferenceError"),
            ..Fault::new(code, clip(&reason, MESSAGE_CHARS_MAX))
        })
    }
}
