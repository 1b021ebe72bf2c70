//! OpenAI's Responses API. The vendor is asked to store nothing, so each request carries the whole conversation.

use atlas_provider_sdk::{Message, Reply, Request, Role, Stop, StructuredOutput, ToolCall, Usage};
use serde_json::{Value, json};

use crate::schema::{self, Format};
use crate::stream::Gathered;
use crate::{Draft, images, usage};

/// The key in `verbatim` of a reply's items, in their order.
const ITEMS: &str = "responses_items";

fn with_call(mut item: Value, call: &ToolCall) -> Value {
    item["call_id"] = call.id.as_str().into();
    item["name"] = call.name.as_str().into();
    item["arguments"] = crate::arguments(call).to_string().into();
    item
}

fn items(message: &Message) -> Vec<Value> {
    if let Some(id) = &message.tool_call_id {
        return vec![json!({"type": "function_call_output", "call_id": id, "output": message.text})];
    }
    if !message.images.is_empty() {
        return vec![json!({"type": "message", "role": "user", "content": images::for_responses(message)})];
    }
    as_it_came(message).unwrap_or_else(|| {
        let is_said = message.role == Role::User || !message.text.is_empty();
        let said = is_said.then(|| json!({"type": "message", "role": message.role.as_str(), "content": message.text}));
        let calls = message.tool_calls.iter().map(|call| with_call(json!({"type": "function_call"}), call));
        said.into_iter().chain(calls).collect()
    })
}

/// `None` unless the items account for every call. Reasoning that came only as an id is refused when nothing is
/// stored, and so are the items after it without it, so such a reply is written afresh.
fn as_it_came(message: &Message) -> Option<Vec<Value>> {
    let mut calls = message.tool_calls.iter();
    let mut items = Vec::new();
    for item in message.verbatim.as_ref()?[ITEMS].as_array()? {
        let is_only_an_id =
            item["encrypted_content"].as_str().is_none_or(str::is_empty) && item["content"][0].is_null();
        match item["type"].as_str() {
            Some("reasoning") if is_only_an_id => return None,
            Some("function_call") => items.push(with_call(item.clone(), calls.next()?)),
            _ => items.push(item.clone()),
        }
    }
    calls.next().is_none().then_some(items)
}

pub(crate) fn write(draft: &mut Draft<'_>, structured: StructuredOutput) {
    let request = draft.request;
    let mut body = json!({
        "model": request.model,
        "input": request.messages.iter().flat_map(items).collect::<Vec<_>>(),
        "max_output_tokens": request.max_output_tokens,
        "stream": true,
        "store": false,
        // Left out, it is the project's own setting, which may cost more than the price that was reserved.
        "service_tier": "default",
    });
    if let Some(system) = &request.system {
        body["instructions"] = system.as_str().into();
    }
    if !request.tools.is_empty() {
        // `strict` is on unless it is turned off, and then refuses most schemas.
        let tools = request.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
        });
        body["tools"] = tools.collect();
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if request.must_answer {
        body["tool_choice"] = "none".into();
    }
    match schema::format_for(request, structured) {
        Some(Format::Schema(schema)) => {
            body["text"]["format"] = json!({"type": "json_schema", "name": "reply", "schema": schema, "strict": true});
        }
        Some(Format::AnyObject) => body["text"]["format"] = json!({"type": "json_object"}),
        None => {}
    }
    draft.notes.extend(request.seed.map(|_| "`seed` was not sent: the Responses API has none".to_owned()));
    draft.body = body;
}

/// A vendor asks for an effort as it does in chat completions, and this moves that to its place here.
pub(crate) fn place_effort(body: &mut Value) {
    if let Some(effort) = body.as_object_mut().and_then(|fields| fields.remove("reasoning_effort")) {
        body["reasoning"]["effort"] = effort;
    }
}

/// llama.cpp says `completed` of a reply that it has cut off at the cap.
pub(crate) fn catch_unreported_cut(reply: &mut Reply, request: &Request) {
    let has_filled_cap = reply.usage.is_some_and(|usage| usage.output_tokens >= request.max_output_tokens.into());
    if has_filled_cap && reply.stop == Stop::Complete {
        reply.stop = Stop::Length;
    }
}

/// Takes in an event, or a whole response. Events that we do not know are skipped.
pub(crate) fn take(gathered: &mut Gathered, event: &Value) {
    match event["type"].as_str().unwrap_or_default() {
        "response.output_text.delta" => gathered.text.extend(event["delta"].as_str()),
        "response.refusal.delta" => gathered.refusal.extend(event["delta"].as_str()),
        "response.reasoning_text.delta" | "response.reasoning_summary_text.delta" => {
            gathered.reasoning.extend(event["delta"].as_str());
        }
        "response.output_item.added" => gathered.saw_thinking |= event["item"]["type"] == "reasoning",
        // The encrypted reasoning in `added` may be only a part.
        "response.output_item.done" => take_item(gathered, &event["item"]),
        kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
            take_end(gathered, &event["response"], kind.trim_start_matches("response."));
        }
        "" if event["output"].is_array() => take_end(gathered, event, event["status"].as_str().unwrap_or("completed")),
        _ => {}
    }
}

