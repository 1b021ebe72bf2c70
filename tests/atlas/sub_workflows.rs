//! Workflows that run workflows.

use crate::support::*;

const CHILD: &str = "
name: child
inputs: {text: {type: string}, tone: {default: plain}}
nodes:
  - {id: x, type: llm, prompt: x, consumes: [text, tone]}
  - {id: y, type: llm, prompt: y, consumes: [task, x.output]}
edges: [{from: x, to: y}]
";

fn parent(fields: &str) -> String {
    format!(
        "{}  - {{id: sub, type: workflow, workflow: child, {fields}}}\n  - {{id: z, type: llm, prompt: z, consumes_optional: ['sub.output#/y']}}\nedges: [{{from: a, to: sub}}, {{from: sub, to: z}}]\n",
        single("")
    )
}

const WITH: &str = "with: {text: a.output}";

#[test]
fn a_child_runs_in_its_parents_ledger_and_an_edit_to_it_reruns_only_what_depends_on_it() {
    let bench = Bench::new(|seen| Reply::text(format!("{} done", seen.prompt.lines().next().unwrap())));
    bench.write("workflows/child.yaml", CHILD);
    let mut mcp = bench.mcp();
    let run = mcp.run(&parent(WITH));
    assert_eq!(
        (&run["nodes_done"], mcp.read_json(&run, "sub.output")),
        (&json!(["a", "sub/x", "sub/y", "sub", "z"]), json!({"y": "y done"}))
    );
    let seen = bench.vendor.take();
    assert_eq!([seen[1].input("text"), seen[1].input("tone"), seen[2].input("task")], ["a done", "plain", "the task"]);
    assert_eq!(mcp.read(&run, "sub/x.output"), "x done");

    bench.write("workflows/child.yaml", CHILD.replace("prompt: y", "prompt: y2"));
    let preview = mcp.ok("dry_run_workflow", json!({"reuse_from": id(&run)}));
    assert_eq!(
        pluck(&pluck(&preview["nodes"], "reuse"), "status"),
        json!(["kept", "will_run", "kept", "will_run", "may_run"])
    );
    assert_ne!(preview["execution_sha256"], run["execution_sha256"]);
    let edited =
        mcp.ok("run_workflow", json!({"reuse_from": id(&run), "node_overrides": {"sub/y": {"model": "B:other"}}}));
    assert_eq!(
        (bench.vendor.tags(), bench.vendor.models()),
        (vec!["y2".into(), "z".into()], vec!["other".into(), "m".into()])
    );
    assert_eq!(edited["node_details"]["sub/x"]["cost_usd"], 0.0);
    bench.assert_verified(id(&edited));
}

#[test]
fn a_crash_at_any_event_resumes_from_the_snapshot_and_repeats_nothing() {
    let bench = Bench::echo();
    bench.write("workflows/child.yaml", CHILD);
    let run = bench.mcp().run_with(
        &(parent("for_each: {over: list}, with: {text: item}").replace("#/y", "") + "inputs: {list: {}}\nsummary: {}"),
        json!({"list": ["p", "q"]}),
    );
    std::fs::remove_file(bench.path("workflows/child.yaml")).unwrap();
    let (run_id, calls) = (id(&run), bench.vendor.take().len());
    let (events, whole) = (bench.events(run_id), std::fs::read(bench.ledger(run_id)).unwrap());
    for count in 1..events.len() {
        std::fs::write(bench.ledger(run_id), &whole).unwrap();
        bench.cut_ledger(run_id, count);
        let answered = bench.events_of(run_id, "call_finished").len();
        let resumed = bench.cli_json(&["resume", run_id]);
        assert_eq!(
            (&resumed["outputs"], answered + bench.vendor.take().len()),
            (&run["outputs"], calls),
            "after {}",
            events[count - 1]
        );
        bench.assert_verified(run_id);
    }
}

