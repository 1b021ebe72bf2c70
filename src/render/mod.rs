//! HTML from text that nobody vouches for. What comes out runs nothing and loads nothing.
//!
//! The approval page and the run report share these views. Only `article`, a script's own document, interprets its
//! source. The others never change or drop what was said.

mod article;
mod data;
mod diff;
mod document;
mod graph;
mod json;
mod log;
mod material;
mod prose;
mod text;
mod turns;

pub use article::{Byline, article, body_of_article};
pub use document::{document, is_document};
pub use graph::{Progress, Scope, Shape, graph};
pub use log::Log;
pub use material::{Format, Logs, material};
pub use prose::{inline, prose};
pub use text::{escaped, plain};
pub use turns::turns;

#[cfg(test)]
mod tests;
