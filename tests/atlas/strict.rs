//! Every built-in model on a mock that refuses what its vendor refuses.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use atlas_provider_conformance::strict::{self, VENDORS};

use crate::support::*;

const TOOLS: &str = "tools: [kb_list_collections]";
const CLOSED: &str = "output_schema: {required: [n], properties: {n: {type: integer}}, additionalProperties: false}";

pub fn strictly(seen: &Seen) -> Reply {
    let strict::Answer { status, content_type, body } = strict::answer(&seen.head, &seen.as_sent());
    Reply::raw(status, &format!("Content-Type: {content_type}\r\n"), body)
}

/// Every built-in vendor, moved to its mock.
pub fn every_vendor(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    let at = |vendor: &str| bench.vendor.url.replace("/v1", &format!("/{vendor}/v1"));
    let moved =
        VENDORS.map(|vendor| format!("{0}_BASE_URL={1}\n{0}_API_KEY={KEY}\n", vendor.to_uppercase(), at(vendor)));
    bench.write("config/.env", moved.concat() + &format!("DASHSCOPE_API_KEY={KEY}\n"));
    let deepseek = json!({"id": "Deepseek", "openaiBaseUrl": at("deepseek")});
    bench.configure("providers.json", json!({"providers": [deepseek]}));
    let price = json!({"input_per_m": 1, "output_per_m": 2});
    bench.configure("pricing.json", json!({"prices": {"SuperAI": price, "Qwen:qwen-plus": price}}));
    bench.configure("settings.json", json!({}));
    bench
}

fn built_in_models(bench: &Bench) -> Vec<String> {
    let listed = bench.cli_json(&["models"]);
    let names = listed["models"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| text(&entry["model"]).replace("Ollama:*", "Ollama:any"));
    names.filter(|name| !name.ends_with('*') && !name.starts_with("Claude:") && !name.starts_with("Local:")).collect()
}

/// A node for each kind of request.
fn every_kind_of_call(can_think: bool) -> String {
    let levels = ["off", "low", "medium", "high", "xhigh"].into_iter().filter(|level| can_think || *level == "off");
    let thinking = levels.flat_map(|level| {
        let fields = format!("thinking: {level}, max_output_tokens: 40000");
        [fields.clone(), format!("{fields}, {TOOLS}, max_turns: 3")]
    });
    let others = ["system: Be brief.", "max_output_tokens: 500000", CLOSED, "output_schema: {required: [n]}", TOOLS];
    let with_both = format!("{TOOLS}, {CLOSED}");
    let nodes = others.map(str::to_owned).into_iter().chain([with_both]).chain(thinking).enumerate().map(|(index, fields)| {
        format!("  - {{id: n{index}, type: llm, prompt: 'Reply with: {{\"n\": 1}}', temperature: 0, seed: 7, {fields}}}\n")
    });
    format!("name: all\nguards: {{max_cost_usd: 1000}}\nnodes:\n{}", nodes.collect::<String>())
}

/// Returns every request that was sent.
fn run_every_model(bench: &Bench) -> Vec<Seen> {
    let mut mcp = bench.mcp();
    let mut models = built_in_models(bench);
    models.push("Qwen:qwen-plus".to_owned());
    assert!(models.len() > 35, "{models:?}");
    let mut all = Vec::new();
    for model in models {
        let yaml = every_kind_of_call(!model.contains("ministral"));
        let run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "model": model}));
        assert_eq!(run["status"], "done", "{model}: {}", run["failed_error"]);
        let ends = bench.events_of(id(&run), "call_finished");
        let refused = Vec::from_iter(ends.iter().filter(|end| end["verdict"] == "rejected").map(|end| &end["reason"]));
        assert_eq!(refused, [&Value::Null; 0], "{model} is sent nothing that it refuses");
        let loops = yaml.matches(TOOLS).count();
        assert_eq!(ends.len(), yaml.matches("type: llm").count() + 2 * loops, "{model}: each loop has three turns");
        let is_accounted = |end: &Value| end["cost"]["basis"] == "known" && end["usage"]["output_tokens"] == 20;
        assert!(ends.iter().all(is_accounted), "{model} reports its usage, and keeps within its cap: {}", ends[0]);
        all.extend(bench.vendor.take());
    }
    all
}

