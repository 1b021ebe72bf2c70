//! When a process dies or the machine runs short, the work is not blamed, and nothing is left running.

use crate::commands::{allowing, command};
use crate::support::*;

/// The script's interpreter, and not the supervisor above it.
fn interpreter(bench: &Bench) -> String {
    let supervisors = processes_with(bench, "supervise");
    processes_with(bench, "interpret").into_iter().find(|id| !supervisors.contains(id)).unwrap()
}

#[test]
fn replies_that_come_after_the_interpreter_has_died_are_kept() {
    let gates = [Gate::default(), Gate::default()];
    let held = gates.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&held[usize::from(seen.tag == "slow")]));
    let mut mcp = bench.mcp();
    let script = "return (await Promise.all([agent('quick'), agent('slow')])).join()";
    let run = mcp.ok("run_script", json!({"script": script, "wait": false}));
    wait_until("both calls have left", || bench.vendor.seen().len() == 2);
    send_signal("KILL", &interpreter(&bench));
    gates[0].open();
    wait_until("the first reply is in", || !bench.events_of(id(&run), "step_finished").is_empty());
    gates[1].open();
    let stopped = mcp.wait(&run);
    assert_eq!((text(&stopped["status"]), &stopped["totals"]["actual_cost_unknown_count"]), ("interrupted", &json!(0)));
    assert_has(&stopped["blockers"], "interpreter");
    assert_has(&mcp.ok("resume_run", json!({"run_id": id(&run)}))["outputs"], "quick done,slow done");
    assert_eq!(bench.vendor.seen().len(), 2);
}

#[test]
fn a_script_that_is_suspended_past_its_time_limit_goes_on() {
    let suspended = Gate::default();
    let held = suspended.clone();
    // The last reply waits, so that the script cannot end before it is suspended.
    let bench = Bench::new(move |seen| if seen.nth == 11 { seen.done().held_by(&held) } else { seen.done() });
    let mut mcp = bench.mcp();
    let script = "for (let n = 0; n < 12; n++) { await agent('a'); for (let i = 0; i < 1e6; i++); } return 1";
    let run = mcp.ok("run_script", json!({"script": script, "wait": false}));
    wait_until("it computes", || !bench.events_of(id(&run), "step_finished").is_empty());
    let interpreter = interpreter(&bench);
    send_signal("STOP", &interpreter);
    suspended.open();
    std::thread::sleep(std::time::Duration::from_millis(4200));
    send_signal("CONT", &interpreter);
    assert_eq!(mcp.wait(&run)["status"], "done");
}

#[test]
fn a_tool_server_behind_a_shell_ends_with_all_that_it_started() {
    let bench = Bench::new(|_| Reply::never());
    // The server is a grandchild, and has a sibling that no closed pipe would end.
    let script = format!("sleep 987 & {} mcp --tools knowledge; true", env!("CARGO_BIN_EXE_atlas"));
    let server = json!({"command": "sh", "args": ["-c", script], "env": {"ATLAS_HOME": bench.path("other")}});
    bench.configure("settings.json", json!({"default_model": "A:m", "mcp_servers": {"other": server}}));
    bench.write("w.yaml", single("tools: [other__kb_search]"));
    for is_cancelled in [true, false] {
        let process = bench.spawn(&["run", "w.yaml", "t"]);
        bench.vendor.wait_for("a");
        assert!(!processes_with(&bench, "sleep 987").is_empty());
        let _still_running = is_cancelled.then_some(process);
        if is_cancelled {
            bench.cli(&["cancel", &bench.run_ids()[0]]);
        }
        wait_until("the whole tree has ended", || processes_with(&bench, "sleep 987").is_empty());
        bench.vendor.take();
    }
}

#[test]
fn running_out_of_open_files_interrupts_a_run_and_fails_no_command() {
    let bench = allowing("off");
    bench.write("w.yaml", command(json!(["sleep", "0.5"]), "for_each: {over: xs}") + "inputs: {xs: {type: array}}");
    let script = format!("ulimit -n 40; exec \"$0\" run w.yaml t --input 'xs={}'", json!(Vec::from_iter(0..16)));
    bench.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_atlas")]).output().unwrap();
    let run_id = &bench.run_ids()[0];
    assert_eq!(bench.cli_json(&["show", run_id])["status"], "interrupted");
    assert_eq!(bench.cli_json(&["resume", run_id])["status"], "done");
    bench.assert_verified(run_id);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_that_fills_the_disk_interrupts_its_run_and_is_repeated_only_if_it_was_confined() {
    for (sandbox, status, failed_code) in
        [("required", "done", Value::Null), ("off", "failed", json!("outcome_unknown"))]
    {
        let bench = allowing(sandbox);
        bench.write("w.yaml", command(json!(["sh", "-c", "head -c 20000000 /dev/zero > large"]), ""));
        std::fs::create_dir(bench.path("runs")).unwrap();
        let mut small_disk = bench.program("bwrap");
        small_disk.args(["--dev-bind", "/", "/", "--size", "8000000", "--tmpfs"]).arg(bench.path("runs"));
        small_disk
            .args(["sh", "-c", "\"$0\" run w.yaml t; cp -r runs copied", env!("CARGO_BIN_EXE_atlas")])
            .output()
            .unwrap();
        copy_folder(&bench.path("copied"), &bench.path("runs"));
        let run_id = &bench.run_ids()[0];
        assert_eq!(bench.cli_json(&["show", run_id])["status"], "interrupted");
        let resumed = bench.cli_json(&["resume", run_id]);
        assert_eq!((text(&resumed["status"]), &resumed["failed_code"]), (status, &failed_code));
    }
}
