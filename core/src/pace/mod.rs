//! When the next request to one model may leave.
//!
//! Requests leave at once until the vendor gives a reason for them not to:
//!
//! - Its headers say how much of a limit is left, and `quotas` keeps within that.
//! - It refuses a request, or fails several. The way is then *closed*, and single *probes* find out when it opens.
//! - What it took between two closures shows its limit, and an `allowance` keeps within that for a while. The pace then
//!   rises until the next refusal, or until there is no pacing left.
//!
//! Every time here is a `Duration` since some fixed moment.

mod allowance;
mod closure;
mod history;
mod quotas;

use std::time::Duration;

use atlas_provider_sdk::{Measure, Quota};

use self::allowance::{Allowance, BRIEF};
use self::closure::Closure;
pub use self::closure::{Hindrance, PAUSE_MAX, WaitsOut};
pub use self::history::Ticket;
use self::history::{Cost, History};
use self::quotas::Quotas;

/// One failure says little about a model, and its own step's backoff is enough.
const FAILURES_TO_CLOSE: u32 = 3;
/// A longer wait for room is told to the run, which can then show it or use a fallback.
const NOTABLE_WAIT: Duration = Duration::from_secs(8);
const REFUSALS_APART_MAX: u64 = 4;
/// After a closure, each request leaves this much sooner after the last, so that a refusal is heard before many follow.
const SPACING_DECAY: f64 = 0.8;
const SPACING_FIRST: Duration = Duration::from_millis(20);
const SPACING_LEAST: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pacer {
    history: History,
    quotas: Quotas,
    allowance: Option<Allowance>,
    closure: Option<Closure>,
    /// The least time between two requests.
    spacing: Duration,
    /// When a limit that is used up will have room again.
    full_until: Duration,
    last_refused: Option<Ticket>,
    failures_in_a_row: u32,
    /// The first of those failures.
    failing_since: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// Ask again then, or when the pacer has heard something.
    At(Duration),
    /// No request leaves before then.
    Closed(Hindrance, Duration),
}

/// What came of a request.
pub enum Feedback<'a> {
    Answered {
        quotas: &'a [Quota],
        output_tokens: u64,
    },
    Refused {
        quotas: &'a [Quota],
        measure: Option<Measure>,
        asked: Option<Duration>,
    },
    Failed {
        asked: Option<Duration>,
    },
    /// It never left, or its end says nothing about the vendor.
    Void,
}

impl Pacer {
    /// `tokens` is an estimate of the request's input.
    pub fn turn(&mut self, now: Duration, tokens: u64) -> Turn {
        match &self.closure {
            Some(closure) if now < closure.until => return Turn::Closed(closure.hindrance, closure.until),
            Some(closure) => match closure.probe_counts_at() {
                None => return Turn::Now,
                Some(at) if now < at => return Turn::At(at),
                Some(_) => self.reopen(),
            },
            None => {}
        }
        let cost = self.history.cost_of(tokens);
        let allowed_at = self.allowance_holds_until(now, cost);
        let at = [self.history.last_sent() + self.spacing, self.quotas.room_at(self.history.total(), cost)];
        match at.into_iter().chain(allowed_at).max().filter(|at| *at > now) {
            Some(at) if at > now + NOTABLE_WAIT => {
                self.full_until = at;
                Turn::Closed(Hindrance::Limit, at)
            }
            Some(at) => Turn::At(at),
            None => Turn::Now,
        }
    }

    fn allowance_holds_until(&mut self, now: Duration, cost: Cost) -> Option<Duration> {
        let allowance = self.allowance.as_mut()?;
        let until = allowance.holds_until(&self.history, now, cost)?;
        let Some(spacing) = allowance.lapse(&self.history, now, cost) else { return Some(until) };
        self.spacing = spacing.max(SPACING_FIRST);
        None
    }

    /// Why requests were last held back for long, and until when.
    pub fn closure(&self) -> (Hindrance, Duration) {
        self.closure.as_ref().map_or((Hindrance::Limit, self.full_until), |closure| (closure.hindrance, closure.until))
    }

