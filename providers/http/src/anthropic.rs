//! Anthropic's Messages protocol.

use atlas_provider_sdk::{Message, Request, Role, StructuredOutput, Thinking, ToolCall, Transport};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::schema::{self, Format};
use crate::stream::Gathered;
use crate::{Draft, images, usage};

/// The key in `verbatim` of a reply's blocks, in their order.
const BLOCKS: &str = "anthropic_blocks";

pub(crate) fn authorise(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
    key.into_iter()
        .fold(request.header("anthropic-version", "2023-06-01"), |request, key| request.header("x-api-key", key))
}

fn blocks(message: &Message) -> Vec<Value> {
    if let Some(id) = &message.tool_call_id {
        return vec![
            json!({"type": "tool_result", "tool_use_id": id, "content": message.text, "is_error": message.is_error}),
        ];
    }
    if !message.images.is_empty() {
        return images::for_messages(message);
    }
    as_it_came(message).unwrap_or_else(|| {
        let text = (!message.text.trim().is_empty()).then(|| json!({"type": "text", "text": message.text}));
        let calls = message.tool_calls.iter().map(|call| with_call(json!({"type": "tool_use"}), call));
        message.reasoning_blocks.iter().cloned().chain(text).chain(calls).collect()
    })
}

fn with_call(mut block: Value, call: &ToolCall) -> Value {
    block["id"] = call.id.as_str().into();
    block["name"] = call.name.as_str().into();
    block["input"] = crate::arguments(call);
    block
}

/// Signed thinking may stand between the calls, and is refused if it is moved. `None` unless the blocks account for
/// the whole reply.
fn as_it_came(message: &Message) -> Option<Vec<Value>> {
    let mut calls = message.tool_calls.iter();
    let mut text = String::new();
    let mut blocks = Vec::new();
    for block in message.verbatim.as_ref()?[BLOCKS].as_array()? {
        let words = block["text"].as_str().filter(|_| block["type"] == "text");
        text.extend(words);
        if block["type"] == "tool_use" {
            blocks.push(with_call(block.clone(), calls.next()?));
        } else if words.is_none_or(|words| !words.trim().is_empty()) {
            blocks.push(block.clone());
        }
    }
    (calls.next().is_none() && text == message.text).then_some(blocks)
}

/// The results of one reply's calls, and whatever follows them, are one message from the user.
fn turn(messages: &[Message]) -> Value {
    let role =
        if messages.iter().any(|message| message.role == Role::Assistant) { Role::Assistant } else { Role::User };
    let content = match messages {
        [only] if only.role == role && only.tool_calls.is_empty() && only.images.is_empty() => {
            only.text.as_str().into()
        }
        _ => Value::from_iter(messages.iter().flat_map(blocks)),
    };
    json!({"role": role.as_str(), "content": content})
}

pub(crate) fn write(draft: &mut Draft<'_>, structured: StructuredOutput) {
    let request = draft.request;
    let turns =
        request.messages.chunk_by(|one, next| one.role != Role::Assistant && next.role != Role::Assistant).map(turn);
    let mut body = json!({
        "model": request.model,
        "messages": turns.collect::<Vec<_>>(),
        "max_tokens": request.max_output_tokens,
        "stream": true,
    });
    if let Some(system) = &request.system {
        body["system"] = system.as_str().into();
    }
    if !request.tools.is_empty() {
        let tools = request
            .tools
            .iter()
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}));
        body["tools"] = tools.collect();
    }
    if request.must_answer {
        body["tool_choice"] = json!({"type": "none"});
    }
    if let Some(Format::Schema(schema)) = schema::format_for(request, structured) {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    draft.notes.extend(request.seed.map(|_| "`seed` was not sent: Anthropic's protocol has none".to_owned()));
    draft.body = body;
}

fn is_mid_turn_without_thinking(request: &Request) -> bool {
    let replies = request.messages.iter().rev().filter(|message| message.role == Role::Assistant);
    replies
        .take_while(|reply| !reply.tool_calls.is_empty())
        .last()
        .is_some_and(|first| first.reasoning_blocks.is_empty())
}

