//! The requests that have lately been sent to a model.

use std::collections::VecDeque;
use std::ops::{Add, Sub};
use std::time::Duration;

use atlas_provider_sdk::Measure;

/// No limit that is worth learning from refusals lets more through in a minute.
const KEPT_MAX: usize = 20_000;
const KEPT_FOR: Duration = Duration::from_secs(180);

/// What requests count for against each kind of limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cost {
    pub requests: u64,
    input_tokens: u64,
    output_tokens: u64,
}

/// One request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) sent: Duration,
    pub(super) cost: Cost,
    /// Of all the requests before it, refused ones included. Its count of requests is therefore a serial number.
    pub(super) before: Cost,
}

#[derive(Default)]
pub(super) struct History {
    /// Those that were not turned away, as far as is known, oldest first.
    taken: VecDeque<Ticket>,
    total: Cost,
    last_sent: Duration,
    /// The serial number of the request that last opened the way.
    opening: u64,
    opened: Duration,
    typical_output_tokens: Option<u64>,
}

impl Cost {
    pub fn by(self, measure: Measure) -> u64 {
        match measure {
            Measure::Tokens => self.input_tokens + self.output_tokens,
            Measure::InputTokens => self.input_tokens,
            Measure::OutputTokens => self.output_tokens,
            _ => self.requests,
        }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: with(self.requests, other.requests),
            input_tokens: with(self.input_tokens, other.input_tokens),
            output_tokens: with(self.output_tokens, other.output_tokens),
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl Ticket {
    pub(super) fn serial(self) -> u64 {
        self.before.requests
    }
}

impl History {
    /// Its output is taken to be like that of the replies before it.
    pub fn cost_of(&self, input_tokens: u64) -> Cost {
        // A vendor can report any count, and these are added up.
        let input_tokens = input_tokens.min(u32::MAX.into());
        Cost { requests: 1, input_tokens, output_tokens: self.typical_output_tokens.unwrap_or(0) }
    }

    pub fn note_output(&mut self, tokens: u64) {
        let tokens = tokens.min(u32::MAX.into());
        self.typical_output_tokens = Some(self.typical_output_tokens.map_or(tokens, |mean| (7 * mean + tokens) / 8));
    }

    pub fn add(&mut self, now: Duration, cost: Cost) -> Ticket {
        while self.taken.len() >= KEPT_MAX || self.taken.front().is_some_and(|oldest| oldest.sent + KEPT_FOR < now) {
            self.taken.pop_front();
        }
        let ticket = Ticket { sent: now, cost, before: self.total };
        self.taken.push_back(ticket);
        self.total = self.total + cost;
        self.last_sent = now;
        ticket
    }

    pub fn postpone(&mut self, ticket: Ticket, now: Duration) {
        if let Some(index) = self.place_of(ticket) {
            self.taken[index].sent = now;
        }
    }

    pub fn strike_out(&mut self, ticket: Ticket) {
        if let Some(index) = self.place_of(ticket) {
            self.taken.remove(index);
        }
    }

    fn place_of(&self, ticket: Ticket) -> Option<usize> {
        self.taken.binary_search_by_key(&ticket.serial(), |taken| taken.serial()).ok()
    }

    pub fn newest_first(&self) -> impl Iterator<Item = Ticket> + Clone {
        self.taken.iter().rev().copied()
    }

    pub fn total(&self) -> Cost {
        self.total
    }

    pub fn last_sent(&self) -> Duration {
        self.last_sent
    }

    pub fn open_at(&mut self, probe: Ticket) {
        self.opening = probe.serial();
        self.opened = probe.sent;
    }

    pub fn opened(&self) -> Duration {
        self.opened
    }

    pub fn is_since_opening(&self, ticket: Ticket) -> bool {
        ticket.serial() >= self.opening
    }
}
