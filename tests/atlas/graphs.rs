//! Branches, joins, routes and loops, end to end.

use crate::support::*;

fn verdict(value: impl Into<Value>) -> Reply {
    Reply::text(json!({"verdict": value.into()}))
}

const ROUTED: &str = "
name: routed
nodes:
  - {id: pick, type: llm, prompt: pick, output_schema: {required: [verdict]}}
  - {id: left, type: llm, prompt: left}
  - {id: right, type: llm, prompt: right}
  - {id: join, type: llm, prompt: join, consumes_optional: [left.output, right.output]}
edges:
  - {from: pick, when: yes, to: left}
  - {from: pick, when: no, to: right}
  - {from: left, to: join}
  - {from: right, to: join}
";

const REVIEW: &str = "
name: review
entry: author
nodes:
  - {id: author, type: llm, prompt: author}
  - {id: reviewer, type: llm, prompt: reviewer, consumes: [author.output], output_schema: {required: [verdict]}}
  - {id: publish, type: llm, prompt: publish, consumes: [author.output]}
edges:
  - {from: author, to: reviewer}
  - {from: reviewer, when: pass, to: publish}
  - {from: reviewer, when: redo, to: author}
guards: {max_iterations: 3}
";

fn reviewer_passing(draft: usize) -> Bench {
    Bench::new(move |seen| match seen.tag.as_str() {
        "author" => Reply::text(format!("draft {}", seen.nth + 1)),
        "reviewer" if seen.nth + 1 == draft => verdict("pass"),
        "reviewer" => Reply::text(json!({"verdict": "redo", "why": format!("objection {}", seen.nth + 1)})),
        _ => seen.done(),
    })
}

#[test]
fn every_input_and_output_reads_back_exactly() {
    let bench = Bench::new(|seen| Reply::text(format!("  {} 完成 \"$(x)\"\r\n", seen.tag)));
    let mut mcp = bench.mcp();
    let run = mcp.run(CHAIN);
    assert_eq!((&run["status"], &run["nodes_done"]), (&json!("done"), &json!(["a", "b", "c"])));
    for seen in bench.vendor.seen() {
        assert_eq!(mcp.read(&run, &format!("{}.input", seen.tag)), seen.prompt);
        assert_eq!(mcp.read(&run, &format!("{}.output", seen.tag)), format!("  {} 完成 \"$(x)\"\r\n", seen.tag));
    }
    assert_has(&bench.vendor.prompts("b")[0], "  a 完成 \"$(x)\"\r\n");
    assert!(!bench.vendor.prompts("b")[0].contains("the task"), "an edge passes no data");
    assert_eq!(run["outputs"].as_object().unwrap().keys().collect::<Vec<_>>(), ["c"]);
    assert_eq!(std::fs::read_to_string(text(&run["outputs"]["c"]["path"])).unwrap(), run["outputs"]["c"]["text"]);
    bench.assert_verified(id(&run));
}

#[test]
fn a_join_runs_once_on_each_route_and_is_told_what_was_skipped() {
    for (value, ran, skipped) in [(json!(" YES "), "left", "right"), (json!("no"), "right", "left")] {
        let bench = Bench::new(move |seen| if seen.tag == "pick" { verdict(value.clone()) } else { seen.done() });
        let run = bench.mcp().run(ROUTED);
        assert_eq!(bench.vendor.tags(), ["pick", ran, "join"]);
        assert_has(&bench.vendor.prompts("join")[0], &format!("{skipped} was skipped"));
        assert_eq!(run["node_details"][skipped]["status"], "skipped");
    }
}

#[test]
fn a_list_takes_each_route() {
    let bench = Bench::new(|seen| if seen.tag == "pick" { verdict(json!(["no", "yes"])) } else { seen.done() });
    bench.mcp().run(ROUTED);
    let joins = bench.vendor.prompts("join");
    assert!(joins.len() == 1 && joins[0].contains("left done") && joins[0].contains("right done"), "{joins:?}");
}

