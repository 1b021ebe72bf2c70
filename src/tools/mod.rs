//! The tools that a model can be given: the built-in ones, a team's, and those of the owner's MCP servers.

pub mod arguments;
mod link;
pub mod schema;
mod servers;
pub mod team;
mod toolbox;
mod web;
pub use toolbox::RunTools;
