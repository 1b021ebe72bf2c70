//! A time in which a model takes no requests, and the probes that find its end.

use std::time::Duration;

use atlas_provider_sdk::Measure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::Ticket;

/// A longer wait is kept by the run that was told of it, on the wall clock, so that it counts a machine's sleep.
pub const PAUSE_MAX: Duration = Duration::from_secs(120);
const MINUTE: Duration = Duration::from_secs(60);

/// Why a model takes no requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hindrance {
    /// A limit on its rate or usage.
    Limit,
    Outage,
}

/// Which hindrances a call keeps to the pacer for. Through any other it leaves at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitsOut {
    Nothing,
    Limits,
    LimitsAndOutages,
}

impl WaitsOut {
    pub fn includes(self, hindrance: Hindrance) -> bool {
        match self {
            Self::Nothing => false,
            Self::Limits => hindrance == Hindrance::Limit,
            Self::LimitsAndOutages => true,
        }
    }
}

pub(super) struct Closure {
    pub hindrance: Hindrance,
    /// What the limit counts, if the vendor has said.
    pub measure: Option<Measure>,
    /// It is more than one stray refusal.
    pub shows_limit: bool,
    pub since: Duration,
    /// The request whose refusal began it.
    pub cause: Ticket,
    /// When the next probe may leave.
    pub until: Duration,
    probe: Option<Ticket>,
    /// How long the newest refusal took to come.
    round_trip: Duration,
}

impl Closure {
    pub fn new(hindrance: Hindrance, since: Duration, cause: Ticket) -> Self {
        Self {
            hindrance,
            measure: None,
            shows_limit: false,
            since,
            cause,
            until: since,
            probe: None,
            round_trip: Duration::ZERO,
        }
    }

    /// Takes note of one more request that was turned away.
    pub fn extend(&mut self, hindrance: Hindrance, now: Duration, ticket: Ticket, asked: Option<Duration>) {
        let is_news = ticket == self.cause || self.is_probe(ticket);
        if is_news {
            self.hindrance = hindrance;
            self.probe = None;
            self.round_trip = now.saturating_sub(ticket.sent);
        }
        let pause = match asked {
            Some(asked) if asked > PAUSE_MAX => Duration::ZERO,
            Some(asked) if !asked.is_zero() => asked,
            _ if is_news => self.backoff(now.saturating_sub(self.since)),
            _ => return,
        };
        self.until = self.until.max(now + pause);
    }

    /// Probes are close together while a limit for each second or each minute could be about to open, and then thin out.
    fn backoff(&self, waited: Duration) -> Duration {
        let millis = Duration::from_millis;
        match self.hindrance {
            Hindrance::Limit if waited < MINUTE + millis(5000) => waited.clamp(millis(1000), millis(4000)),
            Hindrance::Limit => (waited / 4).min(10 * MINUTE),
            Hindrance::Outage => waited.clamp(millis(500), (waited / 8).clamp(MINUTE / 2, 5 * MINUTE)),
        }
    }

    pub fn send_probe(&mut self, ticket: Ticket, now: Duration) {
        // Nobody was asking meanwhile, so what came before says little about how long this will last.
        if now > self.until + PAUSE_MAX {
            self.since = now;
        }
        if now >= self.until {
            self.probe.get_or_insert(ticket);
        }
    }

    pub fn is_probe(&self, ticket: Ticket) -> bool {
        self.probe == Some(ticket)
    }

    pub fn forget_probe(&mut self, ticket: Ticket) {
        self.probe.take_if(|probe| *probe == ticket);
    }

    /// An answer can take minutes, and a refusal comes at once. So a probe that is not refused soon has been taken.
    pub fn probe_counts_at(&self) -> Option<Duration> {
        let longest = if self.hindrance == Hindrance::Limit { Duration::from_secs(2) } else { MINUTE / 2 };
        let grace = 2 * self.round_trip + Duration::from_millis(30);
        Some(self.probe?.sent + grace.min(longest))
    }

    pub fn with_probe(self) -> Option<(Self, Ticket)> {
        self.probe.map(|probe| (self, probe))
    }
}
