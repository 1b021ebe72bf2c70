//! What a response says of the vendor's rate limits, in its headers or in an error's words.

use std::time::{Duration, SystemTime};

use atlas_provider_sdk::{Measure, Quota};
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

const MEASURES: [(&str, Measure); 4] = [
    ("requests", Measure::Requests),
    ("tokens", Measure::Tokens),
    ("input-tokens", Measure::InputTokens),
    ("output-tokens", Measure::OutputTokens),
];
/// In lower case, as are all the marks here. Each is followed by a length of time.
const WAIT_MARKS: [&str; 5] = ["\"retrydelay\":", "try again in ", "retry in ", "retry after ", "try again after "];
const RATE_MARKS: [&str; 10] = [
    "per min",
    "perminute",
    "per second",
    "per day",
    "perday",
    "(tpm)",
    "(rpm)",
    "resource_exhausted",
    "#token-limit",
    "allocated quota exceeded",
];
/// The first that is found decides.
const MEASURE_MARKS: [(&str, Measure); 7] = [
    ("input tokens per", Measure::InputTokens),
    ("input_token", Measure::InputTokens),
    ("output tokens per", Measure::OutputTokens),
    ("tokens per", Measure::Tokens),
    ("token-limit", Measure::Tokens),
    ("\"tokens\"", Measure::Tokens),
    ("requests per", Measure::Requests),
];

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// From OpenAI's headers, which many servers copy, or from Anthropic's.
pub(crate) fn quotas(headers: &HeaderMap) -> Vec<Quota> {
    if !headers.keys().any(|name| name.as_str().contains("ratelimit")) {
        return Vec::new();
    }
    let quota = |(unit, measure): (&str, Measure)| {
        let field = |field: &str| {
            header(headers, &format!("x-ratelimit-{field}-{unit}"))
                .or_else(|| header(headers, &format!("anthropic-ratelimit-{unit}-{field}")))
        };
        let reset = field("reset")?;
        let reset = length_of_time(reset).or_else(|| Some(time_until(point_in_time(reset)?, headers)))?;
        Some(Quota::new(measure, field("limit")?.parse().ok()?, field("remaining")?.parse().ok()?, millis(reset)))
    };
    MEASURES.into_iter().filter_map(quota).collect()
}

/// How long the vendor asks us to wait.
pub(crate) fn retry_after_ms(headers: &HeaderMap, body: &str) -> Option<u64> {
    let exact = header(headers, "retry-after-ms").and_then(length_of_time).map(|wait| wait / 1000);
    let standard = || {
        let value = header(headers, RETRY_AFTER.as_str())?;
        length_of_time(value).or_else(|| Some(time_until(httpdate::parse_http_date(value).ok()?, headers)))
    };
    exact.or_else(standard).or_else(|| wait_in_words(body)).map(millis)
}

/// By the vendor's own clock if this machine's is far from it.
fn time_until(then: SystemTime, headers: &HeaderMap) -> Duration {
    let own = SystemTime::now();
    let theirs = header(headers, DATE.as_str()).and_then(|date| httpdate::parse_http_date(date).ok());
    let is_far =
        |theirs: &SystemTime| own.duration_since(*theirs).unwrap_or_else(|ahead| ahead.duration()).as_secs() > 2;
    then.duration_since(theirs.filter(is_far).unwrap_or(own)).unwrap_or_default()
}

fn wait_in_words(body: &str) -> Option<Duration> {
    WAIT_MARKS.iter().find_map(|mark| {
        let rest = body.split_once(mark)?.1.trim_start_matches([' ', '"']);
        let mut words = rest.split([' ', '"', ',', '\\']).map(|word| word.trim_end_matches('.'));
        let amount = words.next()?;
        let with_unit = words.next().and_then(|unit| length_of_time(&format!("{amount} {unit}")));
        with_unit.or_else(|| length_of_time(amount))
    })
}

/// Seconds, or a time such as `1m30.5s`.
fn length_of_time(text: &str) -> Option<Duration> {
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok()?.try_into().ok(),
    }
}

