//! What a command leaves: the files that it keeps, and logs of any length.

use crate::commands::{allowing, command};
use crate::support::*;

#[test]
fn kept_files_reach_models_lists_commands_and_a_folder() {
    let bench = allowing("off");
    let yaml = r#"
name: files
nodes:
  - id: build
    type: command
    run: [sh, -c, 'mkdir -p out/deep; echo one > out/a.md; printf "\0\1" > out/deep/b.bin; chmod +x out/deep/*; ln -s /etc/passwd out/link; touch other']
    outputs: [out]
  - {id: read, type: llm, prompt: read, for_each: {over: build.files}}
  - {id: use, type: command, consumes: [build.files], run: [sh, -c, 'cd "$ATLAS_INPUTS"; test -x build.files/out/deep/b.bin && cat build.files/out/a.md']}
  - {id: each, type: command, for_each: {over: build.files}, run: [touch, made], outputs: made}
  - {id: none, type: command, run: ['true'], outputs: '*.xml'}
edges: [{from: build, to: read}, {from: build, to: use}, {from: build, to: each}]
"#;
    let mut mcp = bench.mcp();
    let run = mcp.run(yaml);
    let files = mcp.read_json(&run, "build.files");
    assert_eq!(
        (pluck(&files, "path"), pluck(&files, "text")),
        (json!(["out/a.md", "out/deep/b.bin"]), json!(["one\n", null]))
    );
    assert_eq!((bench.vendor.tags().len(), &mcp.read_json(&run, "use.output")["stdout"]), (2, &json!("one\n")));
    assert_eq!(pluck(&mcp.read_json(&run, "each.files"), "path"), json!(["0/made", "1/made"]));
    assert_has(&run["warnings"], "no file matched its `outputs`, which start at the `workdir`: *.xml");

    let reused = mcp.ok("run_workflow", json!({"reuse_from": id(&run)}));
    assert_eq!(bench.cli_json(&["export", id(&reused), "build.files", "--to", "saved/"])["files"], 2);
    assert_eq!(std::fs::read(bench.path("saved/out/deep/b.bin")).unwrap(), [0, 1]);
    bench.assert_verified(id(&reused));
}

#[test]
fn the_files_of_commands_that_failed_can_be_read_and_exported() {
    for (max_failures, status) in [(2, "done"), (1, "failed")] {
        let bench = allowing("off");
        let yaml = format!(
            r#"
name: shards
inputs: {{codes: {{default: [1, 0, 2]}}}}
nodes:
  - id: tests
    type: command
    for_each: {{over: codes, max_failures: {max_failures}}}
    run: [sh, -c, 'cp "$ATLAS_INPUTS/item" out.xml; exit $(cat out.xml)']
    outputs: [out.xml]"#
        );
        let run = bench.mcp().run(&yaml);
        assert_eq!(run["status"], status);
        assert_has(bench.cli(&["cat", id(&run), "tests.files", "--step", "tests@1[2]"]).stdout, r#""text":"2""#);
        assert_eq!(bench.cli_json(&["export", id(&run), "tests.files", "--to", "saved/"])["files"], 3);
        assert_eq!([0, 1, 2].map(|item| bench.read(&format!("saved/{item}/out.xml"))), ["1", "0", "2"]);
        bench.assert_verified(id(&run));
    }
}

#[test]
fn an_attachment_may_still_end_in_files() {
    let bench = Bench::echo();
    let attachments = json!([{"name": "data.files", "text": "attached"}]);
    bench.mcp().ok("run_workflow", json!({"yaml": single("consumes: [data.files]"), "attachments": attachments}));
    assert_eq!(bench.vendor.seen()[0].input("data.files"), "attached");
}

#[test]
fn a_model_is_shown_the_start_and_end_of_a_log_and_all_of_any_data() {
    let bench = allowing("off");
    let readers = "  - {id: log, type: llm, prompt: log, consumes: [run.output]}
  - {id: whole, type: llm, prompt: whole, consumes: ['run.output#/stdout']}
edges: [{from: run, when: __default__, to: log}, {from: run, when: __default__, to: whole}]";
    for (ending, is_cut) in [("exit 1", true), ("exit 0", false)] {
        let yaml = command(json!(["sh", "-c", format!("seq 30000; {ending}")]), "") + readers;
        bench.mcp().run(&yaml);
        let log = bench.vendor.prompts("log").pop().unwrap();
        assert!(log.contains(r#""1\n2\n"#) && log.contains(r"30000\n"));
        assert_eq!((log.len() < 25_000, log.contains("only the start and the end")), (is_cut, is_cut));
        assert_has(bench.vendor.prompts("whole").pop().unwrap(), "\n15000\n");
    }
}

#[test]
fn a_very_long_stream_is_kept_whole_beside_the_output() {
    let bench = allowing("off");
    let mut mcp = bench.mcp();
    let run = mcp.run(&command(json!(["sh", "-c", "yes | head -c 20000000; echo last"]), ""));
    assert_has(&run["warnings"], "only the start and end of its stdout");
    let output: Value = serde_json::from_str(&bench.cli(&["cat", id(&run), "run.output"]).stdout).unwrap();
    assert!(text(&output["stdout"]).ends_with("y\nlast\n"));
    assert_eq!(bench.cli(&["cat", id(&run), text(&output["stdout_sha256"])]).stdout.len(), 20_000_005);
    bench.assert_verified(id(&run));
}
