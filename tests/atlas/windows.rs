//! What only Windows does differently: batch files, jobs, inherited pipes and its paths. Node.js must be on `PATH`.

use std::io::{Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::process::{Child, Stdio};
use std::time::Duration;

use windows_sys::Win32::System::JobObjects as jobs;

use crate::support::*;

const PROJECT: &str = "我的 项目";

/// The agent is a batch file, as npm installs one.
fn with_project(test: &str) -> Bench {
    let bench = Bench::echo();
    let edit = r#"const fs = require("fs");
        fs.appendFileSync("说明 一.txt", "two\r\n");
        fs.mkdirSync("新 目录");
        fs.writeFileSync("新 目录/b.txt", "new\n");
        console.log(JSON.stringify({type: "result", is_error: false, num_turns: 1, result: "Done."}));"#;
    bench.write("bin/agent.js", edit);
    bench.allow_processes("auto", &bench.write("bin/agent.cmd", "@node \"%~dp0agent.js\"\r\n"));
    bench.write(&format!("{PROJECT}/说明 一.txt"), "one\r\n");
    bench.write(
        &format!("{PROJECT}/package.json"),
        json!({"name": "p", "scripts": {"test": "node test.js"}}).to_string(),
    );
    bench.write(&format!("{PROJECT}/test.js"), test);
    // npm would otherwise ask its registry for a newer version.
    bench.write(&format!("{PROJECT}/.npmrc"), "update-notifier=false");
    bench
}

fn npm_test(bench: &Bench) -> String {
    let workdir = json!(bench.path(PROJECT));
    format!("name: t\nnodes: [{{id: test, type: command, run: [npm, test], workdir: {workdir}}}]")
}

#[test]
fn a_change_is_tested_by_npm_approved_and_applied_in_a_folder_with_a_drive_spaces_and_chinese() {
    let bench = with_project(
        r#"console.log(require("fs").readFileSync("新 目录/b.txt", "utf8"), Object.keys(process.env).join(" "))"#,
    );
    let workdir = bench.path(PROJECT).display().to_string();
    assert_eq!(&workdir[1..3], ":\\");
    let yaml = format!(
        "name: change
nodes:
  - {{id: code, type: coding_agent, prompt: code, workdir: '{workdir}'}}
  - {{id: test, type: command, run: [npm, test], workdir_from: code}}
  - {{id: gate, type: human, prompt: Apply it?, consumes: [code.diff, test.output]}}
edges: [{{from: code, to: test}}, {{from: test, to: gate}}]"
    );
    let mut mcp = bench.mcp();
    assert_eq!(mcp.dry_run(&yaml)["nodes"][0]["workdir"], workdir);
    let run = mcp.run(&yaml);
    assert_eq!(run["status"], "paused", "{}", run["failed_error"]);
    for words in ["new", "SYSTEMROOT", "TEMP"] {
        assert_has(mcp.read(&run, "test.output").to_uppercase(), &words.to_uppercase());
    }
    let (_server, page) = bench.approvals();
    page.accepts(&page.gates()[0], "approve", "");
    assert_eq!(mcp.wait(&run)["status"], "done");
    let applied = bench.cli(&["apply", id(&run)]);
    assert_eq!(applied.code, 0, "{applied:?}");
    assert_eq!(
        ["说明 一.txt", "新 目录/b.txt"].map(|file| bench.read(&format!("{PROJECT}/{file}"))),
        ["one\r\ntwo\r\n", "new\n"]
    );
    bench.assert_verified(id(&run));
}

#[test]
fn all_that_a_command_starts_ends_with_it_with_a_cancel_and_with_a_kill_of_atlas() {
    for ending in ["exit", "cancel", "kill"] {
        let bench = with_project("");
        let pulse = bench.path("pulse");
        let beat = format!("setInterval(() => require('fs').appendFileSync({}, 'x'), 20)", json!(pulse));
        let test = format!(
            "require('child_process').spawn(process.execPath, ['-e', {}], {{detached: true, stdio: 'ignore'}}).unref();
             setInterval(() => {} && require('fs').existsSync({}) && process.exit(0), 20);",
            json!(beat),
            ending == "exit",
            json!(pulse)
        );
        bench.write(&format!("{PROJECT}/test.js"), test);
        bench.write("w.yaml", npm_test(&bench));
        let mut running = bench.spawn(&["run", "w.yaml", "t", "--json"]);
        wait_until(&format!("the grandchild runs, before the {ending}"), || pulse.exists() || running.has_exited());
        assert!(pulse.exists(), "the run ended first: {:?}", running.finish());
        match ending {
            "exit" => assert_eq!(running.finish().json()["status"], "done"),
            "cancel" => assert_eq!(bench.cli_json(&["cancel", "last"])["status"], "cancelled"),
            _ => drop(running),
        }
        wait_until(&format!("the grandchild is dead after the {ending}"), || {
            let before = bench.read("pulse");
            std::thread::sleep(Duration::from_secs(1));
            bench.read("pulse") == before
        });
    }
}

/// Starts a run through an MCP server, has `end` do to the server what a closing editor does, and sees the run finish.
fn assert_run_outlives<T>(start: impl FnOnce(&Bench) -> (Child, T), end: impl FnOnce(&mut Child, T)) {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&held));
    let (mut relay, hold) = start(&bench);
    let greeting =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "atlas_run_workflow", "arguments": {"yaml": CHAIN, "task": "t"}}}),
    ];
    for message in messages {
        writeln!(relay.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    bench.vendor.wait_for("a");
    end(&mut relay, hold);
    relay.wait().unwrap();
    let reader = std::thread::spawn(move || relay.stdout.unwrap().read_to_end(&mut Vec::new()));
    wait_until("the editor's pipe closes", || reader.is_finished());
    gate.open();
    wait_until("the run is done", || bench.cli_json(&["show", "last"])["status"] == "done");
    assert_eq!(bench.vendor.tags(), ["a", "b", "c"]);
}

#[test]
fn a_run_outlives_its_editor_and_holds_none_of_its_pipes() {
    let start = |bench: &Bench| (bench.command(&["mcp"]).stdin(Stdio::piped()).spawn().unwrap(), ());
    assert_run_outlives(start, |relay, ()| relay.kill().unwrap());
}

/// Closing it ends the process and all that it has started, but for those that ask to leave.
#[expect(unsafe_code, reason = "the standard library has no job objects")]
fn editors_job(process: &Child) -> OwnedHandle {
    let mut limits = jobs::JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        jobs::JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | jobs::JOB_OBJECT_LIMIT_BREAKAWAY_OK;
    let (class, size) = (jobs::JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: `limits` has the type and size that its class names, and the new handle has no other owner.
    unsafe {
        let job = jobs::CreateJobObjectW(std::ptr::null(), std::ptr::null());
        assert_ne!(jobs::SetInformationJobObject(job, class, (&raw const limits).cast(), size), 0);
        assert_ne!(jobs::AssignProcessToJobObject(job, process.as_raw_handle()), 0);
        OwnedHandle::from_raw_handle(job)
    }
}

#[test]
fn a_run_leaves_the_job_object_of_its_editor() {
    let start = |bench: &Bench| {
        // It waits until it is in the job, so that Atlas starts there.
        let lines =
            format!("@echo off\r\n:wait\r\nif not exist go goto wait\r\n\"{}\" mcp\r\n", env!("CARGO_BIN_EXE_atlas"));
        let launcher = bench.program(bench.write("mcp.cmd", lines)).stdin(Stdio::piped()).spawn().unwrap();
        let job = editors_job(&launcher);
        bench.write("go", "");
        (launcher, job)
    };
    assert_run_outlives(start, |_, job| drop(job));
}

#[test]
fn a_run_is_locked_while_its_process_lives_and_is_free_after_a_kill() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "b" { seen.done().held_by(&held) } else { seen.done() });
    bench.write("w.yaml", CHAIN);
    let running = bench.spawn(&["run", "w.yaml", "t"]);
    bench.vendor.wait_for("b");
    assert_eq!(bench.cli_json(&["show", "last"])["status"], "running");
    assert_eq!(bench.cli_json(&["prune", "--keep", "0"])["deleted"], json!([]));
    drop(running);
    wait_until("its lock is free", || bench.cli_json(&["show", "last"])["status"] == "interrupted");
    gate.open();
    assert_eq!(bench.cli_json(&["resume", "last"])["status"], "done");
    assert_eq!(bench.vendor.tags(), ["a", "b", "b", "c"]);
}

