//! DeepSeek, on both of its endpoints.

use std::time::{SystemTime, UNIX_EPOCH};

use atlas_provider_http::{Draft, HttpModule, Vendor, described};
use atlas_provider_sdk::{
    Description, Failure, FailureCode, Module, Reply, Stop, StructuredOutput, Thinking, Transport,
};
use serde_json::json;

pub fn module() -> impl Module {
    HttpModule(Deepseek)
}

#[derive(Clone)]
struct Deepseek;

impl Vendor for Deepseek {
    const TAKES_EFFORT_ON_ANTHROPIC: bool = true;
    const NEEDS_REASONING_BACK: bool = true;

    fn describe(&self) -> Description {
        described("deepseek").clone()
    }

    fn structured_output(&self, transport: Transport) -> StructuredOutput {
        if transport == Transport::Openai { StructuredOutput::JsonObject } else { StructuredOutput::None }
    }

    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        let effort = match level {
            Thinking::Off => return draft.body["thinking"] = json!({"type": "disabled"}),
            Thinking::Low => "low",
            Thinking::Medium | Thinking::High => "high",
            Thinking::Xhigh => "max",
        };
        draft.body["thinking"] = json!({"type": "enabled"});
        match draft.transport {
            Transport::Openai => draft.body["reasoning_effort"] = effort.into(),
            Transport::Anthropic => draft.body["output_config"]["effort"] = effort.into(),
        }
    }

    fn review(&self, mut reply: Reply, sent: SystemTime) -> Result<Reply, Failure> {
        let hour = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 3600;
        if let Some(usage) = &mut reply.usage {
            usage.off_peak = !(hour(sent)..=hour(sent.max(SystemTime::now()))).any(is_peak);
        }
        let (code, reason) = match &reply.stop {
            Stop::Other(word) if word == "insufficient_system_resource" => (
                FailureCode::Unavailable,
                "DeepSeek ran out of capacity and cut the reply (insufficient_system_resource)",
            ),
            Stop::Other(word) if word == "aborted" => (FailureCode::StreamCut, "DeepSeek cut the reply (aborted)"),
            _ => return Ok(reply),
        };
        let mut failure = Failure::new(code, reply.usage.into(), reason);
        failure.partial_text = reply.text;
        Err(failure)
    }
}

/// Chinese holidays are off-peak too, but counting them as peak only overstates.
fn is_peak(hours_since_epoch: u64) -> bool {
    let days_since_monday = (hours_since_epoch / 24 + 3) % 7;
    days_since_monday < 5 && described("deepseek").peak_hours.contains(&((hours_since_epoch % 24) as u8))
}

#[cfg(test)]
mod tests {
    use super::is_peak;

    #[test]
    fn peak_hours_are_weekday_mornings() {
        // 2026-12-21 00:00 UTC, a Monday.
        let monday = 1_797_811_200 / 3600;
        let peak_hours = |day: u64| (0..24).filter(|hour| is_peak(monday + 24 * day + hour)).collect::<Vec<_>>();
        assert!((0..5).all(|day| peak_hours(day) == [1, 2, 3, 6, 7, 8, 9]));
        assert!((5..7).all(|day| peak_hours(day).is_empty()));
    }
}
