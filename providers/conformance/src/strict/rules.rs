//! What each vendor refuses, with the source of each rule. The SDKs are openai 3.76.1, anthropic 2.25.0, groq 1.7.0 and
//! mistralai 3.14.0, and LiteLLM is 1.115.1. The wording of the errors is the mock's own.

use std::collections::HashSet;

use serde_json::Value;

use super::history::{Call, Exchange, Protocol, list, text};
use super::replies::{THOUGHT, is_own, router_details, signature, thinking_block};

type Verdict = Result<(), String>;

fn refuse_if(is_wrong: bool, reason: &str) -> Verdict {
    if is_wrong { Err(reason.to_owned()) } else { Ok(()) }
}

pub fn speaks(vendor: &str, protocol: Protocol) -> bool {
    match vendor {
        "openai" => protocol != Protocol::Messages,
        "anthropic" => protocol == Protocol::Messages,
        "deepseek" | "superai" => protocol != Protocol::Responses,
        "plain" => true,
        _ => super::VENDORS.contains(&vendor) && protocol == Protocol::Chat,
    }
}

pub fn check(call: &Call<'_>) -> Verdict {
    every_vendor(call)?;
    images(call)?;
    cache_marks(call)?;
    match call.vendor {
        "openai" => openai(call),
        "anthropic" => anthropic(call),
        "deepseek" => deepseek(call),
        "superai" => superai(call),
        "gemini" => gemini(call),
        "openrouter" => openrouter(call),
        "groq" => groq(call),
        "mistral" => mistral(call),
        "qwen" => qwen(call),
        "ollama" => ollama(call),
        _ => Ok(()),
    }
}

fn only_fields(call: &Call<'_>, known: &str) -> Verdict {
    let mut fields = call.body.as_object().into_iter().flatten().map(|(name, _)| name);
    fields
        .find(|name| !known.split(' ').any(|one| one == *name))
        .map_or(Ok(()), |name| Err(format!("unknown field: {name}")))
}

fn only_efforts(call: &Call<'_>, known: &[&str]) -> Verdict {
    refuse_if(call.effort().is_some_and(|effort| !known.contains(&effort)), "this model has no such reasoning_effort")
}

fn output_cap(call: &Call<'_>) -> u64 {
    ["max_tokens", "max_completion_tokens", "max_output_tokens"]
        .into_iter()
        .find_map(|field| call.body[field].as_u64())
        .unwrap_or(0)
}

fn cap_at_most(call: &Call<'_>, tokens: u64) -> Verdict {
    refuse_if(output_cap(call) > tokens, "the cap on output is above this model's maximum")
}

/// The id of the first call in a reply on chat completions, if the mock made it.
fn own_id(reply: &Value) -> Option<&str> {
    reply["tool_calls"][0]["id"].as_str().filter(|id| is_own(id))
}

fn every_vendor(call: &Call<'_>) -> Verdict {
    // Both protocols' references: each call has an id of its own, and one result after it.
    let mut seen = HashSet::new();
    let mut unanswered = HashSet::new();
    for exchange in call.exchanges() {
        match exchange {
            Exchange::Asked(id) => {
                refuse_if(!seen.insert(id) || !unanswered.insert(id), "messages: two calls have one id")?
            }
            Exchange::Answered(id, _) => refuse_if(!unanswered.remove(id), "messages: a result answers no call")?,
        }
    }
    refuse_if(!unanswered.is_empty(), "messages: a call has no result")?;
    refuse_if(call.has("tool_choice") && !call.has("tools"), "tool_choice needs tools")?;
    for (name, schema) in call.tools() {
        // The openai SDK's `FunctionDefinition`.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        refuse_if(!is_plain || name.is_empty() || name.len() > 64, "a tool's name is not valid")?;
        // https://github.com/anthropics/claude-code/issues/45106
        let has_combinator = ["anyOf", "oneOf", "allOf"].iter().any(|keyword| schema.get(keyword).is_some());
        refuse_if(has_combinator || schema["type"] != "object", "a tool's schema must be a plain object at the top")?;
    }
    Ok(())
}

/// The SDKs' types for each part, https://platform.claude.com/docs/en/build-with-claude/vision and
/// https://api-docs.deepseek.com/guides/vision.md
fn images(call: &Call<'_>) -> Verdict {
    for (role, part) in call.images() {
        refuse_if(call.is_one_of(&["deepseek-v4", "gpt-oss"]), "this model takes no images")?;
        refuse_if(role != "user", "only a user's message can hold an image")?;
        let from_url = |url| text(url).strip_prefix("data:")?.split_once(";base64,");
        let source = match (call.protocol, text(&part["type"])) {
            (Protocol::Chat, "image_url") => from_url(&part["image_url"]["url"]),
            (Protocol::Responses, "input_image") => from_url(&part["image_url"]),
            (Protocol::Messages, "image") => Some((text(&part["source"]["media_type"]), text(&part["source"]["data"]))),
            _ => None,
        };
        let openings = [("image/png", "iVBOR"), ("image/jpeg", "/9j/"), ("image/webp", "UklGR")];
        let is_as_stated = |(kind, data): (&str, &str)| {
            data.len() <= 10_000_000 && openings.iter().any(|(known, start)| kind == *known && data.starts_with(start))
        };
        refuse_if(!source.is_some_and(is_as_stated), "an image is too large, or is not of its stated type")?;
    }
    Ok(())
}