#[test]
fn a_skipped_input_that_is_required_fails_by_name() {
    let bench = Bench::new(|seen| if seen.tag == "pick" { verdict("yes") } else { seen.done() });
    let run = bench.mcp().run(&ROUTED.replace("consumes_optional", "consumes"));
    assert_eq!((&run["failed_code"], &run["failed_node"]), (&json!("missing_input"), &json!("join")));
    assert_has(&run["failed_error"], "`right.output` is missing: right was skipped");
    assert_eq!(bench.vendor.tags(), ["pick", "left"]);
}

#[test]
fn a_fast_branch_does_not_wait_for_a_slow_one_but_the_join_does() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "slow" { seen.done().held_by(&held) } else { seen.done() });
    let yaml = CHAIN.replace("edges: [", "  - {id: slow, type: llm, prompt: slow}\n  - {id: join, type: llm, prompt: join, consumes: [c.output, slow.output]}\nedges: [{from: c, to: join}, {from: slow, to: join}, ");
    let mut mcp = bench.mcp();
    let started = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "wait": false}));
    wait_until("the long branch is done", || bench.events_of(id(&started), "step_finished").len() == 3);
    assert!(bench.vendor.prompts("join").is_empty());
    gate.open();
    assert_eq!(mcp.wait(&started)["nodes_done"], json!(["a", "b", "c", "slow", "join"]));
}

#[test]
fn a_loop_carries_the_last_draft_and_the_review_back() {
    let bench = reviewer_passing(3);
    let mut mcp = bench.mcp();
    let run = mcp.run(REVIEW);
    let drafts = bench.vendor.prompts("author");
    assert!(!drafts[0].contains("draft"));
    assert!(
        drafts[2].contains("draft 2") && drafts[2].contains("objection 2") && !drafts[2].contains("objection 1"),
        "{}",
        drafts[2]
    );
    assert_has(&bench.vendor.prompts("publish")[0], "draft 3");
    assert_has(&bench.vendor.prompts("reviewer")[0], r#""pass", "redo""#);
    let first = mcp.ok("read_artifact", json!({"run_id": run["run_id"], "name": "author.output", "step": 1}));
    assert_eq!((&first["text"], &first["step"]), (&json!("draft 1"), &json!("author@1")));
    assert_eq!(mcp.read(&run, "author.output"), "draft 3");
}

#[test]
fn feedback_can_be_turned_off() {
    let bench = reviewer_passing(2);
    bench.mcp().run(&REVIEW.replace("redo, to: author", "redo, to: author, feedback: false"));
    let drafts = bench.vendor.prompts("author");
    assert_eq!(drafts, [drafts[0].clone(), drafts[0].clone()]);
}

#[test]
fn a_loop_that_runs_out_fails_unless_it_has_an_exhausted_edge() {
    let bench = reviewer_passing(usize::MAX);
    let mut mcp = bench.mcp();
    let run = mcp.run(REVIEW);
    assert_eq!((&run["failed_code"], &run["failed_node"]), (&json!("max_iterations"), &json!("author")));
    assert_eq!(bench.vendor.take().len(), 6);
    let run = mcp.run(&REVIEW.replace("guards:", "  - {from: reviewer, when: __exhausted__, to: publish}\nguards:"));
    assert_eq!((&run["outputs"]["publish"]["text"], bench.vendor.tags().len()), (&json!("publish done"), 7));
}

#[test]
fn on_error_continues_or_branches() {
    let bench = Bench::new(|seen| if seen.tag == "a" { Reply::error(500, "down") } else { seen.done() });
    let mut mcp = bench.mcp();
    let going_on =
        CHAIN.replace("prompt: a", "prompt: a, on_error: continue").replace("consumes: [a.", "consumes_optional: [a.");
    let run = mcp.run(&going_on);
    assert_eq!((&run["status"], &run["node_details"]["a"]["error_class"]), (&json!("done"), &json!("unavailable")));
    assert_has(&bench.vendor.take()[3].prompt, "a failed");
    assert_has(&run["warnings"], "a@1: it failed");

    let rescue = "  - {id: rescue, type: llm, prompt: rescue, consumes: [a.error]}\nedges: [{from: a, when: __failed__, to: rescue}, ";
    let run = mcp.run(&CHAIN.replace("prompt: a", "prompt: a, on_error: branch").replace("edges: [", rescue));
    assert_eq!(bench.vendor.tags(), ["a", "a", "a", "rescue"]);
    let error: Value = serde_json::from_str(&mcp.read(&run, "a.error")).unwrap();
    assert_eq!(error["attempts"], json!([{"model": "A:m", "error_type": "unavailable", "reason": "HTTP 500: down"}]));
    assert_has(&bench.vendor.prompts("rescue")[0], "HTTP 500: down");
}

#[test]
fn a_fatal_failure_keeps_calls_in_flight_and_starts_nothing_new() {
    let (slow, doomed) = (Gate::default(), Gate::default());
    let gates = (slow.clone(), doomed.clone());
    let bench =
        Bench::new(
            move |seen| if seen.tag == "a" { seen.done().held_by(&gates.0) } else { Reply::text("").held_by(&gates.1) },
        );
    let mut mcp = bench.mcp();
    let yaml = CHAIN.replace("edges:", "  - {id: bad, type: llm, prompt: bad}\nedges:");
    let started = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "wait": false}));
    bench.vendor.wait_for("a");
    doomed.open();
    wait_until("the failure is recorded", || !bench.events_of(id(&started), "step_finished").is_empty());
    slow.open();
    let run = mcp.wait(&started);
    assert_eq!((&run["failed_node"], &run["nodes_done"]), (&json!("bad"), &json!(["a"])));
    assert_eq!((mcp.read(&run, "a.output").as_str(), bench.vendor.tags().len()), ("a done", 2));
}

