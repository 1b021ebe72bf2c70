//! What a home has spent, and its daily cap.

use crate::support::*;

/// Each call reserves a little over $0.002, and costs that.
const CALL_USD: f64 = 0.002;
const MANY: &str = "
name: many
inputs: {rows: {default: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}
nodes: [{id: a, type: llm, prompt: a, max_output_tokens: 1000, for_each: {over: rows}}]
";

fn spending(daily_cap: Option<f64>) -> Bench {
    let bench = Bench::new(|seen| match &*seen.tag {
        "embed" => Reply::raw(200, "", json!({"data": [{"embedding": [1.0, 0.5]}], "usage": {"prompt_tokens": 100}})),
        "hang" => Reply::never(),
        _ => seen.done().tokens(100, 950).after_ms(30),
    });
    bench.set("settings.json", "max_cost_usd_per_day", json!(daily_cap));
    bench.write("many.yaml", MANY);
    bench
}

fn total(bench: &Bench) -> f64 {
    bench.cli_json(&["cost"])["total_usd"].as_f64().unwrap()
}

#[test]
fn six_processes_spend_the_daily_cap_and_no_more_even_after_a_prune() {
    let bench = spending(Some(0.05));
    let running = Vec::from_iter((0..6).map(|_| bench.spawn(&["run", "many.yaml", "task", "--json"])));
    let runs = Vec::from_iter(running.into_iter().map(|process| process.finish().json()));
    assert_eq!((bench.vendor.seen().len(), total(&bench)), (24, 0.048));
    let failed = runs.iter().find(|run| run["status"] == "failed").unwrap();
    assert_has(&failed["failed_error"], "set by max_cost_usd_per_day");
    assert!(!text(&failed["next"]).contains("a higher max_cost_usd"), "{}", failed["next"]);

    assert_eq!(bench.cli_json(&["prune", "--keep", "0"])["deleted"].as_array().unwrap().len(), 6);
    std::fs::remove_file(bench.path("accounts/today.json")).unwrap();
    assert_eq!(bench.cli_json(&["run", "many.yaml", "task"])["failed_code"], "budget_exceeded");
    assert_eq!((bench.vendor.seen().len(), total(&bench)), (24, 0.048));

    bench.set("settings.json", "max_cost_usd_per_day", json!(1));
    assert_eq!(bench.cli_json(&["resume", "last", "--retry-failed"])["status"], "done");
    assert_eq!(total(&bench), 0.068);
}

#[test]
fn runs_from_before_the_cap_and_calls_that_a_kill_lost_count() {
    let bench = spending(None);
    bench.cli(&["run", "many.yaml", "task"]);
    bench.set("settings.json", "max_cost_usd_per_day", json!(0.05));
    let killed = bench.spawn(&["run", "many.yaml", "task", "--set", "a.prompt=hang"]);
    wait_until("all its calls are in flight", || bench.vendor.prompts("hang").len() == 10);
    let waiting = bench.spawn(&["run", "many.yaml", "task", "--json"]);
    wait_until("the third run has spent what was left", || bench.vendor.prompts("a").len() >= 12);
    killed.signal("KILL");
    assert_eq!(waiting.finish().json()["failed_code"], "budget_exceeded");
    let cost = bench.cli_json(&["cost"]);
    assert_eq!(cost["rows"][0]["unknown_cost_calls"], 10);
    assert!((0.05 - 1.2 * CALL_USD..=0.05).contains(&total(&bench)), "{cost}");
}

#[test]
fn embeddings_and_probes_are_counted_and_capped() {
    let bench = spending(Some(1.0));
    bench.cli_json(&["kb", "create", "notes", "--embedding-model", "A:vectors"]);
    bench.cli(&["doctor", "--probe", "A:m"]);
    let cost = bench.cli_json(&["cost"]);
    assert_eq!(pluck(&cost["rows"], "name"), json!(["(probes)", "(embeddings)"]));
    assert_eq!(pluck(&cost["rows"], "cost_usd"), json!([0.006, 0.0001]));

    bench.vendor.take();
    bench.set("settings.json", "max_cost_usd_per_day", json!(0.0062));
    assert_eq!(bench.cli_json(&["kb", "create", "more", "--embedding-model", "A:vectors"])["code"], "budget_exceeded");
    assert_has(bench.cli(&["doctor", "--probe", "A:m"]).stdout, "max_cost_usd_per_day");
    assert_eq!(bench.cli_json(&["run", "many.yaml", "task"])["failed_code"], "budget_exceeded");
    assert_eq!(bench.vendor.tags(), [""; 0]);

    bench.configure("pricing.json", json!({}));
    assert_eq!(bench.cli_json(&["run", "many.yaml", "task"])["code"], "price_unknown");
}

#[test]
fn the_released_versions_runs_are_summed_by_day_model_and_workflow_before_and_after_a_prune() {
    let bench = spending(None);
    copy_folder(&project_file("tests/ledgers/v1"), &bench.path("runs"));
    let today = || bench.cli_json(&["cost", "--since", "today"])["total_usd"].as_f64().unwrap();
    let of_fixtures = today();
    bench.cli(&["run", "many.yaml", "task"]);
    let runs = bench.cli_json(&["runs"]);
    let of_runs: f64 =
        runs["runs"].as_array().unwrap().iter().map(|run| run["accounted_cost_usd"].as_f64().unwrap()).sum();
    let mut mcp = bench.mcp();
    let mut reports = || ["day", "model", "workflow"].map(|by| mcp.ok("get_cost", json!({"by": by})));
    let before = reports();
    assert!(of_runs > 0.02 && (total(&bench) - of_runs).abs() < 1e-12, "{of_runs} {}", before[0]);
    assert!(bench.cli_json(&["prune", "--keep", "0"])["deleted"].as_array().unwrap().len() > 1);
    assert_eq!(reports(), before);
    assert!((today() - of_fixtures - 0.02).abs() < 1e-12 && today() < of_runs);
    assert_has(bench.cli(&["cost", "--since", "lately"]).stderr, "Write it like 7d");
}

#[test]
fn a_dry_run_says_when_the_day_has_too_little_left() {
    let bench = Bench::echo();
    bench.set("settings.json", "max_cost_usd_per_day", json!(0.000_000_1));
    let warnings = bench.mcp().dry_run(&single(""))["warnings"].to_string();
    assert!(warnings.contains("of max_cost_usd_per_day is left") && !warnings.contains("no cost cap"), "{warnings}");
}
