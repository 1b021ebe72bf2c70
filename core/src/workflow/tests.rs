//! Each case is a workflow, and the problems that it must have.

use serde_json::json;

use super::*;

/// `code path` for each problem, with `?` before a warning.
#[track_caller]
fn check(source: &str, expected: &[&str]) -> Vec<Problem> {
    let Validation { problems, checked } = validate(source);
    let describe = |problem: &Problem| {
        format!("{}{} {}", if problem.is_error() { "" } else { "?" }, problem.code, problem.path).trim().to_owned()
    };
    assert_eq!(problems.iter().map(describe).collect::<Vec<_>>(), expected, "{source}\n{problems:#?}");
    assert!(
        problems.iter().all(|problem| problem.line.is_some() && problem.column.is_some() && !problem.hint.is_empty()),
        "{problems:#?}"
    );
    assert_eq!(checked.is_some(), expected.iter().all(|problem| problem.starts_with('?')));
    problems
}

fn one(fields: &str) -> String {
    format!("name: t\nnodes:\n  - {{id: a, type: llm, prompt: p, {fields}}}\n")
}

/// Nodes are `id` or `id: fields`, split by `;`. Edges are `from>to` or `from>to:when`. The first node is an entry.
fn graph(nodes: &str, edges: &str) -> String {
    let edges: Vec<(&str, &str, Option<&str>)> = (edges.split_whitespace())
        .map(|edge| {
            let (ends, when) = edge.split_once(':').map_or((edge, None), |(ends, when)| (ends, Some(when)));
            let (from, to) = ends.split_once('>').unwrap();
            (from, to, when)
        })
        .collect();
    let mut source = "name: t\nguards: {max_iterations: 2}\nnodes:\n".to_owned();
    let mut entries = Vec::new();
    for (index, node) in nodes.split(';').map(str::trim).enumerate() {
        let (id, fields) = node.split_once(':').unwrap_or((node, ""));
        let routes = edges
            .iter()
            .any(|(from, _, when)| *from == id && when.is_some_and(|when| Trigger::named(when).is_routed()));
        let schema =
            if routes && !fields.contains("output_schema") { "output_schema: {required: [verdict]}," } else { "" };
        source += &format!("  - {{id: {id}, type: llm, prompt: p, {schema} {fields}}}\n");
        entries.extend((index == 0 || edges.iter().all(|edge| edge.1 != id)).then_some(id));
    }
    source += &format!("entry: [{}]\nedges:\n", entries.join(", "));
    edges.iter().fold(source, |source, (from, to, when)| {
        source + &format!("  - {{from: {from}, to: {to}, when: {}}}\n", when.unwrap_or("null"))
    })
}

fn valid(source: &str) -> Checked {
    check(source, &[]);
    validate(source).checked.unwrap()
}

#[test]
fn words_that_yaml_might_take_for_other_types_stay_text() {
    let source = "name: 1.10\nnodes:\n  - {id: off, type: llm, prompt: 010, thinking: off, output_schema: {required: [on]}, route_field: on}\nedges:\n  - {from: off, to: END, when: no}\n  - {from: off, to: END, when: 1.10}\n";
    let workflow = valid(source).workflow;
    let node = &workflow.nodes[0];
    assert_eq!([&workflow.name, &node.id, &node.prompt, &node.route_field], ["1.10", "off", "010", "on"]);
    assert_eq!(workflow.edges.iter().map(|edge| edge.when.as_deref().unwrap()).collect::<Vec<_>>(), ["no", "1.10"]);
    assert_eq!(node.output_schema, Some(json!({"required": ["on"], "type": "object"})));
}

