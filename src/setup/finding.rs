//! What `atlas doctor` says of a part of the home.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ready,
    /// A built-in provider that the owner has not begun to set up.
    NotSetUp,
    Warning,
    Broken,
}

#[derive(Serialize)]
pub struct Finding {
    pub health: Health,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Serialize)]
pub struct ProviderReport {
    pub id: String,
    /// The provider's state, then any warnings and what a probe found.
    pub findings: Vec<Finding>,
    /// What its server lists, after a probe.
    pub listed_models: Option<Vec<String>>,
    /// What the probe's calls cost. Null if there were none, or their cost is unknown.
    pub probe_cost_usd: Option<f64>,
}

impl Finding {
    pub(super) fn fine(message: String) -> Self {
        Self { health: Health::Ready, message, fix: None }
    }

    pub(super) fn new(health: Health, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { health, message: message.into(), fix: Some(fix.into()) }
    }
}
