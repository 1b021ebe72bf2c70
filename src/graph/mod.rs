//! A workflow's way of asking for steps, and what can be known about them beforehand.

mod approval;
mod closing;
mod driver;
mod forecast;
mod frame;
mod gather;
mod imagined;
mod items;
mod lowered;
mod made_up;
mod outlook;
mod quote;
mod rehearsal;
mod sizes;
mod variants;
mod walk;
mod world;

pub use approval::{ChangeApprovals, Objection};
pub use closing::{closing_node, recap};
pub use driver::GraphDriver;
pub use forecast::{DueStep, Fate, Forecast, forecast};
pub use items::elements;
pub use lowered::Graph;
pub use made_up::{made_up, made_up_text};
pub use outlook::outlook;
pub use quote::{NodeQuote, quote, quote_once};
pub use rehearsal::{Rehearsal, rehearse};
