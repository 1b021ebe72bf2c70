//! The three forms that a request can take.

use atlas_provider_sdk::Transport;

use crate::{anthropic, openai, responses, stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Chat,
    Responses,
    Messages,
}

impl Protocol {
    pub fn transport(self) -> Transport {
        if self == Self::Messages { Transport::Anthropic } else { Transport::Openai }
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    pub fn reader(self) -> stream::Take {
        match self {
            Self::Chat => openai::take,
            Self::Responses => responses::take,
            Self::Messages => anthropic::take,
        }
    }
}