/// The SDKs' `prompt_cache_options` and `cache_control`.
fn cache_marks(call: &Call<'_>) -> Verdict {
    let body = call.body.to_string();
    let [anthropic_marks, openai_marks] =
        ["\"cache_control\":", "\"prompt_cache_breakpoint\":"].map(|name| body.matches(name).count());
    refuse_if(anthropic_marks.max(openai_marks) > 4, "a request may have 4 cache marks at most")?;
    let takes_anthropic_marks = call.protocol == Protocol::Messages || call.vendor == "openrouter";
    refuse_if(anthropic_marks > 0 && !takes_anthropic_marks, "unknown field: cache_control")?;
    let takes_openai_marks = call.protocol != Protocol::Messages && call.is_one_of(&["gpt-5.6", "gpt-6"]);
    refuse_if(
        (openai_marks > 0 || call.has("prompt_cache_options")) && !takes_openai_marks,
        "unknown field: prompt_cache_options",
    )
}

/// https://developers.openai.com/api/docs/guides/structured-outputs
fn is_closed(schema: &Value) -> bool {
    let fields = schema["properties"].as_object();
    let is_whole = fields.is_none_or(|fields| {
        let is_required = |name: &String| list(&schema["required"]).iter().any(|one| one == name);
        schema["additionalProperties"] == false
            && fields.iter().all(|(name, inner)| is_required(name) && is_closed(inner))
    });
    is_whole && schema.get("items").is_none_or(is_closed)
}

fn closed_schema(call: &Call<'_>) -> Verdict {
    refuse_if(
        call.enforced_schema().is_some_and(|schema| !is_closed(schema)),
        "every object of an enforced schema must be closed",
    )
}

/// The openai SDK's `ResponseFormatJSONObject`; DeepSeek's guide to JSON output says the same.
fn json_mode_is_announced(call: &Call<'_>) -> Verdict {
    let is_json_mode =
        call.body["response_format"]["type"] == "json_object" || call.body["text"]["format"]["type"] == "json_object";
    refuse_if(is_json_mode && !call.prompt().to_lowercase().contains("json"), "messages must hold the word JSON")
}

fn openai(call: &Call<'_>) -> Verdict {
    closed_schema(call)?;
    json_mode_is_announced(call)?;
    if !call.is_one_of(&["gpt-5.6", "gpt-6"]) {
        return Ok(());
    }
    // The SDK's `completion_create_params.py`: `max_tokens` does not work with models that reason.
    refuse_if(call.has("max_tokens"), "'max_tokens' is not supported with this model; use 'max_completion_tokens'")?;
    // Each model's page, such as https://developers.openai.com/api/docs/models/gpt-6.1-sol, and LiteLLM's table.
    cap_at_most(call, 128_000)?;
    let lowest = if call.is_one_of(&["gpt-5.6", "luna", "terra", "gpt-6-sol"]) { "none" } else { "low" };
    only_efforts(call, &[lowest, "low", "medium", "high", "xhigh"])?;
    let reasons = call.effort() != Some("none");
    // https://community.openai.com/t/migrating-to-gpt-6-1-sol-astra-three-api-changes-that-cause-errors-effort-none-sampling-params-tools-in-chat-completions/1412047
    refuse_if(reasons && call.has("temperature"), "'temperature' must be left at its default while the model reasons")?;
    if call.protocol == Protocol::Chat {
        // https://github.com/BerriAI/litellm/pull/34569
        return refuse_if(reasons && call.has("tools"), "function tools need /v1/responses on this model");
    }
    // The SDK's `response_create_params.py`.
    only_fields(
        call,
        "model input instructions max_output_tokens stream store service_tier tools tool_choice include text reasoning temperature \
         prompt_cache_key prompt_cache_options",
    )?;
    refuse_if(call.has("max_output_tokens") && output_cap(call) < 16, "max_output_tokens must be at least 16")?;
    // https://github.com/vercel/ai/issues/7543: with nothing stored, an item's id needs its reasoning, whole, before it.
    let mut reasoning = None;
    for item in call.history() {
        match text(&item["type"]) {
            "reasoning" => {
                let id = text(&item["id"]).trim_start_matches("rs_");
                refuse_if(item["encrypted_content"] != signature(id), "input: a reasoning item was not found")?;
                reasoning = Some(id);
            }
            "function_call" if is_own(text(&item["call_id"])) => {
                refuse_if(reasoning.is_none(), "input: a call came without its reasoning item")?;
            }
            _ => reasoning = None,
        }
    }
    Ok(())
}

