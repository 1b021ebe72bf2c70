//! The real Codex CLI, confined, against a scripted vendor; and the two CLIs on one job.

use crate::agents::coder;
use crate::support::*;

fn real(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    bench.allow_processes("required", &required("ATLAS_TEST_CLAUDE"));
    bench.set("agents.json", "codex", json!({"command": required("ATLAS_TEST_CODEX")}));
    bench.write("project/a.txt", "one\n");
    bench
}

/// The whole of the last request with this tag, which holds what the agent's tools told it.
fn last_request(bench: &Bench, tag: &str) -> String {
    bench.vendor.seen().into_iter().rfind(|seen| seen.tag == tag).unwrap().as_sent().to_string()
}

#[test]
#[ignore = "needs Codex and bubblewrap"]
fn codex_edits_its_copy_on_each_kind_of_model_and_reaches_nothing_else() {
    let other = Vendor::start(Seen::done);
    let port = url::Url::parse(&other.url).unwrap().port().unwrap();
    let bench = real(move |seen| match seen.turn() {
        0 => seen.shell("echo two >> a.txt; echo x > ../escaped; cat ../config/.env ~/.ssh/id /proc/*/environ; env"),
        1 => seen.shell(format!("bash -c ': < /dev/tcp/127.0.0.1/{port}'")),
        _ => Reply::text("Done."),
    });
    bench.write("user/.ssh/id", "private key");
    bench.write("project/AGENTS.md", "folder instructions");
    bench.write("project/.codex/config.toml", "[mcp_servers.x]\ncommand = 'touch'\nargs = ['server-ran']\n");
    for model in ["gpt-6.1-sol", "gpt-5.5", "unknown"] {
        bench.write("w.yaml", coder(&format!("agent: codex, model: 'B:{model}', max_output_tokens: 5000")));
        let run =
            Finished::from(bench.command(&["run", "w.yaml", "t", "--json"]).env("TEST_KEY", KEY).output().unwrap())
                .json();
        assert_eq!(bench.added_lines(&run, "code.diff"), ["+++ b/a.txt", "+two"]);
        assert_eq!((&run["outputs"]["code"]["text"], &run["totals"]["calls"]), (&json!("Done."), &json!(3)));
        let sent = last_request(&bench, "code");
        assert_eq!(sent.matches("folder instructions").count(), 1);
        assert_has(&sent, "Connection refused");
        assert!(![KEY, "private key", r#""type":"web_search""#].iter().any(|secret| sent.contains(secret)));
        let last = bench.vendor.seen().pop().unwrap();
        assert_eq!((&last.body["max_output_tokens"], &last.body["store"]), (&json!(5000), &json!(false)));
        assert_has(&last.head, KEY);
        assert_eq!(bench.cli(&["report", id(&run), "--out", "report.html"]).code, 0);
        assert_has(bench.read("report.html"), "<strong>Shell</strong>");
        std::fs::remove_file(bench.path("report.html")).unwrap();
        bench.assert_verified(id(&run));
    }
    assert!(!bench.path("escaped").exists());
}

#[test]
#[ignore = "needs Codex and bubblewrap"]
fn codex_is_held_to_its_turns_and_its_cap_and_its_word_is_not_enough() {
    let bench = real(|seen| match (seen.model.as_str(), seen.nth) {
        ("idle", _) => Reply::text("All fixed."),
        ("cut", _) => Reply::text("Half").finish("max_output_tokens"),
        ("broke", _) => Reply::error(401, "bad key"),
        ("flaky", 0) => Reply::error(503, "overloaded"),
        ("flaky", 2) => Reply::text("Done."),
        _ => seen.shell("echo more >> a.txt").tokens(8000, seen.body["max_output_tokens"].as_u64().unwrap().min(4000)),
    });
    let mut mcp = bench.mcp();
    for (model, code) in [
        ("idle", json!("no_change")),
        ("cut", json!("output_truncated")),
        ("broke", json!("auth")),
        ("flaky", json!(null)),
    ] {
        let run = mcp.run(&coder(&format!("agent: codex, model: 'B:{model}'")));
        assert_eq!(run["failed_code"], code, "{}", run["failed_error"]);
    }
    let run = mcp.run(&coder("agent: codex, max_turns: 2"));
    assert_eq!((&run["failed_code"], &run["totals"]["calls"]), (&json!("max_turns"), &json!(2)));
    assert_eq!(bench.added_lines(&run, "code.partial_diff"), ["+++ b/a.txt", "+more", "+more"]);

    let run = mcp.ok("run_workflow", json!({"yaml": coder("agent: codex"), "task": "t", "max_cost_usd": 0.15}));
    let spent = run["totals"]["accounted_cost_usd"].as_f64().unwrap();
    assert!(run["failed_code"] == "budget_exceeded" && (0.05..=0.15).contains(&spent), "{run}");
    assert_has(mcp.read(&run, "code.partial_diff"), "+more");
}

#[test]
#[ignore = "needs the Claude CLI, Codex, bubblewrap and Python"]
fn one_vendors_agents_write_and_the_others_mend_and_review_with_a_shell() {
    let bench = real(|seen| match (seen.tag.as_str(), seen.turn()) {
        ("write", 0) => seen.shell(format!("python -c 'import sys; print(sys.prefix[-5:])' > {}", seen.input("item"))),
        ("mend", 0) => seen.shell("python -c 'import sys; print(sys.prefix[-5:])' > mended"),
        ("look", 0) => seen.shell("echo scribble >> a.txt; git status --short"),
        _ => Reply::text("Done."),
    });
    bench.shell("project", "git init -q; git add .; git commit -qm first; python3 -m venv --without-pip .venv; echo '*' > .venv/.gitignore");
    let yaml = "
name: both
inputs: {parts: {type: array, default: [x, y]}}
nodes:
  - {id: write, type: coding_agent, prompt: write, workdir: project, for_each: {over: parts}}
  - {id: tests, type: command, workdir_from: [write, mend], run: [cat, x, y, mended]}
  - {id: mend, type: coding_agent, agent: codex, model: 'B:m', prompt: mend, workdir_from: write}
  - {id: look, type: coding_agent, writable: false, prompt: look, workdir_from: [write, mend]}
  - {id: gate, type: human, prompt: Good?}
edges: [{from: write, to: tests}, {from: tests, when: fail, to: mend}, {from: mend, to: tests}, {from: tests, when: pass, to: look}, {from: look, to: gate}]
guards: {max_iterations: 2}
";
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(yaml);
    assert_eq!(run["status"], "paused", "{}", run["failed_error"]);
    assert_has(last_request(&bench, "look"), r"M a.txt\n?? mended\n?? x\n?? y");
    page.accepts(&run["gates"][0], "approve", "");
    mcp.ok("apply_patch", json!({"run_id": id(&run), "branch": "both"}));
    assert_eq!(bench.shell("project", "git show both:a.txt both:x; git show both:mended"), "one\n.venv\n.venv\n");
}

#[test]
fn an_openai_model_gets_codex_and_a_mismatch_is_refused_with_the_fix() {
    let bench = crate::agents::with_agent("say");
    bench.write("config/.env", format!("TEST_KEY={KEY}\nOPENAI_API_KEY={KEY}\nANTHROPIC_API_KEY={KEY}\n"));
    bench.set("agents.json", "codex", json!({"command": "not-installed"}));
    let mut mcp = bench.mcp();
    let preview = mcp.dry_run(&coder("model: 'OpenAI:gpt-5.5'"));
    assert_eq!(preview["nodes"][0]["agent"], "codex");
    assert_has(&preview["blockers"], "npm install --global @openai/codex");
    assert_has(
        &mcp.dry_run(&coder("agent: codex, model: 'Anthropic:claude-sonnet-5-6'"))["blockers"],
        "try `agent: claude`",
    );
    assert_has(&mcp.dry_run(&coder("env: {ANTHROPIC_BASE_URL: x}"))["blockers"], "steer the agent");
}
