//! Asking Temporal or the store, and waiting out their outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use atlas_cluster::{Fault, Queue, Store};
use atlas_core::text::span_of_time;
use tokio::time::Instant;

use crate::config::{Config, Unavailable};
use crate::exec::{News, Waiter, WorkersError};

/// For a service that has never answered.
const FIRST_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A try that seems to have taken longer was slept through.
const TRY_TIME_MAX: Duration = Duration::from_secs(30);

pub struct Link {
    pub(super) queue: Service<dyn Queue>,
    pub(super) store: Service<dyn Store>,
    pub(super) lost_after: Duration,
}

pub(super) struct Service<T: ?Sized> {
    pub client: Arc<T>,
    /// For people.
    pub name: String,
    has_answered: AtomicBool,
}

impl Link {
    /// Reaches no network.
    pub fn open(config: &Config) -> Result<Self, Unavailable> {
        let (cluster, services) = config.cluster()?;
        Ok(Self {
            queue: Service::new(services.queue, format!("Temporal at {}", cluster.temporal)),
            store: Service::new(services.store, format!("the store {}", cluster.store)),
            lost_after: cluster.lost_after(),
        })
    }
}

impl<T: ?Sized> Service<T> {
    fn new(client: Arc<T>, name: String) -> Self {
        Self { client, name, has_answered: AtomicBool::new(false) }
    }

    /// Asks again and again, until it is answered or refused, or the waiter's patience ends.
    pub async fn ask<'a, R, F>(
        &'a self,
        waiter: &Waiter<'_>,
        mut ask: impl FnMut(&'a T) -> F,
    ) -> Result<R, WorkersError>
    where
        F: Future<Output = Result<R, Fault>>,
    {
        let mut waited = Duration::ZERO;
        let mut has_told = false;
        loop {
            let began = Instant::now();
            let reason = match ask(&self.client).await {
                Err(Fault::Unreachable(reason)) => reason,
                Err(refusal) => return Err(WorkersError::Cluster(self.explain(&refusal))),
                Ok(answer) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    if has_told {
                        (waiter.tell)(News::WaitIsOver { what: self.name.clone() });
                    }
                    return Ok(answer);
                }
            };
            let is_known = waiter.is_sure_of_addresses || self.has_answered.load(Ordering::Relaxed);
            if waited >= if is_known { waiter.patience } else { FIRST_PATIENCE } {
                let span = span_of_time(waited);
                return Err(WorkersError::Cluster(format!("{} could not be reached for {span}: {reason}", self.name)));
            }
            // One failure is only a connection that had gone stale.
            if !waited.is_zero() && !std::mem::replace(&mut has_told, true) {
                (waiter.tell)(News::Awaiting { what: self.name.clone(), reason });
            }
            tokio::time::sleep(RETRY_DELAY).await;
            waited += began.elapsed().min(TRY_TIME_MAX);
        }
    }

    pub fn explain(&self, fault: &Fault) -> String {
        match fault {
            Fault::Unreachable(reason) => format!("{} cannot be reached: {reason}", self.name),
            Fault::Refused(reason) => format!("{} cannot be used: {reason}", self.name),
        }
    }
}
