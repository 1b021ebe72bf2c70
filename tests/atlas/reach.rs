//! Reuse notices a change in anything that a step could read, and not only in its inputs.

use crate::support::*;
use crate::tools::{add_knowledge, using};

fn reason(preview: &Value, node: usize) -> &Value {
    &preview["nodes"][node]["reuse"]["reason"]
}

#[test]
fn a_step_that_reads_an_output_through_a_tool_runs_again_when_that_changes() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "b" => using(seen, &[("read_artifact", json!({"name": "a.output"}))]),
        _ => seen.done(),
    });
    let yaml = "{name: w, nodes: [{id: a, type: llm, prompt: first}, {id: b, type: llm, prompt: b, tools: [read_artifact]}], edges: [{from: a, to: b}]}";
    let mut mcp = bench.mcp();
    let first = mcp.run(yaml);
    bench.vendor.take();
    mcp.ok("run_workflow", json!({"reuse_from": id(&first)}));
    assert!(bench.vendor.take().is_empty());

    let edited = mcp.ok("run_workflow", json!({"reuse_from": id(&first), "yaml": yaml.replace("first", "second")}));
    assert_has(&edited["outputs"]["b"]["text"], "second done");
}

#[test]
fn a_step_with_a_knowledge_tool_runs_again_when_a_source_is_added() {
    let bench = Bench::new(|seen| using(seen, &[("kb_search", json!({"query": "tide"}))]));
    add_knowledge(&bench);
    let mut mcp = bench.mcp();
    let again = json!({"reuse_from": id(&mcp.run(&single("tools: [kb_search]")))});
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused_count"], 1);

    bench.mcp_with("knowledge").ok("kb_add_source", json!({"text": "The neap tide peaks at 2.1 metres."}));
    assert_has(reason(&mcp.ok("dry_run_workflow", again.clone()), 0), "what it can read changed (the knowledge base)");
    assert_has(&mcp.ok("run_workflow", again)["outputs"]["a"]["text"], "2.1 metres");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs bubblewrap"]
fn a_command_that_reads_git_history_runs_again_when_a_branch_moves() {
    let bench = crate::commands::allowing("required");
    bench.write("project/a.txt", "one\n");
    let git = |script: &str| {
        let script = format!("cd project; g() {{ git -c user.name=t -c user.email=t@example.com \"$@\"; }}; {script}");
        assert!(bench.program("sh").args(["-ec", &script]).status().unwrap().success());
    };
    git("g init -qb main; g add .; g commit -qm one; g switch -qc work; echo two > a.txt; g commit -qam two");
    let mut mcp = bench.mcp();
    let first = mcp.run(&crate::commands::command(json!(["git", "diff", "main...HEAD"]), "workdir: project"));
    assert_has(mcp.read_json(&first, "run.output"), "+two");
    let again = json!({"reuse_from": id(&first)});
    git("g status; g gc -q");
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused_count"], 1);

    git("g update-ref ORIG_HEAD main");
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused_count"], 0);

    git("g update-ref -d ORIG_HEAD; g branch -f main HEAD");
    assert_has(reason(&mcp.ok("dry_run_workflow", again.clone()), 0), "the git history");
    let second = mcp.ok("run_workflow", again);
    assert_eq!(mcp.read_json(&second, "run.output")["stdout"], "");
}

#[test]
fn in_a_sub_workflow_a_tool_reads_what_that_was_given_and_a_new_item_costs_only_itself() {
    let bench = Bench::new(|seen| {
        using(seen, &["task", "item", "style", "xs"].map(|name| ("read_artifact", json!({"name": name}))))
    });
    bench.write(
        "workflows/inner.yaml",
        single("tools: [read_artifact], consumes: [item]") + "inputs: {style: {type: string}}",
    );
    let yaml = "
name: w
inputs: {xs: {type: array}, style: {type: string}}
nodes: [{id: each, type: workflow, workflow: inner, for_each: {over: xs}, with: {style: style}}]";
    let mut mcp = bench.mcp();
    let first = mcp
        .ok("run_workflow", json!({"yaml": yaml, "task": "hello", "inputs": {"xs": ["one", "two"], "style": "plain"}}));
    let results = bench.vendor.take().pop().unwrap().tool_results();
    for (result, words) in results.iter().zip(["hello", "total_chars\":3", "plain", "you cannot read"]) {
        assert_has(result, words);
    }
    mcp.ok("run_workflow", json!({"reuse_from": id(&first), "inputs": {"xs": ["one", "two", "six"]}}));
    assert_eq!(bench.vendor.take().len(), 5);
    let restyled = mcp.ok("dry_run_workflow", json!({"reuse_from": id(&first), "inputs": {"style": "ornate"}}));
    assert_has(reason(&restyled, 1), "what it can read changed (style)");
}

#[test]
fn a_dry_run_says_that_a_vendor_may_get_an_attachment_through_a_tool() {
    let bench = Bench::echo();
    let attachments = json!([{"name": "notes", "text": "private"}]);
    let preview = bench.mcp().ok(
        "dry_run_workflow",
        json!({"yaml": single("tools: [read_artifact]"), "task": "t", "attachments": attachments}),
    );
    assert_has(&preview["attachment_details"][0]["sent_to"], "A (");
    assert!(!preview["warnings"].to_string().contains("no model will see it"));
}
