//! Reading one node: the fields of each type, and those that a run may override.

use std::collections::BTreeSet;

use super::fields::{Field, Fields};
use super::reference::{REFERENCE_HINT, Target, is_id, is_windows_device, label_of_workers};
use super::spec::{END, Import, Node, NodeKind};
use super::{ITEM, Reference, TASK, form, groups, output_schema, process_fields, tool_fields, tools};
use crate::model::ModelRef;
use crate::problem::{Code, Problem, Severity};
use crate::text::{quote, variant_name};

/// Every field that only some types have.
const TYPED_FIELDS: &str = "prompt system model fallback thinking max_output_tokens temperature seed timeout_s retry on_error \
    approval_mode workdir workdir_from writable allow_no_change max_turns allow_web allowed_paths backend max_results queries \
    allowed_domains collection run workflow with for_each tools code check form baseline_of include cwd env outputs agent \
    instructions tool args once_per cache economy runs_on setup";
/// Any type may spell these out, as the Python Atlas allowed.
const HARMLESS_VALUES: [(&str, &str); 2] = [("on_error", "stop"), ("approval_mode", "binary")];
pub const MODEL_HINT: &str =
    "Write Provider:model, with no space; `atlas models` or atlas_list_models shows what there is.";

pub struct ReadNode {
    pub node: Node,
    /// Its type and routing could be read.
    pub is_sound: bool,
    pub lists_inputs: bool,
}

pub fn read(field: &Field<'_>, types: &mut BTreeSet<String>) -> ReadNode {
    let mut read = ReadNode { node: Node::new(String::new()), is_sound: false, lists_inputs: true };
    let (Some(mut fields), node) = (field.fields(), &mut read.node) else { return read };
    node.id = fields.required("id", "Give the node an `id`.").and_then(|id| node_id(&id)).unwrap_or_default();
    let kind = fields.required("type", "Add `type: llm`.").and_then(|kind| Some((kind.label(usize::MAX)?, kind)));
    types.extend(kind.iter().map(|(name, _)| name.to_lowercase()));
    let kind = kind.and_then(|(_, kind)| kind.choice::<NodeKind>());
    node.kind = kind.unwrap_or(NodeKind::Llm);

    if has_prompt(node)
        && !(node.kind == NodeKind::Search && field.yaml.to_json().get("queries").is_some())
        && fields.present("prompt").is_none()
    {
        let hint = match node.kind {
            NodeKind::Human => "Ask the person a question.",
            NodeKind::Search => "Say what to search for, or list `queries`.",
            _ => "Say what the model should do with its inputs.",
        };
        fields.required("prompt", hint);
    }
    if node.kind == NodeKind::Llm {
        node.tools = fields.optional("tools").map(|list| tools::read(&list, false)).unwrap_or_default();
        node.check = fields.optional("check").and_then(|code| code.text());
    }
    process_fields::read_sources(&mut fields, node);
    tunables(&mut fields, node);
    let references = |items: Vec<Field<'_>>| items.iter().map(|item| item.parsed(REFERENCE_HINT)).collect::<Vec<_>>();
    let or_task =
        |read: Vec<Option<Reference>>| read.into_iter().map(|one| one.unwrap_or_else(Reference::task)).collect();
    match fields.optional("consumes") {
        Some(list) if node.kind == NodeKind::Workflow => {
            _ = list.report::<()>(
                Code::UnknownField,
                "a `workflow` node has no `consumes`",
                "Pass each input in `with: {<its name there>: <reference>}`.",
            )
        }
        Some(list) if node.kind == NodeKind::Tool => {
            let hint = "Pass each input in `with: {<argument>: <reference>}`.";
            _ = list.report::<()>(Code::UnknownField, "a `tool` node has no `consumes`", hint)
        }
        Some(list) => node.consumes = or_task(references(list.words())),
        None => read.lists_inputs = false,
    }
    if let Some(list) = fields.optional("consumes_optional") {
        node.consumes_optional = or_task(references(list.words()));
    }

    let reported = field.problems.borrow().len();
    node.output_schema = fields.optional("output_schema").and_then(|schema| output_schema::read(&schema));
    if let Some(name) = fields.optional("route_field").and_then(|name| name.label(200)) {
        node.route_field = name;
    }
    match node.kind {
        NodeKind::Human => {
            node.approval_mode = fields.optional("approval_mode").and_then(|mode| mode.choice()).unwrap_or_default();
            node.form = fields.optional("form").map(|field| form::read(&field)).unwrap_or_default();
        }
        _ => node.on_error = fields.optional("on_error").and_then(|value| value.choice()).unwrap_or_default(),
    }
    if node.runs_process() {
        process_fields::read(&mut fields, node);
    }
    match node.kind {
        NodeKind::Workflow => groups::workflow_fields(&mut fields, node),
        NodeKind::Search => groups::search_fields(&mut fields, node),
        NodeKind::Script => script_fields(&mut fields, node, read.lists_inputs),
        NodeKind::Tool => tool_fields::read(&mut fields, node),
        NodeKind::Llm => supply_named(node, &[TASK]),
        _ => {}
    }
    match node.kind {
        NodeKind::Human => fields.refuse(
            "for_each",
            Code::UnknownField,
            "cannot be put on a gate",
            "Put the gate in a workflow of its own, and `for_each` on the `workflow` node that runs it.",
        ),
        NodeKind::Search => {}
        _ => node.for_each = fields.optional("for_each").and_then(|each| groups::for_each(&each)),
    }
    let is_error = |problem: &Problem| problem.severity == Severity::Error;
    read.is_sound = kind.is_some() && !field.problems.borrow()[reported..].iter().any(is_error);

    let imports = fields.optional("imports").and_then(|list| list.items());
    node.imports = imports.iter().flatten().filter_map(import).collect();
    refuse_other_types_fields(&mut fields, node.kind);
    fields.finish();
    read
}

