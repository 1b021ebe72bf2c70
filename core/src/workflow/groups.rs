//! Reading what makes a node of many steps: `for_each`, another workflow, or a search.

use super::fields::{Field, Fields};
use super::reference::REFERENCE_HINT;
use super::spec::{Backend, ForEach, ITEMS_DEFAULT};
use super::{Node, Reference, TASK, is_attachment_name};
use crate::problem::Code;
use crate::text::quote;

/// The name under which a `for_each` step is shown its element.
pub const ITEM: &str = "item";
pub const QUERIES_MAX: usize = 5;
pub const ITEMS_MAX: u32 = 100_000;

pub fn for_each(field: &Field<'_>) -> Option<ForEach> {
    if field.yaml.to_json().is_string() {
        return field.report(
            Code::InvalidValue,
            "`for_each` must be a mapping",
            format!("Write `for_each: {{over: {}}}`.", field.label(200)?),
        );
    }
    let mut fields = field.fields()?;
    let over =
        fields.required("over", "Name the input that holds the array.").and_then(|over| over.parsed(REFERENCE_HINT));
    let has_default_max_items = field.yaml.to_json().get("max_items").is_none();
    let mut number = |key, least, default| {
        fields.optional(key).and_then(|count| count.integer(least..=ITEMS_MAX)).unwrap_or(default)
    };
    let max_items = number("max_items", 1, ITEMS_DEFAULT);
    let max_failures = number("max_failures", 0, 0);
    let batch = number("batch", 1, 1);
    let split = fields.optional("split").and_then(|chars| chars.integer(100..=10_000_000));
    fields.finish();
    Some(ForEach { over: over?, max_items, max_failures, batch, split, has_default_max_items })
}

pub fn workflow_fields(fields: &mut Fields<'_>, node: &mut Node) {
    node.workflow =
        fields.required("workflow", "Name a saved or built-in workflow by its id.").and_then(|id| id.label(200));
    for (name, field) in fields.optional("with").and_then(|with| with.fields()).map(Fields::named).unwrap_or_default() {
        if !is_attachment_name(name) {
            field.report::<()>(
                Code::InvalidValue,
                format!("{} is not the name of an input", quote(name)),
                "Use a name from that workflow's `inputs`, or `task`.",
            );
        }
        let hint = "`with` passes artifacts, not values: name `task`, an input, `item` or `<node>.output`.";
        node.with.extend(field.parsed(hint).map(|reference| (name.to_owned(), reference)));
    }
    // Whether the task is needed is for the nodes within to say.
    node.consumes.clear();
    node.consumes_optional.extend((!node.with.contains_key(TASK)).then(Reference::task));
}

pub fn search_fields(fields: &mut Fields<'_>, node: &mut Node) {
    node.backend = fields.optional("backend").and_then(|backend| backend.choice()).unwrap_or_default();
    if node.backend == Backend::Knowledge {
        node.collection =
            fields.required("collection", "Name the collection to search.").and_then(|name| name.label(200));
        fields.refuse("allowed_domains", Code::UnknownField, "is for a search of the web", "Remove it.");
    } else {
        fields.refuse(
            "collection",
            Code::UnknownField,
            "is for a search of the knowledge base",
            "Add `backend: knowledge`.",
        );
    }
    node.max_results = fields.optional("max_results").and_then(|count| count.integer(1..=10));
    if let Some(list) = fields.optional("queries") {
        node.queries = list
            .non_empty(list.words(), "List a query, or leave `queries` out.")
            .iter()
            .filter_map(|query| query.label(2000))
            .collect();
        if node.queries.len() > QUERIES_MAX {
            list.report::<()>(
                Code::InvalidValue,
                format!("there are {} queries, and the limit is {QUERIES_MAX}", node.queries.len()),
                "Move some to another `search` node.",
            );
        }
    }
    let domain = |field: &Field<'_>| {
        let text = field.label(253)?;
        match url::Host::parse(&text).ok().filter(|_| !text.contains('*')) {
            Some(host) => Some(host.to_string()),
            None => field.report(
                Code::InvalidValue,
                format!("{} is not a bare domain", quote(&text)),
                "Write it like example.com; its subdomains count too.",
            ),
        }
    };
    let domains: indexmap::IndexSet<String> =
        fields.optional("allowed_domains").iter().flat_map(Field::words).filter_map(|field| domain(&field)).collect();
    node.allowed_domains = domains.into_iter().collect();
}
