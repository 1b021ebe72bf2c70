//! The cap, and what calls are charged.

use crate::support::*;

/// Ten parallel nodes, each of which reserves exactly $0.30.
fn ten_dear_calls(bench: &Bench) -> String {
    bench.configure("pricing.json", json!({"prices": {"A:*": {"input_per_m": 0, "output_per_m": 300}}}));
    let nodes: String = (0..10)
        .map(|index| format!("  - {{id: n{index}, type: llm, prompt: n{index}, max_output_tokens: 1000}}\n"))
        .collect();
    format!("name: dear\nnodes:\n{nodes}guards: {{max_cost_usd: 1}}\n")
}

#[test]
fn a_parallel_wave_stops_at_the_cap() {
    let bench = Bench::new(|seen| seen.done().tokens(20, 1000));
    let run = bench.mcp().run(&ten_dear_calls(&bench));
    assert_eq!(
        (&run["failed_code"], &run["totals"]["cost_usd"], bench.vendor.tags().len()),
        (&json!("budget_exceeded"), &json!(0.9), 3)
    );
    assert_has(&run["next"], "guards.max_cost_usd");
}

#[test]
fn a_call_that_does_not_fit_waits_for_reservations_to_settle() {
    let bench = Bench::new(|seen| seen.done().tokens(20, 10));
    let run = bench.mcp().run(&ten_dear_calls(&bench));
    assert_eq!((&run["status"], &run["totals"]["cost_usd"]), (&json!("done"), &json!(0.03)));
    bench.assert_verified(id(&run));
}

#[test]
fn a_crash_does_not_refill_the_budget() {
    let bench = Bench::new(|_| Reply::never());
    bench.write("w.yaml", ten_dear_calls(&bench));
    let process = bench.spawn(&["run", "w.yaml", "t"]);
    wait_until("three calls are in flight", || bench.vendor.tags().len() == 3);
    drop(process);
    let run = bench.cli_json(&["resume", &bench.run_ids()[0]]);
    assert_eq!((&run["failed_code"], bench.vendor.tags().len()), (&json!("budget_exceeded"), 3));
    let totals = &run["totals"];
    assert_eq!(
        [&totals["known_actual_cost_usd"], &totals["accounted_cost_usd"], &totals["cost_usd"]],
        [&json!(0.0), &json!(0.9), &Value::Null]
    );
}

#[test]
fn the_lowest_of_the_three_caps_applies() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    for (owner, workflow, call, source) in [(1, 2, 3, "settings"), (3, 1, 2, "workflow"), (2, 3, 1, "call")] {
        bench.configure("settings.json", json!({"max_cost_usd": owner}));
        let yaml = format!("{CHAIN}guards: {{max_cost_usd: {workflow}}}");
        let guards = &mcp.ok("dry_run_workflow", json!({"yaml": yaml, "task": "t", "max_cost_usd": call}))["guards"];
        assert_eq!((&guards["max_cost_usd"], &guards["max_cost_set_by"]), (&json!(1.0), &json!(source)));
    }
    bench.configure("settings.json", json!({"max_cost_usd": 0.001}));
    let run = mcp.ok("run_workflow", json!({"yaml": CHAIN, "task": "t", "model": "A:m", "max_cost_usd": 100}));
    assert_eq!((&run["failed_code"], bench.vendor.tags().len()), (&json!("budget_exceeded"), 0));
}

