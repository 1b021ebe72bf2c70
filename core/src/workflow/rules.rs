//! The rules that relate nodes and edges by name, before the graph's shape is worked out.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::read::Draft;
use super::reference::{NOW, Product, TASK, Target};
use super::spec::{CHANGES, DEFAULT, END, EXHAUSTED, Edge, FAILED, Node, NodeKind, OnError};
use super::topology::Trigger;
use super::{ITEM, PROBLEMS_MAX, Reference, edge_path, gates, node_path};
use crate::problem::{Code, Path, Problem};
use crate::text::{self, quote};

/// Returns whether every id, edge and entry resolves, so that the graph can be built.
pub fn check(draft: &Draft, problems: &mut Vec<Problem>) -> bool {
    let workflow = &draft.workflow;
    let mut rules = Rules { draft, ids: BTreeMap::new(), problems, resolves: !workflow.nodes.is_empty() };
    rules.index_ids();
    let mut outgoing = vec![Vec::new(); workflow.nodes.len()];
    for (index, edge) in workflow.edges.iter().enumerate() {
        if let Some(source) = rules.resolve(&edge.from, edge_path(index).key("from")) {
            outgoing[source].push((index, edge));
        }
        if edge.to != END {
            rules.resolve(&edge.to, edge_path(index).key("to"));
        }
    }
    for (index, id) in workflow.entry.iter().enumerate() {
        rules.resolve(id, Path::of("entry").index(index));
    }
    let imported = rules.check_imports();
    for (index, node) in workflow.nodes.iter().enumerate() {
        for (key, references) in [("consumes", &node.consumes), ("consumes_optional", &node.consumes_optional)] {
            for (item, reference) in references.iter().enumerate().filter(|(_, one)| !imported.contains(&one.target)) {
                rules.check_reference(reference, node_path(index).key(key).index(item));
            }
        }
        for coder in &node.workdir_from {
            rules.check_reference(&Reference::product(coder, Product::Diff), node_path(index).key("workdir_from"));
        }
        for (name, reference) in node.with.iter().filter(|(_, one)| !imported.contains(&one.target)) {
            rules.check_reference(reference, node_path(index).key("with").key(name));
        }
        for (name, from) in node.form_sources().filter(|(_, one)| !imported.contains(&one.target)) {
            rules.check_reference(from, node_path(index).key("form").key(name).key("from"));
        }
        if let Some(each) = node.for_each.as_ref().filter(|each| !imported.contains(&each.over.target)) {
            let place = node_path(index).key("for_each").key("over");
            if each.split.is_some() {
                rules.check_reference(&each.over, place)
            } else {
                rules.check_over(&each.over, place)
            }
        }
        if workflow.inputs.contains_key(&node.id) {
            rules.error(
                Code::DuplicateId,
                node_path(index).key("id"),
                format!("{} is also an input's name", quote(&node.id)),
                "Rename one of them.",
            );
        }
        if node.kind == NodeKind::Tool && node.for_each.is_some() && !node.with.values().any(is_item) {
            let message = format!("`{}` is never given its item, so every call would be the same", node.id);
            let hint = "Add `with: {<argument>: item}`, or a part of it, such as `item#/url`.";
            rules.error(Code::InvalidInput, node_path(index).key("for_each"), message, hint);
        }
        rules.check_prompt(index, node);
        if !draft.doubtful_nodes.contains(&index) {
            rules.check_edges(index, node, &outgoing[index]);
        }
    }
    rules.resolves && !draft.shape_unknown
}

fn is_item(reference: &Reference) -> bool {
    matches!(&reference.target, Target::Given(name) if name == ITEM)
}

struct Rules<'a> {
    draft: &'a Draft,
    ids: BTreeMap<&'a str, usize>,
    problems: &'a mut Vec<Problem>,
    resolves: bool,
}

impl<'a> Rules<'a> {
    fn error(&mut self, code: Code, path: Path, message: impl Into<String>, hint: impl Into<String>) {
        self.problems.push(Problem::error(code, path, message, hint));
    }