    /// Takes note that a request leaves.
    pub fn send(&mut self, now: Duration, tokens: u64) -> Ticket {
        let ticket = self.history.add(now, self.history.cost_of(tokens));
        if let Some(closure) = &mut self.closure {
            closure.send_probe(ticket, now);
        }
        let decayed = self.spacing.mul_f64(SPACING_DECAY);
        self.spacing = if decayed < SPACING_LEAST { Duration::ZERO } else { decayed };
        ticket
    }

    /// A request is let go before its start is on disk. The vendor counts it from when it really leaves.
    pub fn note_leaving(&mut self, now: Duration, ticket: Ticket) {
        self.history.postpone(ticket, now);
    }

    pub fn hear(&mut self, now: Duration, ticket: Ticket, feedback: Feedback<'_>) {
        let is_probe = self.closure.as_ref().is_some_and(|closure| closure.is_probe(ticket));
        match feedback {
            Feedback::Answered { quotas, output_tokens } => {
                if quotas.is_empty() {
                    self.quotas = Quotas::default();
                }
                self.quotas.learn(ticket, quotas);
                self.history.note_output(output_tokens);
                self.failures_in_a_row = 0;
                self.full_until = Duration::ZERO;
                if is_probe {
                    self.reopen();
                }
            }
            Feedback::Refused { quotas, measure, asked } => {
                self.history.strike_out(ticket);
                self.quotas.learn(ticket, quotas);
                self.hear_refusal(now, ticket, measure, asked);
            }
            Feedback::Failed { asked } => {
                self.history.strike_out(ticket);
                if self.failures_in_a_row == 0 {
                    self.failing_since = ticket.sent;
                }
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                if self.failures_in_a_row >= FAILURES_TO_CLOSE || is_probe {
                    self.close(Hindrance::Outage, now, ticket, asked);
                }
            }
            Feedback::Void => {
                self.history.strike_out(ticket);
                if let Some(closure) = &mut self.closure {
                    closure.forget_probe(ticket);
                }
            }
        }
    }

    /// Some vendors refuse a request now and then at any pace. Only refusals that come close together show a limit.
    fn hear_refusal(&mut self, now: Duration, ticket: Ticket, measure: Option<Measure>, asked: Option<Duration>) {
        let last = self.last_refused.replace(ticket);
        let is_repeated = last.is_some_and(|last| last.serial().abs_diff(ticket.serial()) <= REFUSALS_APART_MAX);
        let was_expected = self.allowance.is_some_and(|allowance| allowance.has_lapsed);
        let shows_limit = is_repeated || was_expected;
        if !shows_limit && self.closure.is_none() && asked.is_none_or(|asked| asked.is_zero()) {
            return;
        }
        let allowance = self.allowance.filter(|_| self.closure.is_none());
        let expected = allowance.and_then(|allowance| allowance.expected_pause(&self.history, now, ticket.cost));
        self.close(Hindrance::Limit, now, ticket, asked.or(expected));
        if let Some(closure) = &mut self.closure {
            closure.measure = measure.or(closure.measure);
            closure.shows_limit |= shows_limit || asked.is_some_and(|asked| asked >= BRIEF);
        }
    }

    fn close(&mut self, hindrance: Hindrance, now: Duration, ticket: Ticket, asked: Option<Duration>) {
        // It left before the way last opened, so it is news of a closure that is over.
        if self.closure.is_none() && !self.history.is_since_opening(ticket) {
            return;
        }
        let since = if hindrance == Hindrance::Outage { self.failing_since } else { ticket.sent };
        let closure = self.closure.get_or_insert_with(|| Closure::new(hindrance, since, ticket));
        closure.extend(hindrance, now, ticket, asked);
    }

    /// A probe has got through.
    fn reopen(&mut self) {
        let Some((closure, probe)) = self.closure.take().and_then(Closure::with_probe) else { return };
        self.spacing = SPACING_FIRST;
        match (closure.hindrance, &mut self.allowance) {
            (Hindrance::Limit, old) if closure.shows_limit => {
                *old = Allowance::learn(*old, &self.history, &closure, probe)
            }
            (Hindrance::Outage, Some(allowance)) => allowance.renew(probe),
            _ => {}
        }
        self.history.open_at(probe);
    }
}

#[cfg(test)]
mod tests;
