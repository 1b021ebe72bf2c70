//! OpenAI's Responses API, as the gateway needs to know it.

use atlas_provider_sdk::agent::{Api, Body, Protocol};
use serde_json::{Value, json};

/// Any other field may buy a dearer service than the price is for, or bring in stored text that the request's size does not show.
const FIELDS: [&str; 10] = [
    "input",
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning",
    "text",
    "include",
    "prompt_cache_key",
    "stream",
];
const REASONING_FIELDS: [&str; 3] = ["effort", "summary", "context"];
/// The least that the API takes.
const OUTPUT_TOKENS_MIN: u32 = 16;

pub(crate) struct Responses;

impl Protocol for Responses {
    fn api(&self) -> Api {
        Api::Responses
    }

    fn path(&self) -> &'static str {
        "/v1/responses"
    }

    fn token_header(&self) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    /// It marks a request whose tools are in its `input`.
    fn features_header(&self) -> &'static str {
        "x-openai-internal-codex-responses-lite"
    }

    fn safe_features(&self, asked: &str) -> String {
        if asked == "true" { asked.to_owned() } else { String::new() }
    }

    fn make_priceable(&self, body: &mut Body, model: &str, may_browse: bool) -> Result<(), &'static str> {
        body.retain(|field, _| FIELDS.contains(&field.as_str()));
        body.insert("model".to_owned(), model.into());
        body.insert("store".to_owned(), false.into());
        body.insert("service_tier".to_owned(), "default".into());
        if let Some(Value::Object(reasoning)) = body.get_mut("reasoning") {
            reasoning.retain(|field, _| REASONING_FIELDS.contains(&field.as_str()));
        }
        keep_own_tools(body.get_mut("tools"), may_browse);
        for item in body.get_mut("input").and_then(Value::as_array_mut).into_iter().flatten() {
            keep_own_tools(item.get_mut("tools"), may_browse);
            if names_outside_content(item) {
                return Err("a request must hold its own images, files and history");
            }
        }
        Ok(())
    }

    fn output_cap(&self, body: &Body) -> Option<u32> {
        body.get("max_output_tokens")?.as_u64()?.try_into().ok()
    }

    fn limit_output(&self, body: &mut Body, tokens: u32) {
        body.insert("max_output_tokens".to_owned(), tokens.max(OUTPUT_TOKENS_MIN).into());
    }

    fn is_streamed(&self, body: &Body) -> bool {
        body.get("stream") == Some(&Value::Bool(true))
    }

    /// A comment would not reset Codex's idle timer.
    fn ping(&self) -> &'static str {
        "event: ping\ndata: {\"type\": \"ping\"}\n\n"
    }

    /// Codex never tries again after this code.
    fn error(&self, _status: u16, message: &str) -> Value {
        json!({"error": {"type": "invalid_request_error", "code": "invalid_prompt", "message": message}})
    }

    fn error_event(&self, error: &Value) -> String {
        format!("event: response.failed\ndata: {}\n\n", json!({"type": "response.failed", "response": error}))
    }
}

/// Leaves the tools that the agent runs itself. The vendor charges for those that it runs, and they reach beyond the sandbox.
fn keep_own_tools(tools: Option<&mut Value>, may_browse: bool) {
    let Some(Value::Array(tools)) = tools else { return };
    tools.retain(|tool| match tool["type"].as_str().unwrap_or_default() {
        "function" | "custom" | "namespace" => true,
        "tool_search" => tool["execution"] == "client",
        kind => may_browse && kind.starts_with("web_search"),
    });
    for tool in tools {
        keep_own_tools(tool.get_mut("tools"), may_browse);
    }
}

/// Whether the vendor would fetch something for this item, from the web or from what it stores.
fn names_outside_content(item: &Value) -> bool {
    let is_reference = item["type"] == "item_reference" || (item["type"].is_null() && item["role"].is_null());
    let lists = ["content", "output"].into_iter().map(|field| &item[field]);
    let mut parts = lists.flat_map(|parts| parts.as_array().map_or(std::slice::from_ref(parts), Vec::as_slice));
    is_reference
        || parts.any(|part| {
            let is_linked_image = part["image_url"].as_str().is_some_and(|url| !url.starts_with("data:"));
            is_linked_image || !part["file_url"].is_null() || !part["file_id"].is_null()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(request: Value) -> Result<Value, &'static str> {
        let mut body = request.as_object().unwrap().clone();
        Responses.make_priceable(&mut body, "m", false).map(|()| Value::Object(body))
    }

    #[test]
    fn a_request_keeps_only_what_its_price_covers() {
        let function = json!({"type": "function", "name": "exec_command"});
        let mixed = json!([function, {"type": "web_search"}, {"type": "mcp"}, {"type": "tool_search"}]);
        let nested =
            |tools: &Value| json!([{"type": "additional_tools", "tools": [{"type": "namespace", "tools": tools}]}]);
        let request = json!({
            "model": "dearer", "service_tier": "priority", "store": true, "previous_response_id": "r", "background": true,
            "reasoning": {"effort": "low", "mode": "pro"}, "tools": mixed, "input": nested(&mixed),
        });
        let expected = json!({
            "model": "m", "service_tier": "default", "store": false,
            "reasoning": {"effort": "low"}, "tools": [function], "input": nested(&json!([function])),
        });
        assert_eq!(cleaned(request), Ok(expected));
    }

    #[test]
    fn the_vendor_is_never_asked_to_fetch() {
        let image =
            |url| json!({"type": "function_call_output", "output": [{"type": "input_image", "image_url": url}]});
        assert!(cleaned(json!({"input": [image("data:image/png;base64,AA")]})).is_ok());
        let file = json!({"role": "user", "content": [{"type": "input_file", "file_id": "f"}]});
        for item in [image("https://example.com/?secret"), file, json!({"id": "msg_1"})] {
            assert!(cleaned(json!({"input": [item]})).is_err());
        }
    }
}
