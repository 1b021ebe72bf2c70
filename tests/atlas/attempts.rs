//! False success, retries, fallback and the breaker, as a vendor provokes them.

use crate::support::*;

const PIECE: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"{\\\"n\\\": 1}\"}}]}\n\n";

#[test]
fn each_false_success_is_named_charged_and_passed_to_the_fallback() {
    let unpaid = Some(0.0);
    let billed = Some(0.000_120);
    let reply = |text: &str| Reply::text(text).tokens(100, 10);
    let cases = [
        (reply(""), "empty_output", billed),
        (reply(" \n\t"), "empty_output", billed),
        (reply("<think>{\"n\": 1}</think>"), "empty_output", billed),
        (reply("<think>{\"n\": 1}"), "empty_output", billed),
        (reply("{\"n\": 1").finish("length"), "output_truncated", billed),
        (reply("{\"n\": 1}").finish("length"), "output_truncated", billed),
        (reply("{\"m\": 1}"), "schema_mismatch", billed),
        (reply("{\"n\": 1}").finish("content_filter"), "refused", billed),
        (reply("{\"n\": 1}").finish("insufficient_system_resource"), "bad_response", billed),
        (Reply::stream(PIECE), "stream_cut", None),
        (
            Reply::stream(&format!("{PIECE}data: {{\"error\":{{\"message\":\"oops\"}}}}\n\ndata: [DONE]\n\n")),
            "unavailable",
            None,
        ),
        (Reply::raw(200, "Content-Type: text/html\r\n", "<html>Sign in</html>"), "bad_response", None),
        (Reply::raw(200, "", "{}"), "bad_response", None),
        (Reply::error(400, "too long"), "bad_request", unpaid),
        (Reply::error(401, "who?"), "auth", unpaid),
        (Reply::error(429, "insufficient_quota"), "out_of_credit", unpaid),
        (Reply::error(503, "busy"), "unavailable", unpaid),
    ];
    let replies: Vec<Reply> = cases.iter().map(|case| case.0.clone()).collect();
    let bench = Bench::new(move |seen| {
        seen.model.parse::<usize>().map_or(Reply::text("{\"n\": 2}"), |index| replies[index].clone())
    });
    let mut mcp = bench.mcp();
    for (index, (_, code, cost)) in cases.into_iter().enumerate() {
        let run =
            mcp.run(&single(&format!("model: 'A:{index}', fallback: ['B:good'], output_schema: {{required: [n]}}")));
        let (node, attempts) = (&run["node_details"]["a"], mcp.attempts(&run, "a"));
        assert_eq!(pluck(&node["failures"], "code"), json!([code]), "case {index}: {attempts}");
        assert_eq!(
            (&node["model_used"], &node["degraded"], &run["outputs"]["a"]["text"]),
            (&json!("B:good"), &json!(true), &json!("{\"n\": 2}"))
        );
        assert_eq!(attempts[0]["cost_usd"].as_f64(), cost, "case {index}");
        // With no usage, the whole output cap of 8,192 tokens is accounted for.
        assert_eq!(attempts[0]["accounted_cost_usd"].as_f64().unwrap() > 0.016, cost.is_none(), "case {index}");
    }
}

#[test]
fn a_failed_reply_never_reaches_its_consumer_and_is_kept_as_evidence() {
    let bench = Bench::new(|_| Reply::text("<think>hmm</think>"));
    let mut mcp = bench.mcp();
    let run = mcp.run(CHAIN);
    assert_eq!(
        (&run["status"], &run["failed_code"], &run["failed_node"]),
        (&json!("failed"), &json!("empty_output"), &json!("a"))
    );
    assert_eq!(bench.vendor.tags(), ["a"]);
    let attempts = mcp.attempts(&run, "a");
    assert_eq!(mcp.read(&run, text(&attempts[0]["reply_sha256"])), "<think>hmm</think>");
    assert_eq!(
        mcp.err("read_artifact", json!({"run_id": run["run_id"], "name": "a.output"}))["code"],
        "artifact_not_found"
    );
}

