//! Reading the CLI's JSON lines. Its `subtype` says `success` for most failures, so it is never consulted.

use std::time::{Duration, SystemTime};

use atlas_provider_http::classify;
use atlas_provider_sdk::{Billing, Failure, FailureCode, REPLY_BYTES_MAX, Reply, Stop, Usage};
use serde_json::Value;

use crate::process::Exit;

#[derive(Default)]
pub(crate) struct Transcript {
    reply: Reply,
    /// Text as it streamed in, which is all there is of a reply that was cut.
    streamed: String,
    streamed_reasoning_bytes: usize,
    saw_event: bool,
    /// Replies that a server began.
    replies: u32,
    /// The CLI's word for an API error, such as `authentication_failed`.
    error: Option<String>,
    limit_reset: Option<SystemTime>,
    result: Option<Value>,
}

impl Transcript {
    /// Lines that are not JSON are notices, and are skipped.
    pub fn take(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Value>(line) else { return };
        self.saw_event = true;
        self.limit_reset = limit_reset(&event).or(self.limit_reset);
        match event["type"].as_str().unwrap_or_default() {
            "stream_event" => {
                let inner = &event["event"];
                self.replies += u32::from(inner["type"] == "message_start");
                self.streamed.extend(inner["delta"]["text"].as_str());
                self.streamed_reasoning_bytes += inner["delta"]["thinking"].as_str().map_or(0, str::len);
            }
            // The CLI words an error as a message from the model.
            "assistant" if event["error"].is_string() => self.error = event["error"].as_str().map(str::to_owned),
            "assistant" => {
                for block in event["message"]["content"].as_array().into_iter().flatten() {
                    self.reply.text.extend(block["text"].as_str());
                    self.reply.reasoning.extend(block["thinking"].as_str());
                    self.reply.hidden_reasoning |= block["type"] == "redacted_thinking" || block["thinking"] == "";
                }
            }
            "result" => self.result = Some(event),
            _ => {}
        }
    }

    pub fn bytes(&self) -> usize {
        (self.streamed.len() + self.streamed_reasoning_bytes).max(self.reply.text.len() + self.reply.reasoning.len())
    }

    pub fn is_over(&self) -> bool {
        self.result.is_some() || self.bytes() > REPLY_BYTES_MAX
    }

    pub fn into_reply(mut self, exit: &Exit) -> Result<Reply, Failure> {
        if self.bytes() > REPLY_BYTES_MAX {
            let reason = format!("the reply is larger than {} MiB", REPLY_BYTES_MAX >> 20);
            return Err(Failure::new(FailureCode::BadResponse, Billing::Unknown, reason));
        }
        let result = self.result.take();
        let stop = result.as_ref().map_or_else(|| Err(self.no_result(exit)), |result| self.stop(result));
        self.reply.stop = stop.map_err(|mut failure| {
            failure.partial_text = self.streamed;
            failure
        })?;
        self.reply.usage = result.as_ref().and_then(usage);
        Ok(self.reply)
    }

    fn no_result(&self, exit: &Exit) -> Failure {
        let status = exit.status.map_or("killed".to_owned(), |status| status.to_string());
        let reason = format!("the Claude CLI ended ({status}) with no result: {}", exit.stderr);
        // It announces itself before it sends anything, so one that exits in silence refused its arguments.
        if self.saw_event || exit.status.is_none_or(|status| status.success() || status.code().is_none()) {
            Failure::new(FailureCode::StreamCut, Billing::Unknown, reason)
        } else {
            Failure::new(FailureCode::BadRequest, Billing::Free, reason + ". It may need `claude update`")
        }
    }

