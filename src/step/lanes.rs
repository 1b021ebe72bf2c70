//! What runs share about a provider: its permits, its pause and its breakers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use atlas_core::model::Binding;
use atlas_provider_sdk::Provider;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::config::{CONCURRENCY_DEFAULT, Connected, Home};
use crate::store::{Seat, Seats, Stored};

const STRIKES_TO_OPEN: u32 = 3;
const BREAKER_OPEN_FOR: Duration = Duration::from_secs(600);

/// A changed address, key or limit gets a new lane, so a fix is not held up by an open breaker.
#[derive(Default)]
pub struct Lanes(Mutex<HashMap<(String, u32), Arc<Lane>>>);

impl Lanes {
    pub fn open(&self, binding: &Binding, connected: Connected, home: &Home) -> Arc<Lane> {
        let limit = binding.max_concurrency;
        let new = || Lane {
            provider: connected.provider,
            permits: Semaphore::new((limit as usize).min(Semaphore::MAX_PERMITS)),
            // A seat is an open file, so only a limit that someone lowered is shared between processes.
            seats: (limit < CONCURRENCY_DEFAULT).then(|| Seats::new(home, &binding.model.provider, limit)),
            health: Mutex::default(),
        };
        let mut lanes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lanes.entry((connected.identity, limit)).or_insert_with(|| Arc::new(new())).clone()
    }
}

pub struct Lane {
    pub provider: Arc<dyn Provider>,
    permits: Semaphore,
    seats: Option<Seats>,
    health: Mutex<Health>,
}

/// The right to make one call, or to run one process.
pub struct Held<'a> {
    _slot_and_permit: [Option<SemaphorePermit<'a>>; 2],
    _seat: Option<Seat>,
}

#[derive(Default)]
struct Health {
    paused_until: Option<Instant>,
    /// By model: failures in a row, and when the last one was.
    strikes: HashMap<String, (u32, Instant)>,
}

impl<'a> Held<'a> {
    pub async fn slot(slots: &'a Semaphore) -> Self {
        Self { _slot_and_permit: [slots.acquire().await.ok(), None], _seat: None }
    }
}

impl Lane {
    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A slot of the run and a permit of the provider. Neither is held while the provider is paused.
    /// An agent's call gives no `slots`, since its process holds one.
    pub async fn enter<'a>(&'a self, slots: Option<&'a Semaphore>) -> Stored<Held<'a>> {
        loop {
            while let Some(until) = self.paused_until() {
                tokio::time::sleep_until(until).await;
            }
            let slot = match slots {
                Some(slots) => slots.acquire().await.ok(),
                None => None,
            };
            let _slot_and_permit = [slot, self.permits.acquire().await.ok()];
            let _seat = match &self.seats {
                Some(seats) => Some(seats.take().await?),
                None => None,
            };
            if self.paused_until().is_none() {
                return Ok(Held { _slot_and_permit, _seat });
            }
        }
    }

    fn paused_until(&self) -> Option<Instant> {
        self.health().paused_until.filter(|until| *until > Instant::now())
    }

    pub fn pause(&self, duration: Duration) {
        let mut health = self.health();
        health.paused_until = health.paused_until.max(Some(Instant::now() + duration));
    }

    pub fn is_breaker_open(&self, model: &str) -> bool {
        let strikes = self.health().strikes.get(model).copied();
        strikes.is_some_and(|(count, last)| count >= STRIKES_TO_OPEN && last.elapsed() < BREAKER_OPEN_FOR)
    }

    pub fn strike(&self, model: &str) {
        let mut health = self.health();
        let count = health.strikes.get(model).map_or(0, |(count, _)| *count);
        health.strikes.insert(model.to_owned(), (count.saturating_add(1), Instant::now()));
    }

    pub fn clear_strikes(&self, model: &str) {
        self.health().strikes.remove(model);
    }
}
