//! The MCP front.

mod brief;
mod elicitation;
mod entry;
mod http;
mod knowledge;
mod prompts;
mod resources;
mod script_args;
mod server;
mod sets;
mod stdio;
mod tasks;
mod teams;
mod workflows;

pub use http::router;
#[cfg(test)]
pub use sets::definitions as tool_definitions;
pub use sets::{Offer, ToolSet};
pub use stdio::{BRIEF_FLAG, WORKER_FLAG, launch_worker, relay, serve_stdio};

/// Room for the largest inline attachments, escaped as JSON.
const MESSAGE_BYTES_MAX: usize = 100 * atlas_core::text::MIB;