#[test]
fn every_built_in_model_passes_a_plain_call_a_schema_each_thinking_level_and_a_tool_loop() {
    let sent = run_every_model(&every_vendor(strictly));
    for vendor in VENDORS {
        assert!(sent.iter().any(|seen| seen.head.contains(&format!(" /{vendor}/"))), "{vendor}");
    }
}

/// Returns every request that was sent.
fn show_every_model_images(bench: &Bench) -> Vec<Seen> {
    bench.write("in/a.png", crate::images::picture(30, 20, image::ImageFormat::Png));
    bench.write("in/b.jpg", crate::images::picture(30, 20, image::ImageFormat::Jpeg));
    let attachments = json!([{"name": "doc", "path": bench.path("in")}]);
    let yaml = single(&format!("consumes: [doc], {TOOLS}, max_turns: 3"));
    let mut mcp = bench.mcp();
    for model in built_in_models(bench) {
        match mcp.call("run_workflow", json!({"yaml": yaml, "task": "t", "model": model, "attachments": attachments})) {
            Ok(run) => assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(3)), "{model}"),
            Err(refusal) => assert_has(refusal, "is not known to take images"),
        }
    }
    bench.vendor.take()
}

#[test]
fn images_reach_every_model_that_takes_them_in_each_turn_of_a_tool_loop() {
    let sent = show_every_model_images(&every_vendor(strictly));
    for seen in &sent {
        let body = seen.as_sent().to_string();
        assert_eq!([body.matches("iVBOR").count(), body.matches("/9j/").count()], [1, 1], "{}", seen.model);
    }
    for path in ["openai/v1/responses", "anthropic/v1/messages", "gemini/v1/chat", "deepseek/v1/chat"] {
        assert!(sent.iter().any(|seen| seen.head.contains(path)), "{path}");
    }
}

#[test]
#[ignore = "needs the vendors' Python SDKs"]
fn every_kind_of_request_fits_the_types_of_the_official_sdks() {
    let bench = every_vendor(strictly);
    let (_, fallbacks) = fall_back_in_turn();
    let sent = run_every_model(&bench).into_iter().chain(fallbacks).chain(show_every_model_images(&bench));
    let lines = sent.map(|seen| format!("{}\n", json!({"path": seen.head.split(' ').nth(1), "body": seen.as_sent()})));
    let mut command = bench.program(required("ATLAS_TEST_PYTHON"));
    command.arg(project_file("tests/peers/sdk_types.py")).arg(bench.write("requests.jsonl", lines.collect::<String>()));
    let checked = Finished::from(command.output().unwrap());
    assert_eq!(checked.code, 0, "{checked:?}");
    let counts = checked.json();
    for kind in ["openai chat", "openai responses", "anthropic messages", "groq chat", "mistral chat"] {
        assert!(counts[kind].as_u64() > Some(20), "{counts}");
    }
}

const ONE_OF_EACH: [&str; 10] = [
    "OpenAI:gpt-6.1-sol",
    "Anthropic:claude-opus-5-6",
    "Deepseek:deepseek-flash",
    "SuperAI:glm-5.3",
    "Gemini:gemini-3.8-flash",
    "OpenRouter:google/gemini-4-hydrogen",
    "Groq:openai/gpt-oss-20b",
    "Mistral:mistral-small-latest",
    "Qwen:qwen3.8-max",
    "Ollama:any",
];

