//! Waiting, attaching, cancelling, and outliving the caller.

use crate::support::*;

/// `b` waits at the gate.
fn held() -> (Bench, Gate) {
    let gate = Gate::default();
    let shared = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "b" { seen.done().held_by(&shared) } else { seen.done() });
    bench.write("w.yaml", CHAIN);
    (bench, gate)
}

fn start() -> Value {
    json!({"yaml": CHAIN, "task": "t", "wait_s": 0.05})
}

#[test]
fn a_wait_ends_with_the_run_still_going_and_a_retried_start_attaches() {
    let (bench, gate) = held();
    let mut mcp = bench.mcp();
    let first = mcp.ok("run_workflow", start());
    assert_eq!((&first["status"], first.get("attached")), (&json!("running"), None));
    assert_has(&first["next"], "atlas_get_run");
    let retried = mcp.ok("run_workflow", start());
    assert_eq!((&retried["run_id"], &retried["attached"]), (&first["run_id"], &json!(true)));
    assert_eq!(mcp.err("resume_run", json!({"run_id": first["run_id"]}))["code"], "run_busy");
    assert_eq!(mcp.err("run_workflow", json!({"reuse_from": first["run_id"]}))["code"], "run_busy");

    let another = mcp.ok("run_workflow", json!({"yaml": CHAIN, "task": "t", "wait": false, "new_run": true}));
    assert!(
        another["run_id"] != first["run_id"] && another["status"] == "starting" && another["async"] == true,
        "{another}"
    );
    gate.open();
    assert_eq!([&mcp.wait(&first)["status"], &mcp.wait(&another)["status"]], ["done", "done"]);
    assert_eq!(bench.vendor.tags().len(), 6);
}

#[test]
fn a_start_retried_after_the_editor_restarted_attaches() {
    let (bench, gate) = held();
    let first = bench.mcp().ok("run_workflow", start());
    let mut restarted = bench.mcp();
    let retried = restarted.ok("run_workflow", start());
    gate.open();
    assert_eq!((&retried["run_id"], &restarted.wait(&retried)["status"]), (&first["run_id"], &json!("done")));
    assert_eq!(bench.vendor.tags().concat(), "abc");
}

#[test]
fn a_call_lost_in_a_kill_is_accounted_for_wherever_the_run_is_shown() {
    let (bench, _gate) = held();
    bench.configure("pricing.json", json!({"prices": {"A": {"per_call_usd": 0.25}}}));
    let run = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    drop(run);
    let listed = &bench.cli_json(&["runs"])["runs"][0];
    assert_eq!((&listed["cost_usd"], &listed["accounted_cost_usd"]), (&Value::Null, &json!(0.5)));
    assert_eq!(bench.cli_json(&["verify", id(listed)])["accounted_cost_usd"], 0.5);
    assert_eq!(bench.cli_json(&["show", id(listed)])["node_details"]["b"]["cost_usd"], Value::Null);
}

#[cfg(unix)]
#[test]
fn a_run_can_be_cancelled_by_a_process_that_cannot_write_a_byte() {
    let (bench, _gate) = held();
    let run = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    let script = format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" cancel {}", bench.run_ids()[0]);
    bench.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_atlas")]).output().unwrap();
    assert_eq!(run.finish().code, 4);
}

#[test]
fn identical_starts_at_the_same_moment_make_one_run() {
    let (bench, gate) = held();
    let mut mcp = bench.mcp();
    (0..8).for_each(|_| _ = mcp.send("tools/call", json!({"name": "atlas_run_workflow", "arguments": start()})));
    let replies: Vec<Value> = (0..8).map(|_| mcp.next_message()["result"]["structuredContent"].clone()).collect();
    gate.open();
    mcp.wait(&replies[0]);
    assert_eq!((bench.run_ids().len(), replies.iter().filter(|reply| reply["attached"] == true).count()), (1, 7));
}

