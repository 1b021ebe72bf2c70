//! The files in which a command is given its inputs.

use std::collections::BTreeMap;

use super::spec::{NodeKind, Workflow};
use super::wiring::{Read, Wiring};
use crate::problem::{Code, Problem};
use crate::text::quote;

/// The most that common file systems allow.
const FILE_NAME_BYTES_MAX: usize = 255;

pub fn input_file_name(reference: &str) -> String {
    reference.replace(['/', '\\'], "_")
}

/// The index of each of these inputs that cannot have a file of its own, and why.
pub fn input_file_faults<'a>(references: impl Iterator<Item = &'a str>) -> Vec<(usize, String)> {
    let mut owners = BTreeMap::new();
    let fault = |(index, reference): (usize, &'a str)| {
        let name = input_file_name(reference);
        if name.len() > FILE_NAME_BYTES_MAX {
            return Some((
                index,
                format!("{} is too long for a file's name, which has at most 255 bytes", quote(reference)),
            ));
        }
        let other = owners.insert(name.clone(), reference).filter(|other| *other != reference)?;
        Some((index, format!("{} and {} would both be the file {}", quote(other), quote(reference), quote(&name))))
    };
    references.enumerate().filter_map(fault).collect()
}

pub(super) fn check(workflow: &Workflow, wiring: &Wiring, problems: &mut Vec<Problem>) {
    for (_, reads) in workflow.nodes.iter().zip(&wiring.reads).filter(|(node, _)| node.kind == NodeKind::Command) {
        let shown: Vec<&Read> = reads.iter().filter(|read| read.is_shown).collect();
        let references: Vec<String> = shown.iter().map(|read| read.reference.to_string()).collect();
        for (index, message) in input_file_faults(references.iter().map(String::as_str)) {
            let hint = "A command gets each input as a file. Consume the whole artifact, or a part higher up, and pick from it in the command.";
            problems.push(Problem::error(Code::InvalidValue, shown[index].path.clone(), message, hint));
        }
    }
}
