//! Running the CLI so that it never outlives its call.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use atlas_process::{NOT_STARTED, Pipes, STARVED, Supervised};
use atlas_provider_sdk::REPLY_BYTES_MAX;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

/// It saves its own state after its result, and has been known to hang there.
const EXIT_WAIT: Duration = Duration::from_secs(2);
const STDERR_BYTES_KEPT: u64 = 4096;
/// JSON can spell one byte as six. A longer line arrives in pieces, none of which parses.
const LINE_BYTES_MAX: u64 = 7 * REPLY_BYTES_MAX as u64;

pub(crate) struct Exit {
    /// `None` if it had to be killed.
    pub status: Option<ExitStatus>,
    pub stderr: String,
}

/// Shows each line of output to `is_last` until it says so, or the output ends.
pub(crate) async fn run(command: Command, mut is_last: impl FnMut(&[u8]) -> bool) -> io::Result<Exit> {
    let (mut child, Pipes { mut stdout, mut stderr }) = Supervised::spawn(command).await?;
    let mut line = Vec::new();
    let mut complaints = Vec::new();
    let mut listen = Box::pin(async {
        let _ = (&mut stderr).take(STDERR_BYTES_KEPT).read_to_end(&mut complaints).await;
        let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
    });
    let mut read = Box::pin(async {
        while (&mut stdout).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0)
            && ![NOT_STARTED, STARVED].contains(&&line[..])
            && !is_last(&line)
        {
            line.clear();
        }
        tokio::time::timeout(EXIT_WAIT, child.wait()).await.ok().and_then(Result::ok)
    });
    let status = tokio::select! {
        status = &mut read => {
            let _ = tokio::time::timeout(Duration::from_millis(100), &mut listen).await;
            status
        }
        () = &mut listen => (&mut read).await,
    };
    drop((listen, read));
    let stderr = String::from_utf8_lossy(&complaints).trim().to_owned();
    if [NOT_STARTED, STARVED].contains(&&line[..]) {
        Err(io::Error::other(stderr))
    } else {
        Ok(Exit { status, stderr })
    }
}
