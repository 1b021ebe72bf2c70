//! The home and its files.

use crate::support::*;

#[test]
fn an_empty_home_works_and_names_what_is_missing() {
    let bench = Bench::echo();
    std::fs::remove_dir_all(bench.path("config")).unwrap();
    let refused = bench.cli(&["run", "pros-and-cons", "t", "--json"]);
    assert_eq!((refused.code, &refused.json()["code"]), (2, &json!("unbound_model")));
    assert_has(&refused.json()["error"], if cfg!(feature = "local") { "Local:smollm2-360m" } else { "Ready models: " });
    assert_eq!(bench.cli_json(&["runs"])["runs"], json!([]));
    assert_eq!(files_under(&bench.path("")), Vec::<std::path::PathBuf>::new());
}

#[test]
fn init_and_a_servers_first_start_write_templates_that_load_and_overwrite_nothing() {
    let bench = Bench::echo();
    let before = std::fs::read(bench.path("config/providers.json")).unwrap();
    assert_eq!(
        bench.cli_json(&["init"])["written"],
        json!(["config/agents.json", "config/capabilities.json", "demo-project"].map(|name| bench.path(name)))
    );
    assert_eq!(std::fs::read(bench.path("config/providers.json")).unwrap(), before);

    std::fs::remove_dir_all(bench.path("config")).unwrap();
    assert_has(&bench.mcp().ok("list_models", json!({}))["models"], "OPENAI_API_KEY");
    assert_eq!(files_under(&bench.path("config")).len(), 6);
}

#[test]
fn files_saved_on_windows_give_the_same_plan() {
    let bench = Bench::echo();
    let yaml = "name: 审查\nnodes:\n  - id: a\n    type: llm\n    prompt: |\n      第一行\n      第二行\n";
    bench.write("w.yaml", yaml);
    let hash = || bench.cli_json(&["run", "w.yaml", "任务", "--dry-run"]);
    let clean = hash();
    assert_eq!((&clean["blockers"], &clean["nodes"][0]["prompt"]), (&json!([]), &json!("第一行\n第二行\n")));
    for file in ["w.yaml", "config/.env", "config/providers.json", "config/pricing.json", "config/settings.json"] {
        let content = std::fs::read_to_string(bench.path(file)).unwrap();
        bench.write(file, format!("\u{feff}{}\r\n", content.trim_end().replace('\n', "\r\n")));
    }
    assert_eq!(hash(), clean);
}