/// Each of three models makes one turn of a tool loop, and its account is then empty. Each vendor takes each place, with
/// the other two protocols round it. Returns the chains, and what was sent.
fn fall_back_in_turn() -> (Vec<[&'static str; 3]>, Vec<Seen>) {
    let [responses, messages, chats @ ..] = ONE_OF_EACH;
    let orders = |chat| [[responses, messages, chat], [chat, responses, messages], [messages, chat, responses]];
    let chains: Vec<[&str; 3]> = chats.into_iter().flat_map(orders).collect();
    let spent = Arc::new(Mutex::new(HashSet::new()));
    let accounts = spent.clone();
    let bench = every_vendor(move |seen| {
        let has_credit = accounts.lock().unwrap().insert(seen.model.clone());
        if has_credit { strictly(seen) } else { Reply::error(402, "Pay") }
    });
    let mut sent = Vec::new();
    for chain @ [first, second, third] in &chains {
        let fields = format!(
            "model: '{first}', fallback: ['{second}', '{third}'], {TOOLS}, temperature: 0, thinking: high, max_turns: 3"
        );
        bench.write("w.yaml", single(&fields));
        let run = bench.cli_json(&["run", "w.yaml", "t"]);
        assert_eq!(
            failures(&run, "a"),
            json!(["out_of_credit", "out_of_credit"]),
            "{chain:?}: {}",
            run["failed_error"]
        );
        assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(5)), "{chain:?}");
        assert_eq!(bench.events_of(id(&run), "tool_finished").len(), 4);
        sent.extend(bench.vendor.take());
        spent.lock().unwrap().clear();
    }
    (chains, sent)
}

#[test]
fn a_tool_loop_falls_back_across_all_three_protocols_with_each_vendor_in_each_place() {
    let (chains, sent) = fall_back_in_turn();
    for (chain, requests) in chains.iter().zip(sent.chunks(5)) {
        for resource in ["/responses ", "/messages ", "/chat/completions "] {
            assert!(requests.iter().any(|seen| seen.head.contains(resource)), "{chain:?}: {resource}");
        }
    }
}

#[test]
fn the_dry_run_and_the_run_name_each_setting_that_is_not_sent_as_asked() {
    let bench = every_vendor(strictly);
    let mut mcp = bench.mcp();
    for (model, fields, words) in [
        ("Anthropic:claude-sonnet-5-6", "temperature: 0", "`temperature` was not sent: this model takes none"),
        (
            "Deepseek:deepseek-flash",
            "temperature: 0",
            "`temperature` was not sent: this model takes none while it thinks",
        ),
        ("OpenAI:gpt-6.1-sol", "thinking: off", "`thinking: off` was sent as the lowest effort"),
        (
            "OpenAI:gpt-6-luna",
            "seed: 1, tools: [kb_list_collections]",
            "`seed` was not sent: this model's protocol has none",
        ),
        ("Mistral:mistral-small-latest", "thinking: low", "`thinking: low` was sent as `high`"),
        ("Groq:qwen/qwen3.8-27b", "max_output_tokens: 20000", "`max_output_tokens` was sent as 16384"),
    ] {
        let yaml = single(&format!("model: '{model}', {fields}"));
        let foretold = words.replace("was not sent", "will not be sent").replace("was sent", "will be sent");
        assert_has(&mcp.dry_run(&yaml)["warnings"], &format!("`a` on {model}: {foretold}"));
        assert_eq!(mcp.run(&yaml)["warnings"].to_string().matches(words).count(), 1, "{model}");
    }
    let script = json!({"script": "return await agent('a', {model: 'Anthropic:claude-opus-5', temperature: 0})", "task": "t", "dry_run": true});
    assert_has(&mcp.ok("run_script", script)["warnings"], "`temperature` will not be sent");
}