fn has_prompt(node: &Node) -> bool {
    !matches!(node.kind, NodeKind::Command | NodeKind::Workflow | NodeKind::Script | NodeKind::Tool)
}

fn script_fields(fields: &mut Fields<'_>, node: &mut Node, lists_inputs: bool) {
    node.code = fields
        .required("code", "Give the body of a function, as in `code: return inputs.rows.length`.")
        .and_then(|code| code.text());
    if !lists_inputs {
        node.consumes.clear();
    }
    supply_named(node, &[TASK, ITEM]);
}

/// Code that names `task` or `item` is given it. A node whose code does not can be reused when those change.
fn supply_named(node: &mut Node, names: &[&str]) {
    let code = node.code.as_ref().or(node.check.as_ref()).map_or("", String::as_str);
    let is_named = |name: &&&str| code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == **name);
    let named = names.iter().filter(is_named).copied().map(Reference::given);
    let missing = Vec::from_iter(named.filter(|reference| !node.consumes.contains(reference)));
    node.consumes_optional.extend(missing);
}

fn refuse_other_types_fields(fields: &mut Fields<'_>, kind: NodeKind) {
    for key in TYPED_FIELDS.split_whitespace() {
        if fields.was_asked_for(key) {
            continue;
        }
        let is_harmless = |field: &Field<'_>| {
            HARMLESS_VALUES.iter().any(|(name, value)| *name == key && field.yaml.to_json() == *value)
        };
        if let Some(field) = fields.optional(key).filter(|field| !is_harmless(field)) {
            let message = format!("`{key}` belongs to another type of node, not to `{}`", variant_name(&kind));
            field.report::<()>(Code::UnknownField, message, "Remove it.");
        }
        fields.unlist_last();
    }
}

/// A faulty id is still returned, so that the edges that use it are not reported as well.
fn node_id(field: &Field<'_>) -> Option<String> {
    let id = field.label(usize::MAX)?;
    let (fault, hint) = if id == END {
        ("it marks the end of a branch", "Rename the node.")
    } else if is_windows_device(&id) {
        ("Windows reserves it for a device", "Rename the node; adding a letter is enough.")
    } else if !is_id(&id) {
        (
            "it is not a plain name",
            "Use up to 128 ASCII letters, digits, `_`, `.` and `-`, starting with a letter, digit or `_`.",
        )
    } else {
        return Some(id);
    };
    field.report::<()>(Code::InvalidValue, format!("{} cannot be a node's id: {fault}", quote(&id)), hint);
    Some(id)
}

