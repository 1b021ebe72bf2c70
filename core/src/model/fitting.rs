//! Fitting what a node asks for to what its model takes.

use atlas_provider_sdk::{Request, Setting, TemperatureRule, Thinking, ThinkingKind, Transport};
use serde::{Deserialize, Serialize};

use super::binding::Binding;

/// What a node asks of its model, besides the conversation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    pub temperature: Option<f64>,
    pub seed: Option<i64>,
    pub thinking: Option<Thinking>,
    pub output_cap: Option<u32>,
    pub has_tools: bool,
}

/// How a request differs from the wishes. The user is told of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Adjustment {
    LeftOut(Setting, Reason),
    Level { asked: Thinking, sent: Thinking },
    OutputCap(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    NotTaken,
    NotWhileThinking,
    NotInProtocol,
    ServerRefused,
}

#[derive(Clone, Copy)]
pub enum Tense {
    Past,
    Future,
}

impl Binding {
    /// A request with no messages yet. `refused` is what this model's server has already turned down.
    pub fn fit(&self, wishes: Wishes, refused: &[Setting]) -> (Request, Vec<Adjustment>) {
        let mut adjustments =
            Vec::from_iter(refused.iter().map(|one| Adjustment::LeftOut(*one, Reason::ServerRefused)));
        let mut is_sent = |setting: Setting, other_reason: Option<Reason>| {
            if refused.contains(&setting) {
                return false;
            }
            let reason = self.abilities.refuses.contains(&setting).then_some(Reason::NotTaken).or(other_reason);
            adjustments.extend(reason.map(|reason| Adjustment::LeftOut(setting, reason)));
            reason.is_none()
        };
        let mut request = Request::default();
        request.model.clone_from(&self.model.model);
        request.max_output_tokens = self.output_cap(wishes.output_cap);
        request.thinking_kind = self.thinking;
        // A model that cannot think need not be told not to, and may refuse the field.
        let thinking = wishes.thinking.filter(|level| *level != Thinking::Off || self.thinking != ThinkingKind::None);
        request.thinking = thinking.filter(|_| is_sent(Setting::Thinking, None));
        let level = request.thinking.map(|asked| self.abilities.nearest_level(asked));
        request.temperature =
            wishes.temperature.filter(|_| is_sent(Setting::Temperature, self.against_temperature(level)));
        request.seed = wishes.seed.filter(|_| is_sent(Setting::Seed, self.against_seed(wishes.has_tools, level)));

        if let Some((asked, sent)) = request.thinking.zip(level).filter(|(asked, sent)| asked != sent) {
            adjustments.push(Adjustment::Level { asked, sent });
        }
        if wishes.output_cap.is_some_and(|asked| asked > request.max_output_tokens) {
            adjustments.push(Adjustment::OutputCap(request.max_output_tokens));
        }
        let mut abilities = self.abilities.clone();
        abilities.refuses.extend(refused);
        request.abilities = (self.endpoint.module.is_http() && !abilities.is_unknown()).then(|| abilities.into());
        (request, adjustments)
    }

    fn against_temperature(&self, level: Option<Thinking>) -> Option<Reason> {
        let will_think = match self.abilities.temperature? {
            TemperatureRule::UnlessThinking => level.is_some_and(|level| level != Thinking::Off),
            TemperatureRule::WithThinkingOff => level != Some(Thinking::Off),
            _ => false,
        };
        will_think.then_some(Reason::NotWhileThinking)
    }

    /// Only chat completions have a seed. Where a provider has two addresses, it says itself if it had to drop one.
    fn against_seed(&self, has_tools: bool, level: Option<Thinking>) -> Option<Reason> {
        let endpoint = &self.endpoint;
        let is_on_responses = endpoint.prefers_responses || self.abilities.is_only_on_responses(has_tools, level);
        let is_on_messages = endpoint.transport == Transport::Anthropic && endpoint.openai_base_url.is_none();
        (endpoint.module.is_http() && (is_on_responses || is_on_messages)).then_some(Reason::NotInProtocol)
    }
}

impl Adjustment {
    pub fn describe(self, tense: Tense) -> String {
        let (sent, not_sent) = match tense {
            Tense::Past => ("was sent", "was not sent"),
            Tense::Future => ("will be sent", "will not be sent"),
        };
        match self {
            Self::LeftOut(Setting::MaxTokens, _) => {
                format!("the output cap {sent} as `max_completion_tokens`: the server refused `max_tokens`")
            }
            Self::LeftOut(Setting::ResponsesApi, _) => {
                format!("the request {sent} to chat completions: the server has no Responses API")
            }
            Self::LeftOut(Setting::BatchApi, _) => {
                format!("the request {sent} by itself, at the full price: the server refused a batch")
            }
            Self::LeftOut(setting, reason) => format!("{} {not_sent}: {}", name_of(setting), reason.words()),
            Self::Level { asked: Thinking::Off, .. } => {
                format!("`thinking: off` {sent} as the lowest effort: this model may always think")
            }
            Self::Level { asked, sent: level } => {
                format!(
                    "`thinking: {}` {sent} as `{}`, the nearest that this model has",
                    asked.as_str(),
                    level.as_str()
                )
            }
            Self::OutputCap(tokens) => {
                format!("`max_output_tokens` {sent} as {tokens}, the most that this model takes")
            }
        }
    }
}

impl Reason {
    fn words(self) -> &'static str {
        match self {
            Self::NotTaken => "this model takes none",
            Self::NotWhileThinking => "this model takes none while it thinks",
            Self::NotInProtocol => "this model's protocol has none",
            Self::ServerRefused => "the server refused it, so the request was made again without it",
        }
    }
}

fn name_of(setting: Setting) -> String {
    match setting {
        Setting::OutputFormat => "the request to enforce `output_schema`".to_owned(),
        Setting::Cache => "the request to cache the prompt".to_owned(),
        other => format!("`{}`", crate::text::variant_name(&other)),
    }
}
