//! The sandbox in which all JavaScript runs, and the evaluation of `script` nodes and checks in it.

mod evaluate;
mod evaluators;
pub mod sandbox;

pub use evaluate::{EVALUATE, evaluate_here};
pub use evaluators::Evaluators;
