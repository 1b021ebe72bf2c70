//! What Codex's JSON lines say.

use atlas_provider_sdk::FailureCode;
use atlas_provider_sdk::agent::{Ending, Line, Report, Turn};
use serde_json::{Value, json};

pub(crate) fn read_line(line: &[u8]) -> Line {
    let event: Value = serde_json::from_slice(line).unwrap_or_default();
    let item = &event["item"];
    let result = |ending, text: &str| {
        Line::Result(Report { ending, text: text.to_owned(), usage: None, denials: Vec::new() }.into())
    };
    match (text(&event["type"]), text(&item["type"])) {
        ("turn.completed", _) => result(Ending::Completed, ""),
        ("turn.failed", _) => {
            let message = text(&event["error"]["message"]);
            result(Ending::Failed(code_of(message)), message)
        }
        ("item.started", "command_execution") => Line::ToolUse(format!("Shell {}", text(&item["command"]))),
        ("item.completed", "file_change") => Line::ToolUse(format!("Edit {}", text(&item["changes"][0]["path"]))),
        _ => Line::Other,
    }
}

/// A failure has only words. The gateway knows the code of any that came from the vendor.
fn code_of(message: &str) -> FailureCode {
    if message.contains("max_output_tokens") {
        FailureCode::OutputTruncated
    } else if message.contains("content_filter") {
        FailureCode::Refused
    } else {
        FailureCode::BadResponse
    }
}

pub(crate) fn turns(line: &[u8]) -> Vec<Turn> {
    let event: Value = serde_json::from_slice(line).unwrap_or_default();
    let item = &event["item"];
    let owned = |value: &Value| text(value).to_owned();
    let tool_use = |tool: &str, input| Turn::ToolUse { tool: tool.to_owned(), input };
    match (text(&event["type"]), text(&item["type"])) {
        ("turn.failed", _) => vec![Turn::ToolResult { text: owned(&event["error"]["message"]), is_error: true }],
        ("item.completed", "agent_message") => vec![Turn::Said(owned(&item["text"]))],
        ("item.completed", "reasoning") => vec![Turn::Thought(owned(&item["text"]))],
        ("item.completed", "file_change") => vec![tool_use("Edit", item["changes"].clone())],
        ("item.completed", "command_execution") => vec![
            tool_use("Shell", json!({"command": item["command"]})),
            Turn::ToolResult { text: owned(&item["aggregated_output"]), is_error: item["exit_code"] != 0 },
        ],
        _ => Vec::new(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
