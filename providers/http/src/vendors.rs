//! The protocols' own vendors, and any server that is compatible with them.

use atlas_provider_sdk::{
    ANY_MODEL, Description, LongInput, ModelInfo, OutputCapField, Rates, Request, StructuredOutput, Thinking,
    ThinkingKind, Transport,
};

use crate::{Draft, Vendor};

const PRICES_AS_OF: &str = "2026-12-25";

/// A server that nothing is known of.
#[derive(Clone)]
pub struct Compatible;

impl Vendor for Compatible {
    fn describe(&self) -> Description {
        Description::default()
    }
}

/// Both vendors charge a quarter more for input that they write to their cache.
fn rates(input: f64, cached_input: f64, output: f64, long_input: Option<LongInput>) -> Rates {
    let mut rates = Rates::per_million(input, cached_input, output);
    rates.cache_write_per_m = Some(input * 1.25);
    rates.long_input = long_input;
    rates
}

#[derive(Clone)]
pub struct OpenAi;

fn is_newest(model: &str) -> bool {
    ["gpt-5.6", "gpt-6"].iter().any(|family| model.starts_with(family))
}

/// Of the newest models, only the small ones can be told not to reason.
fn is_without_reasoning(request: &Request) -> bool {
    request.thinking == Some(Thinking::Off) && request.model.contains("luna")
}

impl Vendor for OpenAi {
    fn describe(&self) -> Description {
        let long_input = Some(LongInput { above_tokens: 272_000, input_percent: 200, output_percent: 150 });
        let priced =
            [("gpt-6.1-sol", 2.0, 0.1, 10.0), ("gpt-6-luna", 0.1, 0.01, 0.5), ("gpt-5.6-luna", 0.2, 0.02, 1.2)];
        let priced = priced.map(|(name, input, cached, output)| {
            ModelInfo::new(name, rates(input, cached, output, long_input), ThinkingKind::Effort, 1_050_000)
        });
        let mut description = Description::default();
        description.key_variable = Some("OPENAI_API_KEY".to_owned());
        description.base_url_variable = Some("OPENAI_BASE_URL".to_owned());
        description.openai_base_url = Some("https://api.openai.com/v1".to_owned());
        description.max_output_tokens = Some(16_384);
        description.models = priced.into_iter().chain([ModelInfo::named(ANY_MODEL)]).collect();
        description.prices_as_of = Some(PRICES_AS_OF.to_owned());
        description
    }

    fn output_cap_field(&self, _model: &str) -> OutputCapField {
        OutputCapField::MaxCompletionTokens
    }

    /// In chat completions the newest models call tools only with no reasoning.
    fn needs_responses(&self, request: &Request) -> bool {
        is_newest(&request.model) && !request.tools.is_empty() && !is_without_reasoning(request)
    }

    fn takes_temperature(&self, request: &Request) -> bool {
        !is_newest(&request.model) || is_without_reasoning(request)
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::JsonSchema
    }

    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        if level == Thinking::Off && is_newest(&draft.request.model) && !is_without_reasoning(draft.request) {
            draft.notes.push("`thinking: off` was sent as the lowest effort: this model always thinks".to_owned());
            return draft.ask_to_think(Thinking::Low);
        }
        draft.ask_to_think(level);
        if level == Thinking::Xhigh && is_newest(&draft.request.model) && draft.transport == Transport::Openai {
            draft.body["reasoning_effort"] = level.as_str().into();
        }
    }
}

#[derive(Clone)]
pub struct Anthropic;

impl Vendor for Anthropic {
    fn describe(&self) -> Description {
        use ThinkingKind::{Budget, Effort};
        let haiku_long_input = Some(LongInput { above_tokens: 100_000, input_percent: 500, output_percent: 500 });
        let priced = [
            ("claude-fable-5-2", rates(8.0, 0.2, 40.0, None), Effort, 1_000_000),
            ("claude-fable-5-1", rates(10.0, 0.25, 50.0, None), Effort, 1_000_000),
            ("claude-opus-5-6", rates(4.0, 0.2, 20.0, None), Effort, 1_000_000),
            ("claude-opus-5-5", rates(4.0, 0.2, 20.0, None), Effort, 1_000_000),
            ("claude-opus-5", rates(5.0, 0.5, 25.0, None), Effort, 1_000_000),
            ("claude-sonnet-5-6", rates(2.0, 0.1, 10.0, None), Effort, 1_000_000),
            ("claude-sonnet-5-5", rates(2.0, 0.1, 10.0, None), Effort, 1_000_000),
            ("claude-sonnet-5", rates(2.0, 0.2, 10.0, None), Effort, 1_000_000),
            ("claude-haiku-5-5", rates(0.1, 0.01, 0.5, haiku_long_input), Effort, 1_000_000),
            ("claude-haiku-4-5", rates(1.0, 0.1, 5.0, None), Budget, 200_000),
            ("claude-haiku-4-5-20251001", rates(1.0, 0.1, 5.0, None), Budget, 200_000),
        ];
        let priced = priced.map(|(name, price, thinking, context)| ModelInfo::new(name, price, thinking, context));
        // Models from 4.6 on take an effort, and the newest refuse a budget.
        let mut others = ModelInfo::named(ANY_MODEL);
        others.thinking = Effort;
        let mut description = Description::default();
        description.key_variable = Some("ANTHROPIC_API_KEY".to_owned());
        description.base_url_variable = Some("ANTHROPIC_BASE_URL".to_owned());
        description.anthropic_base_url = Some("https://api.anthropic.com".to_owned());
        description.max_output_tokens = Some(32_000);
        description.models = priced.into_iter().chain([others]).collect();
        description.prices_as_of = Some(PRICES_AS_OF.to_owned());
        description
    }

    /// Models from Claude 5 on take none, and earlier ones take none while they think.
    fn takes_temperature(&self, request: &Request) -> bool {
        let generation = request.model.split('-').find_map(|part| part.parse::<u32>().ok());
        let is_thinking = request.thinking.is_some_and(|level| level != Thinking::Off);
        generation.is_none_or(|generation| generation < 5) && !is_thinking
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::JsonSchema
    }
}
