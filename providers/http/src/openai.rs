//! OpenAI's chat completions protocol.

use atlas_provider_sdk::{Message, OutputCapField, Role, Setting, StructuredOutput, Thinking};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::schema::{self, Format};
use crate::stream::Gathered;
use crate::{Draft, images, usage};

/// Keys in `verbatim`: where the reply had its reasoning, OpenRouter's signed form of that, and Gemini's signatures.
const REASONING_FIELD: &str = "chat_reasoning_field";
const REASONING_DETAILS: &str = "chat_reasoning_details";
const CALL_EXTRAS: &str = "chat_call_extras";

pub(crate) fn authorise(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
    key.into_iter().fold(request, RequestBuilder::bearer_auth)
}

fn turn(message: &Message, needs_reasoning: bool) -> Value {
    let mut turn = json!({"role": message.role.as_str(), "content": message.text});
    if !message.images.is_empty() {
        turn["content"] = images::for_chat(message).into();
    }
    if let Some(id) = &message.tool_call_id {
        turn["tool_call_id"] = id.as_str().into();
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": crate::arguments(call).to_string()}})
        });
        turn["tool_calls"] = calls.collect();
    }
    let came = message.verbatim.as_ref().unwrap_or(&Value::Null);
    for extra in came[CALL_EXTRAS].as_array().into_iter().flatten() {
        if let Some(call) = extra["call"].as_u64().and_then(|call| turn.get_mut("tool_calls")?.get_mut(call as usize)) {
            call["extra_content"] = extra["extra_content"].clone();
        }
    }
    if came[REASONING_DETAILS].is_array() {
        turn["reasoning_details"] = came[REASONING_DETAILS].clone();
    }
    // Any server that sent its reasoning with a tool call gets it back, in the place where it had it.
    let sent_reasoning = !message.tool_calls.is_empty() && !message.reasoning.is_empty();
    if message.role == Role::Assistant && (needs_reasoning || sent_reasoning) {
        match came[REASONING_FIELD].as_str() {
            Some("content") => {
                let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]});
                let text = (!message.text.is_empty()).then(|| json!({"type": "text", "text": message.text}));
                turn["content"] = [thinking].into_iter().chain(text).collect();
            }
            field => turn[field.unwrap_or("reasoning_content")] = message.reasoning.as_str().into(),
        }
    }
    turn
}

pub(crate) fn write(
    draft: &mut Draft<'_>,
    cap_field: OutputCapField,
    structured: StructuredOutput,
    needs_reasoning: bool,
) {
    let request = draft.request;
    let system = request.system.iter().map(|text| json!({"role": "system", "content": text}));
    let turns = request.messages.iter().map(|message| turn(message, needs_reasoning && !request.tools.is_empty()));
    let mut body = json!({
        "model": request.model,
        "messages": system.chain(turns).collect::<Vec<_>>(),
        "stream": true,
    });
    if !draft.abilities.refuses.contains(&Setting::StreamOptions) {
        body["stream_options"] = json!({"include_usage": true});
    }
    let cap_field = match cap_field {
        OutputCapField::MaxTokens => "max_tokens",
        OutputCapField::MaxCompletionTokens => "max_completion_tokens",
    };
    body[cap_field] = request.max_output_tokens.into();
    if !request.tools.is_empty() {
        let tools = request.tools.iter().map(|tool| {
            json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters}})
        });
        body["tools"] = tools.collect();
    }
    if request.must_answer {
        body["tool_choice"] = "none".into();
    }
    if let Some(seed) = request.seed {
        body["seed"] = seed.into();
    }
    match schema::format_for(request, structured) {
        Some(Format::Schema(schema)) => {
            let format = json!({"name": "reply", "schema": schema, "strict": true});
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
        }
        Some(Format::AnyObject) => body["response_format"] = json!({"type": "json_object"}),
        None => {}
    }
    draft.body = body;
}

pub(crate) fn ask_to_think(draft: &mut Draft<'_>, level: Thinking) {
    let effort = match level {
        Thinking::Off => "none",
        // Most compatible servers know nothing above `high`.
        Thinking::Xhigh if !draft.abilities.thinking_levels.contains(&level) => "high",
        level => level.as_str(),
    };
    draft.body["reasoning_effort"] = effort.into();
}

/// Takes in a chunk, or a whole reply.
pub(crate) fn take(gathered: &mut Gathered, chunk: &Value) {
    let choice = &chunk["choices"][0];
    gathered.saw_message |= choice.is_object();
    gathered.stop_for(&choice["finish_reason"]);
    gathered.usage = usage::read(&chunk["usage"]).or_else(|| usage::read(&chunk["x_groq"]["usage"])).or(gathered.usage);

    let part = if choice["delta"].is_object() { &choice["delta"] } else { &choice["message"] };
    match &part["content"] {
        Value::Array(blocks) => blocks.iter().for_each(|block| take_content(gathered, block)),
        content => gathered.text.extend(content.as_str()),
    }
    if let Some(field) = ["reasoning_content", "reasoning"].into_iter().find(|field| part[field].is_string()) {
        take_reasoning(gathered, field, &part[field]);
    }
    for detail in part["reasoning_details"].as_array().into_iter().flatten() {
        take_detail(gathered, detail);
    }
    gathered.refusal.extend(part["refusal"].as_str());
    for call in part["tool_calls"].as_array().into_iter().flatten() {
        let function = &call["function"];
        gathered.take_call(&call["index"], &call["id"], &function["name"], &function["arguments"]);
        if let Some(place) = gathered.call_count().checked_sub(1).filter(|_| !call["extra_content"].is_null()) {
            gathered.keep(CALL_EXTRAS, json!({"call": place, "extra_content": call["extra_content"]}));
        }
    }
}

/// Mistral sends its reasoning as parts of the content.
fn take_content(gathered: &mut Gathered, block: &Value) {
    if block["type"] == "text" {
        gathered.text.extend(block["text"].as_str());
    }
    for thought in block["thinking"].as_array().into_iter().flatten() {
        take_reasoning(gathered, "content", &thought["text"]);
    }
}

fn take_reasoning(gathered: &mut Gathered, field: &str, piece: &Value) {
    let was_empty = gathered.reasoning.is_empty();
    gathered.reasoning.extend(piece.as_str());
    if was_empty && !gathered.reasoning.is_empty() {
        gathered.verbatim[REASONING_FIELD] = field.into();
    }
}

/// A detail's text comes in pieces, and its signature with the last. They must go back as one.
fn take_detail(gathered: &mut Gathered, detail: &Value) {
    gathered.saw_thinking = true;
    let newest = gathered.verbatim.get(REASONING_DETAILS).and_then(|details| details.as_array()?.last());
    let goes_on = newest.is_some_and(|newest| newest["type"] == detail["type"] && newest["index"] == detail["index"]);
    if goes_on && detail["data"].is_null() {
        for field in ["text", "summary", "signature"] {
            gathered.extend_kept(REASONING_DETAILS, field, &detail[field]);
        }
    } else {
        gathered.keep(REASONING_DETAILS, detail.clone());
    }
}
