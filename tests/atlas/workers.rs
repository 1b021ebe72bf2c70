//! Attempts on workers, through a real Temporal server, while nothing breaks.

use crate::agents::{coder, with_agent};
use crate::support::cluster::Cluster;
use crate::support::*;

/// For an agent's script: `ask TAG` makes one call through its gateway, and fails if that is refused.
pub const ASK: &str = r#"ask() { curl -fs -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL/v1/messages" -d "{\"model\":\"m\",\"max_tokens\":1000,\"stream\":true,\"messages\":[{\"role\":\"user\",\"content\":\"$1\"}]}"; }"#;

pub fn sandboxed(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static, shell: &str) -> Bench {
    let bench = Bench::new(script);
    bench.write("project/a.txt", "one\n");
    bench.agent_does(&format!("{ASK}; {shell}"));
    bench.set("agents.json", "sandbox", json!("required"));
    bench
}

pub fn command(shell: &str, fields: &str) -> String {
    format!("name: c\nnodes:\n  - {{id: c, type: command, run: [sh, -c, {}], runs_on: any, {fields}}}\n", json!(shell))
}

fn printed(mcp: &mut Mcp, run: &Value, node: &str) -> String {
    assert_eq!(run["status"], "done", "{run}");
    text(&mcp.read_json(run, &format!("{node}.output"))["stdout"]).to_owned()
}

const EACH_KIND: &str = "
name: kinds
nodes:
  - {id: plan, type: llm, prompt: plan, runs_on: GPU}
  - {id: code, type: coding_agent, prompt: code, workdir: project, consumes: [plan.output], runs_on: any}
  - {id: test, type: command, run: [sh, -c, 'cat a.txt $ATLAS_INPUTS/plan.output; cp a.txt out'], workdir_from: code,
     consumes: [plan.output], outputs: [out], runs_on: linux}
  - {id: pack, type: command, run: [sh, -c, 'cat $ATLAS_INPUTS/test.files/out'], consumes: [test.files], runs_on: gpu}
edges: [{from: plan, to: code}, {from: code, to: test}, {from: test, to: pack}]
";

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn each_kind_of_attempt_runs_where_its_label_says_with_the_workers_own_key_and_address() {
    let bench = sandboxed(Seen::done, "ask agent; ask agent; echo two >> a.txt; say");
    let cluster = Cluster::start(&bench);
    let _workers = [
        cluster.worker("box", &["--labels", "gpu"]),
        cluster.worker("builder", &["--labels", "linux", "--slots", "3"]),
    ];
    // The coordinator has no key, allows no process, and names another address for the model.
    let elsewhere = Vendor::start(Seen::done);
    let provider = json!({"id": "A", "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": elsewhere.url, "anthropicBaseUrl": elsewhere.url});
    bench.configure("providers.json", json!({"providers": [provider]}));
    bench.configure("agents.json", json!({}));
    bench.write("config/.env", "");

    let mut mcp = bench.mcp();
    wait_until("both are listed", || bench.cli(&["doctor"]).stdout.contains("on box, builder"));
    let preview = mcp.dry_run(EACH_KIND);
    assert_eq!((&preview["blockers"], pluck(&preview["workers"], "workers")), (&json!([]), json!([2, 1, 1])));
    assert_eq!(preview["workers"][2], json!({"label": "linux", "workers": 1, "slots": 3}));
    assert_has(&preview["outward"], "sends its inputs and folder to the cluster's store");
    assert_has(&mcp.dry_run(&single("runs_on: tpu"))["warnings"], "No worker has the label `tpu`");

    let run = mcp.run(EACH_KIND);
    assert_eq!(
        [printed(&mut mcp, &run, "test"), printed(&mut mcp, &run, "pack")],
        ["one\ntwo\nplan done", "one\ntwo\n"]
    );
    assert_eq!(bench.added_lines(&run, "code.diff"), ["+++ b/a.txt", "+two"]);
    assert_eq!(
        ["plan", "test"].map(|node| pluck(&mcp.attempts(&run, node), "worker")),
        [json!(["box"]), json!(["builder"])]
    );
    assert_eq!(mcp.attempts(&run, "code")[0]["calls"], 2);
    assert_eq!((&run["totals"]["calls"], bench.vendor.tags().len(), elsewhere.tags().len()), (&json!(3), 3, 0));
    assert_eq!(run["totals"]["cost_usd"], run["totals"]["accounted_cost_usd"]);
    assert_eq!(bench.cli_json(&["runs"])["runs"][0]["cost_usd"], run["totals"]["cost_usd"]);
    assert_has(&bench.cli(&["logs", id(&run)]).stdout, "is on the worker builder");
    bench.assert_verified(id(&run));
    let passed_on = cluster.stored("").into_iter().chain(
        files_under(&bench.path("")).into_iter().filter(|file| file.display().to_string().contains("temporal.db")),
    );
    for file in passed_on {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(KEY), "{}", file.display());
    }

    let again = mcp.ok("run_workflow", json!({"yaml": EACH_KIND, "reuse_from": id(&run)}));
    assert_eq!((&again["status"], bench.events_of(id(&again), "worker_assigned").len()), (&json!("done"), 0));
    let script = "const words = await agent('far', {runs_on: 'gpu'}); report('R', words)";
    let run = mcp.run_script(script);
    assert_eq!(pluck(&json!(bench.events_of(id(&run), "worker_assigned")), "worker"), json!(["box"]), "{run}");
}