#[test]
fn an_unpriced_model_cannot_escape_a_cap_even_as_a_fallback() {
    let bench = Bench::echo();
    bench.configure("pricing.json", json!({"prices": {"A:*": {"input_per_m": 1, "output_per_m": 1}}}));
    let mut mcp = bench.mcp();
    let refused = mcp.err("run_workflow", json!({"yaml": single("fallback: ['B:x']"), "task": "t", "max_cost_usd": 5}));
    assert_eq!(refused["code"], "price_unknown");
    assert_has(text(&refused["next"]), r#""B:x": {"input_per_m": "#);
    bench.assert_nothing_started();
    let totals = &mcp.run(&single("model: 'B:x'"))["totals"];
    assert_eq!((&totals["cost_usd"], &totals["actual_cost_unknown_count"]), (&Value::Null, &json!(1)));
}

#[test]
fn cached_and_reasoning_tokens_are_each_charged_once() {
    let reasoning = json!({"reasoning_tokens": 900});
    let cases = [
        (
            json!({"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 900}}),
            0.00019,
        ),
        (json!({"input_tokens": 100, "output_tokens": 0, "cache_read_input_tokens": 900}), 0.00019),
        (json!({"prompt_tokens": 10, "completion_tokens": 1000, "completion_tokens_details": reasoning}), 0.00201),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 100, "total_tokens": 1010, "completion_tokens_details": reasoning}),
            0.00201,
        ),
    ];
    let script = cases.clone();
    let bench = Bench::new(move |seen| seen.done().usage(script[seen.nth].0.clone()));
    let mut mcp = bench.mcp();
    for (usage, cost) in cases {
        assert_eq!(mcp.run(&single(""))["totals"]["cost_usd"], cost, "{usage}");
    }
}

#[test]
fn usage_above_a_reservation_is_recorded_in_full_and_stops_the_run() {
    let bench = Bench::new(|seen| seen.done().tokens(1_000_000, 500_000));
    let run = bench.mcp().run(&format!("{CHAIN}guards: {{max_cost_usd: 1}}"));
    assert_eq!(
        (&run["failed_code"], &run["totals"]["cost_usd"], &run["nodes_done"]),
        (&json!("budget_exceeded"), &json!(2.0), &json!(["a"]))
    );
    assert_has(&bench.cli_json(&["verify", id(&run)])["notes"], "more usage than was reserved");
}

const TANGLE: &str = "
name: tangle
entry: draft
nodes:
  - {id: draft, type: llm, prompt: draft, system: Be brief., COMMON}
  - {id: x, type: llm, prompt: x, consumes: [task, draft.output], on_error: continue, COMMON}
  - {id: y, type: llm, prompt: y, consumes: [draft.output], on_error: continue, COMMON}
  - {id: z, type: llm, prompt: z, consumes_optional: [z.output], on_error: continue, COMMON}
  - {id: judge, type: llm, prompt: judge, consumes_optional: [x.output, x.error, y.output, z.output], output_schema: {required: [verdict]}, COMMON}
edges:
  - {from: draft, to: x}
  - {from: draft, to: y}
  - {from: draft, to: z}
  - {from: x, to: judge}
  - {from: y, to: judge}
  - {from: z, to: judge}
  - {from: judge, when: again, to: draft}
  - {from: judge, when: __exhausted__, to: END}
";

