//! `atlas doctor`.

use crate::support::*;

/// With nothing on `PATH`, so that no `claude` of the developer's is run.
fn doctor(bench: &Bench, args: &[&str]) -> Finished {
    bench.command(&[&["doctor"], args].concat()).env("PATH", bench.path("empty")).output().unwrap().into()
}

fn findings<'a>(report: &'a Value, provider: &str) -> &'a Value {
    &report["providers"].as_array().unwrap().iter().find(|one| one["id"] == provider).unwrap()["findings"]
}

#[test]
fn an_empty_home_is_healthy_and_each_vendor_has_its_fix() {
    let bench = Bench::echo();
    std::fs::remove_dir_all(bench.path("config")).unwrap();
    let told = doctor(&bench, &[]);
    assert_eq!(told.code, 0, "{told:?}");
    for fix in ["DEEPSEEK_API_KEY=<the key>", "SUPERAI_BASE_URL=<the address>", "ANTHROPIC_API_KEY=", "npm install -g"]
    {
        assert_has(&told.stdout, fix);
    }
}

#[test]
fn every_fault_is_named_at_once_with_no_call_and_no_key_shown() {
    let bench = Bench::echo();
    bench.write("config/pricing.json", "{,}");
    bench.write("config/capabilities.json", "[]x");
    bench.write("config/.env", format!("DEEPSEEK_APIKEY={KEY}\nSUPERAI_API_KEY={KEY}\n"));
    let told = doctor(&bench, &["--json"]);
    let report = told.json();
    for words in ["pricing.json", "capabilities.json", "Did you mean `DEEPSEEK_API_KEY`?", "default_model is A:m"] {
        assert_has(&report["findings"], words);
    }
    let health = ["A", "SuperAI", "OpenAI"].map(|provider| findings(&report, provider)[0]["health"].clone());
    assert_eq!((told.code, json!(health)), (1, json!(["broken", "broken", "not_set_up"])));
    assert!(!told.stdout.contains(KEY) && bench.vendor.seen().is_empty());
}

#[test]
fn a_probe_makes_a_few_small_calls_to_each_provider_and_lists_its_models() {
    let bench = Bench::new(|seen| match seen.model.as_str() {
        "broke" => Reply::error(429, &format!("insufficient_quota for {KEY}")),
        _ => Reply::text("").finish("length").tokens(10, 64),
    });
    let provider =
        |id, model| json!({"id": id, "apiKeyEnv": "TEST_KEY", "models": [model], "openaiBaseUrl": bench.vendor.url});
    bench.configure("providers.json", json!({"providers": [provider("A", "*"), provider("B", "broke")]}));
    bench.configure("settings.json", json!({}));
    assert_eq!((doctor(&bench, &[]).code, bench.vendor.seen().len()), (0, 0));

    let told = doctor(&bench, &["--json", "--probe"]);
    let report = told.json();
    assert_eq!(
        (&report["providers"][0]["listed_models"], &report["providers"][0]["probe_cost_usd"]),
        (&json!(["listed-1", "listed-2"]), &json!(0.000414))
    );
    assert_has(&findings(&report, "B")[1]["fix"], "Top up");
    let mut calls: Vec<_> =
        bench.vendor.take().iter().map(|seen| format!("{} {}", seen.model, seen.body["max_tokens"])).collect();
    calls.sort();
    assert_eq!(
        (told.code, told.stdout.contains(KEY), calls.join(", ").as_str()),
        (1, false, "broke 64, listed-1 2048, listed-1 2048, listed-1 64")
    );
    assert_eq!((doctor(&bench, &["--probe", "a"]).code, bench.vendor.models()), (0, vec!["listed-1".to_owned(); 3]));
    assert!(!bench.path("models").exists());
}

#[test]
fn a_probe_fails_a_server_that_is_down_even_with_no_model_to_call() {
    let bench = Bench::echo();
    let closed = format!("127.0.0.1:{}", free_port());
    bench.configure(
        "providers.json",
        json!({"providers": [{"id": "Down", "models": ["*"], "openaiBaseUrl": format!("http://{closed}")}]}),
    );
    bench.configure("settings.json", json!({}));
    let told = doctor(&bench, &["--probe"]);
    assert!(told.code == 1 && told.stdout.contains("is the right address, and is up"), "{told:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_sandbox_that_apparmor_stops_has_that_named_as_its_fix() {
    let bench = Bench::echo();
    bench.configure("agents.json", json!({"allow_commands": true}));
    bench.script("empty/bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    let told = doctor(&bench, &[]).stdout;
    assert!(told.contains("bwrap-userns-restrict") && !told.contains("Install bubblewrap"), "{told}");
}

#[test]
fn misspelt_keys_are_named_and_no_other_vendors_variable_is_suggested() {
    let bench = Bench::echo();
    bench.configure("providers.json", json!({"_readme": "", "providers": [{"id": "Groq", "baseUrl": "http://x/v1"}]}));
    bench.write("config/.env", "GOOGLE_API_KEY=k\nQWEN_API_KEY=k\nOPENAI_API_BASE=u\nDEEPSEEK_BASE_URL=u\n");
    let told = doctor(&bench, &[]).stdout;
    assert_has(&told, "providers.json has keys that are ignored: providers.0.baseUrl\n");
    let suggested = Vec::from_iter(told.split("Did you mean `").skip(1).filter_map(|rest| rest.split('`').next()));
    assert_eq!(suggested, ["GEMINI_API_KEY", "OPENAI_BASE_URL", "DASHSCOPE_API_KEY"]);
    assert_has(&told, "Give the address as the provider's openaiBaseUrl");
}
