//! QuickJS with no files, network, clock or randomness, and with limits. It runs in a process of its own, so whatever a
//! script does to it, the server carries on.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use atlas_core::text::MIB;
use rquickjs::Runtime;
use rquickjs::context::intrinsic;

/// For a built-in function that never looks at the deadline.
const GRACE: Duration = Duration::from_secs(1);
const STACK_BYTES_MAX: usize = 2 * MIB;

/// No `Date`, `performance` or `WeakRef`: each would let two runs of a script differ.
pub type Language = (
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// A reading of `cpu_time`. It is set while the script is running.
#[derive(Clone, Default)]
pub struct Deadline(Arc<Mutex<Option<Duration>>>);

pub fn cpu_time() -> Duration {
    cpu_time::ProcessTime::now().as_duration()
}

impl Deadline {
    pub fn set(&self, to: Option<Duration>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = to;
    }

    pub fn is_past_by(&self, margin: Duration) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| cpu_time() > at + margin)
    }
}

pub fn runtime(memory_bytes_max: usize, deadline: &Deadline) -> io::Result<Runtime> {
    let runtime = Runtime::new().map_err(io::Error::other)?;
    runtime.set_memory_limit(memory_bytes_max);
    runtime.set_max_stack_size(STACK_BYTES_MAX);
    let watched = deadline.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || watched.is_past_by(Duration::ZERO))));
    Ok(runtime)
}

/// Runs `serve` until it ends. If it is stuck past its deadline, this says `last_words` for it, and the process should end.
pub fn watch(serve: fn(&Deadline) -> io::Result<()>, last_words: &str) -> io::Result<()> {
    let deadline = Deadline::default();
    let own = deadline.clone();
    let (sender, ended) = mpsc::channel();
    std::thread::Builder::new().stack_size(8 * STACK_BYTES_MAX).spawn(move || sender.send(serve(&own)))?;
    loop {
        match ended.recv_timeout(GRACE / 4) {
            Err(RecvTimeoutError::Timeout) if !deadline.is_past_by(GRACE) => {}
            Err(RecvTimeoutError::Timeout) => return say(last_words),
            ended => return ended.map_err(io::Error::other)?,
        }
    }
}

pub fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
}
