//! The puppet's replies, in each vendor's own form. Each signature is made from a call's id, so it can be checked later
//! with nothing remembered.

use serde_json::{Map, Value, json};

use super::Answer;
use super::history::{Call, Exchange, Protocol, list, text};

const TOOL_TURNS: usize = 2;
pub const OUTPUT_TOKENS: u64 = 20;
pub const THOUGHT: &str = "Let me see.";
/// What Qwen spends on reasoning unless the right field caps it.
const UNCAPPED_REASONING_TOKENS: u64 = 40_000;

/// Only ids that the mock made have this in them, and all have nine letters or digits.
pub fn is_own(id: &str) -> bool {
    id.starts_with("own")
}

pub fn signature(id: &str) -> String {
    format!("signed-{id}")
}

struct ToolUse<'a> {
    id: String,
    name: &'a str,
    arguments: Value,
}

/// A reply has either calls or an answer.
struct Said<'a> {
    uses: Vec<ToolUse<'a>>,
    answer: String,
    input: InputTokens,
    output_tokens: u64,
}

/// `cached` and `written` are parts of `all`.
#[derive(Clone, Copy)]
pub struct InputTokens {
    pub all: u64,
    pub cached: u64,
    pub written: u64,
}

impl InputTokens {
    fn details(self) -> Value {
        json!({"cached_tokens": self.cached, "cache_write_tokens": self.written})
    }
}

pub fn reply(call: &Call<'_>, input: InputTokens) -> Answer {
    let said = decide(call, input);
    let (whole, events) = match call.protocol {
        Protocol::Chat => chat(call, &said),
        Protocol::Responses => responses(&said),
        Protocol::Messages => messages(call, &said),
    };
    if call.body["stream"] != true {
        return Answer { status: 200, content_type: "application/json", body: whole.to_string() };
    }
    let line = |event: &Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let end = if call.protocol == Protocol::Chat { "data: [DONE]\n\n" } else { "" };
    Answer { status: 200, content_type: "text/event-stream", body: events.iter().map(line).collect::<String>() + end }
}

fn decide<'a>(call: &Call<'a>, input: InputTokens) -> Said<'a> {
    let turn = call.turn();
    let must_answer = call.body["tool_choice"] == "none" || call.body["tool_choice"]["type"] == "none";
    let wants_code_only = call.prompt().contains("get_code") && turn > 0;
    let asked_turns =
        call.prompt().split_once("Turns with tools: ").and_then(|(_, rest)| rest.lines().next()?.parse().ok());
    let tool =
        call.tools().next().filter(|_| turn < asked_turns.unwrap_or(TOOL_TURNS) && !must_answer && !wants_code_only);
    // Two calls at once, so that their order and their signatures can go wrong.
    let uses = tool.into_iter().flat_map(|(name, schema)| {
        (0..2).map(move |index| ToolUse { id: format!("own{turn:03}x{index:02}"), name, arguments: example(schema) })
    });
    let uses: Vec<ToolUse<'_>> = uses.collect();
    let told = call.prompt().split_once("Reply with: ").and_then(|(_, rest)| rest.lines().next()).map(str::to_owned);
    let last_result = call.exchanges().into_iter().rev().find_map(|exchange| match exchange {
        Exchange::Answered(_, result) => Some(text(result).to_owned()),
        Exchange::Asked(_) => None,
    });
    let stated_schema =
        call.prompt().lines().find_map(|line| serde_json::from_str::<Value>(&line[line.find("{\"")?..]).ok());
    let schema = call.enforced_schema().or(stated_schema.as_ref().filter(|schema| schema["required"].is_array()));
    let answer = told.or(schema.map(|schema| example(schema).to_string())).or(last_result).unwrap_or("OK".to_owned());
    let is_uncapped =
        call.model.starts_with("qwen") && !call.has(qwen_cap_field(call)) && call.protocol == Protocol::Chat;
    Said {
        answer: if uses.is_empty() { answer } else { String::new() },
        uses,
        input,
        output_tokens: if is_uncapped && call.vendor != "ollama" { UNCAPPED_REASONING_TOKENS } else { OUTPUT_TOKENS },
    }
}

fn example(schema: &Value) -> Value {
    let field = |name: &Value| (text(name).to_owned(), example(&schema["properties"][text(name)]));
    match text(&schema["type"]) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "integer" | "number" => json!(1),
        "boolean" => json!(true),
        "array" => json!([]),
        _ if schema["type"] == "object" || schema["required"].is_array() => {
            Map::from_iter(list(&schema["required"]).iter().map(field)).into()
        }
        _ => json!("example"),
    }
}

