//! Whole jobs, as an assistant would run them over MCP.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
fn three_hundred_files_survive_five_failures_and_a_kill_and_become_one_report() {
    let (half_way, second_half) = (150, Gate::default());
    let held = second_half.clone();
    let number = |seen: &Seen| {
        text(&serde_json::from_str::<Value>(seen.input("item")).unwrap()["text"]).parse::<usize>().unwrap()
    };
    let bench = Bench::new(move |seen| match (seen.tag == "In").then(|| number(seen)) {
        None => Reply::text(format!("{} notes", seen.input("notes.output").matches("\"output\"").count())),
        Some(7 | 70 | 170 | 270 | 299) => Reply::error(400, "unreadable"),
        Some(number) if number >= half_way => Reply::text(format!("note {number}")).held_by(&held),
        Some(number) => Reply::text(format!("note {number}")),
    });
    (0..300).for_each(|number| drop(bench.write(&format!("docs/{number:03}.md"), number.to_string())));
    // The worker itself, with no relay before it, so that dropping it kills the run.
    let mut server = Mcp::connect(bench.command(&["mcp", "--worker", "server"]));
    let arguments = json!({"workflow_id": "map-reduce", "task": "t", "attachments": [{"name": "docs", "path": bench.path("docs")}], "max_cost_usd": 5, "wait": false});
    let run_id = id(&server.ok("run_workflow", arguments)).to_owned();
    wait_until("it is half way", || bench.events_of(&run_id, "call_finished").len() >= 120);
    drop(server);
    let answered: Vec<String> =
        bench.events_of(&run_id, "call_finished").iter().map(|event| text(&event["step"]).to_owned()).collect();
    second_half.open();

    let mut mcp = bench.mcp();
    let run = mcp.ok("resume_run", json!({"run_id": run_id}));
    assert_eq!(
        (&run["outputs"]["report"]["text"], &run["node_details"]["notes"]["items"]),
        (&json!("295 notes"), &json!({"total": 300, "done": 295, "failed": 5}))
    );
    let mut asked = BTreeMap::<usize, usize>::new();
    bench
        .vendor
        .seen()
        .iter()
        .filter(|seen| seen.tag == "In")
        .for_each(|seen| *asked.entry(number(seen)).or_default() += 1);
    assert!(
        asked.len() == 300
            && asked.iter().all(|(number, count)| *count == 1 || !answered.contains(&format!("notes@1[{number}]")))
    );
    assert_eq!(mcp.read_json(&run, "notes.output")[200], json!({"index": 200, "path": "200.md", "output": "note 200"}));
    bench.assert_verified(&run_id);
}

#[test]
fn a_classifier_picks_two_of_five_reviewers_and_the_join_waits_for_just_those() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "sort" => Reply::text(json!({"verdict": ["speed", "docs"]})),
        "docs" => seen.done().after_ms(100),
        _ => seen.done(),
    });
    let reviewers = ["security", "speed", "style", "docs", "tests"];
    let nodes = reviewers.map(|id| format!("  - {{id: {id}, type: llm, prompt: {id}}}\n")).concat();
    let edges = reviewers
        .map(|id| format!("  - {{from: sort, when: {id}, to: {id}}}\n  - {{from: {id}, to: join}}\n"))
        .concat();
    let outputs = reviewers.map(|id| format!("{id}.output")).join(", ");
    let run = bench.mcp().run(&format!(
        "name: triage\nnodes:\n  - {{id: sort, type: llm, prompt: sort, output_schema: {{required: [verdict]}}}}\n{nodes}  - {{id: join, type: llm, prompt: join, consumes_optional: [{outputs}]}}\nedges:\n{edges}"
    ));
    let join = bench.vendor.seen().pop().unwrap();
    assert_eq!(
        (&run["totals"]["calls"], join.input("speed.output"), join.input("docs.output")),
        (&json!(4), "speed done", "docs done")
    );
    assert_eq!(join.prompt.matches("was skipped").count(), 3);
}

#[test]
fn ten_nodes_with_researchers_a_routed_review_a_revision_and_a_gate() {
    let bench =
        Bench::new(|seen| if seen.tag == "review" { Reply::text(json!({"verdict": "revise"})) } else { seen.done() });
    let yaml = "
name: ten
nodes:
  - {id: brief, type: llm, prompt: brief}
  - {id: r1, type: llm, prompt: r1, consumes: [brief.output]}
  - {id: r2, type: llm, prompt: r2, consumes: [brief.output]}
  - {id: r3, type: llm, prompt: r3, consumes: [brief.output]}
  - {id: draft, type: llm, prompt: draft, consumes: [r1.output, r2.output, r3.output]}
  - {id: review, type: llm, prompt: review, model: 'B:m', consumes: [draft.output], output_schema: {required: [verdict]}}
  - {id: revise, type: llm, prompt: revise, consumes: [draft.output, review.output]}
  - {id: polish, type: llm, prompt: polish, consumes: [draft.output], consumes_optional: [revise.output]}
  - {id: gate, type: human, prompt: Publish?}
  - {id: close, type: llm, prompt: close, consumes: [polish.output, gate.output]}
edges:
  - {from: brief, to: r1}
  - {from: brief, to: r2}
  - {from: brief, to: r3}
  - {from: r1, to: draft}
  - {from: r2, to: draft}
  - {from: r3, to: draft}
  - {from: draft, to: review}
  - {from: review, when: revise, to: revise}
  - {from: review, when: pass, to: polish}
  - {from: revise, to: polish}
  - {from: polish, to: gate}
  - {from: gate, to: close}
";
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    assert_eq!(mcp.ok("validate_workflow", json!({"yaml": yaml}))["problems"], json!([]));
    let quoted = mcp.dry_run(yaml);
    let paused = mcp.ok(
        "run_workflow",
        json!({"yaml": yaml, "task": "the task", "expected_execution_sha256": quoted["execution_sha256"]}),
    );
    page.accepts(&paused["gates"][0], "approve", "go");
    let run = mcp.wait(&paused);
    assert_eq!(
        (&run["outputs"]["close"]["text"], run["nodes_done"].as_array().unwrap().len()),
        (&json!("close done"), 10)
    );
    assert!(run["totals"]["cost_usd"].as_f64() <= quoted["quote"]["worst_case_usd"].as_f64());
}

