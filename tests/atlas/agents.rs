//! Agents, played by a shell script: what counts as success, workspaces, and the gateway.

use crate::support::*;

/// `say` prints a result as the CLI does, with any further fields.
const PRELUDE: &str = r#"say() { echo "{\"type\":\"result\",\"subtype\":\"success\",\"is_error\":false,\"num_turns\":2,\"result\":\"I did it\"$1}"; }; prompt=$(cat)"#;

pub const GATED_CODER: &str = "
name: coder
nodes:
  - {id: code, type: coding_agent, prompt: code, workdir: project}
  - {id: gate, type: human, prompt: Apply it?}
edges: [{from: code, to: gate}]
";

pub fn coder(fields: &str) -> String {
    format!("name: coder\nnodes:\n  - {{id: code, type: coding_agent, prompt: code, workdir: project, {fields}}}\n")
}

impl Bench {
    pub fn agent_does(&self, shell: &str) {
        self.allow_processes("off", &self.script("bin/agent", &format!("{PRELUDE}\n{shell}")));
    }
}

pub fn with_agent(shell: &str) -> Bench {
    let bench = Bench::echo();
    bench.write("project/a.txt", "one\n");
    bench.agent_does(shell);
    bench
}

#[test]
fn an_agent_that_only_says_that_it_succeeded_has_failed() {
    let denied = r#"',"permission_denials":[{"tool_name":"Edit","tool_input":{"file_path":"a.txt"}}]'"#;
    let cases = [
        ("say", "no_change", "I did it"),
        (r#"echo two > a.txt; say ',"is_error":true,"api_error_status":401'"#, "auth", ""),
        (r#"echo two > a.txt; say ',"num_turns":0'"#, "bad_response", "no turn"),
        (r#"echo two > a.txt; say ',"is_error":true,"terminal_reason":"max_turns"'; exit 1"#, "max_turns", "200 turns"),
        (r#"echo two > a.txt; say ',"result":" "'"#, "empty_output", ""),
        ("echo two > a.txt; say; exit 3", "bad_response", "exited with an error"),
        ("echo two > a.txt; echo broken >&2", "bad_response", "no result: broken"),
        (&format!("echo two > b.txt; say {denied}"), "permission_denied", "Edit a.txt"),
        ("touch .coverage; truncate -s 33M core; say", "no_change", "core (over 32 MiB)"),
        ("mkdir __pycache__ .git; touch __pycache__/x .git/config; say", "no_change", ""),
    ];
    let bench = with_agent("");
    let mut mcp = bench.mcp();
    for (shell, code, words) in cases {
        bench.agent_does(shell);
        let run = mcp.run(&coder(""));
        assert_eq!(run["failed_code"], code, "{shell}: {}", run["failed_error"]);
        assert_has(&run["failed_error"], words);
        bench.assert_verified(id(&run));
    }
    assert_eq!(bench.read("project/a.txt"), "one\n");

    bench.agent_does(&format!("echo two > a.txt; say {denied}"));
    assert_has(&mcp.run(&coder(""))["warnings"], "it was refused Edit a.txt");

    bench.agent_does("say");
    let run = mcp.run(&coder("allow_no_change: true"));
    assert_eq!((text(&run["outputs"]["code"]["text"]), &*mcp.read(&run, "code.diff")), ("I did it", ""));
    assert_has(mcp.read(&run, "code.transcript"), "num_turns");
    assert_has(&run["warnings"], "unconfined");
}

#[test]
fn a_hang_after_the_result_keeps_it_and_a_hang_before_it_fails() {
    let bench = with_agent("echo two > a.txt; say; sleep 600");
    let mut mcp = bench.mcp();
    assert_eq!(mcp.run(&coder(""))["status"], "done");
    bench.agent_does("echo two > a.txt; sleep 600");
    assert_eq!(mcp.run(&coder("timeout_s: 0.3"))["failed_code"], "timeout");
}

#[test]
fn a_retry_is_told_what_was_wrong() {
    let bench = with_agent(r#"case "$prompt" in *"was rejected"*"changed no file"*) echo two > a.txt;; esac; say"#);
    let mut mcp = bench.mcp();
    assert_has(&mcp.dry_run(&coder("retry: 1"))["warnings"], "pays for as many turns again");
    let run = mcp.run(&coder("retry: 1"));
    assert_eq!((&run["status"], failures(&run, "code")), (&json!("done"), json!(["no_change"])));
}

const ONLY_WHAT_IS_LEFT: &str =
    r#"case "$prompt" in *"already in the folder: a.txt"*) cat a.txt > b.txt; say; exit;; esac; echo two >> a.txt"#;

#[test]
fn an_agent_goes_on_from_its_edits_after_a_kill_and_not_from_a_copy_of_before_a_restart() {
    for has_restarted in [false, true] {
        let bench = with_agent("");
        let edited = bench.path("edited");
        bench.agent_does(&format!(
            "{ONLY_WHAT_IS_LEFT}; [ -e {0} ] && {{ say; exit; }}; echo $PWD > {0}; sleep 600",
            edited.display()
        ));
        bench.write("w.yaml", coder(""));
        let running = bench.spawn(&["run", "w.yaml", "t"]);
        wait_until("it has edited", || std::fs::read_to_string(&edited).is_ok_and(|copy| copy.ends_with('\n')));
        drop(running);
        if has_restarted {
            std::fs::write(format!("{}/../boot", bench.read("edited").trim()), "another").unwrap();
        }
        let run = bench.cli_json(&["resume", &bench.run_ids()[0]]);
        let diff = bench.cli(&["cat", id(&run), "code.diff"]).stdout;
        assert_eq!((diff == BOTH_CHANGES, diff.contains("+two")), (!has_restarted, true), "{diff}");
        bench.assert_verified(id(&run));
    }
}

#[test]
fn a_retried_agent_goes_on_from_its_edits_in_the_folder_as_it_was_frozen() {
    let bench = with_agent(&format!(r#"{ONLY_WHAT_IS_LEFT}; say ',"is_error":true,"api_error_status":402'; exit 1"#));
    bench.write("project/kept.txt", "as it was");
    let mut mcp = bench.mcp();
    let run = mcp.run(&coder(""));
    assert_eq!(run["failed_code"], "out_of_credit");
    bench.write("project/kept.txt", "changed since");
    let run = mcp.ok("resume_run", json!({"run_id": id(&run), "retry_failed": true}));
    assert_eq!(mcp.read(&run, "code.diff"), BOTH_CHANGES);
    assert!(!bench.path(&format!("runs/{}/work", id(&run))).exists());
}

#[test]
fn an_agent_that_is_paid_for_and_then_fails_each_time_gets_three_tries() {
    let paid = r#""total_cost_usd":0.1,"modelUsage":{"m":{"inputTokens":10,"outputTokens":5}}"#;
    let bench =
        with_agent(&format!(r#"echo more >> a.txt; say ',"is_error":true,"api_error_status":500,{paid}'; exit 1"#));
    bench.configure("providers.json", json!({"providers": [{"id": "Claude", "command": bench.path("bin/agent")}]}));
    let run = bench.mcp().run(&coder("model: 'Claude:sonnet'"));
    assert_eq!((&run["failed_code"], &run["totals"]["cost_usd"]), (&json!("unavailable"), &json!(0.3)));
}

const LOOP: &str = "
name: loop
entry: code
nodes:
  - {id: code, type: coding_agent, prompt: code, workdir: project}
  - {id: test, type: command, workdir_from: code, run: [sh, -c, 'touch litter; test -f b.txt || { echo b is missing; exit 1; }']}
  - {id: review, type: llm, prompt: review, consumes: [code.diff]}
edges: [{from: code, to: test}, {from: test, when: fail, to: code}, {from: test, when: pass, to: review}]
guards: {max_iterations: 3}
";
const TWO_PASSES: &str = r#"case "$prompt" in *"b is missing"*) cat a.txt > b.txt;; *) echo two >> a.txt;; esac; say"#;
const BOTH_CHANGES: &str = "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,2 @@\n one\n+two\n\
diff --git a/b.txt b/b.txt\nnew file mode 100644\n--- /dev/null\n+++ b/b.txt\n@@ -0,0 +1,2 @@\n+one\n+two\n";

#[test]
fn a_later_pass_goes_on_from_the_last_result_and_is_reused_until_the_folder_changes() {
    let bench = with_agent(TWO_PASSES);
    let mut mcp = bench.mcp();
    let run = mcp.run(LOOP);
    assert_eq!(run["nodes_done"], json!(["code", "test", "code", "test", "review"]), "{run}");
    assert_eq!(mcp.read(&run, "code.diff"), BOTH_CHANGES);
    assert_has(&bench.vendor.prompts("review")[0], BOTH_CHANGES);
    assert_eq!((files_under(&bench.path("project")).len(), &*bench.read("project/a.txt")), (1, "one\n"));
    assert!(!bench.path(&format!("runs/{}/work", id(&run))).exists());

    let again = json!({"reuse_from": id(&run)});
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused"].as_array().unwrap().len(), 5);
    let reused = mcp.ok("run_workflow", again.clone());
    assert_eq!(
        (bench.events_of(id(&reused), "process_started").len(), &*mcp.read(&reused, "code.diff")),
        (0, BOTH_CHANGES)
    );
    bench.assert_verified(id(&reused));

    // Only the last command runs, on files that no agent of this run made.
    let rerun = mcp.ok("run_workflow", json!({"reuse_from": id(&run), "rerun": ["test"]}));
    assert_eq!(
        (&rerun["status"], pluck(&json!(bench.events_of(id(&rerun), "process_started")), "step")),
        (&json!("done"), json!(["test@1", "test@2"]))
    );

    bench.write("project/c.txt", "new");
    let preview = mcp.ok("dry_run_workflow", again);
    assert_eq!(preview["reused"], json!([]));
    assert_has(&preview["nodes"][0]["reuse"]["reason"], "the files in its folder changed");
}

#[test]
fn a_crash_at_any_event_repeats_only_the_agent_that_was_running() {
    let bench = with_agent(TWO_PASSES);
    let run_id = id(&bench.mcp().run(LOOP)).to_owned();
    let (events, whole) = (bench.events(&run_id), std::fs::read(bench.ledger(&run_id)).unwrap());
    for count in 1..events.len() {
        std::fs::write(bench.ledger(&run_id), &whole).unwrap();
        bench.cut_ledger(&run_id, count);
        let (last, resumed) = (&events[count - 1], bench.cli_json(&["resume", &run_id]));
        let was_running = last["type"] == "process_started";
        if was_running && last["model"].is_null() {
            assert_eq!(resumed["failed_code"], "outcome_unknown", "an unconfined command is not repeated");
        } else {
            assert_eq!(bench.cli(&["cat", &run_id, "code.diff"]).stdout, BOTH_CHANGES, "after {last}: {resumed}");
            assert_eq!(bench.events_of(&run_id, "process_started").len(), 4 + usize::from(was_running), "after {last}");
        }
        bench.assert_verified(&run_id);
    }
}

#[test]
fn nothing_runs_without_the_owners_leave_a_folder_and_a_provider_that_fits() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let validated = mcp.ok("validate_workflow", json!({"yaml": LOOP}));
    assert_eq!(
        (&validated["valid"], pluck(&validated["problems"], "code")),
        (&json!(true), json!(["missing_workdir"]))
    );
    let blockers = mcp.dry_run(LOOP)["blockers"].clone();
    for words in ["atlas init --allow agents,commands", "there is no folder", "only Anthropic's protocol"] {
        assert_has(&blockers, words);
    }
    assert_eq!(mcp.err("run_workflow", json!({"yaml": LOOP, "task": "t"}))["code"], "not_allowed");

    bench.agent_does("say");
    let elsewhere = |folder: &str| json!({"yaml": LOOP, "task": "t", "node_overrides": {"code": {"workdir": folder}}});
    assert_has(&mcp.err("run_workflow", elsewhere("config"))["error"], "may hold keys");
    let preview = mcp.ok("dry_run_workflow", elsewhere("bin"));
    assert_eq!(
        (&preview["blockers"], &preview["nodes"][0]["workdir"]),
        (&json!([]), &json!(bench.path("bin").canonicalize().unwrap()))
    );
    assert_eq!((&preview["guards"]["max_cost_usd"], &preview["quote"]["worst_case_usd"]), (&json!(5.0), &json!(5.0)));
    assert_has(&preview["warnings"], "unconfined");

    bench.allow_processes("required", &bench.path("bin/agent"));
    bench.write("w.yaml", LOOP.replace("project", "bin"));
    let refused = Finished::from(bench.command(&["run", "w.yaml", "t", "--json"]).env("PATH", "").output().unwrap());
    assert_eq!(refused.json()["code"], "sandbox_unavailable");
    bench.assert_nothing_started();
}

#[test]
fn init_grants_opt_ins_and_keeps_the_rest_of_the_file() {
    let bench = Bench::echo();
    bench.configure("agents.json", json!({"sandbox": "required"}));
    assert_eq!(bench.cli(&["init", "--allow", "commands"]).code, 0);
    assert_eq!(
        serde_json::from_str::<Value>(&bench.read("config/agents.json")).unwrap(),
        json!({"sandbox": "required", "allow_commands": true})
    );
    assert!(bench.path("demo-project/test_bill.py").is_file());
}

#[test]
fn collected_files_reach_later_nodes_by_name() {
    let bench = with_agent("mkdir out; echo findings > 'out/My Notes.md'; ln -s /etc/passwd out/link.md; say");
    let mut agents: Value = serde_json::from_str(&bench.read("config/agents.json")).unwrap();
    agents["collect"] = json!([{"pattern": "out/*.md", "name_prefix": "notes", "ext": ".md"}]);
    bench.configure("agents.json", agents);
    let mut mcp = bench.mcp();
    let run = mcp.run(
        &(coder("")
            + "  - {id: b, type: llm, prompt: b, consumes: [notes.out-my-notes]}\nedges: [{from: code, to: b}]"),
    );
    assert_has(&bench.vendor.prompts("b")[0], "findings");
    assert_eq!(
        mcp.ok("get_run", json!({"run_id": id(&run), "node": "code"}))["node"]["steps"][0]["collected"],
        json!(["notes.out-my-notes"])
    );
    assert_eq!(mcp.read(&run, "notes.out-my-notes"), "findings\n");
}

#[test]
fn the_gateway_holds_the_key_lowers_the_output_cap_and_refuses_what_would_pass_the_cap() {
    let bench = Bench::new(|seen| Reply::text("ok").tokens(100, seen.body["max_tokens"].as_u64().unwrap()));
    let (seen, go_on) = (bench.path("seen"), bench.path("go-on"));
    bench.write("project/a.txt", "one\n");
    bench.agent_does(&format!(
        "env > {0}.new; mv {0}.new {0}; until [ -f {1} ]; do sleep 0.05; done; say ',\"is_error\":true'",
        seen.display(),
        go_on.display()
    ));
    bench.write("w.yaml", coder("max_output_tokens: 3000"));
    let run = bench.spawn(&["run", "w.yaml", "t", "--max-cost", "0.01", "--json"]);
    wait_until("the agent starts", || seen.exists());
    let environment = bench.read("seen");
    assert!(!environment.contains(KEY));
    let variable = |name: &str| environment.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let (url, token) = (format!("{}/v1/messages", variable("ANTHROPIC_BASE_URL=")), variable("ANTHROPIC_API_KEY="));
    let body = json!({"model": "dearer", "max_tokens": 128_000, "stream": true, "messages": [{"role": "user", "content": "hello"}]});
    let ask = |token| http(&url, &[("x-api-key", token)], Some(&body)).status;
    assert_eq!([ask("guess"), ask(token), ask(token), ask(token)], [401, 200, 200, 402]);
    bench.write("go-on", "");

    let run = run.finish().json();
    let asked = bench.vendor.seen();
    assert!(asked.iter().all(|seen| seen.model == "m" && seen.head.contains(KEY) && !seen.head.contains(token)));
    let caps: Vec<u64> = asked.iter().map(|seen| seen.body["max_tokens"].as_u64().unwrap()).collect();
    assert!(matches!(caps[..], [3000, 1700..1950]), "{caps:?}");
    assert_eq!(run["failed_code"], "budget_exceeded");
    assert_eq!(run["totals"]["cost_usd"], json!((200 + 2 * (caps[0] + caps[1])) as f64 / 1e6));
    assert!(std::net::TcpStream::connect(url::Url::parse(&url).unwrap().authority()).is_err());
    bench.assert_verified(id(&run));
}

#[test]
fn a_subscription_gets_the_budget_flag_and_settles_at_what_it_reports() {
    let bench = with_agent(
        r#"echo "$@ $ANTHROPIC_BASE_URL$ANTHROPIC_API_KEY" > a.txt; say ',"total_cost_usd":0.25,"modelUsage":{"m":{"inputTokens":10,"outputTokens":5,"costUSD":0.25}}'"#,
    );
    bench.configure("providers.json", json!({"providers": [{"id": "Claude", "command": bench.path("bin/agent")}]}));
    let mut mcp = bench.mcp();
    let arguments = json!({"yaml": coder("model: 'Claude:sonnet'"), "task": "t", "max_cost_usd": 2});
    assert_eq!(mcp.ok("dry_run_workflow", arguments.clone())["guards"]["max_cost_is_soft"], true);
    let run = mcp.ok("run_workflow", arguments);
    assert_has(mcp.read(&run, "code.diff"), "--max-budget-usd=2.000000 \n");
    assert_eq!(run["totals"]["cost_usd"], 0.25);
    bench.assert_verified(id(&run));
}
