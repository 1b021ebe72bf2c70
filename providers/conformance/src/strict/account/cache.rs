//! The two vendors' prompt caches, from their guides to prompt caching. A token is four bytes, and nothing expires.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::strict::history::{Call, Protocol, list};
use crate::strict::replies::InputTokens;

const TOKENS_MIN: u64 = 1024;
/// How many blocks before a mark Anthropic looks at for an earlier entry.
const LOOKBACK: usize = 20;

#[derive(Default)]
pub struct Cache(HashSet<u64>);

/// What a request reads of the cache, and what it will have put there once its reply begins.
pub struct Use {
    pub tokens: InputTokens,
    pub entries: Vec<u64>,
}

/// The end of a block of the prompt.
struct Boundary {
    hash: u64,
    tokens: u64,
    is_marked: bool,
}

#[derive(Default)]
struct Prompt {
    hasher: DefaultHasher,
    bytes: u64,
    boundaries: Vec<Boundary>,
}

impl Prompt {
    fn add(&mut self, text: &str) {
        self.hasher.write(text.as_bytes());
        self.bytes += text.len() as u64;
    }

    fn add_content(&mut self, content: &Value) {
        for block in if content.is_array() { list(content) } else { std::slice::from_ref(content) } {
            let mut bare = block.clone();
            let marks = ["cache_control", "prompt_cache_breakpoint"].map(|mark| bare.as_object_mut()?.remove(mark));
            match block.as_str().or(block["text"].as_str()) {
                Some(text) => self.add(text),
                None if block.is_null() => continue,
                None => self.add(&bare.to_string()),
            }
            let is_marked = marks.iter().any(Option::is_some);
            self.boundaries.push(Boundary { hash: self.hasher.finish(), tokens: self.bytes.div_ceil(4), is_marked });
        }
    }

    fn of(call: &Call<'_>) -> Self {
        let body = call.body;
        let mut prompt = Self::default();
        (call.model, call.effort(), call.enforced_schema().map(Value::to_string)).hash(&mut prompt.hasher);
        for field in ["tools", "system", "instructions"] {
            prompt.add_content(&body[field]);
        }
        if call.protocol == Protocol::Messages {
            (body["tool_choice"].to_string(), body["thinking"].to_string()).hash(&mut prompt.hasher);
        }
        for message in call.history() {
            message["role"].as_str().hash(&mut prompt.hasher);
            prompt.add_content(message.get("content").unwrap_or(message));
            prompt.add_content(&message["tool_calls"]);
        }
        let marks_its_end = match call.protocol {
            Protocol::Messages => call.has("cache_control"),
            Protocol::Chat | Protocol::Responses => body["prompt_cache_options"]["mode"] != "explicit",
        };
        if let Some(last) = prompt.boundaries.last_mut() {
            last.is_marked |= marks_its_end;
        }
        prompt
    }
}

impl Cache {
    pub fn look_up(&self, call: &Call<'_>) -> Use {
        let Prompt { bytes, boundaries, .. } = Prompt::of(call);
        let lookback = if call.protocol == Protocol::Messages { LOOKBACK } else { usize::MAX };
        let marked = boundaries.iter().enumerate().filter(|(_, end)| end.is_marked && end.tokens >= TOKENS_MIN);
        let within_reach = marked.clone().flat_map(|(place, _)| &boundaries[place.saturating_sub(lookback)..=place]);
        let cached = within_reach.filter(|end| self.0.contains(&end.hash)).map(|end| end.tokens).max().unwrap_or(0);
        let written = marked.clone().map(|(_, end)| end.tokens).max().unwrap_or(0) - cached;
        Use {
            tokens: InputTokens { all: bytes.div_ceil(4), cached, written },
            entries: marked.map(|(_, end)| end.hash).collect(),
        }
    }

    pub fn store(&mut self, entries: Vec<u64>) {
        self.0.extend(entries);
    }
}
