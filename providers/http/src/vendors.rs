//! The vendors that need no crate of their own, and any server that is compatible with them. What their models take is
//! in the table; this file has only what needs code.

use atlas_provider_sdk::{Description, StructuredOutput, Thinking, Transport};
use serde_json::{Value, json};

use crate::{Draft, Vendor, described, mistral};

/// Google's documented stand-in, for a call that Gemini did not make itself.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// A server that nothing is known of.
#[derive(Clone)]
pub struct Compatible;

impl Vendor for Compatible {
    fn describe(&self) -> Description {
        Description::default()
    }
}

#[derive(Clone)]
pub struct OpenAi;

impl Vendor for OpenAi {
    fn describe(&self) -> Description {
        described("openai").clone()
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::JsonSchema
    }
}

#[derive(Clone)]
pub struct Anthropic;

impl Vendor for Anthropic {
    fn describe(&self) -> Description {
        described("anthropic").clone()
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::JsonSchema
    }
}

/// Vendors that speak chat completions, each with its own accent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chat {
    Gemini,
    OpenRouter,
    Groq,
    Mistral,
    Qwen,
    Ollama,
}

impl Vendor for Chat {
    fn describe(&self) -> Description {
        let id = match self {
            Self::Gemini => "gemini",
            Self::OpenRouter => "openrouter",
            Self::Groq => "groq",
            Self::Mistral => "mistral",
            Self::Qwen => "qwen",
            Self::Ollama => "ollama",
        };
        described(id).clone()
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        match self {
            Self::Gemini | Self::OpenRouter | Self::Mistral | Self::Ollama => StructuredOutput::JsonSchema,
            // Only some of Groq's models take a schema, and its JSON mode answers a wrong reply with 400, which is
            // never retried. Qwen's models take none while they think.
            Self::Groq | Self::Qwen => StructuredOutput::None,
        }
    }

    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        if *self == Self::Qwen && draft.transport == Transport::Openai {
            draft.body["enable_thinking"] = (level != Thinking::Off).into();
            if level == Thinking::Off {
                return;
            }
        }
        draft.ask_to_think(level);
        if *self == Self::OpenRouter {
            crate::responses::place_effort(&mut draft.body);
        }
    }

    fn takes_cache_control_in_chat(&self) -> bool {
        *self == Self::OpenRouter
    }

    fn adapt_chat(&self, body: &mut Value) {
        match self {
            Self::Gemini => sign_foreign_calls(body),
            Self::Mistral => mistral::adapt(body),
            Self::OpenRouter | Self::Groq | Self::Qwen | Self::Ollama => {}
        }
    }
}

/// Gemini refuses a reply whose first call has no signature, and one that came from a fallback has none.
fn sign_foreign_calls(body: &mut Value) {
    let messages = body["messages"].as_array_mut().into_iter().flatten();
    for first_call in messages.filter_map(|message| message.get_mut("tool_calls")?.get_mut(0)) {
        if first_call.get("extra_content").is_none() {
            first_call["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
    }
}
