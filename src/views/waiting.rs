//! What a run is waiting for, in words.

use atlas_core::run::{Awaited, RunState};
use atlas_core::text::span_of_time;
use jiff::Timestamp;

const WAITS_LISTED_MAX: usize = 20;

/// Such as `Acme:large (rate_limited), next try in 40 s, at 2031-05-06T07:08:09Z`.
pub fn awaiting(Awaited { model, reason, until }: &Awaited) -> String {
    let left = Timestamp::now().duration_until(*until).try_into().unwrap_or_default();
    format!("{model} ({reason}), next try in {}, at {until:.0}", span_of_time(left))
}

/// The batches and cheap hours that it waits for, such as `a batch of 900 calls to Acme:large (b-1), sent 5 min ago`.
pub fn economy_waits(state: &RunState, now: Timestamp) -> Vec<String> {
    let span = |from: Timestamp, to| span_of_time(from.duration_until(to).try_into().unwrap_or_default());
    let batches = state.open_batches().map(|(_, batch)| {
        let id = batch.id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        let calls = if batch.item_count == 1 { "call" } else { "calls" };
        format!("a batch of {} {calls} to {}{id}, sent {} ago", batch.item_count, batch.model, span(batch.opened, now))
    });
    let ahead = state.cheap_hours.iter().filter(|(_, until)| **until > now && state.is_going());
    let hours = ahead.map(|(model, until)| {
        format!("the cheap hours of {model}, which begin in {}, at {until:.0}", span(now, *until))
    });
    batches.chain(hours).take(WAITS_LISTED_MAX).collect()
}

/// Such as `Temporal at localhost:7233 (connection refused)`.
pub fn cluster_waits(state: &RunState) -> Vec<String> {
    let waits = state.cluster_waits.iter().filter(|_| state.is_going());
    waits.map(|(what, reason)| format!("{what} ({reason})")).take(WAITS_LISTED_MAX).collect()
}
