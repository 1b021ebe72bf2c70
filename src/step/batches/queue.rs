//! The calls that wait for a model's next batch, and how many of them the vendor will take.

use std::collections::VecDeque;
use std::time::Duration;

use atlas_core::text::MIB;
use tokio::time::Instant;

/// Both are well within the vendors' limits, and bound what is in memory while a batch is sent.
pub const ITEMS_MAX: usize = 5000;
const BYTES_MAX: u64 = 96 * MIB as u64;
/// A batch leaves once no call has joined it for this long, and as long again for each that is already open.
const QUIET_TIME: Duration = Duration::from_secs(1);
const QUIET_TIMES_MAX: usize = 30;

pub struct Queue<T> {
    /// Each with its size.
    waiting: VecDeque<(T, u64)>,
    last_joined: Instant,
    open_batches: usize,
    /// A vendor limits the tokens that are queued with it, and says how many only by refusing more.
    items_max: usize,
    open_batches_max: usize,
}

pub enum Departure<T> {
    Now(Vec<T>),
    NotBefore(Instant),
    NothingWaits,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let waiting = VecDeque::new();
        Self {
            waiting,
            last_joined: Instant::now(),
            open_batches: 0,
            items_max: ITEMS_MAX,
            open_batches_max: usize::MAX,
        }
    }
}

impl<T> Queue<T> {
    pub fn join(&mut self, call: T, bytes: u64) {
        self.waiting.push_back((call, bytes));
        self.last_joined = Instant::now();
    }

    pub fn next(&mut self) -> Departure<T> {
        let due = self.last_joined + QUIET_TIME * (1 + self.open_batches).min(QUIET_TIMES_MAX) as u32;
        if self.waiting.is_empty() {
            return Departure::NothingWaits;
        }
        if due > Instant::now() || self.open_batches >= self.open_batches_max {
            return Departure::NotBefore(Instant::now() + QUIET_TIME / 4);
        }
        let mut total = 0u64;
        let fits = |(_, bytes): &&(T, u64)| {
            total = total.saturating_add(*bytes);
            total <= BYTES_MAX
        };
        let count = self.waiting.iter().take(self.items_max).take_while(fits).count().max(1);
        self.open_batches += 1;
        Departure::Now(self.waiting.drain(..count).map(|(call, _)| call).collect())
    }

    pub fn note_end(&mut self) {
        self.open_batches -= 1;
        // What held it down may have been somebody else's batch.
        self.items_max = (self.items_max + self.items_max.div_ceil(4)).min(ITEMS_MAX);
    }

    /// Returns whether a smaller or a later batch may do better.
    pub fn note_too_large(&mut self, item_count: usize) -> bool {
        self.open_batches -= 1;
        self.open_batches_max = self.open_batches.max(1);
        if self.open_batches == 0 {
            self.items_max = item_count.div_ceil(2);
        }
        self.open_batches > 0 || item_count > 1
    }
}
