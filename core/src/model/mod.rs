//! Models as a plan holds them: a name, where its calls go, and what they cost.

mod binding;
mod endpoint;
mod fitting;
mod name;

pub use binding::Binding;
pub use endpoint::{Endpoint, ModuleName};
pub use fitting::{Adjustment, Tense, Wishes};
pub use name::{ModelRef, is_provider_id, search_model};
