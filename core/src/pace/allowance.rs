//! A limit that was learnt from refusals. Vendors count by the second or by the minute, and how long the way stayed
//! closed tells which.

use std::time::Duration;

use atlas_provider_sdk::Measure;

use super::closure::{Closure, PAUSE_MAX};
use super::history::{Cost, History, Ticket};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// Covers the unevenness in how long requests take to reach the vendor.
const MARGIN: Duration = Duration::from_millis(22);
/// A closure that ends within this is of a limit for each second, or of a bucket that refills quickly.
pub(super) const BRIEF: Duration = Duration::from_secs(2);
/// A closure that lasts this long is of a window, which has all its room back when it opens.
const LONG: Duration = Duration::from_secs(15);
/// Looking for more room costs a refusal or two and a pause, so an allowance first holds for both of these.
const HOLD_REQUESTS: u64 = 12;
const HOLD_TIME: Duration = Duration::from_secs(10);
/// For a rate that an earlier look has borne out.
const HOLD_TIME_PROVEN: Duration = Duration::from_secs(30);
/// A look past a minute's limit may take several probes to come back from.
const HOLD_REQUESTS_FOR_MINUTE: u64 = 40;
const HOLD_TIME_MAX: Duration = Duration::from_secs(150);

/// At most `amount` in any `period`, which a window of that size and a bucket of that rate both take.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    measure: Measure,
    amount: u64,
    period: Duration,
    /// When the refusal came that it was learnt from.
    learnt_at: Duration,
    /// The request from which it holds.
    first: Ticket,
    /// Whether the requests before `first` still take up room.
    counts_earlier: bool,
    hold_time: Duration,
    pub has_lapsed: bool,
}

/// What the vendor took before one closure.
struct Evidence<'a> {
    history: &'a History,
    measure: Measure,
    refused_at: Duration,
    probe: Ticket,
}

impl Evidence<'_> {
    fn taken_within(&self, span: Duration) -> u64 {
        let earlier = self.history.newest_first().skip_while(|taken| taken.serial() >= self.probe.serial());
        let within = earlier.take_while(|taken| taken.sent + span > self.refused_at);
        within.map(|taken| taken.cost.by(self.measure)).sum()
    }

    fn amount_each_minute(&self, closed_for: Duration, old: Option<Allowance>) -> u64 {
        // Looking back a whole minute would count the end of the window before.
        let window_so_far = (MINUTE + 10 * SECOND).saturating_sub(closed_for).clamp(10 * SECOND, MINUTE);
        let proven = old.filter(|old| old.has_lapsed && old.period == MINUTE).map_or(0, |old| old.amount);
        self.taken_within(window_so_far).max(proven)
    }

    fn rate_each_second(&self, old: Option<Allowance>) -> f64 {
        let Some(old) = old else { return self.taken_within(SECOND) as f64 };
        let open_for = self.refused_at.saturating_sub(self.history.opened());
        if open_for < SECOND {
            return self.taken_within(open_for + MARGIN) as f64;
        }
        let cycle = self.refused_at.saturating_sub(old.learnt_at).max(open_for);
        let taken = self.taken_within(cycle) as f64;
        if !old.has_lapsed {
            // A bucket refilled during the last pause, and a window did not, so half of it counts.
            return taken / ((cycle + open_for) / 2).as_secs_f64();
        }
        // The old rate drew no refusal while it held. The mean is a little lower for the pause that it includes.
        let mean = taken / cycle.as_secs_f64();
        if mean < 1.05 * old.rate() { old.rate() } else { mean }
    }
}

impl Allowance {
    /// For when `probe` has got through. `None` if the closure shows no rate.
    pub fn learn(old: Option<Self>, history: &History, closure: &Closure, probe: Ticket) -> Option<Self> {
        let closed_for = probe.sent.saturating_sub(closure.since);
        let measure = closure.measure.unwrap_or(Measure::Requests);
        let old = old.filter(|old| old.measure == measure && old.learnt_at + 10 * MINUTE > closure.since);
        let evidence = Evidence { history, measure, refused_at: closure.since, probe };
        let (amount, period) = if closed_for < BRIEF {
            let rate = evidence.rate_each_second(old);
            // Requests are whole, so the period bends to fit some number of them.
            let one = probe.cost.by(measure).max(1) as f64;
            let amount = (rate / one).round().max(1.0) * one;
            (amount as u64, Duration::try_from_secs_f64(amount / rate).ok()?.min(MINUTE))
        } else {
            (evidence.amount_each_minute(closed_for, old), MINUTE)
        };
        let counts_earlier = old.is_some() && (BRIEF..LONG).contains(&closed_for);
        let is_same = |old: Self| old.amount == amount && old.period.abs_diff(period) < MARGIN;
        let learnt = Self {
            measure,
            amount,
            period,
            learnt_at: closure.since,
            first: probe,
            counts_earlier,
            hold_time: if old.is_some_and(is_same) { HOLD_TIME_PROVEN } else { HOLD_TIME },
            // One long closure may have been a spell of trouble, so it takes a second to show a minute's limit.
            has_lapsed: period == MINUTE && old.is_none_or(|old| old.period != MINUTE),
        };
        (amount > 0 && closed_for <= PAUSE_MAX).then_some(learnt)
    }

    fn rate(&self) -> f64 {
        self.amount as f64 / self.period.as_secs_f64()
    }

    /// Starts its hold again, after a closure that taught nothing about it.
    pub fn renew(&mut self, first: Ticket) {
        self.first = first;
    }

    /// When it lets this request leave. `None` is now.
    pub fn holds_until(&self, history: &History, now: Duration, cost: Cost) -> Option<Duration> {
        if self.has_lapsed { None } else { self.room_at(history, now, cost) }
    }

    /// If a look for more room has just been refused: how long a limit for each minute will stay full.
    pub fn expected_pause(&self, history: &History, now: Duration, cost: Cost) -> Option<Duration> {
        let is_known = self.has_lapsed && self.period == MINUTE;
        let pause = is_known.then(|| self.room_at(history, now, cost))??.saturating_sub(now);
        Some(pause.max(BRIEF))
    }

    fn room_at(&self, history: &History, now: Duration, cost: Cost) -> Option<Duration> {
        let span = self.period + MARGIN;
        let counts = |taken: &Ticket| self.counts_earlier || taken.serial() >= self.first.serial();
        let mut used = cost.by(self.measure).min(self.amount);
        let in_the_way =
            history.newest_first().take_while(|taken| taken.sent + span > now && counts(taken)).find(|taken| {
                used += taken.cost.by(self.measure);
                used > self.amount
            });
        Some(in_the_way?.sent + span)
    }

    /// Once it has held for long enough it lapses, and gives the spacing from which the pace then rises.
    pub fn lapse(&mut self, ticket: Ticket) -> Option<Duration> {
        let held_for = ticket.sent.saturating_sub(self.first.sent);
        let requests = if self.period == MINUTE { HOLD_REQUESTS_FOR_MINUTE } else { HOLD_REQUESTS };
        let has_held = ticket.serial() >= self.first.serial() + requests && held_for >= self.hold_time;
        if self.has_lapsed || !(has_held || held_for > HOLD_TIME_MAX) {
            return None;
        }
        self.has_lapsed = true;
        // The rest of a minute's window is there to be used at once.
        let even = self.period.mul_f64((ticket.cost.by(self.measure) as f64 / self.amount as f64).min(1.0));
        Some(if self.period == MINUTE { Duration::ZERO } else { even })
    }
}
