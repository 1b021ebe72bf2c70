//! SuperAI, an aggregator that serves doubao, glm and qwen models on both protocols.
//!
//! It has no public address, prices or documentation. Each family is sent what its maker's own API
//! takes, and `providers.json` can override the cap field.

use atlas_provider_http::{Draft, HttpModule, Vendor};
use atlas_provider_sdk::{ANY_MODEL, Description, ModelInfo, Module, OutputCapField, Thinking, Transport};
use serde_json::json;

pub fn module() -> impl Module {
    HttpModule(SuperAi)
}

#[derive(Clone)]
struct SuperAi;

/// Aggregators put a maker's name before a model's, and vary its case.
fn is_of(family: &str, model: &str) -> bool {
    model.rsplit('/').next().unwrap_or(model).to_lowercase().starts_with(family)
}

impl Vendor for SuperAi {
    fn describe(&self) -> Description {
        let mut description = Description::default();
        description.key_variable = Some("SUPERAI_API_KEY".to_owned());
        description.base_url_variable = Some("SUPERAI_BASE_URL".to_owned());
        description.max_output_tokens = Some(16_384);
        description.models = ["doubao-seed-2.0-lite", "glm-5.3", "qwen3.8-max", ANY_MODEL].map(ModelInfo::named).into();
        description
    }

    /// For doubao, `max_tokens` leaves reasoning uncapped, so a call could pass its reservation.
    fn output_cap_field(&self, model: &str) -> OutputCapField {
        if is_of("doubao", model) { OutputCapField::MaxCompletionTokens } else { OutputCapField::MaxTokens }
    }

    /// All three families are turned off by a switch, not by an effort of `none`.
    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        let model = &draft.request.model;
        let is_switch = draft.transport == Transport::Openai && level == Thinking::Off;
        if is_switch && is_of("qwen", model) {
            draft.body["enable_thinking"] = false.into();
        } else if is_switch && (is_of("doubao", model) || is_of("glm", model)) {
            draft.body["thinking"] = json!({"type": "disabled"});
        } else {
            draft.ask_to_think(level);
        }
    }
}
