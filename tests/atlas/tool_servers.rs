//! The owner's MCP servers.

use crate::strict::{every_vendor, strictly};
use crate::support::*;
use crate::tools::{add_knowledge, results, using, with_server};

#[test]
fn a_server_is_asked_for_its_tools_before_anything_is_spent() {
    let bench = with_server(Seen::done);
    let mut mcp = bench.mcp();
    let late = CHAIN.replace("prompt: c,", "prompt: c, tools: [other__kb_serch],");
    let run = mcp.run(&late);
    assert_eq!((&run["failed_code"], &run["failed_node"]), (&json!("unknown_tool"), &json!("c")));
    assert_has(&run["failed_error"], "other__kb_search");
    bench.configure(
        "settings.json",
        json!({"default_model": "A:m", "mcp_servers": {"other": {"command": "no-such-program"}}}),
    );
    assert_eq!(mcp.run(&late)["failed_code"], "tool_unavailable");
    assert_eq!(bench.vendor.tags(), [""; 0]);
}

#[test]
fn a_server_on_http_gets_its_header_and_on_this_machine_no_proxy() {
    let (bench, other) =
        (Bench::new(|seen| using(seen, &[("far__kb_search", json!({"query": "tide"}))])), Bench::echo());
    add_knowledge(&other);
    let (_server, url) = other.serve(|command| _ = command.env("ATLAS_MCP_TOKEN", KEY));
    let server =
        json!({"type": "http", "url": format!("{url}/knowledge"), "headers": {"Authorization": "Bearer ${TEST_KEY}"}});
    bench.configure("settings.json", json!({"default_model": "A:m", "mcp_servers": {"far": server}}));
    let closed = format!("127.0.0.1:{}", free_port());
    let mut command = bench.command(&["mcp"]);
    command.env("HTTP_PROXY", format!("http://{closed}"));
    assert_has(&results(&Mcp::connect(command).run(&single("tools: [far__kb_search]")))[0], "4.2 metres");
}

#[test]
#[cfg(unix)]
fn a_server_that_exits_at_once_is_quoted_with_its_secrets_masked() {
    let bench = Bench::echo();
    let program = bench.script("bin/server", r#"seq 9000 >&2; echo "the token $TOKEN has expired" >&2; exit 1"#);
    let server = json!({"command": program, "env": {"TOKEN": "${TEST_KEY}"}});
    bench.configure("settings.json", json!({"default_model": "A:m", "mcp_servers": {"s": server}}));
    let run = bench.mcp().run(&single("tools: ['s__*']"));
    assert_has(&run["failed_error"], "has expired");
    assert!(run["failed_code"] == "tool_unavailable" && !run.to_string().contains(KEY), "{run}");
}

#[test]
#[ignore = "needs the official Python SDK"]
fn a_server_of_the_newest_protocol_with_a_choice_of_arguments_gives_its_summary_and_its_data() {
    let bench = every_vendor(strictly);
    let server =
        json!({"command": required("ATLAS_TEST_PYTHON"), "args": [project_file("tests/peers/tool_server.py")]});
    bench.configure("settings.json", json!({"mcp_servers": {"harbour": server}}));
    let mut command = bench.command(&["mcp"]);
    command.env("NO_PROXY", "wiki.invalid");
    let run = Mcp::connect(command).run(&single("model: 'Anthropic:claude-sonnet-5-6', tools: ['harbour__*']"));
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    assert_eq!(run["outputs"]["a"]["text"], "Found one berth.\n{\"depth_m\":4.2,\"no_proxy\":\"wiki.invalid\"}");

    let offered = &bench.vendor.seen()[0].body["tools"][0];
    assert_eq!(
        offered["input_schema"]["properties"],
        json!({"name": {"type": "string"}, "number": {"type": "integer"}})
    );
    assert_has(text(&offered["description"]), r#""required":["number"]"#);
}
