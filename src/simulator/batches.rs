//! The simulated vendor's batch API. It loses answers, refuses large batches and lets items expire.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use atlas_provider_sdk::{BatchSearch, BatchState, Billing, Failure, FailureCode, Reply};
use fastrand::Rng;
use tokio::time::Instant;

use super::vendor::Vendor;
use super::workflows::Fairness;
use crate::exec::BatchItem;

pub struct Batches {
    rng: Rng,
    is_hostile: bool,
    /// By name, which is also its id.
    all: BTreeMap<String, Batch>,
}

struct Batch {
    ends: Instant,
    results: HashMap<String, Result<Reply, Failure>>,
}

impl Batches {
    pub fn new(rng: Rng, fairness: Fairness) -> Self {
        Self { rng, is_hostile: fairness == Fairness::Hostile, all: BTreeMap::new() }
    }

    pub fn create(&mut self, vendor: &mut Vendor, name: &str, items: Vec<BatchItem>) -> Result<String, Failure> {
        let no_answer = Failure::new(FailureCode::StreamCut, Billing::Unknown, "simulated");
        match self.rng.u32(..8) {
            0 if items.len() > 1 => return Err(Failure::new(FailureCode::RequestTooLarge, Billing::Free, "simulated")),
            1 if self.is_hostile => return Err(no_answer),
            _ => {}
        }
        let mut results = HashMap::new();
        for BatchItem { id, task, request } in items {
            let expires = self.is_hostile && self.rng.u32(..8) == 0;
            results.extend((!expires).then(|| (id, vendor.serve_in_batch(&task, &request))));
        }
        let ends = Instant::now() + Duration::from_millis(self.rng.u64(..4000));
        self.all.insert(name.to_owned(), Batch { ends, results });
        if self.rng.u32(..6) == 0 { Err(no_answer) } else { Ok(name.to_owned()) }
    }

    pub fn find(&mut self, name: &str) -> BatchSearch {
        match self.all.get(name) {
            None => BatchSearch::Absent,
            Some(batch) if batch.ends > Instant::now() && self.rng.bool() => BatchSearch::Undecided,
            Some(_) => BatchSearch::Found(name.to_owned()),
        }
    }

    pub fn poll(&mut self, id: &str) -> Result<BatchState, Failure> {
        let batch = &self.all[id];
        if self.rng.u32(..8) == 0 {
            return Err(Failure::new(FailureCode::Unavailable, Billing::Free, "simulated"));
        }
        Ok(if batch.ends > Instant::now() { BatchState::Working } else { BatchState::Ended(batch.results.clone()) })
    }
}
