//! What an agent said and did, in order.

use atlas_core::text::clip;
use atlas_provider_sdk::agent::Turn;
use serde_json::Value;

use super::material::{Logs, material};
use super::prose::prose;
use super::text::{escaped, in_stretches, plain};

const GIST_CHARS_MAX: usize = 100;

pub fn turns(turns: &[Turn]) -> String {
    in_stretches(turns.iter().map(turn))
}

fn turn(turn: &Turn) -> String {
    let fold = |class: &str, title: &str, gist: &str, body: String| {
        let gist = escaped(&clip(gist.trim().lines().next().unwrap_or_default(), GIST_CHARS_MAX));
        format!(
            "<details class=\"turn {class}\"><summary><strong>{}</strong> {gist}</summary>{body}</details>",
            escaped(title)
        )
    };
    match turn {
        Turn::Said(text) => format!("<div class=\"turn said\">{}</div>", prose(text)),
        Turn::Thought(text) => fold("thought", "Thought", text, prose(text)),
        Turn::ToolUse { tool, input } => {
            let first_text = input.as_object().and_then(|fields| fields.values().find_map(Value::as_str));
            fold("use", tool, first_text.unwrap_or_default(), material(&input.to_string(), &Logs::new()).1)
        }
        Turn::ToolResult { text, is_error } => {
            let (class, title) = if *is_error { ("result failed", "Error") } else { ("result", "Result") };
            let text = console::strip_ansi_codes(text);
            fold(class, title, &text, plain(&text))
        }
        _ => String::new(),
    }
}
