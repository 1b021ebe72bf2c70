//! Atlas's side of a supervisor.

use std::ffi::OsStr;
use std::io::{self, BufRead, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, DuplexStream};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinSet;

use crate::supervisor::{Input, READY, arguments};
use crate::system::{detach, own_program};

/// How long a supervisor may take to clear up.
const GRACE: Duration = Duration::from_secs(2);
const COMPLAINT_BYTES_MAX: u64 = 4096;

/// `program` under a supervisor. The arguments, variables and folder that are then set on it are the program's.
pub fn command(program: impl AsRef<OsStr>, input: &Input) -> io::Result<Command> {
    let mut command = Command::new(own_program()?);
    command.args(arguments(input, None, None)).arg(program);
    Ok(command)
}

/// Out of reach of Ctrl-C, which is for Atlas to act on.
fn with_pipes(command: &mut Command) -> &mut Command {
    detach(command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())
}

/// A running child. Dropping this ends it, and all that it started.
pub struct Supervised {
    supervisor: Child,
    lifeline: Option<ChildStdin>,
    /// Holds the lifeline once `input` has been called.
    feeder: JoinSet<io::Result<u64>>,
}

pub struct Pipes {
    pub stdout: BufReader<ChildStdout>,
    pub stderr: ChildStderr,
}

impl Supervised {
    /// `command` runs a supervisor: it comes from [`command`], or puts [`arguments`] inside a sandbox.
    pub async fn spawn(mut command: Command) -> io::Result<(Self, Pipes)> {
        with_pipes(&mut command);
        let mut supervisor = tokio::process::Command::from(command).spawn()?;
        let (stdout, mut stderr) =
            supervisor.stdout.take().zip(supervisor.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let child = Self { lifeline: supervisor.stdin.take(), supervisor, feeder: JoinSet::new() };
        let mut stdout = BufReader::new(stdout);
        let mut greeting = Vec::new();
        stdout.read_until(b'\n', &mut greeting).await?;
        if greeting != READY {
            let mut complaint = Vec::new();
            let _ =
                tokio::time::timeout(GRACE, (&mut stderr).take(COMPLAINT_BYTES_MAX).read_to_end(&mut complaint)).await;
            return Err(io::Error::other(String::from_utf8_lossy(&complaint).trim().to_owned()));
        }
        Ok((child, Pipes { stdout, stderr }))
    }

    /// The input of a child with [`Input::Lifeline`]. Whoever holds it cannot keep the child alive.
    pub fn input(&mut self) -> DuplexStream {
        let (given, mut written) = tokio::io::duplex(64 * 1024);
        if let Some(mut lifeline) = self.lifeline.take() {
            self.feeder.spawn(async move { tokio::io::copy(&mut written, &mut lifeline).await });
        }
        given
    }

    /// Resolves when the child has ended by itself, and all that it started is dead.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.supervisor.wait().await
    }

    /// Returns once the child and all that it started are dead.
    pub async fn stop(mut self) {
        self.lifeline = None;
        self.feeder.abort_all();
        if tokio::time::timeout(GRACE, self.supervisor.wait()).await.is_err() {
            let _ = self.supervisor.kill().await;
        }
    }
}

/// As [`Supervised`], for an owner that exchanges lines with its child and blocks meanwhile.
pub struct BlockingSupervised {
    supervisor: std::process::Child,
    stdout: io::BufReader<std::process::ChildStdout>,
}

impl BlockingSupervised {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let mut supervisor = with_pipes(&mut command).stderr(Stdio::null()).spawn()?;
        let stdout = io::BufReader::new(supervisor.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let mut child = Self { supervisor, stdout };
        child.read_line().map(|_greeting| child)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.supervisor.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes)
    }

    /// Ends the child, if it has not ended.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.supervisor.wait().ok()?.code()
    }

    /// An error if the child has ended.
    pub fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stdout.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(io::Error::other(self.supervisor.wait()?.to_string())) }
    }
}

impl Drop for BlockingSupervised {
    fn drop(&mut self) {
        // Waiting closes the lifeline first.
        let _ = self.supervisor.wait();
    }
}