#[test]
fn good_replies_in_unusual_shapes_pass() {
    let whole = json!({"choices": [{"message": {"content": "fine"}, "finish_reason": "stop"}]});
    let replies = [
        Reply::text("fine").finish(Value::Null),
        Reply::text("fine").tokens(20, 50),
        Reply::text("fine").usage(Value::Null),
        Reply::text("<think>no</think>\n\nfine"),
        Reply::raw(200, "Content-Type: application/json\r\n", format!("\n\n{whole}")),
    ];
    let count = replies.len();
    let bench = Bench::new(move |seen| replies[seen.nth].clone());
    let mut mcp = bench.mcp();
    for index in 0..count {
        assert_eq!(mcp.run(&single("max_output_tokens: 50"))["outputs"]["a"]["text"], "fine", "case {index}");
    }
}

#[test]
fn a_silently_cut_prompt_fails_and_a_cached_one_does_not() {
    let bench = Bench::new(|seen| match seen.model.as_str() {
        "cuts" => seen.done().tokens(2050, 5),
        _ => seen.done().usage(
            json!({"prompt_tokens": 8000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 7900}}),
        ),
    });
    let mut mcp = bench.mcp();
    for task in ["The quick brown fox jumps over a lazy dog. ".repeat(800), "敏捷的棕色狐狸跳过了懒狗。".repeat(1000)]
    {
        let run = mcp.ok(
            "run_workflow",
            json!({"yaml": single("model: 'A:cuts', retry: 2, fallback: ['B:caches']"), "task": task}),
        );
        assert_eq!(
            (&run["status"], pluck(&run["node_details"]["a"]["failures"], "code")),
            (&json!("done"), json!(["input_truncated"]))
        );
    }
}

#[test]
fn endless_keep_alives_still_time_out() {
    let bench = Bench::new(|_| Reply::never());
    let run = bench.mcp().run(&single("timeout_s: 2"));
    assert_eq!((&run["failed_code"], &run["totals"]["cost_usd"]), (&json!("timeout"), &Value::Null));
    wait_until("the connection is closed", || bench.vendor.hung_up() == 1);
}

