//! How one server departs from the plain protocols.

use std::time::SystemTime;

use atlas_provider_sdk::{
    Abilities, Description, Failure, OutputCapField, Reply, Request, StructuredOutput, Thinking, Transport,
};
use serde_json::Value;

use crate::{anthropic, openai};

/// How a server departs from the plain protocols. Each default is what most compatible servers take.
pub trait Vendor: Clone + Send + Sync + 'static {
    /// Whether it takes an effort on Anthropic's protocol as readily as on OpenAI's.
    const TAKES_EFFORT_ON_ANTHROPIC: bool = false;

    /// Whether it refuses a request with tools unless every earlier reply has its `reasoning_content`.
    const NEEDS_REASONING_BACK: bool = false;

    fn describe(&self) -> Description;

    /// For a model whose row in the description names none.
    fn output_cap_field(&self, _model: &str) -> OutputCapField {
        OutputCapField::MaxTokens
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::None
    }

    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        draft.ask_to_think(level);
    }

    fn takes_cache_control_in_chat(&self) -> bool {
        false
    }

    /// The last word on a request in chat completions.
    fn adapt_chat(&self, _body: &mut Value) {}

    /// The last word on a reply to a request that was sent at `sent`.
    fn review(&self, reply: Reply, _sent: SystemTime) -> Result<Reply, Failure> {
        Ok(reply)
    }
}

/// A request's body, being written.
#[non_exhaustive]
pub struct Draft<'a> {
    pub request: &'a Request,
    pub transport: Transport,
    pub body: Value,
    /// For the user: what could not be sent as asked.
    pub notes: Vec<String>,
    pub(crate) abilities: &'a Abilities,
}

impl Draft<'_> {
    /// Asks in the protocol's own way.
    pub fn ask_to_think(&mut self, level: Thinking) {
        match self.transport {
            Transport::Openai => openai::ask_to_think(self, level),
            Transport::Anthropic => anthropic::ask_to_think(self, level),
        }
    }
}
