//! Real peers. They are opt-in here, since they download things: `.ci/run` installs them and runs these.

use std::path::PathBuf;

use crate::support::*;

/// Each client validates, previews and runs the example, reads it back, and prints what it got.
fn drive_with(program: PathBuf, script: &str, modes: &[&str]) {
    let bench = Bench::echo();
    let (_server, url) = bench.serve(|_| {});
    for (mode, target) in modes.iter().flat_map(|mode| [(mode, env!("CARGO_BIN_EXE_atlas")), (mode, &url)]) {
        let client: Finished = bench
            .program(&program)
            .arg(project_file("tests/peers").join(script))
            .args([mode, target, "A:m"])
            .output()
            .unwrap()
            .into();
        assert_eq!(client.code, 0, "{mode} {target}: {}", client.stderr);
        let (report, last) = (client.json(), bench.vendor.take().pop().unwrap());
        let expected = json!({"tools": 17, "called": 17, "unexported": "invalid_argument", "output": format!("{} done", last.tag), "input": last.prompt, "refusal": "already_finished", "unapplied": "artifact_not_found", "script": "done"});
        assert_eq!(report, expected, "{mode} {target}");
    }
}

#[test]
#[ignore = "needs the official Python client"]
fn the_python_client_calls_every_tool_on_both_transports() {
    drive_with(required("ATLAS_TEST_PYTHON"), "client.py", &["auto", "legacy"]);
}

#[test]
#[ignore = "needs the official TypeScript clients"]
fn the_typescript_clients_call_every_tool_on_both_transports() {
    drive_with("node".into(), "client.mjs", &["v1", "v2"]);
}

#[cfg(feature = "local")]
#[test]
#[ignore = "downloads a 271 MB model"]
fn the_local_model_answers_and_is_caught_when_cut_short() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp_with_local_models("workflows");
    let mut run = |mut arguments: Value| {
        arguments["model"] = "Local:smollm2-135m".into();
        let mut run = mcp.ok("run_workflow", arguments);
        while run["status"] == "running" {
            run = mcp.wait(&run);
        }
        run
    };
    let example = run(json!({"workflow_id": "pros-and-cons", "task": "Should I cycle to work?"}));
    assert_has(text(&example["outputs"]["advice"]["text"]).to_lowercase(), "cycl");
    assert_eq!((&example["totals"]["calls"], &example["totals"]["cost_usd"]), (&json!(3), &json!(0.0)));

    let answer = |fields: &str| single(fields).replace("prompt: a", "prompt: Answer the question.");
    assert_has(
        &run(json!({"yaml": answer(""), "task": "What is the capital of France?"}))["outputs"]["a"]["text"],
        "Paris",
    );
    assert_eq!(
        run(json!({"yaml": answer("max_output_tokens: 2"), "task": "Why is the sky blue?"}))["failed_code"],
        "output_truncated"
    );
    assert_eq!(run(json!({"yaml": answer(""), "task": "word ".repeat(9000)}))["failed_code"], "bad_request");
}

#[cfg(feature = "local")]
#[test]
fn a_model_download_that_is_not_the_published_bytes_is_discarded() {
    let (bench, mirror) = (Bench::echo(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = bench.command(&["run", "w.yaml", "t", "--model", "Local:smollm2-135m", "--json"]);
    command.env("HF_ENDPOINT", format!("http://{}", mirror.local_addr().unwrap()));
    std::thread::spawn(move || {
        use std::io::{Read, Write};
        let mut socket = mirror.accept().unwrap().0;
        socket.read(&mut [0; 4096]).and_then(|_| socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"))
    });
    bench.write("w.yaml", single(""));
    assert_has(&Finished::from(command.output().unwrap()).json()["failed_error"], "SHA-256 is not the published one");
    assert_eq!(files_under(&bench.path("models")), Vec::<PathBuf>::new());
}

#[test]
#[ignore = "needs the config/ and workflows/ of a Python Atlas checkout"]
fn the_python_atlas_samples_work_unchanged() {
    let bench = Bench::new(|seen| {
        Reply::text(
            json!({"verdict": if seen.nth == 0 { "repair" } else { "pass" }, "issues": [], "severity": "minor"}),
        )
    });
    copy_folder(&required("ATLAS_TEST_PYTHON_ATLAS"), &bench.path(""));
    let mut mcp = bench.mcp();
    for (workflow, calls) in [("parallel-research-synthesis", 4), ("proposal-review-repair-loop", 4)] {
        assert_eq!(mcp.ok("validate_workflow", json!({"workflow_id": workflow}))["problems"], json!([]));
        let run = mcp.ok("run_workflow", json!({"workflow_id": workflow, "task": "比较三种设计"}));
        assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(calls)));
    }
    for workflow in mcp.ok("list_workflows", json!({}))["workflows"].as_array().unwrap() {
        assert_eq!(workflow["valid"], true, "{workflow}");
    }

    for example in files_under(&bench.path("config"))
        .iter()
        .filter_map(|path| path.to_str())
        .filter(|path| path.contains(".example."))
    {
        std::fs::copy(example, example.replace(".example.", ".")).unwrap();
    }
    bench.write("config/.env", "OPENAI_API_KEY=made-up");
    let preview = mcp.ok(
        "dry_run_workflow",
        json!({"workflow_id": "parallel-research-synthesis", "task": "t", "model": "OpenAI:replace-with-model-id"}),
    );
    assert_eq!((&preview["blockers"], &preview["quote"]["expected_usd"]), (&json!([]), &Value::Null));
}