    fn index_ids(&mut self) {
        for (index, node) in self.draft.workflow.nodes.iter().enumerate() {
            let first = *self.ids.entry(&node.id).or_insert(index);
            self.resolves &= first == index && !node.id.is_empty() && node.id != END;
            if first != index && !node.id.is_empty() {
                let message = format!("nodes[{first}] already has the id {}", quote(&node.id));
                self.error(Code::DuplicateId, node_path(index).key("id"), message, "Give each node its own id.");
            }
        }
        self.ids.remove("");
    }

    fn unknown_node(&mut self, id: &str, path: Path, may_be_end: bool) {
        // Suggestions cost a pass over every id, and problems past the limit are never shown.
        let hint = if self.problems.len() > PROBLEMS_MAX {
            "Name a node's id.".to_owned()
        } else {
            text::suggest(id, self.ids.keys().copied().chain(may_be_end.then_some(END)))
        };
        self.error(Code::UnknownNode, path, format!("there is no node {}", quote(id)), hint);
    }

    fn resolve(&mut self, id: &str, path: Path) -> Option<usize> {
        let index = self.ids.get(id).copied();
        if index.is_none() {
            self.resolves = false;
            if !id.is_empty() {
                self.unknown_node(id, path, id != END);
            }
        }
        index
    }

