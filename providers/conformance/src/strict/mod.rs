//! A mock of each built-in vendor that refuses what that vendor refuses.
//!
//! The rules are written from the vendors' documents and SDKs, and not from Atlas's table, so that one checks the other.
//! The first part of the path names the vendor, as in `/gemini/v1/chat/completions`. `/plain` has only the protocol's rules.
//!
//! Its model is a puppet. Given tools, it calls the first one in each of two turns. Then it says whatever follows
//! `Reply with: ` in the first message, or else the last tool result, or `OK`.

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
    let path = head.split([' ', '?']).nth(1).unwrap_or_default();
    let vendor = path.split('/').nth(1).unwrap_or_default();
    let Some(protocol) = Protocol::at(path).filter(|protocol| rules::speaks(vendor, *protocol)) else {
        return error(vendor, 404, &format!("there is nothing at {path}"));
    };
    let head = head.to_lowercase();
    let key_header = if protocol == Protocol::Messages { "\nx-api-key: " } else { "\nauthorization: bearer " };
    if !head.contains(key_header) && !["ollama", "plain"].contains(&vendor) {
        return error(vendor, 401, "no API key was given");
    }
    let call = Call { vendor, protocol, model: body["model"].as_str().unwrap_or_default(), body };
    match rules::check(&call) {
        Ok(()) => replies::reply(&call),
        Err(reason) => error(vendor, 400, &reason),
    }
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