#[test]
fn every_problem_is_reported_at_once_at_its_key() {
    let source = "name: t\nname: u\nnodes:\n  - id: a\n    type: lmm\n    promt: p\n  - id: 中\n    type: llm\n    prompt: p\n    consumes: [task, b.output]\nedges:\n  - {from: a, to: end}\n";
    let expected = [
        "duplicate_key name",
        "missing_field nodes[0].prompt",
        "invalid_value nodes[0].type",
        "unknown_field nodes[0].promt",
        "invalid_value nodes[1].id",
        "unknown_node nodes[1].consumes[1]",
        "unknown_node edges[0].to",
    ];
    let problems = check(source, &expected);
    let places: Vec<_> = problems.iter().map(|problem| (problem.line.unwrap(), problem.column.unwrap())).collect();
    assert_eq!(places, [(2, 1), (4, 5), (5, 5), (6, 5), (7, 5), (10, 22), (12, 15)]);
    assert_eq!(
        [2, 3, 6].map(|index| problems[index].hint.as_str()),
        ["Did you mean `llm`?", "Did you mean `prompt`?", "Did you mean `END`?"]
    );
}

#[test]
fn fields_are_held_to_their_ranges() {
    let node = valid(&one("retry: '10', max_output_tokens: 16_384, timeout_s: 1e3, model: '', seed: ~, consumes: task, approval_mode: binary")).workflow.nodes.remove(0);
    assert_eq!(
        (node.retry, node.max_output_tokens, node.timeout_s, node.model),
        (10, Some(16_384), Some(1000.0), None)
    );
    for fields in [
        "retry: 11",
        "retry: true",
        "retry: 1.5",
        "retry: 010",
        "temperature: 2.1",
        "temperature: .nan",
        "timeout_s: 0",
        "timeout_s: 30s",
        "max_output_tokens: 0",
        "thinking: max",
        "on_error: skip",
        "model: gpt-5",
        "system: [x]",
        "output_schema: [verdict]",
    ] {
        check(&one(fields), &[&format!("invalid_value nodes[0].{}", fields.split(':').next().unwrap())]);
    }
    check(&one("model: 'A:m', fallback: ['a:m']"), &["invalid_value nodes[0].fallback"]);
    check(
        &one("consumes: ['a.output#verdict', Notes]"),
        &["invalid_value nodes[0].consumes[0]", "invalid_value nodes[0].consumes[1]"],
    );
    check(&one("imports: [{run: r, name: task}]"), &["invalid_value nodes[0].imports[0].name"]);
    check(
        &(one("") + "guards: {max_cost_usd: , timeout_s: -1, max_iterations: 0}"),
        &["invalid_value guards.max_cost_usd", "invalid_value guards.timeout_s", "invalid_value guards.max_iterations"],
    );
    for id in ["END", "con", "LPT1.x", "-a", "a b"] {
        check(&one("").replace("id: a", &format!("id: {id}")), &["invalid_value nodes[0].id"]);
    }
}

#[test]
fn meta_counts_characters_not_bytes() {
    valid(&format!(
        "{}meta: {{title: {}, tags: [{}], category: '', estimated_calls: 每轮两次}}",
        one(""),
        "题".repeat(60),
        "签".repeat(16)
    ));
    let source = format!("{}meta: {{title: {}, kind: demo, requires: {{workdir: yes}}}}", one(""), "题".repeat(61));
    check(&source, &["invalid_value meta.title", "invalid_value meta.kind", "invalid_value meta.requires.workdir"]);
}

#[test]
fn tools_and_collections_are_checked() {
    check(&one("tools: [x], workdir: x"), &["unknown_tool nodes[0].tools[0]", "unknown_field nodes[0].workdir"]);
    check(&one("backend: knowledge").replace("llm", "search"), &["missing_field nodes[0].collection"]);
}

