//! What the owner has set up: the models on offer, and what is wrong with the home.

mod cluster;
mod doctor;
mod finding;
mod models;
mod probe;
mod update;

pub use doctor::{Diagnosis, doctor};
pub use finding::Health;
pub use models::{ModelList, ModelsArgs, list_models};
pub use update::{Updated, update_models};