/// As dear as a vendor can be within its limits: a token per byte, full replies, and often no usage.
fn greedy(seen: &Seen, random: &mut fastrand::Rng) -> Reply {
    let cap = seen.body["max_tokens"].as_u64().unwrap();
    let full = format!(r#"{{"verdict": "again", "pad": "{}"}}"#, "-".repeat(cap as usize * 16 - 31));
    let reply = match random.u8(0..10) {
        0 => return Reply::error(500, &"\u{1}".repeat(900)),
        1 | 2 => Reply::text(&full[1..]),
        3 => Reply::text(full).finish("length"),
        _ => Reply::text(full),
    };
    if random.bool() { reply.usage(Value::Null) } else { reply.tokens(seen.prompt.len() as u64 + 200, cap) }
}

/// Holds what the vendor has served since it was last asked, at its own prices, against the calls in these events.
fn assert_bill_is_accounted(bench: &Bench, prices: &Value, events: &[Value]) {
    let served = bench.vendor.take();
    let calls = Vec::from_iter(
        events.iter().filter(|event| event["type"] == "call_finished" && event["verdict"] != "outcome_unknown"),
    );
    assert_eq!(served.len(), calls.len());
    let cost = |seen: &Seen| {
        let rate = |name: &str| prices[if seen.model == "backup" { "B:*" } else { "A:*" }][name].as_f64().unwrap();
        let output_tokens = seen.body["max_tokens"].as_f64().unwrap();
        ((seen.prompt.len() + 200) as f64 * rate("input_per_m") + output_tokens * rate("output_per_m")) / 1e6
            + rate("per_call_usd")
    };
    // It charges nothing for a server error, and the dearest requests are taken to be those.
    let free = calls.iter().filter(|call| call["code"] == "unavailable").count();
    let mut costs = Vec::from_iter(served.iter().map(cost));
    costs.sort_by(f64::total_cmp);
    let billed: f64 = costs[..costs.len() - free].iter().sum();
    let accounted = calls.iter().map(|call| call["cost"]["nanousd"].as_f64().unwrap()).sum::<f64>() / 1e9;
    assert!(billed <= accounted + 1e-6, "the vendor billed {billed}, and the ledger accounts for {accounted}");
}

#[test]
fn under_random_prices_caps_parallelism_and_crashes_cost_passes_neither_cap_nor_quote() {
    let nanos = |usd: &Value| (usd.as_f64().unwrap() * 1e9).round() as u64;
    let mut endings = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let faults = std::sync::Mutex::new(random.fork());
        let bench = Bench::new(move |seen| greedy(seen, &mut faults.lock().unwrap()));
        let mut price = || json!({"input_per_m": random.f64() * 20.0, "output_per_m": random.f64() * 80.0, "cache_write_per_m": random.f64() * 25.0, "per_call_usd": random.f64() / 1000.0});
        let prices = json!({"A:*": price(), "B:*": price()});
        bench.configure("pricing.json", json!({"prices": prices}));
        let common =
            format!("fallback: ['B:backup'], retry: {}, max_output_tokens: {}", random.u8(0..3), random.u16(10..300));
        let guards = format!("guards: {{max_iterations: {}, max_parallelism: {}}}", random.u8(1..4), random.u8(1..4));
        bench.write("w.yaml", TANGLE.replace("COMMON", &common) + &guards);

        let quote = nanos(&bench.cli_json(&["run", "w.yaml", "t", "--dry-run"])["quote"]["worst_case_usd"]);
        let cap = (quote as f64 * [0.02, 0.1, 0.3, 5.0][random.usize(0..4)]) as u64;
        let mut run = bench.cli_json(&["run", "w.yaml", "t", "--max-cost", &format!("{:.9}", cap as f64 / 1e9)]);
        let run_id = id(&run).to_owned();
        assert_bill_is_accounted(&bench, &prices, &bench.events(&run_id));
        for _ in 0..random.u8(0..4) {
            let kept = random.usize(1..bench.events(&run_id).len());
            bench.cut_ledger(&run_id, kept);
            run = bench.cli_json(&["resume", &run_id]);
            assert_bill_is_accounted(&bench, &prices, &bench.events(&run_id)[kept..]);
        }

        let calls = bench.events_of(&run_id, "call_finished");
        let cost = |call: &Value| call["cost"]["nanousd"].as_u64().unwrap();
        let lost: u64 = calls.iter().filter(|call| call["verdict"] == "outcome_unknown").map(cost).sum();
        let accounted: u64 = calls.iter().map(cost).sum();
        assert_eq!(accounted, nanos(&run["totals"]["accounted_cost_usd"]), "seed {seed}");
        assert!(
            accounted <= cap && accounted <= quote + lost,
            "seed {seed}: {accounted} of cap {cap}, quote {quote}, lost {lost}"
        );
        bench.assert_verified(&run_id);
        endings.insert((run["status"] == "done", run["failed_code"] == "budget_exceeded", lost > 0));
    }
    assert!(
        [(true, false, false), (true, false, true), (false, true, false), (false, true, true)]
            .iter()
            .all(|kind| endings.contains(kind)),
        "{endings:?}"
    );
}