#[test]
fn lists_inputs_and_searches_are_checked() {
    check(&one("for_each: docs"), &["invalid_value nodes[0].for_each"]);
    check(
        &one("for_each: {over: docs, max_item: 3, batch: 0}"),
        &["unknown_field nodes[0].for_each.max_item", "invalid_value nodes[0].for_each.batch"],
    );
    check(&one("for_each: {over: docs}").replace("llm", "human"), &["unknown_field nodes[0].for_each"]);
    check(&(one("for_each: {over: docs}") + "edges: [{from: a, when: x, to: END}]"), &["invalid_edge edges[0].when"]);
    let mapped = |schema: &str| one(schema) + "  - {id: b, type: llm, prompt: p, for_each: {over: 'a.output#/list'}}";
    check(&mapped("output_schema: {required: [list]}"), &["?input_may_be_missing nodes[1].for_each.over"]);
    check(&mapped("output_schema: {properties: {list: {type: string}}}"), &["invalid_value nodes[1].for_each.over"]);
    check(
        &(one("consumes: [topics]") + "inputs: {topic: string, days: {type: integer, default: soon}}"),
        &["invalid_schema inputs.topic", "invalid_schema inputs.days", "?input_may_be_missing nodes[0].consumes[0]"],
    );
    check(
        &one("allowed_domains: ['https://a.com'], max_results: 11").replace("llm", "search"),
        &["invalid_value nodes[0].allowed_domains[0]", "invalid_value nodes[0].max_results"],
    );
}

#[test]
fn a_schema_must_be_able_to_check_something() {
    check(&one("output_schema: {require: [x]}"), &["invalid_schema nodes[0].output_schema.require"]);
    for schema in
        ["{}", "{type: text}", "{required: x}", "{$ref: 'file:///etc/passwd'}", "{$ref: '#/nowhere'}", "{pattern: '('}"]
    {
        check(&one(&format!("output_schema: {schema}")), &["invalid_schema nodes[0].output_schema"]);
    }
}

