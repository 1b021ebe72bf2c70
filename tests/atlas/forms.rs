//! Forms at a gate: what a person enters is checked, recorded and used as they typed it.

use crate::support::*;

pub const REPLY: &str = "
name: reply
entry: draft
nodes:
  - {id: draft, type: llm, prompt: draft, consumes: [item]}
  - id: check
    type: human
    prompt: Send this reply?
    approval_mode: routed
    form:
      text: {type: string, title: The reply, from: draft.output, minLength: 1}
      refund: {type: number, title: Refund in euros, minimum: 0, default: 0}
      tone: {enum: [formal, friendly], default: friendly}
edges: [{from: draft, to: check}, {from: check, when: __changes__, to: draft}, {from: check, to: END}]
guards: {max_iterations: 3}
";

pub fn replies(failures_max: u32) -> String {
    let each = format!(
        "{{id: each, type: workflow, workflow: reply, for_each: {{over: tickets, max_failures: {failures_max}}}}}"
    );
    format!("name: Replies to customers\ninputs: {{tickets: {{}}}}\nnodes:\n  - {each}\n")
}

const EDITED: &str = "
name: edited
nodes:
  - {id: draft, type: llm, prompt: draft}
  - id: check
    type: human
    prompt: Good?
    form: {text: {from: draft.output}, count: {type: integer, maximum: 9007199254740993}, urgent: boolean}
  - {id: send, type: llm, prompt: send, consumes: ['check.output#/values/text', 'check.output#/values/count']}
edges: [{from: draft, to: check}, {from: check, to: send}]
";

#[test]
fn values_are_checked_and_then_reach_the_next_node_as_typed() {
    let bench = Bench::echo();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals_as(" 张三 "));
    let run = mcp.run(EDITED);
    let gate = &run["gates"][0];
    let form = &page.dossier(gate)["form"];
    assert_eq!(
        (pluck(form, "kind"), pluck(form, "initial")),
        (json!(["text", "number", "boolean"]), json!(["draft done", null, null]))
    );

    let typed = "  3. Dear <b>{{you}}</b>,\r\n\n\t- 8% 好 ";
    let good = json!({"text": typed, "count": "9007199254740993", "urgent": false});
    for (field, value) in [
        ("count", json!("1,5")),
        ("count", json!(1.5)),
        ("urgent", json!("yes")),
        ("text", Value::Null),
        ("x", json!(1)),
    ] {
        let mut values = good.clone();
        values[field] = value;
        let refusal = page.send(gate, json!({"decision": "approve", "values": values}));
        assert_eq!((refusal.status, &refusal.json()["field"]), (400, &json!(field)));
    }
    assert_eq!(page.decide(gate, "approve", "").status, 400);
    let too_long = json!({"text": "x".repeat(4 << 20), "count": 1, "urgent": true});
    assert_has(&page.send(gate, json!({"decision": "approve", "values": too_long})).json()["error"], "4 MiB");
    assert_eq!(page.send(gate, json!({"decision": "approve", "values": good})).status, 200);

    let done = mcp.wait(&run);
    let sent = &bench.vendor.prompts("send")[0];
    assert!(sent.contains(typed) && sent.contains("9007199254740993") && !sent.contains("draft done"), "{sent}");
    assert_eq!(done["node_details"]["check"]["decided_by"], "张三");
    assert_eq!(page.dossier(gate)["form"][0]["initial"], typed);
    bench.assert_verified(id(&run));

    bench.cli(&["export", id(&run), "check", "--to", "approved.txt"]);
    assert_has(bench.read("approved.txt"), typed);
    assert_has(&bench.cli_json(&["export", id(&run), "draft", "--to", "draft.txt"])["warnings"], "This is the draft");
}