#[test]
#[ignore = "needs Temporal"]
fn a_worker_refuses_what_its_owner_has_not_allowed_and_a_retry_goes_on_once_that_is_mended() {
    let bench = with_agent("");
    let cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &[]);
    let settings = |file: &str, content: &str| std::fs::write(worker.home.join("config").join(file), content).unwrap();
    settings("agents.json", "{}");
    settings(".env", "");
    let mut mcp = bench.mcp();
    for (yaml, words) in [(single("runs_on: any"), "needs TEST_KEY"), (coder("runs_on: any"), "agents are not allowed")]
    {
        let run = mcp.run(&yaml);
        assert_eq!((&run["failed_code"], &run["totals"]["cost_usd"]), (&json!("worker_refused"), &json!(0.0)), "{run}");
        assert_has(&run["failed_error"], words);
        bench.assert_verified(id(&run));
    }
    let run = mcp.run(&command("echo hello", ""));
    assert_has(&run["failed_error"], "on the worker w, commands are not allowed");
    settings("agents.json", r#"{"allow_commands": true, "sandbox": "off"}"#);
    let run = mcp.ok("resume_run", json!({"run_id": id(&run), "retry_failed": true}));
    assert_eq!(printed(&mut mcp, &run, "c"), "hello\n");
    assert_has(&run["warnings"], "unconfined");

    let _with_a_key = cluster.worker("keyed", &["--slots", "1"]);
    wait_until("both are listed", || bench.cli(&["doctor"]).stdout.contains("on keyed, w"));
    let run = mcp.run_with(
        &(single("runs_on: any, for_each: {over: parts}") + "inputs: {parts: {}}"),
        json!({"parts": [1, 2, 3, 4, 5, 6]}),
    );
    assert_eq!((&run["status"], bench.vendor.tags().len()), (&json!("done"), 6), "{run}");
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn a_tree_is_sent_once_only_changes_come_back_and_prune_takes_what_no_run_needs() {
    let bench = sandboxed(
        Seen::done,
        "git log --format=%s > log.txt; git status --short > status.tmp; cat status.tmp ../top.txt >> log.txt; echo more >> 7.txt; touch a.mine; say",
    );
    for number in 0..3000 {
        bench.write(&format!("repo/part/{number}.txt"), format!("{number}\n").repeat(200));
    }
    bench.shell("repo", "echo '*.tmp' > .gitignore; echo top > top.txt; git init -q; git add .; echo '*.mine' > .git/info/exclude; git commit -qm first");
    let cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &[]);
    let bytes_in = |folder: &str| cluster.stored(folder).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let mut mcp = bench.mcp();
    let yaml = coder("runs_on: any").replace("project", "repo/part");

    let first = mcp.run(&yaml);
    let added = bench.added_lines(&first, "code.diff");
    assert_eq!(
        added,
        ["+++ b/7.txt", "+more", "+++ b/log.txt", "+The folder as the run found it", "+?? log.txt", "+top"]
    );
    let (packs, tree_bytes) = (cluster.stored("packs"), bytes_in("packs"));
    assert!(packs.len() > 5 && bytes_in("runs") < tree_bytes / 100, "{} and {}", packs.len(), bytes_in("runs"));

    // The worker needs none of these again, and a pack that is damaged in the store is sent again to one that does.
    bench.write("repo/part/1500.txt", "changed\n");
    for pack in &packs {
        std::fs::write(pack, "damaged").unwrap();
    }
    let second = mcp.run(&yaml);
    assert_eq!((&second["status"], cluster.stored("packs").len()), (&json!("done"), packs.len() + 1));
    assert_eq!(mcp.attempts(&second, "code").as_array().unwrap().len(), 1);
    drop(worker);
    let _fresh = cluster.worker("fresh", &[]);
    let third = mcp.run(&yaml);
    assert_eq!(bench.added_lines(&third, "code.diff"), added);
    bench.assert_verified(id(&third));

    assert_eq!(bench.cli(&["prune", "--keep", "1"]).stderr, "");
    assert_eq!(cluster.stored("packs").len(), packs.len());
    assert!(cluster.stored("runs").iter().all(|file| file.display().to_string().contains(id(&third))));
    std::fs::rename(bench.path("store"), bench.path("away")).unwrap();
    assert_has(bench.cli(&["prune", "--keep", "0"]).stderr, "The next `atlas prune`");
    std::fs::rename(bench.path("away"), bench.path("store")).unwrap();
    bench.cli(&["prune", "--keep", "0"]);
    assert_eq!(cluster.stored(""), Vec::<std::path::PathBuf>::new());
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn setup_runs_once_for_each_lock_file_on_the_untouched_folder() {
    for sandbox in ["required", "off"] {
        let bench = sandboxed(Seen::done, "cat node_modules/version > seen.txt; echo 9 > package-lock.json; say");
        bench.set("agents.json", "sandbox", json!(sandbox));
        bench.write("project/package-lock.json", "1\n");
        bench.write("project/node_modules/version", "this machine's\n");
        let cluster = Cluster::start(&bench);
        let worker = cluster.worker("w", &["--slots", "4"]);
        let setups = || worker.log().matches("runs the setup").count();
        let mut mcp = bench.mcp();
        assert_has(&mcp.dry_run(&coder("runs_on: any"))["warnings"], "a worker is not sent node_modules");
        let install = "mkdir -p node_modules ~/.gem; cp package-lock.json node_modules/version; echo cached > ~/.gem/g; ln -s /etc link; mkdir $(echo bu)ild";
        let yaml = format!(
            "{}  - {{id: c, type: command, workdir_from: code, runs_on: any, for_each: {{over: parts}},
                run: [sh, -c, 'cat seen.txt node_modules/version ~/.gem/g; ls']}}
inputs: {{parts: {{default: [1, 2, 3]}}}}
edges: [{{from: code, to: c}}]",
            coder(&format!("runs_on: any, setup: [sh, -c, '{install}']"))
        );
        for (file, content, version, count) in
            [("a.txt", "x", 1, 1), ("a.txt", "y", 1, 1), ("package-lock.json", "2\n", 2, 2)]
        {
            bench.write(&format!("project/{file}"), content);
            let run = mcp.run(&yaml);
            assert_eq!(run["status"], "done", "{}", run["failed_error"]);
            let listing = format!("{version}\n{version}\ncached\na.txt\nnode_modules\npackage-lock.json\nseen.txt\n");
            assert_has(mcp.read(&run, "c.output"), json!(listing).to_string().trim_matches('"'));
            assert_eq!(setups(), count);
        }
        // Longer than an idle thread is usually kept, and a sandbox dies with the thread that started it.
        if sandbox == "required" {
            assert_eq!(
                mcp.run(&command("ls libs", "workdir: project, setup: sh -c 'sleep 12; mkdir libs'"))["status"],
                "done"
            );
        }
        let run = mcp.run(&command("true", "workdir: project, setup: sh -c 'echo no registry >&2; exit 3'"));
        assert_eq!(run["failed_code"], "setup_failed");
        assert_has(&run["failed_error"], "exited with code 3: no registry");
    }
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn an_agent_that_uses_up_its_allotment_goes_on_with_more_and_never_passes_the_cap() {
    // Each call costs a fifth of a cent, and adds a line. The work is done at 30 lines.
    let work = r#"until [ "$(wc -l < a.txt)" = 30 ]; do ask agent || exit 1; echo line >> a.txt; done; say"#;
    let bench = sandboxed(|seen| seen.done().tokens(20, 990), work);
    let cluster = Cluster::start(&bench);
    let _worker = cluster.worker("w", &[]);
    let mut mcp = bench.mcp();
    let mut run_under = |cap: f64| {
        let run = mcp.ok("run_workflow", json!({"yaml": coder("runs_on: any"), "task": "t", "max_cost_usd": cap}));
        let calls = bench.vendor.take();
        let bill: f64 =
            calls.iter().map(|call| 0.000_02 + call.body["max_tokens"].as_f64().unwrap().min(990.0) * 0.000_002).sum();
        assert!(bill <= cap && run["totals"]["calls"] == calls.len(), "{bill} of {cap}: {run}");
        bench.assert_verified(id(&run));
        (pluck(&mcp.attempts(&run, "code"), "code"), run)
    };
    let (codes, run) = run_under(0.1);
    assert_eq!(
        (codes, &run["totals"]["calls"], &run["status"]),
        (json!(["interrupted", null]), &json!(29), &json!("done"))
    );
    assert_eq!(run_under(0.062).1["status"], "done");
    let (_, run) = run_under(0.04);
    assert_eq!(run["failed_code"], "budget_exceeded");
    assert_has(&run["failed_error"], "of a cap of $0.04");

    bench.write("w.yaml", coder("runs_on: any, max_turns: 40"));
    let turns_given = r#"echo "$@" | grep -o 'max-turns.[0-9]*' | tr -dc '0-9\n' >> turns; until [ "$(wc -l < a.txt)" = 30 ]; do ask agent || exit 1; echo line >> a.txt; done; say"#;
    bench.script("bin/agent", &bench.read("bin/agent").replace(work, turns_given));
    let run = bench.cli_json(&["run", "w.yaml", "t", "--max-cost", "0.1"]);
    assert_has(bench.added_lines(&run, "code.diff").join(" "), "+40 +15");
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn a_cancel_reaches_running_and_queued_attempts_whether_or_not_the_coordinator_lives() {
    let act = r#"echo '{"type":"assistant","message":{"content":[{"type":"tool_use","name":"Bash","input":{"command":"make all"}}]}}'"#;
    let bench = sandboxed(Seen::done, &format!("ask agent; {act}; sleep 600"));
    let cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &["--slots", "1"]);
    bench.write("w.yaml", coder("runs_on: any, for_each: {over: parts}") + "inputs: {parts: {default: [1, 2]}}");
    for (round, is_killed) in [(1, false), (2, true)] {
        let (running, run_id) = bench.start_run(&[]);
        let following = bench.spawn(&["logs", &run_id, "-f"]);
        bench.wait_for_events(&run_id, "agent_acted", 1);
        let _running = (!is_killed).then_some(running);
        bench.cli(&["cancel", &run_id]);
        wait_until("it is cancelled", || bench.cli_json(&["show", &run_id])["status"] == "cancelled");
        let totals = &bench.cli_json(&["show", &run_id])["totals"];
        assert_eq!((&totals["calls"], &totals["cost_usd"]), (&json!(1), &totals["accounted_cost_usd"]));
        assert_has(following.finish().stdout, "Bash make all");
        assert_eq!((worker.log().matches("takes ").count(), worker.log().matches("has done ").count()), (round, round));
        bench.assert_verified(&run_id);
    }
}