#[test]
fn text_that_is_not_one_yaml_mapping_says_why() {
    for (source, words) in [
        ("", "needs `name`"),
        ("name: t\nnodes:\n\t- id: a\n", "tabs"),
        ("name: t\nnodes：\n  - id: a\n", "full-width"),
        ("```yaml\nname: t\n```", "code fence"),
        ("name: t\n---\nname: u\n", "one workflow"),
        ("name: t\nnodes: [{prompt: {{task}}}]", "no templating"),
        ("name: !env X", "quotes"),
        ("name:\u{a0}t\nnodes: []", "no-break"),
        (r#"name: "C:\Users\me""#, "single quotes"),
        (r#"name: "D:\data""#, "single quotes"),
        ("name: &a [*a]", "alias"),
    ] {
        let problems = validate(source).problems;
        assert!(
            problems.len() == 1 && problems[0].code == Code::YamlSyntax && problems[0].hint.contains(words),
            "{source}: {problems:#?}"
        );
    }
    valid(&format!("\u{feff}---\r\n{}---\r\n", one("").replace('\n', "\r\n")));
}

#[test]
fn anchors_and_merges_work_within_a_budget() {
    let copies: String = (0..500).map(|index| format!("  - {{id: n{index}, retry: 1, <<: *base}}\n")).collect();
    let nodes = valid(&format!("name: t\nnodes:\n  - &base {{id: a, type: llm, prompt: p, retry: 2}}\n{copies}"))
        .workflow
        .nodes;
    assert_eq!((nodes[500].id.as_str(), nodes[500].retry, nodes[500].prompt.as_str()), ("n499", 1, "p"));

    let levels = (1..30).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    let bombs = [
        format!("l0: &l0 x\n{}", levels.collect::<String>()),
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(2000)),
        format!("a: &a {}x{}\nb: {}*a{}", "[".repeat(40), "]".repeat(40), "[".repeat(40), "]".repeat(40)),
        format!("a: {}{}", "[".repeat(65), "]".repeat(65)),
        format!("a: [{}]", "x,".repeat(5001)),
        format!("{}#{}", one(""), " ".repeat(SOURCE_BYTES_MAX)),
    ];
    for bomb in bombs {
        assert_eq!(validate(&bomb).problems.iter().map(|problem| problem.code).collect::<Vec<_>>(), [Code::TooLarge]);
    }
}

#[test]
fn a_flood_of_problems_is_cut_and_says_so() {
    let keys: String = (0..3000).map(|index| format!("k{index}: x\n")).collect();
    let problems = validate(&(one("") + &keys)).problems;
    assert_eq!(
        (problems.len(), problems[PROBLEMS_MAX].message.as_str()),
        (PROBLEMS_MAX + 1, "2900 more problems are not shown")
    );
}

#[test]
fn edges_must_agree_with_their_node() {
    valid(&graph("a: on_error: branch; b; c; d", "a>b:x a>c:x a>d:__default__ a>d:__failed__"));
    check(&graph("a; a", ""), &["duplicate_id nodes[1].id"]);
    check(&graph("a; b; c", "a>b:x a>c"), &["invalid_edge edges[1]"]);
    check(&graph("a: output_schema: {required: [other]}; b", "a>b:x"), &["invalid_edge edges[0].when"]);
    check(&graph("a: on_error: branch; b", "a>b"), &["invalid_edge nodes[0].on_error"]);
    check(&graph("a: on_error: continue; b", "a>b:x"), &["invalid_edge nodes[0].on_error"]);
    for reserved in ["__failed__", "__changes__", "__defualt__", "__exhausted__"] {
        check(&graph("a; b", &format!("a>b:{reserved}")), &["invalid_edge edges[0].when"]);
    }
    let listed = "a: output_schema: {required: [verdict], properties: {verdict: {enum: [Pass, redo]}}}; b";
    check(
        &graph(listed, "a>b:pass a>b:rdeo"),
        &["?unrouted_value nodes[0].output_schema", "?unrouted_value edges[1].when"],
    );
}

#[test]
fn every_node_must_be_reachable_from_an_entry() {
    check(&graph("a; b", "").replace("[a, b]", "a"), &["unreachable nodes[1].id"]);
    check(&graph("a; b", "a>b b>a:x b>END:y").replace("entry: [a]\n", ""), &["no_entry edges"]);
}

#[test]
fn a_loop_needs_a_bound_a_way_out_and_one_head() {
    check(&graph("a", "a>a:x a>END:y").replace("max_iterations: 2", ""), &["unbounded_loop edges[0]"]);
    check(&graph("a; b", "a>b b>a"), &["endless_loop edges[1]"]);
    check(&graph("a; b; c", "a>b a>c b>a c>a:x c>END:y"), &["endless_loop edges[3]"]);
    check(&graph("a; b; c", "a>b b>b b>c c>a:x c>END:y"), &["endless_loop edges[1]"]);
    valid(&graph("a; b; c", "a>b b>a b>c:__exhausted__"));
    valid(&graph("a: on_error: branch; fix", "a>fix:__failed__ fix>a"));

    let side_entry = valid(
        &graph("review; author; start; side", "start>author side>review author>review review>author:x review>END:y")
            .replace("[review, ", "["),
    );
    assert_eq!(side_entry.topology.loops[0].head, 1);
    check(&graph("s; a; b", "s>a s>b a>b:x a>END:y b>a:x b>END:y"), &["ambiguous_loop edges[4]"]);
}

#[test]
fn an_input_that_can_never_be_there_is_an_error() {
    let single_route = "output_schema: {required: [verdict], properties: {verdict: {type: string}}}";
    for (nodes, edges) in [
        ("a; b: consumes: [b.output]".to_owned(), "a>b"),
        ("a; b: consumes: [c.output]; c".to_owned(), "a>b b>c"),
        ("a; b: consumes: [a.error]".to_owned(), "a>b"),
        ("a; b: consumes: [a.diff]".to_owned(), "a>b"),
        ("a: on_error: branch; b: consumes: [a.output]".to_owned(), "a>b:__failed__"),
        ("a: on_error: branch; b: consumes: [a.error]".to_owned(), "a>b a>END:__failed__"),
        ("a; b: consumes: [c.output]; c".to_owned(), "a>b b>c c>b:x c>END:y"),
        (format!("a: {single_route}; b: consumes: [c.output]; c"), "a>b:x a>c:y"),
    ] {
        check(&graph(&nodes, edges), &["input_never_available nodes[1].consumes[0]"]);
    }
    check(&graph("a: consumes: [b.output]; b: consumes: [a.output]", ""), &["circular_wait nodes[1].consumes[0]"]);
    check(&graph("one; two: consumes: [one]", "one>two"), &["invalid_value nodes[1].consumes[0]"]);
}

#[test]
fn an_input_that_may_be_missing_is_a_warning_until_it_is_optional() {
    for (nodes, edges) in [
        ("a; b: consumes: [c.output]; c; d", "a>c:x a>d:y c>b d>b"),
        ("a; b: consumes: [c.output]; c", "a>b:x a>c:y"),
        ("a: on_error: continue; b: consumes: [a.output]", "a>b"),
        ("a; b: consumes: [c.output]; c", "a>c:x c>a a>b:y"),
    ] {
        check(&graph(nodes, edges), &["?input_may_be_missing nodes[1].consumes[0]"]);
        valid(&graph(&nodes.replace("consumes", "consumes_optional"), edges));
    }
}

#[test]
fn an_input_that_is_always_there_raises_nothing() {
    valid(&graph("a; b; j: consumes: [a.output, b.output]", "a>j b>j"));
    valid(&graph("a; b: consumes: [a.output]", ""));
    valid(&graph("r; a; b; j: consumes: [a.output, b.output]", "r>a:x r>b:x r>END:y a>j b>j"));
    valid(&graph("r; a; b; m; k; j: consumes: [m.output, k.output]", "r>a:x r>b:y a>m b>m m>j k>j"));
    valid(&graph(
        "h; a; b; r: consumes: [a.output, b.output]; k; j: consumes: [h.output, r.output, k.output]",
        "h>a h>b a>r b>r r>h:x r>j:y k>j",
    ));
}

#[test]
fn a_prompt_that_yaml_would_cut_short_is_pointed_out() {
    let block = |prompt: &str| format!("name: 中文\nnodes:\n  - id: a\n    type: LLM\n    prompt: {prompt}\n");
    check(&block("Fix bug #12 first"), &["?yaml_syntax nodes[0].prompt"]);
    valid(&block("Fix the bug # a real comment"));
    let problems =
        check(&one("").replace("prompt: p", "prompt: Read it, then answer"), &["unknown_field nodes[0].then answer"]);
    assert!(problems[0].hint.contains("quotes"));
}

#[test]
fn a_placeholder_in_a_prompt_is_pointed_out() {
    check(&one("").replace("prompt: p", "prompt: 'Sum up {{ task }}'"), &["?no_templating nodes[0].prompt"]);
    valid(&one("").replace("prompt: p", r#"prompt: 'Answer as {"task": 1}'"#));
}

#[test]
fn the_reader_and_the_published_schema_know_the_same_fields() {
    let schema = json!(schemars::schema_for!(Workflow));
    let bogus = "zzzzzzzzzzzzzzzz: 1";
    let node_types = schema["$defs"]["NodeKind"]["enum"].as_array().unwrap().iter().map(|kind| kind.as_str().unwrap());
    let of_each_type = node_types
        .map(|kind| one(bogus).replace("llm", kind))
        .chain([one(bogus).replace("llm", "search, backend: knowledge")])
        .collect();
    for (definition, sources) in [
        (&schema, vec![one("") + bogus]),
        (&schema["$defs"]["Node"], of_each_type),
        (&schema["$defs"]["Edge"], vec![format!("{}edges: [{{from: a, to: END, {bogus}}}]", one(""))]),
        (&schema["$defs"]["Guards"], vec![format!("{}guards: {{{bogus}}}", one(""))]),
        (&schema["$defs"]["Meta"], vec![format!("{}meta: {{{bogus}}}", one(""))]),
    ] {
        let problems: Vec<Problem> = sources.iter().flat_map(|source| validate(source).problems).collect();
        let lists = problems.iter().filter_map(|problem| problem.hint.strip_prefix("Use one of: "));
        let known: std::collections::BTreeSet<&str> =
            lists.flat_map(|list| list.trim_end_matches('.').split(", ")).collect();
        assert_eq!(known, definition["properties"].as_object().unwrap().keys().map(String::as_str).collect());
    }
}

#[test]
fn every_workflow_in_the_docs_is_valid_and_meets_the_published_schema() {
    let schema = json!(schemars::schema_for!(Workflow));
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = |folder: &str| {
        std::fs::read_dir(root.join(folder))
            .unwrap()
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension().is_some_and(|kind| kind != "js"))
            .filter_map(|path| std::fs::read_to_string(path).ok())
    };
    let pages: Vec<String> = ["docs", "skill", "skill/references"]
        .into_iter()
        .flat_map(files)
        .chain([include_str!("../../../README.md").to_owned()])
        .collect();
    let blocks =
        pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)).filter_map(|rest| rest.split("```").next());
    let sources: Vec<String> = blocks.map(str::to_owned).chain(files("workflows")).collect();
    assert!(sources.len() >= 20);
    for source in &sources {
        valid(source);
        jsonschema::validate(&schema, &yaml::parse(source, &mut Vec::new()).unwrap().to_json()).unwrap();
    }
}

