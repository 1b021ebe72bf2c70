//! Attempts on workers while workers, coordinators, Temporal and the store are killed, stopped or lie.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::agents::{coder, with_agent};
use crate::support::cluster::{Cluster, Worker};
use crate::support::*;
use crate::workers::{command, sandboxed};

/// An agent whose one call is answered when the gate opens.
fn held_agent(gate: &Gate) -> Bench {
    let gate = gate.clone();
    let bench = sandboxed(move |seen| seen.done().held_by(&gate), "ask agent; echo two >> a.txt; say");
    bench.write("w.yaml", coder("runs_on: any"));
    bench
}

fn usd(run: &Value, field: &str) -> f64 {
    run["totals"][field].as_f64().unwrap_or_else(|| panic!("no {field} in {run}"))
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn a_lost_workers_allotment_is_spent_its_attempt_is_made_elsewhere_and_its_late_result_is_fenced_out() {
    let gate = Gate::default();
    let bench = held_agent(&gate);
    let cluster = Cluster::start(&bench);
    let slow = cluster.worker("slow", &["--slots", "1"]);
    let (running, run_id) = bench.start_run(&["--max-cost", "1"]);
    bench.vendor.wait_for("agent");
    slow.process.signal("STOP");
    gate.open();
    let _other = cluster.worker("other", &[]);
    let run = running.finish().json();
    let attempts = bench.mcp().attempts(&run, "code");
    assert_eq!(
        (pluck(&attempts, "worker"), pluck(&attempts, "code")),
        (json!(["slow", "other"]), json!(["outcome_unknown", null]))
    );
    assert_eq!(attempts[0]["accounted_cost_usd"], 0.5);
    assert_has(&attempts[0]["reason"], "the worker slow was lost");

    let ledger = bench.events(&run_id);
    slow.process.signal("CONT");
    wait_until("it has dropped its attempt", || slow.log().lines().count() > 2);
    assert_eq!(bench.events(&run_id), ledger);
    assert_eq!(bench.added_lines(&run, "code.diff"), ["+++ b/a.txt", "+two"]);
    bench.assert_verified(&run_id);
}

#[test]
#[ignore = "needs Temporal"]
fn a_lost_command_that_could_reach_the_network_is_not_run_again() {
    let bench = with_agent("");
    let cluster = Cluster::start(&bench);
    let doomed = cluster.worker("doomed", &[]);
    bench.write("w.yaml", command(&format!("echo >> {}; sleep 600", bench.path("ran").display()), ""));
    let (running, _) = bench.start_run(&[]);
    wait_until("it runs", || bench.path("ran").exists());
    drop(doomed);
    let _other = cluster.worker("other", &[]);
    assert_eq!((&running.finish().json()["failed_code"], &*bench.read("ran")), (&json!("outcome_unknown"), "\n"));
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn a_sandboxed_command_that_loses_each_of_its_workers_is_given_up_after_five() {
    let bench = sandboxed(Seen::done, "");
    let cluster = Cluster::start(&bench);
    bench.write("w.yaml", command("sleep 600", ""));
    let (running, run_id) = bench.start_run(&[]);
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        cluster.worker(name, &[]).wait_for("takes");
    }
    assert_eq!(running.finish().json()["failed_code"], "worker_lost");
    assert_eq!(pluck(&json!(bench.events_of(&run_id, "worker_assigned")), "worker"), json!(names));
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn a_resumed_coordinator_takes_up_an_attempt_that_is_running_finished_or_forgotten_by_temporal() {
    for (signal, finishes_first, is_forgotten) in [("INT", false, false), ("KILL", true, false), ("TERM", true, true)] {
        let gate = Gate::default();
        let bench = held_agent(&gate);
        let mut cluster = Cluster::start(&bench);
        let worker = cluster.worker("w", &[]);
        let (running, run_id) = bench.start_run(&[]);
        bench.vendor.wait_for("agent");
        running.signal(signal);
        running.finish();
        assert_has(bench.cli(&["run", "w.yaml", "t"]).stderr, "has attempts on workers");
        if finishes_first {
            gate.open();
            worker.wait_for("has done");
        }
        if is_forgotten {
            cluster.wipe_temporal();
        }
        let resumed = bench.spawn_quietly(&["resume", &run_id]);
        bench.wait_for_events(&run_id, "run_resumed", 1);
        gate.open();
        let run = resumed.finish().json();
        assert_eq!(
            (&run["status"], &run["totals"]["calls"], bench.vendor.tags().len()),
            (&json!("done"), &json!(1), 1),
            "{signal}"
        );
        assert_eq!(usd(&run, "cost_usd"), usd(&run, "accounted_cost_usd"));

        // Wherever a crash falls after the hand-over, the same attempt is collected, and its calls count once.
        let events = bench.events(&run_id);
        let handed_over = events.iter().position(|event| event["type"] == "call_started").unwrap() + 1;
        let ledger = std::fs::read_to_string(bench.ledger(&run_id)).unwrap();
        for count in (handed_over..events.len()).filter(|_| signal == "KILL") {
            bench.cut_ledger_at(&run_id, &ledger, ledger.split_inclusive('\n').take(count).map(str::len).sum());
            assert_eq!(
                bench.cli_json(&["resume", &run_id])["totals"]["cost_usd"],
                run["totals"]["cost_usd"],
                "{count}"
            );
            assert_eq!(bench.vendor.tags().len(), 1);
        }
        bench.assert_verified(&run_id);
    }
}

#[test]
#[ignore = "needs Temporal, SeaweedFS and bubblewrap"]
fn an_outage_of_temporal_or_the_store_loses_no_attempt() {
    let gate = Gate::default();
    let bench = held_agent(&gate);
    let mut cluster = Cluster::start_on_s3(&bench);
    let worker = cluster.worker("w", &[]);
    let (running, run_id) = bench.start_run(&[]);
    bench.vendor.wait_for("agent");
    cluster.temporal = None;
    bench.wait_for_events(&run_id, "cluster_awaited", 1);
    assert_has(&bench.cli_json(&["show", &run_id])["next"], "waiting for Temporal at");
    // Longer than a worker may be silent.
    std::thread::sleep(Duration::from_secs(8));
    cluster.start_temporal();
    worker.wait_for("answers again");
    cluster.s3.as_ref().unwrap().signal("STOP");
    gate.open();
    std::thread::sleep(Duration::from_secs(8));
    cluster.s3.as_ref().unwrap().signal("CONT");
    let run = running.finish().json();
    assert_eq!((&run["status"], bench.events_of(&run_id, "process_started").len()), (&json!("done"), 1));
    assert_eq!(bench.vendor.tags().len(), 1);
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn what_a_worker_returns_is_checked_before_any_of_it_is_believed() {
    let bench = sandboxed(Seen::done, "sleep 1; echo new > b.txt; say");
    let mut cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &["--slots", "8"]);
    let keeps = command("sleep 1; echo kept > out", "outputs: [out]");
    let agent = coder("runs_on: any");
    let forgeries = [
        (&agent, r#""b.txt""#, r#""../b.txt""#, "leads out of the folder"),
        (&agent, r#""b.txt""#, r#"".git/hooks/b""#, "leads out of the folder"),
        (&agent, "new\n", "old\n", "missing, too large or changed"),
        (&agent, r#""index":0"#, r#""index":7"#, "some other attempt"),
        (&keeps, r#"{"Code":0}"#, r#"{"Code":1}"#, "disagrees with its exit code"),
        (&keeps, r#"{"message""#, "{", "Temporal has no record of it"),
    ];
    let mut runs = Vec::new();
    for (index, (yaml, ..)) in forgeries.iter().enumerate() {
        bench.write("w.yaml", yaml.replace("name: ", &format!("name: n{index}")));
        let (running, run_id) = bench.start_run(&[]);
        worker.wait_for(&format!("takes {run_id}"));
        drop(running);
        runs.push(run_id);
    }
    wait_until("all are done", || worker.log().matches("has done").count() == runs.len());
    // Temporal would give away a record that had been changed, as it would not if the worker itself had lied.
    cluster.wipe_temporal();
    for ((_, honest, forged, words), run_id) in forgeries.iter().zip(&runs) {
        let record = cluster.stored(&format!("runs/{run_id}")).pop().unwrap();
        let written = std::fs::read_to_string(&record).unwrap();
        assert_has(&written, honest);
        std::fs::write(&record, written.replace(honest, forged)).unwrap();
        bench.cli(&["resume", run_id]);
        let first = &bench.events_of(run_id, "process_finished")[0];
        assert_eq!(first["verdict"], "outcome_unknown", "{forged}");
        assert_has(&first["reason"], words);
        bench.assert_verified(run_id);
    }
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn an_empty_store_is_not_taken_for_one_in_which_nothing_was_done() {
    let gate = Gate::default();
    let bench = held_agent(&gate);
    let cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &[]);
    let (running, run_id) = bench.start_run(&[]);
    bench.vendor.wait_for("agent");
    drop(running);
    gate.open();
    worker.wait_for("has done");
    bench.shell(".", "mv store mounted; mkdir store");
    assert_has(bench.cli(&["resume", &run_id]).stderr, "it is not mounted");
    bench.shell(".", "rmdir store; mv mounted store");
    assert_eq!((&bench.cli_json(&["resume", &run_id])["status"], bench.vendor.tags().len()), (&json!("done"), 1));
}

#[test]
#[ignore = "needs Temporal"]
fn a_run_is_not_cancelled_while_a_queued_attempt_could_still_begin() {
    let bench = with_agent("");
    let mut cluster = Cluster::start(&bench);
    let runs = ["one", "two"].map(|task| {
        bench.write("w.yaml", command(&format!("echo {task}"), ""));
        let (_running, run_id) = bench.start_run(&[]);
        bench.wait_for_events(&run_id, "cluster_awaited", 1);
        run_id
    });
    cluster.temporal = None;
    assert_has(bench.cli(&["cancel", &runs[0]]).stderr, "Temporal at");
    assert_eq!(bench.cli_json(&["show", &runs[0]])["status"], "interrupted");
    cluster.start_temporal();
    assert_eq!(bench.cli_json(&["cancel", &runs[0]])["status"], "cancelled");
    bench.set("settings.json", "cluster", Value::Null);
    assert_eq!(bench.cli_json(&["cancel", &runs[1]])["status"], "cancelled");
    let worker = cluster.worker("w", &[]);
    worker.wait_for("has done");
    assert!(!worker.log().contains(&runs[0]));
}

#[test]
#[ignore = "needs Temporal"]
fn cancelling_a_stopped_script_charges_what_its_call_cost() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| seen.done().tokens(10, 10).held_by(&held));
    let cluster = Cluster::start(&bench);
    let worker = cluster.worker("w", &[]);
    bench.write("s.js", "report('R', await agent('far', {runs_on: 'any'}))");
    let running = bench.spawn(&["run", "s.js", "t"]);
    bench.vendor.wait_for("far");
    drop(running);
    gate.open();
    worker.wait_for("has done");
    bench.cli(&["cancel", "last"]);
    assert_eq!(usd(&bench.cli_json(&["show", "last"]), "cost_usd"), 0.00003);
    bench.assert_verified("last");
}

#[test]
#[ignore = "needs Temporal"]
fn an_unfit_worker_fails_no_step_and_stops_the_run_only_if_there_is_no_other() {
    let bench = with_agent("");
    let cluster = Cluster::start(&bench);
    let good_settings = bench.read("workers-config/settings.json");
    std::fs::create_dir(bench.path("other")).unwrap();
    bench.write("workers-config/settings.json", good_settings.replace("/store", "/other"));
    let _astray = cluster.worker("astray", &["--slots", "4"]);
    bench.write("w.yaml", command("sleep 4", "for_each: {over: parts}") + "inputs: {parts: {default: [1, 2, 3]}}");
    assert_has(bench.cli(&["run", "w.yaml", "t"]).stderr, "no worker with the label `any` is fit to work");
    bench.write("workers-config/settings.json", good_settings);
    let _good = cluster.worker("good", &["--slots", "1"]);
    assert_eq!(bench.cli_json(&["resume", "last"])["status"], "done");
}

const JOB: &str = "
name: job
inputs: {parts: {}}
nodes:
  - {id: code, type: coding_agent, prompt: code, workdir: project, for_each: {over: parts}, runs_on: any}
  - {id: test, type: command, workdir_from: code, run: [sh, -c, 'cat part-* | wc -l'], runs_on: any}
  - {id: gate, type: human, prompt: Apply it?, consumes: [code.diff, test.output]}
edges: [{from: code, to: test}, {from: test, to: gate}]
";

/// Each agent's first call is answered with the line that writes its item's file.
fn write_a_part(seen: &Seen) -> Reply {
    let reply = if seen.turn() == 0 {
        seen.shell(format!("echo done > part-{}", seen.input("item")))
    } else {
        Reply::text("Done.")
    };
    reply.tokens(1000, 100).after_ms(700)
}

fn start_job(bench: &Bench, count: usize, cap: &str) -> (Process, String) {
    bench.write("w.yaml", JOB);
    bench.start_run(&["--input", &format!("parts={}", json!(Vec::from_iter(0..count))), "--max-cost", cap])
}

/// The job ends in one tested diff that is approved and applied, the bill is covered, and only lost attempts were made again.
fn check_job(bench: &Bench, run_id: &str, count: usize, cap: f64) -> usize {
    let (_server, page) = bench.approvals();
    page.accepts(&page.gates()[0], "approve", "");
    wait_until("it is done", || bench.cli_json(&["show", run_id])["status"] == "done");
    let run = bench.cli_json(&["show", run_id]);
    assert_has(bench.cli(&["cat", run_id, "test.output"]).stdout, &format!(r#""stdout":"{count}\n""#));
    assert_eq!(bench.cli(&["apply", run_id]).code, 0);
    assert_eq!(files_under(&bench.path("project")).len(), count + 1);
    bench.assert_verified(run_id);

    let bill = bench.vendor.take().len() as f64 * 0.0012;
    assert!(bill <= usd(&run, "accounted_cost_usd") + 1e-9 && usd(&run, "accounted_cost_usd") <= cap, "{bill}: {run}");
    let mut finished = BTreeMap::<String, usize>::new();
    for line in
        files_under(&bench.path("machines")).iter().filter(|file| file.ends_with("log")).map(std::fs::read_to_string)
    {
        for attempt in line.unwrap().lines().filter_map(|line| line.split_once(" has done ")) {
            *finished.entry(attempt.1.rsplit_once('#').unwrap().0.to_owned()).or_default() += 1;
        }
    }
    assert!(finished.len() > count / 3 && finished.values().all(|times| *times == 1), "{finished:?}");
    let ends = bench.events_of(run_id, "process_finished");
    assert_eq!(ends.iter().filter(|end| end["verdict"] == "accepted").count(), count + 1);
    ends.iter().filter(|end| end["verdict"] == "outcome_unknown").count()
}

#[test]
#[ignore = "needs Temporal, SeaweedFS and bubblewrap"]
fn a_job_outlasts_kills_of_a_worker_the_coordinator_and_temporal_at_seeded_moments() {
    let seeds = std::env::var("ATLAS_CLUSTER_SEEDS").map_or(2, |count| count.parse().unwrap());
    let item = r#"item=$(printf %s "$prompt" | sed -n 's/.*===== item [^\\]*\\n\([0-9]*\).*/\1/p')"#;
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bench = sandboxed(
            |seen| seen.done().tokens(1000, 100).after_ms(700),
            &format!("{item}; ask agent; ask agent; echo done > part-$item; say"),
        );
        let mut cluster = Cluster::start_on_s3(&bench);
        let mut workers: Vec<Worker> = ["a", "b"].iter().map(|name| cluster.worker(name, &["--slots", "2"])).collect();
        let (mut running, run_id) = start_job(&bench, 24, "20");
        let mut victims = ["worker", "coordinator", "temporal", "coordinator"];
        rng.shuffle(&mut victims);
        for victim in victims {
            std::thread::sleep(Duration::from_millis(rng.u64(..2000)));
            match victim {
                "worker" => workers[rng.usize(..2)] = cluster.worker("c", &["--slots", "2"]),
                "coordinator" => {
                    drop(running);
                    running = bench.spawn_quietly(&["resume", &run_id]);
                }
                _ => {
                    bench.wait_for_events(&run_id, "worker_assigned", 1);
                    cluster.temporal = None;
                    std::thread::sleep(Duration::from_millis(rng.u64(..3000)));
                    cluster.start_temporal();
                }
            }
        }
        running.finish();
        assert_eq!(
            bench.cli_json(&["show", &run_id])["status"],
            "paused",
            "seed {seed}: {}",
            bench.read("progress.log")
        );
        assert!(check_job(&bench, &run_id, 24, 20.0) <= 2, "seed {seed}: more was lost than the worker had");
    }
}

/// `ATLAS_CLUSTER_PAUSE_S` is how long the coordinator is stopped.
#[test]
#[ignore = "needs Temporal, SeaweedFS, the Claude CLI and bubblewrap"]
fn thirty_real_agents_on_three_workers_end_in_one_diff_though_one_is_killed_and_the_coordinator_sleeps() {
    let bench = Bench::new(write_a_part);
    bench.allow_processes("required", &required("ATLAS_TEST_CLAUDE"));
    bench.write("project/a.txt", "one\n");
    let cluster = Cluster::start_on_s3(&bench);
    let [_a, _b, doomed] = ["a", "b", "doomed"].map(|name| cluster.worker(name, &["--slots", "1"]));
    let (running, run_id) = start_job(&bench, 30, "5");
    doomed.wait_for("has done");
    let is_busy = |event: &Value| {
        event["worker"] == "doomed" && !doomed.log().contains(&format!("has done {run_id}/{}#", text(&event["step"])))
    };
    wait_until("it is at work", || bench.events_of(&run_id, "worker_assigned").iter().any(is_busy));
    drop(doomed);
    running.signal("STOP");
    let pause = std::env::var("ATLAS_CLUSTER_PAUSE_S").map_or(15, |seconds| seconds.parse().unwrap());
    std::thread::sleep(Duration::from_secs(pause));
    running.signal("CONT");
    assert_eq!(running.finish().json()["status"], "paused", "{}", bench.read("progress.log"));
    assert!(check_job(&bench, &run_id, 30, 5.0) <= 1);
}