#[test]
fn a_bad_config_file_is_refused_with_its_place_and_without_its_secrets() {
    let provider = |fields: &str| format!(r#"{{"providers": [{{"id": "A", "models": ["*"], {fields}}}]}}"#);
    let cases = [
        ("providers.json", "{\n  \"providers\": [],\n}".to_owned(), "line 3, column 1"),
        ("providers.json", provider(r#""openaiBaseURL": "http://localhost""#), "providers[0].openaiBaseUrl"),
        ("providers.json", provider(r#""openaiBaseUrl": "localhost:11434""#), "Start it with https://"),
        ("providers.json", provider(r#""openaiBaseUrl": "http://u:sk-secret@localhost""#), "Leave out credentials"),
        (
            "providers.json",
            provider(r#""openaiBaseUrl": "http://localhost", "apiKeyEnv": "sk-secret""#),
            "providers[0].apiKeyEnv",
        ),
        ("providers.json", provider(r#""maxConcurrency": 0"#), "providers[0].maxConcurrency"),
        ("pricing.json", r#"{"prices": {"A:m": {"input_per_m": "$1"}}}"#.to_owned(), "prices.A:m.input_per_m"),
        ("pricing.json", r#"{"A:m": {"input_per_m": 1}}"#.to_owned(), "missing field `prices`"),
        ("settings.json", String::new(), "The file is empty"),
        ("settings.json", r#"{"max_cost_usd": "5"}"#.to_owned(), "expected a number"),
        ("settings.json", r#"{"max_cost": 1}"#.to_owned(), "max_cost_usd"),
        ("capabilities.json", r#"{"capabilities": {"A:m": {"kind": "deep"}}}"#.to_owned(), "`effort`"),
        ("capabilities.json", r#"{"capabilities": {"A:m": {"kind": null}}}"#.to_owned(), "Fix that key or value"),
        (".env", "TEST_KEY=x\nsk-secret\n".to_owned(), "line 2"),
    ];
    for (file, content, words) in cases {
        let bench = Bench::echo();
        bench.write(&format!("config/{file}"), content);
        let refused = bench.cli(&["run", "pros-and-cons", "t"]);
        assert!(
            refused.code == 2 && refused.stderr.contains(file) && !refused.stderr.contains("sk-secret"),
            "{refused:?}"
        );
        assert_has(&refused.stderr, words);
        bench.assert_nothing_started();
    }
}

#[test]
fn keys_are_read_afresh_for_each_run_and_the_environment_wins() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    bench.write("config/.env", "TEST_KEY=“curly”");
    assert_has(&mcp.err("run_workflow", json!({"yaml": single(""), "task": "t"}))["error"], "curly quote");
    bench.write("config/.env", "TEST_KEY=from-file");
    mcp.run(&single(""));
    bench.write("w.yaml", single(""));
    bench.command(&["run", "w.yaml", "t"]).env("TEST_KEY", "from-environment").output().unwrap();
    let seen = bench.vendor.seen();
    assert_has(&seen[0].head, "Bearer from-file");
    assert_has(&seen[1].head, "Bearer from-environment");
}

#[test]
fn an_entry_with_a_built_in_id_configures_that_provider() {
    let bench = Bench::echo();
    let entries = json!([
        {"id": "openai", "apiKeyEnv": "TEST_KEY", "models": ["small"], "openaiBaseUrl": bench.vendor.url, "maxOutputTokens": 77, "comment": "ignored"},
        {"id": "Other", "apiKeyEnv": "TEST_KEY", "models": ["x"], "anthropicBaseUrl": bench.vendor.url},
    ]);
    bench.configure("providers.json", json!({"_readme": ["notes"], "providers": entries}));
    let mut mcp = bench.mcp();
    assert_eq!(mcp.run(&single("model: 'OPENAI:small'"))["node_details"]["a"]["model_used"], "OpenAI:small");
    let body = &bench.vendor.seen()[0].body;
    assert_eq!((&body["max_completion_tokens"], body.get("max_tokens")), (&json!(77), None));
    let preview = mcp.dry_run(&single("model: 'OpenAI:smal', fallback: ['Other:x']"));
    assert_eq!(pluck(&preview["blockers"], "code"), json!(["unknown_model"]));
}

#[test]
fn a_model_that_cannot_think_blocks_as_primary_and_is_passed_over_as_fallback() {
    let bench = Bench::new(|seen| if seen.model == "m" { Reply::error(500, "down") } else { seen.done() });
    bench.configure("capabilities.json", json!({"capabilities": {"B:plain": {"kind": "none"}}}));
    let mut mcp = bench.mcp();
    assert_eq!(mcp.dry_run(&single("model: 'B:plain', thinking: high"))["blockers"][0]["code"], "thinking_unsupported");
    let run = mcp.run(&single("fallback: ['B:plain', 'B:deep'], thinking: high"));
    assert_eq!(pluck(&run["node_details"]["a"]["failures"], "code"), json!(["unavailable", "thinking_unsupported"]));
    assert_eq!(bench.vendor.models(), ["m", "deep"]);
}

#[test]
fn a_server_on_this_machine_is_not_reached_through_the_proxy() {
    let (bench, proxy) = (Bench::echo(), Vendor::start(Seen::done));
    bench.write("w.yaml", single(""));
    bench.command(&["run", "w.yaml", "t"]).env("HTTP_PROXY", &proxy.url).output().unwrap();
    assert_eq!((bench.vendor.tags().len(), proxy.tags().len()), (1, 0));
}

#[test]
fn a_model_that_the_owner_has_priced_is_listed_though_its_provider_takes_any_name() {
    let bench = Bench::echo();
    let provider = json!({"id": "Studio", "openaiBaseUrl": "http://127.0.0.1:9", "models": ["*"]});
    bench.configure("providers.json", json!({"providers": [provider]}));
    assert_has(bench.cli(&["doctor"]).stdout, "cannot use its models, for want of a price");

    bench.configure("pricing.json", json!({"prices": {"studio:m1": {"input_per_m": 2, "output_per_m": 3}}}));
    let models = &bench.cli_json(&["models", "Studio"])["models"];
    assert_eq!(pluck(models, "model"), json!(["Studio:m1", "Studio:*"]));
    assert_eq!(models[0]["price"]["input_per_m"], 2.0);
    assert!(!bench.cli(&["doctor"]).stdout.contains("cannot use its models"));
}
