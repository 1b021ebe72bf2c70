//! Keeping within the limits that a vendor's headers state.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_provider_sdk::{Measure, Quota};

use super::closure::PAUSE_MAX;
use super::history::{Cost, Ticket};

/// Covers the time between a request's leaving and the vendor's counting it.
const MARGIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Quotas(BTreeMap<Measure, Reading>);

/// A quota, as of one request.
struct Reading {
    quota: Quota,
    ticket: Ticket,
    /// The vendor gives all of the limit back at its reset, and nothing before. Most refill it evenly.
    is_window: bool,
}

impl Quotas {
    pub fn learn(&mut self, ticket: Ticket, quotas: &[Quota]) {
        for &quota in quotas.iter().filter(|quota| quota.limit > 0) {
            let mut reading = Reading { quota, ticket, is_window: false };
            match self.0.get(&quota.measure) {
                Some(last) if last.ticket.serial() > ticket.serial() => continue,
                Some(last) => reading.is_window = reading.shows_window(last).unwrap_or(last.is_window),
                None => {}
            }
            self.0.insert(quota.measure, reading);
        }
    }

    /// When every quota has room for one more request, after all those in `total`.
    pub fn room_at(&self, total: Cost, cost: Cost) -> Duration {
        self.0.values().map(|reading| reading.room_at(total, cost)).max().unwrap_or_default()
    }
}

impl Reading {
    fn reset(&self) -> Duration {
        Duration::from_millis(self.quota.reset_ms)
    }

    /// As more is taken from a bucket, it takes longer to fill. A window ends when it was going to.
    fn shows_window(&self, last: &Self) -> Option<bool> {
        let used = |reading: &Self| reading.quota.limit.saturating_sub(reading.quota.remaining);
        let has_taken_more = used(self) > used(last) && self.ticket.sent < last.ticket.sent + last.reset();
        (has_taken_more && self.reset().abs_diff(last.reset()) > MARGIN).then(|| self.reset() < last.reset())
    }

    fn room_at(&self, total: Cost, cost: Cost) -> Duration {
        let Quota { measure, limit, remaining, .. } = self.quota;
        let counted = self.ticket.before + self.ticket.cost;
        // A request that looks larger than the whole limit is sent when the limit is whole. The vendor will say.
        let wanted = (total - counted).by(measure) + cost.by(measure).min(limit);
        let Some(lacking) = wanted.checked_sub(remaining).filter(|lacking| *lacking > 0) else { return Duration::ZERO };
        let refilled = limit.saturating_sub(remaining).max(1);
        let share = if self.is_window { 1.0 } else { lacking as f64 / refilled as f64 };
        // A long wait is left to the vendor's refusal, which the run then records and shows.
        let wait =
            Duration::try_from_secs_f64(self.reset().as_secs_f64() * share).ok().filter(|wait| *wait <= PAUSE_MAX);
        wait.map_or(Duration::ZERO, |wait| self.ticket.sent + wait + MARGIN)
    }
}