#[test]
fn what_the_answer_depends_on_is_a_blocker_and_the_owner_can_correct_the_table() {
    let bench = every_vendor(strictly);
    let corrections = json!({"Ollama:small": {"tools": false}, "OpenAI:gpt-6-luna": {"needs_responses": "never"}});
    bench.configure("capabilities.json", json!({"capabilities": corrections}));
    let mut mcp = bench.mcp();
    for (fields, code) in [
        (format!("model: 'Ollama:small', {TOOLS}"), "tool_unavailable"),
        ("model: 'Mistral:ministral-8b-latest', thinking: high".to_owned(), "thinking_unsupported"),
    ] {
        assert_eq!(pluck(&mcp.dry_run(&single(&fields))["blockers"], "code"), json!([code]));
    }
    assert_has(
        &mcp.run(&single(&format!("model: 'OpenAI:gpt-6-luna', {TOOLS}")))["failed_error"],
        "need /v1/responses",
    );
}

#[test]
fn a_probe_tries_a_tool_loop_and_a_schema_on_each_vendor() {
    let bench = every_vendor(strictly);
    let mut command = bench.command(&["doctor", "--json", "--probe", &ONE_OF_EACH.join(",")]);
    let report = Finished::from(command.env("PATH", bench.path("empty")).output().unwrap()).json();
    assert_eq!((&report["ok"], bench.vendor.seen().len()), (&json!(true), 4 * ONE_OF_EACH.len()), "{report}");
    for works in ["a tool call works", "a schema works"] {
        assert_eq!(report.to_string().matches(works).count(), ONE_OF_EACH.len(), "{report}");
    }
}

#[test]
fn openrouter_is_charged_what_it_reports() {
    let bench = every_vendor(strictly);
    let run = bench.mcp().run(&single("model: 'OpenRouter:some/unlisted-model'"));
    assert_eq!(run["totals"]["cost_usd"], 0.000_021);
    bench.assert_verified(id(&run));
}

#[test]
fn openrouter_with_the_users_own_key_is_charged_the_vendors_part_too() {
    let upstream = json!({"upstream_inference_cost": 0.5});
    let usage =
        json!({"prompt_tokens": 9, "completion_tokens": 9, "cost": 0.025, "is_byok": true, "cost_details": upstream});
    let bench = every_vendor(move |seen| seen.done().usage(usage.clone()));
    assert_eq!(bench.mcp().run(&single("model: 'OpenRouter:a/b'"))["totals"]["cost_usd"], 0.525);
}

#[test]
fn a_closing_tag_within_a_line_ends_reasoning_only_where_a_server_may_leave_that_in() {
    let bench = every_vendor(|_| Reply::text("标签</think>表示结束。"));
    let mut mcp = bench.mcp();
    let mut output = |model: &str| mcp.run(&single(&format!("model: '{model}'")))["outputs"]["a"]["text"].take();
    assert_eq!([output("Ollama:any"), output("OpenAI:gpt-6-luna")], ["表示结束。", "标签</think>表示结束。"]);
}

#[test]
fn a_key_that_a_reply_quotes_beside_a_tool_call_is_not_stored() {
    let key = "sk-ant-0123456789-0123456789";
    let bench = every_vendor(move |seen| match seen.nth {
        0 => Reply::tool("kb_list_collections", json!({})).reasoning(key),
        _ => seen.done(),
    });
    bench.write("config/.env", format!("{}ANTHROPIC_API_KEY={key}\n", bench.read("config/.env")));
    assert_eq!(bench.mcp().run(&single(&format!("model: 'Anthropic:claude-opus-5', {TOOLS}")))["status"], "done");
    let holds_it = |file: &_| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(key);
    assert_eq!(files_under(&bench.path("runs")).into_iter().find(holds_it), None);
}

#[test]
fn the_dry_run_warns_of_a_cap_too_small_for_a_node_with_tools() {
    let yaml = single(&format!("model: 'OpenAI:gpt-6.2-sol', {TOOLS}")) + "guards: {max_cost_usd: 0.05}";
    assert_has(&every_vendor(strictly).mcp().dry_run(&yaml)["warnings"], "`a` must reserve at least");
}