#[test]
#[ignore = "needs Temporal"]
fn a_run_waits_for_a_worker_and_one_that_is_told_to_stop_finishes_first() {
    let bench = with_agent("");
    let cluster = Cluster::start(&bench);
    let shell = format!("echo >> {0}/began; until [ -e {0}/go ]; do sleep 0.05; done", bench.path("").display());
    bench.write("w.yaml", command(&shell, "for_each: {over: parts}") + "inputs: {parts: {default: [1, 2]}}");
    let (running, run_id) = bench.start_run(&[]);
    bench.wait_for_events(&run_id, "cluster_awaited", 1);
    assert_has(&bench.cli_json(&["show", &run_id])["cluster_waits"], "a worker with the label `any`");

    let first = cluster.worker("first", &["--slots", "1"]);
    wait_until("a command begins", || bench.path("began").exists());
    first.process.signal("TERM");
    first.wait_for("finishes 1 attempt.");
    bench.write("go", "");
    assert_eq!(first.process.finish().code, 0);
    let _second = cluster.worker("second", &[]);
    assert_eq!(running.finish().json()["status"], "done");
    assert_eq!(pluck(&json!(bench.events_of(&run_id, "worker_assigned")), "worker"), json!(["first", "second"]));
    assert_eq!(bench.read("began"), "\n\n");
    assert_has(bench.read("progress.log"), "waiting for a worker with the label `any`");
}