fn chat(call: &Call<'_>, said: &Said<'_>) -> (Value, Vec<Value>) {
    let mut message = json!({"role": "assistant", "content": said.answer});
    let calls = said.uses.iter().enumerate().map(|(index, ToolUse { id, name, arguments })| {
        json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
    });
    if !said.uses.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    let first_id = said.uses.first().map(|first| first.id.as_str());
    match (call.vendor, first_id) {
        ("gemini", Some(id)) => {
            message["tool_calls"][0]["extra_content"] = json!({"google": {"thought_signature": signature(id)}});
        }
        ("openrouter", Some(id)) => message["reasoning_details"] = router_details(id),
        ("groq" | "ollama", _) => message["reasoning"] = THOUGHT.into(),
        ("deepseek" | "qwen" | "superai", _) => message["reasoning_content"] = THOUGHT.into(),
        ("mistral", _) if call.effort().is_some_and(|effort| effort != "none") => {
            let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]});
            message["content"] = json!([thinking, {"type": "text", "text": said.answer}]);
        }
        _ => {}
    }
    // Gemini ends a reply that calls tools with `stop`.
    let finish = if said.uses.is_empty() || call.vendor == "gemini" { "stop" } else { "tool_calls" };
    let total = said.input.all + said.output_tokens;
    let mut usage =
        json!({"prompt_tokens": said.input.all, "completion_tokens": said.output_tokens, "total_tokens": total});
    usage["completion_tokens_details"] = json!({"reasoning_tokens": 5});
    usage["prompt_tokens_details"] = said.input.details();
    if call.vendor == "openrouter" {
        usage["cost"] = json!(0.000_021);
    }
    let envelope = |object: &str, choice: Value| json!({"id": "c1", "object": object, "created": 1, "model": call.model, "choices": [choice]});
    let mut whole = envelope("chat.completion", json!({"index": 0, "message": message, "finish_reason": finish}));
    whole["usage"] = usage.clone();
    let opening = envelope("chat.completion.chunk", json!({"index": 0, "delta": message}));
    let mut closing = envelope("chat.completion.chunk", json!({"index": 0, "delta": {}, "finish_reason": finish}));
    match call.vendor {
        "groq" => closing["x_groq"] = json!({"usage": usage}),
        "mistral" | "openrouter" => closing["usage"] = usage,
        _ if call.body["stream_options"]["include_usage"] == true => closing["usage"] = usage,
        _ => {}
    }
    (whole, vec![opening, closing])
}

pub fn router_details(id: &str) -> Value {
    json!([{"type": "reasoning.encrypted", "data": signature(id), "id": id, "index": 0}])
}

fn responses(said: &Said<'_>) -> (Value, Vec<Value>) {
    let first_id = said.uses.first().map_or("answer", |first| &first.id);
    let mut items = vec![
        json!({"type": "reasoning", "id": format!("rs_{first_id}"), "summary": [], "encrypted_content": signature(first_id)}),
    ];
    items.extend(said.uses.iter().map(|ToolUse { id, name, arguments }| {
        json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments.to_string(), "status": "completed"})
    }));
    if said.uses.is_empty() {
        let part = json!({"type": "output_text", "text": said.answer, "annotations": []});
        items.push(
            json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}),
        );
    }
    let usage = json!({"input_tokens": said.input.all, "input_tokens_details": said.input.details(), "output_tokens": said.output_tokens});
    let whole = json!({"id": format!("resp_{first_id}"), "object": "response", "status": "completed", "output": items, "usage": usage});
    let done = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    let events = done.chain([json!({"type": "response.completed", "response": whole})]).collect();
    (whole, events)
}

pub fn thinking_block(id: &str) -> Value {
    json!({"type": "thinking", "thinking": THOUGHT, "signature": signature(id)})
}

/// Whether a reply on Anthropic's protocol thinks. Claude's 4.5 models do only when asked.
pub fn thinks(call: &Call<'_>) -> bool {
    call.body["thinking"]["type"] != "disabled" && (call.has("thinking") || !call.is_one_of(&["-4-5"]))
}

fn messages(call: &Call<'_>, said: &Said<'_>) -> (Value, Vec<Value>) {
    let mut blocks = Vec::new();
    // The newest models write a signed block before each call.
    for ToolUse { id, name, arguments } in &said.uses {
        blocks.extend(thinks(call).then(|| thinking_block(id)));
        blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": arguments}));
    }
    if said.uses.is_empty() {
        blocks.extend(thinks(call).then(|| thinking_block("answer")));
        blocks.push(json!({"type": "text", "text": said.answer}));
    }
    let stop = if said.uses.is_empty() { "end_turn" } else { "tool_use" };
    let InputTokens { all, cached, written } = said.input;
    let usage = json!({
        "input_tokens": all - cached - written,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": written,
        "output_tokens": said.output_tokens,
    });
    let mut whole = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": call.model, "content": [], "usage": usage});
    let mut events = vec![json!({"type": "message_start", "message": whole})];
    for (index, block) in blocks.iter().enumerate() {
        let mut opening = block.clone();
        let mut deltas = Vec::new();
        for field in ["thinking", "signature", "text"].into_iter().filter(|field| block[field].is_string()) {
            opening[field] = "".into();
            deltas.push(json!({"type": format!("{field}_delta"), field: block[field]}));
        }
        if block["type"] == "tool_use" {
            opening["input"] = json!({});
            deltas.push(json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}));
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": opening}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    whole["content"] = blocks.into();
    whole["stop_reason"] = stop.into();
    (whole, events)
}

/// Alibaba's reference lists `max_completion_tokens` only from Qwen3.5-Plus on. There, `max_tokens` leaves reasoning out.
fn qwen_cap_field(call: &Call<'_>) -> &'static str {
    if call.is_one_of(&["qwen3.", "qwen4"]) { "max_completion_tokens" } else { "max_tokens" }
}
