//! The fields of a `tool` node.

use serde_json::Value;

use super::fields::{Field, Fields};
use super::spec::Node;
use super::tools::{ENDPOINT, EVERY_TOOL, FETCH_URL, POST, WEB_SEARCH, served};
use crate::problem::{Code, Problem};
use crate::text::{self, quote};

/// The built-in tools that need no model, each with the arguments that it must have.
const CALLABLE: [(&str, &[&str]); 5] = [
    (FETCH_URL, &["url"]),
    (POST, &[ENDPOINT, "body"]),
    ("kb_search", &["query"]),
    ("kb_get_source", &["source_id"]),
    ("kb_list_collections", &[]),
];

pub(super) fn read(fields: &mut Fields<'_>, node: &mut Node) {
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
    node.once_per =
        fields.optional("once_per").and_then(|field| field.parsed("Give a reference, such as `item#/url`."));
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
