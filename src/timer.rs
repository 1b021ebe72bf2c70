//! Time limits that count only the time in which this process could work.
//!
//! A reply that arrives while the machine sleeps is there to be read when it wakes. A plain timer would fire first.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_secs(1);
/// A tick that ends later than this was slept through, and is not counted.
const LATENESS_MAX: Duration = Duration::from_millis(250);

pub async fn sleep_awake(mut left: Duration) {
    if left == Duration::MAX {
        return std::future::pending().await;
    }
    while !left.is_zero() {
        let tick = left.min(TICK);
        let began = Instant::now();
        sleep(tick).await;
        let took = began.elapsed();
        if took < tick + LATENESS_MAX {
            left = left.saturating_sub(took.max(tick));
        }
    }
}

/// `None` if the time ran out.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep_awake(limit) => None,
    }
}
