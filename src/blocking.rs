//! Keeping disk and CPU work off the async threads.
//!
//! On a runtime with one thread, such as the simulator's, the work is done in place. Another thread would make the
//! order of events a matter of chance.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::task::JoinError;

/// Handing work to another thread and back costs more than reading, hashing and writing this much.
const BRIEF_BYTES_MAX: u64 = 64 * 1024;

fn has_one_thread() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if has_one_thread() {
        return work();
    }
    let (sender, result) = oneshot::channel();
    run_on_pool(Box::new(move || _ = sender.send(work()))).await;
    match result.await {
        Ok(value) => value,
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// It takes a box so that tokio's task code is compiled once, and not for each of the many callers of `blocking`.
async fn run_on_pool(work: Box<dyn FnOnce() + Send>) {
    if let Err(Ok(panic)) = tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

/// As `blocking`, for work that syncs nothing and takes time in proportion to `bytes`.
pub async fn blocking_if_large<T: Send + 'static>(bytes: u64, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= BRIEF_BYTES_MAX { work() } else { blocking(work).await }
}

/// As `blocking_if_large`, for a caller that cannot await.
pub fn in_place<T>(bytes: u64, work: impl FnOnce() -> T) -> T {
    if bytes <= BRIEF_BYTES_MAX || has_one_thread() { work() } else { tokio::task::block_in_place(work) }
}

/// No lock here guards anything that a panic could leave half changed, so a poisoned one is used as it is.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls a blocking method of something shared from async code.
pub trait OffThread<S> {
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&S) -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send;
}

impl<S: Send + Sync + 'static> OffThread<S> for Arc<S> {
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&S) -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        let shared = self.clone();
        blocking(move || work(&shared))
    }
}
