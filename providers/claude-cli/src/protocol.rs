//! Anthropic's Messages protocol, as the gateway needs to know it.

use atlas_provider_sdk::agent::{Api, Body, Protocol};
use serde_json::{Map, Value, json};

/// Only these are passed on to a vendor: others can change what a request costs.
const SAFE_BETAS: [&str; 3] = ["claude-code-", "interleaved-thinking-", "effort-"];
/// The least that the protocol takes.
const THINKING_TOKENS_MIN: u64 = 1024;
/// Any other field may buy a faster or dearer service than the price is for.
const FIELDS: &str =
    "messages system tools tool_choice thinking output_config temperature top_p top_k stop_sequences stream";

pub(crate) struct Messages;

impl Protocol for Messages {
    fn api(&self) -> Api {
        Api::Messages
    }

    fn path(&self) -> &'static str {
        "/v1/messages"
    }

    fn token_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn features_header(&self) -> &'static str {
        "anthropic-beta"
    }

    fn safe_features(&self, asked: &str) -> String {
        safe_betas(asked)
    }

    fn make_priceable(&self, body: &mut Body, model: &str, may_browse: bool) -> Result<(), &'static str> {
        make_priceable(body, model, may_browse)
    }

    fn output_cap(&self, body: &Body) -> Option<u32> {
        body.get("max_tokens")?.as_u64()?.try_into().ok()
    }

    fn limit_output(&self, body: &mut Body, tokens: u32) {
        limit_output(body, tokens);
    }

    fn is_streamed(&self, body: &Body) -> bool {
        body.get("stream") == Some(&Value::Bool(true))
    }

    fn ping(&self) -> &'static str {
        "event: ping\ndata: {\"type\": \"ping\"}\n\n"
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let kind = if status >= 500 { "api_error" } else { "invalid_request_error" };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn error_event(&self, error: &Value) -> String {
        format!("event: error\ndata: {error}\n\n")
    }
}

pub fn safe_betas(header: &str) -> String {
    let betas = header.split(',').map(str::trim).filter(|beta| SAFE_BETAS.iter().any(|safe| beta.starts_with(safe)));
    betas.collect::<Vec<_>>().join(",")
}

/// Leaves only what the plan's price and the request's size account for, and nothing that has the vendor fetch for the agent.
fn make_priceable(body: &mut Map<String, Value>, model: &str, may_browse: bool) -> Result<(), &'static str> {
    body.retain(|field, _| FIELDS.split(' ').any(|known| known == field));
    body.insert("model".to_owned(), model.into());
    if let Some(Value::Array(tools)) = body.get_mut("tools") {
        tools.retain(|tool| {
            tool["type"].as_str().is_none_or(|kind| kind == "custom" || (may_browse && kind.starts_with("web_")))
        });
    }
    let mut blocks: Vec<&mut Value> = body.values_mut().collect();
    while let Some(block) = blocks.pop() {
        match block {
            Value::Array(items) => blocks.extend(items),
            Value::Object(fields) => {
                if fields.get("source").is_some_and(|source| source["type"] == "url" || source["type"] == "file") {
                    return Err("a request must hold its own images and documents");
                }
                // A longer life for a cache entry has a price of its own.
                fields.get_mut("cache_control").and_then(Value::as_object_mut).map(|control| control.remove("ttl"));
                blocks.extend(
                    fields
                        .iter_mut()
                        .filter(|(name, _)| matches!(name.as_str(), "content" | "source"))
                        .map(|(_, inner)| inner),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// A thinking budget must be below the output cap.
fn limit_output(body: &mut Map<String, Value>, tokens: u32) {
    body.insert("max_tokens".to_owned(), tokens.into());
    let tokens = u64::from(tokens);
    if let Some(thinking) = body
        .get_mut("thinking")
        .filter(|thinking| thinking["budget_tokens"].as_u64().is_some_and(|budget| budget >= tokens))
    {
        if tokens > THINKING_TOKENS_MIN {
            thinking["budget_tokens"] = (tokens - 1).into();
        } else {
            *thinking = serde_json::json!({"type": "disabled"});
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(value: Value) -> Map<String, Value> {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn a_request_keeps_only_what_its_price_covers() {
        let request = json!({
            "model": "dearer", "service_tier": "priority", "mcp_servers": [{}],
            "system": [{"text": "s", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
            "tools": [{"name": "Read"}, {"type": "web_search_1"}, {"type": "code_execution_1"}],
        });
        let cleaned = |may_browse| {
            let mut body = object(request.clone());
            make_priceable(&mut body, "m", may_browse).map(|()| Value::Object(body)).unwrap()
        };
        let system = json!([{"text": "s", "cache_control": {"type": "ephemeral"}}]);
        assert_eq!(cleaned(false), json!({"model": "m", "system": system, "tools": [{"name": "Read"}]}));
        assert_eq!(cleaned(true)["tools"], json!([{"name": "Read"}, {"type": "web_search_1"}]));

        let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/?secret"}});
        let mut fetching = object(json!({"messages": [{"content": [{"type": "tool_result", "content": [image]}]}]}));
        assert!(make_priceable(&mut fetching, "m", false).is_err());
    }

    #[test]
    fn a_thinking_budget_follows_a_lowered_cap() {
        let thinking = |tokens| {
            let mut body = object(json!({"thinking": {"type": "enabled", "budget_tokens": 4000}}));
            limit_output(&mut body, tokens);
            body["thinking"].clone()
        };
        assert_eq!((&thinking(8000)["budget_tokens"], &thinking(2000)["budget_tokens"]), (&json!(4000), &json!(1999)));
        assert_eq!(thinking(1024), json!({"type": "disabled"}));
    }
}
