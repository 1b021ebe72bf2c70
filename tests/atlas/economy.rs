//! `economy`: calls that wait in OpenAI's and Anthropic's batches.

use crate::support::billed::{Billed, MODELS, THREE_PASSES, list, passed_to};
use crate::support::site::answer;
use crate::support::*;

fn thrifty(fields: &str) -> String {
    list(&format!("economy: true, consumes: [], max_output_tokens: 1000, {fields}"))
}

fn sizes(billed: &Billed) -> Vec<usize> {
    billed.account.state().batch_sizes()
}

/// Starts a run whose batches stay open, and returns once it has recorded one.
fn start_held(billed: &Billed, yaml: &str, row_count: usize) -> (Process, String) {
    billed.account.state().holds_batches = true;
    let process = billed.bench.spawn(&billed.job(yaml, row_count));
    let has_batch = |run: &String| {
        std::fs::read_to_string(billed.bench.ledger(run)).is_ok_and(|ledger| ledger.contains("batch_created"))
    };
    wait_until("a batch is created", || billed.bench.run_ids().iter().any(has_batch));
    (process, billed.bench.run_ids().remove(0))
}

fn stop(process: Process, signal: &str) {
    process.signal(signal);
    process.finish();
}

#[test]
fn a_list_goes_in_one_batch_at_half_price_after_one_call_has_warmed_the_cache() {
    for model in MODELS {
        let billed = Billed::new(model);
        let run = billed.run(&list("consumes: [brief]"), 60, &["--economy"]);
        billed.assert_done_for_its_bill(&run);
        let bill = billed.bill();
        assert_eq!((sizes(&billed), bill.calls, bill.cache_writes), (vec![59], 60, 1), "{model}");
        let outputs = pluck(&billed.bench.mcp().read_json(&run, "a.output"), "output");
        assert_eq!(outputs, Value::from_iter((0..60).map(|row| format!("row {row}."))));
        assert_eq!(billed.run(&list("consumes: [brief]"), 60, &["--reuse"])["totals"]["calls"], 0);
    }
}

#[test]
fn a_run_that_is_stopped_while_its_batch_is_open_is_charged_once() {
    let signals: &[&str] = if cfg!(unix) { &["KILL", "INT"] } else { &["KILL"] };
    for (model, signal) in signals.iter().flat_map(|signal| MODELS.map(|model| (model, signal))) {
        let billed = Billed::new(model);
        let (process, run) = start_held(&billed, &thrifty(""), 50);
        stop(process, signal);
        let stopped = billed.bench.cli_json(&["show", &run]);
        assert_eq!(
            (&stopped["status"], &stopped["totals"]["accounted_cost_usd"]),
            (&json!("interrupted"), &json!(0.0))
        );
        assert_has(&stopped["economy_waits"], "a batch of 50 calls");
        assert_has(billed.bench.cli_json(&["run", "--reuse-from", &run]), "has a batch open");
        assert_has(billed.run(&thrifty(""), 50, &[]), "of this same job was stopped");

        billed.account.state().end_batches(usize::MAX);
        billed.assert_done_for_its_bill(&billed.bench.cli_json(&["resume", &run]));
        assert_eq!((sizes(&billed), billed.bill().share_of_list()), (vec![50], 0.5), "{model} {signal}");
    }
}

#[test]
fn a_batch_is_never_sent_twice_wherever_its_ledger_is_cut() {
    for model in MODELS {
        let billed = Billed::new(model);
        let run = billed.run(&thrifty(""), 2, &[]);
        let ledger = std::fs::read_to_string(billed.bench.ledger(id(&run))).unwrap();
        let events = billed.bench.events(id(&run));
        let opened = 1 + events.iter().position(|event| event["type"] == "batch_opened").unwrap();
        // From the first on, so that the batch must be found among later ones of its size.
        for count in 1..events.len() {
            let before = billed.bill().calls;
            billed.bench.cut_ledger_at(id(&run), &ledger, ledger.split_inclusive('\n').take(count).map(str::len).sum());
            let resumed = billed.bench.cli_json(&["resume", id(&run)]);
            assert_eq!(
                billed.bill().calls - before,
                if count < opened { 2 } else { 0 },
                "{model}, after {count} events"
            );
            assert_eq!(resumed["totals"], run["totals"], "{model}, after {count} events");
        }
    }
}

