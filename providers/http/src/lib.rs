//! OpenAI's and Anthropic's protocols. A [`Vendor`] says how one server departs from them.

mod anthropic;
mod cache;
mod client;
mod error;
mod images;
mod limits;
mod mistral;
mod openai;
mod protocol;
mod provider;
mod refusal;
mod responses;
mod schema;
pub mod search;
mod stream;
mod table;
mod usage;
mod vendor;
pub mod vendors;

pub use client::is_loopback;
pub use error::classify;
pub use provider::HttpModule;
#[cfg(feature = "fuzz")]
pub use provider::batch_results::read_batch_results;
pub use table::described;
pub use vendor::{Draft, Vendor};

/// Servers refuse a history with arguments that are not an object. The tool's result has told the model what it wrote.
fn arguments(call: &atlas_provider_sdk::ToolCall) -> serde_json::Value {
    serde_json::Value::Object(serde_json::from_str(&call.arguments).unwrap_or_default())
}
