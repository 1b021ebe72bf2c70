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
    /// The graph lets another process work on the same folder at the same time.
    pub has_company: bool,
    /// The names of its inputs that list the files which commands kept.
    pub file_lists: Vec<String>,
    pub settings: CopySettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopySettings {
    pub include: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Empty on this machine, where a copy is lent the folder's own dependencies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<String>,
}

impl CopySpec {
    pub(super) fn of(checked: &Checked, index: usize) -> Self {
        let node = &checked.workflow.nodes[index];
        if !node.runs_process() {
            return Self::default();
        }
        Self {
            workdir: folder_of(&checked.workflow, node).cloned(),
            sources: node.workdir_from.clone(),
            forebears: forebears(&checked.workflow, node).into_iter().map(|source| source.id.clone()).collect(),
            must_merge: node.makes_diff() && node.for_each.is_some() && is_merge_wanted(checked, index),
            has_company: has_company(checked, index),
            file_lists: (checked.wiring.reads[index].iter())
                .filter(|read| matches!(read.source, ReadSource::Node { product: Product::Files, .. }))
                .map(|read| read.reference.to_string())
                .collect(),
            settings: CopySettings::of(node),
        }
    }
}

/// A gate that lists no inputs, and a failure edge, want it unless the author has a node compare the items' own answers.
fn is_merge_wanted(checked: &Checked, index: usize) -> bool {
    let nodes = &checked.workflow.nodes;
    let is_read = |products: &[Product], is_by_default: bool| {
        let readers = nodes.iter().zip(&checked.wiring.reads);
        let mut reads =
            readers.filter(|(node, _)| node.has_default_inputs == is_by_default).flat_map(|(_, reads)| reads);
        reads.any(|read| {
            matches!(read.source, ReadSource::Node { producer, product, .. } if producer == index && products.contains(&product))
        })
    };
    let files = [Product::Diff, Product::PartialDiff];
    let is_implied = nodes[index].on_error == OnError::Branch || is_read(&files, true);
    is_read(&files, false) || (is_implied && !is_read(&[Product::Output], false))
}

fn has_company(checked: &Checked, index: usize) -> bool {
    let Checked { workflow, topology, .. } = checked;
    let Some(folder) = folder_of(workflow, &workflow.nodes[index]) else { return false };
    let later = topology.downstream(&[index]);
    let earlier = topology.upstream(index);
    let mut beside = (0..workflow.nodes.len()).filter(|&other| !later.contains(other) && !earlier.contains(other));
    beside.any(|other| folder_of(workflow, &workflow.nodes[other]) == Some(folder))
}

impl CopySettings {
    pub fn of(node: &Node) -> Self {
        Self {
            include: node.include.clone(),
            cwd: node.cwd.clone().filter(|cwd| cwd != "."),
            env: node.env.clone(),
            setup: if node.runs_on.is_some() { node.setup.clone() } else { Vec::new() },
        }
    }
}
