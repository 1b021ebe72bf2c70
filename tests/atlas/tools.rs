//! Models that use tools.

use crate::support::*;

/// Calls each of these in turn, then answers with all that they gave.
pub fn using(seen: &Seen, calls: &[(&'static str, Value)]) -> Reply {
    let results = seen.tool_results();
    calls
        .get(results.len())
        .map_or_else(|| Reply::text(json!(results)), |(name, input)| Reply::tool(name, input.clone()))
}

pub fn add_knowledge(bench: &Bench) {
    bench
        .mcp_with("knowledge")
        .ok("kb_add_source", json!({"title": "Tides", "text": "The spring tide peaks at 4.2 metres."}));
}

pub fn results(run: &Value) -> Vec<String> {
    assert_eq!(run["status"], "done", "{run:#}");
    serde_json::from_str(text(&run["outputs"]["a"]["text"])).unwrap()
}

#[test]
fn both_protocols_carry_tools_and_reasoning_goes_back_where_it_must() {
    let bench = Bench::new(|seen| {
        using(seen, &[("kb_search", json!({"query": "tide"})), ("rm", json!({})), ("kb_search", json!({"q": 1}))])
            .reasoning("Hmm.")
    });
    add_knowledge(&bench);
    bench.write("config/.env", format!("DEEPSEEK_API_KEY={KEY}\nANTHROPIC_API_KEY={KEY}\n"));
    let url = &bench.vendor.url;
    let providers = json!([{"id": "Deepseek", "openaiBaseUrl": url, "preferTransport": "openai"}, {"id": "A", "models": ["*"], "openaiBaseUrl": url}, {"id": "B", "models": ["*"], "anthropicBaseUrl": url}]);
    bench.configure("providers.json", json!({"providers": providers}));
    let mut mcp = bench.mcp();
    for (model, place, returned) in [
        ("Deepseek:deepseek-flash", "/reasoning_content", json!("Hmm.")),
        ("A:m", "/reasoning_content", json!("Hmm.")),
        ("B:m", "/content/0", json!({"type": "thinking", "thinking": "Hmm.", "signature": "signed"})),
    ] {
        let run = mcp.run(&single(&format!("model: '{model}', tools: [kb_search]")));
        let given = results(&run);
        assert_has(&given[0], "4.2 metres");
        assert_has(&given[1], "Your tools are: kb_search");
        assert_has(&given[2], "invalid_argument");
        assert_eq!(bench.vendor.take()[1].body["messages"][1].pointer(place), Some(&returned), "{model}");
        assert_eq!((&run["totals"]["calls"], &run["totals"]["max_cost_usd"]), (&json!(4), &json!(5.0)));
        assert_eq!(pluck(&bench.events_of(id(&run), "tool_finished").into(), "is_error"), json!([false, true, true]));
        assert_has(mcp.read(&run, text(&bench.events_of(id(&run), "tool_finished")[0]["result"])), "4.2 metres");
        assert_eq!(mcp.attempts(&run, "a")[0]["tools"][0]["name"], "kb_search");
        bench.assert_verified(id(&run));
    }
}

#[test]
fn turns_are_bounded_and_the_last_must_answer() {
    let bench = Bench::new(|_| Reply::tool("kb_list_collections", json!({})));
    let run = bench.mcp().run(&single("tools: [kb_list_collections], max_turns: 3"));
    assert_eq!(run["failed_code"], "max_turns");
    assert_eq!(
        Vec::from_iter(bench.vendor.seen().iter().map(|seen| seen.body["tool_choice"] == "none")),
        [false, false, true]
    );
}

#[test]
fn an_unknown_tool_is_refused_with_the_valid_ones() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    for (tool, words) in [
        ("shell", "web_search"),
        ("spawn_agent", "kb_search"),
        ("nobody__x", "mcp_servers"),
        ("web_search", "TAVILY_API_KEY"),
    ] {
        assert_has(mcp.err("run_workflow", json!({"yaml": single(&format!("tools: [{tool}]")), "task": "t"})), words);
    }
    bench.assert_nothing_started();
}

#[test]
fn a_model_reads_only_what_came_before_it() {
    let names = ["first.output", "notes", "beside.output", "secret"];
    let bench = Bench::new(move |seen| {
        if seen.tag == "a" {
            using(seen, &names.map(|name| ("read_artifact", json!({"name": name}))))
        } else {
            seen.done()
        }
    });
    let yaml = "name: r\nnodes:\n  - {id: first, type: llm, prompt: first}\n  - {id: beside, type: llm, prompt: beside}\n  - {id: a, type: llm, prompt: a, tools: [read_artifact]}\nedges: [{from: first, to: a}]";
    let attachments =
        json!([{"name": "notes", "text": "my notes"}, {"name": "secret", "text": "hidden", "summary_only": true}]);
    let given =
        results(&bench.mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "attachments": attachments})));
    given
        .iter()
        .zip(["first done", "my notes", "artifact_not_found", "artifact_not_found"])
        .for_each(|(result, words)| assert_has(result, words));
}

