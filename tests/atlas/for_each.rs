//! Named inputs, folders, and one step for each item.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

fn mapping(each: &str, fields: &str) -> String {
    single(&format!("for_each: {{over: list, {each}}}, {fields}")) + "inputs: {list: {type: array}}\n"
}

fn numbers(count: usize) -> Value {
    json!({"list": Vec::from_iter(0..count)})
}

#[test]
fn inputs_are_typed_defaulted_and_inherited() {
    let bench = Bench::echo();
    let yaml = single("consumes: [topic, days]") + "inputs: {topic: {type: string}, days: {type: integer, default: 7}}";
    let mut mcp = bench.mcp();
    let mut refusal = |inputs: Value| mcp.err("run_workflow", json!({"yaml": yaml, "inputs": inputs}));
    assert_eq!(refusal(json!({}))["code"], "missing_input");
    assert_has(&refusal(json!({"topic": "t", "day": 1}))["next"], "Did you mean `days`?");
    assert_has(&refusal(json!({"topic": "t", "days": "soon"}))["error"], "integer");
    bench.assert_nothing_started();

    bench.write("w.yaml", &yaml);
    let first = bench.cli_json(&["run", "w.yaml", "--input", "topic=007"]);
    assert_eq!(bench.cli(&["run", "--reuse-from", id(&first), "--input", "days=30"]).code, 0);
    let shown: Vec<_> =
        bench.vendor.seen().iter().map(|seen| format!("{} {}", seen.input("topic"), seen.input("days"))).collect();
    assert_eq!(shown, ["007 7", "007 30"]);
}

