//! Taking up a failed run in place, and every interrupted one at once.

use crate::support::*;
use crate::tools::{add_knowledge, using, with_server};
use crate::weather::{items, list};

/// A vendor whose account is empty for the requests that `is_refused` picks, until the gate opens.
fn short_of_credit(is_refused: fn(&Seen) -> bool, reply: fn(&Seen) -> Reply) -> (Bench, Gate) {
    let topped_up = Gate::default();
    let gate = topped_up.clone();
    let script =
        move |seen: &Seen| if is_refused(seen) && !gate.is_open() { Reply::error(402, "Pay") } else { reply(seen) };
    (Bench::new(script), topped_up)
}

fn retry(mcp: &mut Mcp, run: &Value) -> Value {
    mcp.ok("resume_run", json!({"run_id": id(run), "retry_failed": true}))
}

#[test]
fn a_topped_up_run_keeps_its_turns_and_decisions_and_opens_its_other_gates_again() {
    let (bench, topped_up) = short_of_credit(
        |seen| seen.turn() == 2,
        |seen| using(seen, &[("kb_search", json!({"query": "tide"})), ("kb_search", json!({"query": "moon"}))]),
    );
    add_knowledge(&bench);
    let gates = "  - {id: first, type: human, prompt: Begin?}\n  - {id: aside, type: human, prompt: And this?}\nedges: [{from: first, to: a}]";
    let mut mcp = bench.mcp();
    let run = mcp.run(&(single("tools: [kb_search]") + gates));
    let (_server, page) = bench.approvals();
    page.accepts(page.gates().iter().find(|gate| gate["node"] == "first").unwrap(), "approve", "");
    wait_until("it fails", || bench.cli_json(&["show", id(&run)])["status"] == "failed");
    assert_has(&mcp.wait(&run)["next"], "Top up the account, then call atlas_resume_run with retry_failed");
    assert_eq!((page.gates().len(), bench.vendor.take().len()), (0, 3));
    assert_has(&mcp.err("resume_run", json!({"run_id": id(&run)}))["next"], "retry_failed");

    topped_up.open();
    assert_eq!(pluck(&retry(&mut mcp, &run)["gates"], "node"), json!(["aside"]));
    page.accepts(&page.gates()[0], "approve", "");
    wait_until("it is done", || bench.cli_json(&["show", id(&run)])["status"] == "done");
    assert_eq!(Vec::from_iter(bench.vendor.take().iter().map(Seen::turn)), [2]);
    let count = |kind| bench.events_of(id(&run), kind).len();
    assert_eq!((count("tool_started"), count("gate_opened"), &mcp.wait(&run)["partial"]), (2, 2, &Value::Null));
    bench.assert_verified(id(&run));
}

#[test]
fn a_long_job_repeats_no_writing_turn_asks_no_gate_again_and_keeps_a_request_for_changes() {
    let topped_up = Gate::default();
    let gate = topped_up.clone();
    let bench = with_server(move |seen| match (seen.tag.as_str(), seen.turn()) {
        ("file", 10) if !gate.is_open() => Reply::error(402, "Pay"),
        ("file", turn @ ..10) => {
            Reply::tool("other__kb_add_source", json!({"title": "T", "text": format!("Fact {turn}.")})).tokens(1000, 20)
        }
        ("draft", _) if seen.prompt.contains("in French") => Reply::text("Bonjour"),
        ("file", _) => Reply::text("Filed.").tokens(1000, 2),
        _ => seen.done(),
    });
    bench.write("workflows/ask.yaml", "name: ask\nnodes: [{id: g, type: human, prompt: This one?}]");
    let yaml = "
name: long
entry: draft
guards: {max_iterations: 2}
inputs: {xs: {type: array}}
nodes:
  - {id: draft, type: llm, prompt: draft}
  - {id: review, type: human, prompt: Good?, approval_mode: routed, consumes: [draft.output]}
  - {id: each, type: workflow, workflow: ask, with: {task: item}, for_each: {over: xs}}
  - {id: file, type: llm, prompt: file, consumes: [draft.output], tools: [other__kb_add_source], max_turns: 12}
edges: [{from: draft, to: review}, {from: review, to: draft, when: __changes__}, {from: review, to: each, when: approve},
  {from: each, to: file}]
";
    let mut mcp = bench.mcp();
    let run = mcp.run_with(yaml, items(28));
    let (_server, page) = bench.approvals();
    page.accepts(&page.gates()[0], "request_changes", "in French");
    for _ in 0..29 {
        wait_until("a gate is open", || !page.gates().is_empty());
        page.accepts(&page.gates()[0], "approve", "");
    }
    wait_until("it fails", || bench.cli_json(&["show", id(&run)])["status"] == "failed");
    assert_eq!(mcp.wait(&run)["failed_code"], "out_of_credit");
    bench.vendor.take();

    topped_up.open();
    let run = retry(&mut mcp, &run);
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    let [last_turn] = &bench.vendor.take()[..] else { panic!("only the refused request is sent again") };
    assert_eq!((last_turn.turn(), last_turn.input("draft.output")), (10, "Bonjour"));
    let count = |kind| bench.events_of(id(&run), kind).len();
    assert_eq!((count("tool_started"), count("gate_opened")), (10, 30));
    bench.assert_verified(id(&run));
}

