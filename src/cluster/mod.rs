//! Attempts on other machines. A run's coordinator and its workers never speak to each other: Temporal passes on small
//! messages, and an object store holds the bytes that those name.

mod coordinator;
mod inspection;
mod line;
mod link;
mod parcel;
mod protocol;
mod pruning;
mod roster;
mod unfit;
mod upload;
mod watching;
mod worker;

pub use coordinator::Coordinator;
pub use link::Link;
pub use pruning::prune_store;
pub use roster::{check_cluster, slots_by_label};
pub use worker::Worker;
