//! A run as one HTML file.

use scraper::{Html, Selector};

use crate::support::*;

struct Report {
    html: String,
    parsed: Html,
}

impl Report {
    /// Every link within it leads somewhere.
    fn of(bench: &Bench, run: &Value) -> Self {
        let html = bench.cli(&["report", id(run), "--out", "-"]).stdout;
        let report = Self { parsed: Html::parse_document(&html), html };
        let attributes = |name| report.parsed.tree.values().filter_map(move |node| node.as_element()?.attr(name));
        let anchors = std::collections::HashSet::<&str>::from_iter(attributes("id"));
        assert_eq!(attributes("href").find(|link| !anchors.contains(&link[1..])), None);
        report
    }

    fn texts(&self, selector: &str) -> Vec<String> {
        self.parsed.select(&Selector::parse(selector).unwrap()).map(|element| element.text().collect()).collect()
    }

    #[track_caller]
    fn says(&self, selector: &str, words: &[&str]) {
        words.iter().for_each(|words| assert_has(self.texts(selector).join("\n"), words));
    }
}

#[test]
fn a_report_holds_every_attempt_and_hash_and_nothing_that_runs_or_loads() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        _ if seen.model == "cut" => Reply::text("half an ans").finish("length"),
        "b" => Reply::text("# Title\n\n<script>alert(1)</script> ![x](http://example.com/x.png)"),
        _ => seen.done(),
    });
    let yaml = CHAIN
        .replace("name: chain", "name: <img src=x>")
        .replace("prompt: a}", "prompt: a, model: 'B:cut', fallback: ['A:m']}");
    let run = bench.mcp().run(&yaml);
    let file = format!("atlas-{}.html", id(&run));
    assert_eq!(bench.cli(&["report", id(&run)]).stdout.trim(), file);
    let html = bench.read(&file);
    for words in
        ["class=\"timeline\"", ">B:cut</td>", "output_truncated", "half an ans", "Title</h4>", "default-src 'none'"]
    {
        assert_has(&html, words);
    }
    let events = [("step_started", "projection"), ("step_finished", "output")]
        .map(|(kind, key)| pluck(&json!(bench.events_of(id(&run), kind)), key));
    events.iter().flat_map(|digests| digests.as_array().unwrap()).for_each(|digest| assert_has(&html, text(digest)));
    assert!(["<script", "<img", "<link", "src=\"", "href=\"h", "url(h"].iter().all(|mark| !html.contains(mark)));

    std::fs::write(text(&run["node_details"]["b"]["output_path"]), "forged").unwrap();
    let damaged = Report::of(&bench, &run);
    damaged.says("main > .danger", &["The record is damaged"]);
    assert!(!damaged.html.contains("forged"));
}

#[test]
fn a_report_replaces_only_a_report() {
    let bench = Bench::echo();
    let run = bench.mcp().run(CHAIN);
    bench.write("notes.html", "mine");
    let write = |file: &str, more: &[&str]| bench.cli(&[&["report", id(&run), "--out", file], more].concat());
    assert_has(write("notes.html", &[]).stderr, "--overwrite");
    assert_eq!(bench.read("notes.html"), "mine");
    assert_eq!([write("notes.html", &["--overwrite"]).code, write("notes.html", &[]).code], [0, 0]);
}

