//! Reading the many shapes of a `usage` object.

use atlas_provider_sdk::Usage;
use serde_json::Value;

/// `None` unless both sides were counted: half a report would pass for a cheap call.
pub(crate) fn read(usage: &Value) -> Option<Usage> {
    let count = |pointer: &str| usage.pointer(pointer)?.as_u64();
    let (mut input, mut output) = match count("/prompt_tokens") {
        Some(prompt) => (prompt, count("/completion_tokens")?),
        None => (count("/input_tokens")?, count("/output_tokens")?),
    };
    let cached = count("/prompt_tokens_details/cached_tokens")
        .max(count("/prompt_cache_hit_tokens"))
        .max(count("/prompt_tokens_details/prompt_cache_hit_tokens"))
        .max(count("/cache_read_input_tokens"))
        .unwrap_or(0);
    let written =
        count("/prompt_tokens_details/cache_write_tokens").max(count("/cache_creation_input_tokens")).unwrap_or(0);
    let cache_total = cached.saturating_add(written);
    // Anthropic's shape, which gateways pass through, counts the cache beside the input.
    if count("/prompt_tokens").is_none() || cache_total > input {
        input = input.saturating_add(cache_total);
    }

    let mut reasoning = count("/completion_tokens_details/reasoning_tokens")
        .max(count("/output_tokens_details/thinking_tokens"))
        .max(count("/reasoning_tokens"))
        .unwrap_or(0);
    // Some vendors count reasoning beside the output, and some show it only in the total.
    let unexplained = count("/total_tokens").unwrap_or(0).saturating_sub(input).saturating_sub(output);
    if unexplained > 0 {
        output += unexplained;
        reasoning = reasoning.max(unexplained);
    } else if reasoning > output {
        output = output.saturating_add(reasoning);
    }

    // Servers that do not count send zeros, and no real prompt is empty.
    (input > 0).then(|| {
        // With the user's own key for a vendor, OpenRouter's `cost` is only its fee.
        let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
        let reported_usd = usage["cost"].as_f64().map(|usd| usd + upstream.unwrap_or(0.0)).filter(|usd| *usd >= 0.0);
        let mut usage = Usage::new(input, output);
        usage.reported_nanousd = reported_usd.map(|usd| (usd * 1e9).round() as u64);
        usage.cached_input_tokens = cached;
        usage.cache_write_tokens = written;
        usage.reasoning_tokens = reasoning;
        usage
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cached_tokens_are_counted_once_in_every_shape() {
        for shape in [
            json!({"prompt_tokens": 1000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 900}}),
            json!({"prompt_tokens": 1000, "completion_tokens": 5, "prompt_cache_hit_tokens": 900}),
            json!({"input_tokens": 100, "output_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": null}),
            json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 1005, "cache_read_input_tokens": 900}),
        ] {
            let usage = read(&shape).unwrap();
            let counts = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens);
            assert_eq!(counts, (1000, 900, 5), "{shape}");
        }
    }

    #[test]
    fn reasoning_is_output_whether_inside_or_beside_the_count() {
        let details = json!({"reasoning_tokens": 900});
        for shape in [
            json!({"prompt_tokens": 10, "completion_tokens": 1000, "total_tokens": 1010, "completion_tokens_details": details}),
            json!({"prompt_tokens": 10, "completion_tokens": 100, "total_tokens": 1010, "completion_tokens_details": details}),
            json!({"prompt_tokens": 10, "completion_tokens": 100, "completion_tokens_details": details}),
            json!({"prompt_tokens": 10, "completion_tokens": 100, "total_tokens": 1010}),
        ] {
            let usage = read(&shape).unwrap();
            assert_eq!((usage.output_tokens, usage.reasoning_tokens), (1000, 900), "{shape}");
        }
    }

    #[test]
    fn zeros_and_half_reports_are_no_usage() {
        for shape in [
            json!(null),
            json!({"prompt_tokens": 0, "completion_tokens": 0}),
            json!({"prompt_tokens": 10}),
            json!({"prompt_tokens": -1, "completion_tokens": 3}),
        ] {
            assert_eq!(read(&shape), None, "{shape}");
        }
    }
}