#[test]
fn recursion_and_inputs_that_do_not_fit_are_refused_before_anything_runs() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let codes = |mcp: &mut Mcp, fields: &str| {
        pluck(&mcp.err("run_workflow", json!({"yaml": parent(fields), "task": "t"}))["problems"], "code")
    };
    assert_eq!(codes(&mut mcp, WITH), json!(["workflow_not_found"]));
    bench.write("workflows/child.yaml", CHILD);
    assert_eq!(codes(&mut mcp, "with: {txet: a.output}"), json!(["missing_input", "invalid_input"]));
    assert_eq!(codes(&mut mcp, &format!("{WITH}, for_each: {{over: list}}")), json!(["invalid_input"]));
    assert_has(
        &mcp.err("save_workflow", json!({"workflow_id": "child", "yaml": parent("")}))["error"],
        "would run itself",
    );
    bench.write("workflows/child.yaml", parent("").replace("child", "other"));
    bench.write("workflows/other.yaml", parent(""));
    assert_eq!(codes(&mut mcp, ""), json!(["recursive_workflow"]));
    bench.assert_nothing_started();

    bench.write("workflows/child.yaml", CHILD.replace("{type: string}", "{type: array}"));
    assert_eq!(mcp.run(&parent(WITH))["failed_code"], "invalid_input");
}

#[test]
fn a_child_needs_a_task_only_if_it_uses_one_and_is_warned_of_returning_only_a_verdict() {
    let bench = Bench::new(|seen| Reply::text(json!({"verdict": "pass", "by": seen.tag})));
    let child = |more: &str| {
        format!(
            "name: c\nentry: w\nguards: {{max_iterations: 2}}\nnodes:\n  - {{id: w, type: llm, prompt: w, consumes: [item]}}\n  - {{id: r, type: llm, prompt: r, consumes: [w.output], output_schema: {{required: [verdict]}}}}\nedges: [{{from: w, to: r}}, {{from: r, when: redo, to: w}}, {{from: r, when: pass, to: END}}, {more}]"
        )
    };
    let arguments = json!({"yaml": "{name: p, inputs: {list: {}}, nodes: [{id: each, type: workflow, workflow: child, for_each: {over: list}}]}", "inputs": {"list": [1]}});
    let mut mcp = bench.mcp();
    bench.write("workflows/child.yaml", child(""));
    assert_has(&mcp.ok("dry_run_workflow", arguments.clone())["warnings"], "the verdict and not the work");
    bench.write("workflows/child.yaml", child("{from: w, to: END}"));
    let run = mcp.ok("run_workflow", arguments.clone());
    assert_has(&mcp.read_json(&run, "each.output")[0]["output"]["w"], "by");
    bench.write("workflows/child.yaml", child("").replace("[w.output]", "[task]"));
    assert_has(&mcp.err("run_workflow", arguments)["error"], "consumed by: each/r");
}

#[test]
fn a_childs_failure_is_its_nodes_and_its_guards_hold_for_it_alone() {
    let bench = Bench::new(|seen| if seen.tag == "x" && seen.model == "slow" { Reply::never() } else { seen.done() });
    let mut mcp = bench.mcp();
    let mut run = |child: String, fields: &str| {
        bench.write("workflows/child.yaml", child);
        mcp.run(&parent(&format!("{WITH}, {fields}")))
    };
    let slow = CHILD.replace("prompt: x", "prompt: x, model: 'A:slow'") + "guards: {timeout_s: 0.3}";
    let stopped = run(slow.clone(), "");
    assert_eq!((&stopped["failed_code"], &stopped["failed_node"]), (&json!("run_timeout"), &json!("sub/x")));
    let caught = run(slow, "on_error: continue");
    assert_eq!(
        (&caught["status"], &caught["node_details"]["sub"]["error_class"]),
        (&json!("done"), &json!("run_timeout"))
    );

    let capped = run(CHILD.to_owned() + "guards: {max_cost_usd: 0.001}", "on_error: continue");
    assert_eq!((&capped["failed_code"], &capped["totals"]["calls"]), (&json!("budget_exceeded"), &json!(1)));
    assert_has(&capped["failed_error"], "the workflow that sub@1 runs");
    assert_has(&capped["next"], "Raise guards.max_cost_usd of the workflow that sub@1 runs");
}