#[test]
fn a_folder_of_documents_and_a_photo_becomes_a_spreadsheet_with_a_total() {
    let bench = Bench::new(|seen| {
        let (total, printed) = match seen.input("item") {
            item if item.contains("Rigging") && !seen.prompt.contains("does not occur") => (550.0, "550"),
            item if item.contains("Rigging") => (555.0, "555"),
            item if item.contains("Fenders") => (640.0, "640"),
            _ => (0.1, "0.10"),
        };
        Reply::text(json!({"issuer": "Yard", "date": null, "currency": "EUR", "total": total, "printed": printed}))
    });
    crate::images::give_sight(&bench);
    ["invoice.pdf", "minutes.docx"].iter().for_each(|name| drop(bench.write(&format!("in/{name}"), document(name))));
    bench.write("in/photo.jpg", crate::images::picture(60, 40, image::ImageFormat::Jpeg));
    let attachments = json!([{"name": "docs", "path": bench.path("in")}]);
    let mut mcp = bench.mcp();
    let arguments = json!({"workflow_id": "extract-fields", "task": "t", "model": "A:eye", "attachments": attachments});
    let run = mcp.ok("run_workflow", arguments);
    mcp.ok("export", json!({"run_id": id(&run), "path": bench.path("out.xlsx")}));
    let rows = crate::export::sheet(&bench, "out.xlsx");
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| format!("{}: {}", row[0], row[4]))),
        ["path: total", "invoice.pdf: 555", "minutes.docx: 640", "photo.jpg: 0.1", "Total of 3 of 3: 1195.1"]
    );
}

#[test]
fn an_invoices_total_must_be_the_number_that_is_printed() {
    let bench = Bench::new(|seen| {
        let item: Value = serde_json::from_str(seen.input("item")).unwrap();
        let (printed, total) = text(&item["text"]).split_once(" read as ").unwrap();
        let total: Value = serde_json::from_str(total).unwrap();
        Reply::text(json!({"issuer": null, "date": null, "currency": "EUR", "total": total, "printed": printed}))
    });
    let cases = [
        ("EUR 1,234.56 read as 1234.56", ""),
        ("1.234,56 € read as 1234.56", ""),
        ("1 234,50 read as 1234.5", ""),
        ("CHF 1'200.- read as 1200", ""),
        ("Rs. 1,00,000 read as 100000", ""),
        ("(12.500) read as -12.5", ""),
        ("１２００円 read as 1200", ""),
        ("壹佰元整 read as 100", ""),
        ("1,234.56 read as 1.23456", "not the number"),
        ("12.50 read as 1250", "not the number"),
        ("640 read as 460", "not the number"),
        ("a letter read as null", "no total was found"),
    ];
    cases
        .iter()
        .enumerate()
        .for_each(|(index, (content, _))| drop(bench.write(&format!("in/{index:02}.txt"), content)));
    let run = bench.cli_json(&["run", "extract-fields", "t", "--attach", "docs=in", "--model", "A:m"]);
    let rows = bench.mcp().read_json(&run, "table.output");
    for (index, (content, error)) in cases.into_iter().enumerate() {
        assert_eq!(rows[index]["error"].is_null(), error.is_empty(), "{content}: {}", rows[index]);
        assert_has(&rows[index], error);
    }
}

#[test]
fn two_thousand_rows_come_back_with_new_columns() {
    let bench = Bench::new(|seen| {
        Reply::text(json!({"label": if seen.input("item").contains("late") { "late" } else { "fine" }, "reason": "r"}))
    });
    let state = |number: usize| if number.is_multiple_of(7) { "late" } else { "fine" };
    let table = String::from_iter((0..2000).map(|number| format!("{number:05},it is {}\n", state(number))));
    let attachments = json!([{"name": "rows", "path": bench.write("in.csv", format!("id,note\n{table}"))}]);
    let inputs = json!({"labels": ["late", "fine"]});
    let mut mcp = bench.mcp();
    let mut run = mcp.ok(
        "run_workflow",
        json!({"workflow_id": "label-table", "task": "t", "inputs": inputs, "attachments": attachments}),
    );
    while run["status"] == "running" {
        run = mcp.wait(&run);
    }
    mcp.ok("export", json!({"run_id": id(&run), "path": bench.path("out.csv")}));
    let labelled = String::from_iter((0..2000).map(|number| format!("{number:05},it is {0},{0},r,\n", state(number))));
    assert_eq!(bench.read("out.csv"), format!("id,note,label,reason,error\n{labelled}"));
}
