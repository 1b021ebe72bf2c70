//! The MCP front.

mod http;
mod knowledge;
mod script_args;
mod server;
mod stdio;
mod teams;
mod tools;

pub use http::router;
pub use stdio::{WORKER_FLAG, launch_worker, relay, serve_stdio};
pub use tools::ToolSet;
#[cfg(test)]
pub use tools::definitions as tool_definitions;

/// Room for the largest inline attachments, escaped as JSON.
const MESSAGE_BYTES_MAX: usize = 100 * atlas_core::text::MIB;
