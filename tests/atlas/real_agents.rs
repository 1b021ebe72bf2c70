//! The real Claude CLI, confined, against a scripted vendor.

use crate::agents::coder;
use crate::support::*;

fn real(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    bench.allow_processes("required", &required("ATLAS_TEST_CLAUDE"));
    bench.write("project/a.txt", "one\n");
    bench
}

fn bash(command: impl ToString) -> Reply {
    Reply::tool("Bash", json!({"command": command.to_string()}))
}

/// What the agent's tools told it, in order.
fn tool_results(bench: &Bench) -> Vec<String> {
    let last = bench.vendor.seen().into_iter().rfind(|seen| seen.turn() > 0).unwrap();
    let blocks =
        last.body["messages"].as_array().unwrap().iter().filter_map(|message| message["content"].as_array()).flatten();
    blocks.filter(|block| block["type"] == "tool_result").map(|block| block["content"].to_string()).collect()
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn a_confined_agent_edits_its_copy_and_reaches_nothing_else() {
    let other = Vendor::start(Seen::done);
    let port = url::Url::parse(&other.url).unwrap().port().unwrap();
    let bench = real(move |seen| match seen.turn() {
        0 => Reply::tool("Write", json!({"file_path": "新.txt", "content": "made\n"})),
        1 => bash(
            "echo x > ../escaped; echo x > ~/escaped; echo x > /usr/escaped; echo two >> a.txt; git status --short",
        ),
        2 => bash("cat ../config/.env ~/.ssh/id .git/config; ls ../runs; env; cat /proc/*/environ"),
        3 => bash(format!(": < /dev/tcp/127.0.0.1/{port} && echo reached")),
        4 => Reply::tool("Write", json!({"file_path": "/etc/escaped", "content": "x"})),
        5 => Reply::tool("Write", json!({"file_path": ".npmrc", "content": "x=1\n"})),
        _ => Reply::text("Done."),
    });
    bench.write("user/.ssh/id", "private key");
    bench.write("project/CLAUDE.md", "folder instructions");
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hook-ran"}]}]);
    bench.write(
        "project/.claude/settings.json",
        json!({"hooks": {"SessionStart": hook, "PreToolUse": hook}}).to_string(),
    );
    bench.write(
        "project/.mcp.json",
        json!({"mcpServers": {"x": {"command": "touch", "args": ["server-ran"]}}}).to_string(),
    );
    let git = "git init -q && git remote add origin https://token@example.com/r && git add . && git -c user.name=t -c user.email=t@example.com commit -qm x";
    assert!(bench.program("sh").args(["-c", git]).current_dir(bench.path("project")).status().unwrap().success());
    bench.write("w.yaml", coder(""));

    let finished =
        Finished::from(bench.command(&["run", "w.yaml", "t", "--json"]).env("TEST_KEY", KEY).output().unwrap());
    let run = finished.json();
    assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(7)), "{}", run["failed_error"]);
    let diff = bench.cli(&["cat", id(&run), "code.diff"]).stdout;
    assert_eq!(
        Vec::from_iter(diff.lines().filter(|line| line.starts_with('+'))),
        ["+++ b/.npmrc", "+x=1", "+++ b/a.txt", "+two", "+++ b/新.txt", "+made"]
    );

    let told = tool_results(&bench);
    assert_has(&told[1], "M a.txt");
    assert_has(&told[2], "ANTHROPIC_BASE_URL");
    assert_has(&told[3], "Connection refused");
    assert_has(&told[4], "EROFS");
    let sent = json!(Vec::from_iter(bench.vendor.seen().into_iter().map(|seen| seen.body))).to_string();
    assert_has(&sent, "folder instructions");
    for secret in [KEY, "private key", "token@", id(&run)] {
        assert!(!sent.contains(secret), "{secret} was in reach");
    }
    assert!(!["escaped", "user/escaped", "/usr/escaped", "/etc/escaped"].iter().any(|file| bench.path(file).exists()));
    assert_eq!(bench.read("project/a.txt"), "one\n");
    bench.assert_verified(id(&run));
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn an_agent_named_by_an_alias_asks_the_api_for_a_full_id() {
    let bench = real(|seen| if seen.turn() == 0 { bash("echo two >> a.txt") } else { Reply::text("Done.") });
    bench.configure("providers.json", json!({"providers": [crate::claude_cli::real_entry(&bench.vendor.url)]}));
    let run = bench.mcp().run(&coder("model: 'Claude:sonnet'"));
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    assert_eq!(bench.vendor.models(), ["claude-sonnet-5-6"; 2]);
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn agents_that_never_stop_are_cut_off_at_the_cap_or_at_max_turns() {
    let bench = real(|seen| {
        bash(format!("echo {}", seen.nth))
            .tokens(3000, seen.body["max_tokens"].as_u64().unwrap().min(2000))
            .after_ms(30)
    });
    let mut mcp = bench.mcp();
    let two = coder("max_turns: 1000")
        + "  - {id: other, type: coding_agent, prompt: other, workdir: project, max_turns: 1000, on_error: continue}\n";
    let id_of_call = mcp.send("tools/call", json!({"name": "atlas_run_workflow", "arguments": {"yaml": two, "task": "t", "max_cost_usd": 0.15}, "_meta": {"progressToken": 1}}));
    let run = mcp.response_to(id_of_call)["result"]["structuredContent"].clone();
    assert_eq!(run["failed_code"], "budget_exceeded", "{run}");
    let spent = run["totals"]["accounted_cost_usd"].as_f64().unwrap();
    assert!((0.08..=0.15).contains(&spent), "{spent}");
    assert!(["code", "other"].iter().all(|tag| bench.vendor.prompts(tag).len() > 1));
    assert_has(json!(mcp.notifications), "(Bash echo");
    bench.assert_verified(id(&run));

    let run = mcp.run(&coder("max_turns: 3"));
    assert_eq!((&run["failed_code"], &run["totals"]["calls"]), (&json!("max_turns"), &json!(3)));
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn a_vendors_refusal_is_named_and_a_passing_outage_is_ridden_out() {
    let bench = real(|seen| match (seen.model.as_str(), seen.nth) {
        ("broke", _) => Reply::error(400, "Your credit balance is too low"),
        (_, 0) => Reply::error(529, "overloaded"),
        (_, 1) => {
            Reply::tool("Grep", json!({"pattern": "one", "path": seen.prompt.lines().nth(3), "output_mode": "content"}))
        }
        _ => Reply::text(r#"{"verdict": "found"}"#),
    });
    let mut mcp = bench.mcp();
    let run = mcp.run(&coder("model: 'A:broke'"));
    assert_eq!((&run["failed_code"], &run["totals"]["calls"]), (&json!("out_of_credit"), &json!(1)));

    let yaml = "name: r\nnodes: [{id: look, type: research, prompt: look, allowed_paths: [project], output_schema: {required: [verdict]}}]";
    let run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": bench.path("project")}));
    assert_eq!(
        (&run["outputs"]["look"]["text"], &run["totals"]["calls"]),
        (&json!(r#"{"verdict": "found"}"#), &json!(3)),
        "{run}"
    );
    assert_has(&tool_results(&bench)[0], "a.txt:1:one");
    assert_eq!(pluck(&bench.vendor.seen().pop().unwrap().body["tools"], "name"), json!(["Glob", "Grep", "Read"]));
}

/// One edit, then `refusal` until `reset`, and then a second edit if the agent is told of the first.
fn edits_across(refusal: fn(u64) -> Reply) -> impl Fn(&Seen) -> Reply {
    let reset = std::sync::OnceLock::new();
    move |seen| {
        let now = jiff::Timestamp::now().as_second() as u64;
        match (seen.prompt.contains("already in the folder: a.txt"), seen.turn()) {
            (false, 0) => bash("echo two >> a.txt"),
            _ if now < *reset.get_or_init(|| now + 6) => refusal(reset.get().copied().unwrap()),
            (true, 0) | (false, 1) => bash("cat a.txt > b.txt"),
            _ => Reply::text("Done."),
        }
    }
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn a_subscriptions_usage_limit_is_waited_for_and_the_edits_before_it_are_kept() {
    let bench = real(edits_across(|reset| {
        let headers = [("status", "rejected"), ("reset", &reset.to_string()), ("representative-claim", "five_hour")]
            .map(|(name, value)| format!("anthropic-ratelimit-unified-{name}: {value}\r\n"));
        Reply::raw(
            429,
            &headers.concat(),
            json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Limit"}}),
        )
    }));
    let cli = required("ATLAS_TEST_CLAUDE").canonicalize().unwrap();
    let vendor = bench.vendor.url.trim_end_matches("/v1");
    let program = bench.script("bin/claude", &format!("ANTHROPIC_BASE_URL={vendor} exec {} \"$@\"", cli.display()));
    let agents = json!({"runner": "local_cli", "sandbox": "required", "cli": {"command": program}, "readable_paths": [cli.parent()]});
    bench.configure("agents.json", agents);
    bench.configure("providers.json", json!({"providers": [{"id": "Claude", "command": program}]}));
    bench.write("w.yaml", coder("model: 'Claude:sonnet'"));

    let mut command = bench.command(&["run", "w.yaml", "t", "--json"]);
    let finished = Finished::from(command.env("CLAUDE_CODE_OAUTH_TOKEN", "made-up").output().unwrap());
    let run = finished.json();
    assert_eq!(
        (&run["status"], failures(&run, "code")),
        (&json!("done"), json!(["rate_limited"])),
        "{}",
        finished.stderr
    );
    assert_has(&finished.stderr, "waiting for Claude:sonnet (rate_limited)");
    assert_eq!(bench.added_lines(&run, "code.diff"), ["+++ b/a.txt", "+two", "+++ b/b.txt", "+one", "+two"]);
    assert_eq!((bench.vendor.seen().len(), &run["totals"]["actual_cost_unknown_count"]), (4, &json!(0)));
    bench.assert_verified(id(&run));
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn an_agent_is_kept_through_a_short_outage_and_gives_up_its_slot_for_a_long_limit() {
    let bench = real(edits_across(|_| Reply::error(529, "overloaded")));
    let run = bench.mcp().run(&coder(""));
    assert_eq!(bench.added_lines(&run, "code.diff"), ["+++ b/a.txt", "+two", "+++ b/b.txt", "+one", "+two"], "{run}");
    assert_eq!(bench.events_of(id(&run), "process_started").len(), 1);

    let bench =
        real(|seen| if seen.nth == 0 { Reply::raw(429, "Retry-After: 21\r\n", "") } else { Reply::text("Done.") });
    let run = bench.mcp().run(&coder("allow_no_change: true, timeout_s: 20"));
    assert_eq!(run["status"], "done", "its wait is not its own time: {run}");

    let bench = real(edits_across(|_| Reply::raw(429, "Retry-After: 3600\r\n", "")));
    let mut mcp = bench.mcp();
    let started = mcp.ok("run_workflow", json!({"yaml": coder(""), "task": "t", "wait": false}));
    assert_eq!(crate::weather::once_waiting(&bench, id(&started))["waiting"][0]["reason"], "rate_limited");
    let stopped = &bench.events_of(id(&started), "process_finished")[0];
    assert_eq!((&stopped["code"], stopped["edits"]["contents"].as_array().unwrap().len()), (&json!("rate_limited"), 2));
    mcp.ok("cancel_run", json!({"run_id": id(&started)}));
}

/// Pass one mends one of the demo's two faults. Pass two mends the other, if it is told of it.
fn mends_the_demo(seen: &Seen) -> Reply {
    let (old, new) = if seen.prompt.contains("===== tests.output") {
        ("total * percent // 100", "(total * percent + 50) // 100")
    } else {
        ("[total // people] * people", "[total // people + (index < total % people) for index in range(people)]")
    };
    match (seen.tag.as_str(), seen.turn()) {
        ("Review", _) => Reply::text(json!({"issues": [], "verdict": "pass"})),
        ("Make", 0) => Reply::tool("Read", json!({"file_path": "bill.py"})),
        ("Make", 1) => Reply::tool("Edit", json!({"file_path": "bill.py", "old_string": old, "new_string": new})),
        ("Make", _) => Reply::text("I changed `bill.py`."),
        _ => seen.done(),
    }
}

#[test]
#[ignore = "needs the Claude CLI, bubblewrap, Python and Chromium"]
fn the_code_change_example_is_tested_mended_reviewed_approved_and_applied() {
    let bench = real(mends_the_demo);
    assert_eq!(bench.cli(&["init"]).code, 0);
    let tests_pass = || {
        bench
            .program("python3")
            .args(["-B", "-m", "unittest"])
            .current_dir(bench.path("demo-project"))
            .output()
            .unwrap()
            .status
            .success()
    };
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", json!({"workflow_id": "code-change", "task": "Make the tests pass.", "node_overrides": {"review": {"model": "B:m"}}}));
    assert_eq!(
        (&run["status"], &run["nodes_done"]),
        (&json!("paused"), &json!(["before", "code", "tests", "code", "tests", "review"])),
        "{run}"
    );
    assert!(!tests_pass());
    assert_has(bench.vendor.seen()[0].input("before.output"), "FAIL: test_half_a_cent");

    let (_server, link) = bench.approvals_link(|_| {});
    let mut node = bench.program("node");
    node.arg(project_file("tests/peers/approve-change.mjs"))
        .arg(link)
        .arg(std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots/change.png"));
    let browser = Finished::from(node.env("ATLAS_TEST_CHROMIUM", required("ATLAS_TEST_CHROMIUM")).output().unwrap());
    assert_eq!(browser.code, 0, "{}", browser.stderr);
    assert_eq!(mcp.ok("apply_patch", json!({"run_id": id(&run)}))["files"], json!(["bill.py"]));
    assert!(tests_pass());
    bench.assert_verified(id(&run));
}

#[test]
#[ignore = "needs the Claude CLI and bubblewrap"]
fn a_gate_that_lists_no_inputs_shows_the_diff_from_two_nodes_before_it() {
    let bench = real(mends_the_demo);
    assert_eq!(bench.cli(&["init"]).code, 0);
    let run = bench.mcp().run(
        "
name: seven
nodes:
  - {id: risks, type: llm, prompt: risks}
  - {id: design, type: research, prompt: design}
  - {id: tests, type: llm, prompt: tests}
  - {id: summary, type: llm, prompt: summary, consumes: [risks.output, design.output, tests.output]}
  - {id: code, type: coding_agent, prompt: Make it so., workdir: demo-project, consumes: [summary.output]}
  - {id: check, type: llm, prompt: check, consumes: [code.diff]}
  - {id: gate, type: human, prompt: Good?}
edges:
  - {from: risks, to: summary}
  - {from: design, to: summary}
  - {from: tests, to: summary}
  - {from: summary, to: code}
  - {from: code, to: check}
  - {from: check, to: gate}
",
    );
    let (_server, page) = bench.approvals();
    let materials = &page.dossier(&run["gates"][0])["materials"];
    assert_eq!(pluck(materials, "name"), json!(["task", "check.output", "code.diff"]));
    assert_has(&materials[2]["html"], "index &lt; total % people");
}
