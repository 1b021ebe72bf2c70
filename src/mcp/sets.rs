//! The sets of tools that a client can be given.

use super::entry::Entry;
use rmcp::model::Tool;
use serde::Serialize;

/// A client sees one job's tools.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ToolSet {
    Workflows,
    Knowledge,
    Teams,
}

/// What one server gives its client.
#[derive(Clone)]
pub struct Offer {
    pub sets: Vec<ToolSet>,
    /// For calls that do not say.
    pub is_brief: bool,
}

impl ToolSet {
    fn entries(self) -> &'static [Entry] {
        match self {
            Self::Workflows => &super::workflows::TOOLS,
            Self::Knowledge => &super::knowledge::TOOLS,
            Self::Teams => &super::teams::TOOLS,
        }
    }
}

pub fn find(sets: &[ToolSet], name: &str) -> Option<&'static Entry> {
    sets.iter().flat_map(|set| set.entries()).find(|entry| entry.definition.name == name)
}

pub fn definitions(sets: &[ToolSet]) -> Vec<Tool> {
    let sets: std::collections::BTreeSet<_> = sets.iter().collect();
    sets.into_iter().flat_map(|set| set.entries()).map(|entry| entry.definition.clone()).collect()
}
