//! `script` nodes, and the `check` of an `llm` node.

use crate::support::*;

fn scripted(code: &str) -> String {
    format!("name: s\nnodes:\n  - {{id: a, type: script, code: {}}}\n", json!(code))
}

#[test]
fn a_script_sees_its_inputs_parsed_and_costs_nothing() {
    let bench = Bench::echo();
    let yaml = r#"name: s
inputs: {rows: {type: array}}
nodes:
  - {id: twice, type: script, for_each: {over: rows}, code: 'return {id: item.id, fee: item.fee * 2}'}
  - id: sum
    type: script
    consumes: [twice.output, 'rows#/0/fee']
    code: |
      const all = inputs["twice.output"].map((one) => one.output);
      return {task, ids: all.map((one) => one.id), total: all[0].fee + all[1].fee + inputs["rows#/0/fee"]};
edges: [{from: twice, to: sum}]"#;
    let mut mcp = bench.mcp();
    let run = mcp.run_with(yaml, json!({"rows": [{"id": 7304512398765432109_u64, "fee": 2}, {"id": 5, "fee": 3}]}));
    let expected = json!({"task": "the task", "ids": ["7304512398765432109", 5], "total": 12});
    assert_eq!((mcp.read_json(&run, "sum.output"), &run["totals"]["calls"]), (expected, &json!(0)));
    bench.assert_verified(id(&run));
}

#[test]
fn a_script_that_goes_wrong_says_how() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    for (code, words) in [
        ("return 1 +", "SyntaxError"),
        ("1 + 1", "never returns"),
        ("const rows = [];\nreturn rows[0].fee", "(line 2)"),
        ("return inputs.rows", "list it in `consumes`"),
        ("return {total: 1 * 'n/a'}", "NaN at `total`"),
        ("return Date.now()", "no clock"),
        ("return Math.random()", "no randomness"),
        ("return fetch('x')", "fetch"),
        ("if (false) return 1", "returned nothing"),
        ("const deep = () => deep() + 1; return deep()", "stack"),
    ] {
        let outcome = mcp.call("run_workflow", json!({"yaml": scripted(code), "task": "t"}));
        let outcome = outcome.unwrap_or_else(|error| error);
        assert_ne!(outcome["status"], "done");
        assert_has(outcome.to_string().replace("\\", ""), words);
    }
}

const COUNTS_WORDS: &str = r#"name: s
entry: write
guards: {max_iterations: 3}
nodes:
  - {id: write, type: llm, prompt: write}
  - id: count
    type: script
    consumes: [write.output]
    code: |
      const words = inputs["write.output"].split(" ").length;
      return {words, verdict: words > 2 ? "long" : "short"};
  - {id: ask, type: human, prompt: Good?, consumes: [write.output]}
edges: [{from: write, to: count}, {from: count, when: long, to: write}, {from: count, when: short, to: ask}]"#;

#[test]
fn a_script_routes_a_loop_and_a_run_cut_at_any_event_ends_the_same_way() {
    let bench = Bench::new(|seen| Reply::text(if seen.prompt.contains("\"long\"") { "two words" } else { "a b c d" }));
    let mut mcp = bench.mcp();
    let run = mcp.run(COUNTS_WORDS);
    assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("paused"), &json!(2)), "{run}");
    drop(mcp);
    let ledger = std::fs::read_to_string(bench.ledger(id(&run))).unwrap();
    for count in 1..ledger.lines().count() {
        std::fs::write(bench.ledger(id(&run)), &ledger).unwrap();
        bench.cut_ledger(id(&run), count);
        let resumed = bench.cli_json(&["resume", id(&run)]);
        assert_eq!(resumed["status"], "paused", "after {count} events: {resumed}");
        assert_eq!(bench.cli(&["cat", id(&run), "count.output"]).stdout.trim(), r#"{"words":2,"verdict":"short"}"#);
    }
}

#[test]
fn a_dry_run_runs_scripts_so_it_counts_their_items_and_stops_at_a_certain_fault() {
    let bench = Bench::echo();
    let yaml = "name: s
nodes:
  - {id: list, type: script, code: 'return [1, 2, 3, 4, 5, 6, 7].filter((n) => n % 2)'}
  - {id: each, type: llm, prompt: each, for_each: {over: list.output}}
edges: [{from: list, to: each}]";
    let mut mcp = bench.mcp();
    assert_eq!(mcp.dry_run(yaml)["quote"]["worst_case_calls"], 4);
    assert_has(&mcp.dry_run(&yaml.replace("n % 2", "m % 2"))["blockers"], "m is not defined");
    let rehearse = json!({"yaml": COUNTS_WORDS.replace(".split", ".splat"), "task": "t", "rehearse": true});
    assert_has(&mcp.ok("dry_run_workflow", rehearse)["rehearsal"], "not a function");
}

#[test]
fn a_failed_check_is_told_to_the_model_and_then_hands_over_to_the_fallback() {
    let bench = Bench::new(|seen| {
        Reply::text(json!({"quote": if seen.model == "dear" { seen.input("item") } else { "made up" }}))
    });
    let check = r#"'return item.includes(output.quote) || `"${output.quote}" is not in the source`'"#;
    let fields = format!(
        "for_each: {{over: texts}}, output_schema: {{required: [quote]}}, check: {check}, retry: 1, fallback: ['B:dear']"
    );
    let yaml = single(&fields) + "inputs: {texts: {type: array}}";
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&yaml, json!({"texts": ["all is made up", "the tide"]}));
    let quotes = json!([{"quote": "made up"}, {"quote": "the tide"}]);
    assert_eq!(pluck(&mcp.read_json(&run, "a.output"), "output"), quotes);
    let hard = Vec::from_iter(bench.vendor.take().into_iter().filter(|seen| seen.input("item") == "the tide"));
    assert_eq!(Vec::from_iter(hard.iter().map(|seen| &*seen.model)), ["m", "m", "dear"]);
    assert_has(&hard[1].prompt, "\"made up\" is not in the source");
    assert_eq!(run["totals"]["calls"], 4);

    let again = |yaml: &str| json!({"yaml": yaml, "task": "the task", "reuse_from": id(&run)});
    assert_eq!(mcp.ok("run_workflow", again(&yaml))["totals"]["calls"], 0);
    let stricter = mcp.ok("run_workflow", again(&yaml.replace("item.includes(output.quote)", "false")));
    assert_has(&stricter["failed_error"], "is not in the source");
}

#[test]
fn only_true_passes_a_check() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    for code in ["return 1", "return [true]", "return output.match(/done/)", "throw 1", "return undefined"] {
        let run = mcp.run(&single(&format!("check: '{code}'")));
        assert_eq!(run["failed_code"], "check_failed", "{code}");
        assert!(run["totals"]["cost_usd"].as_f64() > Some(0.0));
    }
    assert_eq!(mcp.run(&single("check: 'return output === `a done` && task === `the task`'"))["status"], "done");
}

#[test]
fn a_check_in_a_sub_workflow_sees_that_workflows_task() {
    let bench = Bench::echo();
    bench.write("workflows/inner.yaml", single("consumes: [], check: 'return task === `own`'"));
    let yaml = "name: o\ninputs: {topic: {}}\nnodes: [{id: w, type: workflow, workflow: inner, with: {task: topic}}]";
    assert_eq!(bench.mcp().run_with(yaml, json!({"topic": "own"}))["status"], "done");
}
