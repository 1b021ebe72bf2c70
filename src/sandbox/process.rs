//! Atlas's side of the supervisor: gathering a process's output until it ends or must.

use std::process::{Command, Stdio};
use std::time::Duration;

use atlas_core::text::MIB;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::supervisor::{NOT_STARTED, READY};

const OUTPUT_BYTES_MAX: usize = 16 * MIB;
/// How long a program that has given its result may take to exit, and a supervisor to clear up.
const GRACE: Duration = Duration::from_secs(2);

pub struct Exit {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Code(i32),
    /// Its last line came, and it did not exit.
    HungAfterResult,
    TimedOut,
    Stopped,
    /// It printed more than 16 MiB on one stream.
    Flooded,
    /// The program or the sandbox; `stderr` says why.
    NotStarted,
}

/// Returns once the program and all that it started are dead. `is_last` is shown each line of its output.
pub async fn run(
    mut command: Command,
    limit: Duration,
    stop: &CancellationToken,
    mut is_last: impl FnMut(&[u8]) -> bool,
) -> Exit {
    // Out of reach of Ctrl-C, which is for Atlas to act on.
    crate::platform::detach(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match tokio::process::Command::from(command).spawn() {
        Ok(child) => child,
        Err(error) => return Exit { end: End::NotStarted, stdout: Vec::new(), stderr: error.to_string().into_bytes() },
    };
    let (lifeline, pipes) = (child.stdin.take(), (child.stdout.take(), child.stderr.take()));
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let [flooded, answered, dead] = [(); 3].map(|()| CancellationToken::new());
    let on_line = |line: &[u8]| {
        if is_last(line) {
            answered.cancel();
        }
    };
    let read = async {
        let both = async {
            tokio::join!(
                gather(pipes.0, &mut stdout, &flooded, on_line),
                gather(pipes.1, &mut stderr, &flooded, |_| {})
            )
        };
        // Where orphans cannot be found, one may keep a pipe open.
        tokio::select! {
            _ = both => {}
            () = after(&dead) => {}
        }
    };
    let watch = async {
        let end = tokio::select! {
            biased;
            status = child.wait() => End::Code(status.ok().and_then(|status| status.code()).unwrap_or(137)),
            () = stop.cancelled() => End::Stopped,
            () = flooded.cancelled() => End::Flooded,
            () = after(&answered) => End::HungAfterResult,
            () = tokio::time::sleep(limit) => if answered.is_cancelled() { End::HungAfterResult } else { End::TimedOut },
        };
        drop(lifeline);
        if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
        dead.cancel();
        end
    };
    let ((), end) = tokio::join!(read, watch);
    let output = stdout.strip_prefix(READY);
    let end = match end {
        End::Code(_) if output.is_none_or(|output| output == NOT_STARTED) => End::NotStarted,
        End::Code(_) if flooded.is_cancelled() => End::Flooded,
        end => end,
    };
    Exit { end, stdout: output.filter(|_| end != End::NotStarted).unwrap_or_default().to_vec(), stderr }
}

async fn after(event: &CancellationToken) {
    event.cancelled().await;
    tokio::time::sleep(GRACE).await;
}

async fn gather(
    pipe: Option<impl AsyncRead + Unpin>,
    all: &mut Vec<u8>,
    flooded: &CancellationToken,
    mut on_line: impl FnMut(&[u8]),
) {
    let Some(pipe) = pipe else { return };
    let mut pipe = BufReader::new(pipe).take(OUTPUT_BYTES_MAX as u64 + 1);
    while let Ok(count @ 1..) = pipe.read_until(b'\n', all).await {
        on_line(&all[all.len() - count..]);
    }
    if all.len() > OUTPUT_BYTES_MAX {
        flooded.cancel();
    }
}
