//! What the runs of a process share about a provider: its permits, and each model's pace and breaker.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::pace::Feedback;
use atlas_core::step::ModelSign;
use atlas_core::step::machine::ModelHealth;
use atlas_provider_sdk::Provider;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::pace::{Caller, Closed, Departure, Pace};
use super::permits::{Dispatcher, Places, Pool};
use crate::blocking::locked;
use crate::config::{CONCURRENCY_DEFAULT, Connected, Home};
use crate::store::{Seat, Seats, Stored};

const STRIKES_TO_OPEN: u32 = 3;
const BREAKER_OPEN_FOR: Duration = Duration::from_secs(600);

/// Every lane of this process.
#[derive(Default)]
pub struct Lanes {
    pub dispatcher: Dispatcher,
    /// A changed address, key or limit gets a new lane, so a fix is not held up by an open breaker.
    by_setup: Mutex<HashMap<(String, u32), Arc<Lane>>>,
}

/// The lanes of one run, by model. A model that lacks its key has none.
#[derive(Default)]
pub struct RunLanes(Mutex<BTreeMap<ModelRef, Arc<Lane>>>);

pub struct Lane {
    pub provider: Arc<dyn Provider>,
    permits: Pool,
    seats: Option<Seats>,
    standing: Mutex<Standing>,
}

#[derive(Default)]
struct Standing {
    /// By model, since that is how vendors set their limits.
    paces: HashMap<String, Arc<Pace>>,
    /// By model: failures in a row, and when the last one was.
    strikes: HashMap<String, (u32, Instant)>,
}

/// The right to make one call, or to run one process.
pub struct Permits {
    _places: Option<Places>,
    _seat: Option<Seat>,
    departure: Option<Departure>,
}

impl Lanes {
    /// With a home, a limit that its owner lowered is shared with the home's other processes. A seat is an open file,
    /// so the default limit is not.
    pub fn open(&self, binding: &Binding, connected: Connected, home: Option<&Home>) -> Arc<Lane> {
        let limit = binding.max_concurrency;
        let new = || Lane {
            provider: connected.provider,
            permits: Pool::new(limit),
            seats: home
                .filter(|_| limit < CONCURRENCY_DEFAULT)
                .map(|home| Seats::new(home, &binding.model.provider, limit)),
            standing: Mutex::default(),
        };
        locked(&self.by_setup).entry((connected.identity, limit)).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl RunLanes {
    pub fn get(&self, model: &ModelRef) -> Option<Arc<Lane>> {
        locked(&self.0).get(model).cloned()
    }

    pub fn add(&self, lanes: impl IntoIterator<Item = (ModelRef, Arc<Lane>)>) {
        locked(&self.0).extend(lanes);
    }
}

impl Permits {
    /// A permit of the lane's provider, if there is a lane, and a place in each pool of `slots`.
    pub async fn take(dispatcher: &Dispatcher, lane: Option<&Lane>, slots: &[Pool]) -> Stored<Self> {
        let Some(lane) = lane else {
            return Ok(Self { _places: Some(dispatcher.take(slots).await), _seat: None, departure: None });
        };
        let pools = [std::slice::from_ref(&lane.permits), slots].concat();
        loop {
            let mut places = dispatcher.take(&pools).await;
            let mut seat = None;
            if let Some(seats) = &lane.seats {
                seat = seats.try_take()?;
                if seat.is_none() {
                    // Other processes have the provider's seats. The slots are free for other work meanwhile.
                    places.keep_first();
                    seat = Some(seats.take().await?);
                    let Some(slots) = dispatcher.try_take(slots) else { continue };
                    places.join(slots);
                }
            }
            return Ok(Self { _places: Some(places), _seat: seat, departure: None });
        }
    }

    /// A place in each pool of `slots`, or in none.
    pub fn if_free(dispatcher: &Dispatcher, slots: &[Pool]) -> Self {
        Self { _places: dispatcher.try_take(slots), _seat: None, departure: None }
    }

    /// As `take`, at the model's pace. A call holds nothing while it waits for its turn.
    pub async fn take_in_turn(
        dispatcher: &Dispatcher,
        lane: &Lane,
        caller: &Caller,
        slots: &[Pool],
    ) -> Stored<Result<Self, Closed>> {
        loop {
            let Ok(mut head_of_line) = caller.wait_for_turn().await else { return Ok(Err(Closed)) };
            let mut taking = std::pin::pin!(Self::take(dispatcher, Some(lane), slots));
            let mut permits = match taking.as_mut().now_or_never() {
                Some(permits) => permits?,
                None => {
                    // Those behind it may have slots of their own.
                    head_of_line = None;
                    taking.await?
                }
            };
            permits.departure = caller.depart();
            drop(head_of_line);
            if permits.departure.is_some() {
                return Ok(Ok(permits));
            }
        }
    }

    /// For when the call that these are for is about to be sent.
    pub fn leave(&self) {
        self.departure.iter().for_each(Departure::leave);
    }

    /// Lets later calls learn from the one that these were for.
    pub fn tell_pacer(&mut self, feedback: Feedback<'_>) {
        if let Some(departure) = &mut self.departure {
            departure.tell(feedback);
        }
    }
}

impl Lane {
    pub fn pace(&self, model: &str) -> Arc<Pace> {
        let paces = &mut locked(&self.standing).paces;
        paces.get(model).cloned().unwrap_or_else(|| paces.entry(model.to_owned()).or_default().clone())
    }

    pub fn health(&self, model: &str) -> ModelHealth {
        match locked(&self.standing).strikes.get(model) {
            Some((count, last)) if *count >= STRIKES_TO_OPEN && last.elapsed() < BREAKER_OPEN_FOR => {
                ModelHealth::BreakerOpen
            }
            _ => ModelHealth::Good,
        }
    }

    pub fn note(&self, model: &str, sign: ModelSign) {
        let strikes = &mut locked(&self.standing).strikes;
        match sign {
            ModelSign::Working => drop(strikes.remove(model)),
            ModelSign::Down => {
                let count = strikes.get(model).map_or(0, |(count, _)| *count);
                strikes.insert(model.to_owned(), (count.saturating_add(1), Instant::now()));
            }
        }
    }
}
