//! Changes to nodes and guards that hold for one run.

use std::cell::RefCell;

use super::fields::Field;
use super::plan::Overrides;
use super::yaml::{SOURCE_BYTES_MAX, Yaml};
use super::{Guards, Plan, Workflow, node, process_fields, read};
use crate::problem::{Code, Path, Problem};
use crate::text::{self, quote};

/// In place of a node's id.
const GUARDS: &str = "guards";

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
            if id == GUARDS {
                continue;
            }
            let hint = text::suggest(id, nodes.keys().map(String::as_str).chain([GUARDS]));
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

/// For the root workflow. A node of that name keeps its own overrides.
pub fn override_guards(workflow: &mut Workflow, overrides: &Overrides) -> Vec<Problem> {
    let Some(changes) = overrides.get(GUARDS).filter(|_| workflow.node(GUARDS).is_none()) else { return Vec::new() };
    let problems = RefCell::new(Vec::new());
    let field =
        Field { yaml: &Yaml::from_json(changes), path: Path::of("node_overrides").key(GUARDS), problems: &problems };
    if let Some(mut fields) = field.fields() {
        let (new, old) = (read::guards(&mut fields, &mut false), &workflow.guards);
        fields.finish();
        workflow.guards = Guards {
            max_iterations: new.max_iterations.or(old.max_iterations),
            max_cost_usd: new.max_cost_usd.or(old.max_cost_usd),
            timeout_s: new.timeout_s.or(old.timeout_s),
            patience_s: new.patience_s.or(old.patience_s),
            max_parallelism: new.max_parallelism.or(old.max_parallelism),
        };
    }
    problems.into_inner()
}