#[test]
#[ignore = "needs Temporal"]
fn a_wrong_set_up_is_named_at_once_and_spends_nothing() {
    let bench = with_agent("");
    bench.write("w.yaml", single("runs_on: any"));
    assert_eq!(bench.cli_json(&["run", "w.yaml", "t"])["code"], "no_cluster");
    let mut cluster = Cluster::start(&bench);
    let good: Value = serde_json::from_str::<Value>(&bench.read("config/settings.json")).unwrap()["cluster"].clone();
    let cases = [
        ("temporal", "https://localhost:7233", "write host:port"),
        ("namespace", "nobody", "Namespace nobody is not found"),
        ("store", "/tmp/store", "write s3://bucket/folder"),
        ("store", "file:///no/such/folder", "No such file"),
        ("store", "s3://bucket", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set"),
    ];
    for (key, value, words) in cases {
        let mut wrong = good.clone();
        wrong[key] = json!(value);
        bench.set("settings.json", "cluster", wrong);
        for arguments in [&["doctor"][..], &["worker"], &["run", "w.yaml", "t"]] {
            let Finished { code, stdout, stderr } = bench.cli(arguments);
            assert_ne!(code, 0, "{value}: {arguments:?}");
            assert_has(stdout + &stderr, words);
        }
    }
    bench.set("settings.json", "cluster", good);
    let reader = "name: r\nnodes: [{id: r, type: research, prompt: r, allowed_paths: [project], runs_on: any}]";
    assert_has(&bench.mcp().dry_run(reader)["blockers"], "a worker cannot read this machine's folders");

    cluster.temporal = None;
    assert_has(bench.cli(&["run", "w.yaml", "t", "--dry-run"]).stdout, "cannot be reached");
    assert_has(bench.cli(&["run", "w.yaml", "t"]).stderr, "could not be reached");
    cluster.start_temporal();
    let _worker = cluster.worker("w", &[]);
    let run = bench.cli_json(&["resume", bench.run_ids().last().unwrap()]);
    assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(1)));
}

/// Temporal spreads polls over four partitions of a queue.
#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn every_one_of_sixteen_workers_that_start_together_is_counted() {
    let bench = with_agent("");
    let cluster = &Cluster::start_on_s3(&bench);
    let _workers = std::thread::scope(|scope| {
        let start = |index| scope.spawn(move || cluster.worker(&format!("w{index}"), &["--slots", "1"]));
        let starting = Vec::from_iter((0..16).map(start));
        Vec::from_iter(starting.into_iter().map(|worker| worker.join().unwrap()))
    });
    wait_until("doctor counts them all", || bench.cli(&["doctor"]).stdout.contains("`runs_on: any` has 16 slots"));
}
