//! llama.cpp's real server, running SmolLM2-135M.
#![cfg(unix)]

use crate::support::*;

pub const QUESTION: &str = "What is the capital of France?";

/// The server, once it has loaded its model, and its address.
pub fn start(bench: &Bench, context_tokens: &str) -> (Process, String) {
    let (mut command, log) =
        (bench.program(required("ATLAS_TEST_LLAMA_SERVER")), bench.path(&format!("llama-{context_tokens}.log")));
    command.arg("--model").arg(required("ATLAS_TEST_GGUF")).args([
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--api-key",
        KEY,
    ]);
    command.args(["--ctx-size", context_tokens, "--parallel", "1", "--threads", "1", "--temp", "0", "--alias", "smol"]);
    let process = Process(Some(
        command.stdout(std::process::Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap(),
    ));
    let address = || {
        let log = std::fs::read_to_string(&log).unwrap();
        Some(log.split_once("is listening on ")?.1.split_once('\n')?.0.trim().to_owned())
    };
    wait_until("llama.cpp listens", || address().is_some());
    (process, address().unwrap())
}

pub fn ask(mcp: &mut Mcp, fields: &str, task: &str) -> Value {
    let yaml = single(fields).replace("prompt: a", "prompt: Answer the question.");
    let mut run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": task}));
    while run["status"] == "running" {
        run = mcp.wait(&run);
    }
    run
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_real_server_answers_truncates_and_refuses_on_each_protocol() {
    let bench = Bench::echo();
    let (_server, url) = start(&bench, "512");
    let providers = json!([
        {"id": "A", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": format!("{url}/v1"), "structuredOutput": "json_schema"},
        {"id": "B", "apiKeyEnv": "TEST_KEY", "models": ["*"], "anthropicBaseUrl": url},
        {"id": "C", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": format!("{url}/v1"), "preferTransport": "responses"},
        {"id": "Keyless", "models": ["*"], "openaiBaseUrl": format!("{url}/v1")},
    ]);
    bench.configure("providers.json", json!({"providers": providers}));
    let mut mcp = bench.mcp();
    for model in ["model: 'A:smol'", "model: 'B:smol'", "model: 'C:smol'"] {
        assert_has(&ask(&mut mcp, model, QUESTION)["outputs"]["a"]["text"], "Paris");
        let cut = ask(&mut mcp, &format!("{model}, max_output_tokens: 3"), QUESTION);
        assert_eq!((&cut["failed_code"], &cut["totals"]["output_tokens"]), (&json!("output_truncated"), &json!(3)));
        let refused = ask(&mut mcp, model, &"word ".repeat(2000));
        assert_eq!((&refused["failed_code"], &refused["totals"]["cost_usd"]), (&json!("bad_request"), &json!(0.0)));
        assert_has(&refused["failed_error"], "exceeds the available context size");
    }
    let schema = "output_schema: {required: [city], properties: {city: {type: string, enum: [Paris]}}, additionalProperties: false}";
    assert_eq!(ask(&mut mcp, schema, QUESTION)["status"], "done");
    assert_eq!(ask(&mut mcp, "model: 'Keyless:smol'", QUESTION)["failed_code"], "auth");
    let mut probe = bench.command(&["doctor", "--json", "--probe", "A,B"]);
    let report = Finished::from(probe.env("PATH", bench.path("empty")).output().unwrap()).json();
    assert_eq!((&report["ok"], &report["providers"][1]["listed_models"]), (&json!(true), &json!(["smol"])), "{report}");
}

#[test]
#[ignore = "needs llama.cpp and the Claude CLI"]
fn a_step_falls_back_from_a_plugin_to_llama_cpp_to_the_claude_cli() {
    let bench = Bench::new(|_| Reply::error(402, "Insufficient Balance"));
    let (_server, url) = start(&bench, "2048");
    let providers = json!([
        {"id": "Loaded", "plugin": built_plugin("deepseek"), "apiKeyEnv": "TEST_KEY", "openaiBaseUrl": bench.vendor.url},
        {"id": "A", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": format!("{url}/v1"), "maxOutputTokens": 3},
        crate::claude_cli::real_entry(&url),
    ]);
    bench.configure("providers.json", json!({"providers": providers}));
    let run = ask(&mut bench.mcp(), "model: 'Loaded:deepseek-flash', fallback: ['A:smol', 'Claude:haiku']", QUESTION);
    assert_has(&run["outputs"]["a"]["text"], "Paris");

    let (starts, ends) =
        (json!(bench.events_of(id(&run), "call_started")), json!(bench.events_of(id(&run), "call_finished")));
    assert_eq!(pluck(&starts, "model"), json!(["Loaded:deepseek-flash", "A:smol", "Claude:haiku"]));
    assert_eq!(pluck(&ends, "code"), json!(["out_of_credit", "output_truncated", null]));
    assert_eq!(ends[0]["reason"], "HTTP 402: Insufficient Balance");
    let costs = pluck(&ends, "cost");
    assert_eq!(pluck(&costs, "basis"), json!(["known", "known", "known"]));
    assert!(
        costs[0]["nanousd"] == 0 && costs[1]["nanousd"].as_u64() > Some(0) && costs[2]["nanousd"].as_u64() > Some(0),
        "{costs}"
    );
    bench.assert_verified(id(&run));
}
