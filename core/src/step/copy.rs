//! The copy that an agent or command works in: where its files come from, and how it is set up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::workflow::{Checked, Node, OnError, Product, ReadSource, folder_of, forebears};

/// Empty for a node that runs no process.
#[derive(Debug, Default)]
pub struct CopySpec {
    /// The folder that it goes back to, through any agents between.
    pub workdir: Option<String>,
    /// The agents whose results it may start from.
    pub sources: Vec<String>,
    /// Those, and all that they may start from.
    pub forebears: Vec<String>,
    /// It is a list of agents whose merged result is wanted, so items that cannot be merged fail it. Otherwise they
    /// may be rival answers to one question.
    pub must_merge: bool,
    /// The names of its inputs that list the files which commands kept.
    pub file_lists: Vec<String>,
    pub settings: CopySettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopySettings {
    pub include: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

impl CopySpec {
    pub(super) fn of(checked: &Checked, index: usize) -> Self {
        let node = &checked.workflow.nodes[index];
        if !node.runs_process() {
            return Self::default();
        }
        let reads_its_files = |source: ReadSource| matches!(source, ReadSource::Node { producer, product: Product::Diff | Product::PartialDiff, .. } if producer == index);
        let is_wanted = || {
            node.on_error == OnError::Branch
                || checked.wiring.reads.iter().flatten().any(|read| reads_its_files(read.source))
        };
        Self {
            workdir: folder_of(&checked.workflow, node).cloned(),
            sources: node.workdir_from.clone(),
            forebears: forebears(&checked.workflow, node).into_iter().map(|source| source.id.clone()).collect(),
            must_merge: node.makes_diff() && node.for_each.is_some() && is_wanted(),
            file_lists: (checked.wiring.reads[index].iter())
                .filter(|read| matches!(read.source, ReadSource::Node { product: Product::Files, .. }))
                .map(|read| read.reference.to_string())
                .collect(),
            settings: CopySettings::of(node),
        }
    }
}

impl CopySettings {
    pub fn of(node: &Node) -> Self {
        Self { include: node.include.clone(), cwd: node.cwd.clone().filter(|cwd| cwd != "."), env: node.env.clone() }
    }
}