#[test]
fn a_retry_tells_the_model_what_was_wrong() {
    let bench = Bench::new(|seen| {
        Reply::text(
            [
                r#"{"n": "two"}"#,
                r#"{"n": 2, "verdict": "maybe"}"#,
                "Sure:\n```json\n{\"n\": 2, \"verdict\": true}\n```",
            ][seen.nth],
        )
    });
    let yaml = single("retry: 2, output_schema: {required: [verdict], properties: {n: {type: integer}}}")
        + "edges: [{from: a, when: true, to: END}]";
    let run = bench.mcp().run(&yaml);
    assert_eq!(
        (&run["outputs"]["a"]["text"], &run["node_details"]["a"]["degraded"]),
        (&json!(r#"{"n": 2, "verdict": true}"#), &json!(false))
    );
    assert_eq!(pluck(&run["node_details"]["a"]["failures"], "code"), json!(["schema_mismatch", "no_route"]));
    let prompts = bench.vendor.prompts("a");
    assert_has(prompts[1].strip_prefix(&prompts[0]).unwrap(), "at /n");
    assert_has(prompts[2].strip_prefix(&prompts[0]).unwrap(), "\"maybe\", which is not one of: true");
}

#[test]
fn with_no_patience_only_failures_that_could_go_differently_are_retried() {
    let bench = Bench::new(|seen| Reply::error(seen.model.parse().unwrap(), "no"));
    let mut mcp = bench.mcp();
    for (status, retry, requests) in [(500, 2, 3), (400, 2, 1), (401, 2, 1), (402, 2, 1), (429, 0, 4), (429, 9, 4)] {
        let run = mcp.run(&(single(&format!("model: 'A:{status}', retry: {retry}")) + "guards: {patience_s: 0}"));
        assert_eq!(
            (bench.vendor.take().len(), &run["totals"]["accounted_cost_usd"]),
            (requests, &json!(0.0)),
            "{status}"
        );
    }
}

#[test]
fn a_rate_limit_pauses_the_provider_for_as_long_as_it_asks() {
    let bench = Bench::new(|seen| match (seen.model.as_str(), seen.nth) {
        ("tomorrow", _) => Reply::raw(429, "Retry-After: 86400\r\n", ""),
        ("soon", 0) => Reply::raw(429, "retry-after-ms: 1200\r\n", ""),
        _ => seen.done(),
    });
    let run = bench.mcp().run(&single("model: 'A:tomorrow', fallback: ['B:soon']"));
    assert_eq!(bench.vendor.models(), ["tomorrow", "soon", "soon"]);
    let at = |event: &Value| text(&event["ts"]).parse::<jiff::Timestamp>().unwrap();
    let starts = bench.events_of(id(&run), "call_started");
    assert!(at(&starts[2]).duration_since(at(&starts[1])).as_millis() >= 1200);
}

#[test]
fn three_outages_open_the_breaker_but_the_last_model_is_always_tried() {
    let bench =
        Bench::new(|seen| if seen.model == "flaky" && seen.nth < 3 { Reply::error(500, "down") } else { seen.done() });
    let mut mcp = bench.mcp();
    let yaml = single("model: 'A:flaky', fallback: ['B:steady']");
    let runs: Vec<Value> = (0..4).map(|_| mcp.run(&yaml)).collect();
    assert_eq!(bench.vendor.models(), ["flaky", "steady", "flaky", "steady", "flaky", "steady", "steady"]);
    assert_eq!(
        (&runs[3]["node_details"]["a"]["failures"][0]["code"], &runs[3]["node_details"]["a"]["degraded"]),
        (&json!("breaker_open"), &json!(true))
    );
    assert_eq!(mcp.run(&single("model: 'A:flaky'"))["status"], "done");
    assert_eq!(mcp.run(&yaml)["node_details"]["a"]["model_used"], "A:flaky", "a good answer closes it");
}

#[test]
fn the_request_carries_the_nodes_settings() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.run(&single(
        "model: 'a:org/name:7b', system: Be brief., temperature: 0.5, seed: 7, thinking: low, max_output_tokens: 99",
    ));
    let seen = &bench.vendor.seen()[0];
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": seen.prompt}]);
    let expected = json!({
        "model": "org/name:7b", "messages": messages, "stream": true, "stream_options": {"include_usage": true},
        "max_tokens": 99, "temperature": 0.5, "seed": 7, "reasoning_effort": "low",
    });
    assert_eq!(seen.body, expected);
    assert!(
        seen.head.starts_with("POST /v1/chat/completions ") && seen.head.contains(&format!("Bearer {KEY}")),
        "{}",
        seen.head
    );
    assert_eq!(mcp.read(&run, "a.system"), "Be brief.");
    assert_has(&run["warnings"], "shows no reasoning");
}

#[test]
fn a_key_is_neither_stored_nor_logged_nor_redirected() {
    let elsewhere = Vendor::start(Seen::done);
    let location = format!("Location: {}/chat/completions\r\n", elsewhere.url);
    let bench = Bench::new(move |seen| {
        if seen.model == "m" { Reply::error(401, &format!("Bad key {KEY}")) } else { Reply::raw(307, &location, "") }
    });
    bench.write("w.yaml", single("fallback: ['B:moved']"));
    let run: Finished =
        bench.command(&["run", "w.yaml", "t", "--json"]).env("ATLAS_LOG", "trace").output().unwrap().into();
    assert_eq!(pluck(&run.json()["node_details"]["a"]["failures"], "code"), json!(["auth", "bad_request"]));
    let stored = files_under(&bench.path("runs")).into_iter().map(|file| std::fs::read_to_string(file).unwrap());
    assert!(!stored.chain([run.stdout, run.stderr]).any(|content| content.contains(KEY)));
    assert!(elsewhere.seen().is_empty());
}