fn take_item(gathered: &mut Gathered, item: &Value) {
    gathered.saw_thinking |= item["type"] == "reasoning";
    if item["type"] == "function_call" {
        gathered.take_call(&gathered.call_count().into(), &item["call_id"], &item["name"], &item["arguments"]);
    }
    if item.is_object() {
        gathered.keep(ITEMS, item.clone());
    }
}

/// The last event holds the whole response again, which is all that some servers send.
fn take_end(gathered: &mut Gathered, response: &Value, status: &str) {
    let output = || response["output"].as_array().into_iter().flatten();
    if gathered.verbatim.get(ITEMS).is_none() {
        output().for_each(|item| take_item(gathered, item));
    }
    let parts =
        || output().filter(|item| item["type"] == "message").flat_map(|item| item["content"].as_array()).flatten();
    if gathered.text.is_empty() && gathered.refusal.is_empty() {
        gathered.text.extend(parts().filter_map(|part| part["text"].as_str()));
        gathered.refusal.extend(parts().filter_map(|part| part["refusal"].as_str()));
    }
    // Some servers end every stream with `completed`, and give the truth in the response.
    let status = response["status"].as_str().filter(|_| status == "completed").unwrap_or(status);
    let reason = response["incomplete_details"]["reason"].as_str().unwrap_or(status);
    gathered.stop_for(&if reason == "completed" { "stop" } else { reason }.into());
    gathered.usage = usage_of(&response["usage"]);
    gathered.saw_message = true;
    gathered.ended = true;
}

/// Its names are like Anthropic's, but it counts as chat completions do: the cache is within the input.
fn usage_of(counts: &Value) -> Option<Usage> {
    usage::read(&json!({
        "prompt_tokens": counts["input_tokens"],
        "prompt_tokens_details": counts["input_tokens_details"],
        "completion_tokens": counts["output_tokens"],
        "completion_tokens_details": counts["output_tokens_details"],
        "total_tokens": counts["total_tokens"],
    }))
}

#[cfg(test)]
mod tests {
    use atlas_provider_sdk::{Billing, Failure, FailureCode};

    use super::*;
    use crate::stream::read_whole;

    async fn read(events: &[Value]) -> Result<Reply, Failure> {
        let wire: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        read_whole(wire.as_bytes(), take, &|_| {}).await
    }

    fn delta() -> Value {
        json!({"type": "response.output_text.delta", "delta": "Half"})
    }

    fn counts() -> Value {
        json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 30}})
    }

    #[tokio::test]
    async fn a_whole_response_is_read_with_its_cache_counted_once() {
        let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi"}]});
        let whole = json!({"status": "completed", "error": null, "output": [{"type": "reasoning"}, message], "usage": counts()});
        let reply = read_whole(whole.to_string().as_bytes(), take, &|_| {}).await.unwrap();
        assert_eq!((&*reply.text, reply.stop, reply.hidden_reasoning), ("Hi", Stop::Complete, true));
        let Usage { input_tokens, cached_input_tokens, output_tokens, reasoning_tokens, .. } = reply.usage.unwrap();
        assert_eq!([input_tokens, cached_input_tokens, output_tokens, reasoning_tokens], [1000, 900, 50, 30]);
    }

    #[tokio::test]
    async fn no_unfinished_response_passes_for_a_reply() {
        for (reason, stop) in [
            ("max_output_tokens", Stop::Length),
            ("content_filter", Stop::Refused("content_filter".to_owned())),
            ("steered", Stop::Other("steered".to_owned())),
        ] {
            let response = json!({"status": "incomplete", "incomplete_details": {"reason": reason}});
            assert_eq!(
                read(&[delta(), json!({"type": "response.incomplete", "response": response})]).await.unwrap().stop,
                stop
            );
        }
        let bare = json!({"type": "response.incomplete", "response": {}});
        assert_eq!(read(&[delta(), bare]).await.unwrap().stop, Stop::Other("incomplete".to_owned()));
        assert_eq!(read(&[delta()]).await.unwrap_err().code, FailureCode::StreamCut);

        let response =
            json!({"status": "failed", "error": {"code": "server_error", "message": "No"}, "usage": counts()});
        let failure = read(&[delta(), json!({"type": "response.failed", "response": response})]).await.unwrap_err();
        assert!(matches!((failure.code, failure.billing), (FailureCode::Unavailable, Billing::Used(_))));
        let failure =
            read(&[json!({"type": "error", "code": "rate_limit_exceeded", "message": "No"})]).await.unwrap_err();
        assert_eq!((failure.code, failure.billing), (FailureCode::RateLimited, Billing::Free));
    }
}