#[test]
fn a_batch_whose_creation_got_no_answer_is_looked_for_before_it_is_sent_again() {
    for (model, was_created) in MODELS.into_iter().flat_map(|model| [(model, true), (model, false)]) {
        let billed = Billed::behind(model, move |account, visit| {
            let is_first_creation = visit.path.ends_with("/batches") && visit.nth == 0;
            let answered = (was_created || !is_first_creation).then(|| passed_to(account, visit));
            answered.filter(|_| !is_first_creation).unwrap_or_else(|| answer(503, "", "reset before headers"))
        });
        billed.assert_done_for_its_bill(&billed.run(&thrifty(""), 3, &[]));
        assert_eq!(sizes(&billed).iter().sum::<usize>(), 3, "{model} {was_created}");
    }
}

#[test]
fn what_expires_or_fails_goes_in_the_next_batch_or_to_its_fallback() {
    for model in MODELS {
        let billed = Billed::new(model);
        billed.account.state().item_errors = vec![("row 1.".to_owned(), 500), ("row 2.".to_owned(), 400)];
        let yaml = thrifty("fallback: ['Anthropic:claude-sonnet-5-6']");
        let (process, run) = start_held(&billed, &yaml, 6);
        billed.account.state().end_batches(4);
        billed.account.state().holds_batches = false;
        process.finish();
        billed.assert_done_for_its_bill(&billed.bench.cli_json(&["show", &run]));
        assert_eq!((billed.bill().calls, billed.bill().batched_calls), (6, 6), "{model}");
        let starts = billed.bench.events_of(&run, "call_started");
        let of_row_2 = Value::from_iter(starts.into_iter().filter(|start| start["step"] == "a@1[2]"));
        assert_eq!(pluck(&of_row_2, "model"), json!([model, "Anthropic:claude-sonnet-5-6"]));
    }
}

#[test]
fn a_reply_that_fails_its_check_is_corrected_in_the_next_batch() {
    let billed = Billed::new(MODELS[0]);
    let run = billed.run(
        &thrifty("retry: 1, check: 'return output.includes(\"1\") ? \"No ones.\" : true'")
            .replace("over: rows", "over: rows, max_failures: 1"),
        3,
        &[],
    );
    billed.assert_done_for_its_bill(&run);
    assert_eq!((sizes(&billed), &run["partial"]), (vec![3, 1], &json!(true)));
    assert_has(
        &billed.site.visits("/openai/v1/files").iter().rfind(|visit| !visit.body.is_empty()).unwrap().body,
        "No ones.",
    );
}

#[test]
fn a_job_too_large_for_the_cap_or_the_vendor_goes_in_waves() {
    for model in MODELS {
        let billed = Billed::new(model);
        let capped = ["--max-cost", "0.06"];
        assert_has(
            &billed.run(&thrifty(""), 25, &[&capped[..], &["--dry-run"]].concat())["warnings"],
            "at least 3 batches",
        );
        billed.assert_done_for_its_bill(&billed.run(&thrifty(""), 25, &capped));
        assert!(sizes(&billed).len() >= 3 && sizes(&billed)[0] == 11, "{:?}", sizes(&billed));

        let billed = Billed::new(model);
        billed.account.state().queue_limit = Some(10);
        billed.assert_done_for_its_bill(&billed.run(&thrifty(""), 25, &[]));
        assert_eq!(sizes(&billed).iter().sum::<usize>(), 25, "{model}");
    }
}

#[test]
fn a_cancel_ends_the_batch_and_keeps_what_it_had_finished() {
    for (model, has_writer) in MODELS.into_iter().flat_map(|model| [(model, true), (model, false)]) {
        let billed = Billed::new(model);
        let (process, run) = start_held(&billed, &thrifty(""), 5);
        billed.account.state().work_on_batches(2);
        if !has_writer {
            process.signal("KILL");
        }
        billed.bench.cli(&["cancel", &run]);
        process.finish();
        let cancelled = billed.bench.cli_json(&["show", &run]);
        assert_eq!((&cancelled["status"], billed.account.state().open_batch_count()), (&json!("cancelled"), 0));
        assert_eq!((cancelled["totals"]["cost_usd"].as_f64(), billed.bill().calls), (Some(billed.bill().usd()), 2));

        billed.account.state().holds_batches = false;
        assert_eq!(billed.bench.cli_json(&["run", "--reuse-from", &run])["status"], "done");
        assert_eq!(sizes(&billed), [5, 3], "{model} {has_writer}");
    }
}