    fn check_imports(&mut self) -> BTreeSet<&'a Target> {
        let mut runs = BTreeMap::new();
        for (index, node) in self.draft.workflow.nodes.iter().enumerate() {
            for (item, import) in node.imports.iter().enumerate() {
                let first_run = *runs.entry(&import.name.target).or_insert(&import.run);
                if *first_run != import.run || node.imports[..item].contains(import) {
                    let message = format!("`{}` is imported twice", import.name);
                    self.error(
                        Code::InvalidValue,
                        node_path(index).key("imports").index(item),
                        message,
                        "Import it once, from one run.",
                    );
                }
            }
        }
        runs.into_keys().collect()
    }

    fn check_reference(&mut self, reference: &Reference, path: Path) {
        let (id, product) = match &reference.target {
            Target::Node { id, product } => (id, *product),
            Target::Given(name) if name == TASK || self.draft.workflow.inputs.contains_key(name) => return,
            Target::Given(name)
                if self.draft.workflow.nodes.iter().any(|node| node.files_name().as_ref() == Some(name)) =>
            {
                return;
            }
            Target::Given(name) => {
                // Any other name is an attachment's, unless it is plainly a node's.
                let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem);
                if self.ids.contains_key(name.as_str()) {
                    let message = format!("`{name}` is a node, not something that it produces");
                    self.error(Code::InvalidValue, path, message, format!("Did you mean `{name}.output`?"));
                } else if self.ids.contains_key(stem) {
                    let message = format!("`{name}` is taken for an attachment's name");
                    let hint = if name.ends_with(".files") {
                        format!("To keep a command's files, give `{stem}` `outputs: [<glob>]`.")
                    } else {
                        format!("Did you mean `{stem}.output`? `{stem}.output#/field` selects one field.")
                    };
                    self.problems.push(Problem::warning(Code::InputMayBeMissing, path, message, hint));
                } else if let hint = text::suggest(name, self.draft.workflow.inputs.keys())
                    && hint.starts_with("Did")
                    && ![ITEM, NOW].contains(&name.as_str())
                {
                    self.problems.push(Problem::warning(
                        Code::InputMayBeMissing,
                        path,
                        format!("`{name}` is not among `inputs`, so it is taken for an attachment's name"),
                        hint,
                    ));
                }
                return;
            }
        };
        let Some(&producer) = self.ids.get(id.as_str()) else {
            return self.unknown_node(id, path, false);
        };
        let source = &self.draft.workflow.nodes[producer];
        let hint = match product {
            _ if self.draft.doubtful_nodes.contains(&producer) => return,
            Product::Output => {
                if reference.pointer.is_some() && !source.gives_json() && source.for_each.is_none() {
                    let message = format!("nothing makes `{id}` answer in JSON, so this part may be missing");
                    let hint = format!("Give `{id}` an `output_schema` that requires the field.");
                    self.problems.push(Problem::warning(Code::InputMayBeMissing, path, message, hint));
                }
                return;
            }
            Product::Diff | Product::PartialDiff if !source.makes_diff() => {
                "Only a `coding_agent` that can write makes a diff.".to_owned()
            }
            Product::Diff | Product::PartialDiff if reference.pointer.is_some() => {
                "A diff is not JSON, so leave the `#/` part out.".to_owned()
            }
            Product::Diff => return,
            _ if source.other_product() == Some(product.principal()) => return,
            Product::Changes if source.kind == NodeKind::Human => format!("Set `approval_mode: routed` on `{id}`."),
            Product::Error | Product::PartialDiff if source.kind != NodeKind::Human => {
                format!("Set `on_error: branch` on `{id}`; as it is, its failure ends the run.")
            }
            _ => format!("Did you mean `{id}.output`?"),
        };
        self.error(Code::InputNeverAvailable, path, format!("`{}` is never produced", reference.target), hint);
    }

    /// A reply that need not be an array would fail the run only after it was paid for.
    fn check_over(&mut self, over: &Reference, path: Path) {
        let source = if let Target::Node { id, product: Product::Output } = &over.target {
            self.ids.get(id.as_str()).copied()
        } else {
            None
        };
        let source = source
            .filter(|index| !self.draft.doubtful_nodes.contains(index))
            .map(|index| &self.draft.workflow.nodes[index]);
        let Some(source) = source.filter(|source| source.uses_model() && source.for_each.is_none()) else {
            return self.check_reference(over, path);
        };
        let mut fields = over.pointer.iter().flat_map(|pointer| pointer.split('/').skip(1));
        let promised = source
            .output_schema
            .as_ref()
            .and_then(|schema| fields.try_fold(schema, |schema, field| schema["properties"].get(field)));
        let hint = format!(
            "Give `{0}` `output_schema: {{required: [items], properties: {{items: {{type: array}}}}}}`, and write `over: \"{0}.output#/items\"`.",
            source.id
        );
        match promised.map(|schema| &schema["type"]) {
            Some(Value::String(kind)) if kind != "array" => {
                self.error(Code::InvalidValue, path, format!("`{over}` is of type {}, not an array", quote(kind)), hint)
            }
            Some(_) => {}
            None => self.problems.push(Problem::warning(
                Code::InputMayBeMissing,
                path,
                format!("nothing makes `{over}` a JSON array"),
                hint,
            )),
        }
    }

    fn check_prompt(&mut self, index: usize, node: &Node) {
        let placeholders = node.prompt.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.trim()));
        let is_input = |name: &&str| {
            [TASK, NOW].contains(name)
                || self.draft.workflow.inputs.contains_key(*name)
                || (node.for_each.is_some() && name.split('.').next() == Some(ITEM))
                || name.strip_suffix(".output").is_some_and(|id| self.ids.contains_key(id))
        };
        if let Some(name) = placeholders.into_iter().find(is_input) {
            let message = format!("the prompt has a placeholder for `{name}`, which is sent as written");
            let hint = format!("Atlas has no templating: list `{name}` in `consumes`, and it follows the prompt.");
            self.problems.push(Problem::warning(Code::NoTemplating, node_path(index).key("prompt"), message, hint));
        }
    }

    fn check_edges(&mut self, index: usize, node: &Node, edges: &[(usize, &Edge)]) {
        let id = &node.id;
        let first =
            |wanted: fn(&Trigger) -> bool| edges.iter().find(|(_, edge)| wanted(&Trigger::of(edge))).map(|(at, _)| *at);
        let when_path = |edge| edge_path(edge).key("when");
        for (at, when) in edges.iter().filter_map(|(at, edge)| Some((*at, edge.when.as_deref()?))) {
            if when.starts_with("__") && when.ends_with("__") && matches!(Trigger::named(when), Trigger::Value(_)) {
                let hint = text::suggest(when, [DEFAULT, FAILED, EXHAUSTED, CHANGES]);
                self.error(
                    Code::InvalidEdge,
                    when_path(at),
                    format!("{} is not one of the reserved values", quote(when)),
                    hint,
                );
            }
        }

        self.problems.extend(gates::check_edges(index, node, edges));
        match (node.on_error, first(|trigger| *trigger == Trigger::Failed)) {
            (OnError::Branch, None) => {
                let hint = format!("Add `{{from: {id}, when: __failed__, to: <node>}}` to `edges`.");
                self.error(
                    Code::InvalidEdge,
                    node_path(index).key("on_error"),
                    "`on_error: branch` has no edge to follow",
                    hint,
                );
            }
            (OnError::Stop | OnError::Continue, Some(edge)) => {
                self.error(
                    Code::InvalidEdge,
                    when_path(edge),
                    "this `__failed__` edge can never fire",
                    if node.kind == NodeKind::Human {
                        "Use `when: reject`.".to_owned()
                    } else {
                        format!("Set `on_error: branch` on `{id}`.")
                    },
                );
            }
            _ => {}
        }

        let Some(conditional) = first(Trigger::is_routed) else { return };
        if node.is_group() {
            let hint =
                format!("Leave `when` out, and add a `script` or `llm` node that consumes `{id}.output` and routes.");
            return self.error(
                Code::InvalidEdge,
                when_path(conditional),
                format!("`{id}` is made of many steps, so it has no one value to route on"),
                hint,
            );
        }
        if let Some(plain) = first(|trigger| *trigger == Trigger::Always) {
            let message = format!("`{id}` has edges with `when` and edges without");
            self.error(
                Code::InvalidEdge,
                edge_path(plain),
                message,
                match node.kind {
                    NodeKind::Human => "Give this edge `when: approve`.",
                    NodeKind::Command => "Give this edge `when: pass`.",
                    _ => "Give this edge a `when`; `when: __default__` takes every other value.",
                },
            );
        }
        if node.on_error == OnError::Continue {
            let message = format!("`{id}` routes on its reply, so after a failure it has no edge to continue on");
            self.error(
                Code::InvalidEdge,
                node_path(index).key("on_error"),
                message,
                "Use `on_error: branch` and a `__failed__` edge.",
            );
        }
        if !node.uses_model() {
            return;
        }
        let required = node.output_schema.as_ref().and_then(|schema| schema["required"].as_array());
        if !required.is_some_and(|names| names.iter().any(|name| *name == node.route_field)) {
            let field = &node.route_field;
            let message = format!("`{id}` routes on {}, which its `output_schema` does not require", quote(field));
            let hint = format!("Give `{id}` an `output_schema` with `required: [{field}]`, or set its `route_field`.");
            self.error(Code::InvalidEdge, when_path(conditional), message, hint);
        }
        self.check_route_values(index, node, edges);
    }

    /// Compares the edges with the values that the schema lists, if it lists any.
    fn check_route_values(&mut self, index: usize, node: &Node, edges: &[(usize, &Edge)]) {
        let listed =
            node.route_schema().and_then(|schema| schema.get("enum").or(schema.pointer("/items/enum"))?.as_array());
        let Some(listed) = listed else { return };
        let spell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let triggers: Vec<(usize, Trigger)> = edges.iter().map(|(at, edge)| (*at, Trigger::of(edge))).collect();
        for (at, trigger) in &triggers {
            if let Trigger::Value(key) = trigger
                && !listed.iter().any(|value| trigger.takes(value))
            {
                let message =
                    format!("the schema of `{}` does not allow {}, so this edge never fires", node.id, quote(key));
                let hint = text::suggest(key, listed.iter().map(spell));
                self.problems.push(Problem::warning(Code::UnroutedValue, edge_path(*at).key("when"), message, hint));
            }
        }
        let is_taken =
            |value: &&Value| triggers.iter().any(|(_, trigger)| *trigger == Trigger::Default || trigger.takes(value));
        if let Some(value) = listed.iter().find(|value| !is_taken(value)) {
            let message = format!("the schema allows {}, which no edge takes", quote(&spell(value)));
            let hint = "Add an edge for it, or one with `when: __default__`; otherwise that reply fails as no_route.";
            self.problems.push(Problem::warning(
                Code::UnroutedValue,
                node_path(index).key("output_schema"),
                message,
                hint,
            ));
        }
    }
}
