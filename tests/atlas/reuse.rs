//! Edit and re-run: `reuse_from`, `fork` and `imports`.

use crate::support::*;

/// An answer that differs whenever the prompt does.
fn digesting() -> Bench {
    Bench::new(|seen| Reply::text(format!("{} of {} bytes", seen.tag, seen.prompt.len())))
}

fn asked(bench: &Bench) -> Vec<String> {
    bench.vendor.take().into_iter().map(|seen| seen.tag).collect()
}

#[test]
fn an_edit_pays_only_for_what_it_changes_and_the_dry_run_says_so_first() {
    let bench = digesting();
    bench.configure("pricing.json", json!({"prices": {"A": {"per_call_usd": 1}}}));
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    asked(&bench);
    let edit = json!({"reuse_from": first["run_id"], "yaml": CHAIN.replace("prompt: b", "prompt: b again")});
    let preview = mcp.ok("dry_run_workflow", edit.clone());
    let outlook = pluck(&preview["nodes"], "reuse");
    assert_eq!(
        (&preview["reused"], pluck(&outlook, "status")),
        (&json!(["a@1"]), json!(["kept", "will_run", "may_run"]))
    );
    assert_eq!(
        (&outlook[1]["reason"], &preview["quote"]["worst_case_usd"]),
        (&json!("b@1: its prompt changed"), &json!(2.0))
    );

    let second = mcp.ok("run_workflow", edit);
    assert_eq!((asked(&bench), &second["totals"]["cost_usd"]), (vec!["b".into(), "c".into()], &json!(2.0)));
    assert_eq!(second["node_details"]["a"]["reused_from"], first["run_id"]);
    std::fs::remove_dir_all(text(&first["run_dir"])).unwrap();
    assert_eq!(mcp.read(&second, "a.output"), bench.cli(&["cat", id(&second), "a.output"]).stdout);
    bench.assert_verified(id(&second));
}

#[test]
fn only_what_decides_the_answer_is_in_the_key() {
    let bench = Bench::new(|_| Reply::text("{}"));
    let mut mcp = bench.mcp();
    let first = mcp.run(&single(""));
    asked(&bench);
    bench.configure("pricing.json", json!({"prices": {"A": {"per_call_usd": 1}, "B": {"per_call_usd": 1}}}));
    let mut calls = |arguments: Value| {
        let mut arguments = arguments;
        arguments["reuse_from"] = first["run_id"].clone();
        mcp.ok("run_workflow", arguments);
        asked(&bench).len()
    };
    assert_eq!(
        calls(
            json!({"yaml": single("retry: 3, timeout_s: 9, on_error: continue, model: 'a:m'").replace("single", "renamed"), "max_cost_usd": 3})
        ),
        0
    );
    for fields in [
        "system: x",
        "model: 'B:m'",
        "fallback: ['B:m']",
        "temperature: 0",
        "seed: 1",
        "thinking: low",
        "max_output_tokens: 9",
        "output_schema: {type: object}",
    ] {
        assert_eq!(calls(json!({"yaml": single(fields)})), 1, "{fields}");
    }
    assert_eq!(calls(json!({"task": "another"})), 1);
    assert_eq!(calls(json!({"rerun": ["a"]})), 1);
}

#[test]
fn redoing_a_failure_again_and_again_never_repeats_what_worked() {
    let bench =
        Bench::new(|seen| if seen.tag == "c" && seen.nth < 3 { Reply::text("") } else { seen.done() }.tokens(100, 50));
    bench.configure("settings.json", json!({}));
    let mut mcp = bench.mcp();
    let yaml = CHAIN.replace("prompt: a", "prompt: a, consumes: [task, notes]");
    let start = json!({"yaml": yaml, "task": "t", "model": "B:m", "attachments": [{"name": "notes", "text": "n"}], "node_overrides": {"b": {"seed": 1}}, "max_cost_usd": 2});
    let mut runs = vec![mcp.ok("run_workflow", start)];
    assert_eq!(mcp.err("resume_run", json!({"run_id": runs[0]["run_id"]}))["code"], "not_resumable");
    for index in 0..3 {
        runs.push(mcp.ok("run_workflow", json!({"reuse_from": runs[index]["run_id"]})));
    }
    let totals = pluck(&json!(runs), "totals");
    assert_eq!((&runs[3]["status"], bench.vendor.tags().concat()), (&json!("done"), "abcccc".to_owned()));
    assert_eq!(
        (pluck(&totals, "cost_usd"), &totals[3]["max_cost_usd"]),
        (json!([0.0006, 0.0002, 0.0002, 0.0002]), &json!(2.0))
    );
}

#[test]
fn a_rerun_that_comes_out_the_same_leaves_the_rest_free() {
    let bench = Bench::echo();
    let first = bench.mcp().run(CHAIN);
    asked(&bench);
    assert_eq!(bench.cli(&["run", "--reuse-from", id(&first), "--rerun", "a"]).stdout, "c done\n");
    assert_eq!(asked(&bench), ["a"]);
}

#[test]
fn undoing_an_edit_finds_the_results_of_the_run_before() {
    let bench = digesting();
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    let second =
        mcp.ok("run_workflow", json!({"reuse_from": first["run_id"], "node_overrides": {"b": {"prompt": "b edited"}}}));
    asked(&bench);
    let third = mcp.ok("run_workflow", json!({"reuse_from": second["run_id"], "yaml": CHAIN}));
    assert_eq!((asked(&bench).len(), &third["outputs"]["c"]["sha256"]), (0, &first["outputs"]["c"]["sha256"]));
}

