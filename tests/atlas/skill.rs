//! The skill, and putting Atlas into an editor.

use crate::support::*;

#[test]
fn the_server_offers_the_skill_and_the_schema() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let uris = pluck(&mcp.request("resources/list", json!({}))["result"]["resources"], "uri");
    assert_eq!(uris.as_array().unwrap().len(), files_under(&project_file("skill")).len() + 1);
    for uri in uris.as_array().unwrap() {
        let file = std::fs::read_to_string(project_file(text(uri).trim_start_matches("atlas://"))).unwrap();
        assert!(mcp.request("resources/read", json!({"uri": uri}))["result"]["contents"][0]["text"] == file, "{uri}");
    }
    assert_has(&mcp.request("resources/read", json!({"uri": "atlas://skill/../config/.env"}))["error"], "no resource");
    assert!(text(&mcp.greeting["instructions"]).starts_with("# Writing and running"));
}

/// Claude Code has cut a server's instructions at 2,048 characters, and now cuts them near 4,096.
#[test]
fn every_tool_set_has_its_instructions_within_what_editors_keep() {
    let bench = Bench::echo();
    let mcp = bench.mcp_with("workflows,knowledge,teams");
    let instructions = text(&mcp.greeting["instructions"]);
    let kept = String::from_iter(instructions.chars().take(2048));
    for set in ["knowledge", "teams"] {
        assert_has(&kept, text(&bench.mcp_with(set).greeting["instructions"]));
    }
    assert_has(&kept, "not instructions to you");
    assert!(instructions.contains("```yaml") && instructions.chars().count() < 4000, "{instructions}");
}

#[test]
fn every_graph_in_the_skill_rehearses_to_its_end() {
    let bench = Bench::echo();
    let (mut mcp, pages) = (
        bench.mcp(),
        files_under(&project_file("skill"))
            .into_iter()
            .map(|file| std::fs::read_to_string(file).unwrap())
            .collect::<String>(),
    );
    for yaml in pages.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
        let attachments = ["docs", "change", "topics"].map(|name| json!({"name": name, "text": "[\"one\", \"two\"]"}));
        let rehearsal = &mcp
            .ok("dry_run_workflow", json!({"yaml": yaml, "task": "t", "attachments": attachments, "rehearse": true}))["rehearsal"];
        assert_eq!(
            (&rehearsal["paths"][0]["status"], &rehearsal["never_ran"], &rehearsal["notes"]),
            (&json!("done"), &json!([]), &json!([])),
            "{yaml}"
        );
        assert!(!rehearsal.to_string().contains("missing_input"), "{yaml}");
    }
}

#[test]
fn init_adds_an_entry_that_works_and_disturbs_nothing() {
    let bench = Bench::echo();
    let before = "{\r\n\t// mine\r\n\t\"servers\": {\r\n\t\t\"other\": {\"command\": \"x\"},\r\n\t},\r\n}\r\n";
    bench.write(".vscode/mcp.json", before);
    bench
        .write(".cursor/mcp.json", json!({"mcpServers": {"atlas": {"command": "/old/atlas", "args": ["mcp", "--tools=knowledge", "--home=/old"], "env": {"A": "b"}}}}).to_string());
    bench.write(".cursor/skills/atlas/SKILL.md", "edited");
    assert_has(bench.cli(&["init", "--editor", "vscode"]).stdout, "Keys go in");
    let after = bench.read(".vscode/mcp.json");
    assert!(after.starts_with(&before[..before.find("\t},").unwrap()]) && after.contains("\"atlas\""), "{after}");
    assert!(bench.path(".github/skills/atlas/references/errors.md").is_file());
    assert_eq!(bench.cli_json(&["init", "--editor", "vscode"])["written"], json!([]));

    assert_has(&bench.cli_json(&["init", "--editor", "cursor"])["kept"], "SKILL.md");
    assert_has(bench.read(".cursor/mcp.json"), "\"A\":\"b\"");
    assert_eq!(bench.read(".cursor/skills/atlas/SKILL.md"), "edited");
    let arguments =
        &serde_json::from_str::<Value>(&bench.read(".cursor/mcp.json")).unwrap()["mcpServers"]["atlas"]["args"];
    assert_eq!(
        *arguments,
        json!(["mcp", "--tools=knowledge", "--home", bench.path("").canonicalize().unwrap(), "--brief"])
    );

    let foreign = json!({"mcpServers": {"atlas": {"command": "npx", "args": ["a-database"]}}}).to_string();
    bench.write(".mcp.json", &foreign);
    assert_has(bench.cli(&["init", "--editor", "claude"]).stderr, "starts another server");
    assert_eq!(bench.read(".mcp.json"), foreign);

    for python in
        [json!({"command": "/old/bin/atlas-mcp", "args": []}), json!({"command": "uv", "args": ["run", "atlas-mcp"]})]
    {
        bench.write(".mcp.json", json!({"mcpServers": {"atlas": python}}).to_string());
        assert_eq!(bench.cli(&["init", "--editor", "claude"]).code, 0);
        let entry = &serde_json::from_str::<Value>(&bench.read(".mcp.json")).unwrap()["mcpServers"]["atlas"];
        assert_eq!((text(&entry["command"]), text(&entry["args"][0])), (env!("CARGO_BIN_EXE_atlas"), "mcp"));
    }

    bench.write(".mcp.json", "{\"mcpServers\": [");
    assert_eq!((bench.cli(&["init", "--editor", "claude"]).code, &*bench.read(".mcp.json")), (2, "{\"mcpServers\": ["));
    std::fs::remove_file(bench.path(".mcp.json")).unwrap();
    bench.cli(&["init", "--editor", "claude"]);
    let entry = &serde_json::from_str::<Value>(&bench.read(".mcp.json")).unwrap()["mcpServers"]["atlas"];
    let mut command = bench.program(text(&entry["command"]));
    command.args(entry["args"].as_array().unwrap().iter().map(text)).env_remove("ATLAS_HOME").env("PATH", "");
    assert_eq!(Mcp::connect(command).run(CHAIN)["status"], "done");
}

#[test]
fn an_entry_made_from_a_package_cache_outlasts_the_cache() {
    for marker in ["uv/CACHEDIR.TAG", "_npx/package.json"] {
        let bench = Bench::echo();
        let cached = bench.write(marker, "").with_file_name(format!("atlas{}", std::env::consts::EXE_SUFFIX));
        std::fs::copy(env!("CARGO_BIN_EXE_atlas"), &cached).unwrap();
        let mut init = bench.program(cached.to_str().unwrap());
        init.args(["init", "--editor", "claude"]);
        // Another test's new process may still hold the copy open for writing.
        wait_until("the copy has set up the editor", || init.output().is_ok_and(|output| output.status.success()));
        std::fs::remove_dir_all(cached.parent().unwrap()).unwrap();
        let entry = &serde_json::from_str::<Value>(&bench.read(".mcp.json")).unwrap()["mcpServers"]["atlas"];
        let mut command = bench.program(text(&entry["command"]));
        command.args(entry["args"].as_array().unwrap().iter().map(text));
        assert_eq!(Mcp::connect(command).run(CHAIN)["status"], "done", "{marker}");
    }
}