#[test]
fn each_item_has_its_own_gate_and_one_answer_decides_only_that_one() {
    let slow = Gate::default();
    let held = slow.clone();
    let bench = Bench::new(move |seen| if seen.tag == "a" { seen.done().held_by(&held) } else { seen.done() });
    bench.write("workflows/gated.yaml", "name: gated\nnodes:\n  - {id: ok, type: human, prompt: OK?, consumes: [item]}\n  - {id: go, type: llm, prompt: go, consumes: [item]}\nedges: [{from: ok, to: go}]");
    let yaml = |allowed| {
        single("")
            + &format!(
                "  - {{id: each, type: workflow, workflow: gated, for_each: {{over: list, max_failures: {allowed}}}, on_error: continue}}\ninputs: {{list: {{}}}}"
            )
    };
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let open_gates = |count: usize| {
        wait_until("the gates are open", || page.gates().len() == count);
        let mut gates = page.gates();
        gates.sort_by_key(|gate| gate["step"].to_string());
        gates
    };
    let run = mcp.run_with(&yaml(1), json!({"list": ["p", "q", "r"]}));
    let gates = open_gates(3);
    let unnamed = json!({"evidence_sha256": gates[0]["evidence_sha256"], "decision": "approve"});
    assert_eq!(page.request(&format!("runs/{}/approve", id(&run)), Some(&unnamed)).status, 400);
    assert_has(&page.dossier(&gates[1])["materials"][0]["html"], "q");
    page.accepts(&gates[1], "approve", "");
    bench.vendor.wait_for("go");
    assert_eq!(pluck(&json!(open_gates(2)), "step"), json!(["each@1[0]/ok@1", "each@1[2]/ok@1"]));
    slow.open();
    assert_eq!(mcp.wait(&run)["status"], "paused");
    page.accepts(&gates[0], "reject", "not this one");
    page.accepts(&gates[2], "approve", "");
    let done = mcp.wait(&run);
    let output = mcp.read_json(&done, "each.output");
    assert_eq!(pluck(&output, "output"), json!([null, {"go": "go done"}, {"go": "go done"}]));
    assert_has(&output[0]["error"], "not this one");

    // Once the node has failed, its other gates ask about nothing.
    let run = mcp.run_with(&yaml(0), json!({"list": ["p", "q"]}));
    page.accepts(&open_gates(2)[0], "reject", "no");
    wait_until("the run is done", || mcp.wait(&run)["status"] == "done");
    assert_eq!(page.gates(), Vec::<Value>::new());
    bench.assert_verified(id(&run));
}

#[test]
fn a_list_may_go_over_the_item_of_an_outer_list() {
    let bench = Bench::new(|seen| Reply::text(seen.input("item").trim()));
    bench.write("workflows/leaf.yaml", single("consumes: [item]"));
    for inner in ["type: llm, prompt: a", "type: workflow, workflow: leaf"] {
        bench.write(
            "workflows/inner.yaml",
            format!("name: i\nnodes: [{{id: parts, {inner}, for_each: {{over: item}}}}]"),
        );
        let yaml = "name: o\ninputs: {lists: {}}\nnodes: [{id: each, type: workflow, workflow: inner, for_each: {over: lists}}]";
        assert_eq!(bench.mcp().run_with(yaml, json!({"lists": [["p", "q"], ["r"]]}))["status"], "done");
        let mut shown = Vec::from_iter(bench.vendor.take().iter().map(|seen| seen.input("item").trim().to_owned()));
        shown.sort();
        assert_eq!(shown, ["p", "q", "r"], "{inner}");
    }
}
