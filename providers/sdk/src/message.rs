//! A request, and the reply to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Abilities, Thinking, ThinkingKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The vendor's own name for the model, without the provider prefix.
    pub model: String,
    pub system: Option<String>,
    pub messages: Vec<Message>,
    /// Caps the answer and the reasoning together.
    pub max_output_tokens: u32,
    pub temperature: Option<f64>,
    pub seed: Option<i64>,
    pub thinking: Option<Thinking>,
    #[serde(default)]
    pub thinking_kind: ThinkingKind,
    /// The JSON Schema that the reply will be held to. The prompt states it too, so enforcing it is optional.
    pub output_schema: Option<serde_json::Value>,
    /// Sent only to a module whose description has `takes_tools`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// The model may call none of `tools` in this reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_answer: bool,
    /// What the engine knows of the model. It has already left out a `temperature`, `seed` or `thinking` that this refuses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abilities: Option<Box<Abilities>>,
    #[serde(default, skip_serializing_if = "Caching::is_none")]
    pub caching: Caching,
}

/// What later requests will have in common with this one, and so is worth caching.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Caching {
    /// Where each shared opening ends, as a byte offset in the first message's text, in rising order. At 0 only the system prompt is shared.
    pub breakpoints: Vec<usize>,
    /// The request is one turn of a conversation, so the next will begin with all of it.
    pub is_conversation: bool,
    /// The same for requests that share an opening.
    pub key: Option<String>,
}

impl Caching {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Request {
    /// Every piece of text that the model is shown.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let messages = self.messages.iter().map(|message| message.text.as_str());
        self.system.as_deref().into_iter().chain(messages)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    pub role: Role,
    pub text: String,
    /// Sent only to a model that has an `image_tokens_max`. The text calls them `[image 1]`, and so on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// These four are an assistant's earlier `Reply`, given back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning_blocks: Vec<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verbatim: Option<serde_json::Value>,
    /// The call that a tool's message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The tool failed, and `text` says why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            role,
            text: text.into(),
            images: Vec::new(),
            tool_calls: Vec::new(),
            reasoning: String::new(),
            reasoning_blocks: Vec::new(),
            verbatim: None,
            tool_call_id: None,
            is_error: false,
        }
    }
}

/// A PNG or JPEG of at most 2,000 pixels a side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub fn new(media_type: impl Into<String>, base64: String) -> Self {
        Self { media_type: media_type.into(), base64 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: serde_json::Value,
}

impl Tool {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: serde_json::Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be valid JSON.
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    User,
    Assistant,
    Tool,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    pub text: String,
    /// Reasoning that the vendor sent apart from the answer.
    #[serde(default)]
    pub reasoning: String,
    /// The model reasoned, but the vendor withheld the text.
    #[serde(default)]
    pub hidden_reasoning: bool,
    /// `None` when the vendor reported none; the engine then accounts for the upper bound.
    pub usage: Option<Usage>,
    pub stop: Stop,
    /// What the user should know, such as a setting that could not be sent.
    #[serde(default)]
    pub notes: Vec<String>,
    /// A reply that ends by calling tools has stopped as `Complete`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Signed reasoning, which the vendor wants back unchanged with the tools' results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning_blocks: Vec<serde_json::Value>,
    /// Whatever else the provider needs in order to send a reply with tool calls back as it came. Only the model that
    /// wrote the reply is given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verbatim: Option<serde_json::Value>,
    /// The vendor's rate limits, by which the engine paces later requests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotas: Vec<crate::Quota>,
}

/// A whole response for an agent, and what the engine needs to know of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Relayed {
    pub body: String,
    pub usage: Option<Usage>,
    pub quotas: Vec<crate::Quota>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Embedded {
    pub vectors: Vec<Vec<f32>>,
    pub usage: Option<Usage>,
}

/// Why the model stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// It finished by itself.
    #[default]
    Complete,
    /// It reached the output cap or the end of its context.
    Length,
    /// It, or a filter, declined; with the vendor's words.
    Refused(String),
    /// A reason that the provider does not know, as the vendor spelled it.
    Other(String),
}

/// Token counts in one shape, whichever way the vendor splits them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// All input, including what was read from or written to a cache.
    pub input_tokens: u64,
    /// The part of the input that was read from a cache.
    #[serde(default)]
    pub cached_input_tokens: u64,
    /// The part of the input that was written to a cache.
    #[serde(default)]
    pub cache_write_tokens: u64,
    /// All output, including reasoning.
    pub output_tokens: u64,
    /// The part of the output that was reasoning.
    #[serde(default)]
    pub reasoning_tokens: u64,
    /// The whole call fell in the vendor's cheaper hours.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub off_peak: bool,
    /// The call was one of a batch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub batched: bool,
    /// The cost in billionths of a US dollar, from a provider that works it out itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_nanousd: Option<u64>,
}

impl Usage {
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }
}