#[test]
fn a_route_value_cannot_break_out_of_a_mermaid_label() {
    let chart = mermaid(&valid(&graph("a", "a>END:X").replace("when: X", "when: '\"|<b>'")));
    assert!(chart.contains(r##"n0 -->|"#34;#124;#60;b#62;"| done"##), "{chart}");
}

#[test]
fn a_gates_fields_and_edges_are_held_to_what_a_person_can_answer() {
    let gated = |fields: &str, edges: &str| {
        let nodes = format!(
            "[{{id: a, type: llm, prompt: p}}, {{id: g, type: human, prompt: q, {fields}}}, {{id: b, type: llm, prompt: p}}]"
        );
        format!(
            "name: t\nentry: a\nnodes: {nodes}\nedges: [{{from: a, to: g}}, {edges}]\nguards: {{max_iterations: 2}}"
        )
    };
    let on = "{from: g, to: b}";
    let back = "{from: g, to: b}, {from: g, when: __changes__, to: a}";
    check(&gated("on_error: stop, model: null, output_schema: {required: [x]}", on), &[]);
    check(&gated("approval_mode: routed", back), &[]);
    check(&gated("", "{from: g, when: Approve, to: b}, {from: g, when: reject, to: a}"), &[]);
    check(
        &gated("model: 'A:m', on_error: continue", on),
        &["unknown_field nodes[1].model", "unknown_field nodes[1].on_error"],
    );
    check(&gated("approval_mode: routed", on), &["invalid_edge nodes[1].approval_mode"]);
    check(&gated("", back), &["invalid_edge edges[2].when"]);
    check(&gated("", "{from: g, when: approved, to: b}"), &["invalid_edge edges[1].when"]);
    check(&gated("", "{from: g, when: reject, to: b}"), &["invalid_edge edges[1].when"]);
    let reading = |yaml: String| yaml.replace("id: b,", "id: b, consumes: [g.changes],");
    check(&reading(gated("", on)), &["input_never_available nodes[2].consumes[0]"]);
    check(&reading(gated("approval_mode: routed", back)), &["input_never_available nodes[2].consumes[0]"]);
    check(&reading(gated("approval_mode: routed", "{from: g, when: __changes__, to: b}")), &[]);
}
