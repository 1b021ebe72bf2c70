//! What MCP clients are offered beyond plain tools: brief results, links, prompts, gates' pages and tasks.

use crate::support::*;

const GATED: &str = "
name: gated
nodes: [{id: gate, type: human, prompt: Go on?}, {id: a, type: llm, prompt: a}]
edges: [{from: gate, to: a}]
";
const TASKS: &str = "io.modelcontextprotocol/tasks";

/// A request of the protocol in which each carries its client's capabilities.
fn modern(mcp: &mut Mcp, capabilities: &Value, method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    let response = mcp.request(method, params);
    assert!(response["error"].is_null(), "{response}");
    response["result"].clone()
}

fn run_of(yaml: &str) -> Value {
    json!({"name": "atlas_run_workflow", "arguments": {"yaml": yaml, "task": "task"}})
}

#[test]
fn listing_models_a_dry_run_and_a_run_of_four_nodes_are_brief() {
    let bench = Bench::echo();
    let mut mcp = Mcp::connect(bench.command(&["mcp", "--brief"]));
    let yaml = CHAIN
        .replace("edges: [", "  - {id: d, type: llm, prompt: d, consumes: [c.output]}\nedges: [{from: c, to: d}, ");
    let mut arguments = json!({"yaml": yaml, "task": "task", "max_cost_usd": 1});
    let models = mcp.ok("list_models", json!({}));
    let preview = mcp.ok("dry_run_workflow", arguments.clone());
    arguments["expected_execution_sha256"] = preview["execution_sha256"].clone();
    let run = mcp.ok("run_workflow", arguments);
    assert_eq!(run["outputs"], json!({"d": {"text": "d done", "complete": true}}));
    assert!(preview["quote"]["expected_usd"].is_f64() && run["totals"]["cost_usd"].is_f64());
    assert_has(&models["not_ready"], "OpenAI");
    // No tokeniser makes more than a token of a character.
    let said = format!("{models}{preview}{run}");
    assert!(said.len() < 1500, "{} characters: {said}", said.len());

    assert!(mcp.ok("get_run", json!({"run_id": "last", "brief": false}))["node_details"].is_object());
    assert!(bench.mcp().ok("get_run", json!({"run_id": "last", "brief": true}))["node_details"].is_null());
    let paused = mcp.run(GATED);
    assert!(paused["approval_url"].is_string() && paused["gates"][0]["question"] == "Go on?", "{paused}");
}

#[test]
fn a_script_is_validated_saved_and_run_and_cannot_take_a_graphs_id() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    assert_eq!(mcp.ok("validate_workflow", json!({"script": "return ("}))["valid"], false);
    assert_eq!(mcp.err("save_workflow", json!({"workflow_id": "sum", "script": "return ("}))["saved"], false);
    let saved = mcp.ok("save_workflow", json!({"workflow_id": "sum", "script": "return 1 + 1"}));
    assert_eq!(mcp.ok("run_script", json!({"script_id": "sum"}))["outputs"]["result"]["text"], "2");
    assert_eq!(
        mcp.err("save_workflow", json!({"workflow_id": "sum", "script": "return 3"}))["code"],
        "workflow_exists"
    );
    assert_has(&mcp.err("save_workflow", json!({"workflow_id": "sum", "yaml": CHAIN}))["error"], "a script is saved");
    bench.write("new.js", "return 3");
    assert_eq!(bench.cli_json(&["save", "sum", "new.js", "--expect", text(&saved["file_sha256"])])["created"], false);
}

