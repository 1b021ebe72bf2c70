//! A reply goes back to the model that gave it as it came, and another model gets a history that it accepts.

use crate::support::*;

const TOOL: &str = "kb_list_collections";

fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    Reply::stream(&events.into_iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

fn chat(deltas: Value) -> Reply {
    let chunks = deltas.as_array().unwrap().iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    events(chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})]))
}

fn chat_call(id: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": TOOL, "arguments": "{}"}})
}

fn responses(items: &Value) -> Reply {
    let done = items.as_array().unwrap().iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    events(done.chain([json!({"type": "response.completed", "response": {"status": "completed", "output": items}})]))
}

fn said(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": text}]})
}

fn reasoned_call(id: &str) -> Value {
    json!([
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        said("Looking."),
        {"type": "function_call", "id": "fc_1", "call_id": id, "name": TOOL, "arguments": "{}"},
    ])
}

/// `Chat`, `Messages` and `Responses` are the vendor on each protocol.
fn on_every_protocol(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    let url = &bench.vendor.url;
    let providers = json!([
        {"id": "Chat", "models": ["*"], "openaiBaseUrl": url},
        {"id": "Messages", "models": ["*"], "anthropicBaseUrl": url},
        {"id": "Responses", "models": ["*"], "openaiBaseUrl": url, "preferTransport": "responses"},
    ]);
    bench.configure("providers.json", json!({"providers": providers}));
    let price = json!({"input_per_m": 1, "output_per_m": 2});
    bench.configure("pricing.json", json!({"prices": {"Chat": price, "Messages": price, "Responses": price}}));
    bench
}

/// The assistant's message in the second request of a tool loop that opens with this reply.
fn sent_back(model: &str, first: Reply) -> Value {
    let bench =
        on_every_protocol(move |seen| if seen.nth == 0 { first.clone() } else { seen.done().usage(Value::Null) });
    let run = bench.mcp().run(&single(&format!("model: '{model}', tools: [{TOOL}]")));
    assert_eq!(run["status"], "done", "{run}");
    bench.vendor.seen()[1].body["messages"][1].clone()
}

#[test]
fn signed_thinking_stays_between_the_calls_that_it_came_between() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": TOOL, "input": {}});
    let thought = |signature| json!({"type": "thinking", "thinking": "Hmm.", "signature": signature});
    let blocks = [thought("one"), json!({"type": "text", "text": "First."}), call("a"), thought("two"), call("b")];
    let mut stream = vec![json!({"type": "message_start", "message": {"content": []}})];
    for (index, block) in blocks.iter().enumerate() {
        let pieces = ["thinking", "signature", "text"].into_iter().filter(|field| block[field].is_string());
        let mut opening = block.clone();
        pieces.clone().for_each(|field| opening[field] = json!(""));
        stream.push(json!({"type": "content_block_start", "index": index, "content_block": opening}));
        let delta = |field: &str| json!({"type": format!("{field}_delta"), field: block[field]});
        stream
            .extend(pieces.map(|field| json!({"type": "content_block_delta", "index": index, "delta": delta(field)})));
    }
    stream.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}));
    assert_eq!(sent_back("Messages:m", events(stream))["content"], json!(blocks));
}

#[test]
fn each_chat_server_gets_its_reasoning_back_in_its_own_form() {
    let call = json!({"tool_calls": [chat_call("a")]});
    let groq = sent_back("Chat:m", chat(json!([{"reasoning": "Hm"}, {"reasoning": "m."}, call])));
    assert_eq!((&groq["reasoning"], groq.get("reasoning_content")), (&json!("Hmm."), None));

    let mut signed = chat_call("b");
    signed["extra_content"] = json!({"google": {"thought_signature": "sealed"}});
    let calls = json!([chat_call("a"), signed]);
    assert_eq!(sent_back("Chat:m", chat(json!([{"tool_calls": calls}])))["tool_calls"], calls);

    let piece = |text, signature: Option<&str>| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let sealed = json!({"type": "reasoning.encrypted", "index": 1, "data": "sealed"});
    let deltas = json!([{"reasoning_details": [piece("Hm", None)]}, {"reasoning_details": [piece("m.", Some("s")), sealed]}, call]);
    assert_eq!(sent_back("Chat:m", chat(deltas))["reasoning_details"], json!([piece("Hmm.", Some("s")), sealed]));

    let parts =
        json!([{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}, {"type": "text", "text": "So."}]);
    assert_eq!(sent_back("Chat:m", chat(json!([{"content": parts}, call])))["content"], parts);
}

#[test]
fn openais_newest_models_call_tools_through_the_responses_api() {
    let bench = Bench::new(|seen| match (seen.head.contains("/v1/responses "), seen.turn()) {
        (false, _) => Reply::error(400, "Function tools are not supported in /v1/chat/completions; use /v1/responses."),
        (true, 0 | 1) => responses(&reasoned_call(&format!("call_{}", seen.turn()))),
        (true, _) => responses(&json!([said("Done.")])),
    });
    bench.write("config/.env", format!("OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={}\n", bench.vendor.url));
    let fields =
        format!("model: 'OpenAI:gpt-6.1-sol', tools: [{TOOL}], max_turns: 3, thinking: xhigh, system: Be brief.");
    let run = bench.mcp().run(&single(&fields));
    assert_eq!(run["outputs"]["a"]["text"], "Done.", "{run}");
    let last = bench.vendor.seen().pop().unwrap().body;
    let settings =
        ["store", "instructions", "reasoning", "tool_choice", "reasoning_effort"].map(|field| last[field].clone());
    assert_eq!(json!(settings), json!([false, "Be brief.", {"effort": "xhigh"}, "none", null]));
    assert_eq!(json!(last["input"].as_array().unwrap()[1..4]), reasoned_call("call_0"));
    assert_eq!(
        (&last["input"][4]["type"], &last["input"][4]["call_id"]),
        (&json!("function_call_output"), &json!("call_0"))
    );
    bench.assert_verified(id(&run));
}

#[test]
fn a_tool_loop_falls_back_across_the_three_protocols_and_no_model_sees_anothers_reasoning() {
    let bench = on_every_protocol(|seen| match (seen.model.as_str(), seen.nth) {
        ("one", 0) => responses(&reasoned_call("call_0")),
        ("two", 0) => Reply::tool(TOOL, json!({})).reasoning("Hmm.").usage(Value::Null),
        ("three", _) => seen.done().usage(Value::Null),
        _ => Reply::error(402, "Pay"),
    });
    let run = bench
        .mcp()
        .run(&single(&format!("model: 'Responses:one', fallback: ['Messages:two', 'Chat:three'], tools: [{TOOL}]")));
    assert_eq!((text(&run["status"]), bench.vendor.models().len()), ("done", 5), "{run}");
    let seen = bench.vendor.seen();
    assert!(seen[2..].iter().all(|seen| !seen.body.to_string().contains("sealed")));
    let history = &seen[4].body["messages"];
    assert_eq!(pluck(history, "role"), json!(["user", "assistant", "tool", "assistant", "tool"]));
    assert!(!history.to_string().contains("Hmm."));
    for turn in [1, 3] {
        assert_eq!(history[turn + 1]["tool_call_id"], history[turn]["tool_calls"][0]["id"]);
    }
}