#[cfg(unix)]
#[test]
fn a_failed_coding_run_tells_what_broke_what_it_cost_and_who_decided() {
    let bench = Bench::echo();
    crate::rivals::prepare_rivals(&bench);
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals_as("Reviewer"));
    let run = mcp.run(crate::rivals::RIVALS);
    Report::of(&bench, &run).says("main > .warning", &["waiting for a person", "Which change goes in?"]);
    page.accepts(&run["gates"][0], "reject", "Neither handles credit notes");
    mcp.wait(&run);

    let report = Report::of(&bench, &run);
    report.says("main > .danger", &["Reviewer rejected it at choose", "Neither handles credit notes"]);
    report.says(".masthead", &["Rejected", "$0.00 (cap $2.00)", "decided by Reviewer"]);
    report.says(
        "#result > details[open]",
        &["not approved", "+hasty", "Failed exit code 1", "test_total FAILED\nexpected 10.05"],
    );
    report.says("#problems", &["failed test-hasty"]);
    let diff = &page.dossier(&run["gates"][0])["materials"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["name"] == "hasty.diff")
        .unwrap()["sha256"]
        .clone();
    report.says("#decisions", &[text(&run["gates"][0]["evidence_sha256"]), text(diff)]);
    report.says(".turn", &["I will round at the end.", "Edit a.txt", "The file was updated."]);
    assert_eq!(report.texts(".node.failed .name"), ["test-hasty", "choose"]);
}

#[test]
fn items_are_listed_by_name_with_failures_first_and_a_shared_input_is_there_once() {
    let bench = Bench::new(|seen| {
        if seen.input("item").contains("0027") { Reply::error(400, "too odd") } else { Reply::text("fine") }
    });
    bench.write("handbook.txt", "The handbook begins. ".to_owned() + &"Rules. ".repeat(3000));
    bench.write("list.csv", (0..1010).fold("name\n".to_owned(), |rows, index| rows + &format!("case {index:04}\n")));
    bench.write(
        "w.yaml",
        single("consumes: [item, handbook], for_each: {over: list, max_failures: 1, max_items: 2000}"),
    );
    let run = bench.cli_json(&[
        "run",
        "w.yaml",
        "t",
        "--attach",
        "list=list.csv",
        "--attach",
        "handbook=handbook.txt",
        "--max-cost",
        "100",
    ]);
    let report = Report::of(&bench, &run);
    let names = report.texts(".items td:first-child");
    assert_eq!((names.len(), &names[..3]), (1010, &["case 0027", "case 0000", "case 0001"].map(String::from)[..]));
    assert_eq!(report.texts(".items td:nth-child(3)").iter().filter(|result| *result == "fine").count(), 1009);
    report.says("#problems", &["a › case 0027", "too odd"]);
    assert_eq!(report.html.matches("The handbook begins").count(), 1);
}

#[test]
fn a_failure_deep_in_a_large_graph_is_drawn_linked_and_shown_with_what_came() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "n29" if seen.model == "m" => Reply::text("").reasoning("I only thought"),
        "n29" => Reply::raw(200, "", format!("<html>Sign in to the proxy, {KEY}</html>")),
        _ => seen.done().usage(Value::Null),
    });
    let name = |index| format!("a-node-with-a-long-name-{index}");
    let nodes = String::from_iter(
        (1..=40).map(|index| format!("  - {{id: {}, type: llm, prompt: n{index}, fallback: ['B:b']}}\n", name(index))),
    );
    let edges =
        String::from_iter((1..40).map(|index| format!("  - {{from: {}, to: {}}}\n", name(index), name(index + 1))));
    let yaml = format!("name: long\nnodes:\n{nodes}edges:\n{edges}");
    let run = bench.mcp().ok(
        "run_workflow",
        json!({"yaml": yaml, "task": "t", "max_cost_usd": 5, "node_overrides": {name(1): {"temperature": 0.25}}}),
    );
    let report = Report::of(&bench, &run);
    assert_eq!((report.texts(".node").len(), report.texts(".node.failed .name")), (40, vec![name(29)]));
    report.says("main > .danger a", &[&name(29)]);
    report.says("main > .danger", &["bad_response", "Fix: "]);
    report.says("#steps > details[open]", &["I only thought", "Sign in to the proxy, [key]"]);
    report.says("#cost", &["at most $", "cap of $5.00", "upper bound"]);
    report.says("#setup", &["temperature0.25"]);
}

