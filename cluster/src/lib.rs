//! The two services that join a run's coordinator to its workers: a queue, which is Temporal, and an object store.
//!
//! This crate moves bytes and knows nothing of what they mean. Nothing here retries.

mod queue;
#[cfg(feature = "temporal")]
mod s3;
mod store;
#[cfg(feature = "temporal")]
mod temporal;

use std::collections::HashMap;
use std::sync::Arc;

pub use queue::{Activity, Beat, Cursor, Job, Look, Poller, Queue, Stage};
pub use store::Store;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// It may be gone at the next try.
    #[error("{0}")]
    Unreachable(String),
    /// Someone must mend an address, a key or a server's set-up.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Fault>;

pub struct Addresses<'a> {
    /// `host:port`.
    pub temporal: &'a str,
    pub namespace: &'a str,
    /// An `s3://` or `file://` URL.
    pub store: &'a str,
}

pub struct Services {
    pub queue: Arc<dyn Queue>,
    pub store: Arc<dyn Store>,
}

pub const IS_BUILT_IN: bool = cfg!(feature = "temporal");

/// Reaches no network. `variables` are the `TEMPORAL_` and `AWS_` ones.
#[cfg(feature = "temporal")]
pub fn open(addresses: &Addresses<'_>, variables: &HashMap<String, String>) -> Result<Services> {
    Ok(Services {
        queue: Arc::new(temporal::Temporal::new(addresses, variables)?),
        store: Arc::new(s3::Bucket::new(addresses.store, variables)?),
    })
}

#[cfg(not(feature = "temporal"))]
pub fn open(_: &Addresses<'_>, _: &HashMap<String, String>) -> Result<Services> {
    Err(Fault::Refused("this Atlas was built without the `cluster` feature".to_owned()))
}

/// The last cause is the one that says what happened.
#[cfg(feature = "temporal")]
fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