fn anthropic(call: &Call<'_>) -> Verdict {
    // The SDK's `types/model.py`: the API takes ids, and not the CLI's aliases.
    refuse_if(!call.model.starts_with("claude-"), "model: not a model id")?;
    // The SDK's `message_create_params.py`, with `temperature`, which the older models still take.
    only_fields(
        call,
        "model messages max_tokens stream system tools tool_choice thinking output_config temperature metadata cache_control",
    )?;
    closed_schema(call)?;
    let thinking = text(&call.body["thinking"]["type"]);
    if call.is_one_of(&["-4-5"]) {
        // https://platform.claude.com/docs/zh-CN/build-with-claude/thinking-troubleshooting
        refuse_if(
            thinking == "adaptive" || call.effort().is_some(),
            "adaptive thinking is not supported on this model",
        )?;
        cap_at_most(call, 64_000)?;
    } else {
        // https://platform.claude.com/docs/zh-CN/models/sonnet-5/migration-guide
        refuse_if(call.has("temperature"), "`temperature` is deprecated for this model")?;
        refuse_if(["enabled", "disabled"].contains(&thinking), "thinking must be adaptive on this model")?;
        only_efforts(call, &["low", "medium", "high", "xhigh", "max"])?;
        cap_at_most(call, 128_000)?;
    }
    if thinking == "enabled" {
        // The SDK's `thinking_config_enabled_param.py`, and https://platform.claude.com/docs/build-with-claude/thinking-tool-workflows
        let budget = call.body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
        refuse_if(
            budget < 1024 || budget >= output_cap(call),
            "thinking.budget_tokens must be from 1024, and below max_tokens",
        )?;
        refuse_if(call.has("temperature"), "`temperature` may only be 1 when thinking is enabled")?;
        let opens_unthinking = call.replies().next().is_some_and(|first| first["content"][0]["type"] != "thinking");
        refuse_if(opens_unthinking && call.turn() > 0, "messages: the turn must open with a thinking block")?;
    }
    for message in call.history() {
        // The SDK's `message_param.py` and `text_block_param.py`.
        refuse_if(message["role"] == "system", "messages: there is no system role")?;
        let is_blank = |block: &Value| block["type"] == "text" && text(&block["text"]).trim().is_empty();
        refuse_if(
            message["content"] == "" || list(&message["content"]).iter().any(is_blank),
            "messages: a text block is empty",
        )?;
    }
    signed_blocks_are_in_place(call)
}

/// https://platform.claude.com/docs/en/build-with-claude/preserved-thinking/prefix-checks
fn signed_blocks_are_in_place(call: &Call<'_>) -> Verdict {
    for blocks in call.replies().map(|reply| list(&reply["content"])) {
        let calls = blocks.iter().filter(|block| block["type"] == "tool_use");
        let is_ours = calls.clone().any(|block| is_own(text(&block["id"])));
        let has_thinking = blocks.iter().any(|block| block["type"] == "thinking");
        if has_thinking || (is_ours && super::replies::thinks(call)) {
            let as_sent: Vec<Value> =
                calls.flat_map(|block| [thinking_block(text(&block["id"])), block.clone()]).collect();
            refuse_if(blocks != as_sent, "messages: thinking blocks cannot be modified")?;
        }
    }
    Ok(())
}

/// https://api-docs.deepseek.com/guides/thinking_mode and /guides/json_mode
fn deepseek(call: &Call<'_>) -> Verdict {
    only_efforts(call, &["low", "high", "max"])?;
    json_mode_is_announced(call)?;
    refuse_if(call.enforced_schema().is_some(), "this response_format is unavailable")?;
    let needs_reasoning =
        call.protocol == Protocol::Chat && call.has("tools") && call.body["thinking"]["type"] != "disabled";
    let lacks_it = call.replies().any(|reply| !reply["reasoning_content"].is_string());
    refuse_if(needs_reasoning && lacks_it, "messages: reasoning_content must be passed back")
}

/// It has no documents. Hosts of glm-5.3 say that it always thinks: https://docs.together.ai/docs/glm-5.3-quickstart
fn superai(call: &Call<'_>) -> Verdict {
    let is_off = call.body["thinking"]["type"] == "disabled" || call.effort() == Some("none");
    refuse_if(is_off && call.is_one_of(&["glm-5.3"]), "this model always thinks; thinking.type must be enabled")
}

