//! The start of a stretch of time, as people write it.

use atlas_core::text::quote;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::error::{Error, Result};

/// Reads a length such as `7d` or `12h`, a date, or `today`. A day begins at midnight in `zone`.
pub(super) fn since(text: &str, now: Timestamp, zone: TimeZone) -> Result<Timestamp> {
    let text = text.trim();
    let now = ZonedDateTime::new(now, zone.clone());
    let date = if text == "today" { Some(now.date()) } else { text.parse::<Date>().ok() };
    let start = match date {
        Some(date) => text.parse().or_else(|_| zone.to_timestamp(date.into())).ok(),
        None => text.parse::<Span>().and_then(|span| now.checked_sub(span.abs())).ok().map(|start| start.timestamp()),
    };
    start.ok_or_else(|| {
        Error::argument(
            format!("{} is not a time to count from", quote(text)),
            "Write it like 7d, 12h, today or 2026-03-01.",
        )
    })
}
