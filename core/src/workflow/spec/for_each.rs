//! How a node is run once for each element of a list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workflow::Reference;

pub const ITEMS_DEFAULT: u32 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ForEach {
    /// An input that is a JSON array: a named input, a folder, a CSV, TSV, xlsx or JSON Lines file, or `<node>.output#/field`.
    pub over: Reference,
    /// A longer array is an error. The default is 100, but all of an attached table, a split attachment, or another for_each's results.
    #[serde(default = "items_default")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_items: u32,
    /// How many steps may fail before the node does.
    #[serde(default)]
    pub max_failures: u32,
    /// Elements to a step. Above 1, `item` is an array of them.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub batch: u32,
    /// Cuts a long text, or each file of a folder, at headings and paragraphs into items of at most this many characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 100))]
    pub split: Option<u32>,
    /// The author left `max_items` out, so the planner may raise it.
    #[serde(skip)]
    pub has_default_max_items: bool,
}

impl ForEach {
    /// Whether an attached table gives it rows, and not its text.
    pub fn takes_rows(&self) -> bool {
        self.over.pointer.is_none() && self.split.is_none()
    }
}

fn items_default() -> u32 {
    ITEMS_DEFAULT
}

fn one() -> u32 {
    1
}
