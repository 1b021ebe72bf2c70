//! A vendor's batch API: many requests that are handed over together, and answered within a day for less.

use std::collections::HashMap;
use std::time::SystemTime;

use crate::{Failure, Reply, Request, async_trait};

/// As with a [`Provider`](crate::Provider), nothing here is retried.
#[async_trait]
pub trait Batches: Send + Sync {
    /// Gives the vendor's id for it. `name` is the engine's own, and each item's id starts with it. A batch that is more than
    /// the vendor takes just now fails as `RequestTooLarge`. Only a free failure says that no batch was created.
    async fn create(&self, name: &str, items: Vec<(String, Request)>) -> Result<String, Failure>;

    /// Looks for a batch whose creation was asked for at `asked`, and never answered.
    async fn find(&self, name: &str, item_count: u32, asked: SystemTime) -> Result<BatchSearch, Failure>;

    async fn poll(&self, id: &str) -> Result<BatchState, Failure>;

    /// It ends some time later, with the results that it has by then.
    async fn cancel(&self, id: &str) -> Result<(), Failure>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchSearch {
    /// With its id.
    Found(String),
    Absent,
    /// A batch that may be the one cannot be told from another until it has ended.
    Undecided,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum BatchState {
    Working,
    /// The vendor took it, and then refused the whole of it. Nothing is billed.
    Refused(Failure),
    /// By item. One that the vendor never got to has failed as a free `Timeout`, or is missing.
    Ended(HashMap<String, Result<Reply, Failure>>),
}
