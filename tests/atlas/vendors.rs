//! The built-in vendors: what each is sent, and what its calls cost.

use crate::support::*;

const CLOSED: &str = "output_schema: {required: [n], properties: {n: {type: integer}}, additionalProperties: false}";
const OPEN: &str = "output_schema: {required: [n]}";

/// Every built-in HTTP provider, and the generic `Both` and `Messages`, pointed at the bench's vendor.
fn redirected(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static, deepseek_prefers: &str) -> Bench {
    let bench = Bench::new(script);
    let url = &bench.vendor.url;
    let providers = json!([
        {"id": "deepseek", "openaiBaseUrl": url, "anthropicBaseUrl": url, "preferTransport": deepseek_prefers},
        {"id": "Both", "openaiBaseUrl": url, "anthropicBaseUrl": url, "models": ["*"], "structuredOutput": "json_schema", "outputCapField": "max_completion_tokens"},
        {"id": "Messages", "anthropicBaseUrl": url, "preferTransport": "openai", "models": ["*"]},
    ]);
    bench.configure("providers.json", json!({"providers": providers}));
    bench.configure("capabilities.json", json!({"capabilities": {"Both:budgeted": {"kind": "budget"}}}));
    let keys =
        ["DEEPSEEK", "SUPERAI", "OPENAI", "ANTHROPIC"].map(|vendor| format!("{vendor}_API_KEY={KEY}\n")).concat();
    let urls =
        ["SUPERAI", "OPENAI", "ANTHROPIC"].map(|vendor| format!("{vendor}_BASE_URL={}\n", url.trim_end_matches("/v1")));
    bench.write("config/.env", keys + &urls.concat());
    bench
}