/// The fields that a run may override. A key that is there replaces the node's value; null clears it.
pub fn tunables(fields: &mut Fields<'_>, node: &mut Node) {
    fn set<T>(slot: &mut Option<T>, field: Option<Field<'_>>, read: impl Fn(&Field<'_>) -> Option<T>) {
        if let Some(field) = field {
            *slot = if field.is_blank() { None } else { read(&field) };
        }
    }
    if has_prompt(node)
        && let Some(prompt) = fields.present("prompt")
    {
        node.prompt = prompt.text().unwrap_or_default();
    }
    if !matches!(node.kind, NodeKind::Human | NodeKind::Workflow | NodeKind::Script) {
        set(&mut node.timeout_s, fields.present("timeout_s"), |field| field.positive());
    }
    process_fields::tunables(fields, node);
    if node.uses_model() || (node.kind == NodeKind::Command && node.baseline_of.is_none()) {
        set(&mut node.runs_on, fields.present("runs_on"), worker_label);
    }
    if (node.uses_model() || matches!(node.kind, NodeKind::Search | NodeKind::Tool))
        && let Some(retry) = fields.present("retry")
    {
        node.retry = if retry.is_blank() { 0 } else { retry.integer(0..=10).unwrap_or(0) };
    }
    if !node.uses_model() {
        return;
    }
    if node.takes_turns() {
        set(&mut node.max_turns, fields.present("max_turns"), |field| field.integer(1..=1000));
    } else {
        fields.refuse("max_turns", Code::UnknownField, "is for an agent, or a node with `tools`", "Remove it.");
    }
    if !node.is_agent() {
        set(&mut node.system, fields.present("system"), |field| field.text());
        set(&mut node.thinking, fields.present("thinking"), |field| field.choice());
        set(&mut node.temperature, fields.present("temperature"), |field| {
            field.number("a number from 0 to 2", |number| (0.0..=2.0).contains(&number))
        });
        set(&mut node.cache, fields.present("cache"), |field| field.boolean());
        set(&mut node.economy, fields.present("economy"), |field| field.boolean());
        set(&mut node.seed, fields.present("seed"), |field| field.integer(i64::MIN..=i64::MAX));
    }
    set(&mut node.max_output_tokens, fields.present("max_output_tokens"), |field| field.integer(1..=100_000_000));

    let model = fields.present("model");
    let fallback = (!node.is_agent()).then(|| fields.present("fallback")).flatten();
    set(&mut node.model, model.clone(), |field| field.parsed(MODEL_HINT));
    if let Some(list) = &fallback {
        let items = if list.is_blank() { Vec::new() } else { list.words() };
        node.fallback = items.iter().filter_map(|item| item.parsed(MODEL_HINT)).collect();
    }
    let chain: Vec<&ModelRef> = node.chain().collect();
    let repeated = (0..chain.len()).find(|&index| chain[..index].iter().any(|earlier| earlier.is_same(chain[index])));
    if let (Some(index), Some(field)) = (repeated, fallback.or(model)) {
        let message = format!("`{}` is in the chain of models twice", chain[index]);
        field.report::<()>(Code::InvalidValue, message, "Remove it from `fallback`; `retry` tries a model again.");
    }
}

fn worker_label(field: &Field<'_>) -> Option<String> {
    let label = label_of_workers(&field.label(usize::MAX)?);
    label.map_or_else(|fault| field.report(Code::InvalidValue, fault, "Write one label, such as `any` or `gpu`."), Some)
}

fn import(field: &Field<'_>) -> Option<Import> {
    let mut fields = field.fields()?;
    let run = run_id(&mut fields);
    let hint = "Name `<node>.output`, `.diff` or `.error` of that run.";
    let name = fields.required("name", hint).and_then(|field| match field.parsed(hint)? {
        name @ Reference { target: Target::Node { .. }, pointer: None } => Some(name),
        name => field.report(Code::InvalidValue, format!("{} cannot be imported", quote(&name.to_string())), hint),
    });
    fields.finish();
    Some(Import { run: run?, name: name? })
}

pub fn run_id(fields: &mut Fields<'_>) -> Option<String> {
    let hint = "Give a run's id, as `atlas runs` or atlas_list_runs shows it.";
    let field = fields.required("run", hint)?;
    let id = field.label(usize::MAX)?;
    if is_id(&id) {
        Some(id)
    } else {
        field.report(Code::InvalidValue, format!("{} is not a run id", quote(&id)), hint)
    }
}
