//! Mistral's departures from chat completions.

use std::collections::HashMap;

use serde_json::{Value, json};

const ID_CHARS: usize = 9;

pub(crate) fn adapt(body: &mut Value) {
    if let Some(seed) = body.as_object_mut().and_then(|fields| fields.remove("seed")) {
        body["random_seed"] = seed;
    }
    if let Some(messages) = body["messages"].as_array_mut() {
        rename_foreign_calls(messages);
        keep_user_from_following_tool(messages);
    }
}

/// It takes only ids like its own: nine letters or digits.
fn rename_foreign_calls(messages: &mut [Value]) {
    let mut new_ids = HashMap::new();
    let mut rename = |id: &mut Value| {
        let old = id.as_str().unwrap_or_default();
        if old.len() != ID_CHARS || !old.chars().all(|c| c.is_ascii_alphanumeric()) {
            let next = format!("call{:05}", new_ids.len());
            *id = new_ids.entry(old.to_owned()).or_insert(next).as_str().into();
        }
    };
    for message in messages {
        message.get_mut("tool_call_id").into_iter().for_each(&mut rename);
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.for_each(|call| rename(&mut call["id"]));
    }
}

/// The user's words could be added to the tool's result instead, but would then read as the tool's.
fn keep_user_from_following_tool(messages: &mut Vec<Value>) {
    for message in std::mem::take(messages) {
        if message["role"] == "user" && messages.last().is_some_and(|last| last["role"] == "tool") {
            messages.push(json!({"role": "assistant", "content": "I have the results."}));
        }
        messages.push(message);
    }
}
