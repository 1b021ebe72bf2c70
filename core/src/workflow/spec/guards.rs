//! The limits of a workflow as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ITERATIONS_DEFAULT: u32 = 3;
const PARALLELISM_DEFAULT: u32 = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Guards {
    /// How many times any one node may run. Required when the graph has a loop.
    #[schemars(range(min = 1))]
    pub max_iterations: Option<u32>,
    /// A hard cap on the run's cost, in US dollars.
    pub max_cost_usd: Option<f64>,
    /// Seconds that the run may spend running.
    pub timeout_s: Option<f64>,
    /// Seconds that a model may give no good reply before its steps fail. Default 900 for an outage, and 21600 for a rate or usage limit. 0 waits for nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patience_s: Option<f64>,
    /// Calls in flight at once. Default 16.
    #[schemars(range(min = 1))]
    pub max_parallelism: Option<u32>,
}

impl Guards {
    pub fn iterations(&self) -> u32 {
        self.max_iterations.unwrap_or(ITERATIONS_DEFAULT)
    }

    pub fn parallelism(&self) -> u32 {
        self.max_parallelism.unwrap_or(PARALLELISM_DEFAULT)
    }
}
