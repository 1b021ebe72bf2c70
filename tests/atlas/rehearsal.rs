//! Running a graph on made-up answers.

use crate::support::*;

/// Each path as `when: steps = ending`.
fn paths(preview: &Value) -> Vec<String> {
    let line = |path: &Value| {
        let steps: Vec<String> = path["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| text(step).replace(|c: char| c == '@' || c.is_ascii_digit(), ""))
            .collect();
        format!("{}: {} = {}", text(&path["when"]), steps.join(" "), path["failed_code"].as_str().unwrap_or("done"))
    };
    preview["rehearsal"]["paths"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn every_route_answer_and_failure_is_played_with_no_key_process_or_run() {
    let bench = Bench::echo();
    bench.write("config/.env", "");
    let preview = bench.cli_json(&["run", "code-change", "t", "--rehearse"]);
    let expected = [
        "all goes well: before code tests review approve = done",
        "tests gives fail: before code tests code tests review approve = done",
        "tests always gives fail: before code tests code tests code tests code = max_iterations",
        "review answers revise: before code tests review code tests review approve = done",
        "review always answers revise: before code tests review code tests review code tests review approve = done",
        "approve is rejected: before code tests review approve = human_rejected",
        "approve gets a request for changes: before code tests review approve code tests review approve = done",
        "before fails: before = command_failed",
        "code fails: before code = unavailable",
        "tests fails: before code tests = command_failed",
        "review fails: before code tests review = unavailable",
    ];
    assert_eq!(paths(&preview), expected);
    assert_eq!((&preview["rehearsal"]["complete"], &preview["rehearsal"]["never_ran"]), (&json!(true), &json!([])));
    assert_has(bench.cli(&["run", "code-change", "t", "--rehearse"]).stdout, "FAILS at code with max_iterations");
    bench.assert_nothing_started();
}

#[test]
fn it_finds_the_branch_on_which_an_input_is_missing_and_the_node_that_cannot_run() {
    let yaml = "
name: faulty
nodes:
  - {id: sort, type: llm, prompt: p, output_schema: {required: [verdict, list], properties: {list: {type: array}, verdict: {type: array, items: {enum: [x, y]}}}}}
  - {id: x, type: llm, prompt: p, for_each: {over: 'sort.output#/list', max_failures: 1}}
  - {id: y, type: workflow, workflow: pros-and-cons, on_error: continue}
  - {id: z, type: llm, prompt: p}
  - {id: join, type: llm, prompt: p, consumes: [x.output]}
edges:
  - {from: sort, when: x, to: x}
  - {from: sort, when: y, to: y}
  - {from: sort, when: z, to: z}
  - {from: x, to: join}
  - {from: y, to: join}
";
    let preview = Bench::echo().mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "rehearse": true}));
    let paths = paths(&preview);
    for expected in [
        "all goes well: sort x join = done",
        "sort answers y: sort y/upside y/downside y/advice y join = missing_input",
        "sort answers with every value: sort y/upside y/downside y/advice y x join = done",
        "x has an item fail: sort x join = done",
        "x has too many items fail: sort x = unavailable",
        "sort answers y, y/upside fails: sort y/upside y join = missing_input",
    ] {
        assert!(paths.iter().any(|path| path == expected), "{expected} is not in {paths:#?}");
    }
    assert_eq!(preview["rehearsal"]["never_ran"], json!(["z"]));
    assert_has(&preview["rehearsal"]["notes"], "the edge `z`");
}

#[test]
fn a_large_graph_stops_at_the_bound_and_says_so() {
    let nodes: String = (0..150).map(|index| format!("  - {{id: n{index}, type: llm, prompt: p}}\n")).collect();
    let preview = Bench::echo()
        .mcp()
        .ok("dry_run_workflow", json!({"yaml": format!("name: wide\nnodes:\n{nodes}"), "task": "t", "rehearse": true}));
    assert_eq!((paths(&preview).len(), &preview["rehearsal"]["complete"]), (100, &json!(false)));
}

#[test]
fn items_that_are_not_rehearsed_still_have_an_entry() {
    let yaml = single("for_each: {over: list}")
        + "  - {id: b, type: llm, prompt: b, consumes: ['a.output#/4/output']}\nedges: [{from: a, to: b}]\ninputs: {list: {type: array}}";
    let preview = Bench::echo().mcp().ok(
        "dry_run_workflow",
        json!({"yaml": yaml, "task": "t", "inputs": {"list": [0, 1, 2, 3, 4]}, "rehearse": true}),
    );
    assert_eq!(paths(&preview)[0], "all goes well: a b = done");
}

#[test]
fn a_route_on_a_number_plays_its_loop_and_a_commands_output_can_be_a_list() {
    let counts = "name: n
entry: a
nodes: [{id: a, type: llm, prompt: a, output_schema: {required: [verdict], properties: {verdict: {type: integer}}}}]
edges: [{from: a, when: 1, to: a}, {from: a, when: 2, to: END}]
guards: {max_iterations: 3}";
    let lists = "name: l
nodes:
  - {id: list, type: command, run: [ls]}
  - {id: each, type: llm, prompt: each, for_each: {over: 'list.output#/stdout'}}
edges: [{from: list, to: each}]";
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let mut rehearse =
        |yaml| mcp.ok("dry_run_workflow", json!({"yaml": yaml, "task": "t", "rehearse": true}))["rehearsal"].take();
    assert_has(rehearse(counts), "a@3");
    let rehearsal = rehearse(lists);
    assert_eq!((&rehearsal["paths"][0]["status"], &rehearsal["never_ran"]), (&json!("done"), &json!([])));
}
