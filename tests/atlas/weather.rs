//! Rate limits, outages and broken connections, at default settings.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::search::{found, searching};
use crate::support::*;
use crate::tools::using;

pub fn list(fields: &str) -> String {
    single(&format!("consumes: [], for_each: {{over: xs, max_items: 500, {fields}}}")) + "inputs: {xs: {type: array}}\n"
}

pub fn items(count: usize) -> Value {
    json!({"xs": Vec::from_iter(0..count)})
}

fn limited_for(seconds: u32) -> Reply {
    Reply::raw(429, &format!("Retry-After: {seconds}\r\n"), json!({"error": {"message": "Slow down."}}))
}

fn time_of(event: &Value) -> jiff::Timestamp {
    text(&event["ts"]).parse().unwrap()
}

fn start(mcp: &mut Mcp, yaml: &str) -> Value {
    mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "wait": false}))
}

pub fn once_waiting(bench: &Bench, run_id: &str) -> Value {
    wait_until("a wait is recorded", || !bench.events_of(run_id, "model_awaited").is_empty());
    bench.cli_json(&["show", run_id])
}

#[test]
fn two_runs_of_one_process_find_a_limit_that_names_no_wait_and_share_it() {
    let window = Mutex::new((Instant::now(), 0));
    let bench = Bench::new(move |seen| {
        let mut window = window.lock().unwrap();
        if window.0.elapsed() >= Duration::from_secs(1) {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        if window.1 > 20 { Reply::raw(429, "", "") } else { seen.done() }
    });
    let mut mcp = bench.mcp();
    let arguments = json!({"yaml": list(""), "inputs": items(80), "wait": false, "new_run": true});
    for started in [(); 2].map(|()| mcp.ok("run_workflow", arguments.clone())) {
        let run = mcp.wait(&started);
        assert_eq!(run["node_details"]["a"]["items"], json!({"total": 80, "done": 80, "failed": 0}), "{run}");
        bench.assert_verified(id(&run));
    }
    let refused = bench.vendor.seen().len() - 160;
    assert!(refused < 80, "{refused} requests were refused");
}

#[test]
fn an_outage_is_probed_by_few_calls_and_told_in_few_lines() {
    let (count, over) = (AtomicUsize::new(0), Gate::default());
    let is_over = over.clone();
    let bench = Bench::new(move |seen| match count.fetch_add(1, SeqCst) {
        20.. if !is_over.is_open() => Reply::raw(503, "", "").after_ms(50),
        _ => seen.done(),
    });
    bench.write("w.yaml", list("max_failures: 100"));
    let running = bench.spawn(&["run", "w.yaml", "--input", &format!("xs={}", items(100)["xs"])]);
    wait_until("the run starts", || !bench.run_ids().is_empty());
    let run_id = &bench.run_ids()[0];
    wait_until("it has waited thrice", || bench.events_of(run_id, "model_awaited").len() >= 3);
    over.open();
    let finished = running.finish();
    assert_eq!(finished.code, 0, "{finished:?}");
    assert_has(&finished.stderr, "100 of 100 items");
    assert_eq!(finished.stderr.matches("unavailable").count(), 2, "{}", finished.stderr);
    assert_has(&finished.stderr, "waiting for A:m (unavailable), next try in");
    assert!(bench.vendor.seen().len() < 150, "{} requests", bench.vendor.seen().len());
}

#[test]
fn a_long_wait_is_shown_holds_no_slot_or_money_and_ends_on_a_cancel() {
    let bench = Bench::new(|seen| if seen.tag == "a" { limited_for(3600) } else { seen.done() });
    let mut mcp = bench.mcp();
    let others =
        "  - {id: b, type: llm, prompt: b, model: 'A:other'}\n  - {id: c, type: llm, prompt: c, model: 'A:other'}\n";
    let started = start(&mut mcp, &(single("") + others + "edges: [{from: b, to: c}]\nguards: {max_parallelism: 1}"));
    wait_until("the other nodes are done", || bench.events_of(id(&started), "step_finished").len() == 2);
    let run = once_waiting(&bench, id(&started));
    assert_eq!((&run["status"], &run["totals"]["outstanding_reserved_usd"]), (&json!("running"), &json!(0.0)));
    assert_eq!(
        (pluck(&run["waiting"], "model"), pluck(&run["waiting"], "reason")),
        (json!(["A:m"]), json!(["rate_limited"]))
    );
    let until: jiff::Timestamp = text(&run["waiting"][0]["until"]).parse().unwrap();
    assert!((3500..=3600).contains(&until.duration_since(jiff::Timestamp::now()).as_secs()), "{until}");
    assert_has(&run["next"], "goes on by itself");

    mcp.ok("cancel_run", json!({"run_id": id(&started)}));
    let run = mcp.wait(&started);
    assert_eq!(
        (&run["status"], &run["waiting"], bench.vendor.prompts("a").len()),
        (&json!("cancelled"), &Value::Null, 1)
    );
}

#[test]
fn an_outage_during_a_long_limit_is_still_a_limit_and_a_doomed_list_waits_for_neither() {
    let turns = [Gate::default(), Gate::default(), Gate::default()];
    let held = turns.clone();
    let bench = Bench::new(move |seen| {
        let item: usize = seen.input("item").parse().unwrap();
        wait_until("it is this item's turn", || held[item].is_open());
        match item {
            0 => limited_for(3600),
            1 => Reply::raw(503, "", ""),
            _ => Reply::error(402, "Pay"),
        }
    });
    let mut mcp = bench.mcp();
    let started = mcp.ok("run_workflow", json!({"yaml": list(""), "inputs": items(3), "wait": false}));
    wait_until("all three calls have left", || bench.vendor.seen().len() == 3);
    turns[0].open();
    once_waiting(&bench, id(&started));
    turns[1].open();
    wait_until("both have failed", || bench.events_of(id(&started), "call_finished").len() == 2);
    let run = once_waiting(&bench, id(&started));
    assert_eq!((&run["status"], &run["node_details"]["a"]["items"]["failed"]), (&json!("running"), &json!(0)));
    turns[2].open();
    assert_eq!(mcp.wait(&started)["failed_code"], "out_of_credit");
}

#[test]
fn a_fallback_takes_over_a_list_from_a_model_that_keeps_refusing_or_has_no_credit() {
    let bench = Bench::new(|seen| match seen.model.as_str() {
        "limited" => limited_for(2),
        "broke" => Reply::error(402, "Pay"),
        _ => seen.done(),
    });
    let mut mcp = bench.mcp();
    let mut run_on = |model| {
        mcp.run_with(
            &list("").replace("consumes: []", &format!("consumes: [], model: 'A:{model}', fallback: ['B:m']")),
            items(60),
        )
    };
    assert_eq!(run_on("limited")["status"], "done");
    assert!(bench.vendor.take().len() < 60 + 25);
    assert_has(&run_on("broke")["warnings"], "A:broke failed with out_of_credit. Top up");
}

#[test]
fn with_no_patience_a_list_gives_up_on_a_limit_after_four_tries_of_an_item() {
    let bench = Bench::new(|_| Reply::raw(429, "", ""));
    let run = bench.mcp().run_with(&(list("") + "guards: {patience_s: 0}"), items(60));
    assert_eq!(run["failed_code"], "rate_limited");
}

#[test]
fn several_bad_items_are_not_taken_for_an_outage() {
    let bench =
        Bench::new(
            |seen| if seen.input("item").ends_with('3') { Reply::error(500, "no") } else { seen.done().after_ms(50) },
        );
    let run = bench.mcp().run_with(&list("max_failures: 50"), items(100));
    assert_eq!(run["node_details"]["a"]["items"], json!({"total": 100, "done": 90, "failed": 10}));
}

#[test]
fn a_wait_survives_a_kill() {
    let bench = Bench::new(|seen| if seen.nth == 0 { limited_for(4) } else { seen.done() });
    bench.write("w.yaml", single(""));
    let running = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("a");
    let run_id = &bench.run_ids()[0];
    once_waiting(&bench, run_id);
    drop(running);
    assert_eq!(bench.cli_json(&["resume", run_id])["status"], "done");
    let refused = time_of(&bench.events_of(run_id, "call_finished")[0]);
    assert!(time_of(&bench.events_of(run_id, "call_started")[1]).duration_since(refused).as_secs() >= 4);
}

#[test]
fn patience_comes_from_the_call_then_the_workflow_then_the_owner() {
    let bench = Bench::new(|seen| if seen.tag == "a" { seen.done() } else { limited_for(100) });
    bench.configure("settings.json", json!({"default_model": "A:m", "default_patience_s": 30}));
    bench.write("plain.yaml", CHAIN);
    bench.write("guarded.yaml", format!("{CHAIN}guards: {{patience_s: 20}}"));
    for (arguments, seconds) in
        [(&["plain.yaml"][..], 30), (&["guarded.yaml"], 20), (&["guarded.yaml", "--patience=10"], 10)]
    {
        let run = bench.cli_json(&[&["run"], arguments, &["t"]].concat());
        assert_has(&run["failed_error"], &format!("and the run's patience is {seconds} s"));
        assert_has(&run["next"], "retry_failed");
    }
    assert_eq!(bench.cli(&["run", "plain.yaml", "t", "--patience=-1"]).code, 2);
}

#[test]
fn an_outage_that_outlasts_patience_fails_its_steps_and_a_list_with_nothing_done() {
    let bench = Bench::new(|seen| if seen.tag == "first" { seen.done() } else { Reply::raw(503, "", "") });
    let first =
        "  - {id: first, type: llm, prompt: first}\nedges: [{from: first, to: a}]\nguards: {patience_s: 1}\ninputs";
    let run = bench.mcp().run_with(&list("max_failures: 200").replace("inputs", first), items(200));
    assert_eq!((&run["status"], &run["node_details"]["a"]["items"]["failed"]), (&json!("failed"), &json!(200)));
    assert_has(&run["failed_error"], "every item failed");
    assert_has(&run["failed_error"], "no good reply for");
    assert!(bench.vendor.seen().len() < 60, "{} requests", bench.vendor.seen().len());
}

#[test]
fn a_mistake_is_not_waited_for() {
    let too_large = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 52000.";
    let bench = Bench::new(move |seen| match seen.model.as_str() {
        "large" => Reply::error(429, too_large),
        "cut" => Reply::stream(""),
        status => Reply::error(status.parse().unwrap(), "no"),
    });
    let mut mcp = bench.mcp();
    let cases = [
        ("502", "unavailable", 3),
        ("401", "auth", 1),
        ("404", "bad_request", 1),
        ("large", "request_too_large", 1),
        ("cut", "stream_cut", 3),
    ];
    for (model, code, requests) in cases {
        let run = mcp.run(&single(&format!("model: 'A:{model}'")));
        assert_eq!((text(&run["failed_code"]), bench.vendor.take().len()), (code, requests));
    }
}

#[test]
fn a_request_that_fails_while_later_ones_succeed_gets_three_tries_and_the_run_is_partial() {
    let bench =
        Bench::new(|seen| if seen.input("item") == "0" { Reply::error(500, "no") } else { seen.done().after_ms(100) });
    bench.write("w.yaml", list("max_failures: 1") + "guards: {max_parallelism: 2}");
    let xs = format!("xs={}", items(8)["xs"]);
    let finished = bench.cli(&["run", "w.yaml", "--input", &xs, "--strict", "--json"]);
    assert_eq!(
        (finished.code, &finished.json()["status"], &finished.json()["partial"]),
        (5, &json!("done"), &json!(true))
    );
    assert_eq!(bench.vendor.take().len(), 7 + 3);
    assert_eq!(bench.cli(&["run", "w.yaml", "--input", &xs]).code, 0);
    assert_eq!(bench.cli(&["run", "w.yaml", "--input", "xs=[1]", "--strict"]).code, 0);
    assert_eq!(pluck(&bench.cli_json(&["runs"])["runs"], "partial"), json!([null, true, true]));
}

#[test]
fn with_no_model_left_the_chain_is_tried_again() {
    let bench = Bench::new(|seen| if seen.nth == 0 { Reply::error(503, "down") } else { seen.done() });
    let run = bench.mcp().run(&single("model: 'A:one', fallback: ['B:two']"));
    assert_eq!(bench.vendor.models(), ["one", "two", "one"]);
    assert_eq!((&run["status"], &run["node_details"]["a"]["degraded"]), (&json!("done"), &json!(false)));
}

#[test]
fn a_limit_in_an_empty_accounts_words_and_an_overload_in_a_stream_cost_nothing() {
    let bench = Bench::new(|seen| match seen.nth {
        0 => Reply::raw(
            429,
            "",
            json!([{"error": {"message": "You exceeded your current quota.", "details": [{"retryDelay": "1s"}]}}]),
        ),
        1 => Reply::stream("event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n"),
        _ => seen.done().tokens(1000, 0),
    });
    let run = bench.mcp().run(&single(""));
    assert_eq!(
        (failures(&run, "a"), &run["totals"]["cost_usd"]),
        (json!(["rate_limited", "unavailable"]), &json!(0.001))
    );
}

#[test]
fn a_search_is_waited_for_as_a_node_and_as_a_tool() {
    let bench = searching(|seen| match (seen.model.as_str(), seen.nth) {
        ("search", 0) => limited_for(1),
        ("search", 1) => Reply::error(503, "down"),
        ("search", _) => found(),
        _ => using(seen, &[("web_search", json!({"query": "tides"}))]).tokens(9000, 10),
    });
    let run = bench.mcp().run(&(single("tools: [web_search]") + "  - {id: web, type: search, prompt: moon}\n"));
    assert_eq!(run["status"], "done", "{run}");
    assert_has(&run["outputs"]["a"]["text"], "docs.example.com");
    assert_has(&run["outputs"]["web"]["text"], "docs.example.com");
}

#[cfg(unix)]
#[test]
fn a_reply_that_comes_while_the_machine_sleeps_is_no_timeout() {
    let asleep = Gate::default();
    let held = asleep.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&held));
    bench.write("w.yaml", single("timeout_s: 2") + "guards: {timeout_s: 2}");
    let running = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("a");
    running.signal("STOP");
    asleep.open();
    std::thread::sleep(Duration::from_secs(3));
    running.signal("CONT");
    assert_eq!(running.finish().stdout, "a done\n");
}