/// The owner's MCP server is another Atlas, with a home of its own.
pub fn with_server(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    let server = json!({"command": env!("CARGO_BIN_EXE_atlas"), "args": ["mcp", "--tools", "knowledge"], "env": {"ATLAS_HOME": "${OTHER_HOME}"}});
    bench.configure("settings.json", json!({"default_model": "A:m", "mcp_servers": {"other": server}}));
    bench.write(
        "config/.env",
        format!(
            "TEST_KEY={KEY}\nOTHER_HOME={}\nTAVILY_API_KEY=tvly-made-up\nTAVILY_BASE_URL={}\n",
            bench.path("other").display(),
            bench.vendor.url
        ),
    );
    bench
}

#[test]
fn a_tool_loop_cut_at_any_event_repeats_only_what_is_safe() {
    let calls = [
        ("other__kb_add_source", json!({"title": "T", "text": "Owls hunt."})),
        ("web_search", json!({"query": "owls"})),
        ("other__kb_search", json!({"query": "owls"})),
    ];
    let bench = with_server(move |seen| match seen.model.as_str() {
        "search" => Reply::raw(
            200,
            "",
            json!({"results": [{"url": "https://example.com/", "title": "Owl page", "content": "x"}]}),
        ),
        _ => using(seen, &calls),
    });
    let mut mcp = bench.mcp();
    let whole = mcp.run(&single("tools: ['other__*', web_search]"));
    results(&whole)
        .iter()
        .zip(["source_id", "Owl page", "Owls hunt."])
        .for_each(|(result, words)| assert_has(result, words));
    assert_eq!(pluck(&bench.events_of(id(&whole), "call_started").into(), "model")[2], "search:tavily");
    let (run_id, ledger) = (id(&whole), std::fs::read(bench.ledger(id(&whole))).unwrap());
    for count in 2..bench.events(run_id).len() {
        std::fs::write(bench.ledger(run_id), &ledger).unwrap();
        bench.cut_ledger(run_id, count);
        let (paid, last) = (bench.events_of(run_id, "call_finished").len(), bench.events(run_id).pop().unwrap());
        bench.vendor.take();
        let given = results(&mcp.ok("resume_run", json!({"run_id": run_id})));
        assert_eq!(given[0].contains("may or may not"), last["name"] == "other__kb_add_source", "at {count}");
        assert_has(&given[2], "Owls hunt.");
        assert_eq!(bench.vendor.seen().len(), 5 - paid, "at {count}");
        bench.assert_verified(run_id);
    }
}

#[test]
fn a_step_that_can_read_the_task_is_not_reused_for_another() {
    let bench = Bench::new(|seen| using(seen, &[("read_artifact", json!({"name": "task"}))]));
    let mut mcp = bench.mcp();
    let first = mcp.run(&single("tools: [read_artifact], consumes_optional: [notes], consumes: []"));
    assert_eq!(mcp.ok("run_workflow", json!({"reuse_from": first["run_id"]}))["totals"]["calls"], 0);
    assert_has(
        &results(&mcp.ok("run_workflow", json!({"reuse_from": first["run_id"], "task": "another"})))[0],
        "another",
    );
}

#[test]
fn a_fallback_carries_the_conversation_on_in_its_own_form() {
    let bench = Bench::new(|seen| {
        if seen.turn() == 1 && !seen.is_anthropic() {
            Reply::error(400, "no")
        } else {
            using(seen, &[("kb_list_collections", json!({}))])
        }
    });
    let url = &bench.vendor.url;
    bench.configure("providers.json", json!({"providers": [{"id": "A", "models": ["*"], "openaiBaseUrl": url}, {"id": "B", "models": ["*"], "anthropicBaseUrl": url}]}));
    bench.configure("capabilities.json", json!({"capabilities": {"B:m": {"kind": "budget"}}}));
    let run = bench.mcp().run(&single("tools: [kb_list_collections], thinking: low, fallback: ['B:m']"));
    let last = bench.vendor.seen().pop().unwrap().body;
    assert_eq!((results(&run).len(), &last["thinking"]["type"]), (1, &json!("disabled")));
    assert_eq!(
        [&last["messages"][1]["content"][1]["id"], &last["messages"][2]["content"][0]["tool_use_id"]],
        ["call_1_0"; 2]
    );
}
