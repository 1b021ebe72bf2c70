//! The CLI's JSON lines, as turns that a person can follow.

use atlas_provider_sdk::agent::Turn;
use serde_json::Value;

pub(crate) fn turns(line: &[u8]) -> Vec<Turn> {
    let Ok(event) = serde_json::from_slice::<Value>(line) else {
        return vec![Turn::Said(String::from_utf8_lossy(line).into_owned())];
    };
    // A good result only repeats the last message.
    if event["type"] == "result" && event["is_error"] != false {
        let words = event["result"].as_str().or(event["errors"][0].as_str()).or(event["terminal_reason"].as_str());
        return Vec::from_iter(words.map(|words| Turn::ToolResult { text: words.to_owned(), is_error: true }));
    }
    event["message"]["content"].as_array().into_iter().flatten().filter_map(turn).collect()
}

fn turn(block: &Value) -> Option<Turn> {
    let text = |key: &str| block[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    match block["type"].as_str()? {
        "text" => text("text").map(Turn::Said),
        "thinking" => text("thinking").map(Turn::Thought),
        "tool_use" => Some(Turn::ToolUse { tool: text("name")?, input: block["input"].clone() }),
        "tool_result" => {
            let parts = block["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
            let text = text("content").unwrap_or_else(|| Vec::from_iter(parts).join("\n"));
            Some(Turn::ToolResult { text, is_error: block["is_error"] == true })
        }
        _ => None,
    }
}
