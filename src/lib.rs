//! Atlas runs graphs of language model calls, checks every reply, and accounts for every cent.
//!
//! The interfaces are the command line, MCP and the approval page; see `docs/`. A module imports only from those that
//! follow it in this order: `cli`, `mcp`, `approval`, `service`, `script`, `team`, `graph`, `toolserver`, `step`, `telemetry`, `knowledge`, `render`, `sandbox`, `workspace`, `store`, `run`, `workflow`,
//! `config`, and then the single files.

mod approval;
mod cli;
mod config;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod graph;
mod knowledge;
mod mcp;
mod platform;
mod render;
mod sandbox;
#[cfg(test)]
mod schemas;
mod script;
mod service;
mod skill;
mod step;
mod store;
mod team;
mod telemetry;
mod toolserver;
mod workspace;

pub use cli::main;
