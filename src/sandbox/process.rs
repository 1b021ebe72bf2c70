//! Gathering a process's output on disk until it ends or must.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use atlas_core::step::lossy_text;
use atlas_core::step::task::ProcessExit;
use atlas_core::text::MIB;
use atlas_process::{NOT_STARTED, STARVED, Supervised, is_exhaustion};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::blocking::locked;
use crate::store::{ARRAY_BYTES_MAX, AtPath, Stored};
use crate::timer::TimeLimit;

const PIECE_BYTES: usize = 64 * 1024;
/// A line that someone listens for is held whole.
const LINE_BYTES_MAX: usize = 16 * MIB;
const COMPLAINT_BYTES_MAX: u64 = 4096;
/// How long a program that has given its result may take to exit, and its pipes to close.
const GRACE: Duration = Duration::from_secs(2);

pub struct Finished {
    pub exit: ProcessExit,
    pub stdout: Printed,
    pub stderr: Printed,
    /// Why it did not start.
    pub complaint: Option<String>,
    pub duration_ms: u64,
}

/// One stream, in a file that the process cannot reach.
pub struct Printed {
    file: PathBuf,
    pub bytes: u64,
}

impl Printed {
    pub fn read(&self) -> Stored<Vec<u8>> {
        if self.bytes == 0 { Ok(Vec::new()) } else { std::fs::read(&self.file).at(&self.file) }
    }

    /// Empty if it cannot be read.
    pub fn end(&self, bytes_max: u64) -> String {
        let mut end = Vec::new();
        let _ = File::open(&self.file).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.bytes.saturating_sub(bytes_max)))?;
            file.read_to_end(&mut end)
        });
        lossy_text(end)
    }

    fn is(&self, words: &[u8]) -> bool {
        self.bytes == words.len() as u64 && self.read().is_ok_and(|all| all == words)
    }
}

impl Finished {
    /// Hold this while reading its streams, so that only one long output is in memory at a time. This blocks.
    pub fn turn_to_read(&self) -> Option<MutexGuard<'static, ()>> {
        static READING: Mutex<()> = Mutex::new(());
        (self.stdout.bytes + self.stderr.bytes > MIB as u64).then(|| locked(&READING))
    }

    /// The end of its errors, or else of its output.
    pub fn last_words(&self) -> String {
        let ends = [&self.stderr, &self.stdout].into_iter().map(|stream| stream.end(COMPLAINT_BYTES_MAX));
        let mut words = self.complaint.clone().into_iter().chain(ends).map(|words| words.trim().to_owned());
        words.find(|words| !words.is_empty()).unwrap_or_default()
    }
}

/// Is shown each line of the output, and says if that was the result.
pub type Listener<'a> = &'a mut (dyn FnMut(&[u8]) -> bool + Send);