#[test]
fn calls_in_flight_stay_within_the_run_and_provider_limits() {
    let bench = Bench::new(|seen| seen.done().after_ms(100));
    let nodes: String = (0..9).map(|index| format!("  - {{id: n{index}, type: llm, prompt: n{index}}}\n")).collect();
    let peak = |guards: &str| {
        let run = bench.mcp().run(&format!("name: wide\nnodes:\n{nodes}{guards}"));
        let mut open = 0;
        let levels = bench.events(id(&run)).into_iter().map(|event| {
            open += i32::from(event["type"] == "call_started") - i32::from(event["type"] == "call_finished");
            open
        });
        assert_eq!(run["totals"]["calls"], 9);
        levels.max().unwrap()
    };
    assert_eq!(peak("guards: {max_parallelism: 3}"), 3);
    bench.configure(
        "providers.json",
        json!({"providers": [{"id": "A", "models": ["*"], "openaiBaseUrl": bench.vendor.url, "maxConcurrency": 2}]}),
    );
    assert_eq!(peak(""), 2);
}

#[test]
fn the_run_timeout_drops_the_call_and_accounts_for_it() {
    let bench = Bench::new(|_| Reply::never());
    let run = bench.mcp().run(&format!("{CHAIN}guards: {{timeout_s: 1}}"));
    assert_eq!((&run["failed_code"], &run["failed_node"]), (&json!("run_timeout"), &json!("a")));
    assert_eq!(run["totals"]["actual_cost_unknown_count"], 1);
}