#[test]
fn a_list_of_texts_may_be_typed_with_commas_and_other_mistakes_are_named() {
    let bench = Bench::echo();
    bench.write("w.yaml", single("consumes: [labels]") + "inputs: {labels: {type: array, items: {type: string}}}");
    for typed in [r#"["a b","7"]"#, "a b, 7", "[a b,7]", "a b，7,"] {
        assert_eq!(bench.cli(&["run", "w.yaml", "--input", &format!("labels={typed}")]).code, 0, "{typed}");
        assert_eq!(bench.vendor.take()[0].input("labels"), r#"["a b","7"]"#, "{typed}");
    }
    bench.write("table.txt", "a\tb\n1\t2\n");
    for (flag, value, cause) in [
        ("--input", r#"labels=["a", "b""#, "does not meet its schema"),
        ("--input", "labels=['a', 'b']", "does not meet its schema"),
        ("--input", "'labels=a'", "single quotes"),
        ("--attach", "labels=table.txt", "ends in .csv, .tsv"),
    ] {
        assert_has(bench.cli(&["run", "w.yaml", flag, value]).stderr, cause);
    }
    assert!(bench.vendor.seen().is_empty());
}

#[test]
fn a_file_that_a_glob_misses_only_by_letter_case_is_warned_of() {
    let bench = Bench::echo();
    for name in ["a.txt", "SCAN.TXT", ".HIDDEN.TXT", "b.md"] {
        bench.write(&format!("docs/{name}"), "words");
    }
    bench.write("w.yaml", single("for_each: {over: docs}"));
    let run = bench.cli_json(&["run", "w.yaml", "t", "--attach", "docs=docs", "--glob", "docs=*.txt"]);
    let warning = "`docs` leaves out 1 file that the glob would match but for letter case: SCAN.TXT.";
    assert_eq!(run["warnings"], json!([warning]));
}

#[test]
fn a_folder_is_a_sorted_array_and_the_dry_run_says_what_it_leaves_out_and_who_gets_it() {
    let bench = Bench::echo();
    let files: [(&str, &[u8]); 8] = [
        ("b.md", b"\xef\xbb\xbfbee"),
        ("a/报告.md", "一".as_bytes()),
        ("c.md", b"\xff\xfec\0"),
        ("logo.md", b"\0\x01"),
        ("notes.txt", b"other"),
        (".secret.md", b"key"),
        ("out/built.md", b"built"),
        (".gitignore", b"out/\n"),
    ];
    files.iter().for_each(|(name, content)| drop(bench.write(&format!("docs/{name}"), content)));
    let mut arguments = json!({"yaml": mapping("", ""), "task": "t", "attachments": [{"name": "list", "path": "docs", "glob": "*.md"}]});
    let mut mcp = bench.mcp();
    let folder = mcp.ok("dry_run_workflow", arguments.clone())["attachment_details"][0].clone();
    let skipped = [
        "logo.md: not UTF-8 text",
        "out: ignored",
        ".gitignore: does not match the glob",
        ".secret.md: hidden",
        "notes.txt: does not match the glob",
    ];
    assert_eq!((&folder["files"], &folder["skipped"]), (&json!(["a/报告.md", "b.md", "c.md"]), &json!(skipped)));
    assert_has(&folder["sent_to"], "A (http://127.0.0.1");

    let run = mcp.ok("run_workflow", arguments.clone());
    assert_has(&run["warnings"], "logo.md");
    assert_eq!(pluck(&mcp.read_json(&run, "list"), "text"), json!(["一", "bee", "c"]));
    assert_eq!(mcp.read_json(&run, "a.output")[1], json!({"index": 1, "path": "b.md", "output": "a done"}));

    arguments["attachments"] = json!([{"name": "list", "path": "."}]);
    assert!(
        !mcp.ok("dry_run_workflow", arguments.clone())["attachment_details"][0]["files"].to_string().contains("config")
    );
    arguments["attachments"] = json!([{"name": "list", "path": "docs", "glob": "*.pdf"}]);
    assert_has(&mcp.err("run_workflow", arguments)["error"], "no text file");
}

#[test]
fn a_dry_run_warns_of_empty_files_only_where_each_would_be_a_paid_call() {
    let bench = Bench::echo();
    bench.write("docs/full.md", "words");
    bench.write("docs/blank.md", " \r\n");
    let dry_run = |fields: &str| {
        bench.write("w.yaml", single(fields));
        let finished = bench.cli(&["run", "w.yaml", "t", "--attach", "docs=./docs", "--dry-run"]);
        assert_eq!(finished.code, 0, "{}", finished.stderr);
        finished.stdout
    };
    let of_list = dry_run("for_each: {over: docs}");
    assert_has(&of_list, "`docs` has 1 empty file, which `a` will pay to ask about: blank.md.");
    assert!(!of_list.contains("/./"), "{of_list}");
    for fields in ["for_each: {over: docs, split: 1000}", "consumes: [docs]"] {
        assert!(!dry_run(fields).contains("empty"), "{fields}");
    }
}

#[test]
fn only_the_items_that_failed_are_paid_for_again() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let was_broken = is_broken.clone();
    let bench = Bench::new(move |seen| match seen.input("item") {
        "4" | "17" if was_broken.load(SeqCst) => Reply::text(""),
        item => Reply::text(json!({"n": item})).after_ms(fastrand::u64(..30)),
    });
    let mut mcp = bench.mcp();
    let yaml = |allowed| mapping(&format!("max_failures: {allowed}"), "output_schema: {required: [n]}");
    let failed = mcp.run_with(&yaml(1), numbers(20));
    assert_eq!((&failed["failed_code"], &failed["failed_node"]), (&json!("empty_output"), &json!("a")));
    assert_has(&failed["failed_error"], "max_failures");

    let tolerated = mcp.run_with(&yaml(2), numbers(20));
    let output = mcp.read_json(&tolerated, "a.output");
    assert_eq!(
        (&output[3], &tolerated["node_details"]["a"]["items"]),
        (&json!({"index": 3, "output": {"n": "3"}}), &json!({"total": 20, "done": 18, "failed": 2}))
    );
    assert_has(&output[4]["error"], "empty_output");
    assert_has(&tolerated["warnings"], "2 of 20 items failed");

    is_broken.store(false, SeqCst);
    for earlier in [&failed, &tolerated] {
        bench.vendor.take();
        let again = json!({"reuse_from": id(earlier)});
        assert_eq!(mcp.ok("dry_run_workflow", again.clone())["quote"]["worst_case_calls"], 2);
        let run = mcp.ok("run_workflow", again);
        assert_eq!((&run["status"], bench.vendor.take().len()), (&json!("done"), 2));
        assert_eq!(mcp.read_json(&run, "a.output")[17]["output"]["n"], "17");
        bench.assert_verified(id(&run));
    }
}

#[test]
fn every_file_of_an_attached_folder_is_taken_unless_max_items_says_otherwise() {
    let bench = Bench::echo();
    (0..101).for_each(|index| drop(bench.write(&format!("docs/{index}.md"), "text")));
    let arguments =
        |each| json!({"yaml": mapping(each, ""), "task": "t", "attachments": [{"name": "list", "path": "docs"}]});
    let mut mcp = bench.mcp();
    assert_eq!(mcp.err("run_workflow", arguments("max_items: 100"))["code"], "too_many_items");
    assert_eq!(mcp.ok("run_workflow", arguments(""))["node_details"]["a"]["items"]["done"], 101);
}

#[test]
fn too_many_items_is_an_error_and_the_quote_grows_with_the_items() {
    let bench =
        Bench::new(|seen| if seen.tag == "plan" { Reply::text(json!({"list": [1, 2, 3]})) } else { seen.done() });
    let mut mcp = bench.mcp();
    assert_eq!(
        mcp.err("run_workflow", json!({"yaml": mapping("", ""), "task": "t", "inputs": numbers(101)}))["code"],
        "too_many_items"
    );
    let planned = |most| {
        single(&format!("for_each: {{over: 'plan.output#/list', max_items: {most}}}"))
            + "  - {id: plan, type: llm, prompt: plan, output_schema: {required: [list], properties: {list: {type: array}}}}\nedges: [{from: plan, to: a}]"
    };
    assert_eq!(
        (&mcp.run(&planned(2))["failed_code"], bench.vendor.tags()),
        (&json!("too_many_items"), vec!["plan".to_owned()])
    );

    let mut quote = |yaml: String, inputs| {
        mcp.ok("dry_run_workflow", json!({"yaml": yaml, "task": "t", "inputs": inputs}))["nodes"][0]["quote"].clone()
    };
    let pairs = [
        [10, 100].map(|most| quote(planned(most), json!({}))),
        [10, 100].map(|count| quote(mapping("", ""), numbers(count))),
    ];
    for [few, many] in pairs {
        assert_eq!((&few["worst_case_calls"], &many["worst_case_calls"]), (&json!(10), &json!(100)));
        for figure in ["expected_usd", "worst_case_usd"] {
            assert!(
                (9.0..11.0).contains(&(many[figure].as_f64().unwrap() / few[figure].as_f64().unwrap())),
                "{few} {many}"
            );
        }
    }
}

#[test]
fn cat_says_which_item_it_chose() {
    let bench = Bench::echo();
    let run = bench.mcp().ok("run_workflow", json!({"yaml": mapping("", ""), "task": "t", "inputs": numbers(12)}));
    let shown = bench.cli(&["cat", id(&run), "a.input"]);
    assert_has(shown.stdout, "\n11\n");
    assert_has(shown.stderr, "@1[11]'s. Choose another item with --step.");
}

#[test]
fn batches_pointers_and_an_empty_list() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&mapping("batch: 2", "consumes: ['item#/0']"), json!({"list": ["a", "b", "c", "d", "e"]}));
    let mut firsts: Vec<String> = bench.vendor.take().iter().map(|seen| seen.input("item#/0").to_owned()).collect();
    firsts.sort();
    assert_eq!(
        (firsts, pluck(&mcp.read_json(&run, "a.output"), "index")),
        (vec!["a".into(), "c".into(), "e".into()], json!([0, 1, 2]))
    );
    assert_has(bench.cli(&["cat", id(&run), "a.input", "--step", "a@1[1]"]).stdout, "\nc\n");
    let empty = mcp.run_with(&mapping("", ""), numbers(0));
    assert_eq!(empty["outputs"]["a"]["text"], "[]");
}

