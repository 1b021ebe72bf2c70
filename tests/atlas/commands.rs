//! `command` nodes, with no sandbox. `sandbox.rs` runs the same checks in one.

use crate::support::*;

pub fn command(run: Value, fields: &str) -> String {
    format!("name: command\nnodes:\n  - {{id: run, type: command, run: {run}, {fields}}}\n")
}

pub fn allowing(sandbox: &str) -> Bench {
    let bench = Bench::echo();
    bench.allow_processes(sandbox, "unused".as_ref());
    bench
}

#[track_caller]
pub fn output_of(mcp: &mut Mcp, run: &Value) -> Value {
    serde_json::from_str(&mcp.read(run, "run.transcript")).unwrap()
}

#[test]
fn inputs_arrive_as_files_byte_for_byte_and_nothing_is_evaluated() {
    let bench = allowing("off");
    let data = json!({"list": ["$(touch hacked)", "`x` \"q\" 'q' 中", "y".repeat(2_000_000)]});
    bench.write("project/expected", data.to_string());
    let script =
        r#"cmp expected "$ATLAS_INPUTS/data" && cat "$ATLAS_INPUTS/data#_list_0" && printf ' %s' "$1" >&2; ls"#;
    let yaml = command(
        json!(["sh", "-c", script, "-", "$(touch hacked)"]),
        "workdir: project, consumes: [data, 'data#/list/0']",
    );
    let mut mcp = bench.mcp();
    let run = mcp.ok(
        "run_workflow",
        json!({"yaml": yaml, "task": "t", "attachments": [{"name": "data", "text": data.to_string()}]}),
    );
    let expected =
        json!({"verdict": "pass", "exit_code": 0, "stdout": "$(touch hacked)expected\n", "stderr": " $(touch hacked)"});
    assert_eq!(serde_json::from_str::<Value>(&mcp.read(&run, "run.output")).unwrap(), expected);
}

#[test]
fn a_failure_that_no_edge_takes_fails_the_step() {
    let bench = allowing("off");
    let mut mcp = bench.mcp();
    let failing = json!(["sh", "-c", "echo 2 tests failed >&2; exit 7"]);
    let cases = [
        (command(failing.clone(), ""), "command_failed", "code 7: 2 tests failed"),
        (
            command(json!(["no-such-program"]), "") + "edges: [{from: run, when: __default__, to: END}]",
            "not_started",
            "no-such-program",
        ),
        (command(json!(["sleep", "600"]), "timeout_s: 0.2"), "timeout", "0.2 s"),
        (command(json!(["cat", "/dev/zero"]), ""), "output_truncated", "128 MiB"),
    ];
    for (yaml, code, words) in cases {
        let run = mcp.run(&yaml);
        assert_eq!(run["failed_code"], code, "{run}");
        assert_has(&run["failed_error"], words);
    }
    let routed = mcp.run(&(command(failing.clone(), "") + "edges: [{from: run, when: __default__, to: END}]"));
    assert_eq!((&routed["status"], &output_of(&mut mcp, &routed)["exit_code"]), (&json!("done"), &json!(7)));
    let softened = mcp.run(&command(failing, "on_error: continue"));
    assert_has(mcp.read(&softened, "run.error"), "command_failed");
}

/// The processes whose command line holds this word.
#[cfg(target_os = "linux")]
fn processes_named(word: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.starts_with(b"sleep") && String::from_utf8_lossy(line).contains(word)).count()
}

/// A grandchild that has left its group and lost its parent must still go. Returns the run that was killed.
#[cfg(target_os = "linux")]
pub fn assert_nothing_outlives_its_step(bench: &Bench) -> String {
    for ending in ["exit", "timeout", "cancel", "kill"] {
        let seconds = format!("600.{}", fastrand::u32(..));
        let rest = if ending == "exit" { "sleep 1" } else { "sleep 600" };
        let fields = if ending == "timeout" { "timeout_s: 1" } else { "" };
        bench.write("w.yaml", command(json!(["sh", "-c", format!("(setsid sleep {seconds} &); {rest}")]), fields));
        let mut run = bench.spawn(&["run", "w.yaml", "t"]);
        wait_until("the grandchild lives", || processes_named(&seconds) == 1 || run.has_exited());
        match ending {
            "cancel" => assert_eq!(bench.cli(&["cancel", bench.run_ids().last().unwrap()]).code, 0),
            "kill" => run.signal("KILL"),
            _ => {}
        }
        let code = run.finish().code;
        if ending == "kill" {
            wait_until("the grandchild is gone", || processes_named(&seconds) == 0);
        }
        let expected = [("exit", 0), ("timeout", 1), ("cancel", 4), ("kill", -1)];
        assert!(expected.contains(&(ending, code)) && processes_named(&seconds) == 0, "{ending}: {code}");
    }
    bench.run_ids().pop().unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_outlives_its_step_and_a_lost_command_with_a_network_is_not_repeated() {
    let bench = allowing("off");
    let killed = assert_nothing_outlives_its_step(&bench);
    assert_eq!(bench.cli_json(&["resume", &killed])["failed_code"], "outcome_unknown");
    let shown = bench.cli(&["show", &killed]);
    assert_has(shown.stdout + &shown.stderr, "--retry-failed    (runs that command again)");
    assert_eq!(bench.events_of(&killed, "process_started").len(), 1);
    assert!(!bench.path(&format!("runs/{killed}/work")).exists());
}

#[test]
fn a_copy_has_the_projects_dependencies_and_they_lead_to_the_copy() {
    let bench = allowing("off");
    let project = bench.write("project/src/m", "original").parent().unwrap().parent().unwrap().canonicalize().unwrap();
    bench.write("project/.gitignore", "vendor/*\n.venv\n");
    bench.write("project/vendor/lib", "vendored");
    bench.write("elsewhere/pyvenv.cfg", "");
    bench.script("elsewhere/bin/tool", &format!("echo changed > {}/src/m", project.display()));
    std::os::unix::fs::symlink(bench.path("elsewhere"), project.join(".venv")).unwrap();
    std::fs::create_dir(project.join("uploads")).unwrap();
    let mut mcp = bench.mcp();
    let run = mcp
        .run(&command(json!(["sh", "-ec", ".venv/bin/tool; touch uploads/x; cat src/m vendor/*"]), "workdir: project"));
    assert_eq!(
        (text(&output_of(&mut mcp, &run)["stdout"]), &*bench.read("project/src/m")),
        ("changed\nvendored", "original")
    );

    let again = json!({"reuse_from": id(&run)});
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused"], json!(["run@1"]));
    bench.write("project/vendor/more", " twice");
    let rerun = mcp.ok("run_workflow", again);
    assert_eq!(output_of(&mut mcp, &rerun)["stdout"], "changed\nvendored twice");
}

#[test]
fn inputs_that_would_share_a_file_or_overflow_its_name_are_refused_at_validation() {
    let bench = allowing("off");
    let mut mcp = bench.mcp();
    for consumes in ["['data#/x/y', 'data#/x_y']".to_owned(), format!("['data#/{}']", "p".repeat(300))] {
        let checked =
            mcp.ok("validate_workflow", json!({"yaml": command(json!(["true"]), &format!("consumes: {consumes}"))}));
        assert_eq!(checked["valid"], false);
        assert_has(&checked["error"], "file");
    }
}
