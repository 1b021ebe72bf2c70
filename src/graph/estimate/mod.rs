//! What a dry run can know beforehand: the price, the steps that can be reused, and how each path ends.

mod forecast;
mod imagined;
mod learnt;
mod made_up;
mod pricing;
mod quote;
mod rehearsal;
mod sizes;
mod variants;
mod weight;

pub use forecast::{DueStep, Fate, Forecast, forecast};
pub use made_up::{made_up, made_up_answer, made_up_text};
pub use quote::{NodeQuote, quote, quote_once};
pub use rehearsal::{Rehearsal, rehearse};
