//! A server that refuses a setting of a model that Atlas knows nothing of.

use crate::support::*;

const LEFT_OUT: &str = "`temperature` was not sent: the server refused it";

fn refusing(settings: &'static [&'static str]) -> Bench {
    Bench::new(move |seen| match settings.iter().find(|setting| seen.body.get(**setting).is_some()) {
        Some(setting) => Reply::error(400, &format!("Unsupported parameter: '{setting}'")),
        None => seen.done(),
    })
}

fn temperatures(bench: &Bench) -> Value {
    bench.vendor.take().iter().map(|seen| seen.body["temperature"].clone()).collect()
}

#[test]
fn each_refused_setting_is_left_out_in_turn_with_no_retry_used_and_the_run_says_so() {
    let bench = refusing(&["temperature", "seed", "reasoning_effort"]);
    let mut mcp = bench.mcp();
    let run = mcp.run(&single("temperature: 0, seed: 7, thinking: low"));
    assert_eq!((&run["status"], bench.vendor.seen().len()), (&json!("done"), 4), "{run}");
    for words in [LEFT_OUT, "`seed` was not sent", "`thinking` was not sent"] {
        assert_has(&run["warnings"], words);
    }
    bench.assert_verified(id(&run));
    assert_eq!(mcp.ok("run_workflow", json!({"reuse_from": run["run_id"]}))["totals"]["calls"], 0);
}

#[test]
fn a_refusal_that_outlasts_the_setting_fails_after_one_more_try() {
    let bench = Bench::new(|_| Reply::error(400, "The temperature of the room is wrong"));
    let run = bench.mcp().run(&single("temperature: 0, retry: 3"));
    assert_eq!((&run["failed_code"], temperatures(&bench)), (&json!("bad_request"), json!([0.0, null])));
}

#[test]
fn later_items_of_a_list_are_not_refused_again() {
    let bench = refusing(&["temperature"]);
    let yaml = single("temperature: 0, for_each: {over: xs}, consumes: [item]")
        + "inputs: {xs: {type: array}}\nguards: {max_parallelism: 1}\n";
    let run = bench.mcp().run_with(&yaml, json!({"xs": Vec::from_iter(0..20)}));
    assert_eq!(run["status"], "done", "{run}");
    let refused = bench.vendor.seen().iter().filter(|seen| seen.body.get("temperature").is_some()).count();
    // Items begin a little ahead of their slot, and those have their requests ready.
    assert!((1..=3).contains(&refused), "{refused}");
    assert_eq!(run["warnings"].to_string().matches(LEFT_OUT).count(), 1, "{}", run["warnings"]);
}

#[test]
fn what_a_refusal_taught_outlasts_a_crash() {
    let bench = refusing(&["temperature"]);
    let mut mcp = bench.mcp();
    let run = mcp.run(&single("temperature: 0"));
    let refusal = bench.events(id(&run)).iter().position(|event| event["type"] == "call_finished").unwrap();
    bench.cut_ledger(id(&run), refusal + 1);
    bench.vendor.take();
    let resumed = mcp.ok("resume_run", json!({"run_id": run["run_id"]}));
    assert_eq!((&resumed["status"], temperatures(&bench)), (&json!("done"), json!([null])));
    assert_has(&resumed["warnings"], LEFT_OUT);
}

#[test]
fn a_probe_names_the_line_that_spares_every_run_the_refusal() {
    let bench = refusing(&["stream_options"]);
    let mut probe = bench.command(&["doctor", "--probe", "A:m"]);
    let told = Finished::from(probe.env("PATH", bench.path("empty")).output().unwrap());
    assert_has(&told.stdout, r#"give A:m "refuses": ["stream_options"] in capabilities.json"#);

    bench.configure("capabilities.json", json!({"capabilities": {"A:m": {"refuses": ["stream_options"]}}}));
    bench.vendor.take();
    assert_eq!((&bench.mcp().run(&single(""))["status"], bench.vendor.seen().len()), (&json!("done"), 1));
}

#[test]
fn a_server_that_wants_the_newer_cap_field_gets_it() {
    let bench = Bench::new(|seen| match seen.body.get("max_tokens") {
        Some(_) => Reply::error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        None => seen.done(),
    });
    assert_has(&bench.mcp().run(&single(""))["warnings"], "was sent as `max_completion_tokens`");
    assert_eq!(bench.vendor.seen()[1].body["max_completion_tokens"], 8192);
}

#[test]
fn a_gateway_without_the_responses_api_is_sent_chat_completions() {
    let bench = crate::strict::every_vendor(|seen| {
        if seen.head.contains("/responses ") { Reply::raw(404, "", "not found") } else { seen.done() }
    });
    let run = bench.mcp().run(&single("model: 'OpenAI:gpt-5.6-luna', tools: [kb_list_collections]"));
    assert_eq!((&run["status"], bench.vendor.seen().len()), (&json!("done"), 2), "{run}");
    assert_has(&run["warnings"], "the server has no Responses API");
}
