//! Plugins: the guide's example, and every way of going wrong that can be contained.
#![cfg(unix)]

use crate::support::*;

/// Builds `<home>/plugins/<name>.so` with every warning as an error, and returns that relative path.
fn compile(bench: &Bench, name: &str, source: &str, flags: &[&str]) -> String {
    let (source, library) = (bench.write(&format!("plugins/{name}.c"), source), format!("plugins/{name}.so"));
    let mut cc = bench.program("cc");
    cc.args(["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC", "-o", &library, "-I"]);
    let built = Finished::from(cc.arg(project_file("providers/sdk/include")).arg(source).args(flags).output().unwrap());
    assert_eq!(built.code, 0, "{}", built.stderr);
    library
}

fn faulty(bench: &Bench, name: &str, flags: &[&str]) -> String {
    compile(bench, name, &std::fs::read_to_string(project_file("tests/plugins/faulty.c")).unwrap(), flags)
}

fn guides_example(bench: &Bench) -> String {
    let guide = std::fs::read_to_string(project_file("docs/plugins.md")).unwrap();
    compile(bench, "echo", guide.split_once("```c\n").unwrap().1.split_once("```").unwrap().0, &[])
}

#[test]
fn the_guides_example_answers_is_priced_and_stops_when_cancelled() {
    let bench = Bench::echo();
    bench.configure("providers.json", json!({"providers": [{"id": "Echo", "plugin": guides_example(&bench)}]}));
    let mut mcp = bench.mcp();
    let run = mcp
        .ok("run_workflow", json!({"yaml": single("model: 'Echo:fast'"), "task": "\"引号\" \\", "max_cost_usd": 0.01}));
    assert_eq!(
        (text(&run["outputs"]["a"]["text"]), &run["totals"]["cost_usd"]),
        (&*mcp.read(&run, "a.input"), &json!(0.001))
    );
    assert_eq!(mcp.dry_run(&single("model: 'Echo:other'"))["blockers"][0]["code"], "unknown_model");
    assert_eq!(mcp.run(&single("model: 'Echo:slow', timeout_s: 0.1"))["failed_code"], "timeout");
}

#[test]
fn a_plugin_that_cannot_be_loaded_blocks_only_its_own_models_and_can_be_fixed_without_a_restart() {
    let bench = Bench::echo();
    bench.write("plugins/text.so", "not a library");
    let whole = std::fs::read(built_plugin("panicking")).unwrap();
    bench.write("plugins/cut.so", &whole[..whole.len() / 8]);
    let cases = [
        #[cfg(target_os = "linux")]
        ("plugins/cut.so".to_owned(), "cut short"),
        ("plugins/missing.so".to_owned(), "there is no such file"),
        ("plugins/text.so".to_owned(), "text.so cannot be loaded"),
        (compile(&bench, "other", "int other(void) { return 0; }", &[]), "does not export `atlas_plugin`"),
        (faulty(&bench, "future", &["-DABI_VERSION=2"]), "it has ABI version 2, and this Atlas has 1"),
        (faulty(&bench, "mute", &["-DMUTE"]), "did not answer `describe`"),
        #[cfg(target_os = "linux")]
        (faulty(&bench, "unresolved", &["-DUNRESOLVED"]), "a_function_that_no_library_has"),
    ];
    let mut mcp = bench.mcp();
    let good = json!({"id": "A", "models": ["*"], "openaiBaseUrl": bench.vendor.url});
    for (library, words) in cases {
        bench.configure("providers.json", json!({"providers": [{"id": "P", "plugin": library}, good]}));
        let refused = mcp.err("run_workflow", json!({"yaml": single("model: 'P:fast'"), "task": "t"}));
        assert_eq!(refused["code"], "provider_not_ready");
        assert_has(&refused["error"], words);
        assert_has(pluck(&mcp.ok("list_models", json!({}))["models"], "blocker"), words);
        assert_eq!(mcp.run(&single(""))["status"], "done");
    }
    bench.configure("providers.json", json!({"providers": [{"id": "P", "plugin": "plugins/future.so"}]}));
    std::fs::rename(bench.path(&guides_example(&bench)), bench.path("plugins/future.so")).unwrap();
    assert_eq!(mcp.run(&single("model: 'P:fast'"))["status"], "done");
}

#[test]
fn bad_answers_panics_and_stray_prints_are_contained() {
    let bench = Bench::echo();
    let providers = json!([
        {"id": "C", "plugin": faulty(&bench, "faulty", &[]), "apiKeyEnv": "TEST_KEY", "options": {"region": "eu"}},
        {"id": "Rust", "plugin": built_plugin("panicking")},
    ]);
    bench.configure("providers.json", json!({"providers": providers}));
    let mut mcp = bench.mcp();
    for (model, code, words) in [
        ("C:garbage", "bad_response", "malformed"),
        ("C:stopless", "bad_response", "missing field `stop`"),
        ("C:null", "bad_response", "null"),
        ("C:silent", "bad_response", "neither a `reply` nor a `failure`"),
        ("C:stuck", "timeout", "no complete reply"),
        ("C:leaky", "auth", "bad key [key]"),
        ("Rust:panic", "bad_response", "the plugin panicked"),
    ] {
        let timeout_s = if code == "timeout" { 0.2 } else { 60.0 };
        let run = mcp.run(&single(&format!("model: '{model}', timeout_s: {timeout_s}")));
        assert_eq!(run["failed_code"], code, "{model}");
        assert_has(&run["failed_error"], words);
    }
    let limited = mcp.ok("run_workflow", json!({"yaml": single("model: 'C:limited'"), "task": "t", "patience_s": 0}));
    assert_eq!((&limited["failed_code"], &limited["totals"]["cost_usd"]), (&json!("rate_limited"), &json!(0.0)));
    // The client has held every line to JSON-RPC.
    for (model, output) in [("C:noisy", "fine"), ("Rust:calm", "still here")] {
        assert_eq!(mcp.run(&single(&format!("model: '{model}'")))["outputs"]["a"]["text"], output);
        bench.write("w.yaml", single(""));
        assert_eq!(bench.cli(&["run", "w.yaml", "t", "--model", model]).stdout, format!("{output}\n"));
    }
}

#[test]
fn neither_a_workflow_nor_a_runs_folder_can_name_a_library() {
    let bench = Bench::echo();
    let library = guides_example(&bench);
    let mut mcp = bench.mcp();
    assert_eq!(mcp.ok("validate_workflow", json!({"yaml": single(&format!("plugin: {library}"))}))["valid"], false);
    bench.configure("providers.json", json!({"providers": [{"id": "Echo", "plugin": library}]}));
    let run = mcp.run(&single("model: 'Echo:fast'"));
    assert!(!mcp.read(&run, text(&run["plan_sha256"])).contains("echo.so"));
    bench.cut_ledger(id(&run), 2);
    bench.configure("providers.json", json!({}));
    assert_has(bench.cli(&["resume", id(&run)]).stderr, "providers.json no longer names its plugin");
}
