//! Named queues of activities, each of which is given to one worker, once.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use crate::Result;

#[async_trait]
pub trait Queue: Send + Sync {
    /// Does nothing if an activity has had this id.
    async fn start(&self, id: &str, queue: &str, input: Vec<u8>) -> Result<()>;
    /// With a cursor, it waits about `wait` for the activity to change.
    async fn look(&self, id: &str, after: Option<&Cursor>, wait: Duration) -> Result<Look>;
    /// Closes it if it is queued, and otherwise tells its worker at the next beat.
    async fn cancel(&self, id: &str) -> Result<()>;
    /// Closes it at once. Its worker's next beat is refused, and so is its result.
    async fn terminate(&self, id: &str) -> Result<()>;
    /// Those that have polled in the last few minutes, as of a few seconds ago. An identity has the time of any one of its polls.
    async fn pollers(&self, queue: &str) -> Result<Vec<Poller>>;

    /// Waits a while for work. Dropping this may lose a job that was on its way.
    async fn poll(&self, queue: &str, identity: &str) -> Result<Option<Job>>;
    async fn beat(&self, job: &Job, note: Vec<u8>) -> Result<Beat>;
    /// False if the activity had closed.
    async fn complete(&self, job: &Job, result: Vec<u8>) -> Result<bool>;
}

pub enum Look {
    /// It was never started, or has been forgotten.
    Unknown,
    Unchanged,
    Now(Activity),
}

pub struct Activity {
    pub stage: Stage,
    /// The identity of the worker that took it.
    pub worker: Option<String>,
    /// What came with its last beat.
    pub note: Vec<u8>,
    pub cursor: Cursor,
}

pub enum Stage {
    Queued,
    Running,
    Completed(Vec<u8>),
    /// It was cancelled or terminated, or timed out.
    Closed,
}

pub struct Cursor {
    pub run_id: String,
    pub token: Vec<u8>,
}

pub struct Job {
    pub token: Vec<u8>,
    pub identity: String,
    pub input: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Beat {
    GoOn,
    Cancelled,
    /// The activity has closed, so nobody wants its result.
    Fenced,
}

pub struct Poller {
    pub identity: String,
    pub last_seen: SystemTime,
}