#[test]
fn failed_items_are_tried_again_at_any_depth_and_a_failure_that_was_read_stands() {
    let (bench, topped_up) = short_of_credit(|seen| seen.tag == "early" || seen.prompt.contains("\n3\n"), Seen::done);
    bench.write("workflows/inner.yaml", CHAIN);
    let yaml = "
name: outer
inputs: {xs: {type: array}}
nodes:
  - {id: early, type: llm, prompt: early, on_error: continue}
  - {id: each, type: workflow, workflow: inner, with: {task: item}, for_each: {over: xs}}
edges: [{from: early, to: each}]
";
    let mut mcp = bench.mcp();
    let run = mcp.run_with(yaml, items(6));
    assert_eq!(run["failed_code"], "out_of_credit");
    assert_eq!(retry(&mut mcp, &run)["failed_code"], "out_of_credit");
    topped_up.open();
    let run = retry(&mut mcp, &run);
    assert_eq!(run["node_details"]["each"]["items"], json!({"total": 6, "done": 6, "failed": 0}), "{run}");
    assert_eq!(["early", "a", "b", "c"].map(|tag| bench.vendor.prompts(tag).len()), [1, 8, 6, 6]);
    assert_eq!((&run["partial"], &bench.cli_json(&["runs"])["runs"][0]["partial"]), (&json!(true), &json!(true)));
    bench.assert_verified(id(&run));
}

#[test]
fn failures_that_only_a_failed_step_was_shown_are_tried_again_before_it() {
    let (bench, topped_up) = short_of_credit(|seen| seen.tag == "sum" || seen.input("item") == "3", Seen::done);
    let sum = "  - {id: sum, type: llm, prompt: sum, consumes: [a.output]}\nedges: [{from: a, to: sum}]\ninputs";
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&list("max_failures: 5").replace("inputs", sum), items(5));
    assert_eq!(run["failed_node"], "sum");
    topped_up.open();
    let run = retry(&mut mcp, &run);
    assert_eq!(
        (&run["status"], &run["partial"], &run["nodes_done"]),
        (&json!("done"), &Value::Null, &json!(["a", "sum"]))
    );
    assert_eq!(bench.vendor.prompts("sum")[1].matches("a done").count(), 5);
    assert_eq!((bench.vendor.prompts("a").len(), failures(&run, "sum")), (6, json!(["out_of_credit"])));
    bench.assert_verified(id(&run));
}

#[test]
fn a_script_that_limits_its_parallel_calls_is_retried_whichever_of_them_failed() {
    let picks: [fn(&Seen) -> bool; 2] =
        [|seen| seen.tag.as_str() >= "n14", |seen| ["n11", "n12", "n15", "n18"].contains(&&*seen.tag)];
    for is_refused in picks {
        let (bench, topped_up) = short_of_credit(is_refused, Seen::done);
        let calls = "Array.from({length: 12}, (_, index) => () => agent('n' + (10 + index), {label: 'n'}))";
        let mut mcp = bench.mcp();
        let run = mcp.run_script(&format!("return (await parallel({calls}, {{limit: 2}})).length"));
        assert_eq!(run["status"], "failed");
        let answered = bench.vendor.take().iter().filter(|seen| !is_refused(seen)).count();
        topped_up.open();
        let run = retry(&mut mcp, &run);
        assert_eq!((&run["status"], &run["partial"]), (&json!("done"), &Value::Null), "{}", run["failed_error"]);
        assert_eq!(answered + bench.vendor.take().len(), 12);
    }
}

