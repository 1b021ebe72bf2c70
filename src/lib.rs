//! Atlas runs graphs of language model calls, checks every reply, and accounts for every cent.
//!
//! The interfaces are the command line, MCP and the approval page; see `docs/`. `docs/architecture.md` maps the modules.

mod accounts;
mod approval;
mod blocking;
mod cli;
mod cluster;
mod config;
mod documents;
mod engine;
mod error;
mod exec;
mod export;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod graph;
mod javascript;
mod knowledge;
mod mcp;
mod notify;
mod planner;
mod platform;
mod render;
mod sandbox;
#[cfg(test)]
mod schemas;
mod script;
mod service;
mod setup;
#[cfg(test)]
mod simulator;
mod skill;
mod step;
mod store;
mod team;
mod timer;
mod tools;
mod views;
mod webhook;
mod workspace;

pub use cli::main;
