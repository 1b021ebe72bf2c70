//! Gathering a process's output until it ends or must.

use std::process::Command;
use std::time::Duration;

use atlas_core::step::task::ProcessExit;
use atlas_core::text::MIB;
use atlas_process::{NOT_STARTED, STARVED, Supervised, is_exhaustion};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::timer::TimeLimit;

const OUTPUT_BYTES_MAX: usize = 16 * MIB;
/// How long a program that has given its result may take to exit, and its pipes to close.
const GRACE: Duration = Duration::from_secs(2);

pub struct Finished {
    pub exit: ProcessExit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub duration_ms: u64,
}

/// Returns once the program and all that it started are dead. `is_last` is shown each line of its output.
pub async fn run(
    command: Command,
    limit: &TimeLimit,
    stop: &CancellationToken,
    mut is_last: impl FnMut(&[u8]) -> bool,
) -> Finished {
    let began = Instant::now();
    let not_started = |exit, reason: &str| Finished { exit, stdout: Vec::new(), stderr: reason.into(), duration_ms: 0 };
    let (mut child, pipes) = match stop.run_until_cancelled(Supervised::spawn(command)).await {
        Some(Ok(started)) => started,
        Some(Err(error)) if is_exhaustion(&error) => {
            return not_started(ProcessExit::Unstartable(error.to_string()), "");
        }
        Some(Err(error)) => return not_started(ProcessExit::NotStarted, &error.to_string()),
        None => return not_started(ProcessExit::Stopped, ""),
    };
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let [flooded, answered, dead] = [(); 3].map(|()| CancellationToken::new());
    let on_line = |line: &[u8]| {
        if is_last(line) {
            answered.cancel();
        }
    };
    let read = async {
        let both = async {
            tokio::join!(
                gather(pipes.stdout, &mut stdout, &flooded, on_line),
                gather(pipes.stderr, &mut stderr, &flooded, |_| {})
            )
        };
        // Where orphans cannot be found, one may keep a pipe open.
        tokio::select! {
            _ = both => {}
            () = after(&dead) => {}
        }
    };
    let watch = async {
        let exit = tokio::select! {
            biased;
            status = child.wait() => ProcessExit::Code(status.ok().and_then(|status| status.code()).unwrap_or(137)),
            () = stop.cancelled() => ProcessExit::Stopped,
            () = flooded.cancelled() => ProcessExit::Flooded,
            () = after(&answered) => ProcessExit::HungAfterResult,
            () = limit.run_out() => if answered.is_cancelled() { ProcessExit::HungAfterResult } else { ProcessExit::TimedOut },
        };
        child.stop().await;
        dead.cancel();
        exit
    };
    let ((), exit) = tokio::join!(read, watch);
    let complaint = || String::from_utf8_lossy(&stderr).trim().to_owned();
    let exit = match exit {
        ProcessExit::Code(_) if stdout == NOT_STARTED => return not_started(ProcessExit::NotStarted, &complaint()),
        ProcessExit::Code(_) if stdout == STARVED => return not_started(ProcessExit::Unstartable(complaint()), ""),
        ProcessExit::Code(_) if flooded.is_cancelled() => ProcessExit::Flooded,
        exit => exit,
    };
    Finished { exit, stdout, stderr, duration_ms: began.elapsed().as_millis() as u64 }
}

async fn after(event: &CancellationToken) {
    event.cancelled().await;
    tokio::time::sleep(GRACE).await;
}

async fn gather(
    pipe: impl AsyncRead + Unpin,
    all: &mut Vec<u8>,
    flooded: &CancellationToken,
    mut on_line: impl FnMut(&[u8]),
) {
    let mut pipe = BufReader::new(pipe).take(OUTPUT_BYTES_MAX as u64 + 1);
    while let Ok(count @ 1..) = pipe.read_until(b'\n', all).await {
        on_line(&all[all.len() - count..]);
    }
    if all.len() > OUTPUT_BYTES_MAX {
        flooded.cancel();
    }
}
