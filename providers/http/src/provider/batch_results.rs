//! Reading what a batch has left for each of its items.

use std::collections::HashMap;

use atlas_provider_sdk::{Billing, Failure, FailureCode, Reply, Setting, Transport};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::protocol::Protocol;
use crate::{error, refusal, stream};

/// An item's error can name only what its request had, so each of these is taken to have been sent.
const REFUSABLE: [Setting; 5] =
    [Setting::Temperature, Setting::Seed, Setting::OutputFormat, Setting::MaxTokens, Setting::Cache];

/// By each item's id.
pub async fn read_batch_results(
    lines: &[u8],
    transport: Transport,
) -> Result<HashMap<String, Result<Reply, Failure>>, Failure> {
    let mut results = HashMap::new();
    for line in serde_json::Deserializer::from_slice(lines).into_iter::<Value>() {
        let line = line.map_err(|_| stream::bad("a batch's results are not JSON Lines"))?;
        let result = match transport {
            Transport::Anthropic => anthropic_result(&line).await,
            Transport::Openai => openai_result(&line).await,
        };
        results.insert(line["custom_id"].as_str().unwrap_or_default().to_owned(), result);
    }
    Ok(results)
}

fn unanswered(why: &str) -> Failure {
    Failure::new(FailureCode::Timeout, Billing::Free, format!("its batch ended before it was answered ({why})"))
}

pub(super) fn refusal_of_item(status: u16, body: &Value) -> Failure {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut failure = error::from_status(status, &HeaderMap::new(), body.to_string().as_bytes());
    failure.refused_setting = refusal::refused_setting(&failure, &REFUSABLE);
    failure
}

async fn reply_in(body: &Value, protocol: Protocol) -> Result<Reply, Failure> {
    let mut result = stream::read_whole(body.to_string().as_bytes(), protocol.reader(), &|_| {}).await;
    if let Ok(Reply { usage: Some(usage), .. }) | Err(Failure { billing: Billing::Used(usage), .. }) = &mut result {
        usage.batched = true;
        usage.reported_nanousd = None;
    }
    result
}

async fn openai_result(line: &Value) -> Result<Reply, Failure> {
    let body = &line["response"]["body"];
    match (line["response"]["status_code"].as_u64(), line["error"]["code"].as_str()) {
        (Some(200), _) => {
            reply_in(body, if body["output"].is_array() { Protocol::Responses } else { Protocol::Chat }).await
        }
        (_, Some(code @ ("batch_expired" | "batch_cancelled"))) => Err(unanswered(code)),
        (Some(status), _) => Err(refusal_of_item(status as u16, body)),
        (None, _) => Err(refusal_of_item(500, line)),
    }
}

async fn anthropic_result(line: &Value) -> Result<Reply, Failure> {
    let result = &line["result"];
    let status = match (result["type"].as_str().unwrap_or_default(), result["error"]["error"]["type"].as_str()) {
        ("succeeded", _) => return reply_in(&result["message"], Protocol::Messages).await,
        (why @ ("expired" | "canceled"), _) => return Err(unanswered(why)),
        (_, Some("invalid_request_error" | "not_found_error")) => 400,
        (_, Some("authentication_error" | "permission_error")) => 403,
        (_, Some("billing_error")) => 402,
        (_, Some("rate_limit_error")) => 429,
        _ => 500,
    };
    Err(refusal_of_item(status, &result["error"]))
}
