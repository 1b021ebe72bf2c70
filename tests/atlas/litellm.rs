//! LiteLLM's real proxy, which reads each of the three protocols and writes its own replies in them.
#![cfg(unix)]

use std::net::{SocketAddr, TcpStream};

use crate::llama::{self, QUESTION, ask};
use crate::strict::strictly;
use crate::support::*;

/// `models` pairs each name that it serves with the chat completions server behind it.
fn start(bench: &Bench, models: &[(&str, String)]) -> (Process, String) {
    let served = |(name, url): &(&str, String)| {
        let behind = json!({"model": format!("hosted_vllm/{name}"), "api_base": url, "api_key": KEY});
        json!({"model_name": name, "litellm_params": behind})
    };
    let config =
        json!({"model_list": Vec::from_iter(models.iter().map(served)), "general_settings": {"master_key": KEY}});
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let log = std::fs::File::create(bench.path("litellm.log")).unwrap();
    let mut command = bench.program(required("ATLAS_TEST_LITELLM"));
    command.arg("--config").arg(bench.write("litellm.yaml", config.to_string()));
    command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
    // It would otherwise fetch these as it starts.
    command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True");
    let mut process = Process(Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()));
    // Beside the other tests, it can take longer to start than `wait_until` allows.
    while TcpStream::connect(address).is_err() {
        assert!(!process.has_exited(), "{}", bench.read("litellm.log"));
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    (process, format!("http://{address}"))
}

#[test]
#[ignore = "needs LiteLLM and llama.cpp"]
fn a_real_gateway_carries_an_answer_a_cut_reply_and_a_tool_loop_on_each_protocol() {
    let bench = Bench::new(strictly);
    let (_llama, llama_url) = llama::start(&bench, "512");
    let models = [("smol", format!("{llama_url}/v1")), ("puppet", bench.vendor.url.replace("/v1", "/plain/v1"))];
    let (_proxy, url) = start(&bench, &models);
    let providers = json!([
        {"id": "Chat", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": format!("{url}/v1")},
        {"id": "Responses", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": format!("{url}/v1"), "preferTransport": "responses"},
        {"id": "Messages", "apiKeyEnv": "TEST_KEY", "models": ["*"], "anthropicBaseUrl": url},
    ]);
    let price = json!({"input_per_m": 1, "output_per_m": 2});
    bench.configure("providers.json", json!({"providers": providers}));
    bench.configure("pricing.json", json!({"prices": {"Chat": price, "Responses": price, "Messages": price}}));
    let mut mcp = bench.mcp();
    for provider in ["Chat", "Responses", "Messages"] {
        let answered = ask(&mut mcp, &format!("model: '{provider}:smol', temperature: 0"), QUESTION);
        assert_eq!(answered["status"], "done", "{provider}: {answered}\n{}", bench.read("litellm.log"));
        assert_has(&answered["outputs"]["a"]["text"], "Paris");
        let cut = ask(&mut mcp, &format!("model: '{provider}:smol', max_output_tokens: 3"), QUESTION);
        assert_eq!(cut["failed_code"], "output_truncated", "{provider}: {cut}");

        let looped = ask(&mut mcp, &format!("model: '{provider}:puppet', tools: [kb_list_collections]"), "t");
        assert_eq!(
            (&looped["status"], &looped["totals"]["calls"]),
            (&json!("done"), &json!(3)),
            "{provider}: {looped}"
        );
        assert_has(&looped["outputs"]["a"]["text"], "collections");
        assert_eq!(looped["totals"]["output_tokens"], 60, "{provider}");
    }
}
