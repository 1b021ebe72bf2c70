//! Finding which optional setting a server has refused.

use atlas_provider_sdk::{Failure, FailureCode, Setting};
use serde_json::Value;

/// Where each setting stands in a request, on any protocol.
const PLACES: [(Setting, &[&str]); 6] = [
    (Setting::Temperature, &["/temperature"]),
    (Setting::Seed, &["/seed", "/random_seed"]),
    (Setting::Thinking, &["/reasoning_effort", "/reasoning", "/thinking", "/enable_thinking", "/output_config/effort"]),
    (Setting::OutputFormat, &["/response_format", "/text/format", "/output_config/format"]),
    (Setting::StreamOptions, &["/stream_options"]),
    (Setting::MaxTokens, &["/max_tokens"]),
];

/// What servers call each in their errors.
fn setting_called(word: &str) -> Option<Setting> {
    match word {
        "temperature" => Some(Setting::Temperature),
        "seed" | "random_seed" => Some(Setting::Seed),
        "reasoning_effort" | "effort" | "reasoning" | "thinking" | "enable_thinking" => Some(Setting::Thinking),
        "response_format" | "json_schema" | "json_object" | "format" => Some(Setting::OutputFormat),
        "stream_options" | "include_usage" => Some(Setting::StreamOptions),
        // An error about the cap's size names only the field that was sent.
        "max_completion_tokens" => Some(Setting::MaxTokens),
        _ => None,
    }
}

pub(crate) fn settings_in(body: &Value) -> Vec<Setting> {
    let is_sent = |places: &[&str]| places.iter().any(|place| body.pointer(place).is_some());
    PLACES.into_iter().filter(|(_, places)| is_sent(places)).map(|(setting, _)| setting).collect()
}

/// The first of the settings that were sent which the error names. An error that first points at the messages is
/// about them, whatever it goes on to say or quote.
pub(crate) fn refused_setting(failure: &Failure, sent: &[Setting]) -> Option<Setting> {
    if failure.code != FailureCode::BadRequest {
        return None;
    }
    let reason = failure.reason.to_lowercase();
    if reason.starts_with("http 404") || reason.starts_with("http 405") {
        return Some(Setting::ResponsesApi).filter(|setting| sent.contains(setting) && !reason.contains("model"));
    }
    // The marks are within the messages, so such an error does point at those.
    if sent.contains(&Setting::Cache) && (reason.contains("cache_control") || reason.contains("prompt_cache")) {
        return Some(Setting::Cache);
    }
    if reason.contains("context") {
        return None;
    }
    let words = reason.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.take_while(|word| *word != "messages").filter_map(setting_called).find(|setting| sent.contains(setting))
}

#[cfg(test)]
mod tests {
    use atlas_provider_sdk::Billing;

    use super::*;

    #[test]
    fn an_error_names_a_setting_only_if_it_was_sent_and_comes_first() {
        let sent = [Setting::Temperature, Setting::Thinking, Setting::StreamOptions];
        for (reason, setting) in [
            ("`temperature` may only be 1 when thinking is enabled", Some(Setting::Temperature)),
            ("Unsupported value: 'reasoning_effort' cannot be 'none'", Some(Setting::Thinking)),
            (r#"{"loc":["body","stream_options"],"msg":"Extra inputs"}"#, Some(Setting::StreamOptions)),
            ("Unknown name \"seed\"", None),
            ("messages.1.content.1: thinking blocks cannot be modified", None),
            ("input length and thinking exceed the context limit", None),
            ("property 'reasoning_content' is unsupported", None),
        ] {
            let failure = Failure::new(FailureCode::BadRequest, Billing::Free, reason);
            assert_eq!(refused_setting(&failure, &sent), setting, "{reason}");
        }
    }
}
