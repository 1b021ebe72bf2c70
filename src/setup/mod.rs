//! What the owner has set up: the models on offer, and what is wrong with the home.

mod doctor;
mod models;

pub use doctor::{Diagnosis, Health, doctor};
pub use models::{ModelList, list_models};