fn point_in_time(rfc_3339: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(rfc_3339.parse::<Timestamp>().ok()?.as_duration().try_into().ok()?)
}

fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

/// Whether an error speaks of a limit that opens again by itself.
pub(crate) fn names_a_rate(body: &str) -> bool {
    RATE_MARKS.iter().any(|mark| body.contains(mark)) || wait_in_words(body).is_some()
}

pub(crate) fn measure(body: &str) -> Option<Measure> {
    MEASURE_MARKS.iter().find(|(mark, _)| body.contains(mark)).map(|(_, measure)| *measure)
}

/// Whether an error says that the request is larger than the whole limit.
pub(crate) fn says_never_fits(body: &str) -> bool {
    let number_after = |mark: &str| {
        let rest = body.split(mark).skip(1).find(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))?;
        rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let is_over = number_after("requested ").zip(number_after("limit ")).is_some_and(|(asked, limit)| asked > limit);
    is_over || (names_a_rate(body) && (body.contains("request too large") || number_after("limit: ") == Some(0)))
}

/// Whether a request was refused for its tokens while none of that limit was in use. The headers give the limit for
/// each minute, so they say nothing of any other.
pub(crate) fn shows_never_fits(body: &str, quotas: &[Quota]) -> bool {
    let measure = measure(body).filter(|measure| *measure != Measure::Requests && body.contains("tokens per min"));
    quotas.iter().any(|quota| Some(quota.measure) == measure && quota.remaining >= quota.limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_wait_is_read_in_each_form() {
        let from_header = |name, value| retry_after_ms(&headers(&[(name, value)]), "");
        assert_eq!(from_header("retry-after", "2"), Some(2000));
        assert_eq!(from_header("retry-after-ms", "250"), Some(250));
        assert_eq!(from_header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert_eq!(from_header("retry-after", "-1"), None);
        assert_eq!(from_header("retry-after", "NaN"), None);
        for (body, wait) in [
            (r#"{"retrydelay": "20s"}"#, Some(20_000)),
            ("please retry in 2.5s.", Some(2500)),
            ("please try again in 1m30.002s. visit", Some(90_002)),
            ("try again in 6ms\"", Some(6)),
            ("please retry after 6 seconds.", Some(6000)),
            ("try again in 2 minutes", Some(120_000)),
            ("try again in a while", None),
        ] {
            assert_eq!(retry_after_ms(&HeaderMap::new(), body), wait, "{body}");
        }
    }

    #[test]
    fn quotas_are_read_from_both_vendors_headers() {
        let openai = headers(&[
            ("x-ratelimit-limit-tokens", "30000"),
            ("x-ratelimit-remaining-tokens", "29000"),
            ("x-ratelimit-reset-tokens", "6m0s"),
            ("x-ratelimit-limit-requests", "unlimited"),
        ]);
        assert_eq!(quotas(&openai), [Quota::new(Measure::Tokens, 30_000, 29_000, 360_000)]);
        let anthropic = headers(&[
            ("date", "Sun, 06 Nov 1994 08:49:37 GMT"),
            ("anthropic-ratelimit-input-tokens-limit", "50"),
            ("anthropic-ratelimit-input-tokens-remaining", "0"),
            ("anthropic-ratelimit-input-tokens-reset", "1994-11-06T08:50:00Z"),
        ]);
        assert_eq!(quotas(&anthropic), [Quota::new(Measure::InputTokens, 50, 0, 23_000)]);
    }

    #[test]
    fn a_refusal_with_the_named_limit_unused_can_never_pass() {
        let tokens = |remaining| [Quota::new(Measure::InputTokens, 1000, remaining, 0)];
        assert!(shows_never_fits("input tokens per minute", &tokens(1000)));
        assert!(!shows_never_fits("input tokens per minute", &tokens(999)));
        assert!(!shows_never_fits("output tokens per minute", &tokens(1000)));
        assert!(!shows_never_fits("input tokens per day", &tokens(1000)));
    }
}