#[test]
fn a_shared_input_is_stored_once_and_each_items_input_still_reads_back_exactly() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let guide = "a guide. ".repeat(20_000);
    let run = mcp.ok("run_workflow", json!({"yaml": mapping("", "consumes: [item, guide]"), "inputs": numbers(30), "attachments": [{"name": "guide", "text": guide}]}));
    let stored: u64 = files_under(&bench.path("runs")).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(stored < 2 * guide.len() as u64, "{stored}");
    let sent = bench.vendor.seen().into_iter().find(|seen| seen.input("item") == "7").unwrap().prompt;
    assert!(bench.cli(&["cat", id(&run), "a.input", "--step", "a@1[7]"]).stdout == sent);
    bench.assert_verified(id(&run));
}

#[test]
fn the_summary_of_a_thousand_items_stays_small_and_shows_the_failures_first() {
    let bench =
        Bench::new(|seen| if seen.input("item") == "3" { Reply::text("") } else { Reply::text("word ".repeat(50)) });
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&mapping("max_items: 1000, max_failures: 1", ""), numbers(1000));
    let detail = mcp.ok("get_run", json!({"run_id": id(&run), "node": "a", "wait_s": 50}));
    assert_eq!((&detail["nodes_done"], &detail["node"]["steps"][1]["step"]), (&json!(["a"]), &json!("a@1[3]")));
    assert!(detail.to_string().len() < 60_000);
}