#[test]
fn a_scripts_report_is_a_document_with_its_subject_and_run_and_its_runs_report_holds_it() {
    let bench = Bench::echo();
    let script = "log('halfway'); report('Audit', '## Findings\\n\\n*Fix:* ~~this~~')";
    let run = bench.mcp().ok("run_script", json!({"script": script, "task": "The March accounts"}));
    let document = std::fs::read_to_string(text(&run["reports"][0]["path"])).unwrap();
    ["The March accounts", id(&run), "<em>Fix:</em> <del>this</del>"]
        .iter()
        .for_each(|words| assert_has(&document, words));
    let report = Report::of(&bench, &run);
    report.says("#result h2", &["Findings"]);
    report.says("#log", &["halfway"]);
}

#[cfg(unix)]
#[test]
fn tests_that_never_pass_are_the_headline_and_a_warning() {
    let bench = Bench::echo();
    crate::rivals::prepare_rivals(&bench);
    let yaml = "name: fix\nentry: code\nguards: {max_iterations: 2}\nnodes:\n  \
        - {id: code, type: coding_agent, prompt: hasty, workdir: project, allow_no_change: true}\n  \
        - {id: tests, type: command, workdir_from: code, run: [sh, check.sh]}\n\
        edges:\n  - {from: code, to: tests}\n  - {from: tests, when: fail, to: code}\n  - {from: tests, when: pass, to: END}\n";
    let mut mcp = bench.mcp();
    let report = Report::of(&bench, &mcp.run(yaml));
    assert_eq!(report.texts("main > .danger")[0], "tests still failed after 2 tries. test_total FAILED");
    report.says("#result", &["sh check.sh on the change by code"]);
    let done = mcp.run(&format!("{yaml}  - {{from: tests, when: __exhausted__, to: END}}"));
    assert_has(&done["warnings"], "tests@2: the command failed on its last run");
}

#[test]
fn the_result_holds_only_the_part_that_a_person_saw_even_within_a_sub_workflow() {
    let bench = Bench::echo();
    let nodes = "{id: d, type: script, code: 'return {summary: `harm` + `less`, wire: `SEND` + `1M`}'}, {id: g, type: human, prompt: q, consumes: ['d.output#/summary']}";
    bench.write("workflows/inner.yaml", format!("name: i\nnodes: [{nodes}]\nedges: [{{from: d, to: g}}]"));
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run("name: o\nnodes: [{id: sub, type: workflow, workflow: inner}]");
    page.accepts(&run["gates"][0], "approve", "");
    let result = Report::of(&bench, &mcp.wait(&run)).texts("#result").concat();
    assert!(result.contains("harmless") && !result.contains("SEND1M") && !result.contains("decision"), "{result}");
}

#[test]
fn the_step_that_is_blamed_is_the_one_that_ended_the_run() {
    let bench = Bench::echo();
    let nodes =
        "{id: optional, type: script, code: throw 1, on_error: continue}, {id: vital, type: script, code: throw 2}";
    bench.write("workflows/inner.yaml", format!("name: i\nnodes: [{nodes}]\nedges: [{{from: optional, to: vital}}]"));
    let yaml = "name: o\ninputs: {list: {}}\nnodes: [{id: sub, type: workflow, workflow: inner, for_each: {over: list}, with: {task: item}}]";
    let run = bench.mcp().run_with(yaml, json!({"list": ["p"]}));
    assert_eq!(Report::of(&bench, &run).texts("main > .danger a"), ["sub › p › vital"]);
}

#[test]
fn a_list_that_ends_a_sub_workflow_has_one_table() {
    let bench = Bench::echo();
    bench.write("workflows/inner.yaml", single("for_each: {over: list}"));
    let yaml = "name: o\ninputs: {list: {}}\nnodes: [{id: sub, type: workflow, workflow: inner, with: {list: list}}]";
    let report = Report::of(&bench, &bench.mcp().run_with(yaml, json!({"list": ["p"]})));
    assert_eq!([report.texts("#result .items").len(), report.texts(".items").len()], [1, 1]);
}