#[test]
fn the_summary_of_a_large_run_stays_small_and_says_what_it_left_out() {
    let bench = Bench::new(|seen| if seen.tag == "n299" { Reply::text("") } else { Reply::text("长".repeat(5000)) });
    let nodes: String = (0..300)
        .map(|index| format!("  - {{id: n{index}, type: llm, prompt: n{index}, on_error: continue}}\n"))
        .collect();
    let run = bench.mcp().run(&format!("name: large\nnodes:\n{nodes}"));
    assert!(run.to_string().len() < 64_000, "{} bytes", run.to_string().len());
    assert_eq!(
        (&run["outputs"]["n0"]["complete"], &run["node_details"]["n299"]["status"]),
        (&json!(false), &json!("soft_failed"))
    );
    assert_has(&run["omitted"], "of 300 node_details");
    assert_has(&run["omitted"], "279 of 299 outputs");
}

#[test]
fn the_built_in_examples_run() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "Review" => Reply::text(r#"{"issues": ["thin"], "verdict": "revise"}"#),
        "Judge" => Reply::text(r#"{"reasons": [], "winner": "neither"}"#),
        _ => seen.done(),
    });
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let calls = [
        ("approval-pipeline", 4),
        ("branch-review", 0),
        ("code-change", 0),
        ("debate", 5),
        ("extract-fields", 0),
        ("label-table", 0),
        ("map-reduce", 3),
        ("parallel-synthesis", 4),
        ("pros-and-cons", 3),
        ("review-loop", 7),
        ("review-report", 0),
    ];
    assert_eq!(
        pluck(&mcp.ok("list_workflows", json!({}))["workflows"], "id"),
        json!(calls.map(|(example, _)| example))
    );
    // The code change runs in `real_agents.rs`, the review in `branches.rs`, the script in `scripts.rs`, and those that read files in `jobs.rs`.
    for (example, calls) in calls.into_iter().filter(|(_, calls)| *calls > 0) {
        assert_eq!(mcp.ok("validate_workflow", json!({"workflow_id": example}))["problems"], json!([]));
        let inputs = if example == "map-reduce" { json!({"docs": ["one", "two"]}) } else { json!({}) };
        let run = mcp.ok("run_workflow", json!({"workflow_id": example, "task": "t", "inputs": inputs}));
        run["gates"].as_array().unwrap().iter().for_each(|gate| page.accepts(gate, "approve", ""));
        let run = mcp.wait(&run);
        assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(calls)), "{example}");
    }
}

#[test]
fn an_exhausted_edge_that_cannot_fire_names_the_node_to_move_it_to() {
    let yaml = "
name: loop
entry: review
nodes:
  - {id: review, type: llm, prompt: r, output_schema: {required: [verdict]}}
  - {id: fix, type: llm, prompt: f}
edges:
  - {from: review, when: redo, to: fix}
  - {from: fix, to: review}
  - {from: review, when: ok, to: END}
  - {from: review, when: __exhausted__, to: END}
guards: {max_iterations: 3}";
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    assert_eq!(
        pluck(&mcp.ok("validate_workflow", json!({"yaml": yaml}))["problems"], "hint"),
        json!(["Start it from: fix."])
    );
    let moved = yaml.replace("review, when: __exhausted__", "fix, when: __exhausted__");
    assert_eq!(mcp.ok("validate_workflow", json!({"yaml": moved}))["problems"], json!([]));
}

#[test]
fn a_node_may_consume_nothing() {
    let bench = Bench::echo();
    assert_eq!(bench.mcp().ok("run_workflow", json!({"yaml": single("consumes: []")}))["status"], "done");
    assert_eq!(bench.vendor.prompts("a"), ["a"]);
}

#[test]
fn a_run_whose_time_runs_out_during_its_summary_is_done() {
    let bench = Bench::new(|seen| if seen.tag == "a" { seen.done() } else { Reply::never() });
    let run = bench.mcp().run(&(single("") + "summary: {model: 'A:m'}\nguards: {timeout_s: 3}"));
    assert_eq!((text(&run["status"]), text(&run["outputs"]["a"]["text"])), ("done", "a done"));
    assert!(!run["finale"]["llm_summary_error"].is_null());
}