#[test]
fn identical_passes_of_a_loop_each_take_their_own_result() {
    let bench =
        Bench::new(|seen| Reply::text(json!({"verdict": if seen.nth < 2 { "again" } else { "stop" }, "n": seen.nth})));
    let edges = "entry: a\nedges: [{from: a, when: again, to: a, feedback: false}, {from: a, when: stop, to: END}]\nguards: {max_iterations: 2}";
    let yaml = single("output_schema: {required: [verdict]}") + edges;
    let mut mcp = bench.mcp();
    let first = mcp.run(&yaml);
    assert_eq!(first["failed_code"], "max_iterations");
    let second = mcp.ok(
        "run_workflow",
        json!({"reuse_from": first["run_id"], "yaml": yaml.replace("iterations: 2", "iterations: 5")}),
    );
    assert_eq!((&second["nodes_done"], &second["totals"]["calls"]), (&json!(["a", "a", "a"]), &json!(1)));
    assert_eq!(mcp.ok("dry_run_workflow", json!({"reuse_from": second["run_id"]}))["quote"]["worst_case_usd"], 0.0);
}

#[test]
fn fork_and_imports_draw_on_the_same_mechanism() {
    let bench = digesting();
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    let (run_id, imported) = (id(&first), mcp.read(&first, "b.output"));
    asked(&bench);
    mcp.run(&format!("{}fork: {{run: {run_id}}}", CHAIN.replace("prompt: c", "prompt: c2")));
    assert_eq!(asked(&bench), ["c2"]);
    mcp.run(&CHAIN.replace("prompt: a", &format!("prompt: a, imports: [{{run: {run_id}, name: a.output}}]")));
    assert_eq!(asked(&bench), Vec::<String>::new());

    let alone = single(&format!("consumes: [b.output], imports: [{{run: {run_id}, name: b.output}}]"));
    mcp.run(&alone);
    assert_has(&bench.vendor.take()[0].prompt, &imported);
    assert_eq!(
        mcp.err("run_workflow", json!({"yaml": alone.replace("b.output", "b.error"), "task": "t"}))["code"],
        "artifact_not_found"
    );
}

#[test]
fn a_damaged_result_is_refused_before_any_call_and_rerun_gets_round_it() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    asked(&bench);
    std::fs::write(text(&first["node_details"]["b"]["output_path"]), "forged").unwrap();
    assert_eq!(mcp.err("run_workflow", json!({"reuse_from": first["run_id"]}))["code"], "artifact_damaged");
    assert_eq!(mcp.ok("run_workflow", json!({"reuse_from": first["run_id"], "rerun": ["b"]}))["status"], "done");
    assert_eq!(asked(&bench), ["b"]);
}

#[test]
fn a_run_can_be_reused_after_the_run_that_it_forked_or_imported_is_gone() {
    let bench = digesting();
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    let imports = format!("imports: [{{run: {}, name: c.output}}], consumes: [c.output]", id(&first));
    let later = [mcp.run(&format!("{CHAIN}fork: {{run: {}}}", id(&first))), mcp.run(&single(&imports))];
    asked(&bench);
    std::fs::remove_dir_all(text(&first["run_dir"])).unwrap();
    for run in later {
        assert_eq!(
            mcp.ok("run_workflow", json!({"reuse_from": run["run_id"]}))["outputs"].as_object().unwrap().len(),
            1
        );
    }
    assert_eq!(asked(&bench), [""; 0]);
}

#[test]
fn a_result_that_was_to_be_replaced_does_not_come_back_from_an_older_run() {
    let bench =
        Bench::new(
            |seen| if (seen.tag.as_str(), seen.nth) == ("b", 1) { Reply::error(400, "no") } else { seen.done() },
        );
    let mut mcp = bench.mcp();
    let first = mcp.run(CHAIN);
    let failed = mcp.ok("run_workflow", json!({"reuse_from": first["run_id"], "rerun": ["b"]}));
    mcp.ok("run_workflow", json!({"reuse_from": failed["run_id"]}));
    assert_eq!(asked(&bench).concat(), "abcbb");
}

#[test]
fn a_prune_at_the_same_moment_keeps_the_source_or_the_run_is_refused() {
    let bench = Bench::echo();
    bench.write("w.yaml", CHAIN);
    for delay_ms in 0..12 {
        let source = bench.cli_json(&["run", "w.yaml", "t"]);
        let reuse = bench.spawn(&["run", "--reuse-from", id(&source), "--json"]);
        std::thread::sleep(std::time::Duration::from_millis(3 * delay_ms));
        bench.cli(&["prune", "--keep", "0"]);
        let result = reuse.finish().json();
        assert!(result["status"] == "done" || result["code"] == "run_not_found", "{result:#}");
    }
}

#[test]
fn the_newest_run_is_the_last_one_started_even_after_a_change_of_time_zone() {
    let bench = Bench::echo();
    bench.write("w.yaml", single(""));
    let run_in = |zone| {
        Finished::from(bench.command(&["run", "w.yaml", "t", "--json"]).env("TZ", zone).output().unwrap()).json()
    };
    let (earlier, later) = (run_in("EAST-12"), run_in("WEST+11"));
    assert_eq!(bench.cli_json(&["runs"])["runs"][0]["run_id"], later["run_id"]);
    assert_eq!(bench.cli_json(&["prune", "--keep", "1"])["deleted"], json!([id(&earlier)]));
}
