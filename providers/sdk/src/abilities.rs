//! What a model takes, so that it is sent nothing that it would refuse.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Thinking;

/// The default is a model that nothing is known of, which is sent whatever is asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Abilities {
    /// Settings that are left out of its requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refuses: Vec<Setting>,
    /// For a model that takes a `temperature` only at times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<TemperatureRule>,
    /// The levels of `thinking` that it has. Another is sent as the nearest of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub thinking_levels: Vec<Thinking>,
    /// Whether it can call tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<bool>,
    /// Whether it can see images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<bool>,
    /// The most tokens that one image can count for. It is sent images only if this is known, since a cap rests on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_tokens_max: Option<u32>,
    /// The largest output cap that it takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens_max: Option<u32>,
    /// When chat completions refuse it, so that it needs OpenAI's Responses API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_responses: Option<NeedsResponses>,
    /// How it is told what to cache. Without this it is told nothing, and may cache by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_marks: Option<CacheMarks>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheMarks {
    /// Anthropic's `cache_control`. Nothing is cached without it.
    CacheControl,
    /// OpenAI's `prompt_cache_breakpoint`. Unless it is told otherwise, it caches every whole prompt, at a premium.
    Breakpoints,
}

/// A part of a request that a right answer can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Setting {
    Temperature,
    Seed,
    Thinking,
    // Asking the server to enforce a schema. The prompt states it, and the reply is checked, either way.
    OutputFormat,
    // Asking for token counts at the end of a stream.
    StreamOptions,
    // The older name of the output cap. `max_completion_tokens` is sent in its place.
    MaxTokens,
    // A gateway may lack it. Chat completions are used in its place.
    ResponsesApi,
    // The marks that say what to cache.
    Cache,
    // A gateway may lack it. An ordinary call is made in its place.
    BatchApi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TemperatureRule {
    Always,
    /// It thinks only when asked to, and takes none then.
    UnlessThinking,
    /// It thinks unless told not to, and takes one only then.
    WithThinkingOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NeedsResponses {
    Never,
    /// For a request with tools, unless thinking is off.
    ForTools,
    Always,
}

impl Abilities {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// The lowest level that it has from `asked` up, or else its highest.
    pub fn nearest_level(&self, asked: Thinking) -> Thinking {
        let levels = || self.thinking_levels.iter().copied();
        levels().filter(|level| *level >= asked).min().or_else(|| levels().max()).unwrap_or(asked)
    }

    pub fn is_only_on_responses(&self, has_tools: bool, thinking: Option<Thinking>) -> bool {
        match self.needs_responses {
            _ if self.refuses.contains(&Setting::ResponsesApi) => false,
            Some(NeedsResponses::Always) => true,
            Some(NeedsResponses::ForTools) => {
                has_tools && thinking.map(|asked| self.nearest_level(asked)) != Some(Thinking::Off)
            }
            Some(NeedsResponses::Never) | None => false,
        }
    }
}
