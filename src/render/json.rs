//! JSON, indented from its own text, so that numbers keep their spelling and a repeated key is not lost.

use super::text::escaped;

/// Deeper values are indented no further, or the output could grow with the square of the input.
const INDENT_LEVELS_MAX: usize = 16;

/// `text` must be JSON.
pub(super) fn json(text: &str) -> String {
    let mut html = "<pre class=\"json\">".to_owned();
    let mut depth = 0usize;
    let mut rest = text.trim();
    let new_line = |html: &mut String, depth: usize| {
        html.extend(["\n"].into_iter().chain(std::iter::repeat_n("  ", depth.min(INDENT_LEVELS_MAX))))
    };
    while let Some(first) = rest.chars().next() {
        let mut after = rest[first.len_utf8()..].trim_start();
        match first {
            '"' => {
                let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
                let end = values.next().and_then(Result::ok).map_or(rest.len(), |_| values.byte_offset());
                after = rest[end..].trim_start();
                let class = if after.starts_with(':') { "key" } else { "string" };
                html.push_str(&format!("<span class=\"{class}\">{}</span>", escaped(&readable(&rest[..end], depth))));
            }
            '{' | '[' if after.starts_with(['}', ']']) => {
                html.extend([&rest[..1], &after[..1]]);
                after = after[1..].trim_start();
            }
            '{' | '[' | ',' => {
                depth += usize::from(first != ',');
                html.push(first);
                new_line(&mut html, depth);
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                new_line(&mut html, depth);
                html.push(first);
            }
            ':' => html.push_str(": "),
            _ => html.push(first),
        }
        rest = after;
    }
    html + "</pre>"
}

/// Decodes `\u` escapes, and breaks the line after each `\n`.
fn readable(literal: &str, depth: usize) -> String {
    let Ok(value) = serde_json::from_str::<String>(literal) else { return literal.to_owned() };
    let spell = |line: &str| {
        let quoted = serde_json::Value::from(line).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let indent = "  ".repeat(depth.min(INDENT_LEVELS_MAX) + 1);
    format!("\"{}\"", value.split('\n').map(spell).collect::<Vec<_>>().join(&format!("\\n\n{indent}")))
}