#[test]
fn a_raised_cap_carries_a_run_on_and_the_owners_ceiling_still_holds() {
    let bench = Bench::new(|seen| seen.done().tokens(0, 5000));
    let yaml =
        list("").replace("consumes: []", "consumes: [], max_output_tokens: 5000") + "guards: {max_cost_usd: 0.035}";
    bench.write("w.yaml", yaml);
    bench.configure("settings.json", json!({"default_model": "A:m", "max_cost_usd": 0.065}));
    let failed = bench.cli(&["run", "w.yaml", "--input", &format!("xs={}", items(10)["xs"])]);
    let run_id = &bench.run_ids()[0];
    assert_has(&failed.stderr, &format!("atlas resume {run_id} --retry-failed --max-cost USD"));
    assert_eq!(bench.cli(&["resume", run_id, "--max-cost", "1"]).code, 2);

    assert_has(bench.cli(&["resume", run_id, "--retry-failed", "--max-cost", "0.01"]).stderr, "has spent $0.03");
    bench.cli(&["resume", run_id, "--retry-failed", "--max-cost", "0.031"]);
    assert_eq!(bench.cli_json(&["resume", run_id, "--retry-failed"])["totals"]["max_cost_usd"], 0.031);

    let run = bench.cli_json(&["resume", run_id, "--retry-failed", "--max-cost", "1"]);
    assert_eq!((&run["totals"]["max_cost_usd"], &run["totals"]["calls"]), (&json!(0.065), &json!(6)));
    assert_has(&run["failed_error"], "the owner's settings.json");
    bench.configure("settings.json", json!({"default_model": "A:m"}));
    let run = bench.cli_json(&["resume", run_id, "--retry-failed", "--max-cost", "1"]);
    assert_eq!(
        (&run["status"], &run["totals"]["calls"], &run["totals"]["max_cost_usd"]),
        (&json!("done"), &json!(10), &json!(1.0))
    );
    bench.assert_verified(run_id);
}

#[test]
fn a_script_goes_on_from_the_call_that_ended_it() {
    let (bench, topped_up) = short_of_credit(|seen| seen.tag.starts_with("dear"), Seen::done);
    let script = "const first = await agent('dear1').catch(() => 'none'); log(first)
        const both = [await agent('cheap'), await agent('dear2')]; return [first, ...[...both, await agent('last')].map(answer => answer.summary)]";
    let mut mcp = bench.mcp();
    let run = mcp.run_script(script);
    assert_eq!(run["failed_code"], "out_of_credit");
    topped_up.open();
    let run = retry(&mut mcp, &run);
    assert_eq!(mcp.read_json(&run, "result.output"), json!(["none", "cheap done", "dear2 done", "last done"]));
    assert_eq!(["dear1", "cheap", "dear2"].map(|tag| bench.vendor.prompts(tag).len()), [1, 1, 2]);
    bench.assert_verified(id(&run));
}

#[test]
fn a_caught_failure_stands_though_its_label_is_a_part_of_the_one_that_ended_the_script() {
    let (bench, topped_up) = short_of_credit(|seen| seen.tag.starts_with("dear"), Seen::done);
    let script = "const first = await agent('dear1', {label: 'a'}).catch(() => 'none')
        await agent('cheap ' + first); await agent('dear2', {label: 'data'}); return first";
    let mut mcp = bench.mcp();
    let run = mcp.run_script(script);
    topped_up.open();
    let run = retry(&mut mcp, &run);
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    assert_eq!(["dear1", "dear2"].map(|tag| bench.vendor.prompts(tag).len()), [1, 2]);
}

#[test]
fn a_rejection_stands_and_a_done_run_is_not_retried() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let rejected = mcp.run("name: g\nnodes: [{id: g, type: human, prompt: Well?}]");
    let (_server, page) = bench.approvals();
    page.accepts(&page.gates()[0], "reject", "No.");
    wait_until("it fails", || bench.cli_json(&["show", id(&rejected)])["status"] == "failed");
    for run in [mcp.run(CHAIN), rejected] {
        let refusal = mcp.err("resume_run", json!({"run_id": id(&run), "retry_failed": true}));
        assert_eq!(refusal["code"], "not_resumable");
        assert_eq!(bench.events_of(id(&run), "run_retried").len(), 0);
    }
}

#[test]
fn resume_all_takes_up_every_interrupted_run_and_one_that_cannot_go_on_holds_up_none() {
    let bench = Bench::echo();
    let provider = |id, key| json!({"id": id, "apiKeyEnv": key, "models": ["*"], "openaiBaseUrl": bench.vendor.url});
    bench.configure("providers.json", json!({"providers": [provider("A", "TEST_KEY"), provider("B", "B_KEY")]}));
    bench.write("config/.env", format!("TEST_KEY={KEY}\nB_KEY={KEY}\n"));
    let mut mcp = bench.mcp();
    let runs = [CHAIN.to_owned(), single("model: 'B:m'"), single(""), single("seed: 1")].map(|yaml| mcp.run(&yaml));
    for run in &runs[..3] {
        bench.cut_ledger(id(run), 2);
    }
    bench.write("config/.env", format!("TEST_KEY={KEY}\n"));
    let finished = bench.cli(&["resume", "--all", "--json"]);
    assert_eq!((finished.code, finished.json()["runs"].as_array().unwrap().len()), (1, 3), "{finished:?}");
    assert_eq!(pluck(&bench.cli_json(&["runs"])["runs"], "status"), json!(["done", "done", "interrupted", "done"]));

    bench.cli(&["cancel", id(&runs[1])]);
    let finished = bench.cli(&["resume", "--all"]);
    assert_eq!((finished.code, finished.stderr.trim()), (0, "No run is interrupted."));
}