/// Runs each node, and compares the protocol and what its request held besides the model, the messages and caching.
fn assert_sent(deepseek_prefers: &str, cases: &[(&str, &str, &str, Value)]) {
    let bench = redirected(|_| Reply::text(r#"{"n": 1}"#), deepseek_prefers);
    let mut mcp = bench.mcp();
    for (model, fields, path, expected) in cases {
        assert_eq!(mcp.run(&single(&format!("model: '{model}', {fields}")))["status"], "done", "{model} {fields}");
        let mut seen = bench.vendor.take().pop().unwrap();
        seen.body.as_object_mut().unwrap().retain(|name, _| {
            !["model", "messages", "stream", "stream_options", "prompt_cache_options"].contains(&&**name)
        });
        assert_eq!((seen.head.split(' ').nth(1).unwrap(), &seen.body), (*path, expected), "{model} {fields}");
    }
}

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";

#[test]
fn each_vendor_is_sent_its_own_cap_field_and_thinking_tier() {
    let enabled = json!({"type": "enabled"});
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens});
    let off = json!({"type": "disabled"});
    assert_sent(
        "openai",
        &[
            ("Deepseek:deepseek-flash", "", CHAT, json!({"max_tokens": 32768})),
            ("Deepseek:deepseek-flash", "thinking: off", CHAT, json!({"max_tokens": 32768, "thinking": off})),
            (
                "Deepseek:deepseek-v4-pro",
                "thinking: xhigh",
                CHAT,
                json!({"max_tokens": 32768, "thinking": enabled, "reasoning_effort": "max"}),
            ),
            (
                "OpenAI:gpt-6-luna",
                "thinking: xhigh",
                CHAT,
                json!({"max_completion_tokens": 16384, "reasoning_effort": "xhigh"}),
            ),
            ("OpenAI:o3", "thinking: xhigh", CHAT, json!({"max_completion_tokens": 16384, "reasoning_effort": "high"})),
            ("Anthropic:claude-opus-5-6", "", MESSAGES, json!({"max_tokens": 32000})),
            (
                "Anthropic:claude-opus-5-6",
                "thinking: off",
                MESSAGES,
                json!({"max_tokens": 32000, "output_config": {"effort": "low"}}),
            ),
            (
                "Anthropic:claude-opus-5-6",
                "thinking: high",
                MESSAGES,
                json!({"max_tokens": 32000, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
            ),
            (
                "Anthropic:claude-haiku-4-5",
                "thinking: high",
                MESSAGES,
                json!({"max_tokens": 32000, "thinking": budget(16384)}),
            ),
            (
                "SuperAI:doubao-seed-2.0-lite",
                "thinking: off",
                CHAT,
                json!({"max_completion_tokens": 16384, "thinking": off}),
            ),
            (
                "SuperAI:qwen3.8-max",
                "thinking: off",
                CHAT,
                json!({"max_completion_tokens": 16384, "enable_thinking": false}),
            ),
            ("SuperAI:glm-5.3", "thinking: medium", CHAT, json!({"max_tokens": 16384, "reasoning_effort": "medium"})),
            ("Both:budgeted", "", CHAT, json!({"max_completion_tokens": 8192})),
            ("Both:budgeted", "thinking: low", MESSAGES, json!({"max_tokens": 8192, "thinking": budget(1024)})),
            (
                "Messages:m",
                "thinking: medium, seed: 1",
                MESSAGES,
                json!({"max_tokens": 8192, "thinking": budget(4096)}),
            ),
        ],
    );
    let low = json!({"max_tokens": 32768, "thinking": enabled, "output_config": {"effort": "low"}});
    assert_sent("anthropic", &[("Deepseek:deepseek-flash", "thinking: low", MESSAGES, low)]);
}

#[test]
fn a_temperature_or_no_thinking_is_left_out_where_the_model_would_refuse_it() {
    assert_sent(
        "openai",
        &[
            ("OpenAI:gpt-6-luna", "temperature: 0", CHAT, json!({"max_completion_tokens": 16384})),
            (
                "OpenAI:gpt-6-luna",
                "temperature: 0, thinking: off",
                CHAT,
                json!({"max_completion_tokens": 16384, "temperature": 0.0, "reasoning_effort": "none"}),
            ),
            (
                "OpenAI:gpt-6.1-sol",
                "temperature: 0, thinking: off",
                CHAT,
                json!({"max_completion_tokens": 16384, "reasoning_effort": "low"}),
            ),
            ("OpenAI:gpt-4o", "temperature: 0", CHAT, json!({"max_completion_tokens": 16384, "temperature": 0.0})),
            ("Anthropic:claude-sonnet-5-6", "temperature: 0", MESSAGES, json!({"max_tokens": 32000})),
            (
                "Anthropic:claude-haiku-4-5",
                "temperature: 0",
                MESSAGES,
                json!({"max_tokens": 32000, "temperature": 0.0}),
            ),
            (
                "Anthropic:claude-haiku-4-5-20251001",
                "temperature: 0, thinking: low",
                MESSAGES,
                json!({"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 1024}}),
            ),
        ],
    );
    let run = redirected(Seen::done, "openai").mcp().run(&single("model: 'Anthropic:claude-opus-5', temperature: 0"));
    assert_has(&run["warnings"], "`temperature` was not sent");
}

#[test]
fn structured_output_is_native_where_the_vendor_can_take_the_schema() {
    let schema = json!({"required": ["n"], "properties": {"n": {"type": "integer"}}, "additionalProperties": false, "type": "object"});
    let strict = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": true}});
    let object = json!({"type": "json_object"});
    assert_sent(
        "openai",
        &[
            ("OpenAI:gpt-6-luna", CLOSED, CHAT, json!({"max_completion_tokens": 16384, "response_format": strict})),
            ("OpenAI:gpt-6-luna", OPEN, CHAT, json!({"max_completion_tokens": 16384, "response_format": object})),
            ("Both:m", CLOSED, CHAT, json!({"max_completion_tokens": 8192, "response_format": strict})),
            ("Deepseek:deepseek-flash", CLOSED, CHAT, json!({"max_tokens": 32768, "response_format": object})),
            (
                "Anthropic:claude-opus-5-6",
                CLOSED,
                MESSAGES,
                json!({"max_tokens": 32000, "output_config": {"format": {"type": "json_schema", "schema": schema}}}),
            ),
            ("Anthropic:claude-opus-5-6", OPEN, MESSAGES, json!({"max_tokens": 32000})),
            ("SuperAI:glm-5.3", CLOSED, CHAT, json!({"max_tokens": 16384})),
        ],
    );
}

#[test]
fn a_thinking_budget_must_fit_the_output_cap_and_an_unsent_seed_is_reported() {
    let bench = redirected(Seen::done, "openai");
    let mut mcp = bench.mcp();
    let blocker = &mcp.dry_run(&single("model: 'Messages:m', thinking: high"))["blockers"][0];
    assert_eq!(
        (&blocker["code"], &blocker["hint"]),
        (&json!("thinking_unsupported"), &json!("Set max_output_tokens well above 16384, or lower `thinking`."))
    );
    assert_has(&mcp.run(&single("model: 'Messages:m', seed: 1"))["warnings"], "`seed` was not sent");
}

#[test]
fn one_variable_makes_a_vendor_ready_and_priced() {
    let bench = Bench::echo();
    std::fs::remove_dir_all(bench.path("config")).unwrap();
    let preview = |model: &str, variables: &[(&str, &str)]| {
        let mut command =
            bench.command(&["run", "pros-and-cons", "t", "--model", model, "--max-cost", "1", "--dry-run", "--json"]);
        Finished::from(command.envs(variables.iter().copied()).output().unwrap()).json()
    };
    for (model, variable) in [
        ("deepseek:deepseek-flash", "DEEPSEEK_API_KEY"),
        ("OpenAI:gpt-6-luna", "OPENAI_API_KEY"),
        ("Anthropic:claude-haiku-5-5", "ANTHROPIC_API_KEY"),
    ] {
        assert_has(&preview(model, &[])["blockers"][0]["hint"], variable);
        let ready = preview(model, &[(variable, KEY)]);
        assert!(ready["blockers"] == json!([]) && ready["quote"]["expected_usd"].as_f64().unwrap() > 0.0, "{ready}");
    }
    let mut variables = vec![("SUPERAI_API_KEY", KEY)];
    assert_has(&preview("SuperAI:glm-5.3", &variables)["blockers"][0]["hint"], "SUPERAI_BASE_URL=");
    variables.push(("SUPERAI_BASE_URL", &bench.vendor.url));
    assert_eq!(pluck(&preview("SuperAI:glm-5.3", &variables)["blockers"], "code"), json!(["price_unknown"]));
}

#[test]
fn deepseek_is_charged_for_cache_hits_and_the_hour_unless_the_owner_gives_a_price() {
    let usage = json!({"prompt_tokens": 1_000_000, "prompt_cache_hit_tokens": 900_000, "completion_tokens": 10_000});
    let bench = redirected(move |seen| seen.done().usage(usage.clone()), "openai");
    let (mut mcp, yaml) = (bench.mcp(), single("model: 'Deepseek:deepseek-flash'"));
    let run = mcp.run(&yaml);
    let is_off_peak = mcp.attempts(&run, "a")[0]["usage"]["off_peak"] == true;
    assert_eq!(run["totals"]["cost_usd"], if is_off_peak { 0.0237 } else { 0.0474 });
    bench.assert_verified(id(&run));
    bench.configure("pricing.json", json!({"prices": {"Deepseek:*": {"input_per_m": 1, "output_per_m": 0}}}));
    assert_eq!(mcp.run(&yaml)["totals"]["cost_usd"], 1.0);
}

#[test]
fn deepseeks_own_stop_reasons_are_billed_failures() {
    let bench =
        redirected(|seen| seen.done().finish(["insufficient_system_resource", "aborted", "stop"][seen.nth]), "openai");
    let mut mcp = bench.mcp();
    let run = mcp.run(&single("model: 'Deepseek:deepseek-flash', retry: 2"));
    assert_eq!(failures(&run, "a"), json!(["unavailable", "stream_cut"]));
    assert!(
        mcp.attempts(&run, "a").as_array().unwrap().iter().all(|attempt| attempt["cost_usd"].as_f64().unwrap() > 0.0)
    );
}

#[test]
fn a_resellers_key_is_never_sent_to_the_vendor_on_the_other_protocol() {
    let bench = Bench::echo();
    let entry = json!({"id": "Deepseek", "apiKeyEnv": "TEST_KEY", "openaiBaseUrl": bench.vendor.url, "preferTransport": "anthropic"});
    bench.configure("providers.json", json!({"providers": [entry]}));
    let mut mcp = bench.mcp();
    let arguments = json!({"yaml": single("model: 'Deepseek:deepseek-flash', consumes: [doc]"), "task": "t", "attachments": [{"name": "doc", "text": "x"}]});
    assert_eq!(
        mcp.ok("dry_run_workflow", arguments)["attachment_details"][0]["sent_to"],
        json!([format!("Deepseek ({})", bench.vendor.url)])
    );
}

#[test]
fn ollamas_silently_cut_prompt_is_caught() {
    let bench = Bench::new(|_| Reply::stream(atlas_provider_conformance::OLLAMA_CUT_PROMPT));
    let task = "The quick brown fox jumps over the lazy dog. ".repeat(200);
    assert_eq!(
        bench.mcp().ok("run_workflow", json!({"yaml": single(""), "task": task}))["failed_code"],
        "input_truncated"
    );
}

#[test]
fn a_lowered_concurrency_limit_holds_across_processes() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let shared = counts.clone();
    let bench = Bench::new(move |seen| {
        shared[1].fetch_max(shared[0].fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(std::time::Duration::from_millis(150));
        shared[0].fetch_sub(1, SeqCst);
        seen.done()
    });
    bench.configure(
        "providers.json",
        json!({"providers": [{"id": "A", "models": ["*"], "openaiBaseUrl": bench.vendor.url, "maxConcurrency": 2}]}),
    );
    let runs = [(); 3].map(|()| bench.spawn(&["run", "pros-and-cons", "t"]));
    assert_eq!((runs.map(|run| run.finish().code), counts[1].load(SeqCst)), ([0; 3], 2));
}
