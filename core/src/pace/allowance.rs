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
const SPACING_IN_MINUTE: Duration = Duration::from_millis(150);
const HOLD_TIME_MAX: Duration = Duration::from_secs(150);

/// Looking for more room costs a refusal or two and a pause, so an allowance first holds for both of these.
#[derive(Clone, Copy)]
struct Hold {
    requests: u64,
    time: Duration,
}

impl Hold {
    /// One long closure may have been a spell of trouble, so it takes a second to show a minute's limit.
    const NONE: Self = Self { requests: 0, time: Duration::ZERO };
    const NEW: Self = Self { requests: 12, time: Duration::from_secs(15) };
    /// For a limit that an earlier look has borne out.
    const PROVEN: Self = Self { requests: 30, time: Duration::from_secs(30) };
    const PROVEN_MINUTE: Self = Self { requests: 30, time: Duration::from_secs(90) };
}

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
    hold: Hold,
    /// Of those before it.
    highest_rate: f64,
    /// It has met one refusal after holding well, which may have been chance.
    has_slipped: bool,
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
        // A hiccup may have lowered it, and one look gains too little to show in the mean.
        let regained = (self.taken_within(SECOND) as f64).min(old.highest_rate).min(1.5 * old.rate());
        if regained > old.rate() + 0.5 {
            return mean.max(regained);
        }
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
        let has_held_well =
            |old: &Self| !old.has_lapsed && !old.has_slipped && closure.since > old.first.sent + 2 * old.period;
        if let Some(old) = old.filter(has_held_well).filter(|_| closed_for < BRIEF) {
            return Some(Self { learnt_at: closure.since, first: probe, has_slipped: true, ..old });
        }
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
        let hold = match old {
            Some(old) if old.period == MINUTE && period == MINUTE => Hold::PROVEN_MINUTE,
            _ if period == MINUTE => Hold::NONE,
            Some(old) if old.amount == amount && old.period.abs_diff(period) < MARGIN => Hold::PROVEN,
            _ => Hold::NEW,
        };
        let learnt_at = closure.since;
        let highest_rate = old.map_or(0.0, |old| old.highest_rate.max(old.rate()));
        let learnt = Self {
            measure,
            amount,
            period,
            learnt_at,
            first: probe,
            counts_earlier,
            hold,
            highest_rate,
            has_slipped: false,
            has_lapsed: false,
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

    /// When to ask again for this request. `None` if it may leave now.
    pub fn holds_until(&self, history: &History, now: Duration, cost: Cost) -> Option<Duration> {
        let room_at = self.room_at(history, now, cost).filter(|_| !self.has_lapsed)?;
        let may_lapse_at = self.first.sent + self.hold.time;
        Some(if may_lapse_at > now { room_at.min(may_lapse_at) } else { room_at })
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

    /// For when it is in the way. Once it has held for long enough it lapses, and gives the spacing from which the
    /// pace then rises.
    pub fn lapse(&mut self, history: &History, now: Duration, cost: Cost) -> Option<Duration> {
        let held_for = now.saturating_sub(self.first.sent);
        let requests = history.total().requests - self.first.serial();
        let has_held = requests >= self.hold.requests && held_for >= self.hold.time;
        self.has_lapsed = has_held || held_for > HOLD_TIME_MAX;
        let even = self.period.mul_f64((cost.by(self.measure) as f64 / self.amount as f64).min(1.0));
        // The rest of a minute's window is there to be used at once.
        self.has_lapsed.then_some(if self.period == MINUTE { SPACING_IN_MINUTE } else { even })
    }
}
