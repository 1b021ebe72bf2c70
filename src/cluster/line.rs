//! How fast attempts join a label's queue.
//!
//! A list's items are all due at once, and a burst of them would slow Temporal just as the first ones need it. So those
//! that the workers will soon want go at once, and the rest follow at a walk, for the workers to go on with if this
//! machine sleeps.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use crate::blocking::locked;

const WALKING_PACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Lines(Mutex<HashMap<String, Arc<Line>>>);

#[derive(Default)]
struct Line {
    door: tokio::sync::Mutex<()>,
    /// How many attempts have passed the door and not ended.
    length: watch::Sender<u32>,
}

/// An attempt keeps it until it ends.
pub struct PlaceInLine(Arc<Line>);

impl Lines {
    /// `slots` is how many the label's workers have together. It is asked at the door, since workers come and go.
    pub async fn join<E>(&self, label: &str, slots: impl Future<Output = Result<u32, E>>) -> Result<PlaceInLine, E> {
        let line = locked(&self.0).entry(label.to_owned()).or_default().clone();
        let _door = line.door.lock().await;
        let slots = slots.await?;
        let wanted_soon = slots.saturating_add(slots.div_ceil(2));
        let mut lengths = line.length.subscribe();
        let _ = tokio::time::timeout(WALKING_PACE, lengths.wait_for(|&length| length < wanted_soon)).await;
        line.length.send_modify(|length| *length += 1);
        Ok(PlaceInLine(line.clone()))
    }
}

impl Drop for PlaceInLine {
    fn drop(&mut self) {
        self.0.length.send_modify(|length| *length -= 1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_is_beyond_the_workers_needs_waits() {
        let lines = Lines::default();
        let join = |label, slots| lines.join(label, std::future::ready(Ok::<_, ()>(slots)));
        let began = Instant::now();
        let mut places = Vec::new();
        for _ in 0..8 {
            places.push(join("a", 4).await);
        }
        assert_eq!(began.elapsed(), 2 * WALKING_PACE);

        places.truncate(5);
        let _more = (join("a", 4).await, join("b", 1).await);
        assert_eq!(began.elapsed(), 2 * WALKING_PACE);
    }
}