/// Returns once the program and all that it started are dead. Its streams are kept in `scratch`.
pub async fn run(
    command: Command,
    scratch: &Path,
    limit: &TimeLimit,
    stop: &CancellationToken,
    listener: Option<Listener<'_>>,
) -> Finished {
    let began = Instant::now();
    let printed = |name| Printed { file: scratch.join(name), bytes: 0 };
    let unstarted = |exit, complaint| Finished {
        exit,
        stdout: printed("none"),
        stderr: printed("none"),
        complaint,
        duration_ms: 0,
    };
    let [mut stdout, mut stderr] = ["stdout", "stderr"].map(printed);
    // Before it starts, so that a want of open files cannot cost what it has done.
    let (stdout_file, stderr_file) = match (File::create(&stdout.file), File::create(&stderr.file)) {
        (Ok(stdout_file), Ok(stderr_file)) => (stdout_file, stderr_file),
        (Err(error), _) | (_, Err(error)) => return unstarted(ProcessExit::Unstartable(error.to_string()), None),
    };
    let (mut child, pipes) = match stop.run_until_cancelled(Supervised::spawn(command)).await {
        Some(Ok(started)) => started,
        Some(Err(error)) if is_exhaustion(&error) => {
            return unstarted(ProcessExit::Unstartable(error.to_string()), None);
        }
        Some(Err(error)) => return unstarted(ProcessExit::NotStarted, Some(error.to_string())),
        None => return unstarted(ProcessExit::Stopped, None),
    };
    let [overflowed, answered, dead] = [(); 3].map(|()| CancellationToken::new());
    let mut on_line = listener.map(|is_last| {
        |line: &[u8]| {
            if is_last(line) {
                answered.cancel();
            }
        }
    });
    let read = async {
        let on_line = on_line.as_mut().map(|on_line| on_line as OnLine<'_>);
        let ends = tokio::join!(
            gather(pipes.stdout, stdout_file, &mut stdout, &dead, &overflowed, on_line),
            gather(pipes.stderr, stderr_file, &mut stderr, &dead, &overflowed, None)
        );
        ends.0.and(ends.1)
    };
    let watch = async {
        let exit = tokio::select! {
            biased;
            status = child.wait() => ProcessExit::Code(status.ok().and_then(|status| status.code()).unwrap_or(137)),
            () = stop.cancelled() => ProcessExit::Stopped,
            () = overflowed.cancelled() => ProcessExit::Flooded,
            () = after(&answered) => ProcessExit::HungAfterResult,
            () = limit.run_out() => if answered.is_cancelled() { ProcessExit::HungAfterResult } else { ProcessExit::TimedOut },
        };
        child.stop().await;
        dead.cancel();
        exit
    };
    let (written, exit) = tokio::join!(read, watch);
    let complaint = || stderr.end(COMPLAINT_BYTES_MAX).trim().to_owned();
    let exit = match (written, exit) {
        (Err(error), _) => ProcessExit::Starved(format!("its output could not be written: {error}")),
        (_, ProcessExit::Code(_)) if stdout.is(NOT_STARTED) => {
            return unstarted(ProcessExit::NotStarted, Some(complaint()));
        }
        (_, ProcessExit::Code(_)) if stdout.is(STARVED) => {
            return unstarted(ProcessExit::Unstartable(complaint()), None);
        }
        (_, ProcessExit::Code(_)) if overflowed.is_cancelled() => ProcessExit::Flooded,
        (_, exit) => exit,
    };
    Finished { exit, stdout, stderr, complaint: None, duration_ms: began.elapsed().as_millis() as u64 }
}

async fn after(event: &CancellationToken) {
    event.cancelled().await;
    tokio::time::sleep(GRACE).await;
}

type OnLine<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

/// Cancels `overflowed` if no more can be kept.
async fn gather(
    pipe: impl AsyncRead + Unpin,
    file: File,
    printed: &mut Printed,
    dead: &CancellationToken,
    overflowed: &CancellationToken,
    mut on_line: Option<OnLine<'_>>,
) -> io::Result<()> {
    let unless_whole = overflowed.drop_guard_ref();
    let mut pipe = BufReader::with_capacity(PIECE_BYTES, pipe);
    let mut file = BufWriter::with_capacity(PIECE_BYTES, tokio::fs::File::from_std(file));
    // Where orphans cannot be found, one may keep a pipe open.
    let mut given_up = std::pin::pin!(after(dead));
    let is_by_line = on_line.is_some();
    let mut piece = Vec::new();
    loop {
        piece.clear();
        let read = async {
            if is_by_line {
                (&mut pipe).take(LINE_BYTES_MAX as u64).read_until(b'\n', &mut piece).await
            } else {
                (&mut pipe).take(PIECE_BYTES as u64).read_to_end(&mut piece).await
            }
        };
        let has_ended = tokio::select! {
            biased;
            count = read => !matches!(count, Ok(1..)),
            () = &mut given_up => true,
        };
        if printed.bytes + piece.len() as u64 > ARRAY_BYTES_MAX as u64 {
            return file.flush().await;
        }
        file.write_all(&piece).await?;
        printed.bytes += piece.len() as u64;
        if has_ended {
            break;
        }
        if let Some(on_line) = &mut on_line {
            on_line(&piece);
        }
    }
    file.flush().await?;
    unless_whole.disarm();
    Ok(())
}
