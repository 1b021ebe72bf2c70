//! Trying a few items, running the rest, and paying tomorrow only for what is new.

use crate::support::*;

fn calls(run: &Value) -> u64 {
    run["totals"]["calls"].as_u64().unwrap_or_else(|| panic!("{run}"))
}

#[test]
fn a_sample_is_spread_and_projects_the_bill_and_nothing_of_it_is_paid_twice() {
    let bench = Bench::new(|seen| seen.done().tokens(800, 100));
    (0..40).for_each(|number| drop(bench.write(&format!("in/{number:02}.md"), number.to_string())));
    bench.write("w.yaml", single("for_each: {over: docs}"));
    let run = |flags: &[&str]| bench.cli_json(&[&["run", "w.yaml", "t", "--attach", "docs=in"], flags].concat());

    let sample = run(&["--sample", "4", "--out", "sample.csv"]);
    assert_eq!((calls(&sample), &sample["projected_usd"]), (4, &json!(0.04)));
    let written = bench.read("sample.csv");
    let tens = Vec::from_iter(written.lines().skip(1).map(|line| &line[..1]));
    assert_eq!(tens, ["0", "1", "2", "3"]);

    assert_eq!(calls(&run(&["--reuse"])), 36);
    for day in 0..6 {
        bench.write(&format!("in/0{day}-new.md"), "new");
        assert_eq!(calls(&run(&["--reuse"])), 1, "day {day}");
    }
    bench.write("other/a.md", "another job");
    bench.cli(&["run", "w.yaml", "t", "--attach", "docs=other"]);
    assert_eq!(calls(&run(&["--reuse"])), 0);
    // A later sample does not hide the whole run before it.
    assert_eq!(calls(&run(&["--reuse", "--sample", "3"])), 0);
    assert_eq!(calls(&run(&["--reuse"])), 0);
}

#[test]
fn reuse_with_no_earlier_run_pays_for_all_and_reuse_from_says_that_a_path_has_changed() {
    let bench = Bench::echo();
    bench.write("in/a.md", "a");
    bench.write("w.yaml", single("for_each: {over: docs}"));
    let first = bench.cli_json(&["run", "w.yaml", "t", "--attach", "docs=in", "--reuse"]);
    assert_eq!(calls(&first), 1);
    bench.write("in/b.md", "b");
    let again = bench.cli_json(&["run", "--reuse-from", id(&first)]);
    assert_eq!(calls(&again), 0);
    assert_has(&again["warnings"], "has changed");
    assert_eq!(calls(&bench.cli_json(&["run", "w.yaml", "--reuse"])), 1);
}

#[test]
fn only_the_outermost_list_is_sampled() {
    let bench = Bench::new(|seen| seen.done().tokens(800, 100));
    bench.write("workflows/inner.yaml", single("for_each: {over: parts}") + "inputs: {parts: {type: array}}");
    let yaml = "name: outer
inputs: {lists: {type: array}}
nodes: [{id: each, type: workflow, workflow: inner, with: {parts: item}, for_each: {over: lists}}]";
    let lists = Value::from_iter((0..10).map(|list| json!([list, list + 10, list + 20])));
    let run =
        bench.mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "inputs": {"lists": lists}, "sample": 2}));
    assert_eq!((calls(&run), &run["projected_usd"]), (6, &json!(0.03)));
}

#[test]
fn a_sample_that_reused_nothing_does_not_hide_the_whole_run_before_it() {
    let bench = Bench::echo();
    (0..8).for_each(|number| drop(bench.write(&format!("in/{number}.md"), number.to_string())));
    bench.write("w.yaml", single("for_each: {over: docs}"));
    let run = |flags: &[&str]| bench.cli_json(&[&["run", "w.yaml", "t", "--attach", "docs=in"], flags].concat());
    assert_eq!(
        [&[][..], &["--sample", "2"], &["--sample", "3"], &["--reuse"]].map(|flags| calls(&run(flags))),
        [8, 2, 3, 0]
    );
}

#[test]
fn reuse_never_takes_another_folders_files_in_silence() {
    let bench = Bench::echo();
    let workflow = bench.write("w.yaml", single("for_each: {over: docs}"));
    bench.write("first/in/a.md", "a");
    bench.write("second/in/b.md", "b");
    let run_in = |folder: &str, flags: &[&str]| {
        let mut command = bench.command(&["run", workflow.to_str().unwrap(), "t", "--json"]);
        Finished::from(command.args(flags).current_dir(bench.path(folder)).output().unwrap()).json()
    };
    run_in("first", &["--attach", "docs=in"]);
    assert_has(&run_in("second", &["--reuse"])["warnings"], "not in this folder");
    run_in("second", &["--attach", "docs=in"]);
    assert!(!run_in("second", &["--reuse"])["warnings"].to_string().contains("not in this folder"));

    let refused = run_in("first", &["--reuse"]);
    ["first", "second", "--attach"].iter().for_each(|word| assert_has(&refused, word));
    assert_eq!(refused["code"], "invalid_argument");
    assert_eq!(calls(&run_in("first", &["--reuse", "--attach", "docs=./in"])), 0);
}
