//! The MCP front.

mod entry;
mod http;
mod knowledge;
mod script_args;
mod server;
mod sets;
mod stdio;
mod teams;
mod workflows;

pub use http::router;
pub use sets::ToolSet;
#[cfg(test)]
pub use sets::definitions as tool_definitions;
pub use stdio::{WORKER_FLAG, launch_worker, relay, serve_stdio};

/// Room for the largest inline attachments, escaped as JSON.
const MESSAGE_BYTES_MAX: usize = 100 * atlas_core::text::MIB;