#[test]
fn an_mcp_server_that_is_a_batch_file_gets_the_variables_that_windows_programs_need() {
    let bench = Bench::echo();
    bench.write("bin/server.js", r#"console.error(Object.keys(process.env).filter(name => /^(SYSTEMROOT|TEMP|SYSTEMDRIVE|PROGRAMFILES|USERNAME)$/i.test(name)).length, "are set")"#);
    let server = json!({"command": bench.write("bin/server.cmd", "@node \"%~dp0server.js\"\r\n")});
    bench.set("settings.json", "mcp_servers", json!({"s": server}));
    assert_has(&bench.mcp().run(&single("tools: ['s__*']"))["failed_error"], "5 are set");
}

#[test]
fn a_command_may_be_typed_as_it_is_in_cmd() {
    let bench = with_project("");
    bench.write(&format!("{PROJECT}/go.bat"), "@echo went %1\r\n");
    bench.write(&format!("{PROJECT}/tools/go.bat"), "@echo deeper %1\r\n");
    bench.write("w.yaml", npm_test(&bench));
    for (line, printed) in [
        (r"tools\go.bat tests\unit", r"deeper tests\unit"),
        ("go.bat here", "went here"),
        (r#"cmd /c 'echo "a b"&& echo c'"#, "\"a b\"\r\nc"),
    ] {
        let finished = bench.cli(&["run", "w.yaml", "t", "--set", &format!("test.run={line}")]);
        assert_eq!(finished.code, 0, "{finished:?}");
        assert_eq!(text(&finished.json()["stdout"]).trim(), printed);
    }
}

#[test]
fn a_folder_is_attached_in_any_letter_case_and_without_what_windows_hides() {
    let bench = Bench::echo();
    for name in ["a.txt", "SCAN.TXT", "secret.txt", "private/b.txt"] {
        bench.write(&format!("docs/{name}"), "words");
    }
    for hidden in [r"docs\secret.txt", r"docs\private"] {
        assert!(bench.program("attrib").arg("+h").arg(bench.path(hidden)).status().unwrap().success());
    }
    bench.write("w.yaml", single("for_each: {over: docs}"));
    let preview = bench.cli_json(&["run", "w.yaml", "t", "--attach", "docs=docs", "--glob", "docs=*.txt", "--dry-run"]);
    assert_eq!(preview["attachment_details"][0]["files"], json!(["SCAN.TXT", "a.txt"]));
}

#[test]
fn a_stray_quote_in_a_path_is_dropped_or_explained() {
    let bench = Bench::echo();
    bench.write("my docs/a.txt", "words");
    bench.write("w.yaml", single("consumes: [docs]"));
    // The first is what `"my docs\"` arrives as.
    for path in [r#"my docs""#, r#""my docs""#] {
        let finished = bench.cli(&["run", "w.yaml", "t", "--attach", &format!("docs={path}")]);
        assert_eq!(finished.code, 0, "{finished:?}");
    }
    let quoted_home = format!("\"{}\"", bench.path("").display());
    assert_eq!(bench.cli_json(&["--home", &quoted_home, "runs"])["runs"].as_array().unwrap().len(), 2);
    let refused: [&[&str]; 4] = [
        &["run", "w.yaml", "t", "--attach", r#"docs=my docs" --dry-run"#],
        &["--home", r#"C:\old" runs"#],
        &["runs", "--home", r#"C:\old" --limit 1"#],
        &["export", "last", "--to", "report 12:30.md"],
    ];
    for arguments in refused {
        assert_has(bench.cli(arguments).stderr, r"leave out its last `\`");
    }
}

#[test]
fn a_file_that_another_program_holds_is_named_before_anything_is_paid() {
    let bench = Bench::echo();
    bench.write("docs/a.txt", "words");
    let _held = std::fs::File::options().read(true).share_mode(0).open(bench.write("docs/open.csv", "a\n1")).unwrap();
    bench.write("w.yaml", single("for_each: {over: docs, max_failures: 1}"));
    let refused: [&[&str]; 2] =
        [&["--attach", "docs=docs/open.csv"], &["--attach", "docs=docs", "--out", "docs/open.csv", "--overwrite"]];
    for flags in refused {
        assert_has(bench.cli(&[&["run", "w.yaml", "t"], flags].concat()).stderr, "Close the program");
    }
    bench.assert_nothing_started();
    let run = bench.cli_json(&["run", "w.yaml", "t", "--attach", "docs=docs"]);
    assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(1)));
    assert_has(&run["warnings"], "another program has it open");
}
