//! Telling a vendor what to cache, in its own terms.

use atlas_provider_sdk::{CacheMarks, Caching, Setting};
use serde_json::{Value, json};

use crate::Draft;
use crate::protocol::Protocol;

/// `takes_cache_control_in_chat` is for a gateway that passes Anthropic's marks on from OpenAI's protocol.
pub(crate) fn mark(draft: &mut Draft<'_>, protocol: Protocol, takes_cache_control_in_chat: bool) {
    let request = draft.request;
    let Caching { breakpoints, is_conversation, key, .. } = &request.caching;
    let body = &mut draft.body;
    let (field, mark) = match (draft.abilities.cache_marks, protocol) {
        _ if draft.abilities.refuses.contains(&Setting::Cache) => return,
        (Some(CacheMarks::CacheControl), _) if protocol == Protocol::Messages || takes_cache_control_in_chat => {
            // A new `tool_choice` makes all that was cached of the messages useless, and no turn follows this one.
            if request.must_answer {
                return;
            }
            if *is_conversation {
                body["cache_control"] = json!({"type": "ephemeral"});
            }
            ("cache_control", json!({"type": "ephemeral"}))
        }
        (Some(CacheMarks::Breakpoints), Protocol::Chat | Protocol::Responses) => {
            if !is_conversation {
                body["prompt_cache_options"] = json!({"mode": "explicit"});
            }
            if let Some(key) = key {
                body["prompt_cache_key"] = key.as_str().into();
            }
            ("prompt_cache_breakpoint", json!({"mode": "explicit"}))
        }
        _ => return,
    };
    let marker = Marker { text_type: if protocol == Protocol::Responses { "input_text" } else { "text" }, field, mark };
    if let Some(system) = request.system.as_deref().filter(|_| breakpoints.first() == Some(&0)) {
        match protocol {
            Protocol::Messages => marker.split(&mut body["system"], system, &[system.len()]),
            Protocol::Chat => marker.split(&mut body["messages"][0]["content"], system, &[system.len()]),
            // Its `instructions` can hold no mark.
            Protocol::Responses => {}
        }
    }
    let ends = Vec::from_iter(breakpoints.iter().copied().filter(|end| *end > 0));
    let history = &mut body[if protocol == Protocol::Responses { "input" } else { "messages" }];
    let first = history.as_array_mut().into_iter().flatten().find(|message| message["role"] == "user");
    if let Some((sent, message)) = first.zip(request.messages.first()).filter(|_| !ends.is_empty()) {
        marker.split(&mut sent["content"], &message.text, &ends);
    }
}

struct Marker {
    text_type: &'static str,
    field: &'static str,
    mark: Value,
}

impl Marker {
    /// Cuts `text` into parts where `content` holds it, and marks the part before each end.
    fn split(&self, content: &mut Value, text: &str, ends: &[usize]) {
        let part = |text: &str| json!({"type": self.text_type, "text": text});
        let mut pieces = Vec::new();
        let mut start = 0;
        for &end in ends {
            // Anthropic refuses a part that is only white space.
            let is_fit =
                |piece: &&str| !piece.trim().is_empty() && (end == text.len() || !text[end..].trim().is_empty());
            if let Some(piece) = text.get(start..end).filter(is_fit) {
                let mut marked = part(piece);
                marked[self.field] = self.mark.clone();
                pieces.push(marked);
                start = end;
            }
        }
        pieces.extend((start < text.len()).then(|| part(&text[start..])));
        match content {
            Value::Array(parts) => {
                if let Some(place) = parts.iter().position(|part| part["text"] == text) {
                    parts.splice(place..=place, pieces);
                }
            }
            _ => *content = pieces.into(),
        }
    }
}
