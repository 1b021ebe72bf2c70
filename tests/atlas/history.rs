//! Naming, listing, following and comparing runs.

#[cfg(unix)]
use crate::agents::{GATED_CODER, with_agent};
use crate::support::*;

const READER: &str = "
name: reader
nodes:
  - {id: read, type: llm, prompt: read, output_schema: {type: object}, for_each: {over: docs, max_failures: 1}}
  - {id: same, type: script, code: return 1}
";

fn reading() -> Bench {
    let bench = Bench::new(|seen| match &*seen.prompt {
        prompt if prompt.contains("broken") => Reply::error(400, "no"),
        prompt => Reply::text(
            json!({"kind": "bill", "net": if prompt.contains("again") && prompt.contains("b.txt") { 2 } else { 1 }}),
        ),
    });
    bench.write("w.yaml", READER);
    for name in ["b", "c"] {
        bench.write(&format!("inbox/{name}.txt"), name);
    }
    bench
}

#[test]
fn a_run_is_named_by_its_end_and_found_by_its_task_folder_workflow_or_age() {
    let bench = reading();
    assert_eq!(bench.cli_json(&["show", "last"])["code"], "run_not_found");
    let first = bench.cli_json(&["run", "w.yaml", "Sort the Bills", "--attach", "docs=inbox"]);
    let second = bench.mcp().run(CHAIN);
    assert_eq!(bench.cli_json(&["show", "last"])["run_id"], second["run_id"]);
    let end = &id(&first)[16..];
    assert_has(
        bench.cli(&["show", end]).stdout,
        &format!("Task: Sort the Bills\nFolder: {}", bench.path("inbox").display()),
    );
    assert_eq!(bench.cli_json(&["run", "--reuse-from", end, "--dry-run"])["fork"]["source_run"], first["run_id"]);
    for filter in [["--text", "bills"], ["--text", "INBOX"], ["--workflow", "reader"]] {
        assert_eq!(pluck(&bench.cli_json(&["runs", filter[0], filter[1]])["runs"], "run_id"), json!([id(&first)]));
    }
    assert_eq!(pluck(&bench.cli_json(&["runs", "--since", "1h"])["runs"], "graph"), json!(["chain", "reader"]));
    assert_eq!(bench.cli_json(&["runs", "--since", "2999-01-01"])["runs"], json!([]));

    copy_folder(&bench.path(&format!("runs/{}", id(&first))), &bench.path(&format!("runs/copy-{end}")));
    assert_has(&bench.cli_json(&["cancel", end])["error"], "several runs");
}

#[test]
fn a_diff_pairs_items_by_path_and_shows_prompts_fields_and_cost() {
    let bench = reading();
    let first = bench.cli_json(&["run", "w.yaml", "task", "--attach", "docs=inbox"]);
    bench.write("inbox/a.txt", "broken");
    let second = bench.cli(&["run", "w.yaml", "task", "--attach", "docs=inbox", "--set", "read.prompt=read again"]);
    assert_has(&second.stderr, "Warning: read@1[0] (a.txt): it failed with bad_request");
    assert_has(&second.stderr, "✓ read@1[1] (b.txt)");

    let compared = bench.mcp().ok("compare_runs", json!({"run_a": id(&first), "run_b": "last"}));
    let node = &compared["nodes"][0];
    assert_eq!(node["settings"], json!([{"field": "prompt", "a": "read", "b": "read again"}]));
    let expected = json!([
        {"item": "a.txt", "field": "", "b": "(failed with bad_request)"},
        {"item": "b.txt", "field": "net", "a": "1", "b": "2"},
    ]);
    assert_eq!(
        [&node["output"], &node["items_changed"], &compared["unchanged_nodes"]],
        [&expected, &json!(2), &json!(["same"])]
    );
    let shown = bench.cli(&["diff", id(&first)]).stdout;
    assert!(
        shown.contains("2 of 3 items differ") && shown.contains("  b.txt: net: 1 -> 2\n") && shown.contains("Cost: "),
        "{shown}"
    );
    assert_eq!(bench.cli_json(&["diff", "last", "last"])["nodes"], json!([]));
}

#[test]
#[cfg(unix)]
fn another_process_follows_an_agents_tool_calls_and_is_not_told_to_apply_twice() {
    let edit = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Edit", "input": {"file_path": "a.txt"}}]}});
    let bench = with_agent("");
    let release = bench.path("release");
    bench.agent_does(&format!(
        "echo '{edit}'; until test -e {}; do sleep 0.05; done; echo two > a.txt; say",
        release.display()
    ));
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.ok("run_workflow", json!({"yaml": GATED_CODER, "task": "task", "wait": false}));
    let following = bench.spawn(&["logs", "-f", id(&run)]);
    wait_until("the edit is in the log", || bench.cli(&["logs"]).stdout.contains("code@1 Edit a.txt"));
    bench.write("release", "");
    page.accepts(&mcp.wait(&run)["gates"][0], "approve", "");
    let log = following.finish().stdout;
    let places = ["Edit a.txt", "needs a person", "decided: approve", "is done, and cost"].map(|words| log.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{log}");

    assert_has(bench.cli(&["show", "last"]).stdout, "Next: atlas apply");
    bench.cli(&["apply", "last"]);
    let shown = bench.cli(&["show", "last"]).stdout;
    assert!(shown.contains("Applied: code, in ") && !shown.contains("atlas apply"), "{shown}");
    assert!(!text(&mcp.wait(&run)["next"]).contains("atlas_apply_patch"));
}

#[test]
fn guards_can_be_set_for_one_run_and_bound_its_sub_workflows() {
    let bench = Bench::new(|seen| Reply::text(json!({"verdict": if seen.nth < 3 { "again" } else { "done" }})));
    let looping = single("output_schema: {required: [verdict]}")
        + "entry: a\nedges: [{from: a, when: again, to: a}, {from: a, when: done, to: END}]\nguards: {max_iterations: 9}";
    bench.write("workflows/inner.yaml", looping);
    bench.write(
        "w.yaml",
        "name: outer\nnodes: [{id: sub, type: workflow, workflow: inner}]\nguards: {max_iterations: 2}",
    );
    assert_eq!(bench.cli_json(&["run", "w.yaml", "task"])["failed_code"], "max_iterations");
    let run = bench.cli_json(&["run", "--reuse", "--set", "guards.max_iterations=4", "--set", "guards.max_cost_usd=3"]);
    assert_eq!(
        [&run["status"], &run["totals"]["calls"], &run["totals"]["max_cost_usd"]],
        [&json!("done"), &json!(2), &json!(3.0)]
    );
    assert_has(
        bench.cli(&["run", "--reuse", "--set", "guards.max_iteration=4"]).stderr,
        "Did you mean `max_iterations`?",
    );
}
