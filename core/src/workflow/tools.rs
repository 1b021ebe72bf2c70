//! The closed list of tools that a model may be given, and the fields of a node that calls one itself.

use serde_json::Value;

use super::fields::{Field, Fields};
use super::spec::Node;
use crate::problem::{Code, Problem};
use crate::text::{self, quote};

/// Between a server's name and its tool's.
pub const SERVER_SEPARATOR: &str = "__";
pub const WEB_SEARCH: &str = "web_search";
pub const READ_ARTIFACT: &str = "read_artifact";
pub const FETCH_URL: &str = "fetch_url";
pub const POST: &str = "post";
/// The argument of `post` that names where it goes.
pub const ENDPOINT: &str = "endpoint";
/// The built-in tools that need no model, each with the arguments that it must have.
const CALLABLE: [(&str, &[&str]); 5] = [
    (FETCH_URL, &["url"]),
    (POST, &[ENDPOINT, "body"]),
    ("kb_search", &["query"]),
    ("kb_get_source", &["source_id"]),
    ("kb_list_collections", &[]),
];
const BUILT_IN: [&str; 7] =
    ["kb_search", "kb_get_source", "kb_list_collections", WEB_SEARCH, READ_ARTIFACT, FETCH_URL, POST];
/// Only a teammate can have these.
const TEAM_TOOLS: [&str; 8] = [
    "spawn_agent",
    "send_message",
    "followup_task",
    "wait_agent",
    "list_agents",
    "interrupt_agent",
    "close_agent",
    "read_messages",
];
/// Stands for all of `TEAM_TOOLS`.
const TEAM: &str = "team";
/// As a server's tool: all that it has.
pub const EVERY_TOOL: &str = "*";

/// The server and its own name for the tool, if this is an MCP server's.
pub fn served(name: &str) -> Option<(&str, &str)> {
    name.split_once(SERVER_SEPARATOR).filter(|(server, tool)| !server.is_empty() && !tool.is_empty())
}

/// Whether one who has `held` has `name`.
pub fn holds(held: &[String], name: &str) -> bool {
    let every = served(name).map(|(server, _)| format!("{server}{SERVER_SEPARATOR}{EVERY_TOOL}"));
    held.iter().any(|one| one == name || Some(one) == every.as_ref())
}

/// Sorted, so that their order is no part of a step's key.
pub(super) fn read(list: &Field<'_>, is_teammate: bool) -> Vec<String> {
    let known: Vec<&str> =
        BUILT_IN.into_iter().chain([TEAM].into_iter().chain(TEAM_TOOLS).filter(|_| is_teammate)).collect();
    let mut names = std::collections::BTreeSet::new();
    for field in list.words() {
        match field.label(200) {
            Some(name) if name == TEAM && is_teammate => names.extend(TEAM_TOOLS.map(String::from)),
            Some(name) if known.contains(&&*name) || served(&name).is_some() => _ = names.insert(name),
            Some(name) => {
                let hint = format!(
                    "Use {}, or `<server>__<tool>` of a server under mcp_servers in settings.json.",
                    text::list(&known)
                );
                field.report::<()>(Code::UnknownTool, format!("there is no tool {}", quote(&name)), hint);
            }
            None => {}
        }
    }
    names.into_iter().collect()
}

pub(super) fn read_node(fields: &mut Fields<'_>, node: &mut Node) {
    let tool = fields.required("tool", "Name the tool, as in `tool: fetch_url`.");
    node.tool = tool.as_ref().and_then(callable);
    let args = fields.optional("args").filter(|args| args.fields().is_some());
    if let Some(Value::Object(written)) = args.as_ref().map(|args| args.yaml.to_json()) {
        node.args = written;
    }
    let passed = fields.optional("with").and_then(|with| with.fields()).map(Fields::named).unwrap_or_default();
    for (name, field) in &passed {
        if node.args.contains_key(*name) {
            field.report::<()>(Code::InvalidValue, format!("{} is in `args` too", quote(name)), "Give it once.");
        } else if *name == ENDPOINT && node.tool.as_deref() == Some(POST) {
            let message = "an input cannot choose where a post goes";
            field.report::<()>(Code::InvalidValue, message, "Name the endpoint in `args`.");
        }
        let hint = "`with` passes artifacts, such as `item#/url` or `<node>.output`. Put a plain value in `args`.";
        node.with.extend(field.parsed(hint).map(|reference| ((*name).to_owned(), reference)));
    }
    node.consumes.clear();

    let Some((tool, (name, needed))) = tool.zip(CALLABLE.iter().find(|(name, _)| node.tool.as_deref() == Some(name)))
    else {
        return;
    };
    let outermost = passed.iter().filter_map(|(name, _)| name.split('.').next());
    let given = Vec::from_iter(node.args.keys().map(String::as_str).chain(outermost));
    for missing in needed.iter().filter(|argument| !given.contains(argument)) {
        let hint = format!("Add `args: {{{missing}: <value>}}`, or `with: {{{missing}: <reference>}}`.");
        tool.report::<()>(Code::InvalidValue, format!("`{name}` needs the argument `{missing}`"), hint);
    }
    let has_only_those = [FETCH_URL, POST].contains(name);
    for unknown in given.iter().filter(|argument| has_only_those && !needed.contains(argument)) {
        let hint = format!("It takes only {}.", text::list(needed.iter()));
        tool.report::<()>(Code::InvalidValue, format!("`{name}` has no argument {}", quote(unknown)), hint);
    }
    if let Some((args, placeholder)) = args.zip(node.args.values().find_map(placeholder)) {
        let message = format!("{} is sent as written", quote(placeholder));
        let hint = "Atlas has no templating: pass an input in `with`, or build the value in a `script` node.";
        args.problems.borrow_mut().push(Problem::warning(Code::NoTemplating, args.path.clone(), message, hint));
    }
}

fn callable(field: &Field<'_>) -> Option<String> {
    let name = field.label(200)?;
    let is_one_of_a_server = served(&name).is_some_and(|(_, tool)| tool != EVERY_TOOL);
    if is_one_of_a_server || CALLABLE.iter().any(|(known, _)| *known == name) {
        return Some(name);
    }
    let hint = if name == WEB_SEARCH {
        "Use a `search` node.".to_owned()
    } else {
        let known = text::list(CALLABLE.map(|(known, _)| known));
        format!("Use {known}, or one `<server>__<tool>` of a server under mcp_servers in settings.json.")
    };
    field.report(Code::UnknownTool, format!("a `tool` node cannot call {}", quote(&name)), hint)
}

/// A text that was likely meant to stand for an input.
fn placeholder(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => {
            let is_one = ["{{", "${", "{item", "{task}", ".output}"].iter().any(|mark| text.contains(mark));
            (is_one || text.ends_with(".output") || text.contains(".output#/")).then_some(text)
        }
        Value::Array(parts) => parts.iter().find_map(placeholder),
        Value::Object(fields) => fields.values().find_map(placeholder),
        _ => None,
    }
}
