//! Calls that go to a vendor's batch API. Each is reserved and recorded by its own step, as any call is.

pub(super) mod desk;
mod queue;
pub(super) mod vendor;

pub use queue::ITEMS_MAX as BATCH_ITEMS_MAX;
