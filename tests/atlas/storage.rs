//! Small artifacts, which the ledger carries in place of files.

use crate::support::*;

fn artifact_files(bench: &Bench, run: &Value) -> usize {
    files_under(&bench.path(&format!("runs/{}/artifacts", id(run)))).len()
}

#[test]
fn a_long_list_of_small_items_makes_few_files_and_another_process_reuses_every_item() {
    let bench = Bench::echo();
    let yaml = single("for_each: {over: list, max_items: 1000}") + "inputs: {list: {type: array}}\n";
    let items = Vec::from_iter((0..600).map(|index| format!("\"item\"\n\u{1}第 {index}")));
    let first = bench.mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "inputs": {"list": items}}));
    assert_eq!((&first["status"], bench.vendor.take().len()), (&json!("done"), 600));
    assert!(artifact_files(&bench, &first) < 10);
    bench.assert_verified(id(&first));

    let again = bench.cli_json(&["run", "--reuse-from", id(&first)]);
    assert_eq!((&again["status"], bench.vendor.take().len()), (&json!("done"), 0));
    std::fs::remove_dir_all(bench.path(&format!("runs/{}", id(&first)))).unwrap();
    bench.assert_verified(id(&again));
    assert_has(bench.cli(&["cat", id(&again), "a.input", "--step", "a@1[599]"]).stdout, &items[599]);
}

#[test]
fn a_path_that_is_shown_has_a_file_which_is_made_again_if_lost_or_torn_and_reported_if_changed() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.run(CHAIN);
    let path = text(&run["node_details"]["b"]["output_path"]);
    let output = mcp.read(&run, "b.output");
    assert_eq!(std::fs::read_to_string(path).unwrap(), output);

    let zeros = "\0".repeat(output.len());
    for left in [None, Some(""), Some(&output[..2]), Some(&zeros)] {
        left.map_or_else(|| std::fs::remove_file(path), |left| std::fs::write(path, left)).unwrap();
        bench.assert_verified(id(&run));
        bench.cli(&["show", id(&run)]);
        assert_eq!(std::fs::read_to_string(path).unwrap(), output);
    }
    std::fs::write(path, format!("{output}, and more")).unwrap();
    assert_has(&bench.cli_json(&["verify", id(&run)])["faults"], "has changed");
}

#[test]
fn a_server_that_has_read_a_ledger_stores_its_texts_again_after_a_restore_from_a_backup() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.run(CHAIN);
    let input = mcp.read(&run, "c.input");
    bench.cut_ledger(id(&run), 5);
    assert_eq!(mcp.ok("resume_run", json!({"run_id": id(&run)}))["status"], "done");
    assert_has(std::fs::read_to_string(bench.ledger(id(&run))).unwrap(), &json!(input).to_string());
    bench.assert_verified(id(&run));
}
