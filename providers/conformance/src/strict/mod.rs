//! A mock of each built-in vendor that refuses what that vendor refuses.
//!
//! The rules are written from the vendors' documents and SDKs, and not from Atlas's table, so that one checks the other.
//! The first part of the path names the vendor, as in `/gemini/v1/chat/completions`. `/plain` has only the protocol's rules.
//!
//! Its model is a puppet. Given tools, it calls the first one in each of two turns, or of as many as follow `Turns with tools: `.
//! Then it says whatever follows
//! `Reply with: ` in the first message, or else the last tool result, or `OK`.

pub mod account;
mod history;
mod replies;
mod rules;

use serde_json::{Value, json};

use self::history::{Call, Protocol};

pub const VENDORS: [&str; 10] =
    ["openai", "anthropic", "deepseek", "superai", "gemini", "openrouter", "groq", "mistral", "qwen", "ollama"];

pub struct Answer {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

/// `head` is the request line and the headers.
pub fn answer(head: &str, body: &Value) -> Answer {
    let all = body.to_string().len().div_ceil(4) as u64;
    match check_key(head).and_then(|()| checked_call(path_of(head), body)) {
        Ok(call) => replies::reply(&call, replies::InputTokens { all, cached: 0, written: 0 }),
        Err(refusal) => refusal,
    }
}

fn path_of(head: &str) -> &str {
    head.split([' ', '?']).nth(1).unwrap_or_default()
}

fn vendor_of(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

fn check_key(head: &str) -> Result<(), Answer> {
    let path = path_of(head);
    let head = head.to_lowercase();
    let has_anthropic_key = path.contains("/v1/messages") && head.contains("\nx-api-key: ");
    if has_anthropic_key || head.contains("\nauthorization: bearer ") || ["ollama", "plain"].contains(&vendor_of(path))
    {
        return Ok(());
    }
    Err(error(vendor_of(path), 401, "no API key was given"))
}

fn checked_call<'a>(path: &'a str, body: &'a Value) -> Result<Call<'a>, Answer> {
    let vendor = vendor_of(path);
    let Some(protocol) = Protocol::at(path).filter(|protocol| rules::speaks(vendor, *protocol)) else {
        return Err(error(vendor, 404, &format!("there is nothing at {path}")));
    };
    let call = Call { vendor, protocol, model: body["model"].as_str().unwrap_or_default(), body };
    rules::check(&call).map_err(|reason| error(vendor, 400, &reason))?;
    Ok(call)
}

fn error(vendor: &str, status: u16, message: &str) -> Answer {
    let error = json!({"type": "invalid_request_error", "message": message});
    let body = match vendor {
        "gemini" => json!([{"error": {"code": status, "message": message}}]),
        "mistral" => json!({"object": "error", "message": message}),
        "anthropic" => json!({"type": "error", "error": error}),
        _ => json!({"error": error}),
    };
    Answer { status, content_type: "application/json", body: body.to_string() }
}

#[cfg(test)]
mod tests;