#[test]
fn a_dropped_call_does_not_stop_its_run() {
    let (bench, gate) = held();
    let mut mcp = bench.mcp();
    let call = mcp.send("tools/call", json!({"name": "atlas_run_workflow", "arguments": {"yaml": CHAIN, "task": "t"}}));
    bench.vendor.wait_for("b");
    mcp.notify("notifications/cancelled", json!({"requestId": call}));
    let listed = mcp.ok("list_runs", json!({}));
    gate.open();
    assert_eq!(
        (&mcp.wait(&listed["runs"][0])["status"], bench.vendor.tags().concat()),
        (&json!("done"), "abc".to_owned())
    );
}

/// The processes whose command line names this home, which a worker's does.
#[cfg(target_os = "linux")]
pub fn workers(bench: &Bench) -> usize {
    let home = bench.path("").display().to_string();
    let command_lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    command_lines.filter(|line| String::from_utf8_lossy(line).contains(home.trim_end_matches('/'))).count()
}

#[cfg(target_os = "linux")]
#[test]
fn a_run_outlives_an_editor_that_closes_or_kills_its_server_and_no_process_lingers() {
    use std::os::unix::process::CommandExt;
    for is_killed in [false, true] {
        let (bench, gate) = held();
        let mut command = bench.command(&["mcp"]);
        command.process_group(0).env("ATLAS_LOG", "trace");
        let mut mcp = Mcp::connect(command);
        let started = mcp.ok("run_workflow", start());
        bench.vendor.wait_for("b");
        if is_killed {
            let group = format!("kill -s KILL -- -{}", mcp.process.0.as_ref().unwrap().id());
            assert!(bench.program("sh").args(["-c", &group]).status().unwrap().success());
        } else {
            mcp.close_input();
        }
        wait_until("the editor's process is gone", || mcp.process.has_exited());
        assert_eq!((workers(&bench), &bench.cli_json(&["show", id(&started)])["status"]), (1, &json!("running")));
        gate.open();
        assert_eq!(
            (&bench.cli_json(&["show", id(&started), "--wait"])["status"], bench.vendor.tags().concat()),
            (&json!("done"), "abc".to_owned())
        );
        wait_until("the worker is gone", || workers(&bench) == 0);
    }
}

#[test]
fn cancel_from_another_process_drops_the_call_and_can_be_repeated() {
    let (bench, _gate) = held();
    let process = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    let (mut mcp, run_id) = (bench.mcp(), bench.run_ids().remove(0));
    let cancelled = mcp.ok("cancel_run", json!({"run_id": run_id, "reason": "changed my mind"}));
    assert_eq!((&cancelled["status"], process.finish().code), (&json!("cancelled"), 4));
    wait_until("the vendor sees the call dropped", || bench.vendor.hung_up() == 1);
    assert_eq!(bench.cli_json(&["cancel", &run_id]), cancelled);
    assert_eq!(pluck(&json!(bench.events_of(&run_id, "cancel_requested")), "reason"), json!(["changed my mind"]));
    let run = mcp.wait(&cancelled);
    assert_eq!(
        (&run["node_details"]["b"]["failures"][0]["code"], &run["totals"]["outstanding_reserved_usd"]),
        (&json!("outcome_unknown"), &json!(0.0))
    );
    assert_eq!(mcp.ok("dry_run_workflow", json!({"reuse_from": run_id}))["reused"], json!(["a@1"]));
    bench.assert_verified(&run_id);
}

#[test]
fn reuse_finds_the_newest_run_on_a_folder_however_that_was_spelled() {
    let bench = Bench::echo();
    bench.write("w.yaml", CHAIN);
    bench.write("docs/a.txt", "words");
    let other_spelling = if cfg!(windows) { "docs=DOCS" } else { "docs=docs/../docs" };
    bench.cli(&["run", "w.yaml", "older task", "--attach", "docs=docs"]);
    bench.cli(&["run", "w.yaml", "newer task", "--attach", other_spelling]);
    let again = bench.cli_json(&["run", "w.yaml", "--attach", "docs=docs", "--reuse"]);
    assert_eq!((&again["task"], &again["totals"]["calls"]), (&json!("newer task"), &json!(0)));
}