#[test]
fn a_batch_that_cannot_be_read_stops_the_run_and_is_not_given_up() {
    let is_key_good = Gate::default();
    let key = is_key_good.clone();
    let billed = Billed::behind(MODELS[1], move |account, visit| {
        if visit.head.starts_with("get") && !key.is_open() {
            answer(401, "", "bad key")
        } else {
            passed_to(account, visit)
        }
    });
    let stopped = billed.bench.cli(&billed.job(&thrifty(""), 3));
    assert_has(stopped.stderr, "Give Atlas the key that created it");
    is_key_good.open();
    billed.assert_done_for_its_bill(&billed.bench.cli_json(&["resume", "last"]));
    assert_eq!(sizes(&billed), [3]);
}

#[test]
fn a_cancel_that_cannot_reach_the_batch_leaves_the_run_to_be_cancelled_later() {
    let [is_key_lost, is_key_back] = [Gate::default(), Gate::default()];
    let (lost, back) = (is_key_lost.clone(), is_key_back.clone());
    let billed = Billed::behind(MODELS[0], move |account, visit| {
        if lost.is_open() && !back.is_open() { answer(401, "", "bad key") } else { passed_to(account, visit) }
    });
    let (process, run) = start_held(&billed, &thrifty(""), 3);
    stop(process, "KILL");
    is_key_lost.open();
    assert_has(billed.bench.cli(&["cancel", &run]).stderr, "The batch goes on");
    is_key_back.open();
    assert_eq!(billed.bench.cli_json(&["cancel", &run])["status"], "cancelled");
    assert_eq!(billed.account.state().open_batch_count(), 0);
    assert_eq!(billed.bench.cli_json(&["show", &run])["totals"]["cost_usd"], 0.0);
}

#[test]
fn no_call_is_made_at_the_full_price_unless_it_pays_and_fits() {
    let shared = list("consumes: [brief], max_output_tokens: 1000");
    for (yaml, row_count, cap) in [(THREE_PASSES, 1, "9"), (&shared, 2, "9"), (&shared, 3, "0.09")] {
        let billed = Billed::new(MODELS[1]);
        billed.assert_done_for_its_bill(&billed.run(yaml, row_count, &["--economy", "--max-cost", cap]));
        let bill = billed.bill();
        assert!(bill.batched_calls == bill.calls && bill.share_of_list() <= 0.5, "{bill:?} {yaml}");
    }
}

#[test]
fn items_of_sub_workflows_share_batches_and_then_wait_at_a_gate() {
    let billed = Billed::new(MODELS[1]);
    let inner = "
name: inner
nodes: [{id: a, type: llm, prompt: a, consumes: [item]}, {id: b, type: llm, prompt: b, consumes: [a.output]}]
edges: [{from: a, to: b}]
";
    billed.bench.write("workflows/inner.yaml", inner);
    let outer = "
name: outer
nodes:
  - {id: each, type: workflow, workflow: inner, for_each: {over: rows}}
  - {id: gate, type: human, prompt: Good?}
  - {id: urgent, type: llm, prompt: c, consumes: [], economy: false}
edges: [{from: each, to: gate}]
";
    let run = billed.run(outer, 50, &["--economy"]);
    assert_eq!((&run["status"], sizes(&billed), billed.bill().calls), (&json!("paused"), vec![50, 50], 101));
}

#[test]
fn where_there_is_no_cheap_way_the_user_is_told() {
    let billed = Billed::behind(MODELS[0], |account, visit| {
        if visit.path.contains("/files") { answer(404, "", "Not Found") } else { passed_to(account, visit) }
    });
    let warnings = |fields| billed.run(&thrifty(fields), 2, &["--dry-run"])["warnings"].clone();
    assert_has(warnings("model: 'Groq:openai/gpt-oss-20b'"), "has no batch API or cheap hours");
    assert_has(warnings("tools: [kb_list_collections]"), "cannot go in a batch");
    let run = billed.run(&thrifty(""), 2, &[]);
    billed.assert_done_for_its_bill(&run);
    assert_has(&run["warnings"], "at the full price: the server refused a batch");
}

#[test]
#[ignore = "needs the vendors' Python SDKs"]
fn the_official_sdks_can_drive_the_mock_batch_apis() {
    let billed = Billed::new(MODELS[0]);
    let mut command = billed.bench.program(required("ATLAS_TEST_PYTHON"));
    let driven = Finished::from(
        command.arg(project_file("tests/peers/sdk_batches.py")).arg(billed.site.url("")).output().unwrap(),
    );
    assert_eq!(driven.code, 0, "{driven:?}");
    let expected = json!({
        "openai": {"good": 200, "bad": 400, "cancelled": "batch_cancelled", "listed": 3},
        "anthropic": {"good": "succeeded", "bad": "errored", "cancelled": "canceled", "listed": 3},
    });
    assert_eq!((driven.json(), billed.bill().share_of_list()), (expected, 0.5));
}
