//! Where a commit waits for the disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// Each sync may wait for a slow disk, but needs next to no memory.
const THREADS_MAX: usize = 64;
const QUICK: Duration = Duration::from_millis(2);

static WAS_LAST_QUICK: AtomicBool = AtomicBool::new(false);
static IN_PLACE: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Company {
    /// A few lines, of a run that has nothing else to do meanwhile.
    Alone,
    /// Other steps may add to the next commit while this one is made.
    Shared,
}

/// Going to another thread and back takes a third as long as a quick sync, so a lone one is made in place.
/// Only one at a time is, and none after a slow one, so that a slow disk does not stall other runs.
pub(super) fn start(company: Company, work: Box<dyn FnOnce() + Send>) {
    if company == Company::Shared {
        return on_own_thread(work);
    }
    let timed = || {
        let began = Instant::now();
        work();
        WAS_LAST_QUICK.store(began.elapsed() < QUICK, Ordering::Relaxed);
    };
    match IN_PLACE.try_lock() {
        Ok(_only_one) if WAS_LAST_QUICK.load(Ordering::Relaxed) => timed(),
        _ => on_own_thread(timed),
    }
}

/// Syncs have threads of their own, so that a commit never waits behind copies of workspaces.
fn on_own_thread(work: impl FnOnce() + Send + 'static) {
    static THREADS: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_current_thread().max_blocking_threads(THREADS_MAX).thread_name("sync").build());
    match &*THREADS {
        Ok(threads) => drop(threads.spawn_blocking(work)),
        Err(_) => work(),
    }
}
