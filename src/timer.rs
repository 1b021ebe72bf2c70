//! Time limits that count only the time in which this process could work.
//!
//! A reply that arrives while the machine sleeps is there to be read when it wakes. A plain timer would fire first.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::blocking::locked;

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

/// A limit that can be extended while it runs.
#[derive(Clone)]
pub struct TimeLimit(Arc<Mutex<Duration>>);

impl TimeLimit {
    pub fn new(time: Duration) -> Self {
        Self(Arc::new(time.into()))
    }

    pub fn extend(&self, time: Duration) {
        let mut left = locked(&self.0);
        *left = left.saturating_add(time);
    }

    pub async fn run_out(&self) {
        loop {
            let left = std::mem::take(&mut *locked(&self.0));
            if left.is_zero() {
                return;
            }
            sleep_awake(left).await;
        }
    }
}
