//! A workflow's way of asking for steps, and what can be known about them beforehand.

mod approval;
mod closing;
mod driver;
mod elements;
mod estimate;
mod frame;
mod gather;
mod items;
mod lowered;
mod merged;
mod outlook;
mod rivals;
mod start;
mod subject;
mod walk;
mod world;

pub use approval::{ChangeApprovals, Objection};
pub use closing::{closing_node, recap};
pub use driver::GraphDriver;
pub use elements::{as_array, elements};
pub use estimate::{
    DueStep, Fate, Forecast, NodeQuote, Rehearsal, forecast, made_up, made_up_answer, made_up_text, quote, quote_once,
    rehearse,
};
pub use lowered::Graph;
pub use outlook::{Effect, Outlook};
pub use rivals::{Rivals, losers};
pub use start::descends_from;
pub use subject::{name_of_step, subject_of_artifact, subject_of_item, subject_of_task};