fn gemini(call: &Call<'_>) -> Verdict {
    // An unknown field is refused, and `seed` is one: https://github.com/Vali-98/ChatterUI/issues/227
    only_fields(
        call,
        "model messages max_tokens stream stream_options tools tool_choice response_format reasoning_effort temperature",
    )?;
    // https://ai.google.dev/gemini-api/docs/openai: only 2.5's small models can stop reasoning.
    let lowest = if call.is_one_of(&["2.5-flash"]) { "none" } else { "low" };
    let highest = if call.is_one_of(&["hydrogen", "neon"]) { "xhigh" } else { "high" };
    only_efforts(call, &[lowest, "low", "medium", "high", highest])?;
    // LiteLLM's table.
    let takes_no_sampling = call.is_one_of(&["3.5-flash-lite", "3.6-flash", "3.7-flash", "3.8-flash"]);
    refuse_if(takes_no_sampling && call.has("temperature"), "temperature is not supported by this model")?;
    // https://ai.google.dev/gemini-api/docs/thought-signatures
    for reply in call.replies().filter(|reply| reply.get("tool_calls").is_some()) {
        let wanted = own_id(reply).map_or("skip_thought_signature_validator".to_owned(), signature);
        let given = &reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
        refuse_if(*given != wanted, "a function call is missing its thought_signature")?;
    }
    Ok(())
}

/// https://openrouter.ai/docs/guides/best-practices/reasoning-tokens
fn openrouter(call: &Call<'_>) -> Verdict {
    refuse_if(!call.model.contains('/'), "that is not a valid model id")?;
    let is_changed = |reply: &Value| own_id(reply).is_some_and(|id| reply["reasoning_details"] != router_details(id));
    refuse_if(call.replies().any(is_changed), "messages: reasoning_details must be preserved")
}

fn groq(call: &Call<'_>) -> Verdict {
    // The SDK's `completion_create_params.py`.
    only_fields(
        call,
        "model messages max_completion_tokens max_tokens stream tools tool_choice response_format reasoning_effort temperature seed",
    )?;
    let is_qwen = call.is_one_of(&["qwen"]);
    only_efforts(call, &[if is_qwen { "none" } else { "low" }, "low", "medium", "high"])?;
    cap_at_most(call, if is_qwen { 16_384 } else { 65_536 })?;
    // https://github.com/janhq/jan/issues/8136
    let has_foreign_field = call.replies().any(|reply| reply.get("reasoning_content").is_some());
    refuse_if(has_foreign_field, "messages: property 'reasoning_content' is unsupported")
}

fn mistral(call: &Call<'_>) -> Verdict {
    // The SDK's `chatcompletionstreamrequest.py`. Any other field is refused: https://github.com/avante-corp/avante.nvim/issues/2347
    only_fields(
        call,
        "model messages max_tokens stream tools tool_choice response_format reasoning_effort temperature random_seed",
    )?;
    // LiteLLM's table.
    let efforts: &[&str] = match call.model {
        model if model.starts_with("ministral") => &[],
        model if model.contains("large") => &["low", "medium", "high"],
        _ => &["none", "high"],
    };
    only_efforts(call, efforts)?;
    // https://github.com/charmbracelet/crush/issues/1590
    refuse_if(
        call.replies().any(|reply| reply.get("reasoning_content").is_some()),
        "messages: extra inputs are not permitted",
    )?;
    // https://github.com/karthink/gptel/issues/1203
    let is_odd = |id: &str| id.len() != 9 || !id.chars().all(|c| c.is_ascii_alphanumeric());
    let has_odd_id = call.exchanges().iter().any(|exchange| matches!(exchange, Exchange::Asked(id) if is_odd(id)));
    refuse_if(has_odd_id, "a tool call id must be 9 letters or digits")?;
    // https://github.com/datapizza-labs/datapizza-ai/issues/98
    let has_user_after_tool =
        call.history().windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user");
    refuse_if(has_user_after_tool, "unexpected role 'user' after role 'tool'")
}

/// https://www.alibabacloud.com/help/en/model-studio/deep-thinking. Its reply also shows whether the cap held.
fn qwen(call: &Call<'_>) -> Verdict {
    // https://github.com/QwenLM/qwen-code/pull/8472
    refuse_if(
        call.has("reasoning_effort") && call.has("thinking_budget"),
        "reasoning_effort and thinking_budget exclude each other",
    )?;
    only_efforts(call, &["low", "medium", "high", "xhigh", "max"])
}

/// It drops reasoning under any other name without a word, which the mock makes an error:
/// https://github.com/ollama/ollama/issues/18534
fn ollama(call: &Call<'_>) -> Verdict {
    only_efforts(call, &["none", "low", "medium", "high", "max"])?;
    let has_lost_it = call.replies().any(|reply| own_id(reply).is_some() && reply["reasoning"] != THOUGHT);
    refuse_if(has_lost_it, "messages: the reasoning was lost")
}
