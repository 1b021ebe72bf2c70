//! The executor of calls that go in a vendor's batch.

use std::time::{Duration, SystemTime};

use atlas_core::model::ModelRef;
use atlas_core::step::task::CallTask;
use atlas_provider_sdk::{BatchSearch, BatchState, Batches, Billing, Failure, FailureCode, Request, async_trait};

use super::lanes::{Lane, RunLanes};
use crate::timer;

/// A request may carry a whole batch, or all its results.
const REQUEST_TIME_MAX: Duration = Duration::from_secs(30 * 60);

pub struct BatchItem {
    pub id: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "the simulated vendor bills by it"))]
    pub task: Box<CallTask>,
    pub request: Request,
}

/// As [`Batches`], for any model of a run.
#[async_trait]
pub trait BatchExecutor: Send + Sync {
    async fn create(&self, model: &ModelRef, name: &str, items: Vec<BatchItem>) -> Result<String, Failure>;
    async fn find(
        &self,
        model: &ModelRef,
        name: &str,
        item_count: u32,
        asked: SystemTime,
    ) -> Result<BatchSearch, Failure>;
    async fn poll(&self, model: &ModelRef, id: &str) -> Result<BatchState, Failure>;
    async fn cancel(&self, model: &ModelRef, id: &str) -> Result<(), Failure>;
}

fn no_batches() -> Failure {
    Failure::new(FailureCode::Auth, Billing::Free, "it has no key or no batch API here")
}

fn batches_of(lane: Option<&Lane>) -> Result<&dyn Batches, Failure> {
    lane.and_then(|lane| lane.provider.batches()).ok_or_else(no_batches)
}

async fn in_time<T>(request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = || Err(Failure::new(FailureCode::Timeout, Billing::Unknown, "the batch API did not answer"));
    timer::within(REQUEST_TIME_MAX, request).await.unwrap_or_else(late)
}

#[async_trait]
impl BatchExecutor for RunLanes {
    async fn create(&self, model: &ModelRef, name: &str, items: Vec<BatchItem>) -> Result<String, Failure> {
        let items = Vec::from_iter(items.into_iter().map(|BatchItem { id, request, .. }| (id, request)));
        in_time(batches_of(self.get(model).as_deref())?.create(name, items)).await
    }

    async fn find(
        &self,
        model: &ModelRef,
        name: &str,
        item_count: u32,
        asked: SystemTime,
    ) -> Result<BatchSearch, Failure> {
        in_time(batches_of(self.get(model).as_deref())?.find(name, item_count, asked)).await
    }

    async fn poll(&self, model: &ModelRef, id: &str) -> Result<BatchState, Failure> {
        in_time(batches_of(self.get(model).as_deref())?.poll(id)).await
    }

    async fn cancel(&self, model: &ModelRef, id: &str) -> Result<(), Failure> {
        in_time(batches_of(self.get(model).as_deref())?.cancel(id)).await
    }
}
