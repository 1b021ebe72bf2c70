//! What an export wrote.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Exported {
    pub path: String,
    pub node: String,
    /// For a table.
    pub rows: Option<usize>,
    pub files: usize,
    pub warnings: Vec<String>,
}
