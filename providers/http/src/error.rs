//! Turning transport errors, error statuses and error objects into classified failures.

use atlas_provider_sdk::{Billing, Failure, FailureCode, LimitMet, describe_error};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::limits;

/// Vendors report an empty account as 400, 402, 403 or 429, so only the body can tell.
const OUT_OF_CREDIT_MARKS: [&str; 16] = [
    "insufficient_user_quota",
    "insufficient balance",
    "insufficient_balance",
    "insufficient credit",
    "billing_error",
    "billing_hard_limit",
    "spend limit",
    "overdue balance",
    "credit_balance",
    "credit balance",
    "spend_limit",
    "usage_limit_exceeded",
    "api usage limits",
    "accountoverdue",
    "arrearage",
    "余额不足",
];
/// OpenAI's words for an empty account, which Gemini and Alibaba use for a rate limit.
const QUOTA_MARKS: [&str; 2] = ["insufficient_quota", "exceeded your current quota"];

pub(crate) fn from_transport(mut error: reqwest::Error) -> Failure {
    // The query may hold a key.
    if let Some(url) = error.url_mut() {
        url.set_query(None);
    }
    let (code, billing) = if error.is_builder() {
        (FailureCode::BadRequest, Billing::Free)
    } else if error.is_connect() {
        (FailureCode::Unavailable, Billing::Free)
    } else {
        (FailureCode::StreamCut, Billing::Unknown)
    };
    Failure::new(code, billing, describe_error(&error))
}

pub(crate) fn from_status(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Failure {
    let body = String::from_utf8_lossy(body);
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let detail = if status.is_redirection() {
        "redirects are not followed; put the final address in providers.json"
    } else {
        [&json["error"], &json[0]["error"], &json["detail"]["error"], &json]
            .into_iter()
            .find_map(message)
            .unwrap_or(body.trim())
    };
    let detail = if detail.is_empty() { status.canonical_reason().unwrap_or("no explanation") } else { detail };
    let reason = format!("HTTP {}: {detail}", status.as_u16());
    let mut failure = Failure::new(classify(status.as_u16(), &body), Billing::Free, reason);
    let words = body.to_lowercase();
    failure.retry_after_ms = limits::retry_after_ms(headers, &words);
    if failure.code == FailureCode::RateLimited {
        let mut limit = LimitMet::default();
        limit.measure = limits::measure(&words);
        limit.quotas = limits::quotas(headers);
        if limits::shows_never_fits(&words, &limit.quotas) {
            failure.code = FailureCode::RequestTooLarge;
        }
        failure.limit = Some(limit.into());
    }
    failure
}

/// An `error` object inside a 200 response. Once a token has come, the call is not known to be free.
pub(crate) fn from_object(error: &Value, has_reply_begun: bool) -> Failure {
    let text = error.to_string();
    let code = &error["code"];
    let status = code.as_u64().or_else(|| code.as_str()?.parse().ok());
    let status = status.and_then(|status| u16::try_from(status).ok()).filter(|s| (400..600).contains(s));
    let status = status.or(match error["type"].as_str().filter(|kind| *kind != "error").or(code.as_str()) {
        Some("invalid_request_error" | "invalid_prompt" | "context_length_exceeded") => Some(400),
        Some("authentication_error" | "permission_error") => Some(401),
        Some("rate_limit_error" | "rate_limit_exceeded") => Some(429),
        Some("overloaded_error") => Some(529),
        _ => None,
    });
    let reason = format!("error inside HTTP 200: {}", message(error).unwrap_or(&text));
    let is_turned_away = !has_reply_begun && matches!(status, Some(429 | 503 | 529));
    let code = match classify(status.unwrap_or(500), &text) {
        // `rate_limited` promises a free call, which this may not have been.
        FailureCode::RateLimited if !is_turned_away => FailureCode::Unavailable,
        code => code,
    };
    Failure::new(code, if is_turned_away { Billing::Free } else { Billing::Unknown }, reason)
}

fn message(error: &Value) -> Option<&str> {
    error.as_str().or(error["message"].as_str())
}

/// What an error status means, given the body that came with it.
pub fn classify(status: u16, body: &str) -> FailureCode {
    let body = body.to_lowercase();
    let has_any = |marks: &[&str]| marks.iter().any(|mark| body.contains(mark));
    let is_rate_limit = status == 429 && limits::names_a_rate(&body);
    if has_any(&OUT_OF_CREDIT_MARKS) || (has_any(&QUOTA_MARKS) && !is_rate_limit) {
        return FailureCode::OutOfCredit;
    }
    match status {
        413 | 429 if limits::says_never_fits(&body) => FailureCode::RequestTooLarge,
        // llama.cpp's answer when it has no projector, which no wait would change.
        500 if has_any(&["image input is not supported"]) => FailureCode::BadRequest,
        // Gemini answers a wrong key with 400.
        400 if has_any(&["api key not valid", "pass a valid api key"]) => FailureCode::Auth,
        401 | 403 => FailureCode::Auth,
        // Tavily's plan and pay-as-you-go limits are 432 and 433.
        402 | 432 | 433 => FailureCode::OutOfCredit,
        408 => FailureCode::Timeout,
        429 => FailureCode::RateLimited,
        409 | 500.. => FailureCode::Unavailable,
        _ => FailureCode::BadRequest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_outranks_the_status() {
        for (status, body, code) in [
            (429, r#"{"error":{"type":"insufficient_quota"}}"#, FailureCode::OutOfCredit),
            (429, r#"{"error":{"code":"rate_limit_exceeded"}}"#, FailureCode::RateLimited),
            (403, r#"{"error":{"code":"AccountOverdueError"}}"#, FailureCode::OutOfCredit),
            (400, "API key not valid. Please pass a valid API key.", FailureCode::Auth),
            (403, "forbidden", FailureCode::Auth),
            (400, r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, FailureCode::BadRequest),
            (432, "This request exceeds your plan's set usage limit.", FailureCode::OutOfCredit),
            (529, "<html>", FailureCode::Unavailable),
            (429, "You exceeded your current quota, please check your plan.", FailureCode::OutOfCredit),
            (429, "You exceeded your current quota. Please retry in 20s.", FailureCode::RateLimited),
            (429, "insufficient_quota: see /error-code#token-limit", FailureCode::RateLimited),
            (429, "Rate limit on tokens per min (TPM): Limit 900, Used 800, Requested 200.", FailureCode::RateLimited),
            (429, "Rate limit on tokens per min (TPM): Limit 900, Requested 901.", FailureCode::RequestTooLarge),
            (413, "Request too large for this model on tokens per minute", FailureCode::RequestTooLarge),
            (429, "RESOURCE_EXHAUSTED: free_tier_requests, limit: 0, model: m", FailureCode::RequestTooLarge),
            (413, "Request too large", FailureCode::BadRequest),
        ] {
            assert_eq!(classify(status, body), code, "{status} {body}");
        }
    }
}