pub(crate) fn ask_to_think(draft: &mut Draft<'_>, level: Thinking) {
    match (draft.request.thinking_kind.is_budget_on(Transport::Anthropic), level) {
        (true, Thinking::Off) => draft.body["thinking"] = json!({"type": "disabled"}),
        // With a budget, the turn that called a tool must open with signed thinking, and another vendor's has none.
        (true, _) if is_mid_turn_without_thinking(draft.request) => {
            draft.body["thinking"] = json!({"type": "disabled"});
            draft.notes.push("`thinking` was off: the turn began without it".to_owned());
        }
        (true, level) => draft.body["thinking"] = json!({"type": "enabled", "budget_tokens": level.budget_tokens()}),
        // The newer models that take an effort answer `disabled` with 400.
        (false, Thinking::Off) => {
            draft.body["output_config"]["effort"] = "low".into();
            draft.notes.push("`thinking: off` was sent as the lowest effort: this model may always think".to_owned());
        }
        (false, level) => {
            draft.body["thinking"] = json!({"type": "adaptive"});
            draft.body["output_config"]["effort"] = level.as_str().into();
        }
    }
}

/// Takes in an event, or a whole message. Events that we do not know are skipped.
pub(crate) fn take(gathered: &mut Gathered, event: &Value) {
    match event["type"].as_str().unwrap_or_default() {
        "message" => {
            take_message(gathered, event);
            gathered.usage = usage::read(&event["usage"]);
        }
        "message_start" => take_message(gathered, &event["message"]),
        "content_block_start" => take_block(gathered, &event["index"], &event["content_block"]),
        "content_block_delta" => take_block(gathered, &event["index"], &event["delta"]),
        "message_delta" => {
            gathered.stop_for(&event["delta"]["stop_reason"]);
            take_counts(gathered, &event["usage"]);
            // The output count that opens a stream is a placeholder, and must not pass for the bill.
            if event["usage"]["output_tokens"].is_u64() {
                gathered.usage = usage::read(&gathered.counts);
            }
        }
        "message_stop" => gathered.ended = true,
        _ => {}
    }
}

fn take_message(gathered: &mut Gathered, message: &Value) {
    gathered.saw_message = true;
    message["content"].as_array().into_iter().flatten().for_each(|block| take_block(gathered, &Value::Null, block));
    gathered.stop_for(&message["stop_reason"]);
    take_counts(gathered, &message["usage"]);
}

fn take_block(gathered: &mut Gathered, index: &Value, block: &Value) {
    let kind = block["type"].as_str().unwrap_or_default();
    match kind {
        "text" | "text_delta" => gathered.text.extend(block["text"].as_str()),
        "thinking" | "redacted_thinking" => gathered.reasoning_blocks.push(block.clone()),
        "thinking_delta" => gathered.extend_block("thinking", &block["thinking"]),
        "signature_delta" => gathered.extend_block("signature", &block["signature"]),
        "tool_use" => gathered.take_call(index, &block["id"], &block["name"], &block["input"]),
        "input_json_delta" => gathered.take_call(index, &Value::Null, &Value::Null, &block["partial_json"]),
        _ => {}
    }
    match kind.strip_suffix("_delta") {
        Some(field @ ("text" | "thinking" | "signature")) => gathered.extend_kept(BLOCKS, field, &block[field]),
        None if !kind.is_empty() => gathered.keep(BLOCKS, block.clone()),
        _ => {}
    }
    if matches!(kind, "thinking" | "thinking_delta" | "redacted_thinking") {
        gathered.saw_thinking = true;
        gathered.reasoning.extend(block["thinking"].as_str());
    }
}

/// Counts are totals so far. Gateways send null or 0 for those that they reported earlier.
fn take_counts(gathered: &mut Gathered, counts: &Value) {
    for (name, count) in counts.as_object().into_iter().flatten() {
        if gathered.counts[name].is_null() || !(count.is_null() || *count == 0) {
            gathered.counts[name] = count.clone();
        }
    }
}