#[cfg(unix)]
#[test]
fn agents_and_commands_take_items_too() {
    let bench =
        crate::agents::with_agent(r#"case "$prompt" in *left*) echo l > l.txt;; *) echo r > r.txt;; esac; say"#);
    let yaml = crate::agents::coder("for_each: {over: list}")
        + r#"  - {id: run, type: command, run: [sh, -c, 'grep left $ATLAS_INPUTS/item'], for_each: {over: list, max_failures: 1}}
inputs: {list: {}}"#;
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&yaml, json!({"list": ["left", "other"]}));
    let (diffs, results) = (pluck(&mcp.read_json(&run, "code.output"), "diff"), mcp.read_json(&run, "run.output"));
    assert!(
        text(&diffs[0]).contains("l.txt") && text(&diffs[1]).contains("r.txt") && !text(&diffs[1]).contains("l.txt"),
        "{diffs}"
    );
    assert_eq!(results[0]["output"]["stdout"], "left\n");
    assert_has(&results[1]["error"], "command_failed");
}

#[test]
fn identical_items_keep_their_own_answers_when_reused_and_no_answer_is_given_twice() {
    let bench = Bench::new(|seen| Reply::text(format!("sample {}", seen.nth)));
    let mut mcp = bench.mcp();
    let first = mcp.run_with(&mapping("", ""), json!({"list": vec!["q"; 24]}));
    for _ in 0..3 {
        let again = mcp.ok("run_workflow", json!({"reuse_from": id(&first)}));
        assert_eq!(
            (&again["outputs"]["a"]["sha256"], &again["totals"]["calls"]),
            (&first["outputs"]["a"]["sha256"], &json!(0))
        );
    }
    let list = [vec!["new"], vec!["q"; 25]].concat();
    let shifted = mcp.ok("run_workflow", json!({"reuse_from": id(&first), "inputs": {"list": list}}));
    let answers: std::collections::BTreeSet<String> = mcp
        .read_json(&shifted, "a.output")
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["output"].to_string())
        .collect();
    assert_eq!((answers.len(), &shifted["totals"]["calls"]), (26, &json!(2)));
}

#[test]
fn at_the_head_of_a_loop_an_item_is_shown_only_its_own_earlier_output() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "a" => Reply::text(format!("made of {}", seen.input("item"))),
        _ => Reply::text(json!({"verdict": if seen.nth == 0 { "redo" } else { "pass" }})),
    });
    let yaml = "
name: revise
entry: a
inputs: {list: {type: array}}
nodes:
  - {id: a, type: llm, prompt: a, for_each: {over: list}}
  - {id: b, type: llm, prompt: b, output_schema: {required: [verdict]}}
edges: [{from: a, to: b}, {from: b, when: redo, to: a}, {from: b, when: pass, to: END}]
guards: {max_iterations: 2}
";
    assert_eq!(bench.mcp().run_with(yaml, numbers(3))["status"], "done");
    let later: Vec<Seen> = bench.vendor.seen().into_iter().filter(|seen| seen.tag == "a" && seen.nth >= 3).collect();
    assert_eq!(later.len(), 3);
    later.iter().for_each(|seen| assert_eq!(seen.input("a.output"), format!("made of {}", seen.input("item"))));
}

