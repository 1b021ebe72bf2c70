//! The part of Atlas that decides. It has no I/O, clock or async runtime, so equal inputs give equal answers.
//!
//! This crate is internal to Atlas, and its items may change in any release.

pub mod digest;
pub mod globs;
pub mod model;
pub mod money;
pub mod pace;
pub mod problem;
pub mod run;
pub mod schedule;
pub mod step;
pub mod text;
pub mod workflow;
