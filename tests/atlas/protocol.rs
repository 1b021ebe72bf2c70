//! The MCP surface itself: schemas, stdout, progress, and who may connect over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

fn lint(schema: &Value, is_input: bool, place: &str) {
    let keywords = schema.as_object().unwrap_or_else(|| panic!("{place} is a boolean schema"));
    for banned in ["$ref", "$defs", "$schema", "format", "oneOf", "allOf"] {
        assert!(!keywords.contains_key(banned), "{place} has {banned}");
    }
    assert!(
        !is_input || (schema["type"].is_string() && !keywords.contains_key("anyOf")),
        "{place} needs one plain type"
    );
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        assert!(!is_input || field["description"].is_string(), "{place}.{name} has no description");
        lint(field, is_input, &format!("{place}.{name}"));
    }
    let others = [&schema["items"], &schema["additionalProperties"]]
        .into_iter()
        .filter(|inner| !inner.is_null() && **inner != false);
    others.chain(schema["anyOf"].as_array().into_iter().flatten()).for_each(|inner| lint(inner, is_input, place));
}

#[test]
fn every_tool_is_described_in_the_dialect_that_all_clients_load() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    assert_eq!(mcp.tools.len(), 17);
    for tool in &mcp.tools {
        let name = text(&tool["name"]);
        assert!(text(&tool["description"]).chars().count() < 1024, "{name}: {}", text(&tool["description"]).len());
        assert!(
            ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"]
                .iter()
                .all(|hint| tool["annotations"][hint].is_boolean())
        );
        for (key, is_input) in [("inputSchema", true), ("outputSchema", false)] {
            assert!(tool[key]["type"] == "object" && tool[key].get("anyOf").is_none(), "{name}");
            lint(&tool[key], is_input, name);
        }
    }
    let description = text(&mcp.tools[0]["description"]).to_owned();
    let example = &description[description.find("name: ").unwrap()..description.find("\nEdges").unwrap()];
    assert_eq!(mcp.ok("validate_workflow", json!({"yaml": example}))["problems"], json!([]));
}

#[test]
fn an_invalid_workflow_is_an_ordinary_result_and_an_unknown_tool_is_not() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let result = mcp.ok("validate_workflow", json!({"yaml": single("retry: many, modle: x")}));
    assert_eq!(
        (&result["valid"], pluck(&result["problems"], "code")),
        (&json!(false), json!(["invalid_value", "unknown_field"]))
    );
    assert!(text(&result["error"]).ends_with("(path nodes[0].retry, line 3, column 35)"), "{result}");
    assert_has(
        &mcp.request("tools/call", json!({"name": "atlas_get_runs"}))["error"]["message"],
        "Did you mean `atlas_get_run`?",
    );
}

#[test]
fn under_trace_logging_stdout_is_all_protocol_and_no_request_is_lost() {
    let bench = Bench::echo();
    let mut command = bench.command(&["mcp"]);
    command.env("ATLAS_LOG", "trace");
    let mut mcp = Mcp::connect(command);
    let start =
        |index: usize| json!({"name": "atlas_run_workflow", "arguments": {"yaml": CHAIN, "task": index.to_string()}});
    let sent: Vec<u64> = (0..20).map(|index| mcp.send("tools/call", start(index))).collect();
    let mut answered: Vec<(u64, Value)> = (0..20)
        .map(|_| mcp.next_message())
        .map(|reply| (reply["id"].as_u64().unwrap(), reply["result"]["structuredContent"]["status"].clone()))
        .collect();
    answered.sort_by_key(|(id, _)| *id);
    assert_eq!(answered, sent.into_iter().map(|id| (id, json!("done"))).collect::<Vec<_>>());
    mcp.close_input();
    wait_until("the server exits", || mcp.process.has_exited());
}

#[test]
fn a_waiting_call_reports_progress() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "b" { seen.done().held_by(&held) } else { seen.done() });
    let mut mcp = bench.mcp();
    let call = mcp.send("tools/call", json!({"name": "atlas_run_workflow", "arguments": {"yaml": CHAIN, "task": "t"}, "_meta": {"progressToken": "p"}}));
    let progress = std::iter::repeat_with(|| mcp.next_message())
        .find(|message| text(&message["params"]["message"]).contains("working on b@1"))
        .unwrap();
    assert_eq!(
        (&progress["method"], &progress["params"]["progressToken"]),
        (&json!("notifications/progress"), &json!("p"))
    );
    gate.open();
    assert_eq!(mcp.response_to(call)["result"]["structuredContent"]["status"], "done");
}

/// The status with which the server answers `initialize`, given these headers.
fn status(url: &str, headers: &str) -> u16 {
    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let client = json!({"name": "test", "version": "0"});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}}).to_string();
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let common = "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
    let mut socket = TcpStream::connect(address).unwrap();
    socket
        .write_all(
            format!("POST /mcp HTTP/1.1\r\n{host}{headers}{common}Content-Length: {}\r\n\r\n{body}", body.len())
                .as_bytes(),
        )
        .unwrap();
    let mut line = [0; 12];
    socket.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).parse().unwrap()
}

#[test]
fn http_refuses_a_foreign_host_or_origin() {
    let bench = Bench::echo();
    let (_server, url) = bench.serve(|_| {});
    assert_eq!(status(&url, ""), 200);
    assert_eq!(status(&url, &format!("Origin: {}\r\n", url.trim_end_matches("/mcp"))), 200);
    for header in ["Host: evil.example", "Origin: https://evil.example", "Origin: http://127.0.0.1:1", "Origin: null"] {
        assert_eq!(status(&url, &format!("{header}\r\n")), 403, "{header}");
    }
}

#[test]
fn http_needs_the_token_when_one_is_set() {
    let bench = Bench::echo();
    let (_server, url) = bench.serve(|command| {
        command.env("ATLAS_MCP_TOKEN", "open-sesame");
    });
    let offers = [
        "",
        "Authorization: Bearer open\r\n",
        "Authorization: Basic open-sesame\r\n",
        "Authorization: Bearer open-sesame\r\n",
    ];
    assert_eq!(offers.map(|header| status(&url, header)), [401, 401, 401, 200]);
}

#[test]
fn a_bind_beyond_loopback_is_refused() {
    for host in ["0.0.0.0", "::"] {
        let refused = Bench::echo().cli(&["serve", "--host", host]);
        assert!(refused.code == 2 && refused.stderr.contains("loopback only"), "{refused:?}");
    }
}