#[test]
fn the_error_of_a_list_names_its_lowest_failed_item_whichever_failed_first() {
    let errors = [1, 3].map(|slow| {
        let bench = Bench::new(move |seen| match seen.input("item").parse::<u64>().unwrap() {
            item @ (1 | 3) => Reply::error(400, &format!("no to {item}")).after_ms(if item == slow { 300 } else { 0 }),
            _ => seen.done(),
        });
        let mut mcp = bench.mcp();
        let yaml = single("for_each: {over: xs}, on_error: continue") + "inputs: {xs: {type: array}}";
        let run = mcp.run_with(&yaml, json!({"xs": [0, 1, 2, 3]}));
        mcp.read(&run, "a.error")
    });
    assert_has(&errors[0], "a@1[1]");
    assert_eq!(errors[0], errors[1]);
}

#[test]
fn a_list_stops_as_soon_as_its_outputs_pass_the_limit() {
    let bench = Bench::new(|_| Reply::text("x".repeat(15 << 20)));
    let yaml = single("for_each: {over: xs}") + "inputs: {xs: {type: array}}\nguards: {max_parallelism: 1}";
    let mut mcp = bench.mcp();
    let run = mcp.run_with(&yaml, json!({"xs": Vec::from_iter(0..40)}));
    assert_eq!(mcp.wait(&run)["failed_code"], "output_too_large");
    assert!((9..=11).contains(&bench.vendor.tags().len()));
}

#[test]
fn a_sub_workflow_can_be_given_both_its_item_and_the_whole_list() {
    let bench = Bench::new(|seen| Reply::text(format!("{} of {}", seen.input("item"), seen.input("all"))));
    bench.write("workflows/inner.yaml", single("consumes: [item, all]"));
    let yaml = "{name: w, inputs: {xs: {type: array}}, nodes: [{id: each, type: workflow, workflow: inner, for_each: {over: xs}, with: {all: xs}}]}";
    assert_has(&bench.mcp().run_with(yaml, json!({"xs": [7, 8]}))["outputs"], "8 of [7,8]");
}

#[test]
fn lists_within_lists_are_quoted_without_walking_every_item() {
    let bench = Bench::echo();
    let list = "inputs: {xs: {type: array}}";
    bench.write("workflows/inner.yaml", single("for_each: {over: xs, max_items: 3000}") + list);
    let yaml = format!(
        "name: w\n{list}\nnodes: [{{id: each, type: workflow, workflow: inner, for_each: {{over: xs, max_items: 3000}}, with: {{xs: xs, task: item}}}}]"
    );
    let preview = bench
        .mcp()
        .ok("dry_run_workflow", json!({"yaml": yaml, "task": "t", "inputs": {"xs": Vec::from_iter(0..3000)}}));
    assert_eq!(
        (&preview["quote"]["expected_calls"], &preview["quote"]["worst_case_calls"]),
        (&json!(9e6), &json!(9_000_000))
    );
}

#[test]
fn a_long_run_is_listed_alike_with_its_checkpoint_without_it_and_with_a_stale_one() {
    let bench = Bench::echo();
    let yaml = single("for_each: {over: xs, max_items: 400}") + "inputs: {xs: {type: array}}";
    let run = bench.mcp().run_with(&yaml, json!({"xs": Vec::from_iter(0..400)}));
    let checkpoint = format!("runs/{}/tally.json", id(&run));
    let saved = bench.read(&checkpoint);
    let listed = || bench.cli_json(&["runs"])["runs"][0].clone();
    let with_checkpoint = listed();
    assert_eq!(
        (&with_checkpoint["cost_usd"], &with_checkpoint["nodes_done"]),
        (&run["totals"]["cost_usd"], &json!(["a"]))
    );
    bench.write(&checkpoint, "");
    assert_eq!(listed(), with_checkpoint);
    bench.write(&checkpoint, saved);
    bench.cut_ledger(id(&run), 2);
    assert_eq!((&listed()["status"], &listed()["cost_usd"]), (&json!("interrupted"), &json!(0.0)));
}
