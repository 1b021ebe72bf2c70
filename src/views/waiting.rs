//! What a run is waiting for, in words.

use atlas_core::run::Awaited;
use atlas_core::text::span_of_time;
use jiff::Timestamp;

/// Such as `Acme:large (rate_limited), next try in 40 s, at 2031-05-06T07:08:09Z`.
pub fn awaiting(Awaited { model, reason, until }: &Awaited) -> String {
    let left = Timestamp::now().duration_until(*until).try_into().unwrap_or_default();
    format!("{model} ({reason}), next try in {}, at {until:.0}", span_of_time(left))
}
