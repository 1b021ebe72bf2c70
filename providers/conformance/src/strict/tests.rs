//! A mock that took everything would prove nothing.

use serde_json::{Value, json};

use super::answer;

fn refusal(path: &str, model: &str, mut body: Value) -> String {
    body["model"] = model.into();
    let answer = answer(&format!("POST /{path} HTTP/1.1\nauthorization: bearer k\nx-api-key: k\n"), &body);
    assert_eq!(answer.status, 400, "{path} {body}");
    answer.body
}

fn after_call(id: &str, more: Value) -> Value {
    let mut reply = json!({"role": "assistant", "tool_calls": [{"id": id}]});
    reply.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"messages": [reply, {"role": "tool", "tool_call_id": id}, {"role": "user", "content": "Go on."}]})
}

#[test]
fn it_refuses_the_requests_that_the_first_release_sent() {
    let tools = json!([{"function": {"name": "t", "parameters": {"type": "object"}}}]);
    let renamed = json!({"reasoning_content": "Hmm."});
    for (vendor, model, body, words) in [
        ("openai", "gpt-6.1-sol", json!({"tools": tools}), "/v1/responses"),
        ("openai", "gpt-6.1-sol", json!({"reasoning_effort": "none"}), "reasoning_effort"),
        ("openai", "gpt-6-luna", json!({"temperature": 0}), "temperature"),
        ("superai", "glm-5.3", json!({"thinking": {"type": "disabled"}}), "always thinks"),
        ("gemini", "gemini-3.8-flash", after_call("own000x00", json!({})), "thought_signature"),
        ("gemini", "gemini-3.8-flash", json!({"seed": 1}), "seed"),
        ("openrouter", "google/gemini", after_call("own000x00", json!({})), "reasoning_details"),
        ("groq", "openai/gpt-oss-20b", after_call("a", renamed.clone()), "reasoning_content"),
        ("ollama", "qwen3", after_call("own000x00", renamed), "lost"),
        ("mistral", "mistral-small-latest", after_call("call_1_0", json!({})), "9 letters"),
        ("mistral", "mistral-small-latest", after_call("abcDEF123", json!({})), "after role"),
        ("mistral", "mistral-small-latest", json!({"stream_options": {}}), "stream_options"),
    ] {
        let said = refusal(&format!("{vendor}/v1/chat/completions"), model, body);
        assert!(said.contains(words), "{vendor}: {said}");
    }

    let thought = |id: &str| super::replies::thinking_block(id);
    let call = |id| json!({"type": "tool_use", "id": id});
    let result = |id| json!({"type": "tool_result", "tool_use_id": id});
    let reordered = json!({"messages": [
        {"role": "assistant", "content": [thought("own1"), thought("own2"), call("own1"), call("own2")]},
        {"role": "user", "content": [result("own1"), result("own2")]},
    ]});
    for (model, body, words) in [
        ("claude-opus-5-6", reordered, "cannot be modified"),
        ("claude-opus-5-6", json!({"temperature": 0}), "temperature"),
        ("claude-haiku-4-5-20251001", json!({"thinking": {"type": "adaptive"}}), "adaptive"),
        ("sonnet", json!({}), "not a model id"),
        (
            "claude-opus-5-6",
            json!({"tools": [{"name": "t", "input_schema": {"type": "object", "anyOf": []}}]}),
            "plain object",
        ),
    ] {
        let said = refusal("anthropic/v1/messages", model, body);
        assert!(said.contains(words), "{model}: {said}");
    }
}