#[test]
fn of_a_batch_only_the_approved_words_are_exported() {
    let bench = Bench::new(|seen| Reply::text(format!("draft for {}", seen.input("item").trim())));
    bench.write("workflows/reply.yaml", REPLY);
    let (mut mcp, (server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run_until_paused(&replies(1), json!({"tickets": ["one", "two", "three"]}));
    let gates = page.gates();
    let values = |text: &str| json!({"text": text, "refund": "12.5", "tone": "formal"});
    assert_eq!(page.send(&gates[0], json!({"decision": "approve", "values": values("my own words")})).status, 200);
    page.accepts(&gates[1], "reject", "not ours");
    assert_eq!(
        page.send(
            &gates[2],
            json!({"decision": "request_changes", "comment": "shorter", "values": values("half an edit")})
        )
        .status,
        200
    );
    wait_until("it is asked again", || pluck(&json!(page.gates()), "pass") == json!([2]));
    drop(server);

    let (_server, page) = bench.approvals();
    let again = &page.gates()[0];
    assert_eq!(pluck(&page.dossier(again)["form"], "initial"), json!(["draft for three", "12.5", "formal"]));
    assert_has(&bench.vendor.prompts("draft")[3], "half an edit");
    assert_eq!(page.send(again, json!({"decision": "approve", "values": values("final")})).status, 200);
    mcp.wait(&run);
    bench.cli(&["export", id(&run), "--to", "out.jsonl"]);
    let written = bench.read("out.jsonl");
    let rows = Value::from_iter(written.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(pluck(&rows, "text"), json!(["my own words", null, "final"]), "{written}");
    assert!(
        !written.contains("draft for") && !written.contains("half an edit") && written.contains("not ours"),
        "{written}"
    );
}

#[test]
fn a_scripts_gate_takes_a_form() {
    let bench = Bench::echo();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run_script("const answer = await gate('Good?', {show: {draft: 'First words'}, form: {text: {from: 'draft'}}}); return answer.values.text");
    let gate = &run["gates"][0];
    assert_eq!(
        (&gate["subject"], &page.dossier(gate)["form"][0]["initial"]),
        (&json!("First words"), &json!("First words"))
    );
    assert_eq!(page.send(gate, json!({"decision": "approve", "values": {"text": "Last words"}})).status, 200);
    assert_has(&mcp.wait(&run)["outputs"], "Last words");
}

#[test]
fn a_form_that_cannot_be_shown_or_filled_in_is_refused() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    for (field, words) in [
        ("{type: array}", "not a field that a form can show"),
        ("{from: nobody.output}", "nobody"),
        ("{type: number, default: many}", "would refuse"),
        ("{enum: []}", "not a field that a form can show"),
    ] {
        let checked = mcp.ok("validate_workflow", json!({"yaml": EDITED.replace("{from: draft.output}", field)}));
        assert_eq!(checked["valid"], false, "{field}");
        assert_has(&checked["problems"], words);
    }
}

/// Two files go through the sub-workflow `each`. The first is approved with these values, and the second rejected.
fn decide_two(bench: &Bench, page: &Page, workflow: &str, values: Value) -> Value {
    bench.write("in/a.txt", "a");
    bench.write("in/b.txt", "b");
    bench.write(
        "w.yaml",
        format!("name: w\nnodes: [{{id: each, type: workflow, workflow: {workflow}, for_each: {{over: in}}}}]"),
    );
    let run = bench.cli_json(&["run", "w.yaml", "t", "--attach", "in=in"]);

    assert_eq!(page.send(&run["gates"][0], json!({"decision": "approve", "values": values})).status, 200);
    assert_eq!(
        page.send(&run["gates"][1], json!({"decision": "reject", "comment": "no", "values": values})).status,
        200
    );
    assert_eq!(bench.mcp().wait(&run)["status"], "done");
    run
}

#[test]
fn no_wiring_exports_a_rejected_or_replaced_draft() {
    let bench = Bench::echo();
    let (_server, page) = bench.approvals_as("Reviewer");
    let child = |form: &str| {
        format!(
            "name: c\nnodes:\n  - {{id: draft, type: llm, prompt: draft, consumes: [item]}}\n  - {{id: check, type: human, prompt: q, {form}}}\n\
             edges: [{{from: draft, to: check}}, {{from: draft, to: END}}, {{from: check, when: approve, to: END}}, {{from: check, when: reject, to: END}}]"
        )
    };
    bench.write("workflows/plain.yaml", child(""));
    bench.write("workflows/form.yaml", child("form: {words: {from: draft.output}, tone: {enum: [dry]}}"));
    bench.write(
        "workflows/deeper.yaml",
        "name: d\nnodes: [{id: inner, type: workflow, workflow: form, with: {item: item}}]",
    );
    let typed = json!({"words": "mine\n\n", "tone": "dry"});
    for (workflow, values, file) in
        [("plain", Value::Null, "draft done\n"), ("form", typed.clone(), "mine\n\n"), ("deeper", typed, "mine\n\n")]
    {
        let run = decide_two(&bench, &page, workflow, values);
        let exported = bench.cli_json(&["export", id(&run), "--to", &format!("{workflow}/")]);
        assert_eq!((&exported["files"], bench.read(&format!("{workflow}/a.txt")).as_str()), (&json!(1), file));
        bench.cli(&["export", id(&run), "--to", "out.csv", "--overwrite"]);
        let table = bench.read("out.csv");
        assert!(
            table.ends_with(",,human_rejected: Reviewer: no\n") && table.matches(file.trim()).count() == 1,
            "{table}"
        );
        assert_has(bench.cli(&["report", id(&run), "--out", "-"]).stdout, "2 items: 1 rejected, 1 done");
    }
}

#[test]
fn a_new_run_that_asks_about_the_same_draft_starts_from_what_was_approved() {
    let bench = Bench::echo();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let first = mcp.run(EDITED);
    let values = json!({"text": "an hour of edits", "count": 3, "urgent": true});
    assert_eq!(page.send(&first["gates"][0], json!({"decision": "approve", "values": values})).status, 200);
    mcp.wait(&first);
    assert_has(bench.cli(&["report", id(&first), "--out", "-"]).stdout, "edited: text");
    let dossier = page.dossier(&mcp.ok("run_workflow", json!({"reuse_from": id(&first)}))["gates"][0]);
    assert_eq!(pluck(&dossier["form"], "initial"), json!(["an hour of edits", "3", true]));
    assert_eq!(dossier["earlier_run_answer"]["decision"], "approve");
}

#[test]
fn a_form_that_ends_a_sub_workflow_brings_no_warning_and_a_small_one_is_quoted_as_small() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    bench.write("workflows/reply.yaml", REPLY.replace(", {from: check, to: END}", ""));
    assert_eq!(mcp.ok("validate_workflow", json!({"yaml": replies(1)}))["problems"], json!([]));
    let mut worst = |yaml: &str| mcp.dry_run(yaml)["quote"]["worst_case_usd"].as_f64().unwrap();
    assert!(10.0 * worst(&EDITED.replace("{from: draft.output}", "{maxLength: 100}")) < worst(EDITED));
}

#[test]
fn what_is_approved_can_be_exported_while_gates_remain_and_after_a_rejection_ends_the_run() {
    let bench = Bench::echo();
    bench.write("workflows/reply.yaml", REPLY);
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run_until_paused(&replies(0), json!({"tickets": ["one", "two", "three"]}));
    let values = json!({"text": "mine", "refund": 0, "tone": "formal"});
    assert_eq!(page.send(&run["gates"][1], json!({"decision": "approve", "values": values})).status, 200);
    let mut exported_when = |status: &str| {
        wait_until("the run rests", || mcp.wait(&run)["status"] == status);
        assert_has(&bench.cli_json(&["export", id(&run), "--to", "out.json", "--overwrite"])["warnings"], "so far");
        let rows: Value = bench.read("out.json").parse().unwrap();
        assert_eq!(
            [pluck(&rows, "item"), pluck(&rows, "text")],
            [json!(["one", "two", "three"]), json!([null, "mine", null])]
        );
        rows[0]["error"].clone()
    };
    assert_eq!(exported_when("paused"), "unfinished");
    page.accepts(&run["gates"][0], "reject", "no");
    assert_eq!(exported_when("failed"), "human_rejected: no");
}

#[test]
fn values_outlive_a_crash_just_after_the_decision() {
    let bench = Bench::echo();
    let (mut mcp, (server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(EDITED);
    let values = json!({"text": "typed once", "count": 3, "urgent": true});
    assert_eq!(page.send(&run["gates"][0], json!({"decision": "approve", "values": values})).status, 200);
    mcp.wait(&run);
    drop((mcp, server));
    let decided = bench.events(id(&run)).iter().position(|event| event["type"] == "gate_decided").unwrap();
    bench.cut_ledger(id(&run), decided + 1);
    bench.vendor.take();
    assert_eq!(bench.cli_json(&["resume", id(&run)])["status"], "done");
    assert_has(&bench.vendor.prompts("send")[0], "typed once");
    bench.assert_verified(id(&run));
}

#[test]
fn each_of_two_lists_exports_its_own_reason_for_a_rejection() {
    let bench = Bench::echo();
    bench.write("workflows/reply.yaml", REPLY);
    let yaml =
        replies(8) + "  - {id: other, type: workflow, workflow: reply, for_each: {over: tickets, max_failures: 8}}";
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run_until_paused(&yaml, json!({"tickets": vec!["one"; 8]}));
    for gate in page.gates() {
        page.accepts(&gate, "reject", text(&gate["node"]));
    }
    assert_eq!(mcp.wait(&run)["status"], "done");
    for list in ["each", "other"] {
        bench.cli(&["export", id(&run), list, "--to", "out.csv", "--overwrite"]);
        assert_eq!(bench.read("out.csv").matches(&format!("human_rejected: {list}/check")).count(), 8);
    }
}
