//! SuperAI, an aggregator that serves doubao, glm and qwen models on both protocols.
//!
//! It has no public address, prices or documentation. Each family is sent what its maker's own API
//! takes, and `providers.json` can override the cap field.

use atlas_provider_http::{Draft, HttpModule, Vendor, described};
use atlas_provider_sdk::{Description, Module, Thinking, Transport};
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
        described("superai").clone()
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