#[test]
fn an_output_is_linked_and_a_saved_workflow_is_a_prompt() {
    let bench = Bench::echo();
    bench.write(
        "workflows/weekly.yaml",
        format!("description: The week.\ninputs: {{topic: {{type: string}}}}\n{}", single("")),
    );
    let mut mcp = bench.mcp();
    let link = mcp.request("tools/call", run_of(CHAIN))["result"]["content"][1].take();
    assert_eq!(link["type"], "resource_link");
    assert_eq!(mcp.request("resources/read", json!({"uri": link["uri"]}))["result"]["contents"][0]["text"], "c done");
    assert!(mcp.request("resources/read", json!({"uri": "atlas://runs/../config/.env"}))["error"].is_object());

    let listed = mcp.request("prompts/list", json!({}))["result"]["prompts"][0].take();
    assert_eq!([&listed["name"], &listed["description"]], ["weekly", "The week."]);
    assert_eq!(pluck(&listed["arguments"], "required"), json!([false, true]));
    let prompt = mcp.request("prompts/get", json!({"name": "weekly", "arguments": {"topic": "bees", "task": ""}}));
    assert_has(
        text(&prompt["result"]["messages"][0]["content"]["text"]),
        r#"{"workflow_id":"weekly","inputs":{"topic":"bees"}}"#,
    );
    assert_eq!(bench.run_ids().len(), 1);
}

#[test]
fn a_gates_link_is_offered_once_to_a_client_that_opens_links_and_accepting_decides_nothing() {
    let bench = Bench::echo();
    let mut forms_only = Mcp::greet(bench.command(&["mcp"]), "2025-11-25", json!({"elicitation": {"form": {}}}));
    forms_only.run(GATED);
    assert_eq!(forms_only.notifications, [Value::Null; 0]);

    let mut mcp = Mcp::greet(bench.command(&["mcp"]), "2025-11-25", json!({"elicitation": {"url": {}}}));
    let call = mcp.send("tools/call", json!({"name": "atlas_get_run", "arguments": {"run_id": "last"}}));
    let asked = mcp.next_message();
    assert_eq!([&asked["method"], &asked["params"]["mode"]], ["elicitation/create", "url"]);
    mcp.write(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "accept"}}));
    let run = mcp.response_to(call)["result"]["structuredContent"].take();
    assert_eq!(asked["params"]["url"], run["approval_url"]);
    assert_eq!((&mcp.wait(&run)["status"], mcp.notifications.len()), (&json!("paused"), 0));
}

#[test]
fn a_call_that_is_repeated_after_a_link_starts_no_second_run() {
    let bench = Bench::echo();
    let (mut mcp, opens_links) = (bench.mcp(), json!({"elicitation": {"url": {}}}));
    let mut call = run_of(GATED);
    call["arguments"]["new_run"] = true.into();
    let asked = modern(&mut mcp, &opens_links, "tools/call", call.clone());
    let (key, request) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(request["params"]["mode"], "url");
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({key: {"action": "accept"}});
    assert_eq!(modern(&mut mcp, &opens_links, "tools/call", call)["structuredContent"]["status"], "paused");
    assert_eq!(bench.run_ids().len(), 1);
}

#[test]
fn a_task_follows_its_run_through_a_gate_and_a_new_server_and_can_cancel_it() {
    let bench = Bench::new(|seen| if seen.tag == "a" && seen.nth > 0 { Reply::never() } else { seen.done() });
    let able = json!({"elicitation": {"url": {}}, "extensions": {TASKS: {}}});
    let reach = |mcp: &mut Mcp, task: &Value, status: &str| {
        let mut seen = Value::Null;
        wait_until(status, || {
            seen = modern(mcp, &able, "tasks/get", json!({"taskId": task["taskId"]}));
            seen["status"] == status
        });
        seen
    };
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let task = modern(&mut mcp, &able, "tools/call", run_of(GATED));
    assert_eq!(task["resultType"], "task");
    let key =
        reach(&mut mcp, &task, "input_required")["inputRequests"].as_object().unwrap().keys().next().cloned().unwrap();
    modern(
        &mut mcp,
        &able,
        "tasks/update",
        json!({"taskId": task["taskId"], "inputResponses": {key: {"action": "accept"}}}),
    );
    reach(&mut mcp, &task, "working");
    page.accepts(&page.gates()[0], "approve", "");
    let mut later = bench.mcp();
    assert_eq!(reach(&mut later, &task, "completed")["result"]["structuredContent"]["outputs"]["a"]["text"], "a done");

    let task = modern(&mut mcp, &able, "tools/call", run_of(CHAIN));
    modern(&mut mcp, &able, "tasks/cancel", json!({"taskId": task["taskId"]}));
    reach(&mut mcp, &task, "cancelled");
    assert_eq!(bench.cli_json(&["show", "last"])["status"], "cancelled");
}