#[test]
fn a_killed_run_is_listed_with_what_it_may_have_cost_and_its_resume_writes_the_file() {
    let (bench, gate) = held();
    let process = bench.spawn(&["run", "w.yaml", "t", "--out", "out.md"]);
    bench.vendor.wait_for("b");
    drop(process);
    assert_has(bench.cli(&["runs"]).stdout, "interrupted  about $0.");
    gate.open();

    bench.write("out.md", "mine");
    let refused = bench.cli(&["resume", "last", "--out", "out.md"]);
    assert_eq!((refused.code, bench.vendor.tags().concat()), (2, "ab".to_owned()));
    assert_eq!(bench.cli(&["resume", "--all", "--out", "all.md"]).code, 2);
    let resumed = bench.cli(&["resume", "last", "--out", "out.md", "--overwrite"]);
    assert_has(&resumed.stderr, ", with 1 call of unknown cost\n");
    assert_eq!((resumed.code, &*resumed.stdout, &*bench.read("out.md")), (0, "", "c done\n"));
}

#[test]
fn an_interrupted_run_is_cancelled_once_by_whoever_asks_and_a_finished_one_is_not() {
    let (bench, gate) = held();
    let process = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    drop(process);
    let run_id = bench.run_ids().remove(0);
    let answers = [(); 4].map(|()| bench.spawn(&["cancel", &run_id, "--json"])).map(|process| process.finish().json());
    assert!(answers.iter().all(|answer| answer["status"] == "cancelled" && *answer == answers[0]), "{answers:?}");
    bench.assert_verified(&run_id);

    gate.open();
    let done = bench.mcp().run(CHAIN);
    assert_eq!(bench.cli_json(&["cancel", id(&done)])["code"], "already_finished");
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_the_run_resumable_and_says_how() {
    let (bench, gate) = held();
    let process = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    process.signal("INT");
    let (stopped, run_id) = (process.finish(), bench.run_ids().remove(0));
    assert_eq!((stopped.code, stopped.stdout.as_str()), (130, ""));
    assert_has(&stopped.stderr, &format!("atlas resume {run_id}"));
    gate.open();
    assert_eq!(
        (bench.cli(&["resume", &run_id]).stdout.as_str(), bench.vendor.tags().concat().as_str()),
        ("c done\n", "abbc")
    );
}

#[test]
fn a_killed_run_is_interrupted_at_once_and_one_of_two_resumes_wins() {
    let (bench, gate) = held();
    let process = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    drop(process);
    let run_id = bench.run_ids().remove(0);
    assert_eq!(bench.cli_json(&["show", &run_id])["status"], "interrupted");

    // The run goes on from its own snapshot, and needs only a key from the home.
    std::fs::remove_dir_all(bench.path("config")).and_then(|()| std::fs::remove_file(bench.path("w.yaml"))).unwrap();
    assert_eq!(bench.cli_json(&["show", &run_id])["blockers"][0]["code"], "missing_key");
    assert_eq!(bench.cli_json(&["resume", &run_id])["code"], "missing_key");
    bench.write("config/.env", "TEST_KEY=rotated");

    let mut rivals = [(); 2].map(|()| bench.spawn(&["resume", &run_id, "--json"]));
    wait_until("one of them gives way", || rivals.iter_mut().any(Process::has_exited));
    gate.open();
    let mut outcomes = rivals
        .map(|rival| rival.finish().json())
        .map(|result| result.get("code").unwrap_or(&result["status"]).to_string());
    outcomes.sort();
    assert_eq!((outcomes.concat().as_str(), bench.vendor.tags().concat().as_str()), (r#""done""run_busy""#, "abbc"));
}

#[test]
fn time_spent_interrupted_does_not_count_against_the_timeout() {
    let bench = Bench::echo();
    let run = bench.mcp().run(&format!("{CHAIN}guards: {{timeout_s: 3}}"));
    bench.cut_ledger(id(&run), 5);
    std::thread::sleep(std::time::Duration::from_millis(3100));
    assert_eq!(bench.cli_json(&["resume", id(&run)])["status"], "done");
}
