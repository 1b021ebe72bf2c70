//! The engine's end of one interpreter process. Everything here blocks.

use std::io;

use atlas_core::run::FailedCode;
use atlas_core::text::{MIB, clip};
use atlas_process::BlockingSupervised;
use serde::Serialize;

use super::fault::ScriptFault;
use super::interpreter::{INTERPRET, MEMORY_BYTES_MAX, STRETCH_MAX, TIME_MAX};
use super::protocol::{Delivery, End, Stretch};

const MESSAGE_CHARS_MAX: usize = 1000;

pub struct Session(BlockingSupervised);

impl Session {
    pub fn open(function: &str) -> io::Result<Self> {
        let mut command = atlas_process::command(atlas_process::own_program()?, &atlas_process::Input::Lifeline)?;
        command.arg(INTERPRET);
        let mut session = Self(BlockingSupervised::spawn(command)?);
        session.send(&function)?;
        Ok(session)
    }

    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// The outer error is the machine's, such as a process that was killed. The inner one is the script's.
    pub fn tell(&mut self, delivery: &Delivery) -> io::Result<Result<Stretch, ScriptFault>> {
        self.send(delivery)?;
        let line = self.0.read_line()?;
        let unreadable = |error| {
            ScriptFault::new(
                FailedCode::ScriptError,
                format!("the script passed on a value that Atlas cannot read: {error}"),
            )
        };
        Ok(serde_json::from_str(&line).map_err(unreadable))
    }
}

impl End {
    pub fn result(self, is_past_end: bool) -> Result<String, ScriptFault> {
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
        let mut fault = ScriptFault::new(code, clip(&reason, MESSAGE_CHARS_MAX));
        fault.is_certain = reason.starts_with("ReferenceError");
        Err(fault)
    }
}
