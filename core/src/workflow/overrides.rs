//! Changes to nodes that hold for one run.

use std::cell::RefCell;

use super::fields::Field;
use super::plan::Overrides;
use super::yaml::{SOURCE_BYTES_MAX, Yaml};
use super::{Plan, node, process_fields};
use crate::problem::{Code, Path, Problem};
use crate::text::{self, quote};

/// No field that can be overridden affects a graph's shape, so the plan stays valid.
pub fn apply_overrides(plan: &mut Plan, overrides: &Overrides) -> Vec<Problem> {
    let root = Path::of("node_overrides");
    if serde_json::to_vec(overrides).is_ok_and(|json| json.len() > SOURCE_BYTES_MAX) {
        return vec![Problem::error(
            Code::TooLarge,
            root,
            "the overrides are larger than 1 MiB",
            "Pass large text as an attachment.",
        )];
    }
    let (problems, mut nodes) =
        (RefCell::new(Vec::new()), plan.nodes_mut().collect::<std::collections::BTreeMap<_, _>>());
    for (id, changes) in overrides {
        let field = Field { yaml: &Yaml::from_json(changes), path: root.key(id), problems: &problems };
        let Some(node) = nodes.get_mut(id) else {
            let hint = text::suggest(id, nodes.keys());
            field.report::<()>(Code::UnknownNode, format!("there is no node {}", quote(id)), hint);
            continue;
        };
        if let Some(mut fields) = field.fields() {
            node::tunables(&mut fields, node);
            process_fields::apply_overrides(&mut fields, node);
            fields.finish();
        }
    }
    problems.into_inner()
}