    fn stop(&self, result: &Value) -> Result<Stop, Failure> {
        let words = result["result"].as_str().or(result["errors"][0].as_str()).unwrap_or("no explanation");
        // Running out of budget is how every call is made to end.
        let is_error = result["is_error"] != false && result["terminal_reason"] != "budget_exhausted";
        match (self.error.as_deref(), result["stop_reason"].as_str()) {
            (_, Some("refusal")) => Ok(Stop::Refused("refusal".to_owned())),
            (Some("max_output_tokens"), _) => Ok(Stop::Length),
            _ if is_error || self.error.is_some() => Err(self.api_failure(result, words)),
            (_, None) => {
                Err(Failure::new(FailureCode::StreamCut, Billing::Unknown, "the reply ended with no stop reason"))
            }
            // With no usage its budget never trips, and it has joined a cut reply to another.
            _ if self.replies > 1 && !self.reply.text.is_empty() => Ok(Stop::Length),
            (_, Some("end_turn" | "stop_sequence")) => Ok(Stop::Complete),
            (_, Some("max_tokens" | "model_context_window_exceeded")) => Ok(Stop::Length),
            (_, Some(other)) => Ok(Stop::Other(other.to_owned())),
        }
    }

    fn api_failure(&self, result: &Value, words: &str) -> Failure {
        let status = result["api_error_status"].as_u64().and_then(|status| u16::try_from(status).ok());
        let never_sent = ["ECONNREFUSED", "ConnectionRefused", "ENOTFOUND", "Unable to connect"];
        let (code, is_free) = match (self.error.as_deref(), status) {
            _ if is_usage_limit(result) => (FailureCode::RateLimited, true),
            (Some("billing_error"), _) => (FailureCode::OutOfCredit, true),
            (_, Some(status)) => (classify(status, words), true),
            (Some("authentication_failed"), _) => (FailureCode::Auth, true),
            _ if result["terminal_reason"] == "prompt_too_long" || result["terminal_reason"] == "blocking_limit" => {
                (FailureCode::BadRequest, true)
            }
            _ => (FailureCode::Unavailable, never_sent.iter().any(|mark| words.contains(mark))),
        };
        let billing = if is_free && self.replies == 0 { Billing::Free } else { Billing::Unknown };
        let mut failure = Failure::new(code, billing, format!("the Claude CLI said: {words}"));
        let reset = self.limit_reset.filter(|_| code == FailureCode::RateLimited);
        failure.retry_after_ms =
            reset.and_then(|reset| reset.duration_since(SystemTime::now()).ok()).map(|left| left.as_millis() as u64);
        failure
    }
}

/// Its words for a subscription's limit can read like those for an empty account.
pub(crate) fn is_usage_limit(result: &Value) -> bool {
    result["api_error"] == "usage_limit_reached"
}

/// When a subscription's limit resets, if this event says that it has been reached.
pub(crate) fn limit_reset(event: &Value) -> Option<SystemTime> {
    let places = [&event["rate_limit_info"], &event["api_error_params"]["rate_limit_info"]];
    let info = places.into_iter().find(|info| info["status"] == "rejected")?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(info["resetsAt"].as_u64()?))
}

/// From `modelUsage`, since `usage` lacks the request that passed the budget.
pub(crate) fn usage(result: &Value) -> Option<Usage> {
    let models = result["modelUsage"].as_object()?;
    let total = |field: &str| models.values().filter_map(|model| model[field].as_u64()).fold(0, u64::saturating_add);
    let cached = total("cacheReadInputTokens");
    let written = total("cacheCreationInputTokens");
    let mut usage =
        Usage::new(total("inputTokens").saturating_add(cached).saturating_add(written), total("outputTokens"));
    usage.cached_input_tokens = cached;
    usage.cache_write_tokens = written;
    usage.reasoning_tokens = total("thinkingTokens");
    // For a model that it does not know, it makes a price up.
    let is_priced = models.values().all(|model| model["costBasis"] != "unknown");
    usage.reported_nanousd =
        result["total_cost_usd"].as_f64().filter(|_| is_priced).map(|usd| (usd * 1e9).round() as u64);
    (usage.input_tokens > 0).then_some(usage)
}
